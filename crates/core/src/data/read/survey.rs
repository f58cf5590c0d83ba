//! Decodes every pair once and keeps a few facts about it. All later checks look only at the facts.

use super::Decoder;
use super::fault::FileFault;
use super::fingerprint::Fingerprint;
use super::image::Image;
use super::mask::{Encoding, Mask, Tally};
use super::pair::Pair;
use super::raster::Values;
use crate::cache::{self, Group, Kind};
use crate::config::{MaskValue, Size};
use crate::data::{Progress, stamp};
use crate::files;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Depth {
    Eight,
    Sixteen,
    /// Floats, and integers that are signed or wider.
    Wide,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ImageFacts {
    pub size: Size,
    pub channels: usize,
    pub depth: Depth,
    pub had_alpha: bool,
    pub orientation: u8,
    pub range: [f32; 2],
    /// The first value that is not a usable number, with its row and column.
    pub not_finite: Option<(f32, [usize; 2])>,
    /// Made of even areas, as a mask is.
    pub flat: bool,
    pub digest: u64,
    pub fingerprint: Option<Fingerprint>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MaskFacts {
    pub size: Size,
    pub encoding: Encoding,
    pub lossy: bool,
    pub orientation: u8,
    pub tallies: Vec<Tally>,
    pub digest: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Facts {
    pub image: ImageFacts,
    pub mask: MaskFacts,
}

/// A pair that could be read.
#[derive(Clone, Debug)]
pub struct Sample {
    pub pair: Pair,
    pub facts: Arc<Facts>,
}

impl Sample {
    /// Of its pixels and its mask's values.
    pub fn digest(&self) -> u64 {
        self.facts.image.digest ^ self.facts.mask.digest.rotate_left(1)
    }
}

impl ImageFacts {
    fn new(image: &Image) -> Self {
        let Image { size, channels, had_alpha, orientation, .. } = *image;
        let (depth, not_finite) = match &image.values {
            Values::U8(_) => (Depth::Eight, None),
            Values::U16(_) => (Depth::Sixteen, None),
            Values::F32(values) => {
                let index = image.values.first_unusable();
                (
                    Depth::Wide,
                    index.map(|index| (values[index], [index / channels / size.width, index / channels % size.width])),
                )
            }
        };
        let probes = (1..size.pixels()).step_by((size.pixels() / 1024) | 1);
        let even = probes.clone().filter(|&pixel| image.pixel(pixel).eq(image.pixel(pixel - 1))).count();
        let (flat, fingerprint) = (10 * even > 8 * probes.count(), Fingerprint::new(image));
        Self {
            size,
            channels,
            depth,
            had_alpha,
            orientation,
            range: image.range(),
            not_finite,
            flat,
            digest: image.digest(),
            fingerprint,
        }
    }

    pub fn is_constant(&self) -> bool {
        self.range[0] == self.range[1]
    }
}

impl MaskFacts {
    fn new(mask: &Mask) -> Self {
        let Mask { size, encoding, lossy, orientation, .. } = *mask;
        Self { size, encoding, lossy, orientation, tallies: mask.tallies(), digest: mask.digest() }
    }

    pub fn holds(&self, value: &MaskValue) -> bool {
        self.tallies.binary_search_by(|tally| tally.value.cmp(value)).is_ok()
    }
}

fn read(pair: &Pair, decoder: Decoder) -> Result<Arc<Facts>, Vec<FileFault>> {
    let image = decoder.image(pair).map(|image| ImageFacts::new(&image));
    let size = image.as_ref().map_or(Size { height: 1, width: 1 }, |image| image.size);
    match (image, decoder.mask(&pair.mask, size)) {
        (Ok(image), Ok(mask)) => Ok(Arc::new(Facts { image, mask: MaskFacts::new(&mask) })),
        (image, mask) => Err(image.err().into_iter().chain(mask.err()).collect()),
    }
}

type Remembered = HashMap<u128, Arc<Facts>>;

/// The pairs that can be read, and the faults of the others. Facts about unchanged files come from the cache.
pub fn survey(
    pairs: Vec<Pair>,
    root: &Path,
    decoder: Decoder,
    progress: &dyn Progress,
) -> (Vec<Sample>, Vec<FileFault>) {
    let entry = Group::new(decoder.scratch, Kind::Facts, stamp::digest(root.canonicalize().ok())).path(0);
    let remembered = recall(&entry).unwrap_or_default();
    let now = SystemTime::now();
    progress.start("checking", pairs.len());
    let results: Vec<_> = (pairs.into_par_iter().with_max_len(1))
        .map(|pair| {
            let stamps: Option<Vec<_>> = pair.paths().map(|path| stamp::settled(path, now)).collect();
            let key = stamps
                .map(|stamps| stamp::digest((stamps, &pair.image, &pair.more_channels, &pair.mask, decoder.options)));
            let facts = key.and_then(|key| remembered.get(&key).cloned()).map_or_else(|| read(&pair, decoder), Ok);
            progress.advance();
            (key, facts.map(|facts| Sample { pair, facts }))
        })
        .collect();
    progress.finish();

    let known = results.iter().filter_map(|(key, sample)| Some(((*key)?, &*sample.as_ref().ok()?.facts)));
    let known: Vec<_> = known.collect();
    if known.iter().any(|(key, _)| !remembered.contains_key(key)) {
        // Without a cache the next check is only slower.
        let _ = files::write_with(&entry, |file| {
            let bytes = postcard::to_stdvec(&known).map_err(std::io::Error::other)?;
            file.write_all(&xxh3_64(&bytes).to_le_bytes())?;
            file.write_all(&bytes)
        });
        cache::trim(decoder.scratch, cache::bound());
    }
    let (mut samples, mut faults) = (Vec::new(), Vec::new());
    for (_, result) in results {
        result.map_or_else(|found| faults.extend(found), |sample| samples.push(sample));
    }
    (samples, faults)
}

fn recall(path: &Path) -> Option<Remembered> {
    let mut bytes = Vec::new();
    cache::take_into_use(path).ok()?.read_to_end(&mut bytes).ok()?;
    let (checksum, bytes) = bytes.split_first_chunk()?;
    let known: Vec<(u128, Facts)> =
        (u64::from_le_bytes(*checksum) == xxh3_64(bytes)).then(|| postcard::from_bytes(bytes).ok())??;
    Some(known.into_iter().map(|(key, facts)| (key, Arc::new(facts))).collect())
}
