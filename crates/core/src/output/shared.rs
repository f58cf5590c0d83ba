//! A folder of results that may also hold a user's files. A ledger in it has the checksum of each file that Surefoot wrote.

use super::OutputFolder;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::files;
use crate::words::{agree, count};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// A line of JSON for each version of each file. A line is added before its file appears, so no kill can disown a file.
const LEDGER: &str = ".surefoot-files";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Written {
    /// From the folder, with `/`.
    pub name: String,
    pub checksum: u64,
    /// What its writer wants to know of it later.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub note: Value,
}

type Ledger = BTreeMap<String, Vec<Written>>;

/// Tells a file that an earlier release wrote, which kept no ledger, by its path and its name in the folder.
type Recognise = Box<dyn Fn(&Path, &str) -> bool + Send + Sync>;

pub struct SharedFolder {
    path: PathBuf,
    /// Made by the first change, so that a command that fails leaves no empty folder.
    folder: OnceLock<OutputFolder>,
    ledger: Mutex<Ledger>,
    recognise: Recognise,
}

impl SharedFolder {
    /// Writes nothing. `recognise` is asked only about files that the ledger doesn't name.
    pub fn open(path: &Path, recognise: impl Fn(&Path, &str) -> bool + Send + Sync + 'static) -> Self {
        let folder = OutputFolder::open(path).map_or_else(|_| OnceLock::new(), OnceLock::from);
        let mut ledger = Ledger::new();
        let bytes = fs::read(path.join(LEDGER)).unwrap_or_default();
        for written in bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Written>) {
            ledger.entry(written.name.clone()).or_default().push(written);
        }
        Self { path: path.into(), folder, ledger: ledger.into(), recognise: Box::new(recognise) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn folder(&self) -> Result<&OutputFolder> {
        if let Some(folder) = self.folder.get() {
            return Ok(folder);
        }
        let created = OutputFolder::create(&self.path)?;
        Ok(self.folder.get_or_init(|| created))
    }

    /// All that the ledger names, whatever has become of them.
    pub fn names(&self) -> Vec<String> {
        self.ledger().keys().cloned().collect()
    }

    /// `None` unless the file is there, as Surefoot wrote it.
    pub fn written(&self, name: &str) -> Option<Written> {
        let path = self.path.join(name);
        let checksum = files::open(&path).and_then(files::checksum).ok()?;
        if let Some(versions) = self.ledger().get(name) {
            return versions.iter().rev().find(|version| version.checksum == checksum).cloned();
        }
        (self.recognise)(&path, name).then(|| Written { name: name.into(), checksum, note: Value::Null })
    }

    /// Whether the name is taken by something that Surefoot didn't write, or that has changed since.
    pub fn is_foreign(&self, name: &str) -> bool {
        self.path.join(name).exists() && self.written(name).is_none()
    }

    /// Fails if any of the names is foreign. Ask before the work begins.
    pub fn check_writable<N: AsRef<str>>(&self, names: impl IntoIterator<Item = N>) -> Result<()> {
        let foreign = Vec::from_iter(names.into_iter().filter(|name| self.is_foreign(name.as_ref())));
        if foreign.is_empty() {
            return Ok(());
        }
        let message = format!(
            "the results would replace {} that Surefoot didn't write, or that {} been changed since",
            count(foreign.len(), "file"),
            agree(foreign.len(), "has", "have")
        );
        let error = Diagnostic::error(Code::OutputExists, message)
            .files(foreign.iter().map(|name| self.path.join(name.as_ref()).display().to_string()))
            .help(format!("move {}, or choose another folder with `--out DIR`", agree(foreign.len(), "it", "them")));
        Err(error.into())
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        let write = |file: &mut File| file.write_all(bytes.as_ref()).and_then(|()| file.sync_data());
        self.write_with(name, Value::Null, write).map(drop)
    }

    /// Not synced, which would take longer than making one of many small files again. Returns the file's checksum.
    pub fn write_with(&self, name: &str, note: Value, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<u64> {
        self.check_writable([name])?;
        self.folder()?.change(name, |path| {
            files::write_quickly(path, |file| {
                write(file)?;
                file.rewind()?;
                let checksum = files::checksum(file)?;
                self.record(Written { name: name.into(), checksum, note }).map_err(io::Error::other)?;
                Ok(checksum)
            })
        })
    }

    /// Enters a file in the ledger.
    pub fn record(&self, written: Written) -> Result<()> {
        let mut ledger = self.ledger();
        let versions = ledger.entry(written.name.clone()).or_default();
        if versions.last() == Some(&written) {
            return Ok(());
        }
        // A line break comes first too, in case a full disk cut the last line short.
        let line = format!("\n{}\n", serde_json::json!(written));
        let appended = self.folder()?.append(LEDGER)?.write_all(line.as_bytes());
        appended.map_err(|cause| Diagnostic::cannot_write(&self.path, cause))?;
        versions.push(written);
        Ok(())
    }

    /// Opens a log. Nothing in it is lost.
    pub fn append(&self, name: &str) -> Result<File> {
        self.folder()?.append(name)
    }

    /// Returns whether the file was Surefoot's. Any other stays.
    pub fn remove_own(&self, name: &str) -> Result<bool> {
        let is_own = self.written(name).is_some();
        if is_own {
            self.folder()?.remove(name)?;
        }
        Ok(is_own)
    }
}
