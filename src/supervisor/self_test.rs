//! A small forward and backward pass, whose numbers must match the CPU's.

use crate::config::{Binary, Size};
use crate::data::{Normalisation, Values};
use crate::device::{Kernels, ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::Loss;
use crate::model::{Architecture, Labels, Norm, Weights};
use crate::ops::{Engine, Images};
use crate::train::{Learner, StepSettings};

/// A wrong kernel is off by about 100%. Rounding moves a few values across a ReLU's kink or past a pool's maximum, and
/// each takes its whole gradient with it, so what comes of the backward pass gets more room.
fn tolerance(kernels: Kernels, is_forward: bool) -> f32 {
    let [forward, backward] = match kernels {
        Kernels::F32 => [0.01, 0.05],
        // Burn multiplies in TF32, which has 10 bits.
        Kernels::Unfused => [0.03, 0.15],
        Kernels::Bf16 => [0.03, 0.75],
    };
    if is_forward { forward } else { backward }
}

fn numbers(engine: &Engine) -> Result<Vec<(String, Vec<f32>)>> {
    // Odd sides, so that padding and cutting are tested too, and widths that take each size of tile.
    let (size, widths) = (Size { height: 31, width: 39 }, vec![12, 32, 64]);
    // Broad waves give every level something to learn, and so a gradient that stands out from the rounding.
    let value = |index: usize| {
        let (y, x, channel) = ((index / 3 / size.width) as f64, (index / 3 % size.width) as f64, (index % 3) as f64);
        (128.0 + 100.0 * (0.11 * y + channel).sin() * (0.13 * x + channel).cos() + 25.0 * (index as f64).powi(2).sin())
            as u8
    };
    let values = Vec::from_iter((0..2 * size.pixels() * 3).map(value));
    let labels = Labels::new(Binary, values.iter().step_by(3).map(|&value| u8::from(value > 160)).collect(), 2)?;
    let normalisation = Normalisation { mean: vec![120.0, 128.0, 136.0], deviation: vec![80.0, 90.0, 100.0] };
    let images = Images::stored(Values::U8(values), size, &normalisation).expect("two images");
    let weights = Weights::initial(Architecture::new(3, widths, Binary), 0, engine);
    let mut learner = Learner::new(weights, Loss::bce(Binary).with_dice());
    let mut numbers =
        learner.explain(learner.study(vec![(images.clone(), labels.clone())]).expect("the labels count"))?;
    learner.step(images.clone(), &labels, StepSettings { rate: 0.01, weight_decay: 0.01, clip_norm: 1.0 })?;
    let logits = learner.weights().for_inference().forward(engine, Binary, images, Norm::Running);
    numbers.push(("the prediction after a step".into(), crate::ops::download(logits.into_tensor())?));
    Ok(numbers)
}

/// The largest relative error. The CPU's own kernels are compared with Burn's.
pub(super) fn run(device: &ReadyDevice, kernels: Kernels) -> Result<f32> {
    let reference = if device.target() == Target::Cpu {
        Engine::portable(burn::tensor::Device::flex())
    } else {
        ReadyDevice::cpu().engine().clone()
    };
    let (mut worst, mut is_forward) = (0.0, true);
    for ((what, found), (_, expected)) in numbers(device.engine())?.into_iter().zip(numbers(&reference)?) {
        let [apart, size] = found.iter().zip(&expected).fold([0.0, 1e-8], |[apart, size], (found, expected)| {
            [apart + (found - expected).powi(2), size + expected * expected]
        });
        let error: f32 = (apart / size).sqrt();
        if error.is_nan() || error > tolerance(kernels, is_forward) {
            let failure = Diagnostic::error(Code::WrongResults, format!("{} computes wrong results", device.target()))
                .note(format!("in the self-test, {what} is off by {:.0}%", 100.0 * error))
                .help("update the driver, and undo any overclocking; training on it would give a wrong model without an error");
            return Err(failure.into());
        }
        (worst, is_forward) = (error.max(worst), is_forward && what != "the loss");
    }
    Ok(worst)
}
