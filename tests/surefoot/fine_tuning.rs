//! Training again from an earlier model.

use crate::support::*;
use serde_json::json;

const STILL: &str = "--set model.init=runs/small --set train.epochs=1 --set train.learning_rate=1e-9";

fn copy_pairs(place: &Workplace, to: &str, change: impl Fn(u8) -> u8) {
    for number in 0..10 {
        let image = format!("images/{number}.png");
        let mask = format!("masks/{number}.png");
        std::fs::copy(place.path(&format!("data/{image}")), place.path(&format!("{to}/{image}"))).unwrap();
        let mut values = image::open(place.path(&format!("data/{mask}"))).unwrap().into_luma8();
        for value in values.pixels_mut() {
            value[0] = change(value[0]);
        }
        values.save(place.path(&format!("{to}/{mask}"))).unwrap();
    }
}

fn probabilities(place: &Workplace, run: &str) -> ndarray::ArrayD<f32> {
    place.json(&format!("predict --run {run} data/images/0.png --probabilities --overwrite"));
    ndarray_npy::read_npy(place.path("predictions/probabilities/0.npy")).unwrap()
}

#[test]
fn a_child_that_only_gets_worse_stays_its_parent_and_resumes_without_it() {
    let place = Workplace::with_discs(20, 32, 32);
    place.json("train --config small.toml --set data.size=16 --set train.epochs=20");
    let parents = probabilities(&place, "runs/small");
    for number in 0..10 {
        let (mut image, mask) = disc_pair(100 + number, 32, 32);
        for value in image.iter_mut() {
            *value += 10;
        }
        image.save(place.path(&format!("new/images/{number}.png"))).unwrap();
        mask.save(place.path(&format!("new/masks/{number}.png"))).unwrap();
    }
    let child =
        "train --data new --out child --set model.init=runs/small --set train.epochs=2 --set train.learning_rate=5";
    let said = [
        "normalisation are reused",
        "model.widths, data.size",
        "the parent's mean Dice",
        "which no epoch beat",
        "So few images",
    ];
    place.run(&format!("{child} --set train.max_steps=1")).exits(0, &said);
    std::fs::rename(place.path("runs/small"), place.path("moved")).unwrap();
    assert_eq!(place.json("train --resume --out child --set train.max_steps=2")["best_epoch"], 0);
    assert_eq!(probabilities(&place, "child"), parents);

    std::fs::copy(place.path("child/model.safetensors"), place.path("lone.safetensors")).unwrap();
    place.run("eval --run lone.safetensors --data data").exits(0, &["was trained on 16 of these"]);
    assert!(!String::from_utf8_lossy(&place.read("lone.safetensors")).contains(".png"));
}

#[test]
fn at_a_rate_of_nothing_dimmer_images_leave_the_norm_statistics_alone() {
    let place = Workplace::with_discs(20, 32, 32);
    place.json("train --config small.toml");
    let parents = probabilities(&place, "runs/small");
    for number in 0..16 {
        let (mut image, mask) = disc_pair(100 + number, 32, 32);
        for value in image.iter_mut() {
            *value /= 2;
        }
        image.save(place.path(&format!("new/images/{number}.png"))).unwrap();
        mask.save(place.path(&format!("new/masks/{number}.png"))).unwrap();
    }
    for average in [0.0, 0.9] {
        let child = format!("train --data new {STILL} --set data.val_fraction=0 --set train.average={average}");
        assert_eq!(place.json(&format!("{child} --out child --overwrite"))["best_epoch"], 1);
        assert_close(
            probabilities(&place, "child").as_slice().unwrap(),
            parents.as_slice().unwrap(),
            2e-3,
            "probabilities",
        );
    }
}

#[test]
fn classes_are_matched_by_name_and_those_that_new_masks_lack_are_kept() {
    let place = Workplace::with_halves(20, 32, 32);
    place.json("train --config small.toml --set data.names=['none','top','bottom'] --set train.epochs=20");
    let dice = |words: &str| {
        let scores = &place.json(&format!("train {words} {STILL} --out child --overwrite"))["val"]["classes"];
        Vec::from_iter(
            scores.as_array().unwrap().iter().map(|class| (class["name"].clone(), class["dice"].as_f64() > Some(0.8))),
        )
    };
    let [none, top, bottom] = ["none", "top", "bottom"].map(|name| (json!(name), true));
    let exchanged = "--data data --set data.labels=[0,255,100,7] --set data.names=['none','bottom','top','new']";
    assert_eq!(dice(exchanged), [none.clone(), bottom.clone(), top, (json!("new"), false)]);
    assert_eq!(
        dice("--data data --set data.labels=[0,255] --set data.ignore=100 --set data.names=['none','bottom']"),
        [none, bottom]
    );

    copy_pairs(&place, "bottoms", |value| if value == 100 { 0 } else { value });
    assert_eq!(Vec::from_iter(dice("--data bottoms").into_iter().map(|class| class.0)), ["none", "top", "bottom"]);
}

#[test]
fn corrected_polygons_keep_the_parents_classes_and_add_theirs() {
    let place = Workplace::with_halves(20, 32, 32);
    place.json("train --config small.toml --set data.names=['none','top','bottom'] --set train.epochs=20");
    place.json("predict --run runs/small data/images --labelme");
    for number in 0..10 {
        std::fs::copy(place.path(&format!("data/images/{number}.png")), place.path(&format!("fixed/{number}.png")))
            .unwrap();
        let shapes = place.text(&format!("predictions/labelme/{number}.json"));
        place.write(&format!("fixed/{number}.json"), shapes.replace("\"top\"", "\"cap\""));
    }
    place
        .run(&format!("train --data fixed {STILL} --out child"))
        .exits(0, &["outputs for top and bottom", "no output for cap"]);
    let classes = &place.json("eval --run child")["classes"];
    assert_eq!([1, 2, 3].map(|class| classes[class]["name"].as_str().unwrap()), ["top", "bottom", "cap"]);
    assert!(number(&classes[2]["dice"]) > 0.8, "{classes}");
}
