//! Small forward and backward passes, whose numbers must match the CPU's.

use crate::config::{Binary, Head, LossPlan, Size};
use crate::data::{Normalisation, Values};
use crate::device::{Kernels, ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::Loss;
use crate::model::{Architecture, Labels, Logits, Norm, Weights};
use crate::ops::{ConvNorm, Engine, FeatureMap, Images, Layers, download};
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

/// Values with what they are, the forward pass's first, up to "the loss".
type Numbers = Vec<(String, Vec<f32>)>;

/// With their labels. The sides are odd, so that padding and cutting are tested too.
fn pictures(count: usize) -> (Images, Vec<u8>) {
    let size = Size { height: 31, width: 39 };
    // Broad waves give every level something to learn, and so a gradient that stands out from the rounding.
    let value = |index: usize| {
        let (y, x, channel) = ((index / 3 / size.width) as f64, (index / 3 % size.width) as f64, (index % 3) as f64);
        (128.0 + 100.0 * (0.11 * y + channel).sin() * (0.13 * x + channel).cos() + 25.0 * (index as f64).powi(2).sin())
            as u8
    };
    let values = Vec::from_iter((0..count * size.pixels() * 3).map(value));
    let labels = values.iter().step_by(3).map(|&value| u8::from(value > 160)).collect();
    let normalisation = Normalisation { mean: vec![120.0, 128.0, 136.0], deviation: vec![80.0, 90.0, 100.0] };
    (Images::stored(Values::U8(values), size, &normalisation).expect("whole images"), labels)
}

/// What the default UNet lacks: a ResNet's layers, group norm, and the focal and Tversky terms.
fn of_other_layers(engine: &Engine) -> Result<Numbers> {
    let ((images, labels), mut leaves) = (pictures(1), Vec::new());
    let mut leaf = |name: String, len: usize, [middle, spread]: [f32; 2]| {
        let values = (0..len).map(|index| middle + spread * ((index + leaves.len()) as f64).powi(2).sin() as f32);
        let leaf = engine.upload(values.collect(), [len]).autodiff().require_grad();
        leaves.push((name, leaf.clone()));
        leaf
    };
    let mut conv = |x: FeatureMap, name: &str, [inputs, side, stride]: [usize; 3], group, relu| {
        let weight = &leaf(format!("{name}'s weights"), 16 * inputs * side * side, [0.0, 0.2])
            .reshape([16, inputs, side, side])
            .into();
        let [gamma, beta] = &[("gamma", 1.0), ("beta", 0.1)]
            .map(|(part, middle)| leaf(format!("{name}'s {part}"), 16, [middle, 0.2]).into());
        let [mean, variance] = &[(); 2].map(|()| engine.upload(vec![1.0; 16], [16]).into());
        x.conv_norm_relu(None, ConvNorm { weight, gamma, beta, mean, variance, of_batch: true, stride, group, relu }).0
    };
    let stem = conv(engine.features(images, Size { height: 32, width: 40 }), "the stem", [3, 7, 2], None, true);
    let [x, around] = stem.overlapping_pool().fork();
    let x = conv(x, "a block", [16, 3, 2], Some(4), true);
    let mut x = x.add_relu(conv(around, "a shortcut", [16, 1, 2], None, false));
    let constant = |len: usize| engine.upload((0..len).map(|index| 0.3 * (index as f32).sin()).collect(), [len]);
    for _ in 0..3 {
        x = x.enlarge(&constant(16 * 16 * 4).reshape([16, 16, 2, 2]).into(), &constant(16).into());
    }
    let logits = x.project(&constant(16).reshape([1, 16, 1, 1]).into(), &constant(1).into());
    let plan = LossPlan { dice: true, focal: 2.0, tversky: 0.7, ..LossPlan::default() };
    let (loss, logits) =
        Loss::planned(Head::Binary, &plan).zip(Logits::new(Head::Binary, logits)).expect("there is one output");
    let loss = loss.of(engine, logits, &Labels::new(Head::Binary, labels, 1)?);
    let gradients = loss.backward();
    let of_leaves =
        leaves.into_iter().filter_map(|(name, leaf)| Some((format!("the gradient of {name}"), leaf.grad(&gradients)?)));
    let all = [("the loss".into(), loss.without_autodiff())].into_iter().chain(of_leaves);
    all.map(|(what, values)| Ok((what, download(values)?))).collect()
}

fn of_unet(engine: &Engine) -> Result<Numbers> {
    // Widths that take each size of tile.
    let ((images, labels), widths) = (pictures(2), vec![12, 32, 64]);
    let labels = Labels::new(Binary, labels, 2)?;
    let weights = Weights::initial(Architecture::new(3, widths, Binary), 0, engine);
    let mut learner = Learner::new(weights, Loss::bce(Binary).with_dice());
    let mut numbers =
        learner.explain(learner.study(vec![(images.clone(), labels.clone())]).expect("the labels count"))?;
    learner.step(images.clone(), &labels, StepSettings { rate: 0.01, weight_decay: 0.01, clip_norm: 1.0 })?;
    let logits = learner.weights().for_inference().forward(engine, Binary, images, Norm::Running);
    numbers.push(("the prediction after a step".into(), download(logits.into_tensor())?));
    Ok(numbers)
}

/// The largest relative error. The CPU's own kernels are compared with Burn's.
pub(super) fn run(device: &ReadyDevice, kernels: Kernels) -> Result<f32> {
    let reference = if device.target() == Target::Cpu {
        Engine::portable(burn::tensor::Device::flex())
    } else {
        ReadyDevice::cpu().engine().clone()
    };
    [of_unet, of_other_layers].into_iter().try_fold(0.0, |worst: f32, numbers| {
        Ok(worst.max(compare(numbers(device.engine())?, numbers(&reference)?, device.target(), kernels)?))
    })
}

fn compare(found: Numbers, expected: Numbers, target: Target, kernels: Kernels) -> Result<f32> {
    let (mut worst, mut is_forward) = (0.0, true);
    for ((what, found), (_, expected)) in found.into_iter().zip(expected) {
        let [apart, size] = found.iter().zip(&expected).fold([0.0, 1e-8], |[apart, size], (found, expected)| {
            [apart + (found - expected).powi(2), size + expected * expected]
        });
        let error: f32 = (apart / size).sqrt();
        if error.is_nan() || error > tolerance(kernels, is_forward) {
            let failure = Diagnostic::error(Code::WrongResults, format!("{target} computes wrong results"))
                .note(format!("in the self-test, {what} is off by {:.0}%", 100.0 * error))
                .help("update the driver, and undo any overclocking; training on it would give a wrong model without an error");
            return Err(failure.into());
        }
        (worst, is_forward) = (error.max(worst), is_forward && what != "the loss");
    }
    Ok(worst)
}
