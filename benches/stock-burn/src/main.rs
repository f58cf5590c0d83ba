//! Surefoot's default UNet, loss and optimiser from Burn's own parts, on CUDA. benches/launches.py counts its steps.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig, ConvTranspose2d, ConvTranspose2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::activation::{log_sigmoid, relu, sigmoid};
use burn::tensor::{Device, Tensor, TensorData};

const WIDTHS: [usize; 5] = [16, 32, 64, 128, 256];
const BATCH: usize = 8;
const SIDE: usize = 256;
const STEPS: usize = 12;

#[derive(Module, Debug)]
struct DoubleConv {
    convs: Vec<Conv2d>,
    norms: Vec<BatchNorm>,
}

impl DoubleConv {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let conv = |inputs| {
            Conv2dConfig::new([inputs, outputs], [3, 3])
                .with_padding(PaddingConfig2d::Same)
                .with_bias(false)
                .init(device)
        };
        Self {
            convs: [inputs, outputs].map(conv).into(),
            norms: [(); 2].map(|()| BatchNormConfig::new(outputs).init(device)).into(),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.convs.iter().zip(&self.norms).fold(x, |x, (conv, norm)| relu(norm.forward(conv.forward(x))))
    }
}

#[derive(Module, Debug)]
struct UNet {
    down: Vec<DoubleConv>,
    pool: MaxPool2d,
    enlarge: Vec<ConvTranspose2d>,
    merge: Vec<DoubleConv>,
    head: Conv2d,
}

impl UNet {
    fn new(device: &Device) -> Self {
        let levels = || WIDTHS.array_windows().rev();
        let enlarge = |&[width, below]: &[usize; 2]| {
            ConvTranspose2dConfig::new([below, width], [2, 2]).with_stride([2, 2]).init(device)
        };
        Self {
            down: [3]
                .into_iter()
                .chain(WIDTHS)
                .zip(WIDTHS)
                .map(|(from, to)| DoubleConv::new(from, to, device))
                .collect(),
            pool: MaxPool2dConfig::new([2, 2]).with_strides([2, 2]).init(),
            enlarge: levels().map(enlarge).collect(),
            merge: levels().map(|&[width, _]| DoubleConv::new(2 * width, width, device)).collect(),
            head: Conv2dConfig::new([WIDTHS[0], 1], [1, 1]).init(device),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<4> {
        let mut x = self.down[0].forward(images);
        let mut skips = Vec::new();
        for down in &self.down[1..] {
            skips.push(x.clone());
            x = down.forward(self.pool.forward(x));
        }
        for ((enlarge, merge), skip) in self.enlarge.iter().zip(&self.merge).zip(skips.into_iter().rev()) {
            x = merge.forward(Tensor::cat(vec![enlarge.forward(x), skip], 1));
        }
        self.head.forward(x)
    }
}

fn bce_dice(logits: Tensor<2>, truth: Tensor<2>) -> Tensor<1> {
    let entropy = ((-truth.clone() + 1.0) * logits.clone() - log_sigmoid(logits.clone())).mean();
    let predicted = sigmoid(logits);
    let overlap = (predicted.clone() * truth.clone()).sum_dim(1);
    entropy + 1.0 - ((overlap * 2.0 + 1.0) / ((predicted + truth).sum_dim(1) + 1.0)).mean()
}

fn main() {
    let device = Device::cuda(0).autodiff();
    let mut model = UNet::new(&device);
    let mut optimiser = AdamWConfig::new().init();
    for _ in 0..STEPS {
        let images = TensorData::new(vec![0.5_f32; BATCH * 3 * SIDE * SIDE], [BATCH, 3, SIDE, SIDE]);
        let truth = TensorData::new(vec![1.0_f32; BATCH * SIDE * SIDE], [BATCH, SIDE * SIDE]);
        let logits = model.forward(Tensor::from_data(images, &device)).reshape([BATCH, SIDE * SIDE]);
        let loss = bce_dice(logits, Tensor::from_data(truth, &device));
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimiser.step(1e-3, model, gradients);
        println!("{:?}", loss.into_data().as_bytes());
    }
}
