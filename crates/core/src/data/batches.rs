//! Shuffled and augmented batches, prepared while the model works.

use super::store::Store;
use super::{IGNORE, Values};
use crate::config::{Augment, Flip, Plan, Size};
use crate::random::{self, Random};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use std::sync::mpsc;

/// From one image in an epoch, unless the config says how many.
const MOST_PATCHES: usize = 64;

#[derive(Clone)]
pub struct Batch {
    /// `[batch, height, width, channels]`, not yet normalised.
    pub images: Values,
    /// `[batch, height, width]`
    pub labels: Vec<u8>,
    /// Positions in the [`Store`].
    pub samples: Vec<usize>,
}

impl Batch {
    /// In parts of so many samples.
    pub fn split(self, samples: usize) -> Vec<Self> {
        if samples >= self.samples.len() {
            return vec![self];
        }
        let (pixels, values) = (self.labels.len() / self.samples.len(), self.images.count() / self.samples.len());
        let part = |(nth, own): (usize, &[usize])| {
            let range = |each: usize| nth * samples * each..(nth * samples + own.len()) * each;
            let images = self.images.pieces(std::iter::once(range(values)));
            Self { images, labels: self.labels[range(pixels)].into(), samples: own.into() }
        };
        self.samples.chunks(samples).enumerate().map(part).collect()
    }
}

/// A flip or turn. Image and labels move together, by whole pixels.
#[derive(Clone, Copy)]
struct Pose {
    transposed: bool,
    upside_down: bool,
    mirrored: bool,
}

impl Pose {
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
    fn each(self, Size { height, width }: Size, mut visit: impl FnMut(usize, usize)) {
        for y in 0..height {
            let y = if self.upside_down { height - 1 - y } else { y };
            let columns = (0..width).map(|x| if self.mirrored { width - 1 - x } else { x });
            columns.for_each(|x| if self.transposed { visit(x, y) } else { visit(y, x) });
        }
    }
}

/// What one place in a batch shows.
#[derive(Clone, Copy)]
struct View {
    sample: usize,
    /// Of the patch. A resized sample is its own patch.
    corner: [usize; 2],
    pose: Pose,
}

impl View {
    fn random(store: &Store, plan: &Plan, sample: usize, random: &mut Random) -> Self {
        let (patch, image) = (store.framing().size, store.size(sample));
        let pose = Pose::random(plan.augment, patch, random);
        let spot = store.spots(sample).choose(random).filter(|_| random.random_bool(plan.data.foreground));
        let spot = spot.map(|&spot| [spot as usize / image.width, spot as usize % image.width]);
        let corner = [(0, patch.height, image.height), (1, patch.width, image.width)].map(|(axis, patch, image)| {
            // Anywhere in the patch, so that the model doesn't learn to look at the centre.
            let last = image.saturating_sub(patch);
            let (low, high) =
                spot.map_or((0, last), |spot| ((spot[axis] + 1).saturating_sub(patch), spot[axis].min(last)));
            random.random_range(low..=high)
        });
        Self { sample, corner, pose }
    }
}

/// The batches of one pass over a split.
pub struct Epoch<'a> {
    store: &'a Store,
    batches: Vec<Vec<View>>,
}

impl<'a> Epoch<'a> {
    /// A function of the seed and `epoch` alone.
    pub fn training(store: &'a Store, plan: &Plan, epoch: usize) -> Self {
        let size = store.framing().size;
        let of_sample = |sample: usize| {
            let mut random = random::stream(plan.seed, "pose", [epoch as u64, sample as u64]);
            let count =
                plan.data.patches.unwrap_or(store.size(sample).pixels().div_ceil(size.pixels()).min(MOST_PATCHES));
            (0..count).map(move |_| View::random(store, plan, sample, &mut random))
        };
        let mut views: Vec<_> = (0..store.names().len()).flat_map(of_sample).collect();
        views.shuffle(&mut random::stream(plan.seed, "order", [epoch as u64, 0]));
        let mut batches: Vec<_> = views.chunks(plan.train.batch_size).map(<[_]>::to_vec).collect();
        if plan.needs_two_a_batch(size)
            && let [.., before, last] = &mut batches[..]
            && last.len() == 1
        {
            before.append(last);
            batches.pop();
        }
        Self { store, batches }
    }

    pub fn steps(&self) -> usize {
        self.batches.len()
    }

    /// Images or patches.
    pub fn samples(&self) -> usize {
        self.batches.iter().map(Vec::len).sum()
    }

    /// Only these batches.
    pub fn only(mut self, steps: std::ops::Range<usize>) -> Self {
        self.batches = self.batches.into_iter().take(steps.end).skip(steps.start).collect();
        self
    }

    /// Gives `consume` the batches, which another thread prepares ahead of it.
    pub fn run<T>(&self, consume: impl FnOnce(mpsc::IntoIter<Batch>) -> T) -> T {
        let (sender, receiver) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            scope.spawn(move || self.batches.iter().try_for_each(|views| sender.send(self.batch(views)).ok()));
            consume(receiver.into_iter())
        })
    }

    fn batch(&self, views: &[View]) -> Batch {
        let patch = self.store.framing().size;
        let (mut images, mut labels) = (Vec::new(), Vec::with_capacity(views.len() * patch.pixels()));
        let mut sources = Vec::with_capacity(patch.pixels());
        for &View { sample, corner: [top, left], pose } in views {
            let (Size { height, width }, stored) = (self.store.size(sample), self.store.labels(sample));
            sources.clear();
            // Past the edge of an image smaller than a patch, the last pixel repeats, and counts in no loss.
            pose.each(patch, |y, x| {
                let source = (top + y).min(height - 1) * width + (left + x).min(width - 1);
                sources.push(source as u32);
                labels.push(if top + y < height && left + x < width { stored[source] } else { IGNORE });
            });
            images.push(self.store.gather(sample, &sources));
        }
        Batch { images: Values::concat(images), labels, samples: views.iter().map(|view| view.sample).collect() }
    }
}
