//! The run folder: what was asked for, what was used, and what came of it.

mod model_file;
mod tensor_file;

pub use model_file::{Model, ModelCard};

use crate::config::{Draft, Plan};
use crate::data::{CheckedDataset, Split};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::metrics::Scores;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use surefoot_core::{files, limits, words};

const CONFIG: &str = "config.toml";
const METRICS: &str = "metrics.jsonl";
const MODEL: &str = "model.safetensors";
const SPLITS: &str = "splits";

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

pub struct RunFolder(PathBuf);

impl RunFolder {
    /// Fails unless `path` is free or, with `overwrite`, holds a run. It can be asked before any work is done.
    pub fn check_free(path: &Path, overwrite: bool) -> Result<()> {
        let is_free = !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let error = match Self::open(path) {
            _ if is_free => return Ok(()),
            Ok(_) if overwrite => return Ok(()),
            Ok(_) => Diagnostic::error(Code::OutputExists, "the run folder already holds a run")
                .help("choose another with `--out DIR`, or replace this run with `--overwrite`"),
            Err(_) => Diagnostic::error(Code::OutputExists, "the run folder is taken by something that isn't a run")
                .help("choose a new or empty folder with `--out DIR`"),
        };
        Err(error.file(path.display()).into())
    }

    /// Records the config and the splits. Overwriting removes only what a run writes.
    pub fn create(path: &Path, overwrite: bool, data: &CheckedDataset) -> Result<Self> {
        Self::check_free(path, overwrite)?;
        let run = Self(path.into());
        let model = run.model_path();
        if model.exists() {
            fs::remove_file(&model).map_err(|cause| Diagnostic::cannot_write(&model, cause))?;
        }
        for split in Split::ALL {
            let names: String = data.split(split).map(|sample| words::printable(&sample.pair.name) + "\n").collect();
            run.write(&format!("{SPLITS}/{split}.txt"), names)?;
        }
        run.write(CONFIG, data.resolved_config().to_toml(|_| None))?;
        run.write(METRICS, "")?;
        Ok(run)
    }

    pub fn open(path: &Path) -> Result<Self> {
        if path.join(CONFIG).is_file() && path.join(SPLITS).is_dir() {
            return Ok(Self(path.into()));
        }
        let error = Diagnostic::error(Code::NotARun, "this is not a run folder").file(path.display());
        Err(error.help(format!("name the folder that `train` wrote, which holds {CONFIG} and {MODEL}")).into())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.0.join(name);
        Ok(files::write(&path, contents).map_err(|cause| Diagnostic::cannot_write(&path, cause))?)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn model_path(&self) -> PathBuf {
        self.0.join(MODEL)
    }

    /// The run's own plan. `root` replaces its data folder, for data that has moved.
    pub fn plan(&self, root: Option<&Path>) -> Result<Plan> {
        let mut draft = Draft::load(&self.0.join(CONFIG))?;
        root.into_iter().for_each(|root| draft.set_root(root));
        Plan::new(draft)
    }

    /// The names of the samples that were in a split, with control characters spelled out.
    pub fn split(&self, split: Split) -> Result<Vec<String>> {
        let path = self.0.join(format!("{SPLITS}/{split}.txt"));
        let text = files::read_text(&path, limits::TEXT_BYTES).map_err(|cause| {
            Diagnostic::error(Code::NotARun, format!("can't read the run's split: {cause}")).file(path.display())
        })?;
        Ok(text.lines().map(Into::into).collect())
    }

    /// Rewrites the log whole, so that it never holds half a line.
    pub fn write_metrics(&self, history: &[EpochRecord]) -> Result<()> {
        self.write(
            METRICS,
            history.iter().map(|record| serde_json::json!(record).to_string() + "\n").collect::<String>(),
        )
    }
}
