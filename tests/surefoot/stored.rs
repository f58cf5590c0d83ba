//! What users stored opens in every later release. Each fixture is named after its model's format version. The second also
//! has an average, group norm and a threshold.

use crate::support::*;

/// With the validation Dice that it had.
const RUNS: [(&str, f64); 2] = [("run-v1", 0.8987), ("run-v2", 0.9445)];

fn with_stored(run: &str) -> Workplace {
    let place = Workplace::with_discs(if run == "run-v1" { 10 } else { 24 }, 32, 32);
    for entry in
        walkdir::WalkDir::new(fixture(run)).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file())
    {
        let name = entry.path().strip_prefix(fixture("")).unwrap();
        std::fs::copy(entry.path(), place.path(name.to_str().unwrap())).unwrap();
    }
    place
}

#[test]
fn stored_runs_give_the_scores_and_masks_that_they_gave() {
    for (run, dice) in RUNS {
        let place = with_stored(run);
        place.json(&format!("predict --run {run} data/images"));
        for scored in [format!("--run {run}"), format!("--pred predictions --config {run}/config.toml --split val")] {
            let found = place.json(&format!("eval {scored} --data data"));
            assert!((number(&found["dice"]) - dice).abs() < 0.003, "{run}: {found}");
        }
    }
}

#[test]
fn stored_runs_go_on() {
    for (run, _) in RUNS {
        let place = with_stored(run);
        let before = place.history(run);
        place
            .run(&format!("train --resume --out {run} --data data --set train.epochs=8"))
            .exits(0, &[&format!("from step {}", before[5][1])]);
        let mut after = place.history(run);
        for [.., val] in &mut after {
            _ = val.as_object_mut().unwrap().remove("foreground").unwrap();
        }
        assert!(after.len() == 8 && after[..6] == before && number(&after[7][2]) < 1.1 * number(&before[5][2]));
    }
}

#[test]
fn a_damaged_or_newer_model_is_refused() {
    let place = with_stored("run-v1");
    let whole = place.read("run-v1/model.safetensors");
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let mut newer = whole.clone();
    newer[whole.windows(11).position(|bytes| bytes == b"version\\\":1").unwrap() + 10] = b'9';
    for (bytes, cause) in
        [(&flipped[..], "checksum"), (&newer, "needs a newer Surefoot"), (&whole[..100], "can't read the model")]
    {
        std::fs::write(place.path("run-v1/model.safetensors"), bytes).unwrap();
        place.run("eval --run run-v1 --data data").exits(2, &[cause]);
    }
}

/// Of examples/custom_model.rs. Its folder has the model alone, since a checkpoint's format is the same for any model.
#[test]
fn a_stored_registered_model_gives_the_score_that_it_gave() {
    let place = with_stored("run-v3");
    let words = "eval --run run-v3/model.safetensors --data data --json";
    let scores = finish(&mut place.command_of(&crate::custom_models::example(), words)).exits(0, &[]).json();
    assert!((number(&scores["dice"]) - 0.4314).abs() < 0.003, "{}", scores["dice"]);
    place.run(words).exits(2, &["mine"]);
}

#[test]
fn a_stored_3d_unet_gives_the_score_that_it_gave() {
    let place = crate::volumes::with_scans(4);
    let scores = finish(place.command("eval --data data --json").arg("--run").arg(fixture("run-v4/model.safetensors")));
    let dice = number(&scores.exits(0, &[]).json()["dice"]);
    assert!((dice - 0.8126).abs() < 0.003, "{dice}");
}
