//! The gradients of what a layer has for each channel: sums over all pixels, in parts that are then added up.

use crate::buffers::{Buffer, Gpu, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

const MOST_PARTS: usize = 256;

/// `parts` is `[parts, 2, channels]`. `moments` has each pixel's mean and inverse deviation.
#[cube(launch)]
fn partial_products(
    gradient: &[f32],
    values: &[f32],
    moments: &[f32],
    parts: &mut [f32],
    channels: usize,
    #[comptime] standardises: bool,
) {
    if ABSOLUTE_POS < parts.len() / 2 {
        let part = ABSOLUTE_POS / channels;
        let channel = ABSOLUTE_POS % channels;
        let mut weighted = 0.0f32;
        let mut plain = 0.0f32;
        for pixel in range_stepped(part, gradient.len() / channels, parts.len() / (2 * channels)) {
            let slope = gradient[pixel * channels + channel];
            let mut value = values[pixel * channels + channel];
            if standardises {
                value = (value - moments[2 * pixel]) * moments[2 * pixel + 1];
            }
            weighted += slope * value;
            plain += slope;
        }
        parts[2 * part * channels + channel] = weighted;
        parts[(2 * part + 1) * channels + channel] = plain;
    }
}

/// From `[parts, terms, channels]` to `[channels, some terms]`, which start at `first_term`.
#[cube(launch)]
fn add_parts(parts: &[f32], sums: &mut [f32], channels: usize, terms: usize, first_term: usize) {
    if ABSOLUTE_POS < sums.len() {
        let mut total = 0.0f32;
        for at in range_stepped(first_term * channels + ABSOLUTE_POS, parts.len(), terms * channels) {
            total += parts[at];
        }
        sums[ABSOLUTE_POS % channels * (sums.len() / channels) + ABSOLUTE_POS / channels] = total;
    }
}

impl Gpu {
    /// For so many pixels or rows, each of which gives so many sums.
    pub(super) fn room_for_parts(&self, items: usize, sums: usize) -> Buffer {
        self.floats(items.min(MOST_PARTS) * sums)
    }

    /// Each of `sums` takes the next of the `terms`, as many as it has room for.
    pub(super) fn add_parts(&self, parts: &Buffer, terms: usize, channels: usize, sums: &[Buffer]) {
        let mut first_term = 0;
        for own in sums {
            let cubes = self.cubes_for(own.len());
            add_parts::launch(&self.client, cubes, cube(), parts.arg(), own.arg(), channels, terms, first_term);
            first_term += own.len() / channels;
        }
    }

    /// Into the first of `sums`, the gradient times the values; into any second, the gradient alone.
    pub(super) fn column_sums(&self, gradient: &Buffer, values: &Buffer, moments: Option<&Buffer>, sums: &[Buffer]) {
        let channels = sums[0].len();
        let parts = self.room_for_parts(gradient.len() / channels, 2 * channels);
        let cubes = self.cubes_for(parts.len() / 2);
        let [a, b, c, d] = [gradient, values, moments.unwrap_or(values), &parts].map(Buffer::arg);
        partial_products::launch(&self.client, cubes, cube(), a, b, c, d, channels, moments.is_some());
        self.add_parts(&parts, 2, channels, sums);
    }
}
