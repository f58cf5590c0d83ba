//! The guard, the optimiser and the averages, on the flat tensors.

use super::bridge::{FusedGpu, buffer};
use crate::backend::Update;
use crate::backend::graph::Primitive;
use burn::tensor::Tensor;
use std::ops::Range;
use surefoot_gpu::Buffer;

/// Its clipping is left to the gate.
pub fn device_update(Update { beta1, beta2, decay, step, epsilon, .. }: Update) -> surefoot_gpu::Update {
    surefoot_gpu::Update { beta1, beta2, decay, step, epsilon, ..Default::default() }
}

impl FusedGpu {
    fn flat(&self, values: &Buffer, len: usize) -> Tensor<1> {
        self.floats(values, [len]).into_tensor()
    }

    pub fn view(&self, flat: &Tensor<1>, range: Range<usize>) -> Tensor<1> {
        self.flat(&buffer(flat).view(range.clone()), range.len())
    }

    pub fn zeros(&self, len: usize) -> Tensor<1> {
        self.flat(&self.gpu.zeros(len), len)
    }

    pub fn add(&self, first: &Tensor<1>, second: &Tensor<1>) -> Tensor<1> {
        self.flat(&self.gpu.add_floats(&buffer(first), &buffer(second)), first.dims()[0])
    }

    pub fn blend(&self, average: Tensor<1>, values: &Tensor<1>, share: f32) -> Tensor<1> {
        let average = self.unshared(average);
        let update = self.gpu.coefficients(surefoot_gpu::Update { shares: [share; 2], ..Default::default() });
        self.gpu.blend(&average, &buffer(values), 0, &update, &self.gpu.open_gate(1.0));
        self.flat(&average, values.dims()[0])
    }

    pub fn guard(&self, results: [&Tensor<1>; 3]) -> Tensor<1> {
        let update = self.gpu.coefficients(Default::default());
        self.flat(&self.gpu.guard(results.map(buffer).each_ref(), &update, &self.gpu.open_gate(1.0)), 3)
    }

    pub fn adamw(
        &self,
        groups: &[(Range<usize>, Update)],
        gradient: &Tensor<1>,
        state: [Tensor<1>; 3],
    ) -> [Tensor<1>; 3] {
        let state = state.map(|values| self.unshared(values));
        for (range, update) in groups {
            let coefficients = self.gpu.coefficients(device_update(*update));
            self.gpu.adamw(range.clone(), &buffer(gradient), &state, &coefficients, &self.gpu.open_gate(update.clip));
        }
        state.map(|values| self.flat(&values, gradient.dims()[0]))
    }
}
