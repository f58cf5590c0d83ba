//! Convolutions of any odd side and any stride, padded by half the side, as matrix products over gathered patches. They
//! serve where [`crate::conv`] can't. Weights are `[outputs, inputs, side, side]`.

use crate::features::{Source, Wide, narrow, windows_over};
use crate::gemm::{Left, Panels, Product};
use crate::matrix::{Matrix, pack_row};
use crate::norm::{RawGradient, Statistics};
use crate::parallel::{part_size, pieces, sum_parts, sum_rows};
use crate::simd::{MOST_LANES, Vector, dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Features, Layout};
use rayon::prelude::*;

/// The pixels of one matrix product.
const BLOCK: usize = 48;
/// Added to a row that is read across, so that its neighbours don't compete for a cache set.
const STAGGER: usize = 16;

/// One layer's geometry. A patch holds the window's pixels in reading order.
#[derive(Clone, Copy)]
pub struct Direct {
    from: Layout,
    to: Layout,
    side: usize,
    stride: usize,
    /// The values that a pixel has in a patch: without padding if that is most of a vector, as for RGB.
    pitch: usize,
    /// The values of a patch.
    len: usize,
}

impl Direct {
    pub fn new(from: Layout, channels: usize, side: usize, stride: usize) -> Self {
        assert!(!side.is_multiple_of(2));
        let to = Layout { height: from.height.div_ceil(stride), width: from.width.div_ceil(stride), channels, ..from };
        let pitch = if from.channels < from.isa.lanes() { from.channels } else { from.stride() };
        Self { from, to, side, stride, pitch, len: (side * side * pitch).next_multiple_of(from.isa.lanes()) }
    }

    pub fn output_layout(&self) -> Layout {
        self.to
    }

    /// The raw output, and its statistics over the batch.
    pub fn forward(&self, input: Features, weights: &[f32]) -> (Buffer, Statistics) {
        self.check(input.layout(), self.to);
        dispatch!(self.to.isa, simd => self.forward_with(simd, input, weights))
    }

    pub fn input_gradient(&self, weights: &[f32], gradient: RawGradient) -> Buffer {
        self.check(self.from, gradient.layout());
        dispatch!(self.to.isa, simd => {
            let mut of_patches = self.of_patches(simd, weights, gradient);
            // A 1×1 window's patches are the pixels themselves.
            if (self.side, self.stride, self.pitch) == (1, 1, self.from.stride()) && self.from.isa.packing() == 1 {
                of_patches.truncate(self.from.stored_len());
                return of_patches;
            }
            self.scatter(simd, &of_patches)
        })
    }

    pub fn weight_gradient(&self, input: Features, gradient: RawGradient) -> Vec<f32> {
        const OUTPUTS_A_TASK: usize = 16;
        self.check(input.layout(), gradient.layout());
        let sums = dispatch!(self.to.isa, simd => self.correlate(simd, input, gradient));
        let filter_len = self.filter_len();
        let taps = self.taps();
        let mut weights = vec![0.0; self.to.channels * filter_len];
        weights.par_chunks_mut(OUTPUTS_A_TASK * filter_len).enumerate().for_each(|(task, weights)| {
            for (tap, sums) in taps.iter().zip(sums.chunks_exact(self.to.stride())) {
                let Some(tap) = *tap else { continue };
                let filters = weights.chunks_exact_mut(filter_len);
                filters.zip(&sums[task * OUTPUTS_A_TASK..]).for_each(|(filter, sum)| filter[tap] = *sum);
            }
        });
        weights
    }

    /// The unchecked reads rest on this.
    fn check(&self, from: Layout, to: Layout) {
        let shape = |of: Layout| (of.batch, of.height, of.width, of.channels, of.isa.name());
        assert_eq!([from, to].map(shape), [self.from, self.to].map(shape));
    }

    fn filter_len(&self) -> usize {
        self.from.channels * self.side * self.side
    }

    /// For each value of a patch, its weight's place in a filter.
    fn taps(&self) -> Vec<Option<usize>> {
        let area = self.side * self.side;
        let places = (0..self.len).map(|at| (at / self.pitch, at % self.pitch));
        places
            .map(|(tap, channel)| (tap < area && channel < self.from.channels).then_some(channel * area + tap))
            .collect()
    }

    /// For each stored output channel, where its filter starts.
    fn filters(&self) -> Vec<Option<usize>> {
        (0..self.to.stride()).map(|output| (output < self.to.channels).then_some(output * self.filter_len())).collect()
    }

    /// Room for [`Self::gather`], whose last vector may overhang.
    fn patch(&self) -> Vec<f32> {
        vec![0.0; self.len + MOST_LANES]
    }

    fn gather<S: Unit>(&self, simd: S, input: Features, pixel: usize, patch: &mut [f32]) {
        let Self { from, to, side, stride, pitch, .. } = *self;
        let image = pixel / to.width / to.height;
        let channels = from.stride();
        let [top, left] =
            [pixel / to.width % to.height, pixel % to.width].map(|at| (at * stride).wrapping_sub(side / 2));
        vectorized!(simd, {
            for dy in 0..side {
                for dx in 0..side {
                    let y = top.wrapping_add(dy);
                    let x = left.wrapping_add(dx);
                    for channel in (0..channels).step_by(S::LANES) {
                        let value = if y < from.height && x < from.width && image < from.batch {
                            // SAFETY: the pixel is in the layout, which `check` compared with the input's.
                            unsafe {
                                input.read(simd, ((image * from.height + y) * from.width + x) * channels, channel)
                            }
                        } else {
                            Vector::zero(simd)
                        };
                        value.store(patch, (dy * side + dx) * pitch + channel);
                    }
                }
            }
        });
    }

    fn forward_with<S: Unit>(&self, simd: S, input: Features, weights: &[f32]) -> (Buffer, Statistics) {
        let to = self.to;
        let columns = self.to.stride();
        let words = self.len / S::PACKING;
        let weights = Matrix::new(simd, weights, &self.taps(), &self.filters());
        let mut output = Buffer::dirty(to.stored_len());
        let mut moments = vec![0.0; to.pixels().div_ceil(BLOCK) * 2 * columns];
        let blocks = (output.par_chunks_mut(BLOCK * columns / S::PACKING), moments.par_chunks_mut(2 * columns));
        let scratch = || (self.patch(), Buffer::dirty(BLOCK * (words + STAGGER)), Wide::new::<S>(BLOCK * columns));
        blocks.into_par_iter().enumerate().for_each_init(
            scratch,
            |(patch, patches, wide), (block, (output, moments))| {
                let rows = S::PACKING * output.len() / columns;
                for (pixel, row) in (block * BLOCK..).zip(patches.chunks_exact_mut(words + STAGGER).take(rows)) {
                    self.gather(simd, input, pixel, patch);
                    narrow(simd, &patch[..self.len], &mut row[..words]);
                }
                wide.write(simd, output, |output| {
                    weights.multiply(simd, Left::rows(patches, words + STAGGER), output);
                    add_moments(simd, output, moments);
                });
            },
        );
        (output, Statistics::from_moments(&sum_rows(&moments, 2 * columns), to))
    }

    /// The gradient of each output pixel's patch.
    fn of_patches<S: Unit>(&self, simd: S, weights: &[f32], gradient: RawGradient) -> Buffer {
        let weights = Matrix::new(simd, weights, &self.filters(), &self.taps());
        let channels = self.to.stride();
        let words = channels / S::PACKING;
        let mut of_patches = Buffer::dirty(self.to.pixels() * self.len + MOST_LANES);
        let (all, overhang) = of_patches.split_at_mut(self.to.pixels() * self.len);
        overhang.fill(0.0);
        let scratch = || (vec![0.0; channels], Buffer::dirty(BLOCK * (words + STAGGER)));
        all.par_chunks_mut(BLOCK * self.len).enumerate().for_each_init(
            scratch,
            |(values, rows), (block, of_patches)| {
                let rows_used = rows.chunks_exact_mut(words + STAGGER).take(of_patches.len() / self.len);
                for (pixel, row) in (block * BLOCK..).zip(rows_used) {
                    gradient.copy_to(simd, pixel, values);
                    narrow(simd, values, &mut row[..words]);
                }
                weights.multiply(simd, Left::rows(rows, words + STAGGER), of_patches);
            },
        );
        of_patches
    }

    /// Adds up, for each input pixel, its share of every patch that holds it.
    fn scatter<S: Unit>(&self, simd: S, of_patches: &[f32]) -> Buffer {
        let Self { from, to, side, stride, pitch, len } = *self;
        let mut of_input = Buffer::dirty(from.stored_len());
        let rows = of_input.par_chunks_mut(from.row_len()).enumerate();
        rows.for_each_init(
            || Wide::new::<S>(from.row_len()),
            |wide, (row, of_input)| {
                wide.write(simd, of_input, |of_input| {
                    of_input.fill(0.0);
                    vectorized!(simd, {
                        for (x, total) in of_input.chunks_exact_mut(from.stride()).enumerate() {
                            for (dy, out_y) in windows_over(row % from.height, side, stride, to.height) {
                                for (dx, out_x) in windows_over(x, side, stride, to.width) {
                                    let patch = (row / from.height * to.height + out_y) * to.width + out_x;
                                    let at = patch * len + (dy * side + dx) * pitch;
                                    for channel in (0..total.len()).step_by(S::LANES) {
                                        Vector::load(simd, of_patches, at + channel).add_to(total, channel);
                                    }
                                }
                            }
                            // A narrow pitch lets a vector reach into the next tap.
                            total[from.channels..].fill(0.0);
                        }
                    });
                });
            },
        );
        of_input
    }

    /// The weights' gradient, as `[patch, stored outputs]`.
    fn correlate<S: Unit>(&self, simd: S, input: Features, gradient: RawGradient) -> Buffer {
        const PIXELS: usize = 256;
        const ROWS_A_TASK: usize = 32;
        let pixels = self.to.pixels();
        let columns = self.to.stride();
        let [patch_stride, gradient_stride] = [self.len, columns].map(|len| len + STAGGER);
        let parts = Vec::from_iter(pieces(pixels, part_size(pixels, 1024).next_multiple_of(PIXELS)));
        let parts = parts.into_par_iter().map(|part| {
            let mut sums = Buffer::dirty(self.len * columns);
            let [mut patches, mut gradients] =
                [patch_stride, gradient_stride].map(|stride| Buffer::dirty(PIXELS * stride));
            for block in pieces(part.len(), PIXELS) {
                let [of_patches, of_gradients] =
                    [patch_stride, gradient_stride].map(|stride| ROWS_A_TASK / S::PACKING * stride);
                let tasks = patches.par_chunks_mut(of_patches).zip(gradients.par_chunks_mut(of_gradients));
                tasks.take(block.len().div_ceil(ROWS_A_TASK)).enumerate().for_each(|(task, (patches, gradients))| {
                    let mut patch = self.patch();
                    let mut values = vec![0.0; columns];
                    let first = block.start + task * ROWS_A_TASK;
                    for (row, pixel) in (part.start + first..part.start + block.end).take(ROWS_A_TASK).enumerate() {
                        self.gather(simd, input, pixel, &mut patch);
                        gradient.copy_to(simd, pixel, &mut values);
                        pack_row(simd, &patch[..self.len], &mut patches[row / S::PACKING * patch_stride..], row);
                        pack_row(simd, &values, &mut gradients[row / S::PACKING * gradient_stride..], row);
                    }
                });
                let inner = block.len().div_ceil(S::PACKING);
                let accumulate = block.start > 0;
                sums.par_chunks_mut(BLOCK * columns).enumerate().for_each(|(nth, sums)| {
                    Product { rows: sums.len() / columns, inner, columns, accumulate }.run(
                        simd,
                        Left::transposed(&patches[nth * BLOCK..], patch_stride),
                        (&gradients, Panels::row_major::<S>(gradient_stride)),
                        (sums, Panels::row_major::<S>(columns)),
                    );
                });
            }
            sums
        });
        sum_parts(parts.collect())
    }
}

/// `moments` is `[2, columns]`: sums, then sums of squares.
fn add_moments<S: Unit>(simd: S, rows: &[f32], moments: &mut [f32]) {
    let columns = moments.len() / 2;
    vectorized!(simd, {
        for row in rows.chunks_exact(columns) {
            for column in (0..columns).step_by(S::LANES) {
                let value = Vector::load(simd, row, column);
                value.add_to(moments, column);
                (value * value).add_to(moments, columns + column);
            }
        }
    });
}
