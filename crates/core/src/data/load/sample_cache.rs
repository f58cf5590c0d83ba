//! A split's samples as the model takes them, in one memory-mapped cache file, so that epochs decode nothing.

use super::preprocess::{Normalisation, Preprocess};
use crate::config::Size;
use crate::data::audit::check::CheckedDataset;
use crate::data::labels::{IGNORE, LabelMap};
use crate::data::read::image::Image;
use crate::data::read::pair::Split;
use crate::data::read::raster::Values;
use crate::data::read::survey::{Depth, Sample};
use crate::data::{Progress, stamp};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use memmap2::Mmap;
use rayon::prelude::*;
use std::fs::{self, File};
use std::io::{self, Write};

/// How many of its objects' pixels a record lists, for patches to be placed on.
const FOREGROUND_LOCATIONS: usize = 1024;

/// A record for each sample, then each channel's count, sum and sum of squares.
pub struct SampleCache {
    bytes: Mmap,
    record: Record,
    names: Vec<String>,
    sizes: Vec<Size>,
    /// Where each record starts, and where the last one ends.
    starts: Vec<usize>,
}

/// Spots if the model takes patches, the image, and its labels.
#[derive(Clone, Copy, Hash)]
struct Record {
    framing: Preprocess,
    floats: bool,
}

impl Record {
    fn lengths(self, size: Size) -> [usize; 3] {
        let image = size.pixels() * self.framing.channels * if self.floats { size_of::<f32>() } else { 1 };
        [if self.framing.tiled { size_of::<[u32; FOREGROUND_LOCATIONS]>() } else { 0 }, image, size.pixels()]
    }

    /// Whole multiples of 8 keep the floats aligned.
    fn bytes(self, size: Size) -> usize {
        self.lengths(size).iter().sum::<usize>().next_multiple_of(8)
    }
}

fn changed(file: impl std::fmt::Display) -> Diagnostics {
    let error = Diagnostic::error(Code::Changed, "a file is no longer as it was checked").file(file);
    error.help("let whatever is writing the data finish, then run the command again").into()
}

impl CheckedDataset {
    pub fn framing(&self) -> Preprocess {
        Preprocess {
            size: self.reading().size,
            channels: self.reading().channels,
            rescale: self.plan.data.rescale,
            tiled: self.plan.data.patch.is_some(),
        }
    }

    /// Decodes a sample's image. It must be the one that was checked.
    pub fn load_image(&self, sample: &Sample) -> Result<Image> {
        let image = self.decoder().image(&sample.pair).ok().filter(|image| image.digest() == sample.facts.image.digest);
        image.ok_or_else(|| changed(&sample.pair.image))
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

impl SampleCache {
    /// Opens the split's cache file, first building it if the samples or settings have changed.
    pub fn open(data: &CheckedDataset, split: Split, progress: &dyn Progress) -> Result<Self> {
        let samples: Vec<_> = data.split(split).collect();
        let framing = data.framing();
        let floats = framing.rescale || samples.iter().any(|sample| sample.facts.image.depth != Depth::Eight);
        let record = Record { framing, floats };
        let contents: Vec<_> =
            samples.iter().map(|sample| (sample.facts.image.digest, sample.facts.mask.digest)).collect();
        let cache = data.decoder().scratch;
        // Each set of samples has an entry of its own, so that no fold removes a file that another is reading.
        let names = Vec::from_iter(samples.iter().map(|sample| &sample.pair.name));
        let purpose = (data.root.canonicalize().ok(), names, framing);
        let entry = stamp::Entry::new(cache, "samples", purpose, (contents, record, data.reading().labels.settings()));
        let sizes = Vec::from_iter(samples.iter().map(|sample| framing.size_for(sample.facts.image.size)));
        let mut starts = vec![0];
        sizes.iter().for_each(|&size| starts.push(starts[starts.len() - 1] + record.bytes(size)));
        let len = starts[samples.len()] + framing.channels * size_of::<[f64; 3]>();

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
            error.downcast::<Diagnostics>().unwrap_or_else(|cause| stamp::cannot_cache(cache, cause).into())
        })?;
        Ok(Self {
            bytes,
            record,
            sizes,
            starts,
            names: samples.iter().map(|sample| sample.pair.image.to_string()).collect(),
        })
    }

    /// The samples' images, as messages name them.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn framing(&self) -> Preprocess {
        self.record.framing
    }

    pub(crate) fn has_bytes(&self) -> bool {
        !self.record.floats
    }

    pub fn normalisation(&self) -> Normalisation {
        Normalisation::from_sums(bytemuck::cast_slice(&self.bytes[self.starts[self.names.len()]..]))
    }

    pub fn size(&self, sample: usize) -> Size {
        self.sizes[sample]
    }

    fn part(&self, sample: usize, nth: usize) -> &[u8] {
        let lengths = self.record.lengths(self.sizes[sample]);
        &self.bytes[self.starts[sample] + lengths[..nth].iter().sum::<usize>()..][..lengths[nth]]
    }

    /// Pixels of the sample's objects, each class as often as any other. Empty if it has none.
    pub(crate) fn foreground_locations(&self, sample: usize) -> &[u32] {
        Some(bytemuck::cast_slice(self.part(sample, 0)))
            .filter(|foreground_locations| !foreground_locations.starts_with(&[u32::MAX]))
            .unwrap_or(&[])
    }

    pub fn image(&self, sample: usize) -> Image {
        let bytes = self.image_bytes(sample);
        let values =
            if self.record.floats { Values::F32(bytemuck::cast_slice(bytes).into()) } else { Values::U8(bytes.into()) };
        Image {
            size: self.sizes[sample],
            channels: self.record.framing.channels,
            values,
            had_alpha: false,
            orientation: 1,
        }
    }

    pub(crate) fn image_bytes(&self, sample: usize) -> &[u8] {
        self.part(sample, 1)
    }

    pub fn labels(&self, sample: usize) -> &[u8] {
        self.part(sample, 2)
    }

    /// The image's pixels at `sources`.
    pub(crate) fn gather(&self, sample: usize, sources: &[u32]) -> Values {
        fn pixels<T: bytemuck::Pod>(stored: &[T], channels: usize, sources: &[u32]) -> Vec<T> {
            fn of<P: bytemuck::Pod, T: bytemuck::Pod>(stored: &[T], sources: &[u32]) -> Vec<T> {
                let pixels: &[P] = bytemuck::cast_slice(stored);
                bytemuck::cast_vec(sources.iter().map(|&source| pixels[source as usize]).collect::<Vec<P>>())
            }
            match channels {
                1 => of::<T, T>(stored, sources),
                3 => of::<[T; 3], T>(stored, sources),
                _ => sources
                    .iter()
                    .flat_map(|&source| &stored[source as usize * channels..][..channels])
                    .copied()
                    .collect(),
            }
        }
        let (stored, channels) = (self.image_bytes(sample), self.record.framing.channels);
        match self.record.floats {
            true => Values::F32(pixels(bytemuck::cast_slice(stored), channels, sources)),
            false => Values::U8(pixels(stored, channels, sources)),
        }
    }
}

/// Spread evenly over each class's pixels, the classes taking turns. `u32::MAX` if there is only background.
fn foreground_locations(labels: &[u8]) -> Vec<u32> {
    let mut counts = [0_usize; 256];
    labels.iter().for_each(|&label| counts[usize::from(label)] += 1);
    let classes = Vec::from_iter((1..usize::from(IGNORE)).filter(|&class| counts[class] > 0));
    let (mut found, mut seen) = (vec![Vec::new(); 256], [0_usize; 256]);
    for (pixel, class) in labels.iter().map(|&label| usize::from(label)).enumerate() {
        if seen[class] * FOREGROUND_LOCATIONS >= found[class].len() * counts[class] {
            found[class].push(pixel as u32);
        }
        seen[class] += 1;
    }
    let spot = |nth: usize| {
        let own = &found[*classes.get(nth % classes.len().max(1))?];
        Some(own[nth * own.len() / FOREGROUND_LOCATIONS])
    };
    (0..FOREGROUND_LOCATIONS).map(|nth| spot(nth).unwrap_or(u32::MAX)).collect()
}

fn build(
    file: &mut File,
    data: &CheckedDataset,
    samples: &[&Sample],
    record: Record,
    progress: &dyn Progress,
) -> io::Result<()> {
    let channels = record.framing.channels;
    let encode = |sample: &&Sample| {
        let Image { size, values, .. } =
            record.framing.compactly(data.load_image(sample)?).ok_or_else(|| changed(&sample.pair.image))?;
        let values = if record.floats { Values::F32(values.into_floats()) } else { values };
        let sums = (0..channels).map(|channel| {
            let values = (0..size.pixels()).map(|pixel| f64::from(values.get(pixel * channels + channel)));
            values.fold([0.0; 3], |[count, sum, squares], value| [count + 1.0, sum + value, squares + value * value])
        });
        let labels = data.load_labels(sample, &data.reading().labels, size)?;
        let foreground_locations = if record.framing.tiled { foreground_locations(&labels) } else { vec![] };
        let mut bytes = [bytemuck::cast_slice(&foreground_locations), values.bytes(), &labels].concat();
        bytes.resize(record.bytes(size), 0);
        progress.advance();
        Ok((bytes, sums.collect::<Vec<_>>()))
    };
    let mut totals = vec![[0.0; 3]; channels];
    // A few at a time, so that memory doesn't grow with the data set.
    for chunk in samples.chunks(if record.framing.tiled { 1 } else { 8 } * rayon::current_num_threads()) {
        for (bytes, sums) in chunk.par_iter().map(encode).collect::<Result<Vec<_>>>().map_err(io::Error::other)? {
            file.write_all(&bytes)?;
            totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()).for_each(|(total, sum)| *total += sum);
        }
    }
    file.write_all(bytemuck::cast_slice(&totals))
}
