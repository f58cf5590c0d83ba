//! Surefoot writes only over what it wrote, and the results in one folder are of one model.

use crate::support::*;

const TRAIN: &str = "train --config small.toml --set train.epochs=2";
const PREDICT: &str = "predict --run runs/small --out out";

fn trained() -> Workplace {
    let place = Workplace::with_discs(10, 16, 16);
    place.json(TRAIN);
    place
}

#[test]
fn a_users_file_with_one_of_our_names_is_never_replaced() {
    let place = trained();
    let sweep = "sweep --config small.toml --set train.epochs=1 --vary train.learning_rate=0.01 --out study";
    let predict = "predict --run runs/small data/images --overlays --probabilities --overwrite --out study";
    let bench = "bench --config small.toml --seconds 0 --batch-sizes 1 --out study";
    let fold = "train --config small.toml --set train.epochs=1 --fold 1 --overwrite --out study";
    let cases = [
        (sweep, &["results.csv", "report.html"][..]),
        (predict, &["areas.csv", "overlays/3.jpg", "probabilities/3.npy", "3.png"]),
        (bench, &["bench.csv", "bench.svg"]),
        (fold, &["folds.toml"]),
    ];
    for (words, names) in cases {
        place.write("study/jobs/submit.sh", "sbatch");
        for name in names {
            place.write(&format!("study/{name}"), "mine");
        }
        let before = place.files("study");
        place.run(words).exits(2, &["C007"]);
        assert!(place.files("study") == before, "{words}");

        // One that Surefoot wrote and the user then added to is the user's.
        std::fs::remove_dir_all(place.path("study")).unwrap();
        place.json(words);
        place.json(words);
        for name in names {
            let name = format!("study/{name}");
            let own = place.read(&name);
            let edited = [&own[..], b"\n# checked"].concat();
            place.write(&name, &edited);
            place.run(words).exits(2, &["C007", &name]);
            assert!(place.read(&name) == edited);
            place.write(&name, own);
        }
        std::fs::remove_dir_all(place.path("study")).unwrap();
    }
}

#[test]
fn a_config_called_folds_stays_as_it_is() {
    let place = Workplace::with_discs(10, 16, 16);
    let config = format!("# Why\n{}", place.text("small.toml"));
    place.write("study/folds.toml", &config);
    place.json("train --config study/folds.toml --set train.epochs=1 --out study --fold 1");
    assert_eq!(place.text("study/folds.toml"), config);
}

#[test]
fn each_mask_keeps_its_row_and_all_are_of_one_model() {
    let place = trained();
    place.json(&format!("{PREDICT} data/images/0.png --probabilities --overlays"));
    place.json(&format!("{PREDICT} data/images/1.png"));
    let masks =
        || Vec::from_iter(place.text("out/areas.csv").lines().map(|row| row.split(',').nth(1).unwrap().to_owned()));
    assert_eq!(masks(), ["mask", "0.png", "1.png"]);
    place.json(&format!("{PREDICT} data/images/0.png --overwrite"));
    assert!(place.path("out/probabilities/0.npy").exists());

    place.json(&format!("{TRAIN} --overwrite --set seed=1"));
    place.run(&format!("{PREDICT} data/images/0.png --overwrite")).exits(2, &["1 mask of another model", "1.png"]);
    place.run(&format!("{PREDICT} data/images --overwrite")).exits(0, &["removed 2 files"]);
    assert!(place.files("out/probabilities").is_empty() && place.files("out/overlays").is_empty());
    std::fs::remove_file(place.path("out/9.png")).unwrap();
    place.json(&format!("{PREDICT} data/images/0.png --overwrite"));
    assert_eq!(masks().len(), 10);
}

#[test]
fn a_folder_that_0_1_wrote_is_still_ours() {
    let place = trained();
    let words = format!("{PREDICT} --overlays --probabilities --overwrite");
    place.json(&format!("{words} data/images"));
    for newer in [".surefoot-files", "confidence.csv", "legend.svg"] {
        std::fs::remove_file(place.path(&format!("out/{newer}"))).unwrap();
    }
    for image in [0, 1] {
        place.json(&format!("{words} data/images/{image}.png"));
        assert_eq!(place.text("out/areas.csv").lines().count(), 11);
    }
}

#[test]
fn predictions_among_the_data_count_only_where_masks_are_missing() {
    let place = trained();
    place.json("predict --run runs/small data/images --overlays --out data/predicted_masks");
    place.json("eval --run runs/small");
    place.json("train --resume --out runs/small --set train.epochs=3");
    std::fs::remove_dir_all(place.path("data/masks")).unwrap();
    std::fs::remove_dir_all(place.path("data/predicted_masks/overlays")).unwrap();
    place.run("check --data data --json").json()["samples"].as_u64().filter(|&samples| samples == 10).unwrap();
}

#[test]
fn an_overwrite_that_fails_leaves_the_old_run() {
    let place = trained();
    place.write("runs/small/tensorboard/events.out.tfevents.1.pytorch", "mine");
    let results = || {
        let mut files = place.files("runs/small");
        files.retain(|path, _| !path.ends_with("train.log") && !path.ends_with(".surefoot-lock"));
        files
    };
    let before = results();
    std::fs::remove_dir_all(place.path("cache")).unwrap();
    place.write("cache", "");
    place.run(&format!("{TRAIN} --overwrite --set seed=1")).exits(4, &["S003"]);
    assert!(results() == before);

    std::fs::remove_file(place.path("cache")).unwrap();
    place.json(&format!("{TRAIN} --overwrite --set seed=1"));
    assert!(!place.path("runs/small/.surefoot-replaced").exists() && results() != before);
    assert_eq!(place.text("runs/small/tensorboard/events.out.tfevents.1.pytorch"), "mine");
}

#[cfg(target_os = "linux")]
mod on_linux {
    use super::*;
    use crate::long_runs::{after, finished, signal, start_training};
    use std::time::{Duration, SystemTime};

    const ENDLESS: &str = "train --config small.toml --set train.epochs=100000";

    #[test]
    fn a_run_whose_folder_was_moved_leaves_its_successor_alone() {
        let place = Workplace::with_discs(10, 16, 16);
        let first = start_training(&place, ENDLESS);
        signal("STOP", -i64::from(first.id()));
        std::fs::rename(place.path("runs/small"), place.path("moved")).unwrap();
        place.json(&format!("{TRAIN} --set seed=7"));
        let second = place.files("runs/small");
        signal("CONT", -i64::from(first.id()));
        finished(first).exits(4, &["S020", "--resume"]);
        assert!(place.files("runs/small") == second);
        let epochs = place.metrics("moved").len() + 2;
        assert_eq!(place.json(&format!("train --resume --out moved --set train.epochs={epochs}"))["epochs"], epochs);
    }

    #[test]
    fn the_lock_of_a_dead_machine_is_taken_over() {
        let place = trained();
        place.write("runs/small/.surefoot-lock", "node17\n1 1\n");
        let lock = std::fs::File::open(place.path("runs/small/.surefoot-lock")).unwrap();
        lock.lock().unwrap();
        let resume = "train --resume --out runs/small --set train.epochs=3";
        place.run(resume).exits(2, &["C011", "node17"]);
        lock.set_modified(SystemTime::now() - Duration::from_mins(3)).unwrap();
        assert_eq!(place.json(resume)["epochs"], 3);
    }

    #[test]
    fn a_result_that_cannot_be_printed_is_an_error() {
        let place = trained();
        for words in ["eval --run runs/small", "eval --run runs/small --json"] {
            finish(&mut after(&place, "exec >/dev/full", words)).exits(4, &["S003", "stdout"]);
        }
    }

    #[test]
    fn a_lack_of_memory_is_named_and_costs_only_the_image_that_does_not_fit() {
        let place = trained();
        for folder in ["images", "masks"] {
            let large = image::GrayImage::from_fn(9000, 9000, |x, _| image::Luma([255 * u8::from(x > 99)]));
            large.save(place.path(&format!("data/{folder}/4-large.png"))).unwrap();
        }
        let limited = |words: &str| finish(&mut after(&place, "ulimit -d 75000", &format!("{words} --threads 2")));
        let failed = limited("eval --run runs/small --json").exits(4, &["S005"]).json();
        assert_eq!(failed["diagnostics"][0]["code"], "S005");
        limited(&format!("{PREDICT} data/images")).exits(4, &["S005", "4-large.png", "Wrote 10 masks"]);
        assert_eq!(place.text("out/areas.csv").lines().count(), 11);
    }
}
