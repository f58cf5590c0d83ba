//! Taking a run folder for training: as a new run, in place of an old one, or to go on with it.

use super::lease::{self, LOCK, Lease, WRITER_LOCK};
use super::{CONFIG, METRICS, Model, RunFolder, SETTINGS, SPLITS, SUMMARY, checkpoint, first_arrays};
use crate::data::CheckedDataset;
use crate::diagnostic::{Code, Diagnostic, Result};
use std::fs::File;
use std::path::Path;
use surefoot_core::files;
use surefoot_core::output::OutputFolder;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    New,
    /// The old run is kept until the new one has a model, and comes back if that fails before it has saved anything.
    Overwrite,
    /// Does what is left, which may be all or nothing.
    Resume,
}

/// A run folder that no other process can claim until this is dropped, or this process ends in any way.
pub struct RunLock {
    pub run: RunFolder,
    _tenure: Tenure,
}

/// Apart from [`RunLock::run`], so that callers may move that out.
struct Tenure {
    run: RunFolder,
    _lease: Lease,
}

impl Drop for Tenure {
    fn drop(&mut self) {
        // Whatever fails here leaves the old run's files aside, where the next start finds them.
        let _ = self.run.settle_replaced();
    }
}

impl RunLock {
    /// Fails if `start` can't be done at `path`. It writes nothing, so it can be asked before any work is done.
    pub fn check_free(path: &Path, start: Start) -> Result<()> {
        lease::check_unused(path)?;
        let is_empty = !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let is_run = path.join(LOCK).exists() || RunFolder::open(path).is_ok();
        let error = if !is_empty && !is_run {
            Diagnostic::error(Code::OutputExists, "the run folder is taken by something that isn't a run")
                .help("choose a new or empty folder with `--out DIR`")
        } else if start == Start::New && OutputFolder::open(path).is_ok_and(|folder| RunFolder(folder).has_results()) {
            Diagnostic::error(Code::OutputExists, "the run folder already holds a run")
                .help("go on with it with `--resume`, choose another folder with `--out DIR`, or replace it with `--overwrite`")
        } else {
            return Ok(());
        };
        Err(error.file(path.display()).into())
    }

    /// Records the config and the splits. Overwriting removes only what a run writes.
    pub fn new(path: &Path, start: Start, data: &CheckedDataset) -> Result<Self> {
        Self::check_free(path, start)?;
        let goes_on = || start == Start::Resume && RunFolder::open(path).is_ok_and(|run| run.has_results());
        if !goes_on() {
            check_first_weights(path, data)?;
        }
        let folder = OutputFolder::create(path)?;
        let lease = Lease::take(&folder)?;
        let run = RunFolder(folder).claimed_by(lease.signature.clone());
        let tenure = Tenure { run: run.clone(), _lease: lease };

        let writing = run.lock_for_writing()?;
        if start == Start::Resume && run.has_results() {
            run.check_resumable(data)?;
        } else {
            run.clear_for_new_run()?;
            run.write(METRICS, "")?;
        }
        run.record_samples(data)?;
        run.0.remove(SUMMARY)?;
        let config = data.resolved_config().to_toml(|_| None);
        run.write(SETTINGS, &config)?;
        run.write(CONFIG, &config)?;
        drop(writing);
        Ok(Self { run, _tenure: tenure })
    }
}

fn check_first_weights(run: &Path, data: &CheckedDataset) -> Result<()> {
    first_arrays(data)?;
    let own = run.join(super::MODEL).canonicalize().ok();
    if data.plan.init.as_deref().is_some_and(|init| Model::file(init).canonicalize().ok() == own) {
        let error = Diagnostic::error(Code::OutputExists, "the run would replace the model that it starts from")
            .mark(data.plan.origin("model.init"), "this one")
            .help("choose another folder with `--out DIR`");
        return Err(error.into());
    }
    Ok(())
}

impl RunFolder {
    /// It then writes only while the lock bears this signature.
    pub(crate) fn claimed_by(self, signature: String) -> Self {
        Self(self.0.while_claimed(LOCK, signature))
    }

    pub fn has_results(&self) -> bool {
        !self.serials().is_empty() || self.model_path().exists() || self.epochs_logged() > 0
    }

    pub(super) fn epochs_logged(&self) -> usize {
        self.read(METRICS).map_or(0, |log| log.lines().count())
    }

    /// Waits for a worker that has outlived its parent by a moment, and clears away what a kill left half written.
    pub(crate) fn lock_for_writing(&self) -> Result<File> {
        let lock = self.0.append(WRITER_LOCK)?;
        let _ = lock.lock();
        for name in ["", checkpoint::FOLDER, SPLITS].into_iter().flat_map(|folder| self.names_in(folder)) {
            if name.rsplit('/').next().is_some_and(|name| name.starts_with(files::PARTIAL)) {
                let _ = self.0.remove(&name);
            }
        }
        Ok(lock)
    }
}
