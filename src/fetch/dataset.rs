//! A public data set: archives that each unpack to a folder of their own name.

use super::archive;
use super::http::{Client, Kind, partial};
use crate::data::Progress;
use crate::device::host;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use surefoot_core::words::{bytes, count};

/// In the data folder, and hidden, so that a data set that is half there is never trained on.
const STAGE: &str = ".download";

pub struct Archive {
    /// Without `.zip`.
    pub name: &'static str,
    pub md5: &'static str,
}

pub struct Dataset {
    pub name: &'static str,
    pub address: &'static str,
    pub archives: &'static [Archive],
    pub licence: &'static str,
    pub citation: &'static str,
}

/// The newer first.
pub const ISIC_2017_ADDRESSES: [&str; 2] =
    ["https://isic-archive.s3.amazonaws.com/challenges/2017", "https://isic-challenge-data.s3.amazonaws.com/2017"];

pub const ISIC_2017: Dataset = Dataset {
    name: "isic2017",
    address: ISIC_2017_ADDRESSES[0],
    // The small ones first, so that a fault shows early.
    archives: &[
        Archive { name: "ISIC-2017_Validation_Part1_GroundTruth", md5: "64d3e68fa2deeb8a5e89aa8dec2efd44" },
        Archive { name: "ISIC-2017_Test_v2_Part1_GroundTruth", md5: "b1742de6bd257faca3b2b21a4aa3b781" },
        Archive { name: "ISIC-2017_Training_Part1_GroundTruth", md5: "77fdbeb6fbec4139937224416b250f4c" },
        Archive { name: "ISIC-2017_Validation_Data", md5: "8d6419d942112f709894c0d82f6c9038" },
        Archive { name: "ISIC-2017_Test_v2_Data", md5: "5f6a0b5e1f2972bd1f5ea02680489f09" },
        Archive { name: "ISIC-2017_Training_Data", md5: "a14a7e622c67a358797ae59abb8a0b0c" },
    ],
    licence: "CC0, by the International Skin Imaging Collaboration",
    citation: "Codella et al., Skin Lesion Analysis Toward Melanoma Detection: A Challenge at the 2017 International \
               Symposium on Biomedical Imaging (ISBI), arXiv:1710.05006",
};

/// Where the archives are.
pub enum Source {
    Address(String),
    /// It is only read.
    Folder(PathBuf),
}

/// What is left to do, for which the disk has room as far as is known.
pub struct Fetch<'a> {
    dataset: &'a Dataset,
    source: Source,
    out: PathBuf,
    client: Client,
    /// Those that aren't unpacked yet.
    pub missing: Vec<&'a Archive>,
    /// Of those. `None` if the server doesn't say.
    pub bytes: Option<u64>,
}

fn has_files(folder: &Path) -> bool {
    folder.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

fn length(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|facts| facts.len())
}

impl<'a> Fetch<'a> {
    /// Writes nothing.
    pub fn plan(dataset: &'a Dataset, source: Source, out: &Path) -> Result<Self> {
        let is_missing =
            |archive: &&Archive| !has_files(&out.join(archive.name)) && !has_files(&out.join(STAGE).join(archive.name));
        let missing = Vec::from_iter(dataset.archives.iter().filter(is_missing));
        let client = Client::new(if let Source::Address(address) = &source { address } else { dataset.address });
        let mut fetch = Self { dataset, source, out: out.into(), client, missing, bytes: None };
        let files = Vec::from_iter(fetch.missing.iter().map(|archive| fetch.file(archive)));
        let absent = Vec::from_iter(files.iter().filter(|file| !file.is_file()));
        if matches!(fetch.source, Source::Folder(_)) && !absent.is_empty() {
            let error = Diagnostic::error(Code::NoData, format!("the folder lacks {}", count(absent.len(), "archive")));
            let error = error.files(absent.iter().map(|file| file.display()));
            return Err(error.help(format!("get them from {}/, and keep their names", dataset.address)).into());
        }
        let size = |(archive, file): (&&Archive, &PathBuf)| {
            length(file).or_else(|| fetch.client.size(&fetch.address(archive)?))
        };
        let Some(sizes) = fetch.missing.iter().zip(&files).map(size).collect::<Option<Vec<_>>>() else {
            return Ok(fetch);
        };
        let total = sizes.iter().fold(0_u64, |total, &size| total.saturating_add(size));
        // Each archive that is downloaded stands beside its contents for a while.
        let beside = sizes.iter().zip(&files).filter(|(_, file)| !file.exists());
        let beside = beside.map(|(size, file)| size.saturating_sub(length(&partial(file)).unwrap_or(0))).max();
        let needed = total.saturating_add(beside.unwrap_or(0));
        if let Some(free) = host::disk(out).filter(|&free| free < needed) {
            let cause = format!("the data needs about {}, and the disk has {} free", bytes(needed), bytes(free));
            return Err(Diagnostic::cannot_write(out, cause).help("`--out DIR` puts it on another disk").into());
        }
        fetch.bytes = Some(total);
        Ok(fetch)
    }

    fn file(&self, archive: &Archive) -> PathBuf {
        let folder = if let Source::Folder(folder) = &self.source { folder.clone() } else { self.out.join(STAGE) };
        folder.join(format!("{}.zip", archive.name))
    }

    fn address(&self, archive: &Archive) -> Option<String> {
        let Source::Address(address) = &self.source else { return None };
        Some(format!("{}/{}.zip", address.trim_end_matches('/'), archive.name))
    }

    /// A wrong checksum is an error or, if it is to be `ignored`, one of the warnings that this returns.
    pub fn run(&self, ignored: bool, progress: &dyn Progress) -> Result<Diagnostics> {
        let stage = self.out.join(STAGE);
        if self.missing.is_empty() && !stage.exists() {
            return Ok(Diagnostics::default());
        }
        let cannot_write = |cause| Diagnostic::cannot_write(&stage, cause);
        let lock = fs::create_dir_all(&stage).and_then(|()| File::create(stage.join("lock"))).map_err(cannot_write)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let error = Diagnostic::error(Code::RunInUse, "another process is downloading to this folder");
            return Err(error.file(self.out.display()).help("let it finish").into());
        }
        let mut warnings = Diagnostics::default();
        for archive in &self.missing {
            let file = self.file(archive);
            let address = self.address(archive);
            if let Some(address) = address.as_ref().filter(|_| !file.exists()) {
                self.client.download(address, &file, Kind::ZIP, progress).map_err(|Diagnostics(errors)| {
                    let other = "`--from` takes a mirror's address, or a folder that holds the archives";
                    Diagnostics(errors.into_iter().map(|error| error.help(other)).collect())
                })?;
            }
            warnings.extend(verify(archive, &file, ignored, progress)?);
            archive::unpack(&file, &stage.join(archive.name), progress)?;
            if address.is_some() {
                fs::remove_file(&file).map_err(cannot_write)?;
            }
        }
        for Archive { name, .. } in
            self.dataset.archives.iter().filter(|archive| !has_files(&self.out.join(archive.name)))
        {
            fs::rename(stage.join(name), self.out.join(name)).map_err(cannot_write)?;
        }
        drop(lock);
        // Whatever else is in it, this didn't put there.
        let _ = fs::remove_file(stage.join("lock")).and_then(|()| fs::remove_dir(&stage));
        Ok(warnings)
    }
}

fn verify(archive: &Archive, file: &Path, ignored: bool, progress: &dyn Progress) -> Result<Option<Diagnostic>> {
    let found = archive::md5(file, progress).map_err(|cause| archive::refused(file, cause))?;
    let message = "an archive has another checksum than the recorded one";
    let sums = format!("its MD5 is {found}, not {}", archive.md5);
    match (found == archive.md5, ignored) {
        (true, _) => Ok(None),
        (false, true) => {
            Ok(Some(Diagnostic::warning(Code::BadArchive, message).file(format!("{}.zip", archive.name)).note(sums)))
        }
        (false, false) => Err(Diagnostic::error(Code::BadArchive, message)
            .file(file.display())
            .note(sums)
            .note("the file is kept: it may be damaged, or its publisher may have changed it")
            .help("delete it, and get it again")
            .help("or, if you trust where it came from, pass `--ignore-checksums`")
            .into()),
    }
}
