//! The layers that models are made of. Each has a portable form in Burn's tensor operations, which GPUs run and tests
//! take as the reference, and a fused form for the CPU. Only this module knows how a feature map is laid out.

mod cpu;
mod portable;

pub use surefoot_kernels::Isa;
pub use surefoot_kernels::adamw::Update;

use crate::config::Size;
use crate::diagnostic::{Code, Diagnostic, Result};
use burn::tensor::{Device, Tensor, TensorData};
use std::sync::Arc;

/// A device, and the form of the layers that runs on it.
#[derive(Clone, Debug)]
pub struct Engine {
    device: Device,
    fused: Option<Isa>,
}

impl Engine {
    pub fn fused_cpu(isa: Isa) -> Self {
        Self { device: Device::flex(), fused: Some(isa) }
    }

    pub fn portable(device: Device) -> Self {
        Self { device, fused: None }
    }

    pub fn upload<const D: usize>(&self, values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    /// The images, padded with zeros on the right and below to `padded`.
    pub fn features(&self, images: Images, padded: Size) -> FeatureMap {
        FeatureMap(match self.fused {
            Some(isa) => Form::Cpu(cpu::Map::import(images, padded, isa)),
            None => Form::Portable(portable::import(self, images, padded)),
        })
    }

    /// For each image, `[cross-entropy, overlap of each class…, probability of each class…]`, summed over the pixels
    /// that have a class. `logits` is `[batch, height, width, outputs]`; a lone output is scored against a logit of 0.
    pub fn loss_sums(&self, logits: Tensor<4>, labels: &Arc<[u8]>, class_weights: &[f32]) -> Tensor<2> {
        match self.fused {
            Some(_) => cpu::loss_sums(logits, labels.clone(), class_weights.to_vec()),
            None => portable::loss_sums(self, logits, labels, class_weights),
        }
    }

    pub fn sum_of_squares(&self, values: Tensor<1>) -> Tensor<1> {
        if self.fused.is_some() { cpu::sum_of_squares(values) } else { values.square().sum() }
    }

    /// One AdamW step on `[weights, first moment, second moment]`.
    pub fn adamw(&self, update: Update, gradient: Tensor<1>, state: [Tensor<1>; 3]) -> [Tensor<1>; 3] {
        if self.fused.is_some() {
            cpu::adamw(update, gradient, state)
        } else {
            portable::adamw(update, gradient, state)
        }
    }
}

/// Waits for the device. This is where its errors surface.
pub fn download<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    let fault = |cause: String| Diagnostic::error(Code::DeviceFault, "the device failed").note(cause);
    let data = tensor.try_into_data().map_err(|error| fault(format!("{error}\n{error:?}")))?;
    Ok(data.try_into_vec().map_err(|error| fault(format!("{error:?}")))?)
}

/// Normalised images on the host.
#[derive(Clone)]
pub struct Images {
    values: Vec<f32>,
    batch: usize,
    size: Size,
    channels: usize,
}

impl Images {
    /// `values` is `[batch, height, width, channels]`. `None` if it isn't a whole number of images.
    pub fn new(values: Vec<f32>, size: Size, channels: usize) -> Option<Self> {
        let batch = values.len().checked_div(size.pixels() * channels)?;
        (batch > 0 && values.len() == batch * size.pixels() * channels).then_some(Self {
            values,
            batch,
            size,
            channels,
        })
    }

    pub fn size(&self) -> Size {
        self.size
    }
}

/// Each channel's mean and variance.
#[derive(Clone, Debug)]
pub struct Statistics {
    pub mean: Tensor<1>,
    pub variance: Tensor<1>,
}

/// The parameters of a convolution with its batch norm.
pub struct ConvNorm {
    /// `[outputs, inputs, 3, 3]`
    pub weight: Tensor<4>,
    pub gamma: Tensor<1>,
    pub beta: Tensor<1>,
    /// The statistics to normalise with. `None` takes the batch's own, as training does.
    pub fixed: Option<Statistics>,
}

#[derive(Clone)]
pub struct FeatureMap(Form);

#[derive(Clone)]
enum Form {
    /// `[batch, channels, height, width]`
    Portable(Tensor<4>),
    Cpu(cpu::Map),
}

impl FeatureMap {
    /// 3×3 convolution over this map joined with `skip`, batch norm, ReLU. Also returns the statistics that it used,
    /// with a biased variance.
    pub fn conv_norm_relu(self, skip: Option<Self>, layer: ConvNorm) -> (Self, Statistics) {
        let portable = |(map, statistics)| (Self(Form::Portable(map)), statistics);
        let cpu = |(map, statistics)| (Self(Form::Cpu(map)), statistics);
        match (self.0, skip.map(|skip| skip.0)) {
            (Form::Portable(map), None) => portable(portable::conv_norm_relu(map, layer)),
            (Form::Portable(map), Some(Form::Portable(skip))) => {
                portable(portable::conv_norm_relu(Tensor::cat(vec![map, skip], 1), layer))
            }
            (Form::Cpu(map), None) => cpu(cpu::conv_norm_relu(vec![map], layer)),
            (Form::Cpu(map), Some(Form::Cpu(skip))) => cpu(cpu::conv_norm_relu(vec![map, skip], layer)),
            _ => unreachable!("the maps of one forward pass come from one engine"),
        }
    }

    /// 2×2. The sides must be even.
    pub fn max_pool(self) -> Self {
        Self(match self.0 {
            Form::Portable(map) => Form::Portable(portable::max_pool(map)),
            Form::Cpu(map) => Form::Cpu(map.max_pool()),
        })
    }

    /// 2×2 transposed convolution of stride 2. `weight` is `[inputs, outputs, 2, 2]`.
    pub fn enlarge(self, weight: Tensor<4>, bias: Tensor<1>) -> Self {
        Self(match self.0 {
            Form::Portable(map) => Form::Portable(portable::enlarge(map, weight, bias)),
            Form::Cpu(map) => Form::Cpu(map.enlarge(weight, bias)),
        })
    }

    /// 1×1 convolution, cut to `size`: `[batch, height, width, outputs]`. `weight` is `[outputs, inputs, 1, 1]`.
    pub fn project(self, weight: Tensor<4>, bias: Tensor<1>, size: Size) -> Tensor<4> {
        match self.0 {
            Form::Portable(map) => portable::project(map, weight, bias, size),
            Form::Cpu(map) => map.project(weight, bias, size),
        }
    }

    /// How many values each channel has over the batch.
    pub fn pixels(&self) -> usize {
        match &self.0 {
            Form::Portable(map) => map.shape().num_elements() / map.dims()[1],
            Form::Cpu(map) => map.pixels(),
        }
    }
}
