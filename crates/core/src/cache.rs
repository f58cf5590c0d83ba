//! The cache folder: its entries, who is using them, and its bound.

use crate::diagnostic::Diagnostic;
use crate::files;
use serde::Serialize;
use std::fs::{self, File, FileTimes, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

const DEFAULT_GB: f64 = 20.0;
/// A dead machine's lock can outlive it on a network file system. Going on without it only repeats some work.
const LONGEST_WAIT: Duration = Duration::from_mins(5);

/// `SUREFOOT_CACHE`, else the user's cache folder. All of it can be deleted at any time.
pub fn default_cache() -> PathBuf {
    let chosen = std::env::var_os("SUREFOOT_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.unwrap_or_else(|| dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("surefoot"))
}

/// The most bytes that the entries may take, unless runs are using more. `SUREFOOT_CACHE_GB` sets it.
pub fn bound() -> u64 {
    let stated = std::env::var("SUREFOOT_CACHE_GB").ok().and_then(|text| text.trim().parse().ok());
    (stated.filter(|&gigabytes: &f64| gigabytes >= 0.0).unwrap_or(DEFAULT_GB) * f64::from(1 << 30)) as u64
}

/// What is made from users' data, and can be made again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Resized images and their labels.
    Samples,
    /// An array of a .npz, unpacked.
    Array,
    /// What the check found in each file.
    Facts,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Samples, Self::Array, Self::Facts];

    fn word(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Array => "array",
            Self::Facts => "facts",
        }
    }

    /// By the whole name, since the cache may have been put in a folder with other files.
    fn of(name: &str) -> Option<Self> {
        let is_hex = |text: &str, len| text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let [word, purpose, content] = Vec::from_iter(name.split('-'))[..] else { return None };
        Self::ALL.into_iter().find(|kind| kind.word() == word && is_hex(purpose, 16) && is_hex(content, 32))
    }
}

/// The entries that serve one purpose, such as one data set at one size.
pub(crate) struct Group<'a> {
    cache: &'a Path,
    name: String,
}

impl<'a> Group<'a> {
    pub fn new(cache: &'a Path, kind: Kind, purpose: u128) -> Self {
        Self { cache, name: format!("{}-{:016x}", kind.word(), purpose as u64) }
    }

    pub fn path(&self, content: u128) -> PathBuf {
        self.cache.join(format!("{}-{content:032x}", self.name))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let files = self.cache.read_dir().into_iter().flatten().flatten();
        files
            .filter(|file| file.file_name().to_string_lossy().starts_with(&self.name))
            .map(|file| file.path())
            .collect()
    }

    /// Held until it is dropped or the process ends. Others then wait for the builder instead of building too.
    pub fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(self.cache)?;
        let lock = File::create(self.cache.join(format!("lock-{}", self.name)))?;
        let started = Instant::now();
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && started.elapsed() < LONGEST_WAIT {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(lock)
    }
}

/// Opens an entry. Until the file is closed, no process removes it.
pub(crate) fn take_into_use(path: &Path) -> io::Result<File> {
    let file = files::open(path)?;
    // A file system without locks can't tell, and someone else's entry keeps its time.
    let _ = file.try_lock_shared();
    let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
    Ok(file)
}

/// `None` if a process is using the entry.
fn claim(path: &Path) -> Option<File> {
    // NFS gives an exclusive lock only to a writer.
    let file = File::options().write(true).open(path).ok()?;
    (!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file)
}

/// Returns whether it is gone.
pub(crate) fn remove_unless_used(path: &Path) -> bool {
    claim(path).is_some_and(|_held| fs::remove_file(path).is_ok())
}

pub(crate) fn cannot_cache(cache: &Path, cause: io::Error) -> Diagnostic {
    Diagnostic::cannot_write(cache, cause)
        .help("`surefoot cache clean` empties the cache, and the environment variable SUREFOOT_CACHE moves it")
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    pub kind: Kind,
    pub path: PathBuf,
    pub bytes: u64,
    pub last_used: SystemTime,
}

/// The least recently used first.
pub fn entries(cache: &Path) -> Vec<Entry> {
    let entry = |file: fs::DirEntry| {
        let kind = Kind::of(file.file_name().to_str()?)?;
        let facts = file.metadata().ok().filter(fs::Metadata::is_file)?;
        let last_used = facts.accessed().ok().max(facts.modified().ok())?;
        Some(Entry { kind, path: file.path(), bytes: facts.len(), last_used })
    };
    let mut entries = Vec::from_iter(cache.read_dir().into_iter().flatten().flatten().filter_map(entry));
    entries.sort_by_key(|entry| entry.last_used);
    entries
}

/// Of all that is in the folder: the entries, and also downloaded weights, compiled kernels and the demo's data.
pub fn total_bytes(cache: &Path) -> u64 {
    let files = walkdir::WalkDir::new(cache).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.flat_map(|file| file.metadata()).map(|facts| facts.len()).sum()
}

/// Removes the least recently used entries until the rest take at most `most_bytes`, or are in use. Returns the bytes freed.
pub fn trim(cache: &Path, most_bytes: u64) -> u64 {
    remove_abandoned(cache);
    let entries = entries(cache);
    let total: u64 = entries.iter().map(|entry| entry.bytes).sum();
    let mut freed = 0;
    for entry in entries {
        if total - freed > most_bytes && remove_unless_used(&entry.path) {
            freed += entry.bytes;
        }
    }
    freed
}

/// What a killed process was writing.
fn remove_abandoned(cache: &Path) {
    for file in cache.read_dir().into_iter().flatten().flatten() {
        let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
        if file.file_name().to_string_lossy().starts_with(files::PARTIAL) && age() > Some(Duration::from_hours(1)) {
            // What can't be removed now goes next time.
            let _ = fs::remove_file(file.path());
        }
    }
}
