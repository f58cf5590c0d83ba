//! Everything that training needs to go on as if it had never stopped.

use super::tensor_file::Format;
use super::{EpochRecord, RunFolder};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::Arrays;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub(super) const FORMAT: Format = Format { name: "checkpoint", version: 1 };
pub(super) const FOLDER: &str = "checkpoint";

/// The steps of the epoch under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EpochSoFar {
    pub loss_sum: f64,
    pub learnt: usize,
    pub ignored: usize,
    pub failed: usize,
    pub seconds: f64,
}

impl EpochSoFar {
    pub fn loss(&self) -> Option<f64> {
        (self.learnt > 0).then(|| self.loss_sum / self.learnt as f64)
    }
}

/// The order and the augmentation follow from the seed and `step`, so no random generator is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// Batches seen.
    pub step: usize,
    /// Those of them that changed the weights.
    pub updates: usize,
    pub first_loss: Option<f64>,
    pub so_far: EpochSoFar,
    /// The last of these may be for an epoch that `train.max_steps` cut short.
    pub history: Vec<EpochRecord>,
    /// Each has lowered the learning rate.
    pub rollbacks: u32,
    pub device: String,
    /// How many samples went through that device at a time.
    pub micro_batch: usize,
    /// This checkpoint's number. They only rise, also when `step` goes back.
    pub serial: u64,
    /// The last checkpoint that ended a healthy epoch.
    pub healthy: Option<u64>,
}

pub struct Checkpoint {
    pub state: State,
    /// The weights, and AdamW's moments.
    pub arrays: Arrays,
}

/// From the run folder.
pub(super) fn name(serial: u64) -> String {
    format!("{FOLDER}/{serial:08}.safetensors")
}

impl RunFolder {
    pub(super) fn checkpoint_path(&self, serial: u64) -> PathBuf {
        self.path().join(name(serial))
    }

    /// Newest first.
    pub(super) fn serials(&self) -> Vec<u64> {
        let serial = |file: &String| {
            let serial = file.strip_suffix(".safetensors")?.rsplit('/').next()?.parse().ok()?;
            (*file == name(serial)).then_some(serial)
        };
        let mut serials = Vec::from_iter(self.names_in(FOLDER).iter().filter_map(serial));
        serials.sort_unstable_by(|a, b| b.cmp(a));
        serials
    }

    /// Keeps the checkpoint that `state` came from and the last healthy one, and removes the others.
    pub fn save_checkpoint(&self, state: &mut State, arrays: &Arrays, is_healthy: bool) -> Result<()> {
        let older = self.serials();
        let before = state.serial;
        state.serial = older.first().map_or(1, |newest| newest + 1);
        if is_healthy {
            state.healthy = Some(state.serial);
        }
        self.write(&name(state.serial), FORMAT.encode(state, arrays)?)?;
        for serial in older.into_iter().filter(|&serial| serial != before && Some(serial) != state.healthy) {
            // What can't be removed now goes next time.
            let _ = self.0.remove(&name(serial));
        }
        Ok(())
    }

    pub fn checkpoint(&self, serial: u64) -> Result<Checkpoint> {
        let (state, arrays) = FORMAT.read(&self.checkpoint_path(serial))?;
        Ok(Checkpoint { state, arrays })
    }

    /// The newest that can be read, with a warning if a newer one can't. `None` if none was ever written.
    pub fn latest_checkpoint(&self) -> Result<Option<(Checkpoint, Option<Diagnostic>)>> {
        let mut damaged = Vec::new();
        for serial in self.serials() {
            match self.checkpoint(serial) {
                Ok(checkpoint) => {
                    let message = format!(
                        "the newest checkpoint is damaged; going on from the one before, at step {}",
                        checkpoint.state.step
                    );
                    let warning = (!damaged.is_empty())
                        .then(|| Diagnostic::warning(Code::DamagedCheckpoint, message).findings(damaged));
                    return Ok(Some((checkpoint, warning)));
                }
                Err(failure) => damaged.extend(
                    failure
                        .0
                        .into_iter()
                        .map(|error| (self.checkpoint_path(serial).display().to_string(), error.message)),
                ),
            }
        }
        if damaged.is_empty() {
            return Ok(None);
        }
        let error =
            Diagnostic::error(Code::DamagedCheckpoint, "no checkpoint of this run can be read").findings(damaged);
        Err(error.help("restore one from a copy, or start again with `--overwrite`").into())
    }
}
