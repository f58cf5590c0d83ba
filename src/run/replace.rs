//! `--overwrite`: the old run's files are set aside, and go only once the new run has a model.

use super::samples::list_of;
use super::{
    ABOUT, CONFIG, DIGESTS, IMAGE_DIGESTS, LOG, METRICS, MODEL, PARENT, RECOVERIES, REPORT, REVIEW, RunFolder,
    SETTINGS, SUMMARY, VAL_LOSSES, checkpoint,
};
use crate::data::Split;
use crate::diagnostic::Result;
use crate::report::event_files;
use surefoot_core::output::OutputFolder;

const REPLACED: &str = ".surefoot-replaced";

impl RunFolder {
    /// What a run has written here, but for its log, which a failed start needs too. The model comes first,
    /// so that after a kill it never passes for the new run's.
    fn own_files(&self) -> Vec<String> {
        let fixed = [
            MODEL,
            SUMMARY,
            REPORT,
            REVIEW,
            RECOVERIES,
            ABOUT,
            METRICS,
            CONFIG,
            SETTINGS,
            DIGESTS,
            IMAGE_DIGESTS,
            PARENT,
            VAL_LOSSES,
        ];
        let mut names = Vec::from(fixed.map(String::from));
        names.extend(Split::ALL.map(list_of));
        names.extend(event_files(self));
        names.extend(self.serials().into_iter().map(checkpoint::name));
        names.retain(|name| self.path().join(name).is_file());
        names
    }

    pub(super) fn clear_for_new_run(&self) -> Result<()> {
        self.settle_replaced()?;
        // Of two old runs, the one with a model is worth keeping.
        let is_kept = self.has_results() && !self.path().join(REPLACED).exists();
        for name in self.own_files() {
            if is_kept {
                self.0.rename(&name, &format!("{REPLACED}/{name}"))?;
            } else {
                self.0.remove(&name)?;
            }
        }
        self.0.remove(LOG)
    }

    /// Drops the old run if the new one has a model, and brings it back if the new one has nothing.
    pub(crate) fn settle_replaced(&self) -> Result<()> {
        let Ok(replaced) = OutputFolder::open(&self.path().join(REPLACED)).map(RunFolder) else { return Ok(()) };
        if !self.has_results() {
            self.own_files().iter().try_for_each(|name| self.0.remove(name))?;
            for name in replaced.own_files().iter().rev() {
                self.0.rename(&format!("{REPLACED}/{name}"), name)?;
            }
        }
        if self.model_path().exists() || !replaced.has_results() {
            self.0.remove_folder(REPLACED)?;
        }
        Ok(())
    }
}
