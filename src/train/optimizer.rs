//! AdamW over one flat tensor, with clipping by the gradient's whole length.

use crate::nn::{Engine, Update};
use burn::tensor::Tensor;
use std::ops::Range;

/// PyTorch's defaults.
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

#[derive(Clone, Copy, Debug)]
pub struct StepSettings {
    pub rate: f64,
    pub weight_decay: f64,
    /// A gradient that is longer than this, over all weights, is scaled down to it.
    pub clip_norm: f64,
}

/// Weights that share a learning rate.
pub struct Group {
    pub range: Range<usize>,
    /// Of the step's rate.
    pub rate_share: f64,
}

pub struct AdamW {
    /// The first and the second.
    pub moments: [Tensor<1>; 2],
    pub updates: usize,
}

impl AdamW {
    pub fn new(engine: &Engine, len: usize) -> Self {
        Self { moments: [engine.zeros(len), engine.zeros(len)], updates: 0 }
    }

    /// For the `nth` update, counted from 1, without clipping.
    pub fn update(nth: usize, StepSettings { rate, weight_decay, .. }: StepSettings, group: &Group) -> Update {
        let rate = rate * group.rate_share;
        let [first_correction, second_correction] = BETAS.map(|beta| 1.0 - beta.powf(nth as f64));
        Update {
            clip: 1.0,
            beta1: BETAS[0] as f32,
            beta2: BETAS[1] as f32,
            decay: (1.0 - rate * weight_decay) as f32,
            step: (rate * second_correction.sqrt() / first_correction) as f32,
            epsilon: (EPSILON * second_correction.sqrt()) as f32,
        }
    }

    /// `norm` is the gradient's length.
    pub fn step(
        &mut self,
        engine: &Engine,
        weights: &mut Tensor<1>,
        gradient: Tensor<1>,
        norm: f32,
        settings: StepSettings,
        groups: &[Group],
    ) {
        self.updates += 1;
        let clip = (settings.clip_norm as f32 / norm).min(1.0);
        let update =
            |group: &Group| (group.range.clone(), Update { clip, ..Self::update(self.updates, settings, group) });
        let updates = Vec::from_iter(groups.iter().map(update));
        // Handed over whole, so that the CPU can change them in place.
        let [mean, square] = &mut self.moments;
        let state = [&mut *weights, mean, square].map(|values| std::mem::replace(values, gradient.clone()));
        let [updated, mean, square] = engine.adamw_in_groups(&updates, gradient, state);
        *weights = updated;
        self.moments = [mean, square];
    }
}
