//! The AdamW update, and the gradient norm that guards it.

use crate::Isa;
use crate::simd::{dispatch, vectorized};
use rayon::prelude::*;

const CHUNK: usize = 16384;

/// One step's coefficients.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// Multiplies the gradient.
    pub clip: f32,
    pub beta1: f32,
    pub beta2: f32,
    /// Multiplies the weights.
    pub decay: f32,
    /// The rate, with both bias corrections folded in.
    pub step: f32,
    /// Added to the root of the second moment.
    pub epsilon: f32,
}

impl Update {
    pub fn apply(self, gradient: &[f32], weights: &mut [f32], mean: &mut [f32], square: &mut [f32]) {
        assert!([weights.len(), mean.len(), square.len()] == [gradient.len(); 3]);
        let isa = Isa::best();
        let chunks = (
            gradient.par_chunks(CHUNK),
            weights.par_chunks_mut(CHUNK),
            mean.par_chunks_mut(CHUNK),
            square.par_chunks_mut(CHUNK),
        );
        chunks.into_par_iter().for_each(|(gradient, weights, mean, square)| {
            dispatch!(isa, simd => vectorized!(simd, {
                for (((gradient, weight), mean), square) in gradient.iter().zip(weights).zip(mean).zip(square) {
                    let gradient = gradient * self.clip;
                    *mean = flush(self.beta1 * *mean + (1.0 - self.beta1) * gradient);
                    *square = flush(self.beta2 * *square + (1.0 - self.beta2) * gradient * gradient);
                    *weight = self.decay * *weight - self.step * *mean / (square.sqrt() + self.epsilon);
                }
            }));
        });
    }
}

/// The moments of a dead channel would decay into subnormal numbers, which are very slow.
#[inline(always)]
fn flush(moment: f32) -> f32 {
    if moment.abs() < 1e-30 { 0.0 } else { moment }
}

pub fn sum_of_squares(values: &[f32]) -> f32 {
    let of_chunk = |chunk: &[f32]| {
        // Separate sums, which the compiler may keep in vector lanes.
        let mut sums = [0.0; 32];
        let (whole, rest) = chunk.as_chunks::<32>();
        for values in whole {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * value);
        }
        sums.iter().sum::<f32>() + rest.iter().map(|value| value * value).sum::<f32>()
    };
    values.par_chunks(CHUNK).map(of_chunk).collect::<Vec<_>>().iter().sum()
}

/// Moves `average` by `share` of the way to `values`.
pub fn blend(average: &mut [f32], values: &[f32], share: f32) {
    average.par_chunks_mut(CHUNK).zip(values.par_chunks(CHUNK)).for_each(|(average, values)| {
        average.iter_mut().zip(values).for_each(|(average, value)| *average += share * (value - *average));
    });
}
