use crate::support::*;
use ndarray::{Array3, Array4, ArrayD, Axis, s};
use ndarray_npy::{WritableElement, WriteNpyExt, write_npy};
use std::io::Write;
use surefoot_core::data::{SampleCache, Split};
use surefoot_core::diagnostic::Code;

fn images(numbers: std::ops::Range<u32>) -> Array4<f64> {
    let values = numbers.clone().flat_map(|number| photo(number).into_raw()).map(f64::from).collect();
    Array4::from_shape_vec((numbers.len(), 64, 64, 3), values).unwrap()
}

fn masks(count: usize) -> Array3<f64> {
    Array3::from_shape_fn((count, 64, 64), |(number, y, x)| 255.0 * disc(number as u32, 1, x as u32, y as u32) as f64)
}

fn save<T: WritableElement, D: ndarray::Dimension>(project: &Project, name: &str, array: &ndarray::Array<T, D>) {
    write_npy(project.path(name), array).unwrap();
}

/// As published ISIC code prepares them: 20 rows to train on, 4 to validate and 6 to test.
fn prepared() -> Project {
    let project = Project::empty();
    for (split, numbers) in [("train", 0..20), ("val", 20..24), ("test", 24..30)] {
        save(&project, &format!("mask_{split}.npy"), &masks(numbers.len()));
        save(&project, &format!("data_{split}.npy"), &images(numbers));
    }
    project
}

fn blank_rows(project: &Project, split: &str, numbers: std::ops::Range<u32>, from: usize) {
    let mut images = images(numbers.clone());
    let mut masks = masks(numbers.len());
    images.slice_mut(s![from.., .., .., ..]).fill(0.0);
    masks.slice_mut(s![from.., .., ..]).fill(0.0);
    save(project, &format!("data_{split}.npy"), &images);
    save(project, &format!("mask_{split}.npy"), &masks);
}

#[test]
fn prepared_arrays_keep_their_splits() {
    let project = prepared();
    assert_eq!((project.reads(""), split_sizes(&project.check(""))), (disc_pixels(30, 1), [20, 4, 6]));
    assert_eq!(split_sizes(&project.check("data.exclude = ['data_val.npy[2]']")), [20, 3, 6]);
}

#[test]
fn rows_that_were_never_written_stop_the_run() {
    let project = prepared();
    blank_rows(&project, "train", 0..20, 15);
    let (error, fixed) = project.stops("", Code::BlankSamples);
    insta::assert_snapshot!(project.rendered(&error.into()));
    assert_eq!(split_sizes(&fixed.unwrap()), [15, 4, 6]);
}

#[test]
fn blank_rows_are_found_in_the_test_split_and_in_a_whole_array() {
    let project = prepared();
    blank_rows(&project, "test", 24..30, 5);
    assert_says(&project.stops("", Code::BlankSamples).0, &["data_test.npy: row 5 "]);
    blank_rows(&project, "train", 0..20, 0);
    assert_says(
        project.check("").diagnostics.with_code(Code::BlankSamples).unwrap(),
        &["data_train.npy: rows 0 to 19"],
    );
}

#[test]
fn bilinear_edges_are_cut_in_the_middle_at_either_scale() {
    for top in [255.0, 1.0] {
        let project = Project::empty();
        let mut soft = masks(10);
        for (column, share) in [0.0, 0.2, 0.499, 0.501, 0.8].into_iter().enumerate() {
            soft.slice_mut(s![.., 40.., 59 + column]).fill(255.0 * share);
        }
        save(&project, "X.npy", &images(0..10));
        save(&project, "y.npy", &(soft * (top / 255.0)));
        assert_eq!(project.reads("")[1], 10 * (305 + 2 * 24));
    }
}

#[test]
fn the_order_of_axes_is_found_from_both_shapes() {
    let channels_last = images(0..10);
    let plain = masks(10);
    let channels_first = channels_last.clone().permuted_axes([0, 3, 1, 2]).as_standard_layout().into_owned();
    let one_hot = ndarray::stack![Axis(1), 255.0 - &plain, plain];
    let forms: [ArrayD<f64>; 4] = [
        plain.clone().into_dyn(),
        plain.clone().insert_axis(Axis(3)).into_dyn(),
        plain.clone().insert_axis(Axis(1)).into_dyn(),
        one_hot.into_dyn(),
    ];
    for (images, masks) in
        [&channels_last, &channels_first].into_iter().flat_map(|images| forms.iter().map(move |masks| (images, masks)))
    {
        let project = Project::empty();
        save(&project, "images.npy", images);
        save(&project, "masks.npy", masks);
        assert_eq!(project.reads(""), disc_pixels(10, 1));
        let data = project.check("").into_checked().unwrap();
        assert_eq!(
            data.framing().compactly(data.load_image(&data.samples[3]).unwrap()).unwrap().values.get(100),
            f32::from(photo(3).as_raw()[100])
        );
    }
}

#[test]
fn shapes_that_read_two_ways_are_a_question() {
    let project = Project::empty();
    save(
        &project,
        "images.npy",
        &ndarray::Array::from_shape_fn((4, 32, 32, 32), |(n, a, b, c)| (n * 7 + a * b + c) as f32),
    );
    save(&project, "masks.npy", &masks(4).slice(s![.., ..32, ..32]).to_owned());
    project.asks("", Code::ArrayShape);
}

#[test]
fn one_hot_masks_without_a_background_channel_are_a_question() {
    let project = Project::empty();
    save(&project, "images.npy", &images(0..10));
    save(
        &project,
        "masks.npy",
        &Array4::from_shape_fn((10, 64, 64, 3), |(n, y, x, k)| disc(n as u32, 3, x as u32, y as u32) == k + 1),
    );
    assert_eq!(project.asks("", Code::NeedsLabelMap), disc_pixels(10, 3));
}

#[test]
fn broken_arrays_say_what_was_expected() {
    let project = prepared();
    save(&project, "mask_train.npy", &masks(19));
    assert_says(&project.stops("", Code::ArrayShape).0, &["20 images but 19 masks", "shape [19, 64, 64]"]);

    let project = prepared();
    let whole = std::fs::read(project.path("data_val.npy")).unwrap();
    assert_says(
        &project.write("data_val.npy", &whole[..5000]).stops("", Code::Unreadable).0,
        &["needs 393344 bytes, and it has 5000"],
    );

    let header = String::from_utf8_lossy(&whole[10..128]).replace("'<f8'", "'|O' ");
    project.write("data_val.npy", [&whole[..10], header.as_bytes(), b"\x80\x04pickle"].concat());
    assert_says(&project.stops("", Code::Unsupported).0, &["pickled objects", "np.stack"]);
}

#[test]
fn splits_on_different_scales_stop_with_both_ranges() {
    let project = prepared();
    save(&project, "data_val.npy", &(images(20..24) / 255.0));
    let (error, fixed) = project.stops("", Code::MixedRanges);
    assert_says(&error, &["4 images with values from 0.1", "26 images with values from 3"]);
    let data = fixed.unwrap().into_checked().unwrap();
    let [train, val] =
        [Split::Train, Split::Val].map(|split| SampleCache::open(&data, split, &()).unwrap().normalisation().mean[0]);
    assert!((train - val).abs() < 0.05, "{train} {val}");
}

fn save_npz(project: &Project, name: &str, members: [(&str, ArrayD<f64>); 2]) {
    let mut archive = zip::ZipWriter::new(std::fs::File::create(project.path(name)).unwrap());
    for (member, array) in members {
        let mut bytes = Vec::new();
        array.write_npy(&mut bytes).unwrap();
        archive.start_file(format!("{member}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&bytes).unwrap();
    }
    archive.finish().unwrap();
}

#[test]
fn an_npz_holds_one_pair_or_all() {
    let all = Project::empty();
    save_npz(&all, "set.npz", [("images", images(0..10).into_dyn()), ("masks", masks(10).into_dyn())]);
    let each = Project::empty();
    for n in 0..10 {
        let [image, mask] =
            [images(0..10).into_dyn(), masks(10).into_dyn()].map(|stack| stack.index_axis(Axis(0), n).to_owned());
        save_npz(&each, &format!("case{n}.npz"), [("image", image), ("label", mask)]);
    }
    assert_eq!([all.reads(""), each.reads("")], [disc_pixels(10, 1), disc_pixels(10, 1)]);
}

fn save_pages(project: &Project, name: &str, pages: impl Iterator<Item = image::GrayImage>) {
    let mut encoder = tiff::encoder::TiffEncoder::new(std::fs::File::create(project.path(name)).unwrap()).unwrap();
    for page in pages {
        encoder.write_image::<tiff::encoder::colortype::Gray8>(SIDE, SIDE, &page).unwrap();
    }
}

#[test]
fn pages_are_samples_of_one_split_if_the_mask_has_as_many() {
    let project = Project::empty();
    for stack in 0..5 {
        save_pages(
            &project,
            &format!("images/{stack}.tif"),
            (0..3).map(|page| image::imageops::grayscale(&photo(3 * stack + page))),
        );
        save_pages(&project, &format!("masks/{stack}.tif"), (0..3).map(|page| mask(page, &[0, 1])));
    }
    let inspection = project.check("");
    assert_eq!((project.reads(""), split_sizes(&inspection)), (disc_pixels(15, 1), [12, 3, 0]));
    assert!(
        inspection
            .split(Split::Val)
            .all(|sample| sample.pair.image.path == inspection.split(Split::Val).next().unwrap().pair.image.path)
    );

    for stack in 0..5 {
        save_pages(&project, &format!("masks/{stack}.tif"), [mask(0, &[0, 1])].into_iter());
    }
    assert_eq!(project.asks("", Code::Pages), disc_pixels(5, 1));
    assert_eq!(project.check("data.pages = 'channels'").reading.unwrap().channels, 3);
}
