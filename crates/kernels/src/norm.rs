//! Batch norm and ReLU. Neither has a forward pass of its own: they become the [`Activation`] that readers apply.

use crate::features::Source;
use crate::parallel::sum_rows;
use crate::simd::{Vector, dispatch, vectorized};
use crate::unit::Unit;
use crate::{Activation, Features, Layout};
use rayon::prelude::*;

/// Added to the variance.
pub const EPSILON: f32 = 1e-5;

/// Each channel's mean and biased variance.
#[derive(Clone, Debug)]
pub struct Statistics {
    pub mean: Vec<f32>,
    pub variance: Vec<f32>,
}

impl Statistics {
    /// `moments` is `[2, stride]`: sums, then sums of squares.
    pub(crate) fn from_moments(moments: &[f64], layout: Layout) -> Self {
        let count = layout.pixels() as f64;
        let channels = moments.iter().zip(&moments[layout.stride()..]).take(layout.channels);
        let (mean, variance) = channels
            .map(|(sum, squares)| {
                let mean = sum / count;
                // Rounding can leave it just below zero. `clamp` keeps a NaN.
                (mean as f32, (squares / count - mean * mean).clamp(0.0, f64::INFINITY) as f32)
            })
            .unzip();
        Self { mean, variance }
    }

    fn inverse_deviation(&self, channel: usize) -> f32 {
        (self.variance[channel] + EPSILON).sqrt().recip()
    }

    /// The norm with these statistics, followed by ReLU.
    pub fn activation(&self, gamma: &[f32], beta: &[f32], layout: Layout) -> Activation {
        let (mut scale, mut shift) = (vec![0.0; layout.stride()], vec![0.0; layout.stride()]);
        for channel in 0..layout.channels {
            scale[channel] = gamma[channel] * self.inverse_deviation(channel);
            shift[channel] = beta[channel] - self.mean[channel] * scale[channel];
        }
        Activation { scale, shift, floor: 0.0 }
    }
}

/// The backward pass through ReLU and a norm that used the batch's own statistics.
pub struct Backward<'a> {
    pub gamma: Vec<f32>,
    pub beta: Vec<f32>,
    rectified: Rectified<'a>,
    slope: Vec<f32>,
    offset: Vec<f32>,
}

impl<'a> Backward<'a> {
    pub fn new(output: Features<'a>, statistics: &Statistics, gradient: &'a [f32]) -> Self {
        let layout = output.layout();
        let (stride, count) = (layout.stride(), layout.pixels() as f64);
        assert_eq!(gradient.len(), layout.stored_len());
        let rectified = Rectified { output, gradient };
        let mut mean = statistics.mean.clone();
        mean.resize(stride, 0.0);
        let sums = dispatch!(layout.isa, simd => rectified.sums(simd, &mean));

        let (mut gamma, mut beta) = (Vec::new(), Vec::new());
        let (mut slope, mut offset) = (vec![0.0; stride], vec![0.0; stride]);
        for channel in 0..layout.channels {
            let inverse = f64::from(statistics.inverse_deviation(channel));
            let (of_beta, of_gamma) = (sums[channel], sums[stride + channel] * inverse);
            let scale = f64::from(output.scale()[channel]) / count;
            slope[channel] = (-scale * inverse * of_gamma) as f32;
            offset[channel] = (scale * (inverse * of_gamma * f64::from(mean[channel]) - of_beta)) as f32;
            gamma.push(of_gamma as f32);
            beta.push(of_beta as f32);
        }
        Self { gamma, beta, rectified, slope, offset }
    }

    pub fn raw_gradient(&self) -> RawGradient<'_> {
        RawGradient { rectified: self.rectified, slope: &self.slope, offset: &self.offset }
    }
}

/// A layer's output with its gradient, read as the gradient before the ReLU.
#[derive(Clone, Copy)]
struct Rectified<'a> {
    output: Features<'a>,
    gradient: &'a [f32],
}

impl Rectified<'_> {
    /// The raw value, and the gradient where the ReLU let the value through.
    ///
    /// # Safety
    /// As for [`Source::read`].
    #[inline(always)]
    unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> [Vector<S>; 2] {
        let zero = Vector::zero(simd);
        // SAFETY: the caller's promise, and the gradient is as long as the output.
        unsafe {
            let [raw, normed] = self.output.raw_and_normed(simd, pixel, channel);
            [raw, zero.if_below(normed, Vector::widen(simd, self.gradient, pixel + channel), zero)]
        }
    }

    /// `[2, stride]`: the sums of the gradient, and of the gradient times the centred value.
    fn sums<S: Unit>(self, simd: S, mean: &[f32]) -> Vec<f64> {
        const PIXELS_A_TASK: usize = 512;
        /// Summed in registers, yet few enough that memory is still read nearly in order.
        const PIXELS_A_PASS: usize = 8;
        let (pixels, stride) = (self.output.layout().pixels(), mean.len());
        let mut sums = vec![0.0; pixels.div_ceil(PIXELS_A_TASK) * 2 * stride];
        sums.par_chunks_mut(2 * stride).enumerate().for_each(|(task, sums)| {
            vectorized!(simd, {
                let end = pixels.min((task + 1) * PIXELS_A_TASK);
                for first in (task * PIXELS_A_TASK..end).step_by(PIXELS_A_PASS) {
                    for channel in (0..stride).step_by(S::LANES) {
                        let mean = Vector::load(simd, mean, channel);
                        let (mut plain, mut centred) = (Vector::zero(simd), Vector::zero(simd));
                        for pixel in first..end.min(first + PIXELS_A_PASS) {
                            // SAFETY: the pixel and the channel are within the layout.
                            let [raw, gradient] = unsafe { self.read(simd, pixel * stride, channel) };
                            plain = plain + gradient;
                            centred = gradient.mul_add(raw - mean, centred);
                        }
                        plain.add_to(sums, channel);
                        centred.add_to(sums, stride + channel);
                    }
                }
            });
        });
        sum_rows(&sums, 2 * stride)
    }
}

/// The gradient of a convolution's raw output. It is never stored: the convolution computes it as it reads.
#[derive(Clone, Copy)]
pub struct RawGradient<'a> {
    rectified: Rectified<'a>,
    slope: &'a [f32],
    offset: &'a [f32],
}

impl Source for RawGradient<'_> {
    fn layout(&self) -> Layout {
        self.rectified.output.layout()
    }

    #[inline(always)]
    unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> Vector<S> {
        // SAFETY: the caller's promise, and each table has an entry for every stored channel.
        unsafe {
            let [raw, gradient] = self.rectified.read(simd, pixel, channel);
            let slope = Vector::load_unchecked(simd, self.slope, channel);
            let through_statistics = raw.mul_add(slope, Vector::load_unchecked(simd, self.offset, channel));
            gradient.mul_add(Vector::load_unchecked(simd, self.rectified.output.scale(), channel), through_statistics)
        }
    }
}
