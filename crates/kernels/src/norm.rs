//! Batch norm, group norm and ReLU. None has a forward pass of its own: they become the [`Activation`] that readers apply.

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

/// Gives each run of `group` values its mean.
fn pool(values: &mut [f64], group: usize) {
    values.chunks_exact_mut(group).for_each(|values| values.fill(values.iter().sum::<f64>() / group as f64));
}

impl Statistics {
    /// Those of each run of `group` channels taken together. Of a single image, that is group norm.
    pub fn pooled(self, group: usize) -> Self {
        let mut mean = Vec::from_iter(self.mean.iter().map(|&mean| f64::from(mean)));
        pool(&mut mean, group);
        let spread = |channel: usize| {
            f64::from(self.variance[channel]) + (f64::from(self.mean[channel]) - mean[channel]).powi(2)
        };
        let mut variance = Vec::from_iter((0..mean.len()).map(spread));
        pool(&mut variance, group);
        let [mean, variance] = [mean, variance].map(|values| values.into_iter().map(|value| value as f32).collect());
        Self { mean, variance }
    }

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

    /// The norm with these statistics.
    pub fn activation(&self, gamma: &[f32], beta: &[f32], layout: Layout) -> Activation {
        let mut scale = vec![0.0; layout.stride()];
        let mut shift = vec![0.0; layout.stride()];
        for channel in 0..layout.channels {
            scale[channel] = gamma[channel] * self.inverse_deviation(channel);
            shift[channel] = beta[channel] - self.mean[channel] * scale[channel];
        }
        Activation { scale, shift, floor: f32::NEG_INFINITY }
    }
}

/// The backward pass through any ReLU, and a norm that used the batch's own statistics.
pub struct Backward<'a> {
    pub gamma: Vec<f32>,
    pub beta: Vec<f32>,
    rectified: Rectified<'a>,
    slope: Vec<f32>,
    offset: Vec<f32>,
}

impl<'a> Backward<'a> {
    /// `group` is what the statistics were [pooled](Statistics::pooled) by, or 1.
    pub fn new(output: Features<'a>, statistics: &Statistics, group: usize, gradient: &'a [f32]) -> Self {
        let layout = output.layout();
        let rectified = Rectified::new(output, gradient);
        let stride = layout.stride();
        let channels = layout.channels;
        let count = layout.pixels() as f64;
        let mut mean = statistics.mean.clone();
        mean.resize(stride, 0.0);
        let sums = dispatch!(layout.isa, simd => rectified.sums(simd, &mean));

        let inverse = |channel: usize| f64::from(statistics.inverse_deviation(channel));
        let of_gamma = Vec::from_iter((0..channels).map(|channel| sums[stride + channel] * inverse(channel)));
        let [(beta, through_mean), (gamma, through_variance)] = [&sums[..channels], &of_gamma].map(|sums| {
            let mut scaled =
                Vec::from_iter(sums.iter().zip(output.scale()).map(|(sum, &scale)| sum * f64::from(scale) / count));
            pool(&mut scaled, group);
            (sums.iter().map(|&sum| sum as f32).collect(), scaled)
        });
        let mut slope = vec![0.0; stride];
        let mut offset = vec![0.0; stride];
        for channel in 0..channels {
            let fall = inverse(channel) * through_variance[channel];
            slope[channel] = -fall as f32;
            offset[channel] = (fall * f64::from(mean[channel]) - through_mean[channel]) as f32;
        }
        Self { gamma, beta, rectified, slope, offset }
    }

    pub fn raw_gradient(&self) -> RawGradient<'_> {
        RawGradient { rectified: self.rectified, slope: &self.slope, offset: &self.offset }
    }
}

/// A layer's output with its gradient, read as the gradient before the ReLU.
#[derive(Clone, Copy)]
pub(crate) struct Rectified<'a> {
    output: Features<'a>,
    gradient: &'a [f32],
}

impl Source for Rectified<'_> {
    fn layout(&self) -> Layout {
        self.output.layout()
    }

    #[inline(always)]
    unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> Vector<S> {
        // SAFETY: the caller's promise.
        unsafe { self.with_raw(simd, pixel, channel)[1] }
    }
}

impl<'a> Rectified<'a> {
    pub fn new(output: Features<'a>, gradient: &'a [f32]) -> Self {
        assert_eq!(gradient.len(), output.layout().stored_len());
        Self { output, gradient }
    }

    /// The raw value, and the gradient where the ReLU let the value through.
    ///
    /// # Safety
    /// As for [`Source::read`].
    #[inline(always)]
    unsafe fn with_raw<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> [Vector<S>; 2] {
        let zero = Vector::zero(simd);
        let floor = Vector::splat(simd, self.output.floor());
        // SAFETY: the caller's promise, and the gradient is as long as the output.
        unsafe {
            let [raw, normed] = self.output.raw_and_normed(simd, pixel, channel);
            [raw, floor.if_below(normed, Vector::widen(simd, self.gradient, pixel + channel), zero)]
        }
    }

    /// `[2, stride]`: the sums of the gradient, and of the gradient times the centred value.
    fn sums<S: Unit>(self, simd: S, mean: &[f32]) -> Vec<f64> {
        const PIXELS_A_TASK: usize = 512;
        /// Summed in registers, yet few enough that memory is still read nearly in order.
        const PIXELS_A_PASS: usize = 8;
        let pixels = self.output.layout().pixels();
        let stride = mean.len();
        let mut sums = vec![0.0; pixels.div_ceil(PIXELS_A_TASK) * 2 * stride];
        sums.par_chunks_mut(2 * stride).enumerate().for_each(|(task, sums)| {
            vectorized!(simd, {
                let end = pixels.min((task + 1) * PIXELS_A_TASK);
                for first in (task * PIXELS_A_TASK..end).step_by(PIXELS_A_PASS) {
                    for channel in (0..stride).step_by(S::LANES) {
                        let mean = Vector::load(simd, mean, channel);
                        let mut plain = Vector::zero(simd);
                        let mut centred = Vector::zero(simd);
                        for pixel in first..end.min(first + PIXELS_A_PASS) {
                            // SAFETY: the pixel and the channel are within the layout.
                            let [raw, gradient] = unsafe { self.with_raw(simd, pixel * stride, channel) };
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
            let [raw, gradient] = self.rectified.with_raw(simd, pixel, channel);
            let slope = Vector::load_unchecked(simd, self.slope, channel);
            let through_statistics = raw.mul_add(slope, Vector::load_unchecked(simd, self.offset, channel));
            gradient.mul_add(Vector::load_unchecked(simd, self.rectified.output.scale(), channel), through_statistics)
        }
    }
}
