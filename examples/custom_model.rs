//! Surefoot's whole command line, with a model of Burn's own layers:
//!
//! `cargo run --release --example custom_model -- train --config demo.toml --set model.name=mine`

use surefoot::burn;
use surefoot::burn::module::Module;
use surefoot::burn::nn::conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use surefoot::burn::nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig, PaddingConfig2d};
use surefoot::burn::tensor::activation::relu;
use surefoot::burn::tensor::{Device, Tensor};
use surefoot::config::{Head, HeadKind};
use surefoot::model::{Architecture, ForwardPass, Logits, Registry, Segmenter};
use surefoot::nn::FeatureMap;

#[derive(Module, Debug)]
struct Block {
    conv: Conv2d,
    norm: BatchNorm,
}

impl Block {
    fn new(inputs: usize, outputs: usize, stride: usize, device: &Device) -> Self {
        let conv = Conv2dConfig::new([inputs, outputs], [3, 3]).with_stride([stride; 2]).with_bias(false);
        let conv = conv.with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1)).init(device);
        Self { conv, norm: BatchNormConfig::new(outputs).init(device) }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        relu(self.norm.forward(self.conv.forward(x)))
    }
}

#[derive(Module, Debug)]
struct MyNet {
    stem: Block,
    down: Vec<Block>,
    dropout: Dropout,
    up: ConvTranspose2d,
    merge: Block,
    head: Conv2d,
}

impl MyNet {
    fn new(architecture: &Architecture<Head>, device: &Device) -> Self {
        let width = architecture.widths[0];
        Self {
            stem: Block::new(architecture.channels, width, 1, device),
            down: vec![Block::new(width, 2 * width, 2, device), Block::new(2 * width, 2 * width, 2, device)],
            dropout: DropoutConfig::new(0.1).init(),
            up: ConvTranspose2dConfig::new([2 * width, width], [4, 4]).with_stride([4, 4]).init(device),
            merge: Block::new(2 * width, width, 1, device),
            head: Conv2dConfig::new([width, architecture.head.outputs()], [1, 1]).init(device),
        }
    }
}

impl Segmenter for MyNet {
    fn forward(&self, images: FeatureMap, pass: &mut ForwardPass) -> Vec<Logits> {
        let skip = self.stem.forward(images.into_tensor());
        let coarse = self.down.iter().fold(skip.clone(), |x, block| block.forward(x)); // h/4, w/4
        let fine = self.up.forward(self.dropout.forward(coarse));
        let merged = self.merge.forward(Tensor::cat(vec![fine, skip], 1));
        vec![pass.logits(self.head.forward(merged))]
    }

    fn size_multiple(&self) -> usize {
        4
    }
}

fn main() -> std::process::ExitCode {
    surefoot::cli::main_with(Registry::builtin().with("mine", MyNet::new))
}
