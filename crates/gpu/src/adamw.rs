//! The AdamW update of all weights in one launch, and the gradient norm that guards it.

use crate::arguments::{Update, UpdateLaunch};
use crate::buffers::{Buffer, Gpu, Quad, THREADS, cube};
use crate::launch::cubecl;
use crate::reduce::cube_sum;
use cubecl::prelude::*;

#[cube(launch)]
fn adamw(
    gradient: &[f32],
    weights: &[f32],
    mean: &[f32],
    square: &[f32],
    new_weights: &mut [f32],
    new_mean: &mut [f32],
    new_square: &mut [f32],
    update: Update,
) {
    let at = ABSOLUTE_POS;
    if at < gradient.len() {
        let slope = gradient[at] * update.clip;
        let first = update.beta1 * mean[at] + (1.0f32 - update.beta1) * slope;
        let second = update.beta2 * square[at] + (1.0f32 - update.beta2) * slope * slope;
        new_weights[at] = update.decay * weights[at] - update.step * first / (second.sqrt() + update.epsilon);
        new_mean[at] = first;
        new_square[at] = second;
    }
}

/// Each cube gives one sum.
#[cube(launch)]
fn sum(values: &[f32], sums: &mut [f32], #[comptime] squared: bool) {
    let mut own = 0.0f32;
    for at in range_stepped(ABSOLUTE_POS, values.len(), CUBE_COUNT * THREADS) {
        let value = values[at];
        own += if squared { value * value } else { value };
    }
    let total = cube_sum(Quad::<f32>::new(own), 1usize);
    if UNIT_POS == 0 {
        sums[CUBE_POS] = total.extract(0usize);
    }
}

impl Gpu {
    /// The next weights, first moment and second moment.
    pub fn adamw(&self, update: Update, gradient: &Buffer, state: &[Buffer; 3]) -> [Buffer; 3] {
        let next = [(); 3].map(|()| self.floats(gradient.len()));
        let ([a, b, c], [d, e, f]) = (state.each_ref().map(Buffer::arg), next.each_ref().map(Buffer::arg));
        let Update { clip, beta1, beta2, decay, step, epsilon } = update;
        let update = UpdateLaunch::new(clip, beta1, beta2, decay, step, epsilon);
        adamw::launch(&self.client, self.cubes_for(gradient.len()), cube(), gradient.arg(), a, b, c, d, e, f, update);
        next
    }

    pub fn sum_of_squares(&self, values: &Buffer) -> Buffer {
        let pass = |values: &Buffer, cubes: usize, squared| {
            let sums = self.floats(cubes);
            sum::launch(&self.client, CubeCount::Static(cubes as u32, 1, 1), cube(), values.arg(), sums.arg(), squared);
            sums
        };
        match values.len().div_ceil(64 * THREADS).min(THREADS) {
            1 => pass(values, 1, true),
            cubes => pass(&pass(values, cubes, true), 1, false),
        }
    }
}
