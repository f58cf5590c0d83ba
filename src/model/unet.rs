//! The UNet, alone or on a ResNet.

use super::blocks::{DoubleConv, Norm, Shape};
use super::resnet::{self, ResNet};
use super::{Architecture, ForwardPass, Logits, Segmenter};
use crate::config::{HeadKind, NormKind};
use crate::nn::{Affine, FeatureMap, Layers};
use crate::params::layout::Source;
use burn::module::Module;

/// The coarsest level that deep supervision scores: an eighth of the size.
const LAST_SUPERVISED: usize = 3;

#[derive(Module, Debug)]
pub struct UNet {
    /// The encoder is this, or else `down`.
    resnet: Option<ResNet>,
    down: Vec<DoubleConv>,
    /// The decoder, from the coarsest level.
    up: Vec<Up>,
    head: Affine,
    pub(crate) has_group_norm: bool,
    has_frozen_encoder: bool,
}

#[derive(Module, Debug)]
struct Up {
    up_conv: Affine,
    merge: DoubleConv,
    /// For deep supervision.
    head: Option<Affine>,
}

impl UNet {
    pub(crate) fn new<H: HeadKind>(architecture: &Architecture<H>, source: &mut impl Source) -> Self {
        let &Architecture { channels, ref widths, head, encoder, norm, deep_supervision } = architecture;
        let shape = |inputs, outputs| Shape { norm, ..Shape::new(inputs, outputs) };
        let outputs = head.outputs();

        let resnet = encoder.map(|encoder| ResNet::new(encoder, channels, source));
        let mut down = Vec::new();
        if resnet.is_none() {
            let mut inputs = channels;
            for (level, &width) in widths.iter().enumerate() {
                down.push(DoubleConv::new(&format!("down.{level}"), shape(inputs, width), source));
                inputs = width;
            }
        }

        // The encoder's channels at each level. A ResNet has none at the finest.
        let encoded = match encoder {
            Some(encoder) => [&[0], &resnet::channels(encoder)[..]].concat(),
            None => widths.clone(),
        };
        let coarsest = encoded.len() - 1;
        let mut up = Vec::new();
        let mut inputs = encoded[coarsest];
        for level in (0..coarsest).rev() {
            let width = widths[level];
            let merged = Shape { joined: encoded[level], ..shape(width + encoded[level], width) };
            let is_supervised = deep_supervision && (1..=LAST_SUPERVISED).contains(&level);
            up.push(Up {
                up_conv: Affine::new(&format!("up.{level}.enlarge"), [inputs, width, 2, 2], width, source),
                merge: DoubleConv::new(&format!("up.{level}.merge"), merged, source),
                head: is_supervised
                    .then(|| Affine::new(&format!("up.{level}.head"), [outputs, width, 1, 1], outputs, source)),
            });
            inputs = width;
        }
        let head = Affine::new("head", [outputs, widths[0], 1, 1], outputs, source);
        Self { resnet, down, up, head, has_group_norm: norm == NormKind::Group, has_frozen_encoder: false }
    }

    /// Its batch norm then keeps the statistics that it has.
    pub(super) fn with_frozen_encoder(self, has_frozen_encoder: bool) -> Self {
        Self { has_frozen_encoder, ..self }
    }

    /// The finest logits, on any implementation of the layers.
    pub fn run<L: Layers>(&self, padded: L, norm: Norm) -> L::Logits {
        self.run_and_branch(padded, norm, |x, _, _| x)
    }

    /// Each coarser map that has a head goes through `branch`, with its step in pixels.
    fn run_and_branch<L: Layers>(
        &self,
        padded: L,
        mut norm: Norm,
        mut branch: impl FnMut(L, usize, &Affine) -> L,
    ) -> L::Logits {
        let mut skips = Vec::new();
        let mut x = match &self.resnet {
            Some(resnet) if self.has_frozen_encoder => resnet.forward(padded, &mut skips, &mut Norm::Running),
            Some(resnet) => resnet.forward(padded, &mut skips, &mut norm),
            None => self.down[0].forward(padded, None, &mut norm),
        };
        for down in self.down.iter().skip(1) {
            let (pooled, skip) = x.max_pool(); // h/2, w/2
            skips.push(skip);
            x = down.forward(pooled, None, &mut norm);
        }
        for (Up { up_conv, merge, head }, level) in self.up.iter().zip((0..self.up.len()).rev()) {
            x = x.conv_transpose2d(&up_conv.weight, &up_conv.bias); // 2h, 2w
            x = merge.forward(x, skips.pop(), &mut norm);
            if let Some(head) = head {
                x = branch(x, 1 << level, head);
            }
        }
        x.conv1x1(&self.head.weight, &self.head.bias)
    }
}

impl Segmenter for UNet {
    fn forward(&self, images: FeatureMap, pass: &mut ForwardPass) -> Vec<Logits> {
        if !pass.is_training() {
            return vec![Logits::of_any_head(self.run(images, Norm::Running))];
        }
        let mut levels = Vec::new();
        let supervise = |x: FeatureMap, step, Affine { weight, bias }: &Affine| {
            let [onward, branch] = x.fork();
            levels.push(branch.coarser(step).conv1x1(weight, bias));
            onward
        };
        let finest = self.run_and_branch(images, Norm::Batch(&mut pass.batch_statistics), supervise);
        levels.push(finest);
        levels.into_iter().rev().map(Logits::of_any_head).collect()
    }

    fn size_multiple(&self) -> usize {
        1 << self.up.len()
    }
}
