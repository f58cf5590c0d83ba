//! A 7×7 convolution of each channel alone, which keeps the size. Weights are `[channels, 7, 7]`.

use crate::buffers::{Buffer, Gpu, Layout, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

const SIDE: usize = 7;
const PADDING: usize = 3;
const TAPS: usize = 49;
/// The sums of a channel's gradient: its taps, and its bias.
const TERMS: usize = 50;

/// So that neighbouring threads read neighbouring weights.
#[cube(launch)]
fn by_tap(weights: &[f32], filters: &mut [f32], #[comptime] mirrored: bool) {
    if ABSOLUTE_POS < filters.len() {
        let channels = filters.len() / TAPS;
        let mut tap = ABSOLUTE_POS / channels;
        if mirrored {
            tap = TAPS - 1 - tap;
        }
        filters[ABSOLUTE_POS] = weights[ABSOLUTE_POS % channels * TAPS + tap];
    }
}

/// The taps of an axis that fall within it, from the first to before the second.
#[cube]
fn taps_within(at: usize, len: usize) -> (usize, usize) {
    (PADDING - at.min(PADDING), (len + PADDING - at).min(SIDE))
}

#[cube(launch)]
fn depthwise(
    input: &[f32],
    filters: &[f32],
    bias: &[f32],
    output: &mut [f32],
    height: usize,
    width: usize,
    #[comptime] biased: bool,
) {
    if ABSOLUTE_POS < output.len() {
        let channels = filters.len() / TAPS;
        let channel = ABSOLUTE_POS % channels;
        let pixel = ABSOLUTE_POS / channels;
        let (top, bottom) = taps_within(pixel / width % height, height);
        let (left, right) = taps_within(pixel % width, width);
        let mut sum = 0.0f32;
        if biased {
            sum = bias[channel];
        }
        for dy in top..bottom {
            for dx in left..right {
                let source = pixel + dy * width + dx - PADDING * (width + 1);
                sum += input[source * channels + channel] * filters[(dy * SIDE + dx) * channels + channel];
            }
        }
        output[ABSOLUTE_POS] = sum;
    }
}

/// `parts` is `[parts, terms, channels]`, and a part takes every so many rows.
#[cube(launch)]
fn depthwise_products(
    input: &[f32],
    gradient: &[f32],
    parts: &mut [f32],
    height: usize,
    width: usize,
    channels: usize,
) {
    if ABSOLUTE_POS < parts.len() {
        let channel = ABSOLUTE_POS % channels;
        let term = ABSOLUTE_POS / channels % TERMS;
        let rows = gradient.len() / (width * channels);
        let mut sum = 0.0f32;
        for row in range_stepped(ABSOLUTE_POS / channels / TERMS, rows, parts.len() / (TERMS * channels)) {
            // Both are too large by the padding.
            let y = row % height + term / SIDE;
            for column in 0..width {
                let x = column + term % SIDE;
                let slope = gradient[(row * width + column) * channels + channel];
                if term == TAPS {
                    sum += slope;
                } else if y >= PADDING && y < height + PADDING && x >= PADDING && x < width + PADDING {
                    sum += slope * input[((row + term / SIDE - PADDING) * width + x - PADDING) * channels + channel];
                }
            }
        }
        parts[ABSOLUTE_POS] = sum;
    }
}

impl Gpu {
    pub fn depthwise(&self, input: &Buffer, layout: Layout, weights: &Buffer, bias: &Buffer) -> Buffer {
        self.filter_channels(input, layout, weights, Some(bias))
    }

    /// Returns the input's gradient, and writes those of the weights and of the bias.
    pub fn depthwise_backward(
        &self,
        input: &Buffer,
        layout: Layout,
        weights: &Buffer,
        gradient: &Buffer,
        of_affine: &[Buffer; 2],
    ) -> Buffer {
        let Layout { batch, height, width, channels } = layout;
        let parts = self.room_for_parts(batch * height, TERMS * channels);
        let [a, b, c] = [input, gradient, &parts].map(Buffer::arg);
        depthwise_products::launch(&self.client, self.cubes_for(parts.len()), cube(), a, b, c, height, width, channels);
        self.add_parts(&parts, TERMS, channels, of_affine);
        self.filter_channels(gradient, layout, weights, None)
    }

    /// Without a bias it is the backward pass, whose filters are mirrored.
    fn filter_channels(&self, input: &Buffer, layout: Layout, weights: &Buffer, bias: Option<&Buffer>) -> Buffer {
        let [filters, output] = [weights.len(), input.len()].map(|len| self.floats(len));
        by_tap::launch(
            &self.client,
            self.cubes_for(weights.len()),
            cube(),
            weights.arg(),
            filters.arg(),
            bias.is_none(),
        );
        let [a, b, c, d] = [input, &filters, bias.unwrap_or(weights), &output].map(Buffer::arg);
        let cubes = self.cubes_for(output.len());
        depthwise::launch(&self.client, cubes, cube(), a, b, c, d, layout.height, layout.width, bias.is_some());
        output
    }
}
