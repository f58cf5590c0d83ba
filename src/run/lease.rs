//! The lock on a run folder. On a network file system a dead machine's lock can outlive it, so the holder also signs the
//! file and keeps touching it.

use crate::diagnostic::{Code, Diagnostic, Result};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};
use surefoot_core::output::OutputFolder;

/// Made first, so it also marks a folder as a run's from the first moment.
pub(super) const LOCK: &str = ".surefoot-lock";
pub(super) const WRITER_LOCK: &str = ".surefoot-writer-lock";
const HEARTBEAT: Duration = Duration::from_secs(10);
/// After so long without a heartbeat, another machine counts as dead. If it isn't, it finds the new signature and stops.
const SILENCE: Duration = Duration::from_secs(120);

/// Held until it is dropped, or this process ends in any way.
pub(super) struct Lease {
    /// The machine's name, and then what tells this start from any other.
    pub signature: String,
    _file: File,
    _heartbeat: Sender<()>,
}

fn this_machine() -> String {
    hostname::get().unwrap_or_default().to_string_lossy().into_owned()
}

fn holder(folder: &Path) -> Option<String> {
    Some(fs::read_to_string(folder.join(LOCK)).ok()?.lines().next()?.to_owned())
}

fn is_abandoned(folder: &Path) -> bool {
    let silence = || folder.join(LOCK).metadata().ok()?.modified().ok()?.elapsed().ok();
    holder(folder).is_some_and(|machine| machine != this_machine()) && silence() > Some(SILENCE)
}

fn in_use(folder: &Path) -> Diagnostic {
    let error = Diagnostic::error(Code::RunInUse, "another process is training in this run folder")
        .file(folder.display())
        .help("let it finish or stop it, or choose another folder with `--out DIR`");
    match holder(folder).filter(|machine| *machine != this_machine()) {
        Some(machine) => error.note(format!("it runs on {machine}; if that has died, try again in two minutes")),
        None => error,
    }
}

pub(super) fn check_unused(folder: &Path) -> Result<()> {
    let is_locked =
        File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)));
    if is_locked && !is_abandoned(folder) { Err(in_use(folder).into()) } else { Ok(()) }
}

impl Lease {
    pub fn take(folder: &OutputFolder) -> Result<Self> {
        if is_abandoned(folder.path()) {
            folder.remove(LOCK)?;
            folder.remove(WRITER_LOCK)?;
        }
        let mut file = folder.append(LOCK)?;
        // A file system without locks can't tell, which is no reason not to train.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(in_use(folder.path()).into());
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let signature = format!("{}\n{} {now}\n", this_machine(), std::process::id());
        let signed =
            file.set_len(0).and_then(|()| file.write_all(signature.as_bytes())).and_then(|()| file.sync_data());
        signed.map_err(|cause| Diagnostic::cannot_write(folder.path(), cause))?;

        // Opened anew, so that the lock ends with the lease and not with this thread.
        let touched = folder.append(LOCK)?;
        let (heartbeat, ended) = mpsc::channel();
        std::thread::spawn(move || {
            while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = touched.set_modified(SystemTime::now());
            }
        });
        Ok(Self { signature, _file: file, _heartbeat: heartbeat })
    }
}
