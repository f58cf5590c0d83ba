//! The run folder: what was asked for, what was used, and what came of it.

mod checkpoint;
mod first_weights;
mod folds;
mod lease;
mod lock;
mod model_file;
mod parent;
mod replace;
mod resume;
mod samples;
mod tensor_file;
mod timm;

#[doc(hidden)]
pub use crate::compat::run::*;
pub use checkpoint::{Checkpoint, EpochSoFar, State};
pub use first_weights::first_arrays;
pub(crate) use folds::{fold_runs, trained_folds};
pub use lock::{RunLock, Start};
pub(crate) use model_file::StoredModel;
pub use model_file::{Model, ModelCard, Postprocess, Selection};
pub(crate) use parent::Parent;
pub(crate) use timm::PublishedWeights;

use crate::config::{Draft, Plan};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::metrics::Scores;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use surefoot_core::output::OutputFolder;
use surefoot_core::{files, limits, words};

const CONFIG: &str = "config.toml";
/// A copy of the config that no one edits by hand, and so what the run was really trained with.
const SETTINGS: &str = ".surefoot-settings";
const METRICS: &str = "metrics.jsonl";
const MODEL: &str = "model.safetensors";
const SPLITS: &str = "splits";
const DIGESTS: &str = "splits/digests.txt";
const IMAGE_DIGESTS: &str = "splits/images.txt";
const RECOVERIES: &str = "recoveries.json";
const LOG: &str = "train.log";
const PARENT: &str = "parent.json";
const VAL_LOSSES: &str = "validation-loss.json";
const ABOUT: &str = "about.json";
pub(crate) const REVIEW: &str = "review.json";
const SUMMARY: &str = "summary.json";
pub(crate) const REPORT: &str = "report.html";
pub(crate) const TENSORBOARD: &str = "tensorboard";

/// A line of metrics.jsonl.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EpochRecord {
    /// Counted from 1.
    pub epoch: usize,
    /// Steps so far.
    pub step: usize,
    /// The mean over the epoch's steps. Absent if none was taken.
    pub loss: Option<f64>,
    pub learning_rate: f64,
    /// Batches in which every pixel was ignored.
    pub ignored_batches: usize,
    /// Batches whose loss or gradient was not finite.
    pub failed_batches: usize,
    /// At the training size.
    pub val: Option<Scores>,
    /// Whether this epoch's model was saved.
    pub best: bool,
    pub seconds: f64,
    pub device: String,
}

/// A fault that the run got over.
#[derive(Serialize, Deserialize)]
pub struct Recovery {
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
    /// The steps that were done when training went on.
    pub step: Option<usize>,
}

/// The run's last start.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    /// Of Surefoot.
    pub version: String,
    pub device: String,
    pub precision: String,
    /// What the data check said.
    pub findings: Diagnostics,
    /// Set if training ended, and seems to have learnt nothing.
    pub concern: Option<Diagnostic>,
}

/// A folder that holds a run. [`RunLock`] makes one.
#[derive(Clone)]
pub struct RunFolder(OutputFolder);

/// For a folder of folds or a sweep's: which runs to name instead.
fn runs_within(folder: &Path) -> Option<String> {
    let within = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let places = within(folder).flat_map(|place| within(&place).chain([place]));
    let mut runs = Vec::from_iter(places.filter(|place| place.join(DIGESTS).is_file()).map(words::shell_word));
    runs.sort();
    (!runs.is_empty())
        .then(|| format!("it holds runs; name one, or several with `--run` before each: {}", words::list(runs)))
}

impl RunFolder {
    /// Fails unless `path` holds a run.
    pub fn open(path: &Path) -> Result<Self> {
        let is_run = path.join(CONFIG).is_file() && path.join(DIGESTS).is_file();
        if let Some(folder) = OutputFolder::open(path).ok().filter(|_| is_run) {
            return Ok(Self(folder));
        }
        let error = Diagnostic::error(Code::NotARun, "this is not a run folder").file(path.display());
        let help = runs_within(path)
            .unwrap_or_else(|| format!("name the folder that `train` wrote, which holds {CONFIG} and {MODEL}"));
        Err(error.help(help).into())
    }

    pub(crate) fn folder(&self) -> &OutputFolder {
        &self.0
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        self.0.write(name, contents)
    }

    /// The names in one of its folders, each with that folder before it.
    pub(crate) fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = self.path().join(folder).read_dir().into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.map(|name| if folder.is_empty() { name } else { format!("{folder}/{name}") }).collect()
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.path().join(CONFIG)
    }

    pub fn report_path(&self) -> PathBuf {
        self.path().join(REPORT)
    }

    pub fn model_path(&self) -> PathBuf {
        self.path().join(MODEL)
    }

    /// The run's own plan. `root` replaces its data folder, for data that has moved.
    pub fn plan(&self, root: Option<&Path>) -> Result<Plan> {
        let mut draft = Draft::load(&self.config_path())?;
        if let Some(root) = root {
            draft.set_root(root);
        }
        Plan::new(draft)
    }

    /// What the run's last start was given, whatever has been done to its config.toml since.
    pub(crate) fn settings(&self) -> Result<Draft> {
        let copy = self.path().join(SETTINGS);
        Draft::load(&if copy.exists() { copy } else { self.config_path() })
    }

    pub(crate) fn read(&self, name: &str) -> Result<String> {
        let path = self.path().join(name);
        let unreadable = |cause| {
            Diagnostic::error(Code::NotARun, format!("can't read a file of the run: {cause}")).file(path.display())
        };
        Ok(files::read_text(&path, limits::TEXT_BYTES).map_err(unreadable)?)
    }

    pub fn log_path(&self) -> PathBuf {
        self.path().join(LOG)
    }

    /// For raw errors, and what else workers print.
    pub fn log(&self) -> Result<fs::File> {
        self.0.append(LOG)
    }

    /// Every fault that the run has got over, in all its starts.
    pub fn recoveries(&self) -> Vec<Recovery> {
        self.read_json(RECOVERIES).unwrap_or_default()
    }

    pub fn record_recovery(&self, recovery: &Diagnostic, step: usize) -> Result<()> {
        let mut all = self.recoveries();
        all.push(Recovery { diagnostic: recovery.clone(), step: Some(step) });
        self.write(RECOVERIES, format!("{:#}\n", serde_json::json!(all)))
    }

    pub(crate) fn read_json<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(&self.read(name).ok()?).ok()
    }

    pub fn about(&self) -> About {
        self.read_json(ABOUT).unwrap_or_default()
    }

    pub fn record_about(&self, about: &About) -> Result<()> {
        self.write(ABOUT, format!("{:#}\n", serde_json::json!(about)))
    }

    /// It stands only while the run is finished.
    pub fn record_summary(&self, summary: &impl Serialize) -> Result<()> {
        self.write(SUMMARY, format!("{:#}\n", serde_json::json!(summary)))
    }

    pub fn summary<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        self.read_json(SUMMARY)
    }

    pub fn history(&self) -> Vec<EpochRecord> {
        self.read(METRICS).unwrap_or_default().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The cross-entropy on validation, by step.
    pub fn val_losses(&self) -> BTreeMap<usize, Option<f64>> {
        self.read_json(VAL_LOSSES).unwrap_or_default()
    }

    pub(crate) fn record_val_loss(&self, step: usize, loss: f64) -> Result<()> {
        let mut all = self.val_losses();
        all.insert(step, Some(loss));
        self.write(VAL_LOSSES, serde_json::json!(all).to_string())
    }

    /// Rewrites the log whole, so that it never holds half a line.
    pub fn write_metrics(&self, history: &[EpochRecord]) -> Result<()> {
        self.write(
            METRICS,
            history.iter().map(|record| serde_json::json!(record).to_string() + "\n").collect::<String>(),
        )
    }
}
