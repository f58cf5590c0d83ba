//! The fused layers as ordinary Burn modules. They start as PyTorch's do.

use super::{ConvNorm, FeatureMap, Layers, Skip};
use crate::model::ForwardPass;
use crate::params::MOMENTUM;
use burn::module::{Initializer, Module, Param, RunningState};
use burn::tensor::{Device, Tensor};

fn uniform(fan_in: usize) -> Initializer {
    let bound = (fan_in as f64).sqrt().recip();
    Initializer::Uniform { min: -bound, max: bound }
}

/// A 3×3 convolution that keeps the size, then batch norm and ReLU.
#[derive(Module, Debug)]
pub struct ConvNormRelu {
    weight: Param<Tensor<4>>,
    gamma: Param<Tensor<1>>,
    beta: Param<Tensor<1>>,
    mean: RunningState<Tensor<1>>,
    variance: RunningState<Tensor<1>>,
}

impl ConvNormRelu {
    /// `inputs` counts a skip connection's channels too.
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        Self {
            weight: uniform(9 * inputs).init([outputs, inputs, 3, 3], device),
            gamma: Initializer::Ones.init([outputs], device),
            beta: Initializer::Zeros.init([outputs], device),
            mean: RunningState::new(Tensor::zeros([outputs], device)),
            variance: RunningState::new(Tensor::ones([outputs], device)),
        }
    }

    /// A `skip` is joined to the input's channels, after them.
    pub fn forward(&self, input: FeatureMap, skip: Option<Skip<FeatureMap>>, pass: &ForwardPass) -> FeatureMap {
        let layer = ConvNorm {
            weight: &self.weight.val().into(),
            gamma: &self.gamma.val().into(),
            beta: &self.beta.val().into(),
            mean: &self.mean.value().into(),
            variance: &self.variance.value().into(),
            of_batch: pass.is_training(),
            stride: 1,
            group: None,
            relu: true,
        };
        let (output, statistics) = input.conv_norm_relu(skip, layer);
        if pass.is_training() {
            for (running, of_batch) in [(&self.mean, statistics.mean), (&self.variance, statistics.variance)] {
                running.update(pass.engine.blend(running.value_sync().without_autodiff(), of_batch, MOMENTUM));
            }
        }
        output
    }
}

/// A 2×2 transposed convolution of stride 2, which doubles the size.
#[derive(Module, Debug)]
pub struct UpConv {
    weight: Param<Tensor<4>>,
    bias: Param<Tensor<1>>,
}

impl UpConv {
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let initializer = uniform(4 * outputs);
        Self { weight: initializer.init([inputs, outputs, 2, 2], device), bias: initializer.init([outputs], device) }
    }

    pub fn forward(&self, input: FeatureMap) -> FeatureMap {
        input.conv_transpose2d(&self.weight.val().into(), &self.bias.val().into())
    }
}
