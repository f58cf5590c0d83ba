use crate::support::*;
use image::{GrayImage, ImageBuffer, Luma, Rgb};
use ndarray::{Array2, Array3};

const PREDICT: &str = "predict --run runs/small";

fn trained(place: Workplace, settings: &str) -> Workplace {
    place.json(format!("train --config small.toml {settings}").trim_end());
    place
}

fn mask(place: &Workplace, name: &str) -> GrayImage {
    image::open(place.path(name)).unwrap().into_luma8()
}

fn wrong_share(found: &GrayImage, truth: &GrayImage) -> f64 {
    assert_eq!(found.dimensions(), truth.dimensions());
    found.iter().zip(truth.iter()).filter(|(found, truth)| found != truth).count() as f64 / truth.len() as f64
}

#[test]
fn masks_have_each_images_size_and_folder_and_the_training_masks_values() {
    let place = trained(Workplace::with_discs(30, 40, 32), "");
    let pairs = [("a/x", disc_pair(50, 100, 75)), ("b/x", disc_pair(51, 33, 47))];
    for (name, pair) in &pairs {
        pair.0.save(place.path(&format!("new/{name}.jpg"))).unwrap();
    }
    std::fs::rename(place.path("runs/small/model.safetensors"), place.path("lone.safetensors")).unwrap();
    assert_eq!(place.json("predict --run lone.safetensors new --out out --overlays --probabilities")["masks"], 2);
    for (name, (image, truth)) in &pairs {
        let found = mask(&place, &format!("out/{name}.png"));
        assert!(wrong_share(&found, truth) < 0.06 && found.iter().all(|value| [0, 255].contains(value)));
        let probabilities: Array2<f32> =
            ndarray_npy::read_npy(place.path(&format!("out/probabilities/{name}.npy"))).unwrap();
        assert!(
            probabilities.iter().zip(found.iter()).all(|(&probability, &value)| (probability > 0.5) == (value == 255))
        );
        assert_eq!(
            image::image_dimensions(place.path(&format!("out/overlays/{name}.jpg"))).unwrap(),
            image.dimensions()
        );
        let area = found.iter().filter(|&&value| value == 255).count();
        assert!(place.text("out/areas.csv").contains(&format!(
            "{name}.png,{},{},{},{area}\n",
            image.width(),
            image.height(),
            found.len() - area
        )));
    }
}

#[test]
fn a_photograph_that_exif_turns_gets_an_upright_mask() {
    let place = trained(Workplace::with_discs(30, 32, 32), "");
    let (image, truth) = disc_pair(50, 60, 40);
    let mut jpeg = Vec::new();
    let mut encoder = image::codecs::jpeg::JpegEncoder::new_with_quality(&mut jpeg, 95);
    image::ImageEncoder::set_exif_metadata(
        &mut encoder,
        b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into(),
    )
    .unwrap();
    encoder.encode_image(&image).unwrap();
    std::fs::write(place.path("turned.jpg"), jpeg).unwrap();
    place.json(&format!("{PREDICT} turned.jpg"));
    assert!(wrong_share(&mask(&place, "predictions/turned.png"), &image::imageops::rotate90(&truth)) < 0.06);
}

#[test]
fn a_bad_file_is_reported_and_the_rest_are_done() {
    let place = trained(Workplace::with_discs(10, 16, 16), "");
    std::fs::write(place.path("data/images/3.png"), "not a picture").unwrap();
    ndarray_npy::write_npy(
        place.path("data/images/five.npy"),
        &Array3::<u8>::from_shape_fn((16, 16, 5), |(y, x, _)| (x * y) as u8),
    )
    .unwrap();
    ImageBuffer::from_fn(16, 16, |x, y| Rgb([(250 * x * y) as u16; 3]))
        .save(place.path("data/images/deep.png"))
        .unwrap();
    let result = place
        .run(&format!("{PREDICT} data/images --json"))
        .exits(3, &["error[D006]", "data/images/3.png", "five.npy", "warning[D039]", "deep.png"])
        .json();
    assert!(result["ok"] == false && result["masks"] == 10 && place.path("predictions/9.png").exists(), "{result}");
}

#[test]
fn no_input_is_ever_replaced_and_no_result_unasked() {
    let place = trained(Workplace::with_discs(10, 16, 16), "");
    let before = place.read("data/images/0.png");
    place.run(&format!("{PREDICT} data/images --out data/images --overwrite")).exits(2, &["would replace input files"]);
    assert!(place.read("data/images/0.png") == before);
    place.json(&format!("{PREDICT} data/images"));
    place.run(&format!("{PREDICT} data/images")).exits(2, &["C007", "--overwrite"]);
    place.json(&format!("{PREDICT} data/images --overwrite"));
}

#[test]
fn ground_truth_is_neither_replaced_nor_mixed_with_predictions() {
    let place = trained(Workplace::with_discs(10, 16, 16), "");
    let before = place.read("data/masks/0.png");
    for flag in ["", " --overwrite"] {
        place.run(&format!("{PREDICT} data/images --out data/masks{flag}")).exits(2, &["10 masks", "didn't predict"]);
    }
    assert!(place.read("data/masks/0.png") == before && !place.path("data/masks/areas.csv").exists());

    disc_pair(0, 16, 16).0.save(place.path("new/left/a.jpg")).unwrap();
    disc_pair(1, 16, 16).0.save(place.path("new/b.jpg")).unwrap();
    for (out, truth) in [("one", "left/a.png"), ("two", "left/A_segmentation.png"), ("labels", "b.bmp")] {
        disc_pair(0, 16, 16).1.save(place.path(&format!("{out}/{truth}"))).unwrap();
        place.run(&format!("{PREDICT} new --out {out} --overwrite")).exits(2, &["1 mask of", truth]);
    }

    // Other images' masks and unrelated pictures are no obstacle, nor is a prediction whose table was never written.
    for other in ["c_mask.png", "img_b.jpg"] {
        disc_pair(0, 16, 16).1.save(place.path(&format!("mixed/{other}"))).unwrap();
    }
    place.json(&format!("{PREDICT} new --out mixed"));
    std::fs::remove_file(place.path("mixed/areas.csv")).unwrap();
    assert_eq!(place.json(&format!("{PREDICT} new --out mixed --overwrite"))["masks"], 2);
}

#[test]
fn a_prediction_is_known_by_its_header_behind_the_longest_palette() {
    let place = Workplace::with_discs(10, 16, 16);
    for number in 0..10 {
        let name = format!("data/masks/{number}.png");
        let mut truth = disc_pair(number, 16, 16).1;
        for value in truth.iter_mut() {
            *value = (*value).max(254);
        }
        truth.save(place.path(&name)).unwrap();
    }
    let place = trained(place, "--set data.labels=[254,255]");
    assert_eq!(place.json(&format!("{PREDICT} data/images"))["style"], "indices with a palette");
    assert_eq!(place.json(&format!("{PREDICT} data/images --overwrite"))["masks"], 10);
}

#[test]
fn each_option_changes_the_mask_as_it_says() {
    let place = trained(Workplace::with_discs(30, 32, 32), "--set data.patch=24");
    // A large ring and a small disc.
    let inside =
        |x: u32, y: u32, [cx, cy, radius]: [u32; 3]| x.abs_diff(cx).pow(2) + y.abs_diff(cy).pow(2) < radius * radius;
    let is_bright = |x, y| inside(x, y, [24, 24, 18]) && !inside(x, y, [24, 24, 7]) || inside(x, y, [64, 24, 7]);
    ImageBuffer::from_fn(80, 48, |x, y| Rgb([60 + 100 * u8::from(is_bright(x, y)); 3]))
        .save(place.path("ring.png"))
        .unwrap();
    let with = |options: &str| {
        place.json(&format!("{PREDICT} ring.png --overwrite {options}"));
        mask(&place, "predictions/ring.png")
    };
    let at = |options| {
        [(24, 24), (24, 12), (64, 24)].map({
            let found = with(options);
            move |pixel| found[pixel] == Luma([255])
        })
    };
    assert_eq!(
        ["--flips", "--largest", "--fill-holes"].map(at),
        [[false, true, true], [false, true, false], [true; 3]]
    );
    let [low, high] =
        ["--threshold 0.1", "--threshold 0.9"].map(|options| with(options).iter().filter(|&&value| value > 0).count());
    assert!(low > high);
    place.run(&format!("{PREDICT} ring.png --threshold 7")).exits(2, &["between 0 and 1"]);
}

#[test]
fn flips_and_ensembles_average_the_logits() {
    let place = trained(
        trained(Workplace::with_discs(10, 16, 16), "--set augment.flip=horizontal --set train.epochs=1"),
        "--out other --set seed=1 --set train.epochs=1",
    );
    image::imageops::flip_horizontal(&disc_pair(0, 16, 16).0).save(place.path("mirrored/0.png")).unwrap();
    let logits = |words: &str| {
        place.json(&format!("predict {words} --probabilities --overwrite"));
        let probabilities: Array2<f32> = ndarray_npy::read_npy(place.path("predictions/probabilities/0.npy")).unwrap();
        probabilities.mapv(|probability| (probability / (1.0 - probability)).ln())
    };
    let [plain, other, both, flips, mut mirrored] = [
        "--run runs/small data/images/0.png",
        "--run other data/images/0.png",
        "--run runs/small --run other data/images/0.png",
        "--run runs/small --flips data/images/0.png",
        "--run runs/small mirrored/0.png",
    ]
    .map(logits);
    mirrored.invert_axis(ndarray::Axis(1));
    for (found, partner) in [(both, other), (flips, mirrored)] {
        assert_close(&Vec::from_iter(found), &Vec::from_iter((&plain + &partner) / 2.0), 1e-3, "logits");
    }
}

#[test]
fn a_model_of_patches_keeps_a_line_one_pixel_wide_in_a_large_image() {
    let place = Workplace::with_discs(0, 0, 0);
    let pair = |number: u32, width, height| {
        let truth = GrayImage::from_fn(width, height, |x, y| {
            Luma([255 * u8::from((x + y / 3 + 7 * number).is_multiple_of(41))])
        });
        let noise = disc_pair(number, width, height).0;
        (GrayImage::from_fn(width, height, |x, y| Luma([noise[(x, y)][0] / 8 + truth[(x, y)][0] / 2])), truth)
    };
    for number in 0..6 {
        let (image, truth) = pair(number, 90 + 10 * number, 70);
        image.save(place.path(&format!("data/images/{number}.png"))).unwrap();
        truth.save(place.path(&format!("data/masks/{number}.png"))).unwrap();
    }
    place.run("train --config small.toml --set data.patch=32").exits(0, &["patches of 32×32"]);
    let (image, truth) = pair(9, 701, 333);
    image.save(place.path("large.png")).unwrap();
    place.json(&format!("{PREDICT} large.png"));
    assert!(wrong_share(&mask(&place, "predictions/large.png"), &truth) < 0.002);
}

#[test]
fn a_mask_beside_its_image_is_left_out_but_a_left_eye_is_not() {
    let place = trained(Workplace::with_discs(10, 16, 16), "");
    for name in ["eye_01L.jpg", "eye_01R.jpg", "eye_01R_mask.png", "b/eye_01L.png"] {
        disc_pair(0, 16, 16).0.save(place.path(&format!("new/{name}"))).unwrap();
    }
    assert_eq!(
        place.run(&format!("{PREDICT} new --json")).exits(0, &["left out 1 file", "eye_01R_mask.png"]).json()["masks"],
        3
    );
    place.run(&format!("{PREDICT} new --out new/b --overwrite")).exits(2, &["would replace input files"]);
}
