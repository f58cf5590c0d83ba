//! ConvNeXt (Liu et al., "A ConvNet for the 2020s") under a light decoder. The encoder's values have timm's names.

use super::blocks::{DoubleConv, Norm, Shape};
use super::{Architecture, ForwardPass, Logits, Segmenter};
use crate::config::{ConvNeXt, Encoder, HeadKind};
use crate::nn::{Affine, FeatureMap, Operators, Skip};
use crate::params::Parameter;
use crate::params::layout::{ENCODER, Init, Source};
use burn::module::Module;

/// The side of the stem's patches, and so how much coarser than the images the finest features are.
const PATCH: usize = 4;
const DEPTHWISE_SIDE: usize = 7;
const EXPANSION: usize = 4;
/// So small that a new block starts as the identity.
const FIRST_LAYER_SCALE: f32 = 1e-6;

/// Each stage's channels and blocks.
pub fn stages(variant: ConvNeXt) -> [(usize, usize); 4] {
    match variant {
        ConvNeXt::Atto => [(40, 2), (80, 2), (160, 6), (320, 2)],
        _ => [(96, 3), (192, 3), (384, 9), (768, 3)],
    }
}

#[derive(Module, Debug)]
pub(crate) struct Block {
    depthwise: Affine<3>,
    norm: Affine<1>,
    expand: Affine,
    project: Affine,
    layer_scale: Parameter<1>,
}

impl Block {
    pub fn new(name: &str, channels: usize, source: &mut impl Source) -> Self {
        let hidden = EXPANSION * channels;
        let filters = [channels, DEPTHWISE_SIDE, DEPTHWISE_SIDE];
        Self {
            depthwise: Affine::new(&format!("{name}.conv_dw"), filters, channels, source),
            norm: Affine::norm(&format!("{name}.norm"), channels, source),
            expand: Affine::new(&format!("{name}.mlp.fc1"), [hidden, channels, 1, 1], hidden, source),
            project: Affine::new(&format!("{name}.mlp.fc2"), [channels, hidden, 1, 1], channels, source),
            layer_scale: source.take(format!("{name}.gamma"), [channels], Init::Constant(FIRST_LAYER_SCALE)),
        }
    }

    pub fn forward<O: Operators>(&self, ops: &O, x: O::Tensor) -> O::Tensor {
        let [x, residual] = ops.fork(x);
        let x = ops.depthwise_conv(x, &self.depthwise);
        let x = ops.layer_norm(x, &self.norm);
        let x = ops.patch_conv(x, &self.expand);
        ops.gelu_linear_add(x, &self.project, &self.layer_scale, residual)
    }
}

#[derive(Module, Debug)]
struct Stage {
    downsample: Affine,
    norm: Affine<1>,
    /// The stem's norm comes after its convolution, and the others' before.
    is_stem: bool,
    blocks: Vec<Block>,
}

impl Stage {
    fn new(nth: usize, inputs: usize, (channels, blocks): (usize, usize), source: &mut impl Source) -> Self {
        let name = format!("{ENCODER}stages.{nth}");
        let is_stem = nth == 0;
        let (downsample, norm) = if is_stem {
            let conv = Affine::new(&format!("{ENCODER}stem.0"), [channels, inputs, PATCH, PATCH], channels, source);
            (conv, Affine::norm(&format!("{ENCODER}stem.1"), channels, source))
        } else {
            let conv = Affine::new(&format!("{name}.downsample.1"), [channels, inputs, 2, 2], channels, source);
            (conv, Affine::norm(&format!("{name}.downsample.0"), inputs, source))
        };
        let blocks = (0..blocks).map(|block| Block::new(&format!("{name}.blocks.{block}"), channels, source)).collect();
        Self { downsample, norm, is_stem, blocks }
    }

    fn forward<O: Operators>(&self, ops: &O, x: O::Tensor) -> O::Tensor {
        let x = if self.is_stem {
            ops.layer_norm(ops.patch_conv(x, &self.downsample), &self.norm) // h/4, w/4
        } else {
            ops.patch_conv(ops.layer_norm(x, &self.norm), &self.downsample) // h/2, w/2
        };
        self.blocks.iter().fold(x, |x, block| block.forward(ops, x))
    }
}

/// A UNet's decoder goes from a 32nd of the size up to a quarter, and the logits are upsampled from there.
#[derive(Module, Debug)]
pub(crate) struct ConvNeXtUNet {
    stages: Vec<Stage>,
    /// From the coarsest level.
    decoder: Vec<DoubleConv>,
    head: Affine,
}

impl ConvNeXtUNet {
    pub fn new<H: HeadKind>(variant: ConvNeXt, architecture: &Architecture<H>, source: &mut impl Source) -> Self {
        let &Architecture { channels, ref widths, head, norm, .. } = architecture;
        let shapes = self::stages(variant);
        let mut inputs = channels;
        let mut stages = Vec::new();
        for (nth, shape) in shapes.into_iter().enumerate() {
            stages.push(Stage::new(nth, inputs, shape, source));
            inputs = shape.0;
        }
        let mut decoder = Vec::new();
        for (level, (&width, (skipped, _))) in widths.iter().zip(shapes).enumerate().rev() {
            let shape = Shape { joined: skipped, norm, ..Shape::new(inputs + skipped, width) };
            decoder.push(DoubleConv::new(&format!("up.{level}.merge"), shape, source));
            inputs = width;
        }
        let head = Affine::new("head", [head.outputs(), inputs, 1, 1], head.outputs(), source);
        Self { stages, decoder, head }
    }

    /// Each stage's output, the finest first.
    pub fn encode<O: Operators>(&self, ops: &O, padded: O::Map) -> Vec<O::Tensor> {
        let mut features = Vec::new();
        let mut x = self.stages[0].forward(ops, ops.tensor_of(padded));
        for stage in &self.stages[1..] {
            let [onward, skip] = ops.fork(x);
            features.push(skip);
            x = stage.forward(ops, onward);
        }
        features.push(x);
        features
    }

    pub fn run<O: Operators>(&self, ops: &O, padded: O::Map, mut norm: Norm) -> O::Tensor {
        let mut features = self.encode(ops, padded);
        let mut x = features.pop().expect("there are four stages");
        for (merge, skip) in self.decoder.iter().zip(features.into_iter().rev()) {
            let upsampled = ops.map_of(ops.upsample(x, 2));
            x = ops.tensor_of(merge.forward(upsampled, Some(Skip(ops.map_of(skip))), &mut norm));
        }
        ops.upsample_to_images(ops.patch_conv(x, &self.head), PATCH)
    }
}

impl Segmenter for ConvNeXtUNet {
    fn forward(&self, images: FeatureMap, pass: &mut ForwardPass) -> Vec<Logits> {
        let mut statistics = Vec::new();
        let norm = if pass.is_training() { Norm::Batch(&mut statistics) } else { Norm::Running };
        let logits = self.run(&*pass, images, norm);
        pass.batch_statistics = statistics;
        vec![Logits::of_any_head(logits)]
    }

    fn size_multiple(&self) -> usize {
        1 << Encoder::HALVINGS
    }
}
