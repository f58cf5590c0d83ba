//! Averaging, early stopping, fine-tuning and folds.

use crate::support::*;

const TRAIN: &str = "train --config small.toml";

#[test]
fn an_augmented_and_averaged_run_learns_and_resumes_exactly() {
    let place = Workplace::with_discs(20, 32, 32);
    let augmented = format!("{TRAIN} --set augment.rotate=30 --set augment.noise=0.05 --set train.epochs=10");
    let averaged = format!("{augmented} --set train.average=0.99");
    assert!(number(&place.json(&averaged)["val"]["dice"]) > 0.9);
    place.json(&format!("{averaged} --out broken --set train.max_steps=6"));
    place.json(&format!("{averaged} --out broken --resume"));
    assert!(place.read("broken/model.safetensors") == place.read("runs/small/model.safetensors"));
    // The average is only looked at: the steps are the same without it.
    place.json(&format!("{augmented} --out latest"));
    let [with, without] = ["runs/small", "latest"].map(|run| place.history(run));
    assert!(with.iter().zip(&without).all(|(with, without)| with[2] == without[2]) && with != without);
}

#[test]
fn a_run_stops_when_validation_stops_improving_and_can_be_let_go_on() {
    let place = Workplace::with_discs(10, 16, 16);
    let long = format!("{TRAIN} --set train.epochs=60");
    let summary = place.json(&format!("{long} --set train.early_stop=1"));
    assert!(
        summary["stopped_early"] == true && number(&summary["epochs"]) == number(&summary["best_epoch"]) + 1.0,
        "{summary}"
    );
    assert_eq!(place.json(&format!("{long} --set train.early_stop=1 --resume"))["epochs"], summary["epochs"]);
    assert_eq!(place.json(&format!("{long} --resume"))["epochs"], 60);
}

#[test]
fn fine_tuning_starts_from_a_model_even_of_other_classes() {
    let place = Workplace::with_halves(20, 32, 32);
    let binary = format!("{TRAIN} --set data.labels=[0,[100,255]]");
    place.json(&format!("{binary} --set train.epochs=15"));
    let first_loss = |words: &str| {
        place.json(&format!("{words} --set train.max_steps=1 --out next --overwrite"));
        number(&place.metrics("next")[0]["loss"])
    };
    assert!(first_loss(&format!("{binary} --set model.init=runs/small")) < first_loss(&binary) / 3.0);
    assert!(first_loss(&format!("{TRAIN} --set model.init=runs/small")) != first_loss(TRAIN));
    place
        .run(&format!("{TRAIN} --set model.init=runs/small --overwrite"))
        .exits(2, &["would replace the model that it starts from"]);
    place
        .run(&format!("{TRAIN} --set model.init=runs/small --set model.widths=[2] --out narrow"))
        .exits(2, &["model.widths = [4, 8]"]);
}

#[test]
fn all_folds_give_a_mean_and_an_ensemble() {
    let place = Workplace::with_discs(12, 24, 24);
    let folds = format!("{TRAIN} --set data.folds=2 --set data.test_fraction=0.2 --set train.epochs=12");
    let second = place.json(&format!("{folds} --fold 2"));
    let all = place.json(&format!("{folds} --fold all --resume"));
    let [a, b] = [0, 1].map(|nth| number(&all["folds"][nth]["val"]["dice"]));
    assert!(b == number(&second["val"]["dice"]) && number(&all["mean"]) == (a + b) / 2.0, "{all}");
    assert!((number(&all["deviation"]) - (a - b).abs() / 2_f64.sqrt()).abs() < 1e-12);
    assert!(number(&place.json("eval --run runs/small/fold-1 --run runs/small/fold-2 --split test")["dice"]) > 0.7);
    place.run(&format!("{folds} --fold 3")).exits(2, &["from 1 to 2"]);
}

#[test]
fn group_norm_learns_from_single_images_and_resumes_exactly() {
    let place = Workplace::with_halves(16, 32, 32);
    let train = format!(
        "{TRAIN} --set model.widths=[16,16] --set model.norm=group --set train.learning_rate=0.01 --set loss.focal=1 --set loss.tversky=0.6 --set train.batch_size=2 --set train.epochs=10"
    );
    let summary = place.json(&train);
    assert!(number(&summary["val"]["dice"]) > 0.8, "{summary}");
    place.json(&format!("{train} --out broken --set train.max_steps=7"));
    place.json(&format!("{train} --out broken --resume"));
    assert!(place.read("broken/model.safetensors") == place.read("runs/small/model.safetensors"));
    // No image's mask depends on those beside it.
    place.json("predict --run broken data/images --probabilities --out together");
    place.json("predict --run broken data/images/3.png --probabilities --out alone");
    assert!(place.read("together/probabilities/3.npy") == place.read("alone/probabilities/3.npy"));
}

#[test]
fn automatic_class_weights_are_the_root_of_each_classs_rarity_in_training() {
    let place = Workplace::with_discs(10, 32, 32);
    let train = format!("{TRAIN} --set loss.class_weights=auto --set train.epochs=1");
    place.run(&train).exits(0, &["class weights"]);
    let masks = place.text("runs/small/splits/train.txt").replace("images", "data/masks");
    let pixels =
        Vec::from_iter(masks.lines().flat_map(|mask| image::open(place.path(mask)).unwrap().into_luma8().into_raw()));
    let discs = pixels.iter().filter(|&&value| value > 0).count();
    let expected = (100.0 * ((pixels.len() - discs) as f64 / discs as f64).sqrt()).round() / 100.0;
    assert!(place.text("runs/small/config.toml").contains(&format!("class_weights = [1.0, {expected}")));
    place.run(&format!("{train} --resume")).exits(0, &["the run is finished"]);
}

#[test]
fn a_threshold_is_chosen_on_validation_and_travels_with_the_model() {
    let place = Workplace::with_discs(30, 32, 32);
    // So heavy a weight paints the discs too widely.
    let train = format!(
        "{TRAIN} --set data.val_fraction=0.4 --set loss.kind=bce --set loss.class_weights=[1,60] --set train.epochs=3"
    );
    let plain = place.json(&train);
    let tuned = place.json(&format!("{train} --resume --set train.tune_masks=true"));
    let dice = |words: &str| number(&place.json(words)["dice"]);
    assert!(
        number(&tuned["finish"]["threshold"]) > 0.5 && number(&tuned["val"]["dice"]) > number(&plain["val"]["dice"]),
        "{tuned}"
    );
    assert_eq!(dice("eval --run runs/small"), number(&tuned["val"]["dice"]));
    assert_eq!(dice("eval --run runs/small --untuned"), number(&plain["val"]["dice"]));
    place.run("predict --run runs/small/model.safetensors data/images").exits(0, &["a threshold of"]);
    assert_eq!(
        dice("eval --pred predictions --config runs/small/config.toml --split val"),
        number(&tuned["val"]["dice"])
    );
}

#[test]
fn resumed_folds_work_out_their_own_class_weights() {
    let place = Workplace::with_discs(8, 24, 24);
    image::GrayImage::from_fn(24, 24, |x, _| image::Luma([255 * u8::from(x < 9)]))
        .save(place.path("data/masks/0.png"))
        .unwrap();
    let folds = format!("{TRAIN} --set data.folds=2 --set loss.class_weights=auto --set train.epochs=1");
    place.json(&format!("{folds} --fold 1 --out broken"));
    place.json("train --resume --fold all --out broken");
    place.json(&format!("{folds} --fold 2 --out whole"));
    let weights = |run: &str| {
        place.text(&format!("{run}/config.toml")).lines().find(|line| line.starts_with("class_w")).unwrap().to_owned()
    };
    assert!(
        weights("broken/fold-2") == weights("whole/fold-2") && weights("broken/fold-2") != weights("broken/fold-1")
    );
}

#[test]
fn an_index_that_is_ignored_trains_and_predicts() {
    let place = Workplace::with_discs(6, 16, 16);
    for number in 0..6 {
        let mask = image::GrayImage::from_fn(16, 16, |x, _| image::Luma([((x + number) % 16 / 4) as u8]));
        mask.save(place.path(&format!("data/masks/{number}.png"))).unwrap();
    }
    let summary = place
        .json(&format!("{TRAIN} --set data.labels=indices --set data.ignore=0 --set data.patch=8 --set data.size=16"));
    assert!(summary["val"]["classes"][3]["dice"].is_number());
    assert_eq!(place.json("predict --run runs/small data/images")["masks"], 6);
    place.json("export --run runs/small");
}
