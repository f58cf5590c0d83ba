//! Reading text as people save it, and writing files that are whole or absent.

use crate::diagnostic::{Code, Diagnostic, Result};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Opens a regular file. Opening a pipe or a device could wait for ever.
pub fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

/// Reads text in the encoding that its byte-order mark names or its bytes suggest. Lines end in `\n` in the result.
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    let mut file = open(path)?;
    let len = file.metadata()?.len();
    if len > most_bytes {
        return Err(io::Error::other(format!("it has {len} bytes, and the limit is {} MiB", most_bytes >> 20)));
    }
    let mut bytes = Vec::new();
    io::Read::read_to_end(&mut file, &mut bytes)?;
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[..bytes.len().min(1 << 20)], bytes.len() <= 1 << 20);
    let (text, _, is_malformed) = detector.guess(None, Utf8Detection::Allow).decode(&bytes);
    if is_malformed || text.starts_with('\0') || text.get(1..2) == Some("\0") {
        return Err(io::Error::other("its text encoding isn't recognised; save it as UTF-8"));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}

/// Writes beside `path`, syncs, then renames, so that a reader never sees half a file.
pub fn write_with<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
    let result = write_quickly(path, |file| write(file).and_then(|result| file.sync_all().map(|()| result)))?;
    // Makes the rename last through a power cut, where a folder can be synced.
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
    Ok(result)
}

/// A CSV file. Users' text must have been through [`crate::words::cell`].
pub fn write_csv(path: &Path, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    write(path, csv_bytes(rows))
}

/// As [`write_csv`] writes them.
pub fn csv_bytes(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).expect("memory takes any row");
    }
    writer.into_inner().expect("memory takes any row")
}

/// Of a file's bytes, to tell whether they have changed.
pub fn checksum(mut file: impl io::Read) -> io::Result<u64> {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    let mut piece = vec![0; 1 << 16];
    loop {
        match file.read(&mut piece)? {
            0 => return Ok(hasher.digest()),
            len => hasher.update(&piece[..len]),
        }
    }
}

/// As [`write_with`], but not synced, which would take longer than making one of many small files again.
pub fn write_quickly<T>(path: &Path, write: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    let create = |path: &Path| File::create_new(path);
    let mut partial = tempfile::Builder::new().prefix(PARTIAL).make_in(folder, create)?;
    let result = write(partial.as_file_mut())?;
    partial.persist(path)?;
    Ok(result)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// How the name of a file that is still being written begins.
pub const PARTIAL: &str = ".partial-";

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    write_with(path, |file| file.write_all(bytes.as_ref()))
}

/// Whether `mark` stands in the file's first KiB, which reaches past a PNG's palette.
pub fn starts_with_mark(path: &Path, mark: &str) -> bool {
    let mut start = Vec::new();
    let read = open(path).and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, 1024), &mut start));
    read.is_ok() && start.windows(mark.len()).any(|bytes| bytes == mark.as_bytes())
}

/// Fails unless `path` has the ending, so that a slip of the hand can't replace another kind of file.
pub fn check_ending(path: &Path, ending: &str) -> Result<()> {
    if path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending)) {
        return Ok(());
    }
    let error = Diagnostic::error(Code::Usage, format!("the file to write must end in .{ending}")).file(path.display());
    Err(error.help(format!("name a file such as {}", path.with_extension(ending).display())).into())
}

/// Fails if `path` holds a file without the `mark` that Surefoot gives its own.
pub fn check_own(path: &Path, ending: &str, mark: &str) -> Result<()> {
    check_ending(path, ending)?;
    if !path.exists() || starts_with_mark(path, mark) {
        return Ok(());
    }
    let error = Diagnostic::error(Code::OutputExists, "this file exists, and Surefoot didn't write it");
    Err(error.file(path.display()).help(format!("name another with `--out FILE.{ending}`")).into())
}
