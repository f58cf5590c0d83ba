//! How sure a model is of an image: the Dice that its mask would have if its probabilities were true.

use crate::config::{Head, HeadKind, Size, Task};
use crate::model::activate;

/// About so many pixels of an image are looked at.
const SAMPLED: usize = 1 << 16;
/// A smaller probability counts as 0, or else a large background would outweigh any object.
const FAINTEST: f32 = 0.01;

pub(super) struct Confidence {
    head: Head,
    stride: usize,
    rows: usize,
    /// By output: the probability inside its mask, and the mask's pixels plus the probability everywhere.
    sums: Vec<[f64; 2]>,
}

impl Confidence {
    pub fn new(head: Head, size: Size) -> Self {
        Self { head, stride: (size.pixels() / SAMPLED).isqrt().max(1), rows: 0, sums: vec![[0.0; 2]; head.outputs()] }
    }

    pub fn add_row(&mut self, logits: &[f32]) {
        self.rows += 1;
        if !(self.rows - 1).is_multiple_of(self.stride) {
            return;
        }
        let outputs = self.head.outputs();
        let mut sampled = Vec::from_iter(logits.chunks_exact(outputs).step_by(self.stride).flatten().copied());
        activate(self.head, &mut sampled);
        for pixel in sampled.chunks_exact(outputs) {
            let bar =
                if self.head.task() == Task::Multiclass { pixel.iter().copied().fold(0.0, f32::max) } else { 0.5 };
            for ([inside, sizes], &probability) in self.sums.iter_mut().zip(pixel).filter(|(_, own)| **own >= FAINTEST)
            {
                let is_chosen = f64::from(probability >= bar);
                *inside += is_chosen * f64::from(probability);
                *sizes += is_chosen + f64::from(probability);
            }
        }
    }

    /// From 0 to 1, without the background. Finding nothing, with no doubt, gives 1.
    pub fn value(&self) -> f64 {
        let objects = &self.sums[usize::from(self.head.task() == Task::Multiclass)..];
        let [inside, sizes] = [0, 1].map(|nth| objects.iter().map(|sums| sums[nth]).sum::<f64>());
        (2.0 * inside + 1.0) / (sizes + 1.0)
    }
}
