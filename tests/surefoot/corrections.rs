//! Seeing a model's errors, and handing its masks over to be corrected.

use crate::support::*;
use image::{GrayImage, Luma, Rgb, RgbImage, imageops};

fn trained() -> Workplace {
    let place = Workplace::with_discs(20, 32, 32);
    place.json("train --config small.toml --set train.epochs=20");
    place
}

fn mask(place: &Workplace, name: &str) -> GrayImage {
    image::open(place.path(name)).unwrap().into_luma8()
}

#[test]
fn polygons_read_back_as_the_masks_within_a_pixel_of_the_outline() {
    let place = trained();
    for number in 0..4 {
        // Blobs with holes, islands in those, and specks.
        let coarse = noise(14 * 11, number);
        let coarse = GrayImage::from_fn(14, 11, |x, y| Luma([(150.0 + 105.0 * coarse[(14 * y + x) as usize]) as u8]));
        let smooth = imageops::resize(&coarse, 70, 55, imageops::FilterType::Triangle);
        let image = RgbImage::from_fn(70, 55, |x, y| Rgb([if smooth[(x, y)][0] > 130 { 170 } else { 50 }; 3]));
        for folder in ["new", "labelme", "coco"] {
            image.save(place.path(&format!("{folder}/{number}.png"))).unwrap();
        }
    }
    place.json("predict --run runs/small new --tiles --labelme --coco --objects");
    place.write("coco/annotations.json", place.read("predictions/coco.json"));
    for number in 0..4 {
        place.write(&format!("labelme/{number}.json"), place.read(&format!("predictions/labelme/{number}.json")))
    }
    let mut pixels = 0;
    for (format, number) in
        ["labelme", "coco"].into_iter().flat_map(|format| (0..4).map(move |number| (format, number)))
    {
        if number == 0 {
            place.json(&format!("check --data {format} --write-masks {format}-masks"));
        }
        let predicted = mask(&place, &format!("predictions/{number}.png"));
        let read = mask(&place, &format!("{format}-masks/{number}.png"));
        let at = |x: u32, y: u32| predicted.get_pixel_checked(x, y).is_some_and(|value| value[0] > 0);
        for (x, y, value) in read.enumerate_pixels() {
            let mut around = (0..9).map(|nth| at((x + nth % 3).wrapping_sub(1), (y + nth / 3).wrapping_sub(1)));
            assert!(around.any(|near| near == (value[0] > 0)), "{format} {number}: {x}, {y}");
        }
        let has_hole =
            |x: u32, y: u32| !at(x, y) && (0..x).any(|left| at(left, y)) && (x..70).any(|right| at(right, y));
        assert!(predicted.enumerate_pixels().filter(|(x, y, _)| has_hole(*x, *y)).count() > 100);
        pixels += predicted.iter().filter(|&&value| value > 0 && format == "coco").count();
    }
    let objects = place.text("predictions/objects.csv");
    assert_eq!(
        objects.lines().skip(1).map(|row| row.split(',').nth(2).unwrap().parse::<usize>().unwrap()).sum::<usize>(),
        pixels
    );
}

#[test]
fn grey_and_wide_images_are_warned_of_and_tiles_mend_the_wide_ones() {
    let place = trained();
    assert!(!place.run("predict --run runs/small data/images").exits(0, &[]).stderr.contains("warning"));
    imageops::grayscale(&disc_pair(1, 32, 32).0).save(place.path("grey.png")).unwrap();
    place.run("predict --run runs/small grey.png").exits(0, &["D039", "grey.png: grey"]);

    let mut image = RgbImage::new(32 * 12, 32);
    let mut truth = GrayImage::new(32 * 12, 32);
    for nth in 0..12 {
        let (scene, disc) = disc_pair(50 + nth, 32, 32);
        imageops::replace(&mut image, &scene, (32 * nth).into(), 0);
        imageops::replace(&mut truth, &disc, (32 * nth).into(), 0);
    }
    image.save(place.path("wide.png")).unwrap();
    let wrong = || mask(&place, "predictions/wide.png").iter().zip(truth.iter()).filter(|(a, b)| a != b).count();
    place.run("predict --run runs/small wide.png").exits(0, &["`--tiles`"]);
    let squeezed = wrong();
    assert!(
        !place.run("predict --run runs/small wide.png --tiles --overwrite").exits(0, &[]).stderr.contains("warning")
    );
    assert!(4 * wrong() < squeezed, "{} and {squeezed}", wrong());
}

#[test]
fn a_doubtful_image_comes_first_and_a_growing_job_does_only_what_is_new() {
    let place = trained();
    place.json("train --config small.toml --out other");
    let predict = "predict --run runs/small data/images --resume";
    assert_eq!(place.json(predict)["masks"], 20);
    let (mut faint, disc) = disc_pair(20, 32, 32);
    for (pixel, _) in faint.pixels_mut().zip(disc.iter()).filter(|(_, inside)| **inside > 0) {
        pixel.0 = pixel.0.map(|value| value - 55);
    }
    faint.save(place.path("data/images/faint.png")).unwrap();
    disc_pair(21, 32, 32).0.save(place.path("data/images/3.png")).unwrap();
    assert_eq!(place.json(predict)["masks"], 2);
    assert_eq!(place.json(predict)["masks"], 0);
    let ranked = place.text("predictions/confidence.csv");
    assert!(ranked.lines().count() == 22 && ranked.lines().nth(1).unwrap().contains("faint.png"), "{ranked}");
    assert_eq!(place.json(&format!("{predict} --threshold 0.9"))["masks"], 21);
    place.run("predict --run other data/images --resume").exits(2, &["21 masks of another model"]);
}

#[test]
fn plain_masks_have_no_palette_and_overlays_have_a_legend() {
    let place = Workplace::with_halves(8, 16, 16);
    place.json("train --config small.toml --set data.labels=[0,[1,100],[2,255]] --set data.names=['a','<b>','c']");
    assert_eq!(place.json("predict --run runs/small data/images")["style"], "indices with a palette");
    place.json("predict --run runs/small data/images --plain --overlays --overwrite");
    let plain = image::open(place.path("predictions/0.png")).unwrap();
    assert!(plain.color() == image::ColorType::L8 && plain.as_bytes().iter().all(|&value| value < 3));
    assert!(place.text("predictions/legend.svg").contains(">&lt;b&gt;<"));
    let colours = std::collections::HashSet::<_>::from_iter((0..255).map(surefoot::data::picture::class_colour));
    assert_eq!(colours.len(), 255);
}

#[test]
fn eval_shows_the_worst_images_and_those_that_got_worse() {
    let place = trained();
    place.json("predict --run runs/small data/images");
    GrayImage::new(32, 32).save(place.path("predictions/7.png")).unwrap();
    let found = place.json("eval --pred predictions --data data --against runs/small --report errors.html");
    assert!(found["worse"].as_array().unwrap().len() == 1 && found["worse"][0]["image"] == "images/7.png", "{found}");
    assert!(found["worse"][0]["dice"] == 0.0 && number(&found["worse"][0]["against"]) > 0.9);
    assert!(place.text("errors.html").split("<figcaption>").nth(1).unwrap().starts_with("images/7.png"));
    place.json("eval --run runs/small --split train --report errors.html");
    assert_eq!(place.text("errors.html").matches("<figure>").count(), 12);

    GrayImage::new(32, 32).save(place.path("empty/7.png")).unwrap();
    place.run("eval --pred empty --data data").exits(0, &["T003", "no pixel is predicted as foreground"]);
}

#[test]
fn a_folder_of_folds_scores_each_image_by_the_fold_that_did_not_see_it() {
    let place = Workplace::with_halves(12, 24, 24);
    let trained = place.json("train --config small.toml --set data.folds=2 --fold all");
    let found = place.json("eval --run runs/small");
    let mean = (0..2).map(|fold| number(&trained["folds"][fold]["val"]["dice"])).sum::<f64>() / 2.0;
    assert!(
        found["images"] == 12
            && (number(&found["dice"]) - mean).abs() < 1e-9
            && found["diagnostics"].to_string().find("D032").is_none(),
        "{found}"
    );
    place.json("predict --run runs/small data/images/0.png --probabilities --out whole");
    place.json("predict --run runs/small/fold-1 --run runs/small/fold-2 data/images/0.png --probabilities --out named");
    assert!(place.read("whole/probabilities/0.npy") == place.read("named/probabilities/0.npy"));
    place.json("report --run runs/small");
    assert!(place.text("runs/small/report.html").contains("12 images"));
    let page = place.text("runs/small/fold-1/report.html");
    assert!(page.contains("Validation loss") && page.contains("Validation Dice of class 2"));
}
