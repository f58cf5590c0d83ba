//! The operations that a ConvNeXt needs besides the UNet's, on plain tensors.

use super::{FeatureMap, Layers};
use crate::backend::{Kind, cpu, portable};
use crate::config::Size;
use crate::model::ForwardPass;
use crate::params::Parameter;
use burn::module::Module;
use burn::tensor::Tensor;

/// A layer's weights, and a bias for each of its outputs.
#[derive(Module, Debug)]
pub(crate) struct Affine<const D: usize = 4> {
    pub weight: Parameter<D>,
    pub bias: Parameter<1>,
}

/// As for [`Layers`], there are two implementations: a pass computes them, and the exporter records them.
pub(crate) trait Operators {
    type Map: Layers;
    /// It has one reader. [`Self::fork`] makes a second.
    type Tensor;

    fn tensor_of(&self, map: Self::Map) -> Self::Tensor;

    fn map_of(&self, x: Self::Tensor) -> Self::Map;

    fn fork(&self, x: Self::Tensor) -> [Self::Tensor; 2];

    /// A convolution whose stride is its side. With a side of 1 it is a linear layer.
    fn patch_conv(&self, x: Self::Tensor, conv: &Affine) -> Self::Tensor;

    /// The weights are `[channels, 7, 7]`, and the size is kept.
    fn depthwise_conv(&self, x: Self::Tensor, conv: &Affine<3>) -> Self::Tensor;

    /// Over each pixel's channels.
    fn layer_norm(&self, x: Self::Tensor, norm: &Affine<1>) -> Self::Tensor;

    /// `residual + scale · linear(gelu(x))`
    fn gelu_linear_add(
        &self,
        x: Self::Tensor,
        linear: &Affine,
        scale: &Parameter<1>,
        residual: Self::Tensor,
    ) -> Self::Tensor;

    /// Bilinear, by an even factor.
    fn upsample(&self, x: Self::Tensor, factor: usize) -> Self::Tensor;

    /// The same, to the size of the images. What lies over their padding may be cut off.
    fn upsample_to_images(&self, x: Self::Tensor, factor: usize) -> Self::Tensor {
        self.upsample(x, factor)
    }
}

impl ForwardPass {
    fn upsample_to(&self, x: Tensor<4>, factor: usize, size: Size) -> Tensor<4> {
        match &self.engine.kind {
            Kind::Portable => portable::upsample(&self.engine, x, factor, size),
            Kind::Cpu(_) => cpu::plain::upsample(x, factor, size),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.upsample(x, factor, size),
        }
    }
}

impl Operators for ForwardPass {
    type Map = FeatureMap;
    /// `[batch, height, width, channels]`
    type Tensor = Tensor<4>;

    fn tensor_of(&self, map: FeatureMap) -> Tensor<4> {
        map.into_channels_last()
    }

    fn map_of(&self, x: Tensor<4>) -> FeatureMap {
        FeatureMap::from_channels_last(x, self)
    }

    fn fork(&self, x: Tensor<4>) -> [Tensor<4>; 2] {
        match &self.engine.kind {
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.fork(x),
            _ => [x.clone(), x],
        }
    }

    fn patch_conv(&self, x: Tensor<4>, conv: &Affine) -> Tensor<4> {
        match &self.engine.kind {
            Kind::Portable => portable::patch_conv(x, conv),
            Kind::Cpu(isa) => cpu::plain::patch_conv(*isa, x, conv),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.patch_conv(x, conv),
        }
    }

    fn depthwise_conv(&self, x: Tensor<4>, conv: &Affine<3>) -> Tensor<4> {
        match &self.engine.kind {
            Kind::Portable => portable::depthwise_conv(x, conv),
            Kind::Cpu(isa) => cpu::plain::depthwise_conv(*isa, x, conv),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.depthwise_conv(x, conv),
        }
    }

    fn layer_norm(&self, x: Tensor<4>, norm: &Affine<1>) -> Tensor<4> {
        match &self.engine.kind {
            Kind::Portable => portable::layer_norm(x, norm),
            Kind::Cpu(isa) => cpu::plain::layer_norm(*isa, x, norm),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.layer_norm(x, norm),
        }
    }

    fn gelu_linear_add(&self, x: Tensor<4>, linear: &Affine, scale: &Parameter<1>, residual: Tensor<4>) -> Tensor<4> {
        match &self.engine.kind {
            Kind::Portable => portable::gelu_linear_add(x, linear, scale.val(), residual),
            Kind::Cpu(isa) => cpu::plain::gelu_linear_add(*isa, x, linear, scale.val(), residual),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.scale_add(card.patch_conv(card.gelu(x), linear), scale, residual),
        }
    }

    fn upsample(&self, x: Tensor<4>, factor: usize) -> Tensor<4> {
        let [_, height, width, _] = x.dims();
        self.upsample_to(x, factor, Size { height: factor * height, width: factor * width })
    }

    fn upsample_to_images(&self, x: Tensor<4>, factor: usize) -> Tensor<4> {
        self.upsample_to(x, factor, self.size)
    }
}
