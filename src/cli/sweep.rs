use super::options::ConfigOptions;
use super::terminal::{Terminal, print_file};
use crate::api::{Session, only_warning, this_program};
use crate::data::default_cache;
use crate::device::{Request, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::supervisor::stop_on_signals;
use crate::sweep::{Axis, Job, Sweep, local, slurm};
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ConfigOptions,
    /// A setting and its values, as in train.learning_rate=0.001,0.003; repeat it for all combinations
    #[arg(long, value_name = "KEY=A,B")]
    vary: Vec<Axis>,
    /// Cross-validate each combination [default: the data's own validation split]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(2..=100))]
    folds: Option<u8>,
    /// The sweep's folder [default: runs/ and the config's name, with -sweep]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The devices, each of which takes one job at a time [default: every CUDA card, or else auto]
    #[arg(long, value_name = "DEVICE,…", value_delimiter = ',', value_parser = |word: &str| word.parse::<Request>().map(|_| word.to_owned()))]
    device: Vec<String>,
    /// Queue the jobs as a Slurm array
    #[arg(long)]
    slurm: bool,
    /// An option for sbatch, as in --sbatch=--gres=gpu:1; can be repeated
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// Wait until the array has left the queue
    #[arg(long, requires = "slurm")]
    wait: bool,
    /// Check everything, and print the jobs or, with --slurm, their script
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    if args.slurm && args.device.len() > 1 {
        let error = Diagnostic::error(Code::Usage, "on Slurm, each job takes one device");
        return Err(error.help("leave out `--device`, and ask for a card with `--sbatch=--gres=gpu:1`").into());
    }
    let source = args.options.source();
    let plan = session.plan(&source)?;
    let folder = args.out.clone().unwrap_or_else(|| source.run_folder("-sweep"));
    let sweep = Sweep::check(&plan, &args.vary, args.folds.map(usize::from), &folder, &default_cache(), terminal)?;
    terminal.report(&sweep.findings);
    let jobs = sweep.unfinished();
    terminal.fact("jobs", format!("{}, of which {} finished", sweep.jobs.len(), sweep.jobs.len() - jobs.len()));
    let array = slurm::Array {
        sweep: &sweep,
        program: this_program()?,
        cache: default_cache(),
        device: args.device.first().cloned().unwrap_or_else(|| "auto".into()),
        options: &args.sbatch,
    };
    if args.dry_run {
        return show(&jobs, args.slurm.then(|| array.script(&jobs)).filter(|_| !jobs.is_empty()), terminal);
    }

    let mut queued = 0;
    match (&jobs[..], args.slurm) {
        ([], _) => {}
        (_, true) => queued = on_slurm(&array, args.wait, terminal)?,
        (_, false) => here(&sweep, &jobs, args.device.clone(), &session, terminal)?,
    }
    let table = sweep.table();
    let notes = sweep.notes();
    let unfinished = sweep.unfinished();
    let [csv, report] = table.write_with(&folder, &notes)?;
    let mut lines = [vec![String::new()], table.lines_with(&notes)].concat();
    lines.push(format!("The table is {}, and the report {}.", csv.display(), report.display()));
    lines.extend(
        (queued > 0)
            .then(|| format!("The queue has {}. Run the command again for their results.", count(queued, "job"))),
    );
    let has_failed = queued == 0 && !unfinished.is_empty();
    let mut document = json!(table);
    for (nth, row) in table.rows.iter().enumerate() {
        document["rows"][nth]["note"] = json!(notes.get(&row.runs[0]));
    }
    document["out"] = folder.to_string_lossy().into();
    document["queued"] = queued.into();
    document["ok"] = (!has_failed).into();
    document["unfinished"] = unfinished.len().into();
    let failure = has_failed.then(|| sweep.failure(&unfinished));
    document["diagnostics"] = json!(Vec::from_iter(sweep.findings.0.iter().chain(&failure)));
    terminal.result(&lines, &document);
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}

fn show(jobs: &[&Job], script: Option<String>, terminal: &Terminal) -> Result<()> {
    let names = Vec::from_iter(jobs.iter().map(|job| job.name.clone()));
    terminal.say("This is a dry run: nothing is written or queued.");
    if let Some(script) = script.as_ref().filter(|_| !terminal.is_json()) {
        return print_file(script.as_bytes());
    }
    terminal.result(&names, &json!({ "ok": true, "jobs": names, "script": script }));
    Ok(())
}

fn here(sweep: &Sweep, jobs: &[&Job], mut devices: Vec<String>, session: &Session, terminal: &Terminal) -> Result<()> {
    let supervisor = session.supervisor();
    if devices.is_empty() {
        // A card that is full or broken would take one job after another, and fail them all.
        let cards = supervisor.driver().map_or(0, |driver| driver.cards.len());
        for card in (0..cards).map(Target::Cuda).filter(|_| cards > 1) {
            match supervisor.choose(Request::Named(card)) {
                Ok(_) => devices.push(card.to_string()),
                Err(failure) => terminal.report(&only_warning(failure, &format!("{card} gets no jobs"))),
            }
        }
        if devices.is_empty() {
            devices.push("auto".into());
        }
    }
    stop_on_signals(&supervisor.stop);
    local::run(sweep, jobs, &devices, &supervisor, &|job, device| {
        terminal.fact("start", format!("{} on {device}; its log is {}", job.name, sweep.log_path(job).display()));
    })
}

/// Returns the number of jobs that are still in the queue.
fn on_slurm(array: &slurm::Array, wait: bool, terminal: &Terminal) -> Result<usize> {
    let mut queued = array.queued()?;
    // Asked again, because a job may have finished and left the queue meanwhile.
    let jobs = array.sweep.unfinished();
    if queued > 0 {
        terminal.fact(
            "slurm",
            format!("nothing is added while this sweep has jobs in the queue; `scancel -n {}` ends them", array.name()),
        );
    } else if !jobs.is_empty() {
        terminal.fact("slurm", format!("array {}, with {}", array.submit(&jobs)?, count(jobs.len(), "job")));
        queued = jobs.len();
    }
    // Ever more rarely, to spare the controller.
    let mut pause = Duration::from_secs(1);
    let mut failures = 0;
    while wait && queued > 0 {
        std::thread::sleep(pause);
        pause = pause.mul_f64(1.1).min(Duration::from_secs(30));
        match array.queued() {
            Ok(now) => (queued, failures) = (now, 0),
            // A busy controller times out now and then.
            Err(_) if failures < 10 => failures += 1,
            Err(failure) => return Err(failure),
        }
    }
    Ok(queued)
}
