//! Decodes every pair once and keeps a few facts about it. All later checks look only at the facts.

use super::edges::Edges;
use super::fault::FileFault;
use super::fingerprint::{Fingerprint, POSES};
use super::image::Image;
use super::markers::{self, Dropped};
use super::mask::{Doubts, Encoding, Mask, Tally};
use super::pair::{MaskSource, Pair};
use super::place::Place;
use super::raster::Values;
use super::regions::Region;
use super::sections::Sections;
use super::{Decoded, Decoder};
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
    pub dropped: Dropped,
    /// A value that seems to mean "no data".
    pub marker: Option<f32>,
    /// Of the first, the middle and the last channel.
    pub means: [f32; 3],
    pub deviation: f32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MaskFacts {
    pub size: Size,
    pub encoding: Encoding,
    pub lossy: bool,
    pub orientation: u8,
    pub doubts: Doubts,
    pub tallies: Vec<Tally>,
    /// The values of pixels where categories overlap.
    pub joined: Vec<MaskValue>,
    pub digest: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Facts {
    pub image: ImageFacts,
    pub mask: MaskFacts,
    /// [`Edges::fit_by_pose`]
    pub fit: Option<[f32; POSES]>,
    /// Kept for a few runs of neighbouring pairs, which stand for the set.
    pub edges: Option<Edges>,
    pub regions: Vec<Region>,
    pub place: Place,
    /// A map's pixels that hold no data, or that its mask doesn't reach.
    pub unscored: u64,
    /// Of a volume's labelled voxels: the values that 0.5% are below, and above.
    pub foreground: Option<[f32; 2]>,
}

/// A pair that could be read.
#[derive(Clone, Debug)]
pub struct Sample {
    pub pair: Pair,
    pub facts: Arc<Facts>,
}

impl Sample {
    /// Of its pixels, its mask's values and, for a volume, its grid.
    pub fn digest(&self) -> u64 {
        self.facts.image.digest ^ self.facts.mask.digest.rotate_left(1) ^ self.grid_digest()
    }

    /// Of all that resampling depends on. 0 for a picture.
    pub(crate) fn grid_digest(&self) -> u64 {
        self.facts.place.volume().map_or(0, |grid| {
            let planes = (grid.shape[0] as u64).to_le_bytes();
            stamp::lasting_digest(grid.size(), [&planes, bytemuck::cast_slice(&grid.steps)])
        })
    }
}

impl ImageFacts {
    fn new(&Decoded { ref image, dropped, place, .. }: &Decoded) -> Self {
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
        let flat = 10 * even > 8 * probes.clone().count();
        let sections = place.volume().map(|grid| Sections::new(&grid, |_| false, 96).image(image));
        let fingerprint = Fingerprint::new(sections.as_ref().unwrap_or(image));
        let range = image.range();
        let of_channel =
            |channel| probes.clone().map(move |pixel| f64::from(image.values.get(pixel * channels + channel)));
        let count = probes.clone().count().max(1) as f64;
        let means = [0, channels / 2, channels - 1].map(|channel| of_channel(channel).sum::<f64>() / count);
        let variance = of_channel(channels / 2).map(|value| (value - means[1]).powi(2)).sum::<f64>() / count;
        Self {
            dropped,
            marker: markers::likely_no_data(&image.values, range),
            means: means.map(|mean| mean as f32),
            deviation: variance.sqrt() as f32,
            size,
            channels,
            depth,
            had_alpha,
            orientation,
            range,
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
    pub fn new(mask: &Mask) -> Self {
        let Mask { size, encoding, lossy, orientation, doubts, .. } = *mask;
        let joined = mask.values.iter().filter(|value| value.parts().len() > 1).cloned().collect();
        Self { size, encoding, lossy, orientation, doubts, joined, tallies: mask.tallies(), digest: mask.digest() }
    }

    /// Whether its values change from pixel to pixel, all over, as no labels do.
    pub fn is_photograph(&self) -> bool {
        let pixels = self.size.pixels() as u64;
        let outline: u64 = self.tallies.iter().map(|tally| tally.extent.outline()).sum();
        let top = self.tallies.last().and_then(|tally| tally.value.number()).unwrap_or(255.0);
        // Noise stays near the few values that the labels have.
        let is_near_an_end =
            |tally: &&Tally| tally.value.number().is_some_and(|level| !(0.08 * top..0.92 * top).contains(&level));
        let at_ends: u64 = self.tallies.iter().filter(is_near_an_end).map(|tally| tally.extent.pixels).sum();
        let commonest = self.tallies.iter().map(|tally| tally.extent.pixels).max().unwrap_or(0);
        let is_spread = 2 * at_ends < pixels && (4 * commonest < pixels || self.encoding == Encoding::Colour);
        self.tallies.len() > if self.lossy { 12 } else { 32 } && is_spread && 3 * outline > pixels
    }

    pub fn holds(&self, value: &MaskValue) -> bool {
        self.tallies.binary_search_by(|tally| tally.value.cmp(value)).is_ok()
    }
}

/// Sees each image that had to be decoded.
pub type OnDecoded<'a> = &'a (dyn Fn(&Pair, &Image, &ImageFacts) + Sync);

fn read(pair: &Pair, decoder: Decoder, keeps_edges: bool, on_decoded: OnDecoded) -> Result<Arc<Facts>, Vec<FileFault>> {
    let decoded = decoder.decode(pair);
    let (size, place) =
        decoded.as_ref().map_or((Size { height: 1, width: 1 }, Place::Nowhere), |own| (own.image.size, own.place));
    let (decoded, mask) = match (decoded, decoder.mask(&pair.mask, size, &place)) {
        (Ok(decoded), Ok(mask)) => (decoded, mask),
        // Without the image's size and place, shapes can't be judged.
        (Err(fault), Err(_))
            if pair.image.is_volume() || matches!(pair.mask, MaskSource::Drawn(..) | MaskSource::GeoJson(_)) =>
        {
            return Err(vec![fault]);
        }
        (decoded, mask) => return Err(decoded.err().into_iter().chain(mask.err()).collect()),
    };
    let image = &decoded.image;
    let volume = place.volume();
    let edges = Edges::new(image, &mask, volume);
    let facts = ImageFacts::new(&decoded);
    on_decoded(pair, image, &facts);
    Ok(Arc::new(Facts {
        image: facts,
        mask: MaskFacts::new(&mask),
        fit: edges.as_ref().map(Edges::fit_by_pose),
        edges: edges.filter(|_| keeps_edges),
        regions: Region::all(image, &mask, volume),
        place,
        unscored: unscored(&decoded, &mask)
            .map_or(0, |pixels| pixels.filter(|&is_unscored| is_unscored).count() as u64),
        foreground: volume.and_then(|_| foreground(image, &mask)),
    }))
}

/// For each of a map's pixels, whether it counts in no loss and no score. `None` if all count.
pub fn unscored<'a>(decoded: &'a Decoded, mask: &'a Mask) -> Option<impl Iterator<Item = bool> + use<'a>> {
    let gaps = [&decoded.missing, &mask.unlabelled];
    let is_gap = move |pixel: usize| gaps.into_iter().flatten().any(|own| own.get(pixel) == Some(&true));
    gaps.iter().any(|own| own.is_some()).then(|| (0..mask.size.pixels()).map(is_gap))
}

fn foreground(image: &Image, mask: &Mask) -> Option<[f32; 2]> {
    let labelled = mask.spans().filter(|(.., id)| image.size == mask.size && mask.values[*id] != MaskValue::whole(0));
    let voxels = labelled.flat_map(|(y, columns, _)| columns.map(move |x| y * mask.size.width + x));
    let mut values = Vec::from_iter(voxels.map(|voxel| image.values.get(voxel * image.channels)));
    let last = values.len().checked_sub(1)?;
    Some([5, 995].map(|per_mille| *values.select_nth_unstable_by(last * per_mille / 1000, f32::total_cmp).1))
}

/// Up to so many runs of so many neighbours, evenly spread.
fn stands_for_the_set(nth: usize, pairs: usize) -> bool {
    const RUNS: usize = 24;
    const NEIGHBOURS: usize = 8;
    nth % (pairs / RUNS).max(NEIGHBOURS) < NEIGHBOURS
}

type Remembered = HashMap<u128, Arc<Facts>>;

/// The pairs that can be read, and the faults of the others. Facts about unchanged files come from the cache.
pub fn survey(
    pairs: Vec<Pair>,
    root: &Path,
    decoder: Decoder,
    progress: &dyn Progress,
    on_decoded: OnDecoded,
) -> (Vec<Sample>, Vec<FileFault>) {
    let entry = Group::new(decoder.scratch, Kind::Facts, stamp::digest(root.canonicalize().ok())).path(0);
    let remembered = recall(&entry).unwrap_or_default();
    let now = SystemTime::now();
    progress.start("checking", pairs.len());
    let count = pairs.len();
    let settings = stamp::digest(decoder.settings());
    let results: Vec<_> = (pairs.into_par_iter().with_max_len(1).enumerate())
        .map(|(nth, pair)| {
            let stamps: Option<Vec<_>> = pair.paths().map(|path| stamp::settled(path, now)).collect();
            let key =
                stamps.map(|stamps| stamp::digest((stamps, &pair.image, &pair.more_channels, &pair.mask, settings)));
            let keeps_edges = stands_for_the_set(nth, count);
            // So that what is found never depends on what was cached.
            let is_complete = |facts: &&Arc<Facts>| facts.fit.is_none() || facts.edges.is_some() == keeps_edges;
            let known = key.and_then(|key| remembered.get(&key)).filter(is_complete);
            let facts = known.cloned().map_or_else(|| read(&pair, decoder, keeps_edges, on_decoded), Ok);
            progress.advance();
            (key, facts.map(|facts| Sample { pair, facts }))
        })
        .collect();
    progress.finish();

    let known = results.iter().filter_map(|(key, sample)| Some(((*key)?, &*sample.as_ref().ok()?.facts)));
    let known: Vec<_> = known.collect();
    if known.iter().any(|(key, facts)| remembered.get(key).is_none_or(|before| !std::ptr::eq(&**before, *facts))) {
        // Without a cache the next check is only slower.
        let _ = files::write_with(&entry, |file| {
            let bytes = postcard::to_stdvec(&known).map_err(std::io::Error::other)?;
            file.write_all(&xxh3_64(&bytes).to_le_bytes())?;
            file.write_all(&bytes)
        });
        cache::trim(decoder.scratch, cache::bound());
    }
    let mut samples = Vec::new();
    let mut faults = Vec::new();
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
