//! splits/: which samples a run had, and how they are recognised later.

use super::{DIGESTS, IMAGE_DIGESTS, RunFolder, SPLITS};
use crate::data::{CheckedDataset, Sample, Split};
use crate::diagnostic::{Code, Diagnostic, Result};
use std::collections::{BTreeMap, HashMap, HashSet};
use surefoot_core::words::{self, printable};

pub(super) fn list_of(split: Split) -> String {
    format!("{SPLITS}/{split}.txt")
}

/// `split name` to a digest.
fn digests_by(data: &CheckedDataset, digest: fn(&Sample) -> u64) -> BTreeMap<String, String> {
    let line = |sample: &Sample| {
        Some((format!("{} {}", sample.pair.split?, printable(&sample.pair.name)), format!("{:016x}", digest(sample))))
    };
    data.samples.iter().filter_map(line).collect()
}

fn image_digest(sample: &Sample) -> u64 {
    sample.facts.image.digest
}

impl RunFolder {
    pub(super) fn record_samples(&self, data: &CheckedDataset) -> Result<()> {
        for split in Split::ALL {
            let names = data.split(split).map(|sample| printable(&sample.pair.name) + "\n");
            self.write(&list_of(split), String::from_iter(names))?;
        }
        for (file, digest) in [(IMAGE_DIGESTS, image_digest as fn(&Sample) -> u64), (DIGESTS, Sample::digest)] {
            let lines = digests_by(data, digest).into_iter().map(|(sample, digest)| format!("{digest} {sample}\n"));
            self.write(file, String::from_iter(lines))?;
        }
        Ok(())
    }

    /// As [`printable`] spells them.
    pub(crate) fn names(&self, split: Split) -> Result<Vec<String>> {
        Ok(self.read(&list_of(split))?.lines().map(Into::into).collect())
    }

    /// Each name in the split, with its digest in `file`.
    fn stored_digests(&self, file: &str, split: Split) -> Result<HashMap<String, u64>> {
        let of_line = |line: &str| {
            let (digest, sample) = line.split_once(' ')?;
            let name = sample.strip_prefix(split.name())?.strip_prefix(' ')?;
            Some((name.to_owned(), u64::from_str_radix(digest, 16).ok()?))
        };
        Ok(self.read(file)?.lines().filter_map(of_line).collect())
    }

    pub(crate) fn image_digests(&self, split: Split) -> Option<HashSet<u64>> {
        Some(self.stored_digests(IMAGE_DIGESTS, split).ok()?.into_values().collect())
    }

    /// Those of `samples` whose image the run trained on, under any name and with any mask. A run of 0.1 knows only image
    /// and mask together.
    pub(crate) fn trained_on<'a>(&self, samples: &[&'a Sample]) -> Result<Vec<&'a Sample>> {
        let Some(images) = self.image_digests(Split::Train) else { return self.had_in(Split::Train, samples) };
        Ok(samples.iter().copied().filter(|sample| images.contains(&image_digest(sample))).collect())
    }

    /// The files of those of `samples` that aren't as they were in the run's split, each with what has changed.
    pub(crate) fn changed(&self, split: Split, samples: &[&Sample]) -> Result<Vec<(String, &'static str)>> {
        let pairs = self.stored_digests(DIGESTS, split)?;
        let images = self.stored_digests(IMAGE_DIGESTS, split).unwrap_or_default();
        let change = |sample: &&Sample| {
            let name = printable(&sample.pair.name);
            match images.get(&name) {
                _ if pairs.get(&name) == Some(&sample.digest()) => None,
                Some(&before) if before == image_digest(sample) => Some((sample.pair.mask.to_string(), "another mask")),
                Some(_) => Some((sample.pair.image.to_string(), "another image")),
                None => Some((sample.pair.mask.to_string(), "another mask, or its image is another")),
            }
        };
        Ok(samples.iter().filter_map(change).collect())
    }

    /// The samples that the run had in the split, whatever a split would be today.
    pub fn samples<'a>(&self, split: Split, data: &'a CheckedDataset) -> Result<Vec<&'a Sample>> {
        let by_name: HashMap<_, _> =
            data.samples.iter().map(|sample| (words::printable(&sample.pair.name), sample)).collect();
        let names = self.read(&list_of(split))?;
        let gone: Vec<_> = names.lines().filter(|&name| !by_name.contains_key(name)).collect();
        if names.is_empty() {
            let error = Diagnostic::error(Code::EmptySplit, format!("this run has no {split} split"))
                .file(self.path().display());
            Err(error
                .help(format!("train with `data.{split}_fraction` above 0, or with a {split} folder or list"))
                .into())
        } else if !gone.is_empty() {
            let error = Diagnostic::error(
                Code::Changed,
                format!("the data lacks {} of the run's {split} split", words::count(gone.len(), "sample")),
            );
            Err(error.files(gone).help("restore them, or pass `--data DIR` if the run's data has moved").into())
        } else {
            Ok(names.lines().map(|name| by_name[name]).collect())
        }
    }

    /// Of every sample's name, split, pixels and labels.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(self.read(DIGESTS)?.as_bytes())))
    }

    /// Those of `samples` that the run had in `split`, under any name.
    pub fn had_in<'a>(&self, split: Split, samples: &[&'a Sample]) -> Result<Vec<&'a Sample>> {
        let digests = HashSet::<_>::from_iter(self.stored_digests(DIGESTS, split)?.into_values());
        Ok(samples.iter().copied().filter(|sample| digests.contains(&sample.digest())).collect())
    }

    /// Whether `data` holds the run's split, under the same names and unchanged.
    pub fn is_of(&self, split: Split, data: &CheckedDataset) -> bool {
        self.samples(split, data)
            .is_ok_and(|samples| self.had_in(split, &samples).is_ok_and(|had| had.len() == samples.len()))
    }

    /// Fails, naming the samples, unless `data` is what the run began with.
    pub(crate) fn check_same_data(&self, data: &CheckedDataset) -> Result<()> {
        let text = self.read(DIGESTS)?;
        let now = digests_by(data, Sample::digest);
        let before: BTreeMap<_, _> =
            text.lines().filter_map(|line| line.split_once(' ')).map(|(digest, sample)| (sample, digest)).collect();
        let gone =
            before.keys().filter(|sample| !now.contains_key(**sample)).map(|sample| (*sample, "is no longer in"));
        let others = now.iter().filter_map(|(sample, digest)| match before.get(sample.as_str()) {
            None => Some((sample.as_str(), "is new in")),
            Some(before) => (before != digest).then_some((sample, "has a changed image or mask, in")),
        });
        let findings: Vec<_> = others
            .chain(gone)
            .filter_map(|(sample, change)| {
                sample.split_once(' ').map(|(split, name)| (name, format!("{change} {split}")))
            })
            .collect();
        if findings.is_empty() {
            return Ok(());
        }
        let error = Diagnostic::error(Code::Changed, "the data has changed since this run began").findings(findings);
        Err(error.help("restore it, or start a new run with `--out DIR` or `--overwrite`").into())
    }
}
