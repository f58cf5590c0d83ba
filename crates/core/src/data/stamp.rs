//! How a file or a setting is recognised as unchanged.

use crate::config::Size;
use std::fs;
use std::hash::Hash;
use std::path::Path;
use std::time::{Duration, SystemTime};
use xxhash_rust::xxh3::Xxh3Default;

/// Raise it whenever the same files would be cached differently.
const CACHE_VERSION: u32 = 7;

pub fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3Default::new();
    (CACHE_VERSION, env!("CARGO_PKG_VERSION"), value).hash(&mut hasher);
    hasher.digest128()
}

/// Unlike [`digest`], this is stored in runs, and so is the same in every release.
pub fn lasting_digest(size: Size, parts: [&[u8]; 2]) -> u64 {
    let mut hasher = Xxh3Default::new();
    for &side in &[size.height, size.width] {
        hasher.update(&(side as u64).to_le_bytes());
    }
    for part in &parts {
        hasher.update(part);
    }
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

/// What any write to an open file changes.
pub fn last_write(file: &fs::File) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}
