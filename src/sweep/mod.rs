//! Folds and settings side by side. Each job is a `train --resume` of its own config, here or on Slurm, so the run folders
//! are all the state that there is.

pub mod local;
pub mod slurm;

mod grid;

pub use grid::Axis;

use crate::config::{Draft, Plan};
use crate::data::{CheckedDataset, Progress, Split, inspect};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::infer::FEWEST_TO_TUNE;
use crate::metrics::Spread;
use crate::report::sweep::{FILES, Notes, Row, Table, open_folder};
use crate::run::{RunFolder, RunLock, Start, first_arrays};
use crate::train::Summary;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use surefoot_core::words::count;

/// Slurm's usual limit on an array.
const MOST_JOBS: usize = 1000;
/// In the sweep's folder.
const JOBS: &str = "jobs";

pub struct Job {
    /// The run folder, from the sweep's. It has only letters, digits and `_.-/`.
    pub name: String,
    /// Which of the combinations of values.
    row: usize,
    /// Its whole config.
    config: Draft,
}

/// Jobs whose configs and data all passed their checks.
pub struct Sweep {
    pub folder: PathBuf,
    pub jobs: Vec<Job>,
    /// What the checks said, each finding once.
    pub findings: Diagnostics,
    caveats: BTreeSet<&'static str>,
    keys: Vec<String>,
    /// Each combination's values.
    rows: Vec<Vec<String>>,
}

impl Job {
    /// From the sweep's folder.
    fn file(&self, ending: &str) -> String {
        format!("{JOBS}/{}.{ending}", self.name.replace('/', "."))
    }
}

impl Sweep {
    /// Files are decoded once, for the first job. It writes only to `cache`.
    pub fn check(
        base: &Plan,
        axes: &[Axis],
        folds: Option<usize>,
        folder: &Path,
        cache: &Path,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let jobs = axes.iter().fold(folds.unwrap_or(1), |jobs, axis| jobs.saturating_mul(axis.values.len()));
        if jobs > MOST_JOBS {
            let error =
                Diagnostic::error(Code::Usage, format!("the sweep has {jobs} jobs, and the limit is {MOST_JOBS}"));
            return Err(error.help("vary fewer values, or use fewer folds").into());
        } else if !is_sweep_or_empty(folder) {
            let error = Diagnostic::error(Code::OutputExists, "the folder is taken by something that isn't a sweep");
            return Err(error.file(folder.display()).help("choose a new or empty folder with `--out DIR`").into());
        }
        open_folder(folder).check_writable(FILES)?;
        let rows = grid::combinations(axes)?;
        let mut plans = Vec::new();
        let mut problems = Diagnostics::default();
        for (row, values) in rows.iter().enumerate() {
            for fold in 1..=folds.unwrap_or(1) {
                let mut name = grid::name(axes, values);
                let mut lines = grid::lines(axes, values);
                if let Some(folds) = folds {
                    name += &format!("/fold-{fold}");
                    lines.extend([format!("data.folds = {folds}"), format!("data.fold = {fold}")]);
                }
                base.with(lines)
                    .map_or_else(|failure| add_new(&mut problems, failure), |plan| plans.push((name, row, plan)));
            }
        }
        problems.unless_error(())?;

        let keys = axes.iter().map(|axis| axis.key.clone()).collect();
        let mut sweep = Self {
            folder: folder.into(),
            jobs: Vec::new(),
            findings: Diagnostics::default(),
            caveats: BTreeSet::new(),
            keys,
            rows,
        };
        let mut seen = HashMap::new();
        let mut truths = HashMap::new();
        for (name, row, plan) in plans {
            let data = inspect(plan, cache, progress).into_checked();
            let data = data.and_then(|data| check_job(&data, &folder.join(&name), progress).map(|()| data));
            let data = data.map_err(|failure| noted(failure, &format!("this is the job {name}")))?;
            let config = data.resolved_config();
            if let Some(twin) = seen.insert(config.to_toml(|_| None), name.clone()) {
                let error =
                    Diagnostic::error(Code::Usage, format!("the jobs {twin} and {name} have the same settings"));
                return Err(error.help("give each value once").into());
            }
            add_new(&mut sweep.findings, data.diagnostics.clone());
            let scored = Vec::from_iter(
                data.fingerprint().filter(|(split, ..)| *split == Split::Val).map(|(.., digest)| digest),
            );
            let truth = (
                scored,
                data.reading().labels.classes.iter().map(|class| class.values.clone()).collect::<Vec<_>>(),
                data.plan.data.ignore.clone(),
            );
            if *truths.entry(data.plan.data.fold).or_insert_with(|| truth.clone()) != truth {
                sweep.caveats.insert("These settings differ in their validation images or labels, so their scores aren't on equal terms.");
            }
            if data.plan.train.tune_masks && data.split(Split::Val).count() >= FEWEST_TO_TUNE {
                sweep.caveats.insert("Masks are tuned on the validation images, which flatters these scores.");
            }
            sweep.jobs.push(Job { name, row, config });
        }
        Ok(sweep)
    }

    /// Present once the job has finished under these very settings.
    fn summary(&self, job: &Job) -> Option<Summary> {
        let run = RunFolder::open(&self.folder.join(&job.name)).ok()?;
        let stored = run.settings().ok()?;
        // A run states the batch size that it chose.
        let is_chosen = |key, wanted: &str| key == "train.batch_size" && wanted.contains("auto");
        let is_same = job.config.differences(&stored).all(|(key, [wanted, _])| is_chosen(key, &wanted));
        run.summary().filter(|_| is_same && run.model_path().exists())
    }

    pub fn unfinished(&self) -> Vec<&Job> {
        self.jobs.iter().filter(|job| self.summary(job).is_none()).collect()
    }

    fn write_configs(&self, jobs: &[&Job]) -> Result<()> {
        let folder = open_folder(&self.folder);
        folder.check_writable(jobs.iter().map(|job| job.file("toml")))?;
        jobs.iter().try_for_each(|job| folder.write(&job.file("toml"), job.config.to_toml(|_| None)))
    }

    pub fn log_path(&self, job: &Job) -> PathBuf {
        self.folder.join(job.file("log"))
    }

    /// For jobs that have ended without finishing.
    pub fn failure(&self, jobs: &[&Job]) -> Diagnostic {
        let cause = |log: &Path| {
            let text = String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned();
            // Each start begins by naming its config.
            let mut last_start = text.lines().rev().take_while(|line| !line.starts_with("config "));
            last_start
                .find(|line| line.starts_with("error["))
                .unwrap_or("it ended without an error of its own")
                .to_owned()
        };
        let logs = jobs.iter().map(|job| self.log_path(job)).map(|log| (log.display().to_string(), cause(&log)));
        Diagnostic::error(Code::Jobs, format!("{} didn't finish", count(jobs.len(), "job")))
            .findings(logs)
            .help("these logs say why; running the command again does only what is unfinished")
    }

    /// For the rows of which a job didn't train as its settings say.
    pub(crate) fn notes(&self) -> Notes {
        let of_job = |job: &Job| {
            let run = RunFolder::open(&self.folder.join(&job.name)).ok()?;
            let state = run.latest_checkpoint().ok()??.0.state;
            let plan = Plan::new(run.settings().ok()?).ok()?;
            let rate = crate::train::peak_rate(&plan.train, state.rollbacks);
            let changes = [
                (state.rollbacks > 0).then(|| format!("diverged, and recovered at a rate of {rate}")),
                (state.micro_batch < plan.train.batch_size)
                    .then(|| format!("had batch norm on {} at a time", state.micro_batch)),
            ];
            let fold = job.name.split_once('/').map_or_else(String::new, |(_, fold)| format!("{fold} "));
            Some(Vec::from_iter(changes.into_iter().flatten().map(|change| format!("{fold}{change}"))))
        };
        let has_recovered =
            |job: &&Job| RunFolder::open(&self.folder.join(&job.name)).is_ok_and(|run| !run.recoveries().is_empty());
        let of_row = |jobs: &[Job]| {
            let changes = Vec::from_iter(jobs.iter().filter(has_recovered).filter_map(of_job).flatten());
            (!changes.is_empty()).then(|| (jobs[0].name.clone(), changes.join("; ")))
        };
        self.jobs.chunk_by(|a, b| a.row == b.row).filter_map(of_row).collect()
    }

    /// The finished jobs' validation scores.
    pub fn table(&self) -> Table {
        let mut table = Table {
            keys: self.keys.clone(),
            score: "score",
            caveats: self.caveats.iter().copied().collect(),
            rows: Vec::new(),
        };
        for (jobs, values) in self.jobs.chunk_by(|a, b| a.row == b.row).zip(&self.rows) {
            let headlines = Vec::from_iter(jobs.iter().map(|job| Some(self.summary(job)?.val?.headline())));
            table.score = headlines.iter().flatten().next().map_or(table.score, |headline| headline.0);
            let scores = Vec::from_iter(headlines.iter().map(|headline| headline.and_then(|headline| headline.1)));
            table.rows.push(Row {
                values: values.clone(),
                runs: jobs.iter().map(|job| job.name.clone()).collect(),
                spread: Spread::of(&Vec::from_iter(scores.iter().flatten().copied())),
                scores,
            });
        }
        table
    }
}

fn is_sweep_or_empty(folder: &Path) -> bool {
    let is_empty = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let shared = open_folder(folder);
    let mut jobs = folder.join(JOBS).read_dir().into_iter().flatten().flatten();
    is_empty || jobs.any(|file| shared.written(&format!("{JOBS}/{}", file.file_name().to_string_lossy())).is_some())
}

/// What `train` would refuse, asked before anything is queued. Compute nodes often have no network, so weights come now.
fn check_job(data: &CheckedDataset, run: &Path, progress: &dyn Progress) -> Result<()> {
    if data.split(Split::Val).next().is_none() {
        let error =
            Diagnostic::error(Code::EmptySplit, "a sweep compares validation scores, and there is no validation split");
        return Err(error.help("pass `--folds N`, or set `data.val_fraction` above 0").into());
    }
    match RunFolder::open(run).ok().filter(RunFolder::has_results) {
        Some(run) => run.check_resumable(data).map_err(|Diagnostics(errors)| {
            let help = "undo the change, or start a new sweep with `--out DIR`";
            Diagnostics(errors.into_iter().map(|error| Diagnostic { help: vec![], ..error }.help(help)).collect())
        }),
        None => {
            // A job that has just started holds its folder.
            RunLock::check_free(run, Start::Resume)
                .or_else(|failure| failure.with_code(Code::RunInUse).map(drop).ok_or(failure.clone()))?;
            crate::fetch::encoder(data, progress)?;
            first_arrays(data).map(drop)
        }
    }
}

fn add_new(all: &mut Diagnostics, more: Diagnostics) {
    for finding in more.0 {
        if all.0.iter().all(|known| (known.code, &known.message) != (finding.code, &finding.message)) {
            all.push(finding);
        }
    }
}

fn noted(failure: Diagnostics, note: &str) -> Diagnostics {
    Diagnostics(
        failure.0.into_iter().map(|finding| if finding.is_error() { finding.note(note) } else { finding }).collect(),
    )
}
