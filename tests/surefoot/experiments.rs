//! A run stays one experiment, and a score is of what it says.

use crate::support::*;

const TRAIN: &str = "train --config small.toml --set train.epochs=2";

fn trained() -> Workplace {
    let place = Workplace::with_discs(10, 16, 16);
    place.json(TRAIN);
    place
}

#[test]
fn a_resume_names_what_has_changed() {
    let place = Workplace::with_discs(10, 16, 16);
    place.run("train --config small.toml --resume --set train.epochs=40 --set train.max_steps=2").exits(0, &["step 0"]);
    let config = place.text("runs/small/config.toml");
    place.write("runs/small/config.toml", config.replace("bce_dice", "bce"));
    place.run("train --resume --out runs/small").exits(2, &["C012", "has been edited", "loss.kind = \"bce_dice\""]);
    place.write("runs/small/config.toml", config);
    place.run("train --config small.toml --resume").exits(0, &["warning[C012]", "from 40 epochs to 6"]);
    place.run("train --resume --config runs/small/config.toml --set train.epochs=7").exits(0, &["from 6 epochs to 7"]);
    assert_eq!(place.metrics("runs/small").len(), 7);
}

#[test]
fn a_resume_leaves_the_files_of_a_newer_release_alone() {
    let place = trained();
    for name in ["runs/small/model.safetensors", "runs/small/checkpoint/00000002.safetensors"] {
        let whole = place.read(name);
        let mut newer = whole.clone();
        newer[whole.windows(10).position(|bytes| bytes == b"version\\\":").unwrap() + 10] = b'9';
        place.write(name, &newer);
        place.run("train --resume --out runs/small --set train.epochs=3").exits(2, &["needs a newer Surefoot", name]);
        assert!(place.read(name) == newer);
        place.write(name, whole);
    }
}

#[test]
fn a_flat_score_stops_early() {
    let frozen = "--set model.norm=group --set train.learning_rate=1e-12 --set train.early_stop=2";
    let summary = Workplace::with_discs(10, 16, 16).json(&format!("train --config small.toml {frozen}"));
    assert!(summary["epochs"] == 3 && summary["stopped_early"] == true);
}

#[test]
fn a_fold_is_compared_with_its_neighbours() {
    let place = Workplace::with_discs(20, 16, 16);
    let words = format!("{TRAIN} --set data.folds=2 --set loss.class_weights=auto");
    place.json(&format!("{words} --fold 1"));
    place.run(&format!("{words} --fold 2 --set seed=7")).exits(2, &["would both validate on", "seed = 7", "fold-1"]);
    let other_rate = place.run(&format!("{words} --fold 2 --set train.learning_rate=0.01"));
    assert!(!other_rate.exits(0, &["warning[C012]", "learning_rate = 0.03"]).stderr.contains("that one has loss"));
    assert!(!place.run(&format!("{words} --fold all --overwrite --set seed=7")).exits(0, &[]).stderr.contains("C012"));
}

#[test]
fn an_ensemble_compares_its_classes_and_scales() {
    let place = Workplace::with_halves(10, 16, 16);
    for (run, names) in [("a", "'none','liver','kidney'"), ("b", "'none','kidney','liver'"), ("c", "'none','x','y'")] {
        place.json(&format!("{TRAIN} --out {run} --set data.names=[{names}]"));
    }
    place.run("predict --run a --run b data/images").exits(2, &["one name for different classes", "liver"]);
    place.run("eval --run a --run c").exits(0, &["name their classes differently"]);

    for (path, bytes) in place.files("data/images") {
        image::load_from_memory(&bytes).unwrap().into_rgb16().save(path).unwrap();
    }
    place.json(&format!("{TRAIN} --out deep --set data.names=['none','liver','kidney']"));
    for runs in ["--run a --run deep", "--run deep --run a"] {
        place
            .run(&format!("predict {runs} data/images --overwrite"))
            .exits(0, &["different scales", "10 images are far"]);
    }
}

#[test]
fn eval_names_changed_masks_and_images_that_were_trained_on() {
    let place = trained();
    let val = place.text("runs/small/splits/val.txt").lines().next().unwrap().replace("images", "masks");
    assert_eq!(place.json("eval --run runs/small")["diagnostics"], serde_json::json!([]));
    for number in 0..10 {
        let (image, _) = disc_pair(number, 16, 16);
        image.save(place.path(&format!("second/images/again-{number}.png"))).unwrap();
        disc_pair(number + 50, 16, 16).1.save(place.path(&format!("second/masks/again-{number}.png"))).unwrap();
    }
    place.run("eval --run runs/small --data second").exits(0, &["was trained on 8 of these images"]);
    let corner = image::GrayImage::from_fn(16, 16, |x, y| image::Luma([255 * u8::from(x + y < 9)]));
    corner.save(place.path(&format!("data/{val}"))).unwrap();
    place.run("eval --run runs/small").exits(0, &["warning[D038]", &format!("{val}: another mask")]);
}

#[test]
fn each_fix_that_eval_prints_works() {
    let place = trained();
    for (folder, first) in [("new", 20), ("data", 0)] {
        for number in first..first + 10 {
            let (image, mut mask) = disc_pair(number, 16, 16);
            for pixel in mask.enumerate_pixels_mut().filter(|pixel| pixel.1 < 4) {
                pixel.2[0] = 128;
            }
            image.save(place.path(&format!("{folder}/images/{number}.png"))).unwrap();
            mask.save(place.path(&format!("{folder}/masks/{number}.png"))).unwrap();
        }
        let words = format!("eval --run runs/small --data {folder}");
        let failure = place.run(&format!("{words} --json")).exits(3, &["the model has 2 classes"]).json();
        let fixes =
            failure["diagnostics"].as_array().unwrap().iter().flat_map(|said| said["fixes"].as_array().unwrap());
        let fixes =
            Vec::from_iter(fixes.map(|fix| fix["settings"].as_array().unwrap()).filter(|lines| !lines.is_empty()));
        assert!(!fixes.is_empty());
        for lines in fixes {
            let settings = lines.iter().map(|line| format!("--set={}", line.as_str().unwrap()));
            finish(place.command(&words).args(settings)).exits(0, &[]);
        }
        let dice = |labels: &str| number(&place.json(&format!("{words} --set data.labels={labels}"))["dice"]);
        assert_ne!(dice("[[0,128],255]"), dice("[0,[128,255]]"));
    }
}

#[test]
fn a_sweep_marks_a_job_that_went_on_at_another_rate() {
    let place = Workplace::with_discs(20, 16, 16);
    let table = place.json("sweep --config small.toml --out sweep --vary train.learning_rate=0.001,1e30");
    let note = "diverged, and recovered at a rate of 0.01";
    assert!(table["rows"][0]["note"].is_null() && table["rows"][1]["note"] == note, "{table}");
    assert!(place.text("sweep/results.csv").contains(note) && place.text("sweep/report.html").contains(note));
}
