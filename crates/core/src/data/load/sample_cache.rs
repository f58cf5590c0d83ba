//! A split's samples as the model takes them, in memory-mapped cache files, so that epochs decode nothing.

use super::pack::{Key, Pack, PackWriter, Slot};
use super::preprocess::{Normalisation, Preprocess, sums};
use super::staging::Staging;
use crate::cache::{self, Group, Kind};
use crate::config::{MaskValue, Size, VolumeOptions};
use crate::data::audit::check::CheckedDataset;
use crate::data::labels::{IGNORE, LabelMap, LabelSets};
use crate::data::read::fault::{Fault, FileFault};
use crate::data::read::image::Image;
use crate::data::read::mask::{Encoding, Mask};
use crate::data::read::pair::Split;
use crate::data::read::raster::Values;
use crate::data::read::survey::{Depth, Sample, unscored};
use crate::data::read::volume::Grid;
use crate::data::read::volume::resample::Resampling;
use crate::data::{Progress, stamp};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::files;
use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::time::SystemTime;

/// How many of its objects' pixels a record lists, for patches to be placed on.
const FOREGROUND_LOCATIONS: usize = 1024;

/// More are replaced by one, so that a data set that grows bit by bit doesn't hold a file open for each bit.
const MOST_PACKS: usize = 32;

pub struct SampleCache {
    packs: Vec<Pack>,
    /// Each sample's pack, and its place in that.
    places: Vec<(usize, Slot)>,
    record: Record,
    names: Vec<String>,
    sizes: Vec<Size>,
    volumes: Option<VolumeOptions>,
    /// Of each volume, as it is cached.
    grids: Vec<Option<Grid>>,
    has_object: Vec<bool>,
    /// Set if labels may overlap.
    sets: Option<LabelSets>,
}

/// Each channel's count, sum and sum of squares; foreground locations if the model takes patches; the image; its labels.
#[derive(Clone, Copy, Hash)]
struct Record {
    framing: Preprocess,
    floats: bool,
}

impl Record {
    fn lengths(self, size: Size) -> [usize; 4] {
        let image = size.pixels() * self.framing.channels * if self.floats { size_of::<f32>() } else { 1 };
        let locations = if self.framing.tiled { size_of::<[u32; FOREGROUND_LOCATIONS]>() } else { 0 };
        [self.framing.channels * size_of::<[f64; 3]>(), locations, image, size.pixels()]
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

/// A file that was sound and now can't be read has changed, unless the machine is at fault.
fn unless_machine<T>(read: std::result::Result<T, FileFault>) -> Result<Option<T>> {
    match read {
        Err((file, Fault::Machine(fault))) => Err(fault.diagnostic(&file).into()),
        read => Ok(read.ok()),
    }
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

    /// For a volume, its own grid and the model's.
    fn grids(&self, sample: &Sample) -> Option<[Grid; 2]> {
        sample.facts.place.volume().zip(self.plan.volumes()).map(|(grid, options)| [grid, grid.for_model(options)])
    }

    fn cached_size(&self, sample: &Sample) -> Size {
        self.grids(sample).map_or_else(|| self.framing().size_for(sample.facts.image.size), |[_, cached]| cached.size())
    }

    /// Decodes a sample's image. It must be the one that was checked.
    pub fn load_image(&self, sample: &Sample) -> Result<Image> {
        let image = unless_machine(self.decoder().image(&sample.pair))?;
        image.filter(|image| image.digest() == sample.facts.image.digest).ok_or_else(|| changed(&sample.pair.image))
    }

    /// Decodes a sample's mask, as the head's planes. It must be the one that was checked.
    pub fn load_labels(&self, sample: &Sample, map: &LabelMap, size: Size) -> Result<Vec<u8>> {
        if !self.plan.is_multilabel() {
            return self.load_mask(sample, size, |value| map.label(value));
        }
        let sets = LabelSets::new(std::slice::from_ref(sample), map)?;
        Ok(sets.planes(&self.load_mask(sample, size, |value| sets.byte(map, value))?))
    }

    fn load_mask(&self, sample: &Sample, size: Size, byte: impl Fn(&MaskValue) -> Option<u8>) -> Result<Vec<u8>> {
        let facts = &sample.facts;
        let mask = unless_machine(self.decoder().mask(&sample.pair.mask, facts.image.size, &facts.place))?;
        let mask = mask.filter(|mask| mask.digest() == facts.mask.digest).ok_or_else(|| changed(&sample.pair.mask))?;
        let bytes: Vec<_> =
            mask.values.iter().map(byte).collect::<Option<_>>().ok_or_else(|| changed(&sample.pair.mask))?;
        if facts.unscored == 0 {
            return Ok(mask.to_labels(size, &bytes));
        }
        let decoded =
            unless_machine(self.decoder().decode(&sample.pair))?.ok_or_else(|| changed(&sample.pair.image))?;
        let mut labels = mask.to_labels(mask.size, &bytes);
        let gaps = labels.iter_mut().zip(unscored(&decoded, &mask).into_iter().flatten());
        for (label, _) in gaps.filter(|(_, is_unscored)| *is_unscored) {
            *label = IGNORE;
        }
        let mask = Mask::from_keys(mask.size, &labels, Encoding::Grey, |label| MaskValue::whole(label.into()));
        let mask = mask.expect("a byte has few values");
        Ok(mask.to_labels(
            size,
            &Vec::from_iter(mask.values.iter().filter_map(MaskValue::as_whole).map(|label| label as u8)),
        ))
    }
}

impl SampleCache {
    /// Checks the samples that the cache has, and adds those that it lacks or that are damaged.
    pub fn open(data: &CheckedDataset, split: Split, progress: &dyn Progress) -> Result<Self> {
        let samples: Vec<_> = data.split(split).collect();
        let framing = data.framing();
        let options = data.plan.image_options();
        let floats = framing.rescale
            || options.changes_values()
            || options.volumes.is_some()
            || samples.iter().any(|sample| sample.facts.image.depth != Depth::Eight);
        let record = Record { framing, floats };
        let map = &data.reading().labels;
        let sets = data.plan.is_multilabel().then(|| LabelSets::new(&data.samples, map)).transpose()?;
        let purpose = stamp::digest((data.root.canonicalize().ok(), record, options, map.settings(), &sets));
        let group = Group::new(data.cache(), Kind::Samples, purpose);

        let open = || {
            let _lock = group.lock()?;
            let mut missing = HashSet::from_iter(samples.iter().map(|sample| key(sample)));
            let mut packs = sound_packs(&group, &mut missing);
            let new = Vec::from_iter(samples.iter().copied().filter(|sample| missing.remove(&key(sample))));
            if !new.is_empty() {
                progress.start(&format!("resizing {split}"), new.len());
                let built = build(&group, data, &new, record, sets.as_ref(), progress);
                progress.finish();
                packs.push(built?);
            }
            Ok(packs)
        };
        let packs = open().map_err(|error: io::Error| {
            error.downcast::<Diagnostics>().unwrap_or_else(|cause| cache::cannot_cache(data.cache(), cause).into())
        })?;
        let mut places = HashMap::new();
        for (nth, pack) in packs.iter().enumerate() {
            for &slot in &pack.slots {
                // The first pack that has a sample is the one in which it was checked.
                places.entry(slot.key).or_insert((nth, slot));
            }
        }
        Ok(Self {
            places: samples.iter().map(|sample| places[&key(sample)]).collect(),
            packs,
            record,
            sizes: samples.iter().map(|sample| data.cached_size(sample)).collect(),
            volumes: options.volumes,
            grids: samples.iter().map(|sample| data.grids(sample).map(|[_, cached]| cached)).collect(),
            names: samples.iter().map(|sample| sample.pair.image.to_string()).collect(),
            has_object: samples.iter().map(|sample| data.reading().has_object(sample)).collect(),
            sets,
        })
    }

    /// Fails if something has written to its files since they were checked. Opening it again repairs them.
    pub fn check_untouched(&self) -> Result<()> {
        let Some(pack) = self.packs.iter().find(|pack| !pack.is_untouched()) else { return Ok(()) };
        let error = Diagnostic::error(Code::DamagedCache, "a file in the cache changed while it was in use");
        Err(error.file(pack.path.display()).help("put the cache on another disk, with SUREFOOT_CACHE").into())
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
        let mut totals = vec![[0.0; 3]; self.record.framing.channels];
        for sample in 0..self.names.len() {
            let sums: &[f64] = bytemuck::cast_slice(self.part(sample, 0));
            totals.as_flattened_mut().iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
        Normalisation::from_sums(&totals)
    }

    pub fn size(&self, sample: usize) -> Size {
        self.sizes[sample]
    }

    /// `None` unless it is a volume.
    pub fn grid(&self, sample: usize) -> Option<Grid> {
        self.grids[sample]
    }

    pub fn volumes(&self) -> Option<VolumeOptions> {
        self.volumes
    }

    fn part(&self, sample: usize, nth: usize) -> &[u8] {
        let lengths = self.record.lengths(self.sizes[sample]);
        let (pack, slot) = &self.places[sample];
        &self.packs[*pack].record(slot)[lengths[..nth].iter().sum::<usize>()..][..lengths[nth]]
    }

    /// Pixels of the sample's objects, each class as often as any other. Empty if it has none.
    pub(crate) fn foreground_locations(&self, sample: usize) -> &[u32] {
        Some(bytemuck::cast_slice(self.part(sample, 1)))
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
        self.part(sample, 2)
    }

    pub(crate) fn has_object(&self, sample: usize) -> bool {
        self.has_object[sample]
    }

    /// One image's bytes as the head's planes.
    pub(crate) fn planes<'a>(&self, bytes: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        self.sets.as_ref().map(|sets| sets.planes(&bytes)).map_or(bytes, Cow::Owned)
    }

    /// As the head's planes.
    pub fn truth(&self, sample: usize) -> Cow<'_, [u8]> {
        self.planes(self.labels(sample).into())
    }

    /// A byte for each pixel. Unless labels overlap, that is its class.
    pub fn labels(&self, sample: usize) -> &[u8] {
        self.part(sample, 3)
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
        let stored = self.image_bytes(sample);
        let channels = self.record.framing.channels;
        match self.record.floats {
            true => Values::F32(pixels(bytemuck::cast_slice(stored), channels, sources)),
            false => Values::U8(pixels(stored, channels, sources)),
        }
    }
}

/// Spread evenly over each class's pixels, the classes taking turns. `u32::MAX` if there is only background.
fn foreground_locations(labels: &[u8]) -> Vec<u32> {
    let mut counts = [0_usize; 256];
    for &label in labels {
        counts[usize::from(label)] += 1;
    }
    let classes = Vec::from_iter((1..usize::from(IGNORE)).filter(|&class| counts[class] > 0));
    let mut found = vec![Vec::new(); 256];
    let mut seen = [0_usize; 256];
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

fn key(sample: &Sample) -> Key {
    [sample.facts.image.digest ^ sample.grid_digest(), sample.facts.mask.digest ^ sample.facts.unscored]
}

/// The packs that hold some of `missing`, undamaged. Those keys are taken out of it.
fn sound_packs(group: &Group, missing: &mut HashSet<Key>) -> Vec<Pack> {
    // The largest first, so that the small ones that it has replaced fall out of use.
    let by_size =
        group.paths().into_iter().filter_map(|path| Some(((path.metadata().ok()?.len(), path.clone()), path)));
    let mut packs = Vec::new();
    let mut found = HashSet::new();
    for path in BTreeMap::from_iter(by_size).into_values().rev() {
        if found.len() == missing.len() {
            break;
        } else if packs.len() == MOST_PACKS {
            return Vec::new();
        }
        let is_wanted = |slot: &&Slot| missing.contains(&slot.key) && !found.contains(&slot.key);
        let checked = Pack::open(&path).ok().and_then(|pack| {
            let wanted = Vec::from_iter(pack.slots.iter().filter(is_wanted).copied());
            pack.are_sound(&wanted).then_some((pack, wanted))
        });
        match checked {
            Some((_, wanted)) if wanted.is_empty() => {}
            Some((pack, wanted)) => {
                found.extend(wanted.iter().map(|slot| slot.key));
                packs.push(pack);
            }
            None => _ = cache::remove_unless_used(&path),
        }
    }
    missing.retain(|key| !found.contains(key));
    packs
}

fn encode(data: &CheckedDataset, sample: &Sample, record: Record, sets: Option<&LabelSets>) -> Result<Vec<u8>> {
    let staged = Staging::new(&data.plan, data.cache()).and_then(|staging| staging.take(&sample.facts.image));
    let image = data.plan.image_options().adjust(staged.map_or_else(|| data.load_image(sample), Ok)?);
    let image = record.framing.compactly(image).ok_or_else(|| changed(&sample.pair.image))?;
    let map = &data.reading().labels;
    let labels = data
        .load_mask(sample, image.size, |value| sets.map_or_else(|| map.label(value), |sets| sets.byte(map, value)))?;
    let (Image { size, values, channels, .. }, labels) = match data.grids(sample) {
        Some([own, cached]) => (image.resampled(&own, &cached), Resampling::new(&own, &cached).labels(&labels)),
        None => (image, labels),
    };
    let values = if record.floats { Values::F32(values.into_floats()) } else { values };
    let of_channel = |channel| sums((0..size.pixels()).map(|pixel| values.get(pixel * channels + channel)));
    let sums = Vec::from_iter((0..channels).map(of_channel));
    let locations = if record.framing.tiled { foreground_locations(&labels) } else { vec![] };
    let mut bytes = [bytemuck::cast_slice(&sums), bytemuck::cast_slice(&locations), values.bytes(), &labels].concat();
    bytes.resize(record.bytes(size), 0);
    Ok(bytes)
}

fn build(
    group: &Group,
    data: &CheckedDataset,
    samples: &[&Sample],
    record: Record,
    sets: Option<&LabelSets>,
    progress: &dyn Progress,
) -> io::Result<Pack> {
    let bytes = samples.iter().map(|sample| record.bytes(data.cached_size(sample)) as u64);
    cache::trim(data.cache(), cache::bound().saturating_sub(bytes.sum()));
    // A new name, since another machine loses a file that is replaced while it has it mapped.
    let path = group.path(stamp::digest((SystemTime::now(), std::process::id(), key(samples[0]))));
    let _in_use = files::write_with(&path, |file| {
        let in_use = file.try_clone().inspect(|file| _ = file.try_lock_shared());
        let mut writer = PackWriter::new(file);
        // A few at a time, so that memory doesn't grow with the data set.
        for chunk in samples.chunks(if record.framing.tiled { 1 } else { 8 } * rayon::current_num_threads()) {
            let records =
                chunk.par_iter().map(|sample| encode(data, sample, record, sets)).inspect(|_| progress.advance());
            for (sample, bytes) in chunk.iter().zip(records.collect::<Result<Vec<_>>>().map_err(io::Error::other)?) {
                writer.add(key(sample), &bytes)?;
            }
        }
        writer.finish().and(in_use)
    })?;
    Pack::open(&path)
}
