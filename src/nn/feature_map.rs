//! The fused operations, and the feature map that runs them on any engine.

#[cfg(feature = "gpu")]
use crate::backend::gpu;
use crate::backend::{Kind, cpu, portable};
use crate::config::Size;
use crate::model::ForwardPass;
use crate::params::Parameter;
use burn::tensor::Tensor;
use surefoot_kernels::conv::Reach;

/// Each channel's mean and unbiased variance.
#[derive(Clone, Debug)]
pub struct Statistics {
    pub mean: Tensor<1>,
    pub variance: Tensor<1>,
}

/// What makes the variance of so many values unbiased.
pub(crate) fn unbiased(count: usize) -> f32 {
    count as f32 / (count as f32 - 1.0).max(1.0)
}

/// The parameters of a convolution with its norm.
#[derive(Clone, Copy)]
pub struct ConvNorm<'a> {
    /// `[outputs, inputs, side, side]`. The side is odd, and the input is padded by half of it.
    pub weight: &'a Parameter<4>,
    pub gamma: &'a Parameter<1>,
    pub beta: &'a Parameter<1>,
    pub mean: &'a Parameter<1>,
    pub variance: &'a Parameter<1>,
    /// Normalise with the batch's own statistics instead of those, as training does.
    pub of_batch: bool,
    pub stride: usize,
    /// Set for group norm, which needs `of_batch` and a batch of one: the channels that share their statistics.
    pub group: Option<usize>,
    pub relu: bool,
}

impl ConvNorm<'_> {
    pub(crate) fn fixed(self) -> Option<Statistics> {
        (!self.of_batch).then(|| Statistics { mean: self.mean.val(), variance: self.variance.val() })
    }
}

/// Activations in the engine's own layout, with the size of the images that they came from. A map has one reader, because Burn can't add up the CPU's bf16 gradients;
/// [`Layers::fork`] makes a second.
pub struct FeatureMap(pub(crate) Form, pub(crate) Size);

/// A map from before a pooling, for a layer after it to join.
pub struct Skip<L>(pub(crate) L);

pub(crate) enum Form {
    /// `[batch, channels, height, width]`
    Portable(Tensor<4>),
    Cpu(cpu::Map),
    #[cfg(feature = "gpu")]
    Gpu(Box<gpu::Map>),
}

/// The fused operations. There are two implementations: [`FeatureMap`] runs them, and the exporter records an ONNX graph.
pub trait Layers: Sized {
    type Logits;

    /// Also returns the statistics that it used. A `skip` is joined to this map, and needs a 3×3 window of stride 1.
    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics);

    /// 2×2. The sides must be even.
    fn max_pool(self) -> (Self, Skip<Self>);

    /// 3×3 max-pooling of stride 2, padded by 1.
    fn overlapping_pool(self) -> Self;

    /// This map for two readers.
    fn fork(self) -> [Self; 2];

    fn add_relu(self, other: Self) -> Self;

    /// 2×2 transposed convolution of stride 2. `weight` is `[inputs, outputs, 2, 2]`.
    fn conv_transpose2d(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self;

    /// 1×1 convolution, cut to the images' size before they were padded. `weight` is `[outputs, inputs, 1, 1]`.
    fn conv1x1(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self::Logits;
}

impl FeatureMap {
    /// From `[batch, channels, height, width]`, for a fused layer after a stock one. Gradients flow through.
    pub fn from_tensor(tensor: Tensor<4>, pass: &ForwardPass) -> Self {
        Self::from_channels_last(tensor.permute([0, 2, 3, 1]), pass)
    }

    pub(crate) fn from_channels_last(tensor: Tensor<4>, pass: &ForwardPass) -> Self {
        let form = match &pass.engine.kind {
            Kind::Portable => Form::Portable(tensor.permute([0, 3, 1, 2])),
            Kind::Cpu(isa) => Form::Cpu(cpu::Map::from_tensor(tensor, *isa)),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => Form::Gpu(gpu::Map::from_tensor(tensor, card).into()),
        };
        Self(form, pass.size)
    }

    /// `[batch, channels, height, width]` in f32, for a stock layer. Gradients flow through.
    pub fn into_tensor(self) -> Tensor<4> {
        self.into_channels_last().permute([0, 3, 1, 2])
    }

    pub(crate) fn into_channels_last(self) -> Tensor<4> {
        match self.0 {
            Form::Portable(tensor) => tensor.permute([0, 2, 3, 1]),
            Form::Cpu(map) => map.into_tensor(),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => map.into_tensor(),
        }
    }

    /// Burn's dropout and batch norm tell training from prediction by whether their input is an autodiff tensor.
    pub(crate) fn autodiff(self) -> Self {
        let form = match self.0 {
            Form::Portable(tensor) => Form::Portable(tensor.autodiff()),
            Form::Cpu(map) => Form::Cpu(map.autodiff()),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => Form::Gpu(map.autodiff().into()),
        };
        Self(form, self.1)
    }

    /// A map that is coarser than the images by `step`, so that its logits are cut to what they cover of them.
    pub(crate) fn coarser(self, step: usize) -> Self {
        Self(self.0, Size { height: self.1.height.div_ceil(step), width: self.1.width.div_ceil(step) })
    }
}

impl Layers for FeatureMap {
    /// `[batch, height, width, outputs]`
    type Logits = Tensor<4>;

    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics) {
        let size = self.1;
        let portable = |(map, statistics)| (Self(Form::Portable(map), size), statistics);
        let cpu = |(map, statistics)| (Self(Form::Cpu(map), size), statistics);
        #[cfg(feature = "gpu")]
        let gpu = |(map, statistics)| (Self(Form::Gpu(Box::new(map)), size), statistics);
        match (self.0, skip.map(|Skip(skip)| skip.0)) {
            (Form::Portable(map), None) => portable(portable::conv_norm_relu(map, layer)),
            (Form::Portable(map), Some(Form::Portable(skip))) => {
                portable(portable::conv_norm_relu(Tensor::cat(vec![map, skip], 1), layer))
            }
            (Form::Cpu(map), None) => cpu(cpu::conv_norm_relu(vec![map], Reach::Plane, layer)),
            (Form::Cpu(map), Some(Form::Cpu(skip))) => cpu(cpu::conv_norm_relu(vec![map, skip], Reach::Plane, layer)),
            #[cfg(feature = "gpu")]
            (Form::Gpu(map), None) => gpu(gpu::conv_norm_relu(vec![*map], layer)),
            #[cfg(feature = "gpu")]
            (Form::Gpu(map), Some(Form::Gpu(skip))) => gpu(gpu::conv_norm_relu(vec![*map, *skip], layer)),
            _ => unreachable!("the maps of one forward pass come from one engine"),
        }
    }

    fn max_pool(self) -> (Self, Skip<Self>) {
        let [pooled, skip] = match self.0 {
            Form::Portable(map) => [portable::max_pool(map.clone()), map].map(Form::Portable),
            Form::Cpu(map) => map.max_pool().map(Form::Cpu),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => map.max_pool().map(|map| Form::Gpu(map.into())),
        };
        (Self(pooled, self.1), Skip(Self(skip, self.1)))
    }

    fn overlapping_pool(self) -> Self {
        let form = match self.0 {
            Form::Portable(map) => Form::Portable(portable::overlapping_pool(map)),
            Form::Cpu(map) => Form::Cpu(map.overlapping_pool()),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => Form::Gpu(map.overlapping_pool().into()),
        };
        Self(form, self.1)
    }

    fn fork(self) -> [Self; 2] {
        let forms = match self.0 {
            Form::Portable(map) => [map.clone(), map].map(Form::Portable),
            Form::Cpu(map) => map.fork().map(Form::Cpu),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => map.fork().map(|map| Form::Gpu(map.into())),
        };
        forms.map(|form| Self(form, self.1))
    }

    fn add_relu(self, other: Self) -> Self {
        let form = match (self.0, other.0) {
            (Form::Portable(map), Form::Portable(other)) => Form::Portable(burn::tensor::activation::relu(map + other)),
            (Form::Cpu(map), Form::Cpu(other)) => Form::Cpu(map.add_relu(other)),
            #[cfg(feature = "gpu")]
            (Form::Gpu(map), Form::Gpu(other)) => Form::Gpu(map.add_relu(*other).into()),
            _ => unreachable!("the maps of one forward pass come from one engine"),
        };
        Self(form, self.1)
    }

    fn conv_transpose2d(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        let form = match self.0 {
            Form::Portable(map) => Form::Portable(portable::conv_transpose2d(map, weight.val(), bias.val())),
            Form::Cpu(map) => Form::Cpu(map.conv_transpose2d(weight.val(), bias.val())),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => Form::Gpu(map.conv_transpose2d(weight, bias).into()),
        };
        Self(form, self.1)
    }

    fn conv1x1(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Tensor<4> {
        let size = self.1;
        match self.0 {
            Form::Portable(map) => portable::conv1x1(map, weight.val(), bias.val(), size),
            Form::Cpu(map) => map.conv1x1(weight.val(), bias.val(), size),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => map.patch_conv(weight, bias, size),
        }
    }
}
