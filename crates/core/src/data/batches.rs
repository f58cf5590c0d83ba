//! Shuffled and augmented batches, prepared while the model works.

use super::augment::{Look, Warp};
use super::store::Store;
use super::{IGNORE, Values};
use crate::config::{Augment, Flip, Plan, Size};
use crate::random::{self, Random};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use std::sync::mpsc;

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
    /// Its place in the epoch, from which its warp and its look are drawn.
    place: usize,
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
        Self { sample, corner, pose, place: 0 }
    }
}

/// The batches of one pass over a split.
pub struct Epoch<'a> {
    store: &'a Store,
    batches: Vec<Vec<View>>,
    augment: Augment,
    seed: u64,
    number: usize,
    /// That prepare a batch.
    threads: usize,
}

impl<'a> Epoch<'a> {
    /// A function of the seed and `epoch` alone.
    pub fn training(store: &'a Store, plan: &Plan, epoch: usize) -> Self {
        let size = store.framing().size;
        let of_sample = |sample: usize| {
            let mut random = random::stream(plan.seed, "pose", [epoch as u64, sample as u64]);
            let count = plan.data.views_of(store.size(sample), size);
            (0..count).map(move |_| View::random(store, plan, sample, &mut random))
        };
        let mut views: Vec<_> = (0..store.names().len()).flat_map(of_sample).collect();
        views.shuffle(&mut random::stream(plan.seed, "order", [epoch as u64, 0]));
        views.iter_mut().enumerate().for_each(|(place, view)| view.place = place);
        let mut batches: Vec<_> = views.chunks(plan.train.batch_size).map(<[_]>::to_vec).collect();
        if plan.needs_two_a_batch(size)
            && let [.., before, last] = &mut batches[..]
            && last.len() == 1
        {
            before.append(last);
            batches.pop();
        }
        Self {
            store,
            batches,
            augment: plan.augment,
            seed: plan.seed,
            number: epoch,
            threads: rayon::current_num_threads().div_ceil(4),
        }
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
        // Not on rayon's threads: one of those is waiting for this batch.
        let each = views.len().div_ceil(self.threads);
        let show = |views: &[View]| Vec::from_iter(views.iter().map(|view| self.show(view)));
        let (images, labels): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
            let others = Vec::from_iter(views[each..].chunks(each).map(|views| scope.spawn(move || show(views))));
            let others = others
                .into_iter()
                .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            show(&views[..each]).into_iter().chain(others).unzip()
        });
        Batch {
            images: Values::concat(images),
            labels: labels.concat(),
            samples: views.iter().map(|view| view.sample).collect(),
        }
    }

    fn show(&self, view: &View) -> (Values, Vec<u8>) {
        let (framing, random) =
            (self.store.framing(), &mut random::stream(self.seed, "augment", [self.number as u64, view.place as u64]));
        let (warp, look) =
            (Warp::random(&self.augment, framing.size, random), Look::random(&self.augment, framing.channels, random));
        let (values, labels) = warp.as_ref().map_or_else(|| self.cut(view), |warp| self.warped(view, warp));
        if warp.is_none() && look.is_none() {
            return (values, labels);
        }
        let (mut values, has_bytes) = (values.into_floats(), self.store.has_bytes());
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
    fn cut(&self, &View { sample, corner: [top, left], pose, .. }: &View) -> (Values, Vec<u8>) {
        let (patch, Size { height, width }, stored) =
            (self.store.framing().size, self.store.size(sample), self.store.labels(sample));
        let (mut sources, mut labels) = (Vec::with_capacity(patch.pixels()), Vec::with_capacity(patch.pixels()));
        pose.each(patch, |y, x| {
            let source = (top + y).min(height - 1) * width + (left + x).min(width - 1);
            sources.push(source as u32);
            labels.push(if top + y < height && left + x < width { stored[source] } else { IGNORE });
        });
        (self.store.gather(sample, &sources), labels)
    }

    /// As [`Self::cut`], but each value is blended from four pixels. Its label is the nearest one's.
    fn warped(&self, &View { sample, corner, pose, .. }: &View, warp: &Warp) -> (Values, Vec<u8>) {
        let (framing, Size { height, width }, stored) =
            (self.store.framing(), self.store.size(sample), self.store.labels(sample));
        let (mut sources, mut shares, mut labels) = (Vec::new(), Vec::new(), Vec::new());
        pose.each(framing.size, |y, x| {
            let place = warp.source(y, x);
            let [(y, down, has_row), (x, right, has_column)] = [(0, height), (1, width)].map(|(axis, len)| {
                let at = corner[axis] as f32 + place[axis];
                let inside = at.clamp(0.0, (len - 1) as f32);
                let before = inside as usize;
                ([before, (before + 1).min(len - 1)], inside - before as f32, (at - inside).abs() <= 0.5)
            });
            sources.extend([(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| (y[row] * width + x[column]) as u32));
            shares.push([(1.0 - down) * (1.0 - right), (1.0 - down) * right, down * (1.0 - right), down * right]);
            let nearest = y[usize::from(down > 0.5)] * width + x[usize::from(right > 0.5)];
            labels.push(if has_row && has_column { stored[nearest] } else { IGNORE });
        });
        let (corners, channels) = (self.store.gather(sample, &sources).into_floats(), framing.channels);
        let mut values = Vec::with_capacity(corners.len() / 4);
        for (pixels, shares) in corners.chunks_exact(4 * channels).zip(shares) {
            values.extend(
                (0..channels)
                    .map(|channel| (0..4).map(|nth| shares[nth] * pixels[nth * channels + channel]).sum::<f32>()),
            );
        }
        (Values::F32(values), labels)
    }
}
