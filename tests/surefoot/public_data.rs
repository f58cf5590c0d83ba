//! Samples of public data sets, which can't be shipped. SUREFOOT_TEST_DATA names their folder.

use crate::support::*;
use std::path::PathBuf;

pub fn public(folder: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SUREFOOT_TEST_DATA").expect("SUREFOOT_TEST_DATA is set")).join(folder)
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn every_folder_goes_from_init_to_a_training_step() {
    let formats = public("formats").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let folders: Vec<_> = formats.chain(["isic2017", "isic-fullsize", "camvid"].map(public)).collect();
    assert_eq!(folders.len(), 17);
    for folder in folders {
        let place = Workplace::empty();
        // Offline it chooses the plain UNet, which can be made small.
        finish(place.command("init").arg(&folder).env("HF_HUB_OFFLINE", "1")).exits(0, &[]);
        place
            .run("train --config surefoot.toml --set train.max_steps=1 --set model.widths=[4,8] --set data.size=96")
            .exits(0, &["Trained 1 step"]);
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn the_presets_learn() {
    for (preset, score) in [("isic2017", "dice"), ("camvid", "iou")] {
        let place = Workplace::empty();
        let words = format!(
            "train --config {preset}.toml --out run --set data.size=32 --set train.epochs=3 --set model.widths=[8,16,32]"
        );
        finish(place.command(&words).arg("--data").arg(public(preset))).exits(0, &[]);
        let [first, _, last] = &place.metrics("run")[..] else { panic!("three epochs") };
        assert!(
            number(&last["loss"]) < number(&first["loss"])
                && number(&last["val"]["pooled"][score]) > number(&first["val"]["pooled"][score]),
            "{first}\n{last}"
        );
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn the_kit_for_someone_elses_card_is_packed_within_its_size() {
    let place = Workplace::empty();
    let mut script = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/pack.sh"));
    script.arg(env!("CARGO_BIN_EXE_surefoot")).arg(public("isic-fullsize")).current_dir(place.path("."));
    finish(&mut script).exits(0, &["Wrote surefoot-gpu-check.tar.gz"]);
}
