//! Sweeps, here and on a real Slurm.

use crate::support::*;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const SWEEP: &str = "sweep --config small.toml --folds 2 --vary train.learning_rate=0.03,0.0001";

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(400), "it never came to be that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_sweep_gives_each_settings_mean_over_folds_and_does_only_what_is_unfinished() {
    let place = Workplace::with_discs(12, 24, 24);
    let first = place.json(&format!("{SWEEP} --device cpu,cpu"));
    let alone = place.json("train --config small.toml --set data.folds=2 --fold all");
    assert!(
        first["rows"][0]["mean"] == alone["mean"] && first["rows"][0]["deviation"] == alone["deviation"],
        "{first}"
    );
    assert!(number(&first["rows"][1]["mean"]) < number(&alone["mean"]));
    let table = place.text("runs/small-sweep/results.csv");
    let best = format!("{:.4}", number(&alone["mean"]));
    assert!(
        table.lines().nth(1).unwrap().starts_with(&format!("0.03,{best},"))
            && place.text("runs/small-sweep/report.html").contains(&best)
    );

    let started = |words: &str| place.run(words).exits(0, &[]).stderr.matches("start ").count();
    assert_eq!(started(SWEEP), 0);
    assert_eq!(started(&format!("{SWEEP},0.01")), 2);
    assert_eq!(started(&format!("{SWEEP} --set train.epochs=7")), 4);
    place.run(&format!("{SWEEP} --set train.epochs=7 --set seed=1")).exits(2, &["C012", "start a new sweep"]);
}

#[test]
fn every_config_and_the_data_are_checked_before_anything_starts() {
    let place = Workplace::with_discs(6, 24, 24);
    place.run(&format!("{SWEEP},-1,fast")).exits(2, &["train.learning_rate=-1"]);
    place.run(&format!("{SWEEP} --vary train.epoch=1,2")).exits(2, &["did you mean `train.epochs`"]);
    place.run(&format!("{SWEEP},0.030")).exits(2, &["the same settings"]);
    place.run(&format!("{SWEEP} --vary data.root=data,gone")).exits(3, &["this is the job"]);
    place.run(&format!("{SWEEP} --out data")).exits(2, &["isn't a sweep"]);
    place.run(&format!("{SWEEP} --dry-run")).exits(0, &["learning_rate-0.0001/fold-2"]);
    assert!(!place.path("runs").exists());
}

#[test]
fn a_job_that_fails_is_named_with_its_cause() {
    let place = Workplace::with_discs(6, 16, 16);
    place
        .run("sweep --config small.toml --device cuda:63")
        .exits(4, &["1 job didn't finish", "jobs/run.log", "error[S0"]);
}

#[test]
#[cfg(unix)]
fn a_stopped_sweep_saves_its_jobs() {
    let place = Workplace::with_discs(12, 24, 24);
    let sweep = place.command(&format!("{SWEEP} --set train.epochs=5000")).stderr(Stdio::piped()).spawn().unwrap();
    let metrics = place.path("metrics").with_file_name("runs/small-sweep/learning_rate-0.03/fold-1/metrics.jsonl");
    wait_until("an epoch is done", || metrics.metadata().is_ok_and(|file| file.len() > 0));
    finish(Command::new("sh").args(["-c", &format!("kill {}", sweep.id())])).exits(0, &[]);
    Finished::from(sweep.wait_with_output().unwrap()).exits(130, &["the command again"]);
    assert!(place.text("runs/small-sweep/jobs/learning_rate-0.03.fold-1.log").contains("which is saved"));
}

#[test]
#[cfg(unix)]
fn names_and_values_stay_text_in_the_script() {
    let place = Workplace::with_discs(6, 16, 16);
    let out = "it's $(touch ran) `touch ran`\n#SBATCH --x";
    let names = "data.names=['a','$(touch ran)'],['b','\"; touch ran']";
    let sweep = |more: &[&str]| {
        finish(
            place
                .command("sweep --config small.toml --set train.epochs=1")
                .args(["--out", out, "--vary", names])
                .args(more),
        )
    };
    let script = sweep(&["--slurm", "--dry-run"]).exits(0, &["--array=0-1"]).stdout;
    sweep(&[]).exits(0, &[]);
    let job =
        finish(Command::new("bash").args(["-c", &script]).env("SLURM_ARRAY_TASK_ID", "1").current_dir(place.path(".")));
    assert!(job.exits(0, &[]).stderr.is_empty());
    let files =
        Vec::from_iter(walkdir::WalkDir::new(place.path(".")).into_iter().map(|entry| entry.unwrap().into_path()));
    assert!(files.iter().all(|file| !file.ends_with("ran")));
    assert!(
        files.iter().any(|file| std::fs::read_to_string(file).is_ok_and(|log| log.contains("the run is finished")))
    );
}

#[test]
#[ignore = "needs a Slurm, such as the one that tests/slurm.sh starts"]
fn a_sweep_on_slurm_ends_exactly_as_here_through_requeues_in_mid_epoch() {
    let place = Workplace::with_discs(12, 24, 24);
    let sweep = format!(
        "{SWEEP} --set data.patch=24 --set data.patches=1200 --set train.epochs=1 --set train.checkpoint_minutes=0.002"
    );
    let slurm = |words: &str| finish(Command::new("bash").args(["-c", words])).exits(0, &[]).stdout;
    let queued = place.run(&format!("{sweep} --slurm --out queued --sbatch=--time=10")).exits(0, &["with 4 jobs"]);
    let array = queued.stderr.split("array ").nth(1).unwrap().split(',').next().unwrap();
    // The first as on pre-emption, and the last as before its time limit. scancel fails while other tasks have yet to start.
    let stops = [
        ("learning_rate-0.03/fold-1", format!("scontrol requeue {array}_0")),
        ("learning_rate-0.0001/fold-2", format!("scancel --batch --signal=USR1 {array}_3")),
    ];
    for (job, words) in &stops {
        wait_until("the job is under way", || place.path("queued").join(job).join("checkpoint").exists());
        slurm(words);
    }
    place.run(&format!("{sweep} --slurm --out queued")).exits(0, &["nothing is added"]);
    // Slurm holds a requeued job back for two minutes.
    wait_until("the queue is empty", || {
        std::thread::sleep(Duration::from_millis(500));
        slurm(&format!("for job in $(squeue -hr -j {array} -t PD -o %i); do scontrol update job=$job starttime=now; done; squeue -h -j {array}")).is_empty()
    });

    let there = place.json(&format!("{sweep} --slurm --wait --out queued"));
    let here = place.json(&format!("{sweep} --out here"));
    assert!(there["rows"] == here["rows"] && there["unfinished"] == 0, "{there}");
    for (job, _) in stops {
        let log = place.text(&format!("queued/jobs/{}.log", job.replace('/', ".")));
        assert!(log.contains("which is saved") && log.contains("resume  from step"), "{log}");
        let [there, here] = ["queued", "here"].map(|out| place.read(&format!("{out}/{job}/model.safetensors")));
        assert!(there == here);
    }
    let last = place.json(&format!("{SWEEP} --slurm --wait --out waited"));
    assert!(last["unfinished"] == 0 && last["rows"][1]["deviation"].is_number());
    place.run(&format!("{SWEEP} --slurm --sbatch=--partition=none")).exits(4, &["sbatch failed", "partition"]);
}

#[test]
fn a_job_keeps_an_automatic_batch_size_and_unequal_terms_are_said() {
    let place = Workplace::with_discs(10, 16, 16);
    place.run("sweep --config small.toml --vary seed=1,2 --set train.epochs=1").exits(0, &["aren't on equal terms"]);
    // The job fails at once, so that nothing is timed.
    place.run("sweep --config small.toml --set train.batch_size=auto --out auto --device cuda:63").exits(4, &[]);
    assert!(place.text("auto/jobs/run.toml").contains("batch_size = \"auto\""));
}

#[test]
#[cfg(unix)]
fn jobs_in_a_hidden_partition_of_another_cluster_are_not_queued_twice() {
    use std::os::unix::fs::PermissionsExt;
    let place = Workplace::with_discs(10, 16, 16);
    let squeue = r#"[[ $* == *--clusters=far* ]] && echo "CLUSTER: far" || exit 0
        [[ -e queued && $* == *--all* && -z $SQUEUE_PARTITION ]] && echo 7_0; true"#;
    for (name, script) in [("bin/sbatch", "cat >/dev/null; echo >>../queued; echo '7;far'"), ("bin/squeue", squeue)] {
        place.write(name, format!("#!/bin/bash\n{script}\n"));
        std::fs::set_permissions(place.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", place.path("bin").display(), std::env::var("PATH").unwrap());
    for _ in 0..2 {
        let mut sweep = place.command("sweep --config small.toml --out sweep --slurm --sbatch=-Mfar --json");
        assert_eq!(finish(sweep.env("PATH", &path).env("SQUEUE_PARTITION", "short")).exits(0, &[]).json()["queued"], 1);
    }
    assert_eq!(place.text("queued"), "\n");
}
