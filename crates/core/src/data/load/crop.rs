//! One sample as training sees it: cut, posed, warped and recoloured.

use super::augment::{ColourJitter, Warp};
use super::sample_cache::SampleCache;
use crate::config::{Augment, Flip, Plan, Size};
use crate::data::{IGNORE, Values};
use crate::random::Random;
use rand::RngExt;
use rand::seq::IndexedRandom;

/// A flip or turn. Image and labels move together, by whole pixels.
#[derive(Clone, Copy)]
struct RandomFlip {
    transposed: bool,
    upside_down: bool,
    mirrored: bool,
}

impl RandomFlip {
    fn random(augment: Augment, size: Size, random: &mut Random) -> Self {
        let [mirror, upend, half_turn, quarter_turn] = [(); 4].map(|()| random.random::<bool>());
        let half_turn = half_turn && augment.turn;
        let quarter_turn = quarter_turn && augment.turn && size.height == size.width;
        Self {
            transposed: quarter_turn,
            upside_down: (upend && augment.flip == Flip::Both) ^ half_turn,
            mirrored: (mirror && augment.flip != Flip::None) ^ half_turn ^ quarter_turn,
        }
    }

    /// For each pixel in turn, the row and column that it shows.
    fn places(self, Size { height, width }: Size) -> impl Iterator<Item = (usize, usize)> {
        (0..height).flat_map(move |y| {
            let y = if self.upside_down { height - 1 - y } else { y };
            let columns = (0..width).map(move |x| if self.mirrored { width - 1 - x } else { x });
            columns.map(move |x| if self.transposed { (x, y) } else { (y, x) })
        })
    }
}

/// What one place in a batch shows.
#[derive(Clone, Copy)]
pub struct Crop {
    pub sample: usize,
    /// Of the patch. A resized sample is its own patch.
    corner: [usize; 2],
    pose: RandomFlip,
    /// Its place in the epoch, from which its warp and its look are drawn.
    pub place: usize,
}

impl Crop {
    pub fn random(store: &SampleCache, plan: &Plan, sample: usize, random: &mut Random) -> Self {
        let patch = store.framing().size;
        let image = store.size(sample);
        let pose = RandomFlip::random(plan.augment, patch, random);
        let spot =
            store.foreground_locations(sample).choose(random).filter(|_| random.random_bool(plan.data.foreground));
        let spot = spot.map(|&spot| [spot as usize / image.width, spot as usize % image.width]);
        let corner = [(0, patch.height, image.height), (1, patch.width, image.width)].map(|(axis, patch, image)| {
            // Anywhere in the patch, so that the model doesn't learn to look at the centre.
            let last = image.saturating_sub(patch);
            let (low, high) =
                spot.map_or((0, last), |spot| ((spot[axis] + 1).saturating_sub(patch), spot[axis].min(last)));
            random.random_range(low..=high)
        });
        Self { sample, corner, pose, place: 0 }
    }

    /// The image and its labels.
    pub fn show(&self, store: &SampleCache, augment: &Augment, random: &mut Random) -> (Values, Vec<u8>) {
        let framing = store.framing();
        let warp = Warp::random(augment, framing.size, random);
        let look = ColourJitter::random(augment, framing.channels, random);
        let (values, labels) = warp.as_ref().map_or_else(|| self.cut(store), |warp| self.warped(store, warp));
        if warp.is_none() && look.is_none() {
            return (values, labels);
        }
        let mut values = values.into_floats();
        let has_bytes = store.has_bytes();
        if let Some(look) = look {
            let range = if has_bytes {
                [0.0, 255.0]
            } else {
                [f32::min, f32::max].map(|pick| values.iter().copied().fold(values[0], pick))
            };
            look.apply(&mut values, framing.size, range, random);
        }
        (
            if has_bytes {
                Values::U8(values.iter().map(|value| (value + 0.5) as u8).collect())
            } else {
                Values::F32(values)
            },
            labels,
        )
    }

    /// Past the image's edge, the last pixel repeats, and counts in no loss.
    fn cut(&self, store: &SampleCache) -> (Values, Vec<u8>) {
        let &Self { sample, corner: [top, left], pose, .. } = self;
        let patch = store.framing().size;
        let Size { height, width } = store.size(sample);
        let stored = store.labels(sample);
        let mut sources = Vec::with_capacity(patch.pixels());
        let mut labels = Vec::with_capacity(patch.pixels());
        for (y, x) in pose.places(patch) {
            let source = (top + y).min(height - 1) * width + (left + x).min(width - 1);
            sources.push(source as u32);
            labels.push(if top + y < height && left + x < width { stored[source] } else { IGNORE });
        }
        (store.gather(sample, &sources), labels)
    }

    /// As [`Self::cut`], but each value is blended from four pixels. Its label is the nearest one's.
    fn warped(&self, store: &SampleCache, warp: &Warp) -> (Values, Vec<u8>) {
        let image = store.image_bytes(self.sample);
        // A known number of channels lets the common case be unrolled.
        match (store.has_bytes(), store.framing().channels) {
            (true, 3) => self.blended(store, warp, image, 3),
            (true, channels) => self.blended(store, warp, image, channels),
            (false, channels) => self.blended::<f32>(store, warp, bytemuck::cast_slice(image), channels),
        }
    }

    #[inline(always)]
    fn blended<T: Copy + Into<f32>>(
        &self,
        store: &SampleCache,
        warp: &Warp,
        image: &[T],
        channels: usize,
    ) -> (Values, Vec<u8>) {
        let patch = store.framing().size;
        let Size { height, width } = store.size(self.sample);
        let stored = store.labels(self.sample);
        let mut values = vec![0.0; patch.pixels() * channels];
        let mut labels = vec![IGNORE; patch.pixels()];
        let [top, left] = self.corner.map(|corner| corner as f32);
        for ((y, x), (pixel, label)) in self.pose.places(patch).zip(values.chunks_exact_mut(channels).zip(&mut labels))
        {
            let [y, x] = warp.source(y, x);
            let (y, down, has_row) = between(top + y, height);
            let (x, right, has_column) = between(left + x, width);
            let corner = |row: usize, column: usize| &image[(y[row] * width + x[column]) * channels..][..channels];
            let [a, b, c, d] = [corner(0, 0), corner(0, 1), corner(1, 0), corner(1, 1)];
            let (up, leftwards) = (1.0 - down, 1.0 - right);
            for (channel, value) in pixel.iter_mut().enumerate() {
                *value = up * leftwards * a[channel].into()
                    + up * right * b[channel].into()
                    + down * leftwards * c[channel].into()
                    + down * right * d[channel].into();
            }
            if has_row && has_column {
                *label = stored[y[usize::from(down > 0.5)] * width + x[usize::from(right > 0.5)]];
            }
        }
        (Values::F32(values), labels)
    }
}

/// The two pixels around a place along a side, the share of the second, and whether the place is in the image.
#[inline(always)]
fn between(at: f32, len: usize) -> ([usize; 2], f32, bool) {
    let inside = at.clamp(0.0, (len as i32 - 1) as f32);
    let before = inside as i32;
    ([before as usize, (before as usize + 1).min(len - 1)], inside - before as f32, (at - inside).abs() <= 0.5)
}
