//! Layer norm over each pixel's channels.

use super::sum_of;
use crate::parallel::sum_rows;
use crate::simd::{dispatch, vectorized};
use crate::{Buffer, Isa};
use rayon::prelude::*;

/// Added to the variance, as in the ConvNeXt paper.
pub const EPSILON: f32 = 1e-6;
const PIXELS_A_TASK: usize = 64;

#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    pub isa: Isa,
    pub gamma: &'a [f32],
}

/// The mean, and the inverse of the deviation.
#[inline(always)]
fn moments(pixel: &[f32]) -> [f32; 2] {
    let count = pixel.len() as f32;
    let mean = sum_of(pixel, pixel, |value, _| value) / count;
    let variance = sum_of(pixel, pixel, |value, _| (value - mean) * (value - mean)) / count;
    [mean, (variance + EPSILON).sqrt().recip()]
}

impl LayerNorm<'_> {
    pub fn forward(self, input: &[f32], beta: &[f32]) -> Buffer {
        let channels = self.gamma.len();
        let task = PIXELS_A_TASK * channels;
        let mut output = Buffer::dirty(input.len());
        output.par_chunks_mut(task).zip(input.par_chunks(task)).for_each(|(output, input)| {
            dispatch!(self.isa, simd => vectorized!(simd, {
                for (output, pixel) in output.chunks_exact_mut(channels).zip(input.chunks_exact(channels)) {
                    let [mean, inverse] = moments(pixel);
                    for (((output, value), gamma), beta) in output.iter_mut().zip(pixel).zip(self.gamma).zip(beta) {
                        *output = (value - mean) * inverse * gamma + beta;
                    }
                }
            }));
        });
        output
    }

    /// The input's gradient, then gamma's and beta's.
    pub fn backward(self, input: &[f32], gradient: &[f32]) -> (Buffer, [Vec<f32>; 2]) {
        let channels = self.gamma.len();
        let task = PIXELS_A_TASK * channels;
        let mut of_input = Buffer::dirty(input.len());
        let mut sums = vec![0.0; input.len().div_ceil(task) * 2 * channels];
        let outputs = (of_input.par_chunks_mut(task), sums.par_chunks_mut(2 * channels));
        let tasks = (outputs, input.par_chunks(task), gradient.par_chunks(task));
        tasks.into_par_iter().for_each(|((of_input, sums), input, gradient)| {
            let mut standard = vec![0.0; channels];
            dispatch!(self.isa, simd => vectorized!(simd, {
                let pixels = input.chunks_exact(channels).zip(gradient.chunks_exact(channels));
                for (of_input, (pixel, gradient)) in of_input.chunks_exact_mut(channels).zip(pixels) {
                    self.backward_pixel(pixel, gradient, &mut standard, of_input, sums);
                }
            }));
        });
        let sums = Vec::from_iter(sum_rows(&sums, 2 * channels).into_iter().map(|sum| sum as f32));
        (of_input, [sums[..channels].into(), sums[channels..].into()])
    }

    #[inline(always)]
    fn backward_pixel(
        self,
        pixel: &[f32],
        gradient: &[f32],
        standard: &mut [f32],
        of_input: &mut [f32],
        sums: &mut [f32],
    ) {
        let channels = pixel.len();
        let [mean, inverse] = moments(pixel);
        let (of_gamma, of_beta) = sums.split_at_mut(channels);
        for channel in 0..channels {
            standard[channel] = (pixel[channel] - mean) * inverse;
            of_input[channel] = gradient[channel] * self.gamma[channel];
            of_gamma[channel] += gradient[channel] * standard[channel];
            of_beta[channel] += gradient[channel];
        }
        let through_mean = sum_of(of_input, standard, |slope, _| slope) / channels as f32;
        let through_variance = sum_of(of_input, standard, |slope, value| slope * value) / channels as f32;
        for (slope, value) in of_input.iter_mut().zip(standard) {
            *slope = (*slope - through_mean - *value * through_variance) * inverse;
        }
    }
}
