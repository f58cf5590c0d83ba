//! A compressed array can't be read from its middle, so one that holds many samples is unpacked into the cache.

use super::Fault;
use crate::cache::{self, Group, Kind};
use crate::data::stamp;
use crate::files;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use zip::ZipArchive;

/// The copies that this process has compared with their archives, with their sizes and times as they then were.
static VERIFIED: Mutex<BTreeMap<PathBuf, (u64, SystemTime)>> = Mutex::new(BTreeMap::new());

pub fn unpacked(archive: &Path, member: &str, cache: &Path) -> Result<File, Fault> {
    let mut zip = ZipArchive::new(BufReader::new(files::open(archive)?))?;
    let packed = zip.by_name(member)?;
    let crc = packed.crc32();
    let len = packed.size();
    let group = Group::new(cache, Kind::Array, stamp::digest((std::path::absolute(archive)?, member)));
    let path = group.path(stamp::digest((crc, len)));

    let verified = || VERIFIED.lock().unwrap_or_else(PoisonError::into_inner);
    let is_verified = |file: &File| stamp::last_write(file).is_some_and(|now| verified().get(&path) == Some(&now));
    if let Some(file) = cache::take_into_use(&path).ok().filter(is_verified) {
        return Ok(file);
    }

    let _lock = group.lock().map_err(Fault::cache)?;
    let is_sound = |file: &File| is_verified(file) || crc_and_length(file).is_ok_and(|own| own == (crc, len));
    let file = match cache::take_into_use(&path).ok().filter(is_sound) {
        Some(file) => file,
        None => {
            let written = files::write_with(&path, |file| io::copy(&mut packed.take(len + 1), file));
            written.map_err(|cause| match cause.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => cause.into(),
                _ => Fault::cache(cause),
            })?;
            cache::take_into_use(&path).map_err(Fault::cache)?
        }
    };
    verified().extend(stamp::last_write(&file).map(|now| (path.clone(), now)));
    Ok(file)
}

fn crc_and_length(file: &File) -> io::Result<(u32, u64)> {
    let mut reader = BufReader::with_capacity(1 << 20, file);
    let mut hasher = crc32fast::Hasher::new();
    let mut total = 0;
    while let piece @ [_, ..] = reader.fill_buf()? {
        let len = piece.len();
        hasher.update(piece);
        reader.consume(len);
        total += len as u64;
    }
    Ok((hasher.finalize(), total))
}
