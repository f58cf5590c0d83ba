//! Shuffled, augmented and normalised batches, prepared while the model works.

use super::preprocess::Normalisation;
use super::store::Store;
use crate::config::{Augment, Flip, Plan, Size};
use crate::random::{self, Random};
use rand::RngExt;
use rand::seq::SliceRandom;
use std::sync::mpsc;

#[derive(Clone)]
pub struct Batch {
    /// `[batch, height, width, channels]`
    pub images: Vec<f32>,
    /// `[batch, height, width]`
    pub labels: Vec<u8>,
    /// Positions in the [`Store`].
    pub samples: Vec<usize>,
}

/// A flip or turn. Image and labels move together, by whole pixels.
#[derive(Clone, Copy, Default)]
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

    /// For each pixel, the stored pixel that it shows.
    fn sources(self, Size { height, width }: Size, sources: &mut Vec<u32>) {
        sources.clear();
        for y in 0..height {
            let y = if self.upside_down { height - 1 - y } else { y };
            let columns = (0..width).map(|x| if self.mirrored { width - 1 - x } else { x });
            sources.extend(columns.map(|x| if self.transposed { x * width + y } else { y * width + x } as u32));
        }
    }
}

/// The batches of one pass over a split.
pub struct Epoch<'a> {
    store: &'a Store,
    normalisation: &'a Normalisation,
    batches: Vec<Vec<(usize, Pose)>>,
}

impl<'a> Epoch<'a> {
    /// A function of the seed and `epoch` alone.
    pub fn training(store: &'a Store, normalisation: &'a Normalisation, plan: &Plan, epoch: usize) -> Self {
        let size = store.framing().size;
        let pose = |sample: usize| {
            Pose::random(plan.augment, size, &mut random::stream(plan.seed, "pose", [epoch as u64, sample as u64]))
        };
        let mut samples: Vec<_> = (0..store.names().len()).map(|sample| (sample, pose(sample))).collect();
        samples.shuffle(&mut random::stream(plan.seed, "order", [epoch as u64, 0]));
        let mut batches: Vec<_> = samples.chunks(plan.train.batch_size).map(<[_]>::to_vec).collect();
        if plan.needs_two_a_batch(size)
            && let [.., before, last] = &mut batches[..]
            && last.len() == 1
        {
            before.append(last);
            batches.pop();
        }
        Self { store, normalisation, batches }
    }

    /// In order, and as stored.
    pub fn plain(store: &'a Store, normalisation: &'a Normalisation, batch_size: usize) -> Self {
        let samples: Vec<_> = (0..store.names().len()).map(|sample| (sample, Pose::default())).collect();
        Self { store, normalisation, batches: samples.chunks(batch_size).map(<[_]>::to_vec).collect() }
    }

    pub fn steps(&self) -> usize {
        self.batches.len()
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
            scope.spawn(move || self.batches.iter().try_for_each(|samples| sender.send(self.batch(samples)).ok()));
            consume(receiver.into_iter())
        })
    }

    fn batch(&self, samples: &[(usize, Pose)]) -> Batch {
        let framing = self.store.framing();
        let (pixels, mut sources) = (framing.size.pixels(), Vec::new());
        let (mut images, mut labels) =
            (vec![0.0; samples.len() * pixels * framing.channels], vec![0; samples.len() * pixels]);
        let slots = images.chunks_exact_mut(pixels * framing.channels).zip(labels.chunks_exact_mut(pixels));
        for (&(sample, pose), (image, labels)) in samples.iter().zip(slots) {
            pose.sources(framing.size, &mut sources);
            self.store.gather(sample, &sources, image, labels);
            self.normalisation.apply(image);
        }
        Batch { images, labels, samples: samples.iter().map(|&(sample, _)| sample).collect() }
    }
}
