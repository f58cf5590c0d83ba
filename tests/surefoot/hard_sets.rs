//! Rare objects, classes that differ by side, tidying that the truth contradicts, and a time budget.

use crate::support::*;
use image::{GrayImage, Luma};

const TRAIN: &str = "train --config small.toml";

/// Noise of 32×32, with a bright square of each given corner, side and mask value.
fn with_squares(pairs: u32, squares: impl Fn(u32) -> Vec<([u32; 3], u8)>) -> Workplace {
    let place = Workplace::with_discs(0, 32, 32);
    for number in 0..pairs {
        let squares = squares(number);
        let noise = noise(32 * 32, number.into());
        let mask = GrayImage::from_fn(32, 32, |x, y| {
            let holds = |([left, top, side], _): &&([u32; 3], u8)| {
                (*left..left + side).contains(&x) && (*top..top + side).contains(&y)
            };
            Luma([squares.iter().find(holds).map_or(0, |square| square.1)])
        });
        let image = GrayImage::from_fn(32, 32, |x, y| {
            Luma([(60.0 + 40.0 * noise[(32 * y + x) as usize]) as u8 + 120 * mask[(x, y)][0].min(1)])
        });
        image.save(place.path(&format!("data/images/{number}.png"))).unwrap();
        mask.save(place.path(&format!("data/masks/{number}.png"))).unwrap();
    }
    place
}

fn with_rare_specks() -> Workplace {
    with_squares(60, |number| Vec::from_iter((number % 5 == 0).then_some(([3 + number % 23, 2 + number % 19, 4], 255))))
}

#[test]
fn init_finds_rare_objects_and_leaves_empty_images_empty() {
    let place = with_rare_specks();
    place.json("init data --device cpu --set model.widths=[4,8] --set train.epochs=25 --set train.learning_rate=0.02");
    let config = place.text("surefoot.toml");
    assert!(
        ["oversample = 0.5", "pool_dice = true", "start_at_prior = true", "epochs = 25"]
            .iter()
            .all(|line| config.contains(line)),
        "{config}"
    );
    place.json("train --config surefoot.toml");
    let found = place.json("eval --run runs/surefoot");
    assert!(number(&found["pooled"]["dice"]) > 0.9 && number(&found["objects"]["f1"]) == 1.0, "{found}");
    assert!(found["detection"]["false_positive"] == 0 && number(&found["detection"]["true_negative"]) > 5.0, "{found}");
}

#[test]
fn a_run_that_finds_nothing_says_so_in_its_first_fifth() {
    let place = with_rare_specks();
    let slow = "--set train.learning_rate=0.00003 --set model.start_at_prior=true --set train.epochs=10";
    let said = place.run(&format!("{TRAIN} {slow}")).exits(0, &["loss.pool_dice = true"]).stderr;
    assert!(said.find("predicts nothing").unwrap() < said.find("epoch  3/10").unwrap(), "{said}");
}

#[test]
fn classes_that_differ_by_side_are_not_mirrored() {
    let place = with_squares(16, |number| {
        vec![([2 + number % 4, 6 + number % 11, 8], 1), ([19 + number % 3, 6 + number % 11, 8], 2)]
    });
    place.run("check --config small.toml").exits(0, &["D046", "left and right"]);
    place.json("init data --device cpu");
    assert!(place.text("surefoot.toml").contains("flip = \"none\""));
    assert!(!place.run("check --config surefoot.toml").exits(0, &[]).stderr.contains("D046"));
    assert!(!Workplace::with_halves(16, 32, 32).run("check --config small.toml").exits(0, &[]).stderr.contains("D046"));
}

#[test]
fn no_tidying_is_stored_that_a_training_mask_contradicts() {
    // Each image has a decoy that looks like the object, so keeping the largest component pays.
    let place =
        with_squares(40, |number| vec![([2 + number % 5, 2 + number % 7, 14], 255), ([24, 24 - number % 9, 5], 1)]);
    place.write("data/train.txt", String::from_iter((0..28).map(|number| format!("{number}\n"))));
    place.write("data/val.txt", String::from_iter((28..40).map(|number| format!("{number}\n"))));
    let train = format!(
        "{TRAIN} --set data.labels=[[0,1],255] --set train.tune_masks=true --set train.epochs=2 --set model.widths=[4] --overwrite"
    );
    assert_eq!(place.json(&train)["finish"]["largest"], true);
    let mut mask = image::open(place.path("data/masks/0.png")).unwrap().into_luma8();
    for value in mask.pixels_mut().filter(|value| value[0] == 1) {
        value[0] = 255;
    }
    mask.save(place.path("data/masks/0.png")).unwrap();
    assert_eq!(place.json(&train)["finish"]["largest"], false);
}

#[test]
fn minutes_become_steps_once_and_a_resume_keeps_them() {
    let place = Workplace::with_discs(10, 32, 32);
    let timed = format!("{TRAIN} --set train.minutes=0.06");
    place.json(&format!("{timed} --set train.max_steps=1"));
    let stored = |run: &str| {
        place
            .text(&format!("{run}/config.toml"))
            .lines()
            .find_map(|line| line.strip_prefix("steps = ")?.parse::<u64>().ok())
            .unwrap()
    };
    let steps = stored("runs/small");
    assert_eq!(place.json(&format!("{timed} --resume"))["steps"], steps);
    place.run(&format!("{TRAIN} --set train.minutes=1 --resume")).exits(2, &["train.steps ="]);

    let counted = format!("{TRAIN} --set train.steps=7");
    assert_eq!(place.json(&format!("{counted} --out whole"))["steps"], 7);
    place.json(&format!("{counted} --out broken --set train.max_steps=2"));
    place.json(&format!("{counted} --out broken --resume"));
    assert!(place.read("broken/model.safetensors") == place.read("whole/model.safetensors"));
}
