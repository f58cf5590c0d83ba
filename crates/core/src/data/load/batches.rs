//! Shuffled and augmented batches, prepared while the model works.

use super::crop::Crop;
use super::patch::Patch;
use super::sample_cache::SampleCache;
use crate::config::{Augment, Plan};
use crate::data::Values;
use crate::random;
use rand::seq::SliceRandom;
use std::sync::mpsc;

#[derive(Clone)]
pub struct Batch {
    /// `[batch, height, width, channels]`, not yet normalised. Each plane of a 3D patch has a place in the batch.
    pub images: Values,
    /// `[batch, the head's planes, height, width]`
    pub labels: Vec<u8>,
    /// Positions in the [`SampleCache`].
    pub samples: Vec<usize>,
}

impl Batch {
    /// In parts of so many samples.
    pub fn split(self, samples: usize) -> Vec<Self> {
        if samples >= self.samples.len() {
            return vec![self];
        }
        let pixels = self.labels.len() / self.samples.len();
        let values = self.images.count() / self.samples.len();
        let part = |(nth, own): (usize, &[usize])| {
            let range = |each: usize| nth * samples * each..(nth * samples + own.len()) * each;
            let images = self.images.pieces(std::iter::once(range(values)));
            Self { images, labels: self.labels[range(pixels)].into(), samples: own.into() }
        };
        self.samples.chunks(samples).enumerate().map(part).collect()
    }
}

/// How often an epoch shows each image that has an object, so that those are about `share` of it.
fn repeats(store: &SampleCache, share: f64) -> usize {
    /// More would only be learnt by heart.
    const MOST: usize = 16;
    let all = store.names().len();
    let with_object = (0..all).filter(|&sample| store.has_object(sample)).count();
    let wanted = share / (1.0 - share) * (all - with_object) as f64;
    ((wanted / with_object.max(1) as f64).round() as usize).clamp(1, MOST)
}

/// The batches of one pass over a split.
pub struct Epoch<'a> {
    store: &'a SampleCache,
    batches: Vec<Vec<Crop>>,
    augment: Augment,
    foreground: f64,
    seed: u64,
    number: usize,
    /// That prepare the views.
    threads: usize,
}

impl<'a> Epoch<'a> {
    /// A function of the seed and `epoch` alone.
    pub fn training(store: &'a SampleCache, plan: &Plan, epoch: usize) -> Self {
        let size = store.framing().size;
        let repeats = plan.recipe().oversample.map_or(1, |share| repeats(store, share));
        let of_sample = |sample: usize| {
            let mut random = random::stream(plan.seed, "pose", [epoch as u64, sample as u64]);
            let count = plan.views_of(store.size(sample), size) * if store.has_object(sample) { repeats } else { 1 };
            (0..count).map(move |_| Crop::random(store, plan, sample, &mut random))
        };
        let mut views: Vec<_> = (0..store.names().len()).flat_map(of_sample).collect();
        views.shuffle(&mut random::stream(plan.seed, "order", [epoch as u64, 0]));
        for (place, view) in views.iter_mut().enumerate() {
            view.place = place;
        }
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
            foreground: plan.data.foreground,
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

    /// A GPU leaves all cores to the loader, but for the two that feed it.
    pub fn for_gpu(self, is_gpu: bool) -> Self {
        let spare = if is_gpu { rayon::current_num_threads().saturating_sub(2) } else { 0 };
        Self { threads: self.threads.max(spare), ..self }
    }

    /// Gives `consume` the batches, which other threads prepare ahead of it.
    pub fn run<T>(&self, consume: impl FnOnce(mpsc::IntoIter<Batch>) -> T) -> T {
        let (sender, receiver) = mpsc::sync_channel(0);
        let ahead = self.batches.first().map_or(0, |views| views.len() / self.threads);
        // Not on rayon's threads: one of those is waiting for the batch.
        std::thread::scope(|scope| {
            let take_turns = |first: usize| {
                let (sender, receiver) = mpsc::sync_channel(ahead);
                let mut views = self.batches.iter().flatten().skip(first).step_by(self.threads);
                scope.spawn(move || views.try_for_each(|view| sender.send(self.show(view)).ok()));
                receiver
            };
            let painters = Vec::from_iter((0..self.threads).map(take_turns));
            scope.spawn(move || {
                let mut shown = painters.iter().cycle().map(|painter| painter.recv().ok());
                self.batches.iter().try_for_each(|views| {
                    let (images, labels): (_, Vec<_>) = shown.by_ref().take(views.len()).collect::<Option<_>>()?;
                    let samples = views.iter().map(|view| view.sample).collect();
                    sender.send(Batch { images: Values::concat(images), labels: labels.concat(), samples }).ok()
                })
            });
            consume(receiver.into_iter())
        })
    }

    fn show(&self, view: &Crop) -> (Values, Vec<u8>) {
        let mut random = random::stream(self.seed, "augment", [self.number as u64, view.place as u64]);
        let (values, labels) = match Patch::random(self.store, view.sample, self.foreground, &mut random) {
            Some(patch) => patch.show(self.store, &self.augment, &mut random),
            None => view.show(self.store, &self.augment, &mut random),
        };
        let planes = labels.chunks(self.store.framing().size.pixels()).map(|plane| self.store.planes(plane.into()));
        (values, Vec::from_iter(planes).concat())
    }
}
