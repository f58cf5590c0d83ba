use crate::support::*;
use image::{DynamicImage, ImageBuffer, Luma, Rgb, RgbImage};
use surefoot_core::data::{SampleCache, Split};
use surefoot_core::diagnostic::{Code, Severity};

/// A JPEG of `picture` with an EXIF orientation.
fn tagged(picture: &RgbImage, orientation: u8) -> Vec<u8> {
    use image::ImageEncoder;
    let exif =
        [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0".as_slice(), &[orientation, 0, 0, 0, 0, 0, 0, 0]].concat();
    let mut bytes = Vec::new();
    let mut encoder = image::codecs::jpeg::JpegEncoder::new(&mut bytes);
    encoder.set_exif_metadata(exif).unwrap();
    encoder.encode_image(picture).unwrap();
    bytes
}

fn sixteen_bit(number: u32) -> ImageBuffer<Luma<u16>, Vec<u16>> {
    let photo = photo(number);
    ImageBuffer::from_fn(SIDE, SIDE, |x, y| Luma([u16::from(photo[(x, y)][0]) * 16 + x as u16 % 16]))
}

#[test]
fn grey_rgb_and_rgba_become_one_layout() {
    let project = Project::clean();
    project
        .save("images/0.png", DynamicImage::from(photo(0)).to_luma8())
        .save("images/1.png", DynamicImage::from(photo(1)).to_rgba8());
    assert_eq!(project.reads(""), disc_pixels(10, 1));
    let data = project.check("").into_checked().unwrap();
    assert_says(data.diagnostics.with_code(Code::MixedChannels).unwrap(), &["8 RGB, 1 grey and 1 RGBA"]);
    let grey = data.framing().compactly(data.load_image(&data.samples[0]).unwrap()).unwrap().values;
    assert!(grey.bytes().len() == 64 * 64 * 3 && grey.bytes().chunks(3).all(|pixel| pixel[0] == pixel[2]));
}

#[test]
fn sixteen_bits_are_kept_and_scaled_by_the_training_data() {
    let project = Project::clean();
    for number in 0..10 {
        _ = project.save(&format!("images/{number}.png"), sixteen_bit(number));
    }
    let data = project.check("").into_checked().unwrap();
    assert_eq!(
        data.framing().compactly(data.load_image(&data.samples[0]).unwrap()).unwrap().values.get(5),
        f32::from(sixteen_bit(0)[(5, 0)][0])
    );
    assert!((1800.0..2300.0).contains(&SampleCache::open(&data, Split::Train, &()).unwrap().normalisation().mean[0]));
    project.save("images/3.png", DynamicImage::from(photo(3)).to_luma8());
    project.asks("", Code::MixedRanges);
}

#[test]
fn an_orientation_that_only_the_image_has_is_applied_with_a_warning() {
    for (orientation, stored) in [(6, photo_sized(0, 48, 64)), (3, photo_sized(0, 64, 48))] {
        let project = Project::clean();
        project.write("images/0.png", tagged(&stored, orientation));
        project.save("masks/0.png", image::imageops::crop_imm(&mask(0, &[0, 255]), 0, 0, 64, 48).to_image());
        assert_says(&project.warns("", Code::Orientation), &["images/0.png"]);
    }
}

#[test]
fn a_mask_that_fits_only_the_unturned_image_stops() {
    let project = Project::clean();
    project.write("images/0.png", tagged(&photo_sized(0, 64, 48), 6));
    project.save("masks/0.png", image::imageops::crop_imm(&mask(0, &[0, 255]), 0, 0, 64, 48).to_image());
    assert_eq!(project.stops("", Code::Orientation).1.unwrap().samples.len(), 10);
}

#[test]
fn all_damaged_files_are_listed_at_once() {
    let project = Project::clean();
    let jpeg = tagged(&photo(2), 1);
    project.write("images/2.png", &jpeg[..jpeg.len() / 2]).write("masks/5.png", "").write("images/7.png", "<html>");
    let (error, fixed) = project.stops("", Code::Unreadable);
    assert_says(
        &error,
        &["3 files", "images/2.png: it ends early", "masks/5.png: it is empty", "images/7.png: it is not"],
    );
    assert_eq!(fixed.unwrap().samples.len(), 7);
}

#[test]
fn content_decides_the_format() {
    let project = Project::clean();
    assert_eq!(project.copy("images/0.png", "images/0.jpg").remove("images/0.png").reads(""), disc_pixels(10, 1));
}

#[test]
fn a_constant_image_is_a_warning() {
    Project::clean()
        .save("images/4.png", RgbImage::from_pixel(SIDE, SIDE, Rgb([90; 3])))
        .warns("", Code::ConstantImage);
}

#[test]
fn a_nan_is_found_to_the_pixel() {
    let mut values: Vec<_> = photo(4).iter().map(|&value| f32::from(value)).collect();
    values[(7 * 64 + 9) * 3 + 1] = f32::NAN;
    let project = Project::clean();
    let mut encoder = tiff::encoder::TiffEncoder::new(
        std::fs::File::create(project.remove("images/4.png").path("images/4.tif")).unwrap(),
    )
    .unwrap();
    encoder.write_image::<tiff::encoder::colortype::RGB32Float>(SIDE, SIDE, &values).unwrap();
    assert_says(&project.stops("", Code::NotFinite).0, &["images/4.tif: NaN at row 7, column 9"]);
}

#[test]
fn a_mask_of_another_size_stops_with_both_sizes() {
    let project = Project::clean();
    project.save("images/1.png", photo_sized(1, 64, 48)).save("masks/1.png", image::GrayImage::new(48, 64));
    project.save("images/2.png", photo_sized(2, 64, 48)).save("masks/2.png", image::GrayImage::new(63, 48));
    assert_says(&project.stops("", Code::SizeMismatch).0, &["64×48", "is 48×64: one is rotated", "is 63×48\n"]);
}

#[test]
fn swapped_folders_are_recognised() {
    let project = Project::named("masks/*.png", "images/*.png", &["a", "b", "c", "d"]);
    assert_eq!(project.asks("", Code::Swapped), disc_pixels(4, 1));
}

#[test]
fn faults_of_different_kinds_are_reported_in_one_pass() {
    let project = Project::clean();
    project
        .remove("masks/0.png")
        .write("images/1.png", "")
        .save("masks/2.png", image::GrayImage::new(3, 3))
        .save("masks/3.png", mask(3, &[0, 9]));
    assert_eq!(
        codes(&project.check(""), Severity::Error),
        [Code::Unpaired, Code::Unreadable, Code::SizeMismatch, Code::MaybeIgnore]
    );
}

#[test]
fn a_batch_of_one_is_a_warning() {
    Project::clean().warns("train.batch_size = 1", Code::SmallBatch);
}
