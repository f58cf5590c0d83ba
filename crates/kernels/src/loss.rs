//! The sums over pixels from which every loss is made.
//!
//! One logit stands for two classes, the background's logit being 0: sigmoid is softmax over that pair.

use crate::Buffer;
use crate::parallel::{pieces, sum_rows};
use rayon::prelude::*;

const PIXELS_A_TASK: usize = 2048;
/// Below this, `exp` counts as 0. That keeps subnormal numbers, which are very slow, out of the backward pass.
const NEGLIGIBLE_LOGIT: f32 = -40.0;

/// The least that 1 − a probability counts as in the focal factor, whose slope at 0 can be infinite.
pub const LEAST_ONE_MINUS_P: f32 = 1e-7;

/// A batch's logits with its labels.
#[derive(Clone, Copy)]
pub struct Scored<'a> {
    /// `[batch, pixels, outputs]`
    pub logits: &'a [f32],
    /// `[batch, pixels]`. A label that is no class is ignored.
    pub labels: &'a [u8],
    /// One for each class.
    pub class_weights: &'a [f32],
    /// A pixel's cross-entropy is multiplied by (1 − its class's probability) to this power.
    pub focal: f32,
    pub batch: usize,
}

impl Scored<'_> {
    fn classes(&self) -> usize {
        self.class_weights.len()
    }

    fn outputs(&self) -> usize {
        self.logits.len() / self.labels.len()
    }

    /// Fills `probabilities` for one pixel, and returns minus the log of the one at `label`.
    #[inline(always)]
    fn softmax(logits: &[f32], label: usize, probabilities: &mut [f32]) -> impl FnOnce() -> f32 + use<> {
        let pair = [0.0, logits[0]];
        let logits = if logits.len() == 1 { &pair } else { logits };
        let top = logits.iter().fold(f32::NEG_INFINITY, |top, &logit| if logit > top { logit } else { top });
        let mut total = 0.0;
        for (probability, logit) in probabilities.iter_mut().zip(logits) {
            // `0 * logit` reports a logit of minus infinity, as the portable form does.
            *probability = if logit - top < NEGLIGIBLE_LOGIT { 0.0 * logit } else { (logit - top).exp() };
            total += *probability;
        }
        let share = total.recip();
        probabilities.iter_mut().for_each(|probability| *probability *= share);
        let shortfall = top - logits.get(label).unwrap_or(&top);
        move || total.ln() + shortfall
    }

    /// `[batch, 1 + 2 × classes]`: the weighted cross-entropy; then each class's probability summed over its own pixels;
    /// then summed over all pixels that count.
    pub fn sums(&self) -> Vec<f32> {
        let classes = self.classes();
        let outputs = self.outputs();
        let pixels = self.labels.len() / self.batch;
        let tasks: Vec<_> = pieces(pixels, PIXELS_A_TASK).collect();
        let width = 1 + 2 * classes;
        let mut parts = vec![0.0; self.batch * tasks.len() * width];
        parts.par_chunks_mut(width).enumerate().for_each(|(task, part)| {
            let mut sums = vec![0.0; width];
            let mut probabilities = vec![0.0; classes];
            let mut entropy = 0.0;
            for pixel in tasks[task % tasks.len()].clone().map(|pixel| task / tasks.len() * pixels + pixel) {
                let label = usize::from(self.labels[pixel]);
                let nll = Self::softmax(&self.logits[pixel * outputs..][..outputs], label, &mut probabilities);
                // An ignored pixel weighs 0, so that a NaN there is still reported.
                let mut weight = *self.class_weights.get(label).unwrap_or(&0.0);
                if self.focal > 0.0 && label < classes {
                    weight *= (1.0 - probabilities[label]).max(LEAST_ONE_MINUS_P).powf(self.focal);
                }
                entropy += f64::from(weight * nll());
                if label < classes {
                    sums[1 + label] += probabilities[label];
                    sums[1 + classes..].iter_mut().zip(&probabilities).for_each(|(sum, value)| *sum += value);
                }
            }
            sums[0] = entropy as f32;
            part.copy_from_slice(&sums);
        });
        parts.chunks_exact(tasks.len() * width).flat_map(|image| sum_rows(image, width)).map(|sum| sum as f32).collect()
    }

    /// The gradient of the logits, given that of [`Self::sums`].
    pub fn backward(&self, of_sums: &[f32]) -> Buffer {
        let classes = self.classes();
        let outputs = self.outputs();
        let pixels = self.labels.len() / self.batch;
        let mut gradient = Buffer::dirty(self.logits.len());
        let images = gradient.par_chunks_mut(pixels * outputs).zip(of_sums.par_chunks(1 + 2 * classes));
        images.enumerate().for_each(|(image, (gradient, of_sums))| {
            let of_entropy = of_sums[0];
            let of_overlap = &of_sums[1..];
            let of_predicted = &of_sums[1 + classes..];
            gradient.par_chunks_mut(PIXELS_A_TASK * outputs).enumerate().for_each(|(task, gradient)| {
                let mut p = vec![0.0; classes];
                for (pixel, gradient) in (image * pixels + task * PIXELS_A_TASK..).zip(gradient.chunks_mut(outputs)) {
                    let label = usize::from(self.labels[pixel]);
                    if label >= classes {
                        gradient.fill(0.0);
                        continue;
                    }
                    let nll = Self::softmax(&self.logits[pixel * outputs..][..outputs], label, &mut p);
                    let mut weight = of_entropy * self.class_weights[label];
                    if self.focal > 0.0 {
                        let one_minus_p = (1.0 - p[label]).max(LEAST_ONE_MINUS_P);
                        weight *= one_minus_p.powf(self.focal) * (1.0 + self.focal * p[label] * nll() / one_minus_p);
                    }
                    let own = of_overlap[label] * p[label];
                    let mean = own + p.iter().zip(of_predicted).map(|(p, of)| p * of).sum::<f32>();
                    for (class, gradient) in (classes - outputs..).zip(gradient) {
                        let if_true = if class == label { own - weight } else { 0.0 };
                        *gradient = p[class] * (of_predicted[class] - mean + weight) + if_true;
                    }
                }
            });
        });
        gradient
    }
}
