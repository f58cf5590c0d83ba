//! A 1×1 convolution with a bias, as matrix products in blocks that fit the caches.

use super::{add_scaled, gelu, sum_of};
use crate::features::Wide;
use crate::gemm::Left;
use crate::matrix::{Matrix, pack_row};
use crate::parallel::{even_pieces, part_size, sum_parts};
use crate::simd::{dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Isa};
use rayon::prelude::*;

/// The most pixels that a task multiplies by the weights.
const PIXELS_A_TASK: usize = 96;
/// The rows that the product holds in registers.
const REGISTER_ROWS: usize = 6;
/// Added to a row that is read across, so that its neighbours don't compete for a cache set.
const STAGGER: usize = 16;
/// A block of the weights' gradient sums over so many pixels, for so many outputs. Both operands then stay in the first cache.
const PIXELS_A_SUM: usize = 128;
const OUTPUTS_A_SUM: usize = 48;
const FEWEST_PIXELS_A_PART: usize = 768;

#[derive(Clone, Copy)]
pub struct Pointwise<'a> {
    pub isa: Isa,
    /// `[outputs, inputs]`
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    /// Set for the end of a ConvNeXt block. The input then goes through GELU, and each output is multiplied by this.
    pub layer_scale: Option<&'a [f32]>,
}

impl Pointwise<'_> {
    fn outputs(self) -> usize {
        self.bias.len()
    }

    fn inputs(self) -> usize {
        self.weights.len() / self.outputs()
    }

    /// A `residual` is added to the result.
    pub fn forward(self, input: &[f32], residual: Option<&[f32]>) -> Buffer {
        dispatch!(self.isa, simd => self.forward_with(simd, input, residual))
    }

    pub fn input_gradient(self, input: &[f32], gradient: &[f32]) -> Buffer {
        dispatch!(self.isa, simd => self.input_gradient_with(simd, input, gradient))
    }

    /// The weights' gradient, then those of the bias and of any layer scale.
    pub fn gradients(self, input: &[f32], gradient: &[f32]) -> (Buffer, [Vec<f32>; 2]) {
        let inputs = self.inputs();
        let (mut of_weights, mut of_bias) = dispatch!(self.isa, simd => self.correlate(simd, input, gradient));
        let Some(scale) = self.layer_scale else { return (of_weights, [of_bias, vec![]]) };
        // The scale's gradient follows from the unscaled layer's, so that layer's output needn't be kept.
        let rows = (of_weights.par_chunks_mut(inputs), &mut of_bias, self.weights.par_chunks(inputs), self.bias, scale);
        let of_scale = rows.into_par_iter().map(|(of_weights, of_bias, weights, bias, scale)| {
            let of_scale = sum_of(of_weights, weights, |slope, weight| slope * weight) + *of_bias * bias;
            of_weights.iter_mut().for_each(|slope| *slope *= scale);
            *of_bias *= scale;
            of_scale
        });
        let of_scale = of_scale.collect();
        (of_weights, [of_bias, of_scale])
    }

    /// A pixel's inputs, after any GELU.
    fn activated<S: Unit>(self, simd: S, input: &[f32], pixel: usize, to: &mut [f32]) {
        let values = &input[pixel * self.inputs()..][..self.inputs()];
        if self.layer_scale.is_none() {
            return to[..values.len()].copy_from_slice(values);
        }
        vectorized!(simd, {
            for (to, &value) in to.iter_mut().zip(values) {
                *to = gelu::gelu(value);
            }
        });
    }

    fn forward_with<S: Unit>(self, simd: S, input: &[f32], residual: Option<&[f32]>) -> Buffer {
        let [inputs, outputs] = [self.inputs(), self.outputs()];
        let transposed = Matrix::of_rows(simd, inputs, outputs, |rows, tile, pitch| {
            for (output, weights) in self.weights.chunks_exact(inputs).enumerate() {
                tile.chunks_exact_mut(pitch)
                    .zip(&weights[rows.clone()])
                    .for_each(|(row, weight)| row[output] = *weight);
            }
        });
        let load = |pixel, to: &mut [f32]| self.activated(simd, input, pixel, to);
        let store = |pixel: usize, sums: &[f32], to: &mut [f32]| {
            vectorized!(simd, {
                to.iter_mut().zip(sums).zip(self.bias).for_each(|((to, sum), bias)| *to = sum + bias);
                if let Some(scale) = self.layer_scale {
                    to.iter_mut().zip(scale).for_each(|(to, scale)| *to *= scale);
                }
                if let Some(residual) = residual {
                    add_scaled(to, &residual[pixel * outputs..], 1.0);
                }
            });
        };
        each_pixel_times(simd, &transposed, [input.len() / inputs, inputs, outputs], load, store)
    }

    fn input_gradient_with<S: Unit>(self, simd: S, input: &[f32], gradient: &[f32]) -> Buffer {
        let [inputs, outputs] = [self.inputs(), self.outputs()];
        let weights = Matrix::of_rows(simd, outputs, inputs, |rows, tile, pitch| {
            for (output, row) in rows.zip(tile.chunks_exact_mut(pitch)) {
                let scale = self.layer_scale.map_or(1.0, |scale| scale[output]);
                let weights = &self.weights[output * inputs..][..inputs];
                row.iter_mut().zip(weights).for_each(|(to, weight)| *to = scale * weight);
            }
        });
        let load = |pixel: usize, to: &mut [f32]| to.copy_from_slice(&gradient[pixel * outputs..][..outputs]);
        let store = |pixel: usize, sums: &[f32], to: &mut [f32]| {
            if self.layer_scale.is_none() {
                return to.copy_from_slice(&sums[..inputs]);
            }
            vectorized!(simd, {
                for ((to, sum), &value) in to.iter_mut().zip(sums).zip(&input[pixel * inputs..]) {
                    *to = sum * gelu::slope(value);
                }
            });
        };
        each_pixel_times(simd, &weights, [gradient.len() / outputs, outputs, inputs], load, store)
    }

    /// The gradients of the weights and of the bias, before any layer scale.
    fn correlate<S: Unit>(self, simd: S, input: &[f32], gradient: &[f32]) -> (Buffer, Vec<f32>) {
        let [inputs, outputs] = [self.inputs(), self.outputs()];
        let pixels = input.len() / inputs;
        let columns = inputs.next_multiple_of(S::LANES);
        // Each part has sums of its own, which must cost little beside its products.
        let longest = part_size(pixels, (inputs * outputs / 128).max(FEWEST_PIXELS_A_PART));
        let parts = Vec::from_iter(even_pieces(pixels, longest));
        let parts = parts.into_par_iter().map(|part| {
            let mut sums = Buffer::dirty(outputs * columns + outputs);
            let (of_weights, of_bias) = sums.split_at_mut(outputs * columns);
            of_bias.fill(0.0);
            for block in even_pieces(part.len(), PIXELS_A_SUM) {
                let first = part.start + block.start;
                let gradient = &gradient[first * outputs..][..block.len() * outputs];
                gradient.chunks_exact(outputs).for_each(|pixel| add_scaled(of_bias, pixel, 1.0));
                let values = Matrix::of_rows(simd, block.len(), inputs, |rows, tile, pitch| {
                    for (pixel, row) in rows.zip(tile.chunks_exact_mut(pitch)) {
                        self.activated(simd, input, first + pixel, row);
                    }
                });
                let scratch = || Buffer::dirty(PIXELS_A_SUM * OUTPUTS_A_SUM);
                of_weights.par_chunks_mut(OUTPUTS_A_SUM * columns).enumerate().for_each_init(
                    scratch,
                    |left, (nth, sums)| {
                        let own = sums.len() / columns;
                        let mut slopes = [0.0; OUTPUTS_A_SUM];
                        for (row, pixel) in gradient.chunks_exact(outputs).enumerate() {
                            slopes[..own].copy_from_slice(&pixel[nth * OUTPUTS_A_SUM..][..own]);
                            pack_row(simd, &slopes, &mut left[row / S::PACKING * OUTPUTS_A_SUM..], row);
                        }
                        values.multiply_in_blocks(simd, Left::transposed(left, OUTPUTS_A_SUM), sums, block.start > 0);
                    },
                );
            }
            sums
        });
        let mut sums = sum_parts(parts.collect());
        let of_bias = sums[outputs * columns..].into();
        if columns > inputs {
            (0..outputs)
                .for_each(|output| sums.copy_within(output * columns..output * columns + inputs, output * inputs));
        }
        sums.truncate(outputs * inputs);
        (sums, of_bias)
    }
}

/// `load` gives a pixel's `inner` values. `store` turns their product with `matrix` into its `width` results.
fn each_pixel_times<S: Unit>(
    simd: S,
    matrix: &Matrix,
    [pixels, inner, width]: [usize; 3],
    load: impl Fn(usize, &mut [f32]) + Sync,
    store: impl Fn(usize, &[f32], &mut [f32]) + Sync,
) -> Buffer {
    let words = inner.next_multiple_of(S::LANES) / S::PACKING;
    let columns = width.next_multiple_of(S::LANES);
    // No sum crosses pixels, so their division may follow the threads.
    let tasks = pixels.div_ceil(PIXELS_A_TASK).next_multiple_of(rayon::current_num_threads());
    let block = pixels.div_ceil(tasks).next_multiple_of(REGISTER_ROWS);
    let scratch = || (Buffer::dirty(block * (words + STAGGER)), Buffer::dirty(block * columns), Wide::new::<S>(words));
    let mut output = Buffer::dirty(pixels * width);
    output.par_chunks_mut(block * width).enumerate().for_each_init(scratch, |(left, sums, wide), (nth, output)| {
        let own = nth * block..nth * block + output.len() / width;
        for (pixel, row) in own.clone().zip(left.chunks_exact_mut(words + STAGGER)) {
            wide.write(simd, &mut row[..words], |values| {
                load(pixel, &mut values[..inner]);
                values[inner..].fill(0.0);
            });
        }
        matrix.multiply_in_blocks(simd, Left::rows(left, words + STAGGER), &mut sums[..own.len() * columns], false);
        for ((pixel, sums), output) in own.zip(sums.chunks_exact(columns)).zip(output.chunks_exact_mut(width)) {
            store(pixel, sums, output);
        }
    });
    output
}
