//! A small forward and backward pass, whose numbers must match the CPU's.

use crate::config::{Binary, Size};
use crate::device::{ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::Loss;
use crate::model::{Architecture, Labels, Norm, Weights};
use crate::ops::{Engine, Images};
use crate::train::{Learner, StepSettings};

/// Leaves room for TF32, which has 10 bits, and none for a wrong kernel.
const TOLERANCE: f32 = 0.03;

fn numbers(engine: &Engine) -> Result<Vec<(String, Vec<f32>)>> {
    // Odd sides, so that padding and cutting are tested too.
    let size = Size { height: 15, width: 19 };
    let values: Vec<_> = (0..2 * size.pixels() * 3).map(|index| (index as f64).powi(2).sin() as f32).collect();
    let labels = Labels::new(Binary, values.iter().step_by(3).map(|&value| u8::from(value > 0.0)).collect(), 2)?;
    let images = Images::new(values, size, 3).expect("two images");
    let weights = Weights::initial(Architecture { channels: 3, widths: vec![8, 16], head: Binary }, 0, engine);
    let mut learner = Learner::new(engine, weights, Loss::bce(Binary).with_dice());
    let mut numbers = learner.study(vec![(images.clone(), labels.clone())]).expect("the labels count").download()?;
    learner.step(images.clone(), &labels, StepSettings { rate: 0.01, weight_decay: 0.01, clip_norm: 1.0 })?;
    let logits = learner.weights().for_inference().forward(engine, Binary, images, Norm::Running);
    numbers.push(("the prediction after a step".into(), crate::ops::download(logits.into_tensor())?));
    Ok(numbers)
}

/// The largest relative error. The CPU's own kernels are compared with Burn's.
pub(super) fn run(device: &ReadyDevice) -> Result<f32> {
    let reference = if device.target() == Target::Cpu {
        Engine::portable(burn::tensor::Device::flex())
    } else {
        ReadyDevice::cpu().engine().clone()
    };
    let mut worst = 0.0;
    for ((what, found), (_, expected)) in numbers(device.engine())?.into_iter().zip(numbers(&reference)?) {
        let [apart, size] = found.iter().zip(&expected).fold([0.0, 1e-8], |[apart, size], (found, expected)| {
            [apart + (found - expected).powi(2), size + expected * expected]
        });
        let error: f32 = (apart / size).sqrt();
        if error.is_nan() || error > TOLERANCE {
            let failure = Diagnostic::error(Code::WrongResults, format!("{} computes wrong results", device.target()))
                .note(format!("in the self-test, {what} is off by {:.0}%", 100.0 * error))
                .help("update the driver, and undo any overclocking; training on it would give a wrong model without an error");
            return Err(failure.into());
        }
        worst = error.max(worst);
    }
    Ok(worst)
}
