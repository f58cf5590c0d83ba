//! The only way to write into a folder of results. An [`OutputFolder`] writes to the folder that it opened or not at all,
//! and a [`SharedFolder`] also writes over nothing but what Surefoot wrote.

mod shared;

pub use shared::{SharedFolder, Written};

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::files;
use same_file::Handle;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How the names of Surefoot's own records in such a folder begin.
pub const RECORDS: &str = ".surefoot-";

/// A folder that is held open. Once its path leads elsewhere, every change fails.
#[derive(Clone)]
pub struct OutputFolder {
    path: PathBuf,
    handle: Arc<Handle>,
    /// A file in it, and what that must still say.
    claim: Option<(&'static str, String)>,
}

impl OutputFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), handle: Handle::from_path(Path::new(".").join(path))?.into(), claim: None })
    }

    pub fn create(path: &Path) -> Result<Self> {
        let opened = fs::create_dir_all(path).and_then(|()| Self::open(path));
        Ok(opened.map_err(|cause| Diagnostic::cannot_write(path, cause))?)
    }

    /// Changes also fail once the file `name` no longer holds `text`, as when another process has taken the folder over.
    pub fn while_claimed(self, name: &'static str, text: String) -> Self {
        Self { claim: Some((name, text)), ..self }
    }

    pub fn claim(&self) -> Option<&str> {
        self.claim.as_ref().map(|(_, text)| &text[..])
    }

    /// For reading, and for messages.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn check_in_place(&self) -> Result<()> {
        let is_same = Handle::from_path(Path::new(".").join(&self.path)).is_ok_and(|now| now == *self.handle);
        let is_claimed =
            |(name, text): &(&str, String)| fs::read_to_string(self.path.join(name)).is_ok_and(|now| now == *text);
        if is_same && self.claim.as_ref().is_none_or(is_claimed) {
            return Ok(());
        }
        let error = Diagnostic::error(Code::FolderGone, "the folder was moved, deleted or taken over while in use")
            .file(self.path.display())
            .note("whatever is at this path now is left alone")
            .help("if it was moved, name its new place with `--out DIR`; a run goes on there with `--resume`");
        Err(error.into())
    }

    /// A path that follows the open folder, so that a change that is under way can't land in its successor.
    fn anchor(&self) -> PathBuf {
        #[cfg(target_os = "linux")]
        {
            use std::os::fd::AsRawFd;
            let link = PathBuf::from(format!("/proc/self/fd/{}", self.handle.as_file().as_raw_fd()));
            if link.is_dir() {
                return link;
            }
        }
        self.path.clone()
    }

    fn change<T>(&self, name: &str, change: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        self.check_in_place()?;
        change(&self.anchor().join(name)).or_else(|cause| {
            self.check_in_place()?;
            let failed = |cause: io::Error| {
                // The text of an error can hold the anchor's path, which means nothing to users.
                let cause = cause.to_string().split(" at path ").next().unwrap_or_default().to_owned();
                Diagnostic::cannot_write(&self.path.join(name), cause).into()
            };
            Err(cause.downcast().unwrap_or_else(failed))
        })
    }

    /// The file is whole or absent, also after a power cut.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.change(name, |path| files::write(path, bytes))
    }

    /// Opens a log or a lock, making it if need be.
    pub fn append(&self, name: &str) -> Result<File> {
        self.change(name, |path| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().create(true).append(true).open(path)
        })
    }

    /// A file that isn't there is no fault.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.change(name, |path| match fs::remove_file(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        })
    }

    /// With all that is in it.
    pub fn remove_folder(&self, name: &str) -> Result<()> {
        self.change(name, |path| if path.exists() { fs::remove_dir_all(path) } else { Ok(()) })
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.change(to, |path| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::rename(self.anchor().join(from), path)
        })
    }
}
