use crate::support::*;
use image::{GrayImage, Luma};
use serde_json::json;

#[test]
fn scoring_predicted_masks_equals_scoring_the_run() {
    for (place, settings) in
        [(Workplace::with_discs(20, 51, 37), "data.size=24"), (Workplace::with_halves(20, 40, 40), "data.patch=24")]
    {
        place.json(&format!("train --config small.toml --set {settings} --set data.test_fraction=0.2"));
        place.json("predict --run runs/small data/images --flips --largest --overlays --probabilities");
        let of_run = place.json("eval --run runs/small --split test --flips --largest --csv run.csv");
        assert_eq!(
            place.json("eval --pred predictions --config runs/small/config.toml --split test --csv masks.csv"),
            of_run
        );
        assert!(of_run["images"] == 4 && number(&of_run["dice"]) > 0.6, "{of_run}");
        assert!(place.text("run.csv") == place.text("masks.csv") && place.text("run.csv").lines().count() == 5);
    }
}

#[test]
fn masks_of_another_program_are_scored_without_a_model() {
    let place = Workplace::with_discs(6, 16, 16);
    for number in 0..5 {
        let truth = disc_pair(number, 16, 16).1;
        let found = GrayImage::from_fn(16, 16, |x, y| Luma([u8::from(number > 0 && truth[(x, y)][0] > 0)]));
        found.save(place.path(&format!("theirs/{number}_pred.png"))).unwrap();
    }
    let words = "eval --pred theirs --data data --set data.val_fraction=0";
    let scores = place
        .run(&format!("{words} --against data/masks --json"))
        .exits(0, &["read as class indices", "warning[D040]", "data/images/5.png"])
        .json();
    assert_eq!([&scores["images"], &scores["dice"], &scores["one_sided_images"]], [&json!(5), &json!(0.8), &json!(1)]);
    let against = &scores["against"]["dice"];
    assert_eq!(
        [&against["difference"], &against["equal"], &against["lower"], &against["interval"][1]],
        [&json!(-0.2), &json!(4), &json!(1), &json!(0.0)]
    );
    GrayImage::new(8, 8).save(place.path("theirs/5.png")).unwrap();
    place.run(words).exits(3, &["differs in size", "theirs/5.png"]);
}

#[test]
fn new_data_is_read_with_the_models_labels_and_training_images_among_it_are_named() {
    let place = Workplace::with_halves(20, 32, 32);
    place.json("train --config small.toml --set data.val_fraction=0 --set train.epochs=30");
    place.json("train --config small.toml --set data.val_fraction=0 --set train.max_steps=1 --out weak");
    for (name, number) in [("a", 0), ("b", 40), ("c", 41)] {
        let (image, mask) = disc_pair(number, 32, 32);
        image.save(place.path(&format!("new/images/{name}.png"))).unwrap();
        mask.save(place.path(&format!("new/masks/{name}.png"))).unwrap();
    }
    for folder in ["images", "masks"] {
        std::fs::copy(place.path(&format!("data/{folder}/7.png")), place.path(&format!("new/{folder}/seen.png")))
            .unwrap();
    }
    let scores = place
        .run("eval --run runs/small --data new --against weak --json")
        .exits(0, &["was trained on 1 of these", "seen.png", "runs/small is better"])
        .json();
    assert!(
        scores["images"] == 4 && scores["split"].is_null() && number(&scores["classes"][2]["dice"]) > 0.7,
        "{scores}"
    );
    assert_eq!(place.json("eval --run runs/small/model.safetensors --data new")["dice"], scores["dice"]);
}

#[test]
fn data_with_nothing_to_find_is_scored_and_false_findings_lose_the_comparison() {
    let place = Workplace::with_discs(20, 16, 16);
    place.json("train --config small.toml");
    for number in 30..36 {
        disc_pair(number, 16, 16).0.save(place.path(&format!("healthy/images/{number}.png"))).unwrap();
        GrayImage::new(16, 16).save(place.path(&format!("healthy/masks/{number}.png"))).unwrap();
    }
    let scores = place.json("eval --run runs/small --data healthy --against healthy/masks");
    assert!(
        scores["dice"] == 0.0
            && scores["against"]["dice"]["difference"] == -1.0
            && number(&scores["specificity"]) < 1.0,
        "{scores}"
    );
    place.json("train --config small.toml --set data.labels=[255,0] --out reversed");
    place.run("eval --run runs/small --against reversed").exits(2, &["other classes"]);
    std::fs::write(place.path("manifest.csv"), "image,mask\n").unwrap();
    place.run("eval --run runs/small --csv manifest.csv").exits(2, &["C007"]);
}

#[test]
fn a_prediction_belongs_to_its_own_split_and_indices_are_not_shifted() {
    let place = Workplace::empty();
    let mask = |name: &str, first: u8| {
        GrayImage::from_fn(18, 18, |x, _| Luma([first + x as u8 / 6])).save(place.path(name)).unwrap()
    };
    for (nth, name) in ["train/images/0", "train/images/1", "test/images/0", "test/images/1"].into_iter().enumerate() {
        disc_pair(nth as u32, 18, 18).0.save(place.path(&format!("data/{name}.png"))).unwrap();
        mask(&format!("data/{}.png", name.replace("images", "masks")), 1);
    }
    for name in &["train/0", "train/1", "test/0"] {
        mask(&format!("theirs/{name}.png"), 0);
    }
    let words = "eval --pred theirs --data data --set data.labels=[1,2,3] --set data.ignore=0 --split test --json";
    let scores = place.run(words).exits(0, &["warning[D036]", "warning[D040]", "test/images/1.png"]).json();
    assert!(scores["images"] == 1 && scores["dice"] == 1.0, "{scores}");
}
