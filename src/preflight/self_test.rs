//! What a device must compute rightly before its first use: each of its kernels alone, then small whole steps, which show
//! that they are put together rightly.

use crate::config::{Binary, Head, HeadKind, LossPlan, Multiclass, Multilabel, NormKind, Size};
use crate::data::{IGNORE, Normalisation, Values};
use crate::device::{Kernels, ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::Loss;
use crate::model::{Architecture, Labels, Logits, ModelSpec};
use crate::nn::{ConvNorm, Engine, FeatureMap, Images, Layers, Update, download};
use crate::params::ParamStore;
use crate::train::{StepSettings, Trainer};
use serde::{Deserialize, Serialize};

/// Which of a GPU's kernels a self-test covers. Compiling them all takes a while, so a run tests only its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// The most groups of 16 channels that a convolution's warp takes.
    widest_tile: usize,
    resnet: bool,
    group_norm: bool,
    /// Burn's own layers too, beside the fused ones.
    stock_layers: bool,
}

impl Coverage {
    /// All of Surefoot's own.
    pub const ALL: Self = Self { widest_tile: 4, resnet: true, group_norm: true, stock_layers: false };

    /// All that these networks launch, at any batch and image size.
    pub fn of<'a>(specs: impl IntoIterator<Item = &'a ModelSpec>) -> Self {
        let of_one = |spec: &ModelSpec| {
            if spec.name().is_some() {
                return Self {
                    widest_tile: Self::ALL.widest_tile,
                    resnet: false,
                    group_norm: false,
                    stock_layers: true,
                };
            }
            let architecture = &spec.architecture;
            let resnet = architecture.encoder.is_some();
            let channels = architecture.widths.iter().copied().chain([architecture.head.outputs()]);
            let widest_tile = channels.map(widest_tile).max().filter(|_| !resnet).unwrap_or(Self::ALL.widest_tile);
            Self { widest_tile, resnet, group_norm: architecture.norm == NormKind::Group, stock_layers: false }
        };
        specs.into_iter().map(of_one).reduce(Self::union).unwrap_or(Self::ALL)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            widest_tile: self.widest_tile.max(other.widest_tile),
            resnet: self.resnet || other.resnet,
            group_norm: self.group_norm || other.group_norm,
            stock_layers: self.stock_layers || other.stock_layers,
        }
    }
}

impl Default for Coverage {
    fn default() -> Self {
        Self::ALL
    }
}

#[cfg(feature = "gpu")]
use surefoot_gpu::widest_tile;

#[cfg(not(feature = "gpu"))]
fn widest_tile(_channels: usize) -> usize {
    1
}

/// The relative error that is allowed up to the loss, and after it.
#[derive(Clone, Copy)]
struct Tolerance {
    forward: f32,
    backward: f32,
}

/// For one operation in f32.
const ROUNDING: Tolerance = Tolerance { forward: 1e-4, backward: 1e-4 };
/// Rounding moves a few values across a ReLU's kink or past a pool's maximum, and each takes its whole gradient with it.
const WHOLE_STEP: Tolerance = Tolerance { forward: 0.01, backward: 0.05 };
/// For the CPU alone, where this rounding has put right gradients 47% off. A GPU's bf16 kernels are tested one by one.
const WHOLE_STEP_IN_BF16: Tolerance = Tolerance { forward: 0.03, backward: 0.75 };
/// Burn's own layers multiply in TF32, which has 10 bits.
const WHOLE_STEP_IN_TF32: Tolerance = Tolerance { forward: 0.03, backward: 0.15 };

/// Values with what they are, the forward pass's first, up to "the loss".
type Numbers = Vec<(String, Vec<f32>)>;

/// With their labels. The sides are odd, so that padding and cutting are tested too.
fn images_and_labels(count: usize) -> (Images, Vec<u8>) {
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
    let ((images, labels), mut leaves) = (images_and_labels(1), Vec::new());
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
        x = x.conv_transpose2d(&constant(16 * 16 * 4).reshape([16, 16, 2, 2]).into(), &constant(16).into());
    }
    let logits = x.conv1x1(&constant(16).reshape([1, 16, 1, 1]).into(), &constant(1).into());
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

/// A batch in two parts with deep supervision, the weight average and a prediction: all that a step asks of Burn itself.
fn of_unet(engine: &Engine) -> Result<Numbers> {
    let (images, labels) = images_and_labels(2);
    let labels = Labels::new(Binary, labels, 2)?;
    let architecture = Architecture { deep_supervision: true, ..Architecture::new(3, vec![6, 8, 12], Binary) };
    let mut trainer = Trainer::new(ParamStore::initial(architecture, 0, engine), Loss::bce(Binary).with_dice());
    let parts = images.clone().each().into_iter().zip(labels.each()).collect();
    let mut numbers = trainer.explain(trainer.forward_backward(parts)?.expect("the labels count"))?;

    trainer.update_ema(0.9);
    trainer.step(images.clone(), &labels, StepSettings { rate: 0.01, weight_decay: 0.01, clip_norm: 1.0 })?;
    trainer.update_ema(0.9);
    let logits = trainer.averaged([images.clone()].into_iter())?.predict(images)?;
    numbers.push(("the prediction after a step".into(), download(logits.into_tensor())?));
    Ok(numbers)
}

/// From −`size` to `size`.
fn scattered(len: usize, size: f32) -> Vec<f32> {
    (0..len).map(|index| size * ((index + len) as f64).powi(2).sin() as f32).collect()
}

/// Each head, with ignored pixels, plain and with every option.
fn of_losses(engine: &Engine) -> Result<Numbers> {
    // More pixels than one cube sums.
    let [batch, height, width] = [2, 67, 63];
    let multiclass = Head::Multiclass(Multiclass::new(3).expect("three classes are enough"));
    let multilabel = Multilabel::sigmoid::<3>().erased();
    let mut numbers = Numbers::new();
    for head in [Head::Binary, multiclass, multilabel] {
        let name = head.task().name();
        let label =
            |pixel: usize| if pixel.is_multiple_of(7) { IGNORE } else { (pixel / 5 % head.classes_a_plane()) as u8 };
        let labels = Labels::new(head, (0..batch * head.planes() * height * width).map(label).collect(), batch)?;
        let class_weights = Some((1..=head.classes_a_plane()).map(|weight| weight as f64).collect());
        let elaborate = LossPlan { dice: true, focal: 2.0, tversky: 0.7, class_weights, ..LossPlan::default() };
        for plan in [LossPlan { dice: false, ..LossPlan::default() }, elaborate] {
            let shape = [batch, height, width, head.outputs()];
            let leaf = engine.upload(scattered(shape.iter().product(), 4.0), shape).autodiff().require_grad();
            let logits = Logits::new(head, leaf.clone()).expect("they have the head's outputs");
            let loss = Loss::planned(head, &plan).expect("each class has a weight").of(engine, logits, &labels);
            let gradient = leaf.grad(&loss.backward()).expect("the loss depends on the logits");
            numbers.push((format!("the {name} loss"), download(loss.without_autodiff())?));
            numbers.push((format!("the gradient of the {name} loss"), download(gradient)?));
        }
    }
    Ok(numbers)
}

/// The guard's sum, AdamW and the moving average.
fn of_updates(engine: &Engine) -> Result<Numbers> {
    // More values than one cube sums.
    let len = 300 * crate::params::ALIGNMENT;
    let vector = |skip: usize| engine.upload(scattered(len + skip, 1.0).split_off(skip), [len]);
    let update = Update { clip: 0.5, beta1: 0.9, beta2: 0.8, decay: 0.7, step: 0.1, epsilon: 0.01 };
    let squares = engine.upload(scattered(len, 1.0).into_iter().map(f32::abs).collect(), [len]);
    let [weights, mean, square] = engine.adamw(update, vector(1), [vector(2), vector(3), squares]);
    let results = [
        (
            "the guard",
            engine.guard([engine.upload(vec![50.0], [1]), vector(1), engine.upload(scattered(700, 4.0), [700])]),
        ),
        ("a sum", engine.add(engine.add(vector(1), vector(2)), engine.zeros(len))),
        ("a moving average", engine.blend(vector(1), vector(2), 0.25)),
        ("AdamW's step", weights),
        ("AdamW's first moment", mean),
        ("AdamW's second moment", square),
    ];
    results.into_iter().map(|(what, values)| Ok((what.into(), download(values)?))).collect()
}

/// The largest relative error. The CPU's own kernels are compared with Burn's. `alive` is called now and then.
///
/// bf16 is tested after f32, so only the kernels that differ are left.
pub(crate) fn run(device: &ReadyDevice, kernels: Kernels, coverage: Coverage, alive: &dyn Fn()) -> Result<f32> {
    let target = device.target();
    let mut worst = kernels_alone(device, coverage, alive)?;
    let (reference, whole_step) = match (target, kernels) {
        (Target::Cpu, Kernels::Bf16) => (Engine::portable(burn::tensor::Device::flex()), WHOLE_STEP_IN_BF16),
        (Target::Cpu, _) => (Engine::portable(burn::tensor::Device::flex()), WHOLE_STEP),
        (_, Kernels::Bf16) => return Ok(worst),
        (_, Kernels::F32) => (ReadyDevice::cpu().engine().clone(), WHOLE_STEP),
        (_, Kernels::Unfused) => (ReadyDevice::cpu().engine().clone(), WHOLE_STEP_IN_TF32),
    };
    let mut check = |numbers: fn(&Engine) -> Result<Numbers>, tolerance| -> Result<()> {
        worst = worst.max(compare(numbers(device.engine())?, numbers(&reference)?, target, tolerance)?);
        alive();
        Ok(())
    };
    check(of_losses, ROUNDING)?;
    check(of_updates, ROUNDING)?;
    check(of_unet, whole_step)?;
    #[cfg(feature = "gpu")]
    replays_exactly(device)?;
    if target == Target::Cpu || coverage.resnet || coverage.group_norm {
        check(of_other_layers, whole_step)?;
    }
    if coverage.stock_layers && kernels != Kernels::Unfused {
        let stock = of_unet(&Engine::portable(device.engine().device().clone()))?;
        worst = worst.max(compare(stock, of_unet(&reference)?, target, WHOLE_STEP_IN_TF32)?);
    }
    Ok(worst)
}

#[cfg(feature = "gpu")]
fn kernels_alone(device: &ReadyDevice, coverage: Coverage, alive: &dyn Fn()) -> Result<f32> {
    use crate::backend::{device_fault, gpu::FusedGpu};
    use surefoot_gpu::Failure;
    let Some(FusedGpu { gpu, .. }) = device.engine().card() else { return Ok(0.0) };
    gpu.self_test(coverage.widest_tile, coverage.resnet, coverage.group_norm, alive).map_err(|failure| match failure {
        Failure::Device(cause) => device_fault(cause).into(),
        Failure::Wrong { what, error } => wrong_results(device.target(), &what, error).into(),
    })
}

/// Where steps can be recorded, replayed ones must equal plain ones.
#[cfg(feature = "gpu")]
fn replays_exactly(device: &ReadyDevice) -> Result<()> {
    let engine = device.engine();
    let (images, labels) = images_and_labels(2);
    let labels = Labels::new(Binary, labels, 2)?;
    let batches = Vec::from_iter(images.each().into_iter().zip(labels.each()).map(|part| vec![part]));
    let settings = [0.01, 0.02].map(|rate| StepSettings { rate, weight_decay: 0.01, clip_norm: 0.1 });
    let [mut plain, mut replayed] = [(); 2].map(|()| {
        Trainer::new(
            ParamStore::initial(Architecture::new(3, vec![6, 8], Binary), 0, engine),
            Loss::bce(Binary).with_dice(),
        )
    });
    let Some(mut recording) = crate::train::recording::Recording::new(engine, &mut replayed, &batches[0], None) else {
        return Ok(());
    };
    batches.iter().zip(settings).try_for_each(|(parts, settings)| recording.send(parts, settings))?;
    while recording.outcome()?.is_some() {}
    drop(recording);
    for (parts, settings) in batches.into_iter().zip(settings) {
        plain.optimizer_step(plain.forward_backward(parts)?, settings)?;
    }
    let numbers = |trainer: Trainer<Binary>| -> Result<Numbers> {
        Ok(trainer
            .download()?
            .into_iter()
            .map(|(name, array)| (format!("{name} after replayed steps"), array.values))
            .collect())
    };
    compare(numbers(replayed)?, numbers(plain)?, device.target(), ROUNDING).map(drop)
}

#[cfg(not(feature = "gpu"))]
fn kernels_alone(_: &ReadyDevice, _: Coverage, _: &dyn Fn()) -> Result<f32> {
    Ok(0.0)
}

fn compare(found: Numbers, expected: Numbers, target: Target, tolerance: Tolerance) -> Result<f32> {
    let mut worst: f32 = 0.0;
    let mut allowed = tolerance.forward;
    for ((what, found), (_, expected)) in found.into_iter().zip(expected) {
        let apart: f32 = found.iter().zip(&expected).map(|(found, expected)| (found - expected).powi(2)).sum();
        let size: f32 = expected.iter().map(|expected| expected * expected).sum();
        let error = (apart / (size + 1e-8)).sqrt();
        if error.is_nan() || error > allowed {
            return Err(wrong_results(target, &what, error).into());
        }
        worst = worst.max(error);
        if what == "the loss" {
            allowed = tolerance.backward;
        }
    }
    Ok(worst)
}

fn wrong_results(target: Target, what: &str, error: f32) -> Diagnostic {
    Diagnostic::error(Code::WrongResults, format!("{target} computes wrong results"))
        .note(format!("in the self-test, {what} is off by {:.2}%", 100.0 * error))
        .help("update the driver, and undo any overclocking; training on it would give a wrong model without an error")
}
