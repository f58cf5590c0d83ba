//! A split's samples at the training size, in one memory-mapped cache file, so that epochs decode nothing.

use super::check::CheckedDataset;
use super::decode::Values;
use super::labels::LabelMap;
use super::pair::Split;
use super::preprocess::{Framing, Normalisation};
use super::survey::{Depth, Sample};
use super::{Progress, stamp};
use crate::config::Size;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use memmap2::Mmap;
use rayon::prelude::*;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Records of an image and its labels, then each channel's count, sum and sum of squares.
pub struct Store {
    bytes: Mmap,
    record: Record,
    names: Vec<String>,
}

#[derive(Clone, Copy, Hash)]
struct Record {
    framing: Framing,
    floats: bool,
}

impl Record {
    fn image_bytes(self) -> usize {
        self.framing.size.pixels() * self.framing.channels * if self.floats { size_of::<f32>() } else { 1 }
    }

    /// Whole multiples of 8 keep the floats aligned.
    fn bytes(self) -> usize {
        (self.image_bytes() + self.framing.size.pixels()).next_multiple_of(8)
    }
}

pub(super) fn cannot_cache(cache: &Path, cause: io::Error) -> Diagnostic {
    Diagnostic::cannot_write(cache, cause).help("the environment variable SUREFOOT_CACHE moves the cache")
}

fn changed(file: impl std::fmt::Display) -> Diagnostics {
    let error = Diagnostic::error(Code::Changed, "a file is no longer as it was checked").file(file);
    error.help("let whatever is writing the data finish, then run the command again").into()
}

impl CheckedDataset {
    pub fn framing(&self) -> Framing {
        Framing { size: self.reading().size, channels: self.reading().channels, rescale: self.plan.data.rescale }
    }

    /// Decodes a sample's image. It must be the one that was checked.
    pub fn load_image(&self, sample: &Sample, framing: Framing) -> Result<Values> {
        let image = self.decoder().image(&sample.pair).ok().filter(|image| image.digest() == sample.facts.image.digest);
        image.and_then(|image| framing.apply(&image)).ok_or_else(|| changed(&sample.pair.image))
    }

    /// Decodes a sample's mask. It must be the one that was checked.
    pub fn load_labels(&self, sample: &Sample, map: &LabelMap, size: Size) -> Result<Vec<u8>> {
        let mask = self.decoder().mask(&sample.pair.mask, sample.facts.image.size).ok();
        let labels = mask.filter(|mask| mask.digest() == sample.facts.mask.digest).and_then(|mask| {
            Some(mask.to_labels(size, &mask.values.iter().map(|value| map.label(value)).collect::<Option<Vec<_>>>()?))
        });
        labels.ok_or_else(|| changed(&sample.pair.mask))
    }
}

impl Store {
    /// Opens the split's cache file, first building it if the samples or settings have changed.
    pub fn open(data: &CheckedDataset, split: Split, progress: &dyn Progress) -> Result<Self> {
        let samples: Vec<_> = data.split(split).collect();
        let framing = data.framing();
        let floats = framing.rescale || samples.iter().any(|sample| sample.facts.image.depth != Depth::Eight);
        let record = Record { framing, floats };
        let contents: Vec<_> =
            samples.iter().map(|sample| (sample.facts.image.digest, sample.facts.mask.digest)).collect();
        let cache = data.decoder().scratch;
        let purpose = (data.root.canonicalize().ok(), split, framing.size);
        let entry = stamp::Entry::new(cache, "samples", purpose, (contents, record, data.reading().labels.settings()));
        let len = samples.len() * record.bytes() + framing.channels * size_of::<[f64; 3]>();

        let open = || {
            let _lock = entry.lock()?;
            if !fs::metadata(&entry.path).is_ok_and(|metadata| metadata.len() == len as u64) {
                progress.start(&format!("resizing {split}"), samples.len());
                let built = entry.replace(|file| build(file, data, &samples, record, progress));
                progress.finish();
                built?;
            }
            // SAFETY: a cache file is never changed once it has its name; it is only ever replaced or unlinked.
            unsafe { Mmap::map(&File::open(&entry.path)?) }
        };
        let bytes = open().map_err(|error: io::Error| {
            error.downcast::<Diagnostics>().unwrap_or_else(|cause| cannot_cache(cache, cause).into())
        })?;
        Ok(Self { bytes, record, names: samples.iter().map(|sample| sample.pair.image.to_string()).collect() })
    }

    /// The samples' images, as messages name them.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn framing(&self) -> Framing {
        self.record.framing
    }

    pub fn normalisation(&self) -> Normalisation {
        Normalisation::from_sums(bytemuck::cast_slice(&self.bytes[self.names.len() * self.record.bytes()..]))
    }

    /// Copies a sample out. Pixel `i` comes from pixel `sources[i]`.
    pub(super) fn gather(&self, sample: usize, sources: &[u32], image: &mut [f32], labels: &mut [u8]) {
        fn pixels<T: Copy + Into<f32>>(stored: &[T], sources: &[u32], image: &mut [f32]) {
            let channels = image.len() / sources.len();
            for (pixel, &source) in image.chunks_exact_mut(channels).zip(sources) {
                pixel.iter_mut().zip(&stored[source as usize * channels..]).for_each(|(to, &from)| *to = from.into());
            }
        }
        let (stored, stored_labels) = self.bytes[sample * self.record.bytes()..].split_at(self.record.image_bytes());
        if self.record.floats {
            pixels::<f32>(bytemuck::cast_slice(stored), sources, image)
        } else {
            pixels(stored, sources, image)
        }
        labels.iter_mut().zip(sources).for_each(|(label, &source)| *label = stored_labels[source as usize]);
    }
}

fn build(
    file: &mut File,
    data: &CheckedDataset,
    samples: &[&Sample],
    record: Record,
    progress: &dyn Progress,
) -> io::Result<()> {
    let Framing { size, channels, .. } = record.framing;
    let encode = |sample: &&Sample| {
        let image = data.load_image(sample, record.framing)?;
        let values: Vec<_> = (0..size.pixels() * channels).map(|index| image.get(index)).collect();
        let sums = (0..channels).map(|channel| {
            let values = values[channel..].iter().step_by(channels).copied().map(f64::from);
            values.fold([0.0; 3], |[count, sum, squares], value| [count + 1.0, sum + value, squares + value * value])
        });
        let mut bytes = if record.floats { bytemuck::cast_slice(&values) } else { image.bytes() }.to_vec();
        bytes.extend(data.load_labels(sample, &data.reading().labels, size)?);
        bytes.resize(record.bytes(), 0);
        progress.advance();
        Ok((bytes, sums.collect::<Vec<_>>()))
    };
    let mut totals = vec![[0.0; 3]; channels];
    // A few at a time, so that memory doesn't grow with the data set.
    for chunk in samples.chunks(8 * rayon::current_num_threads()) {
        for (bytes, sums) in chunk.par_iter().map(encode).collect::<Result<Vec<_>>>().map_err(io::Error::other)? {
            file.write_all(&bytes)?;
            totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()).for_each(|(total, sum)| *total += sum);
        }
    }
    file.write_all(bytemuck::cast_slice(&totals))
}
