//! The network. It is built anew from [`super::Weights`] for each pass, and never changes them.

use super::Logits;
use super::inventory::{Fill, Source};
use crate::config::{Head, HeadKind, Size};
use crate::data::CheckedDataset;
use crate::ops::{ConvNorm, Engine, Images, Layers, Parameter, Skip, Statistics};
use burn::module::Module;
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
    /// The batch's statistics, which are collected here by layer.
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
    weight: Parameter<4>,
    gamma: Parameter<1>,
    beta: Parameter<1>,
    mean: Parameter<1>,
    variance: Parameter<1>,
}

#[derive(Module, Debug)]
struct Affine {
    weight: Parameter<4>,
    bias: Parameter<1>,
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
    pub fn forward<H: HeadKind>(&self, engine: &Engine, head: H, images: Images, norm: Norm) -> Logits<H> {
        let (size, reduction) = (images.size(), self.reduction());
        let padded =
            Size { height: size.height.next_multiple_of(reduction), width: size.width.next_multiple_of(reduction) };
        Logits::new(head, self.apply(engine.features(images, padded), norm)).expect("the model was built for this head")
    }

    /// What the sides of a padded image must be multiples of.
    pub fn reduction(&self) -> usize {
        1 << self.up.len()
    }

    pub fn apply<L: Layers>(&self, padded: L, mut norm: Norm) -> L::Logits {
        let mut x = self.down[0].forward(padded, None, &mut norm);
        let mut skips = Vec::new();
        for down in &self.down[1..] {
            let (pooled, skip) = x.max_pool(); // h/2, w/2
            skips.push(skip);
            x = down.forward(pooled, None, &mut norm);
        }
        for Up { enlarge, merge } in &self.up {
            x = x.enlarge(&enlarge.weight, &enlarge.bias); // 2h, 2w
            x = merge.forward(x, skips.pop(), &mut norm);
        }
        x.project(&self.head.weight, &self.head.bias)
    }
}

impl DoubleConv {
    fn new(name: &str, inputs: usize, outputs: usize, source: &mut impl Source) -> Self {
        Self {
            first: ConvNormRelu::new(format!("{name}.first"), inputs, outputs, source),
            second: ConvNormRelu::new(format!("{name}.second"), outputs, outputs, source),
        }
    }

    fn forward<L: Layers>(&self, x: L, skip: Option<Skip<L>>, norm: &mut Norm) -> L {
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

    fn forward<L: Layers>(&self, x: L, skip: Option<Skip<L>>, norm: &mut Norm) -> L {
        let Self { name, weight, gamma, beta, mean, variance } = self;
        let of_batch = matches!(norm, Norm::Batch(_));
        let (x, statistics) = x.conv_norm_relu(skip, ConvNorm { weight, gamma, beta, mean, variance, of_batch });
        if let Norm::Batch(collected) = norm {
            collected.push((name.clone(), statistics));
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
