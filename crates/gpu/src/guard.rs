//! Whether a step is finite, and how long its gradient is.

use crate::adamw::{CLIP_NORM, Coefficients, Gate};
use crate::buffers::{Buffer, Gpu, Quad, THREADS, cube, quad_of};
use crate::launch::cubecl;
use crate::reduce::cube_sum;
use cubecl::prelude::*;

/// Each cube gives one sum.
#[cube(launch)]
fn squares(values: &[f32], sums: &mut [f32]) {
    let mut own = 0.0f32;
    for at in range_stepped(ABSOLUTE_POS, values.len(), CUBE_COUNT * THREADS) {
        own += values[at] * values[at];
    }
    let total = cube_sum(Quad::<f32>::new(own), 1usize);
    if UNIT_POS == 0 {
        sums[CUBE_POS] = total.extract(0usize);
    }
}

#[cube]
fn is_finite(value: f32) -> bool {
    value.abs() <= comptime![f32::MAX]
}

/// One cube. A gate that it has closed stays closed.
#[cube(launch)]
fn decide(loss: &[f32], parts: &[f32], statistics: &[f32], update: &[f32], gate: &mut [f32], verdict: &mut [f32]) {
    let mut of_gradient = 0.0f32;
    if (UNIT_POS as usize) < parts.len() {
        of_gradient = parts[UNIT_POS as usize];
    }
    let mut of_statistics = 0.0f32;
    for at in range_stepped(UNIT_POS as usize, statistics.len(), THREADS) {
        of_statistics += statistics[at] * statistics[at];
    }
    let totals = cube_sum(quad_of::<f32>(of_gradient, of_statistics, 0.0f32, 0.0f32), 1usize);
    if UNIT_POS == 0 {
        verdict[0] = loss[0];
        verdict[1] = totals.extract(0usize);
        verdict[2] = totals.extract(1usize);
        let is_sound = is_finite(loss[0]) && is_finite(totals.extract(0usize)) && is_finite(totals.extract(1usize));
        gate[0] = select(is_sound, gate[0], 0.0f32);
        gate[1] = (update[CLIP_NORM] / totals.extract(0usize).sqrt()).min(1.0f32);
    }
}

impl Gpu {
    /// The loss, and the sums of the squares of the gradient and of the statistics. It closes `gate` unless all are finite.
    pub fn guard(&self, [loss, gradient, statistics]: [&Buffer; 3], update: &Coefficients, gate: &Gate) -> Buffer {
        let cubes = gradient.len().div_ceil(64 * THREADS).min(THREADS);
        let parts = self.floats(cubes);
        squares::launch(&self.client, CubeCount::Static(cubes as u32, 1, 1), cube(), gradient.arg(), parts.arg());
        let verdict = self.floats(3);
        let [a, b, c, d, e, f] = [loss, &parts, statistics, &update.0, &gate.0, &verdict].map(Buffer::arg);
        decide::launch(&self.client, CubeCount::Static(1, 1, 1), cube(), a, b, c, d, e, f);
        verdict
    }
}
