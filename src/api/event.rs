//! What a session tells its listener as it works.

use super::Trained;
use crate::config::{Plan, Size};
use crate::data::DatasetSpec;
use crate::device::{Kernels, Target};
use crate::diagnostic::Diagnostics;
use crate::report::bench::Row;
use crate::run::{EpochRecord, Postprocess};
use std::path::PathBuf;
use std::time::Duration;

#[non_exhaustive]
pub enum Event {
    /// A long pass begins. Each of its `total` items then advances it.
    TaskStarted {
        task: String,
        total: usize,
    },
    TaskAdvanced,
    TaskFinished,
    /// Notes and warnings. Errors are returned.
    Diagnostics(Diagnostics),
    /// The file or preset that the config comes from.
    Config {
        source: String,
    },
    /// The data is about to be checked. Synthetic data has no root.
    Data {
        root: Option<PathBuf>,
    },
    /// `splits` counts train, val and test. The example is an image with its mask.
    Pairs {
        samples: usize,
        splits: [usize; 3],
        example: [String; 2],
    },
    /// `reason` says why a machine without an NVIDIA card has this device.
    Device {
        description: String,
        reason: Option<String>,
    },

    /// What a fine-tuning takes from `model.init`, a clause each.
    Parent {
        model: PathBuf,
        reused: Vec<String>,
    },
    /// What `train.batch_size = "auto"` came to.
    BatchSize {
        batch_size: usize,
        reason: String,
    },
    Fold {
        fold: usize,
        folds: usize,
    },
    /// From now on, cancelling has something to save.
    RunLocked {
        run: PathBuf,
    },
    Started(Box<RunDescription>),
    /// Training begins, or goes on after a recovery.
    Steps {
        done: usize,
        total: usize,
    },
    /// A step is about to be taken. `loss` is the epoch's mean so far.
    Step {
        epoch: usize,
        step: usize,
        loss: Option<f64>,
    },
    /// The time that is left, as the first steps suggest.
    Forecast {
        time: Duration,
        target: Target,
    },
    Epoch {
        record: Box<EpochRecord>,
        epochs: usize,
    },
    FoldTrained(Box<Trained>),

    /// How masks will be made, if not by the likeliest class alone.
    Postprocess(Postprocess),
    /// The data to score against is the run's own, which has moved here.
    DataMoved {
        root: PathBuf,
    },
    /// A folder has predictions for so many of the images.
    Predictions {
        folder: PathBuf,
        found: usize,
        wanted: usize,
    },

    /// The device has no bf16 to time.
    BenchOnlyF32,
    BenchWithoutData,
    /// Each sample is a patch of so many planes of the timed size.
    BenchInVolumes {
        depth: usize,
    },
    /// With the config's augmentation.
    BenchLoading {
        images_a_second: f64,
    },
    BenchCase {
        size: Size,
        kernels: Kernels,
    },
    BenchRow(Box<Row>),
}

/// What is about to be trained.
#[non_exhaustive]
pub struct RunDescription {
    pub plan: Plan,
    pub dataset: DatasetSpec,
    pub model: String,
    pub parameters: usize,
    pub kernels: Kernels,
    /// The steps that earlier starts have taken.
    pub done: usize,
    pub steps: usize,
    /// On the CPU, a preset that suits it better than this one.
    pub lighter_preset: Option<&'static str>,
}
