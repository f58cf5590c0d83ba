//! Taking a run folder for training: as a new run, in place of an old one, or to go on with it.

use super::{
    CONFIG, DIGESTS, LOG, METRICS, MODEL, Model, RECOVERIES, REPORT, REVIEW, RunFolder, SPLITS, SUMMARY, checkpoint,
    first_arrays,
};
use crate::config::Draft;
use crate::data::{CheckedDataset, Split};
use crate::diagnostic::{Code, Diagnostic, Result};
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use surefoot_core::files;
use surefoot_core::words::{count, printable};

/// Made first, so it also marks a folder as a run's from the first moment.
const LOCK: &str = ".surefoot-lock";
const WRITER_LOCK: &str = ".surefoot-writer-lock";
/// The settings that a run may change when it goes on.
const MAY_CHANGE: [&str; 7] = [
    "data.root",
    "train.tune_masks",
    "train.early_stop",
    "train.epochs",
    "train.max_steps",
    "train.checkpoint_minutes",
    "train.precision",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    New,
    Overwrite,
    /// Does what is left, which may be all or nothing.
    Resume,
}

/// A run folder that no other process can claim until this is dropped, or this process ends in any way.
pub struct RunLock {
    pub run: RunFolder,
    _lock: File,
}

impl RunLock {
    /// Fails if `start` can't be done at `path`. It writes nothing, so it can be asked before any work is done.
    pub fn check_free(path: &Path, start: Start) -> Result<()> {
        let is_empty = !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let is_run = path.join(LOCK).exists() || RunFolder::open(path).is_ok();
        let error = if File::open(path.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
        {
            in_use()
        } else if !is_empty && !is_run {
            Diagnostic::error(Code::OutputExists, "the run folder is taken by something that isn't a run")
                .help("choose a new or empty folder with `--out DIR`")
        } else if start == Start::New && RunFolder(path.into()).has_results() {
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
        let run = RunFolder(path.into());
        if start != Start::Resume || !run.has_results() {
            first_arrays(data)?;
            let own = run.model_path().canonicalize().ok();
            if data.plan.init.as_deref().is_some_and(|init| Model::file(init).canonicalize().ok() == own) {
                let error =
                    Diagnostic::error(Code::OutputExists, "the run would replace the model that it starts from");
                return Err(error
                    .mark(data.plan.origin("model.init"), "this one")
                    .help("choose another folder with `--out DIR`")
                    .into());
            }
        }
        let cannot_write = |cause| Diagnostic::cannot_write(path, cause);
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join(LOCK))).map_err(cannot_write)?;
        // A file system without locks can't tell, which is no reason not to train.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(in_use().file(path.display()).into());
        }
        let _writing = run.lock_for_writing()?;
        if start == Start::Resume && run.has_results() {
            run.check_resumable(data)?;
        } else {
            let checkpoints = run.serials().into_iter().map(|serial| run.checkpoint_path(serial));
            let removed = [MODEL, RECOVERIES, LOG, REVIEW, REPORT]
                .map(|name| path.join(name))
                .into_iter()
                .chain(checkpoints)
                .map(fs::remove_file);
            removed
                .filter(|result| !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound))
                .collect::<io::Result<()>>()
                .map_err(cannot_write)?;
            for split in Split::ALL {
                run.write(
                    &format!("{SPLITS}/{split}.txt"),
                    String::from_iter(data.split(split).map(|sample| printable(&sample.pair.name) + "\n")),
                )?;
            }
            run.write(
                DIGESTS,
                String::from_iter(digests(data).iter().map(|(sample, digest)| format!("{digest} {sample}\n"))),
            )?;
            run.write(METRICS, "")?;
        }
        let _ = fs::remove_file(path.join(SUMMARY));
        run.write(CONFIG, data.resolved_config().to_toml(|_| None))?;
        Ok(Self { run, _lock: lock })
    }
}

fn in_use() -> Diagnostic {
    Diagnostic::error(Code::RunInUse, "another process is training in this run folder")
        .help("let it finish or stop it, or choose another folder with `--out DIR`")
}

/// `split name` to the digest of its pixels and labels.
fn digests(data: &CheckedDataset) -> BTreeMap<String, String> {
    data.fingerprint()
        .map(|(split, name, digest)| (format!("{split} {}", printable(name)), format!("{digest:016x}")))
        .collect()
}

impl RunFolder {
    /// Fails unless the run can go on with `data` and its plan.
    pub fn check_resumable(&self, data: &CheckedDataset) -> Result<()> {
        let (before, now) = (Draft::load(&self.path().join(CONFIG))?, data.resolved_config());
        let is_chosen = |key: &str| key == "train.batch_size" && data.plan.train.batch_size_is_auto;
        let changes: Vec<_> =
            before.differences(&now).filter(|(key, _)| !MAY_CHANGE.contains(key) && !is_chosen(key)).collect();
        let epochs = self.epochs_logged();
        if epochs > 0 && self.serials().is_empty() {
            let error = Diagnostic::error(Code::CannotResume, "the run's checkpoints are gone")
                .file(self.path().join(checkpoint::FOLDER).display());
            return Err(error.help("restore them, or start again with `--overwrite`").into());
        } else if epochs > data.plan.train.epochs {
            let error =
                Diagnostic::error(Code::CannotResume, format!("the run already has {}", count(epochs, "epoch")));
            return Err(error
                .mark(data.plan.origin("train.epochs"), "fewer")
                .fix("set at least", [format!("train.epochs = {epochs}")])
                .into());
        } else if changes.is_empty() {
            return self.check_same_data(data);
        }
        let error = Diagnostic::error(
            Code::CannotResume,
            format!("the run can't go on with {} changed", count(changes.len(), "setting")),
        );
        let error = changes
            .iter()
            .fold(error, |error, (_, [before, now])| error.note(format!("it had {before}, and now has {now}")));
        let error = error
            .help("leave out `--config` to go on with the run's own settings, or start a new run with `--out DIR`");
        Err(error.file(self.path().join(CONFIG).display()).into())
    }

    pub fn has_results(&self) -> bool {
        !self.serials().is_empty() || self.model_path().exists() || self.epochs_logged() > 0
    }

    fn epochs_logged(&self) -> usize {
        self.read(METRICS).map_or(0, |log| log.lines().count())
    }

    /// Waits for a worker that has outlived its parent by a moment, and clears away what a kill left half written.
    pub(crate) fn lock_for_writing(&self) -> Result<File> {
        let lock = File::create(self.path().join(WRITER_LOCK))
            .map_err(|cause| Diagnostic::cannot_write(self.path(), cause))?;
        let _ = lock.lock();
        let entries = ["", checkpoint::FOLDER, SPLITS]
            .into_iter()
            .flat_map(|folder| self.path().join(folder).read_dir().into_iter().flatten().flatten());
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(files::PARTIAL))
            .for_each(|entry| _ = fs::remove_file(entry.path()));
        Ok(lock)
    }

    /// Fails, naming the samples, unless `data` is what the run began with.
    pub(crate) fn check_same_data(&self, data: &CheckedDataset) -> Result<()> {
        let (text, now) = (self.read(DIGESTS)?, digests(data));
        let before: BTreeMap<_, _> =
            text.lines().filter_map(|line| line.split_once(' ')).map(|(digest, sample)| (sample, digest)).collect();
        let gone =
            before.keys().filter(|sample| !now.contains_key(**sample)).map(|sample| (*sample, "is no longer in"));
        let others = now.iter().filter_map(|(sample, digest)| match before.get(sample.as_str()) {
            None => Some((sample.as_str(), "is new in")),
            Some(before) => (before != digest).then_some((sample, "has a changed image or mask, in")),
        });
        let findings: Vec<_> = others
            .chain(gone)
            .filter_map(|(sample, change)| {
                sample.split_once(' ').map(|(split, name)| (name, format!("{change} {split}")))
            })
            .collect();
        if findings.is_empty() {
            return Ok(());
        }
        let error = Diagnostic::error(Code::Changed, "the data has changed since this run began").findings(findings);
        Err(error.help("restore it, or start a new run with `--out DIR` or `--overwrite`").into())
    }
}
