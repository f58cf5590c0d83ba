//! Whether a run that goes on is still the same experiment.

use super::{RunFolder, checkpoint, model_file};
use crate::config::{Draft, Plan};
use crate::data::CheckedDataset;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use surefoot_core::words::count;

/// The settings that a run may change when it goes on.
const MAY_CHANGE: [&str; 9] = [
    "train.minutes",
    "train.steps",
    "data.root",
    "train.tune_masks",
    "train.early_stop",
    "train.epochs",
    "train.max_steps",
    "train.checkpoint_minutes",
    "train.precision",
];

fn with_changes(diagnostic: Diagnostic, changes: &[(&str, [String; 2])]) -> Diagnostic {
    changes.iter().fold(diagnostic, |said, (_, [before, now])| said.note(format!("it had {before}, and now has {now}")))
}

impl RunFolder {
    /// Fails unless the run can go on with `data` and its plan.
    pub fn check_resumable(&self, data: &CheckedDataset) -> Result<()> {
        model_file::FORMAT.check_not_newer(&self.model_path())?;
        for serial in self.serials() {
            checkpoint::FORMAT.check_not_newer(&self.checkpoint_path(serial))?;
        }
        let epochs = self.epochs_logged();
        if epochs > 0 && self.serials().is_empty() {
            let error = Diagnostic::error(Code::CannotResume, "the run's checkpoints are gone")
                .file(self.path().join(checkpoint::FOLDER).display())
                .help("restore them, or start again with `--overwrite`");
            return Err(error.into());
        } else if epochs > data.plan.train.epochs {
            let error =
                Diagnostic::error(Code::CannotResume, format!("the run already has {}", count(epochs, "epoch")))
                    .mark(data.plan.origin("train.epochs"), "fewer")
                    .fix("set at least", [format!("train.epochs = {epochs}")]);
            return Err(error.into());
        }
        self.check_same_settings(data)?;
        self.check_same_data(data)
    }

    fn check_same_settings(&self, data: &CheckedDataset) -> Result<()> {
        let before = self.settings()?;
        let now = data.resolved_config();
        let is_chosen = |key: &str| key == "train.batch_size" && data.plan.train.batch_size_is_auto;
        let changes =
            Vec::from_iter(before.differences(&now).filter(|(key, _)| !MAY_CHANGE.contains(key) && !is_chosen(key)));
        if changes.is_empty() {
            return Ok(());
        }
        let is_changed = |key: &str| changes.iter().any(|(changed, _)| *changed == key);
        let is_edited =
            Draft::load(&self.config_path()).is_ok_and(|own| before.differences(&own).any(|(key, _)| is_changed(key)));
        let help = if is_edited {
            "the run's config.toml has been edited: undo that, or train from it in another folder with `--out DIR`"
        } else {
            "leave out `--config` to go on with the run's own settings, or start a new run with `--out DIR`"
        };
        let message = format!("the run can't go on with {} changed", count(changes.len(), "setting"));
        let error = with_changes(Diagnostic::error(Code::CannotResume, message), &changes);
        Err(error.help(help).file(self.config_path().display()).into())
    }

    /// The changes that are allowed, and yet alter what comes of the run.
    pub(crate) fn allowed_changes(&self, data: &CheckedDataset) -> Result<Diagnostics> {
        let before = self.settings()?;
        let now = data.resolved_config();
        let mut said = Diagnostics::default();
        let had = Plan::new(before.clone())?.train.epochs;
        let has = data.plan.train.epochs;
        if has < had {
            let message = format!("the schedule is cut from {had} epochs to {has}, so the learning rate drops at once");
            let warning =
                Diagnostic::warning(Code::CannotResume, message).mark(data.plan.origin("train.epochs"), "fewer");
            said.push(
                warning.fix("to keep the schedule, stop now, and resume with", [format!("train.epochs = {had}")]),
            );
        } else if has > had {
            let message =
                format!("the schedule is stretched from {had} epochs to {has}, so the learning rate rises again");
            said.push(Diagnostic::remark(Code::CannotResume, message));
        }
        let matters = |key: &str| {
            ["train.tune_masks", "train.steps", "train.early_stop", "train.max_steps", "train.precision"].contains(&key)
        };
        let others = Vec::from_iter(before.differences(&now).filter(|(key, _)| matters(key)));
        if !others.is_empty() {
            let message = format!("the run goes on with {} changed", count(others.len(), "setting"));
            said.push(with_changes(Diagnostic::remark(Code::CannotResume, message), &others));
        }
        Ok(said)
    }

    pub(crate) fn has_checkpoint(&self) -> bool {
        !self.serials().is_empty()
    }
}
