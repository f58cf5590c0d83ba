//! Arithmetic on the flat tensors. Burn's own kernels for it have a variant for each size, which no self-test could cover.

use crate::buffers::{Buffer, Gpu, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

#[cube(launch)]
fn clear(values: &mut [f32]) {
    if ABSOLUTE_POS < values.len() {
        values[ABSOLUTE_POS] = 0.0f32;
    }
}

#[cube(launch)]
fn weighted_sum(first: &[f32], second: &[f32], sum: &mut [f32], first_weight: f32, second_weight: f32) {
    if ABSOLUTE_POS < sum.len() {
        sum[ABSOLUTE_POS] = first[ABSOLUTE_POS] * first_weight + second[ABSOLUTE_POS] * second_weight;
    }
}

impl Gpu {
    pub fn zeros(&self, len: usize) -> Buffer {
        let values = self.floats(len);
        clear::launch(&self.client, self.cubes_for(len), cube(), values.arg());
        values
    }

    pub fn weighted_sum(&self, terms: [&Buffer; 2], weights: [f32; 2]) -> Buffer {
        let sum = self.floats(terms[0].len());
        let [first, second] = terms.map(Buffer::arg);
        weighted_sum::launch(
            &self.client,
            self.cubes_for(sum.len()),
            cube(),
            first,
            second,
            sum.arg(),
            weights[0],
            weights[1],
        );
        sum
    }
}
