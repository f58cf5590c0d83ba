//! A patch of a volume as training sees it: cut, flipped, turned, bent and recoloured.

use super::augment::{ColourJitter, VolumeWarp};
use super::sample_cache::SampleCache;
use crate::config::{Augment, VolumeOptions};
use crate::data::read::volume::Grid;
use crate::data::read::volume::resample::{add_blend, likeliest_label};
use crate::data::{IGNORE, Values};
use crate::random::Random;
use rand::RngExt;
use rand::seq::IndexedRandom;
use std::array::from_fn;

pub struct Patch {
    sample: usize,
    /// The volume's, in the cache.
    grid: Grid,
    options: VolumeOptions,
    /// Before the first voxel, where the volume is smaller than the patch.
    corner: [isize; 3],
}

impl Patch {
    /// `None` unless the sample is a volume. `foreground` is the chance that it is placed on an object.
    pub fn random(store: &SampleCache, sample: usize, foreground: f64, random: &mut Random) -> Option<Self> {
        let (grid, options) = store.grid(sample).zip(store.volumes())?;
        let spot = store.foreground_locations(sample).choose(random).filter(|_| random.random_bool(foreground));
        let spot = spot.map(|&voxel| grid.index_of(voxel as usize));
        let corner = from_fn(|axis| {
            let side = options.patch[axis] as i64;
            let spare = grid.shape[axis] as i64 - side;
            let low = spare.min(0);
            let high = spare.max(0);
            let around = |at: i64| (low.max(at + 1 - side), high.min(at));
            let (low, high) = spot.map_or((low, high), |spot| around(spot[axis] as i64));
            random.random_range(low..=high) as isize
        });
        Some(Self { sample, grid, options, corner })
    }

    /// The planes, one below the other, and their labels. Past the volume's edge the last voxel repeats, and counts in no loss.
    pub fn show(&self, store: &SampleCache, augment: &Augment, random: &mut Random) -> (Values, Vec<u8>) {
        let Self { sample, grid: Grid { shape, .. }, options, corner } = *self;
        let framing = store.framing();
        let warp = VolumeWarp::random(augment, options, random);
        let image = bytemuck::cast_slice(store.image_bytes(sample));
        let stored = store.labels(sample);
        let patch = self.grid.with_shape(options.patch);

        let mut values = vec![0.0; patch.voxels() * framing.channels];
        let mut labels = vec![IGNORE; patch.voxels()];
        for (nth, (voxel, label)) in values.chunks_exact_mut(framing.channels).zip(&mut labels).enumerate() {
            let source = warp.source(patch.index_of(nth));
            let at: [f32; 3] = from_fn(|axis| corner[axis] as f32 + source[axis]);
            add_blend(image, shape, at, voxel);
            if (0..3).all(|axis| (-0.5..=shape[axis] as f32 - 0.5).contains(&at[axis])) {
                *label = likeliest_label(stored, shape, at);
            }
        }
        if let Some(look) = ColourJitter::random(augment, framing.channels, random) {
            let range = [f32::min, f32::max].map(|pick| values.iter().copied().fold(values[0], pick));
            look.apply(&mut values, framing.size, range, random);
        }
        (Values::F32(values), labels)
    }
}
