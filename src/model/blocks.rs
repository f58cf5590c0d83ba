//! The layers with their values.

use crate::config::NormKind;
use crate::nn::{Affine, ConvNorm, Layers, Skip, Statistics};
use crate::params::Parameter;
use crate::params::layout::{Init, Source};
use burn::module::Module;

/// Of group norm, where the channels divide so.
const MOST_GROUPS: usize = 8;

/// What batch norm normalises with. Group norm always takes the image's own statistics.
pub enum Norm<'a> {
    /// The batch's statistics, which are collected here by layer.
    Batch(&'a mut Vec<(String, Statistics)>),
    Running,
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub inputs: usize,
    /// Those of the inputs that come from a skip connection.
    pub joined: usize,
    pub outputs: usize,
    pub side: usize,
    pub stride: usize,
    pub relu: bool,
    pub norm: NormKind,
}

impl Shape {
    /// 3×3, with batch norm and ReLU.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, joined: 0, outputs, side: 3, stride: 1, relu: true, norm: NormKind::Batch }
    }
}

/// A convolution with its norm.
#[derive(Module, Debug)]
pub(super) struct Conv {
    name: String,
    weight: Parameter<4>,
    gamma: Parameter<1>,
    beta: Parameter<1>,
    /// Under group norm these two only let the guard see each layer.
    mean: Parameter<1>,
    variance: Parameter<1>,
    stride: usize,
    relu: bool,
    #[module(skip)]
    group: Option<usize>,
}

impl Conv {
    pub fn new(
        name: String,
        Shape { inputs, joined, outputs, side, stride, relu, norm }: Shape,
        source: &mut impl Source,
    ) -> Self {
        // A channel that is alone in its group would lose its mean altogether.
        let groups = (1..=MOST_GROUPS.min(outputs / 2)).rfind(|&groups| outputs.is_multiple_of(groups)).unwrap_or(1);
        let init = Init::Random { fan_in: side * side * inputs };
        Self {
            weight: source.take_joined(format!("{name}.weight"), [outputs, inputs, side, side], joined, init),
            gamma: source.take(format!("{name}.gamma"), [outputs], Init::Constant(1.0)),
            beta: source.take(format!("{name}.beta"), [outputs], Init::Constant(0.0)),
            mean: source.take(format!("{name}.mean"), [outputs], Init::Statistic(0.0)),
            variance: source.take(format!("{name}.variance"), [outputs], Init::Statistic(1.0)),
            group: (norm == NormKind::Group).then_some(outputs / groups),
            name,
            stride,
            relu,
        }
    }

    pub fn forward<L: Layers>(&self, x: L, skip: Option<Skip<L>>, norm: &mut Norm) -> L {
        self.apply(norm, |layer| x.conv_norm_relu(skip, layer))
    }

    /// `convolve` runs the layer.
    pub fn apply<L>(&self, norm: &mut Norm, convolve: impl FnOnce(ConvNorm) -> (L, Statistics)) -> L {
        let &Self { ref name, ref weight, ref gamma, ref beta, ref mean, ref variance, stride, relu, group } = self;
        let of_batch = group.is_some() || matches!(norm, Norm::Batch(_));
        let (x, statistics) = convolve(ConvNorm { weight, gamma, beta, mean, variance, of_batch, stride, group, relu });
        if let Norm::Batch(collected) = norm {
            collected.push((name.clone(), statistics));
        }
        x
    }
}

#[derive(Module, Debug)]
pub(super) struct DoubleConv {
    first: Conv,
    second: Conv,
}

impl DoubleConv {
    pub fn new(name: &str, shape: Shape, source: &mut impl Source) -> Self {
        Self {
            first: Conv::new(format!("{name}.first"), shape, source),
            second: Conv::new(format!("{name}.second"), Shape { inputs: shape.outputs, joined: 0, ..shape }, source),
        }
    }

    pub fn forward<L: Layers>(&self, x: L, skip: Option<Skip<L>>, norm: &mut Norm) -> L {
        self.second.forward(self.first.forward(x, skip, norm), None, norm)
    }
}

impl<const D: usize> Affine<D> {
    pub fn new(name: &str, shape: [usize; D], outputs: usize, source: &mut impl Source) -> Self {
        let init = Init::Random { fan_in: shape[1..].iter().product() };
        Self {
            weight: source.take(format!("{name}.weight"), shape, init),
            bias: source.take(format!("{name}.bias"), [outputs], init),
        }
    }
}

impl Affine<1> {
    /// A layer norm's.
    pub fn norm(name: &str, channels: usize, source: &mut impl Source) -> Self {
        Self {
            weight: source.take(format!("{name}.weight"), [channels], Init::Constant(1.0)),
            bias: source.take(format!("{name}.bias"), [channels], Init::Constant(0.0)),
        }
    }
}
