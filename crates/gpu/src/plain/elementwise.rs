//! GELU, and the layer scale with the residual sum.

use crate::buffers::{Buffer, Gpu, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

/// The standard normal's.
#[cube]
fn distribution(x: f32) -> f32 {
    0.5f32 + 0.5f32 * Erf::erf(x * comptime![std::f32::consts::FRAC_1_SQRT_2])
}

#[cube(launch)]
fn gelu(input: &[f32], output: &mut [f32]) {
    if ABSOLUTE_POS < output.len() {
        output[ABSOLUTE_POS] = input[ABSOLUTE_POS] * distribution(input[ABSOLUTE_POS]);
    }
}

#[cube(launch)]
fn gelu_backward(input: &[f32], gradient: &[f32], of_input: &mut [f32]) {
    if ABSOLUTE_POS < of_input.len() {
        let x = input[ABSOLUTE_POS];
        let density = (x * x * -0.5f32).exp() * comptime![std::f32::consts::TAU.sqrt().recip()];
        of_input[ABSOLUTE_POS] = gradient[ABSOLUTE_POS] * (distribution(x) + x * density);
    }
}

#[cube(launch)]
fn scale_channels(input: &[f32], scale: &[f32], residual: &[f32], output: &mut [f32], #[comptime] adds: bool) {
    if ABSOLUTE_POS < output.len() {
        let mut value = input[ABSOLUTE_POS] * scale[ABSOLUTE_POS % scale.len()];
        if adds {
            value += residual[ABSOLUTE_POS];
        }
        output[ABSOLUTE_POS] = value;
    }
}

impl Gpu {
    pub fn gelu(&self, input: &Buffer) -> Buffer {
        let output = self.floats(input.len());
        gelu::launch(&self.client, self.cubes_for(input.len()), cube(), input.arg(), output.arg());
        output
    }

    pub fn gelu_backward(&self, input: &Buffer, gradient: &Buffer) -> Buffer {
        let of_input = self.floats(input.len());
        let [a, b, c] = [input, gradient, &of_input].map(Buffer::arg);
        gelu_backward::launch(&self.client, self.cubes_for(input.len()), cube(), a, b, c);
        of_input
    }

    /// Each channel times its `scale`, plus any `residual`.
    pub fn layer_scale(&self, input: &Buffer, scale: &Buffer, residual: Option<&Buffer>) -> Buffer {
        let output = self.floats(input.len());
        let [a, b, c, d] = [input, scale, residual.unwrap_or(input), &output].map(Buffer::arg);
        scale_channels::launch(&self.client, self.cubes_for(input.len()), cube(), a, b, c, d, residual.is_some());
        output
    }

    /// Returns the input's gradient, and writes the scale's.
    pub fn layer_scale_backward(&self, input: &Buffer, scale: &Buffer, gradient: &Buffer, of_scale: &Buffer) -> Buffer {
        self.column_sums(gradient, input, None, std::slice::from_ref(of_scale));
        self.layer_scale(gradient, scale, None)
    }
}
