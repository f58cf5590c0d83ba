//! Checking and unpacking a .zip that anyone may have made.

use super::http::MEGABYTE;
use crate::data::Progress;
use crate::diagnostic::{Code, Diagnostic, Result};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;
use surefoot_core::{files, limits};
use zip::ZipArchive;

/// Times the archive's own size. Pictures hardly shrink.
const MOST_GROWTH: u64 = 20;
/// For small archives, whose ratio says little.
const ALLOWANCE: u64 = 64 << 20;

pub fn md5(path: &Path, progress: &dyn Progress) -> io::Result<String> {
    let mut file = files::open(path)?;
    let mut digest = md5::Context::new();
    let mut piece = Vec::new();
    progress.start("verifying, MB", (file.metadata()?.len() / MEGABYTE) as usize);
    while file.by_ref().take(MEGABYTE).read_to_end(&mut piece)? > 0 {
        digest.consume(&piece);
        piece.clear();
        progress.advance();
    }
    progress.finish();
    Ok(format!("{:x}", digest.finalize()))
}

pub fn refused(path: &Path, cause: impl std::fmt::Display) -> Diagnostic {
    let error = Diagnostic::error(Code::BadArchive, format!("can't unpack an archive: {cause}")).file(path.display());
    error.help("delete it, and get it again")
}

/// Into `folder`, which appears only once it is whole. The archive's top folder is left out if it has the same name.
pub fn unpack(path: &Path, folder: &Path, progress: &dyn Progress) -> Result<()> {
    let file = files::open(path).map_err(|cause| refused(path, cause))?;
    let mut room = ALLOWANCE + MOST_GROWTH * file.metadata().map_or(0, |facts| facts.len());
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|cause| refused(path, cause))?;
    if archive.len() > limits::FILES {
        return Err(refused(path, format!("it has more than {} files", limits::FILES)).into());
    }
    let unfinished = folder.with_added_extension("unpacking");
    let cannot_write = |cause| Diagnostic::cannot_write(&unfinished, cause);
    let _ = fs::remove_dir_all(&unfinished);
    fs::create_dir_all(&unfinished).map_err(cannot_write)?;
    progress.start("unpacking", archive.len());
    let unpacked = (0..archive.len()).try_for_each(|index| {
        progress.advance();
        let mut entry = archive.by_index(index).map_err(|cause| refused(path, cause))?;
        let name = entry.enclosed_name().filter(|_| !entry.is_symlink());
        let name = name
            .ok_or_else(|| refused(path, format!("its entry {} is a link, or leads out of the folder", index + 1)))?;
        let target = unfinished.join(name.strip_prefix(folder.file_name().unwrap_or_default()).unwrap_or(&name));
        let size = entry.size();
        room = room.checked_sub(size).ok_or_else(|| refused(path, "it would grow far more than pictures do"))?;
        if entry.is_dir() {
            return Ok(());
        }
        let mut file = target
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| File::create(&target))
            .map_err(cannot_write)?;
        // One byte more than it claims, so that the end is read and the checksum compared.
        match io::copy(&mut entry.by_ref().take(size + 1), &mut file) {
            Ok(written) if written == size => Ok(()),
            Err(cause) if cause.raw_os_error().is_some() => Err(cannot_write(cause).into()),
            _ => Result::Err(refused(path, format!("{} is damaged", name.display())).into()),
        }
    });
    progress.finish();
    unpacked.inspect_err(|_| _ = fs::remove_dir_all(&unfinished))?;
    Ok(fs::rename(&unfinished, folder).map_err(cannot_write)?)
}
