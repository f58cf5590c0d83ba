//! The binary, as users run it.

use crate::support::*;
use ndarray::{Array3, Array4};
use serde_json::json;

const TRAIN: &str = "train --config small.toml";

#[test]
fn train_fills_a_run_folder_that_eval_scores() {
    let place = Workplace::with_discs(30, 51, 37);
    let summary = place.json(&format!("{TRAIN} --set data.test_fraction=0.1 --set train.precision=f32"));
    let metrics = place.metrics("runs/small");
    assert_eq!(
        Vec::from_iter(metrics.iter().map(|row| (number(&row["epoch"]), number(&row["step"])))),
        Vec::from_iter((1..=6).map(|epoch| (epoch.into(), (6 * epoch).into())))
    );
    assert!(number(&metrics[5]["loss"]) < number(&metrics[0]["loss"]) / 2.0 && metrics[0]["device"] == "cpu");
    let best = metrics.iter().map(|row| number(&row["val"]["dice"])).fold(0.0, f64::max);
    assert!(best > 0.9 && best == number(&summary["val"]["dice"]), "{summary}");

    assert_eq!(place.json("eval --run runs/small")["dice"], summary["val"]["dice"]);
    let test = place.json("eval --run runs/small --split test");
    assert!(test["images"] == 3 && number(&test["iou"]) > 0.8 && number(&test["pooled"]["dice"]) > 0.9, "{test}");

    std::fs::rename(place.path("data"), place.path("moved")).unwrap();
    place.run("eval --run runs/small").exits(3, &["doesn't exist"]);
    assert_eq!(place.json("eval --run runs/small --split test --data moved"), test);
}

#[test]
fn a_runs_own_config_repeats_it_exactly_on_any_number_of_threads() {
    let place = Workplace::with_discs(10, 40, 40);
    place.json(&format!("{TRAIN} --set train.max_steps=5 --threads 1"));
    place.json("train --config runs/small/config.toml --out again --threads 5");
    assert!(place.read("runs/small/model.safetensors") == place.read("again/model.safetensors"));
    assert_eq!(place.metrics("again").last().unwrap()["step"], 5);
}

#[test]
fn scores_do_not_depend_on_the_batch_size() {
    let place = Workplace::with_discs(25, 32, 32);
    place.json(TRAIN);
    // The CPU scores four images for each thread at a time.
    let [four, twelve] = [1, 3].map(|threads| place.json(&format!("eval --run runs/small --threads {threads}")));
    assert!(four == twelve && four["images"] == 5);
}

#[test]
fn masks_of_0_and_255_train_two_classes_at_512_by_680() {
    let place = Workplace::with_discs(8, 680, 512);
    let settings = "--set model.num_classes=2 --set loss.kind=cross_entropy --set train.batch_size=6 --set model.widths=[2,2,2,2,2] --set train.max_steps=1";
    place
        .run(&format!("{TRAIN} {settings}"))
        .exits(0, &["0 → 0, 255 → 1", "680×512 pixels (inferred)", "2 outputs, softmax", "Trained 1 step"]);
}

#[test]
fn arrays_train_as_the_same_images_do() {
    let place = Workplace::with_discs(10, 32, 32);
    for (split, numbers) in [("train", 0..8), ("val", 8..10)] {
        let (images, masks): (Vec<_>, Vec<_>) = numbers.clone().map(|number| disc_pair(number, 32, 32)).unzip();
        let images = Array4::from_shape_fn((images.len(), 32, 32, 3), |(n, y, x, c)| {
            f64::from(images[n][(x as u32, y as u32)][c])
        });
        let masks =
            Array3::from_shape_fn((masks.len(), 32, 32), |(n, y, x)| f64::from(masks[n][(x as u32, y as u32)][0]));
        ndarray_npy::write_npy(place.path(&format!("arrays/data_{split}.npy")), &images).unwrap();
        ndarray_npy::write_npy(place.path(&format!("arrays/mask_{split}.npy")), &masks).unwrap();
        std::fs::write(
            place.path(&format!("data/{split}.txt")),
            String::from_iter(numbers.map(|number| format!("{number}\n"))),
        )
        .unwrap();
    }
    assert_eq!(place.json(TRAIN)["val"], place.json(&format!("{TRAIN} --data arrays --out arrays-run"))["val"]);
}

#[test]
fn the_demo_needs_no_files() {
    Workplace::empty()
        .run("train --config demo.toml --set train.max_steps=2")
        .exits(0, &["built-in demo.toml", "synthetic", "Scores on val: 80 images"]);
}

#[test]
fn nothing_is_overwritten_unasked() {
    let place = Workplace::with_discs(5, 16, 16);
    place.json(TRAIN);
    let model = place.read("runs/small/model.safetensors");
    place.run(&format!("{TRAIN} --set seed=1")).exits(2, &["C007", "--overwrite"]);
    for name in &["config.toml", "splits/train.txt", ".lock"] {
        std::fs::write(place.path(&format!("other/{name}")), "").unwrap();
    }
    place.run(&format!("{TRAIN} --out other --overwrite")).exits(2, &["isn't a run"]);
    place.run(&format!("{TRAIN} --overwrite --set data.ignore=255")).exits(3, &["D022"]);
    assert!(place.read("runs/small/model.safetensors") == model);
    place.json(&format!("{TRAIN} --set seed=1 --overwrite"));
    assert!(place.read("runs/small/model.safetensors") != model);
}

#[test]
fn each_kind_of_fault_has_its_exit_code_and_leaves_no_run() {
    let place = Workplace::with_discs(5, 16, 16);
    place.run(&format!("{TRAIN} --set train.batch_size=0")).exits(2, &["--set", "train.batch_size=0", "^ not allowed"]);
    place.run("train --config isic2071.toml").exits(2, &["did you mean `isic2017.toml`"]);
    place.run("train --config isic2017.toml").exits(3, &["data/isic2017", "--data DIR"]);
    place.run(&format!("{TRAIN} --device cuda:99")).exits(4, &["--device cpu"]);
    let (code, phrase) = if surefoot::nn::Isa::bf16().is_some() { (0, "parameters, bf16") } else { (4, "S004") };
    place.run(&format!("{TRAIN} --set train.precision=bf16 --out half")).exits(code, &[phrase]);
    place.run("eval --run data").exits(2, &["C008"]);
    image::GrayImage::from_pixel(16, 16, [7].into()).save(place.path("data/masks/3.png")).unwrap();
    let failure =
        place.run(&format!("{TRAIN} --set data.labels=[0,255] --json")).exits(3, &["label 7 has no class"]).json();
    assert_eq!((&failure["ok"], &failure["diagnostics"][0]["files"]), (&json!(false), &json!(["data/masks/3.png"])));
    assert!(!place.path("runs/small").exists());
}

#[test]
fn a_batch_with_every_pixel_ignored_is_skipped_and_counted() {
    let place = Workplace::with_discs(5, 16, 16);
    image::GrayImage::from_pixel(16, 16, [7].into()).save(place.path("data/masks/3.png")).unwrap();
    place
        .run(&format!("{TRAIN} --set data.ignore=7 --set train.batch_size=1 --set data.val_fraction=0"))
        .exits(0, &["skipped 1 batch"]);
    assert!(place.metrics("runs/small").iter().all(|row| row["ignored_batches"] == 1 && number(&row["loss"]) > 0.0));
}

#[test]
fn check_gives_one_json_document_whether_or_not_it_passes() {
    let place = Workplace::with_discs(5, 16, 16);
    let passed = place.json("check --data data");
    assert_eq!(
        (&passed["ok"], &passed["samples"], &passed["classes"][1]),
        (&json!(true), &json!(5), &json!({"id": 1, "name": "foreground", "pixels": 225}))
    );
    std::fs::write(place.path("data/images/2.png"), "").unwrap();
    let failed = place.run("check --config small.toml --json").exits(3, &[]).json();
    let error = &failed["diagnostics"][0];
    assert_eq!(
        (&failed["ok"], &error["code"], &error["severity"], &error["fixes"][1]["settings"]),
        (&json!(false), &json!("D006"), &json!("error"), &json!(["data.skip_unreadable = true"]))
    );
    assert_eq!(place.run("check --config nothing --json").exits(2, &[]).json()["samples"], 0);
}

#[test]
fn init_writes_a_config_that_trains_from_any_folder() {
    let place = Workplace::with_discs(5, 32, 32);
    place.run("init data --out configs/mine.toml").exits(0, &["surefoot train --config configs/mine.toml"]);
    place.run("init data --out configs/mine.toml").exits(2, &["C007"]);
    place.run("train --config mine --set train.max_steps=1").exits(0, &["config  configs/mine.toml"]);
}

#[test]
fn explain_takes_a_code_or_a_pasted_error() {
    let place = Workplace::empty();
    place.run("explain d011").exits(0, &["np.zeros", "data.skip_blank"]);
    place
        .run("explain Assertion `input_val >= zero && input_val <= one` failed.")
        .exits(0, &["all-zero image", "surefoot check"]);
    place.run("explain X999").exits(2, &["lists the codes"]);
}

#[test]
fn what_surefoot_writes_into_the_data_folder_is_not_taken_for_data() {
    let place = Workplace::empty();
    for number in 0..6 {
        let (image, mask) = disc_pair(number, 32, 32);
        image.save(place.path(&format!("{number}.bmp"))).unwrap();
        mask.save(place.path(&format!("{number}.png"))).unwrap();
    }
    place.json("check . --sheet sheet.png");
    place.json("init .");
    place.run("train").exits(2, &["--config surefoot.toml"]);
    let train = "train --config surefoot.toml --set train.max_steps=1 --set model.widths=[4]";
    place.run(train).exits(0, &["aren't tuned"]);
    place.run(&format!("{train} --resume")).exits(0, &["a higher `train.max_steps`"]);
    place.json("predict --run runs/surefoot 0.bmp --overlays");
    assert_eq!(place.json("check .")["samples"], 6);

    place.run("export --run runs").exits(2, &["no model of its own", "runs/surefoot"]);
    for _ in 0..2 {
        _ = place.json("export --run runs/surefoot --out ours.onnx");
    }
    std::fs::write(place.path("theirs.onnx"), "another model").unwrap();
    place.run("export --run runs/surefoot --out theirs.onnx").exits(2, &["didn't write it"]);
    place.run(&format!("{train} --fold all --set data.folds=7 --out folds")).exits(3, &["7 folds"]);
    assert!(!place.path("folds").exists());
}
