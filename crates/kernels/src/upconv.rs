//! The 2×2 transposed convolution of stride 2. Weights are `[inputs, outputs, 2, 2]`.
//!
//! An input row gives two output rows. Each, seen as `[width, 2 × stride]`, is one matrix product.

use crate::features::{Source, Wide};
use crate::gemm::{Left, Packed, Panels, Product};
use crate::parallel::{part_size, sum_parts};
use crate::simd::{dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Features, Layout};
use rayon::prelude::*;

/// The gradients of a layer with weights and a bias.
pub struct Gradients {
    pub input: Buffer,
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

pub fn output_layout(input: Layout, channels: usize) -> Layout {
    Layout { height: 2 * input.height, width: 2 * input.width, channels, ..input }
}

pub fn forward(input: Features, weights: &[f32], bias: &[f32]) -> Buffer {
    dispatch!(input.layout().isa, simd => Layer::new(input, weights).forward(simd, bias))
}

pub fn backward(input: Features, weights: &[f32], gradient: &[f32]) -> Gradients {
    dispatch!(input.layout().isa, simd => Layer::new(input, weights).backward(simd, gradient))
}

struct Layer<'a> {
    input: Features<'a>,
    weights: &'a [f32],
    from: Layout,
    to: Layout,
    /// The values of two output pixels.
    pair: usize,
}

impl<'a> Layer<'a> {
    fn new(input: Features<'a>, weights: &'a [f32]) -> Self {
        let from = input.layout();
        let to = output_layout(from, weights.len() / (4 * from.channels));
        Self { input, weights, from, to, pair: 2 * to.stride() }
    }

    /// Where the weight from an input channel to a column of output row `dy` is stored, unless either is padding.
    fn weight_index(&self, dy: usize, channel: usize, column: usize) -> Option<usize> {
        let dx = usize::from(column >= self.pair / 2);
        let output = column - dx * self.pair / 2;
        (channel < self.from.channels && output < self.to.channels)
            .then(|| (channel * self.to.channels + output) * 4 + dy * 2 + dx)
    }

    fn weight(&self, dy: usize, channel: usize, column: usize) -> f32 {
        self.weight_index(dy, channel, column).map_or(0.0, |index| self.weights[index])
    }

    fn forward<S: Unit>(&self, simd: S, bias: &[f32]) -> Buffer {
        let Self { input, from, to, pair, .. } = *self;
        let weights: Vec<_> = (0..2)
            .into_par_iter()
            .map(|dy| Packed::new::<S>(from.channels, pair, |channel, column| self.weight(dy, channel, column)))
            .collect();
        let mut biases = bias.to_vec();
        biases.resize(to.stride(), 0.0);
        let biases = biases.repeat(to.width);

        let product = Product { rows: from.width, inner: from.channels, columns: pair, accumulate: true };
        let mut output = Buffer::dirty(to.stored_len());
        let rows = output.par_chunks_mut(2 * to.row_len()).enumerate();
        rows.for_each_init(
            || (Buffer::dirty(from.width * from.stride()), Wide::new::<S>(to.row_len())),
            |(activated, wide), (row, output)| {
                input.copy_to(simd, row * from.width, activated);
                for (output, weights) in output.chunks_exact_mut(to.row_len()).zip(&weights) {
                    wide.write(simd, output, |output| {
                        output.copy_from_slice(&biases);
                        let left = Left::rows(activated, from.stride());
                        product.run(simd.plain(), left, weights.operand(), (output, Panels::row_major::<S>(pair)));
                    });
                }
            },
        );
        output
    }

    fn backward<S: Unit>(&self, simd: S, gradient: &[f32]) -> Gradients {
        let Self { input, from, to, pair, .. } = *self;
        assert_eq!(gradient.len(), to.stored_len());
        let stride = from.stride();
        let weights: Vec<_> = (0..2)
            .into_par_iter()
            .map(|dy| Packed::new::<S>(pair, stride, |column, channel| self.weight(dy, channel, column)))
            .collect();
        let sums_layout = Panels::packed::<S>(from.channels, pair);
        let sums_len = sums_layout.packed_len(pair);

        let part = part_size(from.batch * from.height, 128_usize.div_ceil(from.width));
        let mut of_input = Buffer::dirty(from.stored_len());
        let parts = of_input.par_chunks_mut(part * from.row_len()).enumerate().map(|(index, of_input)| {
            let mut activated = Buffer::dirty(from.width * stride);
            let [mut wide_input, mut wide_output] = [from, to].map(|layout| Wide::new::<S>(layout.row_len()));
            let mut sums = Buffer::zeroed(2 * sums_len + pair);
            let (grad_weight, of_bias) = sums.split_at_mut(2 * sums_len);
            for (row, of_input) in (index * part..).zip(of_input.chunks_exact_mut(from.row_len())) {
                input.copy_to(simd, row * from.width, &mut activated);
                wide_input.write(simd, of_input, |of_input| {
                    for (dy, grad_weight) in grad_weight.chunks_exact_mut(sums_len).enumerate() {
                        let gradient =
                            wide_output.read(simd, &gradient[(2 * row + dy) * to.row_len()..][..to.row_len()]);
                        add_rows(simd, gradient, of_bias);
                        Product { rows: from.width, inner: pair, columns: stride, accumulate: dy == 1 }.run(
                            simd.plain(),
                            Left::rows(gradient, pair),
                            weights[dy].operand(),
                            (of_input, Panels::row_major::<S>(stride)),
                        );
                        Product { rows: from.channels, inner: from.width, columns: pair, accumulate: true }.run(
                            simd.plain(),
                            Left::transposed(&activated, stride),
                            (gradient, Panels::row_major::<S>(pair)),
                            (grad_weight, sums_layout),
                        );
                    }
                });
            }
            sums
        });
        let sums = sum_parts(parts.collect());

        let mut weights = vec![0.0; self.weights.len()];
        for dy in 0..2 {
            for channel in 0..from.channels {
                for column in 0..pair {
                    if let Some(index) = self.weight_index(dy, channel, column) {
                        weights[index] = sums[dy * sums_len + sums_layout.at(channel, column)];
                    }
                }
            }
        }
        let (left, right) = sums[2 * sums_len..].split_at(pair / 2);
        let bias = left.iter().zip(right).take(to.channels).map(|(left, right)| left + right).collect();
        Gradients { input: of_input, weights, bias }
    }
}

fn add_rows<S: Unit>(simd: S, rows: &[f32], total: &mut [f32]) {
    vectorized!(simd, {
        for row in rows.chunks_exact(total.len()) {
            for column in (0..total.len()).step_by(S::LANES) {
                crate::simd::Vector::load(simd, row, column).add_to(total, column);
            }
        }
    });
}
