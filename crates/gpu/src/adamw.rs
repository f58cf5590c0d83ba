//! AdamW and the moving averages, in place. What changes from step to step comes in buffers, so that a recorded step can be
//! replayed.

use crate::buffers::{Buffer, Gpu, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;
use std::ops::Range;

/// One step's coefficients, as the CPU's kernel has them.
#[derive(Clone, Copy, Default)]
pub struct Update {
    pub beta1: f32,
    pub beta2: f32,
    pub decay: f32,
    pub step: f32,
    pub epsilon: f32,
    /// A longer gradient is scaled down to this.
    pub clip_norm: f32,
    /// How far each moving average goes towards the latest values.
    pub shares: [f32; 2],
}

/// An [`Update`] on the device.
pub struct Coefficients(pub(crate) Buffer);

pub(crate) const CLIP_NORM: usize = 5;
const SHARES: usize = 6;

/// On the device: 1 if the update may happen, else 0; then the factor that clips the gradient.
pub struct Gate(pub(crate) Buffer);

impl Update {
    fn numbers(self) -> [f32; 8] {
        let Self { beta1, beta2, decay, step, epsilon, clip_norm, shares: [first, second] } = self;
        [beta1, beta2, decay, step, epsilon, clip_norm, first, second]
    }
}

#[cube(launch)]
fn adamw(gradient: &[f32], weights: &mut [f32], mean: &mut [f32], square: &mut [f32], update: &[f32], gate: &[f32]) {
    let at = ABSOLUTE_POS;
    if at < gradient.len() && gate[0] > 0.0f32 {
        let beta1 = update[0];
        let beta2 = update[1];
        let decay = update[2];
        let step = update[3];
        let epsilon = update[4];
        let slope = gradient[at] * gate[1];
        let first = beta1 * mean[at] + (1.0f32 - beta1) * slope;
        let second = beta2 * square[at] + (1.0f32 - beta2) * slope * slope;
        weights[at] = decay * weights[at] - step * first / (second.sqrt() + epsilon);
        mean[at] = first;
        square[at] = second;
    }
}

#[cube(launch)]
fn blend(average: &mut [f32], values: &[f32], update: &[f32], gate: &[f32], share_at: usize) {
    if ABSOLUTE_POS < average.len() && gate[0] > 0.0f32 {
        let share = update[share_at];
        average[ABSOLUTE_POS] = average[ABSOLUTE_POS] * (1.0f32 - share) + values[ABSOLUTE_POS] * share;
    }
}

impl Gpu {
    pub fn coefficients(&self, update: Update) -> Coefficients {
        Coefficients(self.upload(f32::as_bytes(&update.numbers())))
    }

    pub fn set_coefficients(&self, coefficients: &Coefficients, update: Update) {
        self.write(&coefficients.0, f32::as_bytes(&update.numbers()));
    }

    pub fn open_gate(&self, clip: f32) -> Gate {
        Gate(self.upload(f32::as_bytes(&[1.0, clip])))
    }

    pub fn set_gate(&self, gate: &Gate, is_open: bool) {
        self.write(&gate.0, f32::as_bytes(&[is_open.into(), 1.0]));
    }

    /// On a `range` of the gradient and of `state`, which is the weights, the first moment and the second.
    pub fn adamw(
        &self,
        range: Range<usize>,
        gradient: &Buffer,
        state: &[Buffer; 3],
        update: &Coefficients,
        gate: &Gate,
    ) {
        let gradient = gradient.view(range.clone());
        let [weights, mean, square] = state.each_ref().map(|all| all.view(range.clone()).arg());
        let cubes = self.cubes_for(gradient.len());
        adamw::launch(&self.client, cubes, cube(), gradient.arg(), weights, mean, square, update.0.arg(), gate.0.arg());
    }

    /// By the `nth` of the update's shares.
    pub fn blend(&self, average: &Buffer, values: &Buffer, nth: usize, update: &Coefficients, gate: &Gate) {
        let cubes = self.cubes_for(average.len());
        let [average, values, update, gate] = [average, values, &update.0, &gate.0].map(Buffer::arg);
        blend::launch(&self.client, cubes, cube(), average, values, update, gate, SHARES + nth);
    }
}
