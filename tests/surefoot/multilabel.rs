//! Labels that overlap.

use crate::support::*;
use image::{GrayImage, Luma};

/// The whole disc is one label, and its upper half another.
pub const REGIONS: &str =
    "--set model.task=multilabel --set data.labels=[0,[100,255],100] --set data.names=['none','disc','top']";

#[test]
fn regions_of_ids_are_learnt_predicted_scored_and_resumed() {
    let place = Workplace::with_halves(20, 32, 32);
    let train = format!("train --config small.toml {REGIONS} --set train.epochs=25");
    let summary = place.json(&train);
    assert!((1..3).all(|class| number(&summary["val"]["classes"][class]["dice"]) > 0.85), "{summary}");
    assert_eq!(place.json("eval --run runs/small")["foreground"], summary["val"]["foreground"]);
    place.json(&format!("{train} --out broken --set train.max_steps=7"));
    place.json(&format!("{train} --out broken --resume"));
    assert!(place.read("broken/model.safetensors") == place.read("runs/small/model.safetensors"));

    place.json("predict --run runs/small data/images/0.png");
    let [disc, top] = ["disc", "top"]
        .map(|name| image::open(place.path(&format!("predictions/classes/{name}/0.png"))).unwrap().into_luma8());
    assert!(disc.pixels().zip(top.pixels()).filter(|(disc, top)| disc[0] == 255 && top[0] == 255).count() > 40);
    place.run("eval --pred predictions --config runs/small/config.toml").exits(2, &["can't hold overlapping labels"]);
}

#[test]
fn masks_that_overlap_are_never_flattened_without_a_word() {
    let place = Workplace::with_discs(10, 32, 32);
    std::fs::remove_dir_all(place.path("data/masks")).unwrap();
    for number in 0..10 {
        let disc = disc_pair(number, 32, 32).1;
        let left = GrayImage::from_fn(32, 32, |x, _| Luma([255 * u8::from(x < 16 + number % 2)]));
        disc.save(place.path(&format!("data/masks/disc/{number}.png"))).unwrap();
        left.save(place.path(&format!("data/masks/left/{number}.png"))).unwrap();
    }
    let check = "check --config small.toml --set data.mask_files=classes";
    place.run(check).exits(0, &["D045", "model.task = \"multilabel\"", "data.precedence"]);
    let pixels = |setting: &str| {
        let found = place.json(&format!("{check} --set {setting}"));
        assert!(!found.to_string().contains("warning"), "{found}");
        [1, 2].map(|class| number(&found["classes"][class]["pixels"]))
    };
    let whole = pixels("model.task=multilabel");
    let [disc_first, left_first] =
        ["['disc','left']", "['left','disc']"].map(|order| pixels(&format!("data.precedence={order}")));
    assert_eq!(whole, [disc_first[0], left_first[1]]);
    assert!(disc_first[1] < whole[1] && left_first[0] < whole[0]);
}

#[test]
fn softmax_and_class_weights_are_refused() {
    let place = Workplace::with_halves(4, 16, 16);
    for (setting, cause) in
        [("model.activation=softmax", "give a pixel one class"), ("loss.class_weights=auto", "no class weights")]
    {
        place.run(&format!("train --config small.toml {REGIONS} --set {setting}")).exits(2, &[cause]);
    }
}
