//! Signals, kills, full disks, little memory and divergence, all brought about from outside.

use crate::support::*;
use rand::RngExt;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use surefoot::run::RunFolder;

const TRAIN: &str = "train --config small.toml";
const ENDLESS: &str = "train --config small.toml --set train.epochs=100000";

fn checkpoints(place: &Workplace, run: &str) -> Vec<PathBuf> {
    let entries =
        place.path(run).join("checkpoint").read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|extension| extension == "safetensors")).collect();
    files.sort();
    files
}

fn saved(place: &Workplace, run: &str) -> Option<surefoot::run::Checkpoint> {
    Some(RunFolder::open(&place.path(run)).ok()?.latest_checkpoint().unwrap()?.0)
}

#[track_caller]
pub fn assert_same_result(place: &Workplace, runs: [&str; 2]) {
    let [first, second] = runs.map(|run| {
        (saved(place, run).unwrap().arrays, place.history(run), place.read(&format!("{run}/model.safetensors")))
    });
    assert_eq!(first.1, second.1);
    assert!(first == second);
}

/// In a process group of its own, like a job in a terminal.
pub fn start(command: &mut Command) -> Child {
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited too long");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn start_training(place: &Workplace, words: &str) -> Child {
    let child = start(&mut place.command(words));
    wait_until(|| !checkpoints(place, "runs/small").is_empty());
    child
}

/// A negative `target` is a process group.
pub fn signal(name: &str, target: impl std::fmt::Display) {
    Command::new("sh").arg("-c").arg(format!("kill -{name} {target}")).stderr(Stdio::null()).status().unwrap();
}

fn worker_of(parent: &Child) -> Option<u32> {
    let is_child = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line == format!("PPid:\t{}", parent.id()))
    };
    Path::new("/proc")
        .read_dir()
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .find(is_child)
}

pub fn finished(child: Child) -> Finished {
    child.wait_with_output().unwrap().into()
}

/// Runs the binary after a shell command, such as a `ulimit`.
pub fn after(place: &Workplace, setup: &str, words: &str) -> Command {
    let mut command = place.command_of("sh".as_ref(), "-c");
    command.arg(format!("{setup}; exec \"$0\" {words} --device cpu")).arg(env!("CARGO_BIN_EXE_surefoot"));
    command
}

#[test]
fn a_run_stopped_in_mid_epoch_goes_on_to_the_same_result() {
    let place = Workplace::with_discs(20, 32, 32);
    place.json(&format!("{TRAIN} --out unbroken"));
    place.json(&format!("{TRAIN} --resume --set train.max_steps=6"));
    place.json(&format!("{TRAIN} --resume --set train.max_steps=12 --threads 3"));
    std::fs::rename(place.path("runs/small"), place.path("moved")).unwrap();
    place.run(&format!("{TRAIN} --resume --out moved")).exits(0, &["from step 12"]);
    assert_same_result(&place, ["unbroken", "moved"]);
    place.run("train --resume --out moved").exits(0, &["the run is finished"]);
    assert_same_result(&place, ["unbroken", "moved"]);
    assert_eq!(place.json("train --resume --out moved --set train.epochs=7")["epochs"], 7);
    assert!(checkpoints(&place, "moved").len() <= 3);
}

/// SUREFOOT_TEST_KILLS raises the number of kills.
#[test]
fn kills_at_random_moments_change_nothing() {
    let kills = std::env::var("SUREFOOT_TEST_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let place = Workplace::with_discs(30, 48, 48);
    let words = format!("{TRAIN} --resume --set train.epochs={} --set train.checkpoint_minutes=0.0003", 8 * kills);
    let started = Instant::now();
    place.json(&format!("{words} --out unbroken"));
    // Together the lives are shorter than the run, so that the kills find it unfinished.
    let longest_life = started.elapsed() / kills;
    let mut random = surefoot_core::random::stream(0, "kills", [0, 0]);
    let mut step = 0;
    for kill in 0..kills {
        let mut parent = start(&mut place.command(&words));
        // However busy the machine, half of the kills find a run under way.
        wait_until(|| kill < kills / 2 || !checkpoints(&place, "runs/small").is_empty());
        std::thread::sleep(longest_life.mul_f64(random.random()));
        if let Some(worker) = worker_of(&parent).filter(|_| random.random()) {
            signal("KILL", worker);
            std::thread::sleep(longest_life.mul_f64(0.3 * random.random::<f64>()));
        }
        let worker = worker_of(&parent);
        parent.kill().unwrap();
        finished(parent);
        let is_running =
            |pid| std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("zombie"));
        wait_until(|| !worker.is_some_and(is_running));
        let now = saved(&place, "runs/small").map_or(0, |checkpoint| checkpoint.state.step);
        assert!(now >= std::mem::replace(&mut step, now));
    }
    println!("the last of {kills} kills left step {step} of {}", 48 * kills);

    place.run(&words).exits(0, &[]);
    assert_same_result(&place, ["unbroken", "runs/small"]);
}

#[test]
fn a_killed_worker_is_restarted_and_the_summary_says_so() {
    let place = Workplace::with_discs(20, 64, 64);
    let parent = start_training(&place, &format!("{TRAIN} --set train.epochs=150"));
    signal("KILL", worker_of(&parent).unwrap());
    finished(parent).exits(0, &["warning[S014]", "Recovered from S014: the worker was killed"]);
    assert_eq!(place.metrics("runs/small").len(), 150);
}

#[test]
fn a_signal_saves_and_exits_130() {
    // If the tests run under `nohup`, their children inherit that, unless the signal has a handler here.
    signal_hook::flag::register(signal_hook::consts::SIGHUP, std::sync::Arc::default()).unwrap();
    for (name, to_whole_group) in [("INT", true), ("TERM", false), ("HUP", true)] {
        let place = Workplace::with_discs(20, 32, 32);
        let parent = start_training(&place, ENDLESS);
        signal(name, if to_whole_group { -i64::from(parent.id()) } else { parent.id().into() });
        let end = finished(parent);
        end.exits(
            130,
            &[
                &format!("stopped after step {}, which is saved", saved(&place, "runs/small").unwrap().state.step),
                "--resume",
            ],
        );
    }
}

#[test]
fn a_second_ctrl_c_exits_at_once() {
    let place = Workplace::with_discs(20, 32, 32);
    let mut parent = start_training(&place, ENDLESS);
    let worker = worker_of(&parent).unwrap();
    signal("STOP", worker);
    signal("INT", parent.id());
    std::thread::sleep(Duration::from_millis(300));
    assert!(parent.try_wait().unwrap().is_none());
    signal("INT", parent.id());
    assert_eq!(parent.wait().unwrap().code(), Some(130));
    signal("KILL", worker);
}

#[test]
fn nohup_a_closed_pipe_and_a_suspended_machine_do_not_end_a_run() {
    let place = Workplace::with_discs(20, 64, 64);
    let mut parent = start(&mut after(&place, "trap '' HUP", &format!("{TRAIN} --set train.epochs=150 --patience 2")));
    BufReader::new(parent.stderr.take().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().starts_with("epoch"))
        .unwrap()
        .unwrap();
    drop(parent.stdout.take());
    let group = -i64::from(parent.id());
    signal("HUP", group);
    signal("STOP", group);
    std::thread::sleep(Duration::from_secs(3));
    signal("CONT", group);
    assert!(parent.wait().unwrap().success());
    assert!(place.metrics("runs/small").len() == 150 && !place.path("runs/small/recoveries.json").exists());
}

#[test]
fn two_processes_cannot_share_a_run() {
    let place = Workplace::with_discs(20, 32, 32);
    let mut first = start_training(&place, ENDLESS);
    for flag in &["--resume", "--overwrite"] {
        _ = place.run(&format!("{ENDLESS} {flag}")).exits(2, &["C011"]);
    }
    first.kill().unwrap();
    finished(first);
    place.json(&format!("{TRAIN} --overwrite"));
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let place = Workplace::with_discs(20, 32, 32);
    place.json(&format!("{TRAIN} --out unbroken"));
    place.json(&format!("{TRAIN} --set train.max_steps=12"));
    let newest = checkpoints(&place, "runs/small").pop().unwrap();
    let mut bytes = std::fs::read(&newest).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(newest, bytes).unwrap();
    place.run(&format!("{TRAIN} --resume")).exits(0, &["warning[S015]", "at step 8", "Recovered from S015"]);
    assert_same_result(&place, ["unbroken", "runs/small"]);
    for path in &checkpoints(&place, "runs/small") {
        std::fs::write(path, "").unwrap();
    }
    place.run(&format!("{TRAIN} --resume")).exits(4, &["no checkpoint of this run can be read"]);
}

#[test]
fn a_write_that_fails_leaves_the_last_checkpoint_whole() {
    let place = Workplace::with_discs(20, 32, 32);
    place.json(&format!("{TRAIN} --out unbroken"));
    place.json(&format!("{TRAIN} --set train.max_steps=8"));
    // In blocks of 512 bytes: room for the model, and not for a checkpoint.
    finish(&mut after(&place, "ulimit -f 32", &format!("{TRAIN} --resume"))).exits(4, &["S003", "checkpoint/"]);
    assert_eq!(saved(&place, "runs/small").unwrap().state.step, 8);
    place.json(&format!("{TRAIN} --resume"));
    assert_same_result(&place, ["unbroken", "runs/small"]);
}

#[test]
fn a_file_size_limit_is_reported_even_if_the_data_check_meets_it_first() {
    let place = Workplace::with_discs(10, 32, 32);
    let_files_settle();
    finish(&mut after(&place, "ulimit -f 0", TRAIN)).exits(4, &["S003"]);
}

#[test]
fn resuming_with_other_settings_or_data_is_refused_with_the_difference() {
    let place = Workplace::with_discs(10, 32, 32);
    place.json(&format!("{TRAIN} --set train.max_steps=2"));
    let config = place.read("runs/small/config.toml");
    place
        .run(&format!("{TRAIN} --resume --set model.widths=[4,4]"))
        .exits(2, &["it had model.widths = [4, 8], and now has model.widths = [4, 4]"]);
    place.run(&format!("{TRAIN} --resume --set model.num_classes=2")).exits(2, &["model.num_classes = 1"]);
    std::fs::write(place.path("data/val.txt"), "0\n1\n2\n3\n").unwrap();
    place.run(&format!("{TRAIN} --resume")).exits(3, &["D038", "is new in val"]);
    std::fs::remove_file(place.path("data/val.txt")).unwrap();
    disc_pair(77, 32, 32).1.save(place.path("data/masks/4.png")).unwrap();
    place.run(&format!("{TRAIN} --resume")).exits(3, &["images/4.png: has a changed image or mask"]);
    assert!(place.read("runs/small/config.toml") == config);
}

#[test]
fn an_absurd_rate_never_ends_in_a_nan_model_or_a_silent_failure() {
    for rate in ["1000", "1e6", "1e30", "1e300"] {
        let place = Workplace::with_discs(30, 32, 32);
        let summary = place
            .run(&format!("{TRAIN} --json --set train.learning_rate={rate}"))
            .exits(0, &["going back to step", "first went wrong in"])
            .json();
        assert!(number(&summary["val"]["dice"]) > 0.8 || summary["concern"]["code"] == "T002", "{summary}");
        assert!(rate == "1000" || number(&summary["val"]["dice"]) > 0.8, "{summary}");
    }
    let place = Workplace::with_discs(5, 32, 32);
    place.run(&format!("{TRAIN} --set train.learning_rate=1e6 --set train.epochs=1")).exits(0, &["T00"]);
}

#[test]
fn without_validation_a_blown_up_model_does_not_replace_a_sound_one() {
    let place = Workplace::with_discs(20, 32, 32);
    let summary =
        place.json(&format!("{TRAIN} --set data.val_fraction=0 --set train.learning_rate=150 --set train.warmup=0.9"));
    assert!(number(&summary["best_epoch"]) < 6.0 && summary["concern"]["code"] == "T002", "{summary}");
}

#[test]
fn what_is_missing_from_a_run_is_never_passed_over() {
    let place = Workplace::with_discs(10, 32, 32);
    place.json(TRAIN);
    place.run(&format!("{TRAIN} --resume --set train.epochs=2")).exits(2, &["already has 6 epochs"]);
    std::fs::write(place.path("runs/small/model.safetensors"), "").unwrap();
    place.run(&format!("{TRAIN} --resume")).exits(0, &["Recovered from S015: the best model was missing or damaged"]);
    std::fs::remove_dir_all(place.path("runs/small/checkpoint")).unwrap();
    place.run(&format!("{TRAIN} --resume")).exits(2, &["checkpoints are gone"]);
    std::fs::remove_file(place.path("runs/small/config.toml")).unwrap();
    place.run(TRAIN).exits(2, &["already holds a run"]);
    assert_eq!(place.metrics("runs/small").len(), 6);
}

#[test]
fn a_run_that_learns_nothing_says_so() {
    let place = Workplace::with_discs(30, 32, 32);
    place
        .run(&format!("{TRAIN} --set train.learning_rate=1e-9"))
        .exits(0, &["warning[T002]", "too low", "Training went badly"]);
    assert!(place.json(&format!("{TRAIN} --overwrite"))["concern"].is_null());
}

#[test]
fn the_cpu_splits_a_batch_that_would_not_fit_and_resume_keeps_the_split() {
    let place = Workplace::with_discs(10, 32, 32);
    let words = format!(
        "{TRAIN} --threads 2 --resume --set train.precision=f32 --set data.size=512 --set train.batch_size=8 --set model.widths=[16,16]"
    );
    finish(&mut after(&place, "ulimit -d 700000", &format!("{words} --set train.max_steps=1")))
        .exits(0, &["ulimit -d", "it now goes through 2 at a time", "batch norm"]);
    place.json(&format!("{words} --set train.max_steps=2"));
    assert_eq!(saved(&place, "runs/small").unwrap().state.micro_batch, 2);
    let end = finish(&mut after(&place, "ulimit -d 700000", &format!("{words} --out large --set data.size=2048")))
        .exits(4, &["even one sample", "it needs about", "is free"]);
    let fix = end.stderr.lines().find_map(|line| line.trim().strip_prefix("data.size = ")).unwrap().replace(' ', "");
    finish(&mut after(
        &place,
        "ulimit -d 700000",
        &format!("{words} --out large --set data.size={fix} --set train.max_steps=1"),
    ))
    .exits(0, &[]);
}
