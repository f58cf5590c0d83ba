//! The network. It is built anew from [`super::Weights`] for each pass, and never changes them.

use super::Logits;
use super::weights::{Fill, Source};
use crate::config::{Head, HeadKind, Size};
use crate::data::CheckedDataset;
use crate::ops::{ConvNorm, Engine, FeatureMap, Images, Statistics};
use burn::module::{Module, Param};
use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Architecture<H> {
    pub channels: usize,
    /// The channels of each level, from the finest.
    pub widths: Vec<usize>,
    pub head: H,
}

impl Architecture<Head> {
    /// The one that a plan and its data call for.
    pub fn of(data: &CheckedDataset) -> Self {
        Self { channels: data.reading().channels, widths: data.plan.widths.clone(), head: data.reading().head }
    }
}

/// What batch norm normalises with.
pub enum Norm<'a> {
    /// The batch's statistics, which are collected here by layer, with unbiased variances.
    Batch(&'a mut Vec<(String, Statistics)>),
    Running,
}

#[derive(Module, Debug)]
pub struct UNet {
    down: Vec<DoubleConv>,
    up: Vec<Up>,
    head: Affine,
}

#[derive(Module, Debug)]
struct Up {
    enlarge: Affine,
    merge: DoubleConv,
}

#[derive(Module, Debug)]
struct DoubleConv {
    first: ConvNormRelu,
    second: ConvNormRelu,
}

#[derive(Module, Debug)]
struct ConvNormRelu {
    name: String,
    weight: Param<Tensor<4>>,
    gamma: Param<Tensor<1>>,
    beta: Param<Tensor<1>>,
    mean: Param<Tensor<1>>,
    variance: Param<Tensor<1>>,
}

#[derive(Module, Debug)]
struct Affine {
    weight: Param<Tensor<4>>,
    bias: Param<Tensor<1>>,
}

impl UNet {
    pub(super) fn new<H: HeadKind>(
        Architecture { channels, widths, head }: &Architecture<H>,
        source: &mut impl Source,
    ) -> Self {
        let inputs = [channels].into_iter().chain(widths);
        let down = inputs
            .zip(widths)
            .enumerate()
            .map(|(level, (&inputs, &width))| DoubleConv::new(&format!("down.{level}"), inputs, width, source));
        let down = down.collect();
        let up = widths.array_windows().enumerate().rev().map(|(level, &[width, below])| Up {
            enlarge: Affine::new(&format!("up.{level}.enlarge"), [below, width, 2, 2], width, source),
            merge: DoubleConv::new(&format!("up.{level}.merge"), 2 * width, width, source),
        });
        Self {
            down,
            up: up.collect(),
            head: Affine::new("head", [head.outputs(), widths[0], 1, 1], head.outputs(), source),
        }
    }

    /// Any size will do: the images are padded to what the pooling needs, and the logits cut back.
    pub fn forward<H: HeadKind>(&self, engine: &Engine, head: H, images: Images, mut norm: Norm) -> Logits<H> {
        let (size, reduction) = (images.size(), 1 << self.up.len());
        let padded =
            Size { height: size.height.next_multiple_of(reduction), width: size.width.next_multiple_of(reduction) };
        let mut x = self.down[0].forward(engine.features(images, padded), None, &mut norm);
        let mut skips = Vec::new();
        for down in &self.down[1..] {
            skips.push(x.clone());
            x = down.forward(x.max_pool(), None, &mut norm); // h/2, w/2
        }
        for Up { enlarge, merge } in &self.up {
            x = x.enlarge(enlarge.weight.val(), enlarge.bias.val()); // 2h, 2w
            x = merge.forward(x, skips.pop(), &mut norm);
        }
        Logits::new(head, x.project(self.head.weight.val(), self.head.bias.val(), size))
            .expect("the model was built for this head")
    }
}

impl DoubleConv {
    fn new(name: &str, inputs: usize, outputs: usize, source: &mut impl Source) -> Self {
        Self {
            first: ConvNormRelu::new(format!("{name}.first"), inputs, outputs, source),
            second: ConvNormRelu::new(format!("{name}.second"), outputs, outputs, source),
        }
    }

    fn forward(&self, x: FeatureMap, skip: Option<FeatureMap>, norm: &mut Norm) -> FeatureMap {
        self.second.forward(self.first.forward(x, skip, norm), None, norm)
    }
}

impl ConvNormRelu {
    fn new(name: String, inputs: usize, outputs: usize, source: &mut impl Source) -> Self {
        Self {
            weight: source.take(format!("{name}.weight"), [outputs, inputs, 3, 3], Fill::Random { fan_in: 9 * inputs }),
            gamma: source.take(format!("{name}.gamma"), [outputs], Fill::Constant(1.0)),
            beta: source.take(format!("{name}.beta"), [outputs], Fill::Constant(0.0)),
            mean: source.take(format!("{name}.mean"), [outputs], Fill::Statistic(0.0)),
            variance: source.take(format!("{name}.variance"), [outputs], Fill::Statistic(1.0)),
            name,
        }
    }

    fn forward(&self, x: FeatureMap, skip: Option<FeatureMap>, norm: &mut Norm) -> FeatureMap {
        let fixed =
            matches!(norm, Norm::Running).then(|| Statistics { mean: self.mean.val(), variance: self.variance.val() });
        let layer = ConvNorm { weight: self.weight.val(), gamma: self.gamma.val(), beta: self.beta.val(), fixed };
        let (x, Statistics { mean, variance }) = x.conv_norm_relu(skip, layer);
        if let Norm::Batch(collected) = norm {
            let count = x.pixels() as f32;
            collected
                .push((self.name.clone(), Statistics { mean, variance: variance * (count / (count - 1.0).max(1.0)) }));
        }
        x
    }
}

impl Affine {
    fn new(name: &str, shape: [usize; 4], outputs: usize, source: &mut impl Source) -> Self {
        let fill = Fill::Random { fan_in: shape[1..].iter().product() };
        Self {
            weight: source.take(format!("{name}.weight"), shape, fill),
            bias: source.take(format!("{name}.bias"), [outputs], fill),
        }
    }
}
