//! The fused loss, and the labels' way to the device.

use super::bridge::{FusedGpu, Values, buffer};
use crate::backend::graph::{Parent, Primitive, node};
use crate::backend::{Masks, Objective};
use burn::tensor::Tensor;
use surefoot_gpu::{Buffer, Overlap, Scored};
use surefoot_kernels::loss::LEAST_ONE_MINUS_P;

/// All of an objective that changes with the batch.
fn counts(objective: Objective) -> Vec<u8> {
    bytemuck::cast_slice(&[objective.counts, &[objective.entropy_share]].concat()).into()
}

impl FusedGpu {
    pub fn send_masks<'a>(&self, masks: &'a Masks) -> &'a Buffer {
        masks.sent.0.get_or_init(|| self.gpu.upload(masks))
    }

    /// For a recorded step. Any loss of these masks then has this objective's counts.
    pub fn send_counts<'a>(&self, masks: &'a Masks, objective: Objective) -> &'a Buffer {
        masks.counts.0.get_or_init(|| self.gpu.upload(&counts(objective)))
    }

    /// Puts `next` and its counts where a recorded step reads `recorded`.
    pub fn replace_masks(&self, recorded: &Masks, next: &Masks, objective: Objective) {
        self.gpu.write(self.send_masks(recorded), next);
        self.gpu.write(self.send_counts(recorded, objective), &counts(objective));
    }

    fn scored(&self, logits: &Tensor<4>, masks: &Masks, objective: Objective) -> Scored {
        let [batch, height, width, outputs] = logits.dims();
        Scored::new(
            &self.gpu,
            buffer(logits),
            self.send_masks(masks).clone(),
            self.gpu.upload(bytemuck::cast_slice(objective.class_weights)),
            [objective.focal, LEAST_ONE_MINUS_P],
            [batch, height * width, outputs],
        )
    }

    pub fn loss_sums(&self, logits: &Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<2> {
        let shape = [logits.dims()[0], 1 + 2 * objective.class_weights.len()];
        self.floats(&self.scored(logits, masks, objective).sums(None), shape).into_tensor()
    }

    pub fn loss(&self, logits: Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<1> {
        let card = self.clone();
        let shape = logits.dims();
        let scored = self.scored(&logits, masks, objective);
        let counts = masks.counts.0.get().cloned().unwrap_or_else(|| self.gpu.upload(&counts(objective)));
        let overlap = objective.smoothing.map(|smoothing| Overlap {
            smoothing,
            tversky_beta: objective.tversky_beta,
            groups: objective.dice_groups,
        });
        let [loss, slopes] = scored.loss(&scored.sums(objective.other_sums), &counts, overlap);
        node([Parent::new(&logits)], self.floats(&loss, [1]), move |gradient: Values, _| {
            [Some(card.floats(&scored.backward(&slopes, &gradient.buffer()), shape))]
        })
    }
}
