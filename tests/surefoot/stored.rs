//! What users stored opens in every later release. fixtures/run-v1 holds version 1 of each format.

use crate::support::*;

fn with_stored_run() -> Workplace {
    let place = Workplace::with_discs(10, 32, 32);
    for entry in walkdir::WalkDir::new(fixture("run-v1"))
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let name = entry.path().strip_prefix(fixture("")).unwrap();
        std::fs::copy(entry.path(), place.path(name.to_str().unwrap())).unwrap();
    }
    place
}

#[test]
fn a_run_of_version_1_gives_the_score_that_it_recorded() {
    let place = with_stored_run();
    let recorded = place.metrics("run-v1").into_iter().rfind(|row| row["best"] == true).unwrap();
    let found = place.json("eval --run run-v1 --data data");
    assert!((number(&found["dice"]) - number(&recorded["val"]["dice"])).abs() < 0.003, "{found}");
}

#[test]
fn a_run_of_version_1_goes_on() {
    let place = with_stored_run();
    let before = place.history("run-v1");
    place.run("train --resume --out run-v1 --data data --set train.epochs=8").exits(0, &["from step 12"]);
    let after = place.history("run-v1");
    assert!(after.len() == 8 && after[..6] == before && number(&after[7][2]) < 1.1 * number(&before[5][2]));
}

#[test]
fn a_damaged_or_newer_model_is_refused() {
    let place = with_stored_run();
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
