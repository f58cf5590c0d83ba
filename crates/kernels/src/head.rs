//! The 1×1 convolution that gives logits. Weights are `[outputs, inputs]`.
//!
//! Logits are `[batch, height, width, outputs]` without padding, cut to the size of the images before they were padded.

use crate::features::{Source, Wide};
use crate::gemm::{Left, Packed, Panels, Product};
use crate::parallel::{part_size, sum_parts};
use crate::simd::dispatch;
use crate::unit::Unit;
use crate::upconv::Gradients;
use crate::{Buffer, Features};
use rayon::prelude::*;

pub fn forward(input: Features, weights: &[f32], bias: &[f32], size: [usize; 2]) -> Buffer {
    dispatch!(input.layout().isa, simd => forward_with(simd, input, weights, bias, size))
}

pub fn backward(input: Features, weights: &[f32], gradient: &[f32], size: [usize; 2]) -> Gradients {
    dispatch!(input.layout().isa, simd => backward_with(simd, input, weights, gradient, size))
}

fn forward_with<S: Unit>(
    simd: S,
    input: Features,
    weights: &[f32],
    bias: &[f32],
    [height, width]: [usize; 2],
) -> Buffer {
    let layout = input.layout();
    let outputs = bias.len();
    let stride = layout.stride();
    let columns = outputs.next_multiple_of(S::LANES);
    let weights = Packed::new::<S>(layout.channels, columns, |channel, output| {
        weights.get(output * layout.channels + channel).copied().unwrap_or(0.0)
    });
    let product = Product { rows: width, inner: layout.channels, columns, accumulate: false };
    let mut logits = Buffer::dirty(layout.batch * height * width * outputs);
    logits.par_chunks_mut(width * outputs).enumerate().for_each_init(
        || (Buffer::dirty(width * stride), Buffer::dirty(width * columns)),
        |(activated, padded), (row, logits)| {
            input.copy_to(simd, (row / height * layout.height + row % height) * layout.width, activated);
            let result = (&mut **padded, Panels::row_major::<S>(columns));
            product.run(simd.plain(), Left::rows(activated, stride), weights.operand(), result);
            for (output, bias) in bias.iter().enumerate() {
                for (logits, padded) in logits.chunks_exact_mut(outputs).zip(padded.chunks_exact(columns)) {
                    logits[output] = padded[output] + bias;
                }
            }
        },
    );
    logits
}

fn backward_with<S: Unit>(
    simd: S,
    input: Features,
    weights: &[f32],
    gradient: &[f32],
    [height, width]: [usize; 2],
) -> Gradients {
    let layout = input.layout();
    let outputs = weights.len() / layout.channels;
    let stride = layout.stride();
    assert_eq!(gradient.len(), layout.batch * height * width * outputs);
    let weights = Packed::new::<S>(outputs, stride, |output, channel| {
        if channel < layout.channels { weights[output * layout.channels + channel] } else { 0.0 }
    });
    let by_pixel = Panels::row_major::<S>(stride);

    let part = part_size(layout.batch * layout.height, 1);
    let mut of_input = Buffer::dirty(layout.stored_len());
    let parts = of_input.par_chunks_mut(part * layout.row_len()).enumerate().map(|(index, of_input)| {
        let mut activated = Buffer::dirty(width * stride);
        let mut wide = Wide::new::<S>(layout.row_len());
        let mut sums = vec![0.0; outputs * stride + outputs];
        let (grad_weight, of_bias) = sums.split_at_mut(outputs * stride);
        for (row, of_input) in (index * part..).zip(of_input.chunks_exact_mut(layout.row_len())) {
            let image = row / layout.height;
            let y = row % layout.height;
            if y >= height {
                of_input.fill(0.0);
                continue;
            }

            let gradient = &gradient[(image * height + y) * width * outputs..][..width * outputs];
            input.copy_to(simd, row * layout.width, &mut activated);
            let back = Product { rows: width, inner: outputs, columns: stride, accumulate: false };
            wide.write(simd, of_input, |of_input| {
                of_input[width * stride..].fill(0.0);
                back.run(simd.plain(), Left::rows(gradient, outputs), weights.operand(), (of_input, by_pixel));
            });
            let across = Product { rows: outputs, inner: width, columns: stride, accumulate: true };
            across.run(
                simd.plain(),
                Left::transposed(gradient, outputs),
                (&activated, by_pixel),
                (grad_weight, by_pixel),
            );
            for (output, total) in of_bias.iter_mut().enumerate() {
                *total += gradient[output..].iter().step_by(outputs).sum::<f32>();
            }
        }
        sums
    });
    let sums = sum_parts(parts.collect());
    let (weights, bias) = sums.split_at(outputs * stride);
    let weights = weights.chunks_exact(stride).flat_map(|row| &row[..layout.channels]).copied().collect();
    Gradients { input: of_input, weights, bias: bias.to_vec() }
}
