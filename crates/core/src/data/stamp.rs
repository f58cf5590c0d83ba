//! The cache folder, and how a file or a setting is recognised as unchanged.

use crate::config::Size;
use crate::diagnostic::Diagnostic;
use crate::files;
use std::fs::{self, File};
use std::hash::Hash;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use xxhash_rust::xxh3::Xxh3Default;

/// Raise it whenever the same files would be cached differently.
const CACHE_VERSION: u32 = 3;

/// `SUREFOOT_CACHE`, else the user's cache folder. All of it can be deleted at any time.
pub fn default_cache() -> PathBuf {
    let chosen = std::env::var_os("SUREFOOT_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.unwrap_or_else(|| dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("surefoot"))
}

pub fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    (CACHE_VERSION, env!("CARGO_PKG_VERSION"), value).hash(&mut hasher);
    hasher.digest128()
}

/// Unlike [`digest`], this is stored in runs, and so is the same in every release.
pub fn lasting_digest(size: Size, parts: [&[u8]; 2]) -> u64 {
    let mut hasher = Xxh3Default::new();
    [size.height, size.width].iter().for_each(|&side| hasher.update(&(side as u64).to_le_bytes()));
    parts.iter().for_each(|part| hasher.update(part));
    hasher.digest()
}

/// What changes when a file does. `None` if it changed so lately that another change could leave the same times.
pub fn settled(path: &Path, now: SystemTime) -> Option<impl Hash + use<>> {
    let metadata = fs::metadata(path).ok()?;
    let modified = metadata.modified().ok()?;
    // Unlike the time of modification, this one can't be set back.
    #[cfg(unix)]
    let (changed, inode) = {
        use std::os::unix::fs::MetadataExt;
        let since = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
        (SystemTime::UNIX_EPOCH + since, metadata.ino())
    };
    #[cfg(not(unix))]
    let (changed, inode) = (modified, 0);
    // Some file systems count in steps of two seconds.
    (changed + Duration::from_secs(2) < now).then_some((metadata.len(), modified, changed, inode))
}

/// A cached file. Writing it removes the outdated ones for the same purpose.
pub struct Entry {
    pub path: PathBuf,
    prefix: String,
}

impl Entry {
    pub fn new(cache: &Path, kind: &str, purpose: impl Hash, content: impl Hash) -> Self {
        let prefix = format!("{kind}-{:016x}-", digest(purpose) as u64);
        Self { path: cache.join(format!("{prefix}{:032x}", digest(content))), prefix }
    }

    /// Held until it is dropped or the process ends. Others then wait for the builder instead of building too.
    pub fn lock(&self) -> io::Result<File> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let lock = File::create(self.path.with_file_name(format!("lock-{}", self.prefix.trim_end_matches('-'))))?;
        // A file system without locks only costs the repeated work.
        let _ = lock.lock();
        Ok(lock)
    }

    pub fn replace<T>(&self, write: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let result = files::write_with(&self.path, write)?;
        let is_abandoned = |entry: &fs::DirEntry| {
            let age =
                entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
            age.is_some_and(|age| age > Duration::from_hours(24))
        };
        for entry in self.path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if (name.starts_with(&self.prefix) && entry.path() != self.path)
                || (name.starts_with(files::PARTIAL) && is_abandoned(&entry))
            {
                // What can't be removed now goes next time.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(result)
    }
}

pub(super) fn cannot_cache(cache: &Path, cause: io::Error) -> Diagnostic {
    Diagnostic::cannot_write(cache, cause).help("the environment variable SUREFOOT_CACHE moves the cache")
}
