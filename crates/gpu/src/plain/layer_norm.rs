//! Layer norm over each pixel's channels. A cube has a few pixels, whose threads take the channels in turns.

use crate::buffers::{Buffer, Gpu, THREADS, cube, quad_of};
use crate::launch::cubecl;
use crate::reduce::{Scratch, sum_in};
use cubecl::prelude::*;

const PIXELS: usize = 8;
const THREADS_A_PIXEL: usize = THREADS / PIXELS;

#[cube]
fn own_pixel() -> usize {
    CUBE_POS * PIXELS + UNIT_POS as usize % PIXELS
}

/// Two means over the threads that have this one's pixel.
#[cube]
fn means(shared: &mut Scratch, first: f32, second: f32, channels: usize) -> (f32, f32) {
    let sums = sum_in(shared, quad_of::<f32>(first, second, 0.0f32, 0.0f32), THREADS, PIXELS);
    (sums.extract(0usize) / channels as f32, sums.extract(1usize) / channels as f32)
}

#[cube(launch)]
fn layer_norm(input: &[f32], gamma: &[f32], beta: &[f32], output: &mut [f32], moments: &mut [f32], epsilon: f32) {
    let mut shared = Scratch::new_slice(THREADS);
    let start = own_pixel() * gamma.len();
    let first = UNIT_POS as usize / PIXELS;
    // Threads past the last pixel still come to the barriers.
    let end = select(start < input.len(), gamma.len(), 0usize);
    let mut sum = 0.0f32;
    for channel in range_stepped(first, end, THREADS_A_PIXEL) {
        sum += input[start + channel];
    }
    let (mean, _same) = means(&mut shared, sum, sum, gamma.len());
    let mut squares = 0.0f32;
    for channel in range_stepped(first, end, THREADS_A_PIXEL) {
        squares += (input[start + channel] - mean) * (input[start + channel] - mean);
    }
    let (variance, _same) = means(&mut shared, squares, squares, gamma.len());
    let inverse = 1.0f32 / (variance + epsilon).sqrt();
    for channel in range_stepped(first, end, THREADS_A_PIXEL) {
        output[start + channel] = (input[start + channel] - mean) * inverse * gamma[channel] + beta[channel];
    }
    if first == 0 && end > 0 {
        moments[2 * own_pixel()] = mean;
        moments[2 * own_pixel() + 1] = inverse;
    }
}

#[cube(launch)]
fn layer_norm_backward(input: &[f32], gamma: &[f32], moments: &[f32], gradient: &[f32], of_input: &mut [f32]) {
    let mut shared = Scratch::new_slice(THREADS);
    let start = own_pixel() * gamma.len();
    let first = UNIT_POS as usize / PIXELS;
    let end = select(start < input.len(), gamma.len(), 0usize);
    let pixel = own_pixel().min(moments.len() / 2 - 1);
    let mean = moments[2 * pixel];
    let inverse = moments[2 * pixel + 1];
    let mut plain = 0.0f32;
    let mut weighted = 0.0f32;
    for channel in range_stepped(first, end, THREADS_A_PIXEL) {
        let slope = gradient[start + channel] * gamma[channel];
        plain += slope;
        weighted += slope * (input[start + channel] - mean) * inverse;
    }
    let (through_mean, through_variance) = means(&mut shared, plain, weighted, gamma.len());
    for channel in range_stepped(first, end, THREADS_A_PIXEL) {
        let standard = (input[start + channel] - mean) * inverse;
        let slope = gradient[start + channel] * gamma[channel];
        of_input[start + channel] = (slope - through_mean - standard * through_variance) * inverse;
    }
}

impl Gpu {
    /// The output, and each pixel's moments for the backward pass.
    pub fn layer_norm(&self, input: &Buffer, [gamma, beta]: &[Buffer; 2], epsilon: f32) -> [Buffer; 2] {
        let pixels = input.len() / gamma.len();
        let results = [input.len(), 2 * pixels].map(|len| self.floats(len));
        let [a, b, c, d, e] = [input, gamma, beta, &results[0], &results[1]].map(Buffer::arg);
        layer_norm::launch(&self.client, self.cubes_for(pixels * THREADS_A_PIXEL), cube(), a, b, c, d, e, epsilon);
        results
    }

    /// Returns the input's gradient, and writes gamma's and beta's.
    pub fn layer_norm_backward(
        &self,
        [input, gamma, moments]: [&Buffer; 3],
        gradient: &Buffer,
        of_affine: &[Buffer; 2],
    ) -> Buffer {
        self.column_sums(gradient, input, Some(moments), of_affine);
        let of_input = self.floats(input.len());
        let cubes = self.cubes_for(input.len() / gamma.len() * THREADS_A_PIXEL);
        let [a, b, c, d, e] = [input, gamma, moments, gradient, &of_input].map(Buffer::arg);
        layer_norm_backward::launch(&self.client, cubes, cube(), a, b, c, d, e);
        of_input
    }
}
