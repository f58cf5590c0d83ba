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
fn copy(values: &[f32], copies: &mut [f32]) {
    if ABSOLUTE_POS < copies.len() {
        copies[ABSOLUTE_POS] = values[ABSOLUTE_POS];
    }
}

#[cube(launch)]
fn sum(first: &[f32], second: &[f32], sums: &mut [f32]) {
    if ABSOLUTE_POS < sums.len() {
        sums[ABSOLUTE_POS] = first[ABSOLUTE_POS] + second[ABSOLUTE_POS];
    }
}

impl Gpu {
    pub fn zeros(&self, len: usize) -> Buffer {
        let values = self.floats(len);
        clear::launch(&self.client, self.cubes_for(len), cube(), values.arg());
        values
    }

    pub fn copy(&self, floats: &Buffer) -> Buffer {
        let copies = self.floats(floats.len());
        copy::launch(&self.client, self.cubes_for(copies.len()), cube(), floats.arg(), copies.arg());
        copies
    }

    pub fn add_floats(&self, first: &Buffer, second: &Buffer) -> Buffer {
        let sums = self.floats(first.len());
        sum::launch(&self.client, self.cubes_for(sums.len()), cube(), first.arg(), second.arg(), sums.arg());
        sums
    }
}
