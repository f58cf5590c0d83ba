//! ResNet-18, 34 and 50 as the UNet's encoder, layer for layer as timm has them.

use super::blocks::{Conv, Norm, Shape};
use crate::config::Encoder;
use crate::nn::{Layers, Skip};
use crate::params::layout::{ENCODER, Source};
use burn::module::Module;

const STEM: usize = 64;

#[derive(Module, Debug)]
pub(super) struct ResNet {
    stem: Conv,
    stages: Vec<Vec<Block>>,
}

#[derive(Module, Debug)]
struct Block {
    convs: Vec<Conv>,
    /// Where the block changes the size or the channels.
    shortcut: Option<Conv>,
}

/// The channels of the stem's output, and of each stage's.
pub fn channels(encoder: Encoder) -> [usize; Encoder::HALVINGS] {
    if encoder == Encoder::Resnet50 { [STEM, 256, 512, 1024, 2048] } else { [STEM, 64, 128, 256, 512] }
}

/// Of each stage.
pub fn blocks(encoder: Encoder) -> [usize; 4] {
    if encoder == Encoder::Resnet18 { [2; 4] } else { [3, 4, 6, 3] }
}

/// timm's name for one of the encoder's values. `None` for the rest of the network.
pub fn timm_name(name: &str) -> Option<String> {
    let (layer, part) = name.strip_prefix(ENCODER)?.rsplit_once('.')?;
    let [conv, norm] = match layer.strip_suffix("shortcut") {
        Some(block) => [0, 1].map(|nth| format!("{block}downsample.{nth}")),
        None => [layer.into(), layer.replace("conv", "bn")],
    };
    Some(match part {
        "weight" => format!("{conv}.weight"),
        "gamma" => format!("{norm}.weight"),
        "beta" => format!("{norm}.bias"),
        "mean" => format!("{norm}.running_mean"),
        _ => format!("{norm}.running_var"),
    })
}

impl ResNet {
    pub fn new(encoder: Encoder, inputs: usize, source: &mut impl Source) -> Self {
        let stem =
            Conv::new(format!("{ENCODER}conv1"), Shape { side: 7, stride: 2, ..Shape::new(inputs, STEM) }, source);
        let channels = channels(encoder);
        let blocks = blocks(encoder);
        let stage = |stage: usize| {
            let block = |nth: usize| {
                let inputs = channels[if nth == 0 { stage - 1 } else { stage }];
                let outputs = channels[stage];
                let shape = Shape { stride: if nth == 0 && stage > 1 { 2 } else { 1 }, ..Shape::new(inputs, outputs) };
                Block::new(&format!("{ENCODER}layer{stage}.{nth}"), shape, encoder == Encoder::Resnet50, source)
            };
            (0..blocks[stage - 1]).map(block).collect()
        };
        Self { stem, stages: (1..=blocks.len()).map(stage).collect() }
    }

    /// The coarsest map. The finer ones are added to `skips`.
    pub fn forward<L: Layers>(&self, images: L, skips: &mut Vec<Skip<L>>, norm: &mut Norm) -> L {
        let mut x = self.stem.forward(images, None, norm); // h/2, w/2
        for (stage, blocks) in self.stages.iter().enumerate() {
            let [onward, skip] = x.fork();
            skips.push(Skip(skip));
            let onward = if stage == 0 { onward.overlapping_pool() } else { onward };
            x = blocks.iter().fold(onward, |x, block| block.forward(x, norm)); // h/2, w/2
        }
        x
    }
}

impl Block {
    fn new(name: &str, shape: Shape, is_bottleneck: bool, source: &mut impl Source) -> Self {
        let (Shape { inputs, outputs, stride, .. }, narrow) = (shape, shape.outputs / 4);
        let shapes = if is_bottleneck {
            vec![
                Shape { side: 1, ..Shape::new(inputs, narrow) },
                Shape { stride, ..Shape::new(narrow, narrow) },
                Shape { side: 1, relu: false, ..Shape::new(narrow, outputs) },
            ]
        } else {
            vec![shape, Shape { relu: false, ..Shape::new(outputs, outputs) }]
        };
        let convs =
            shapes.into_iter().zip(1..).map(|(shape, nth)| Conv::new(format!("{name}.conv{nth}"), shape, source));
        Self {
            convs: convs.collect(),
            shortcut: (inputs != outputs)
                .then(|| Conv::new(format!("{name}.shortcut"), Shape { side: 1, relu: false, ..shape }, source)),
        }
    }

    fn forward<L: Layers>(&self, x: L, norm: &mut Norm) -> L {
        let [x, around] = x.fork();
        let x = self.convs.iter().fold(x, |x, conv| conv.forward(x, None, norm));
        x.add_relu(self.shortcut.iter().fold(around, |around, conv| conv.forward(around, None, norm)))
    }
}
