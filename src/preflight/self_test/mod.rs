//! What a device must compute rightly before its first use: each of its kernels alone, then small whole steps, which show
//! that they are put together rightly.

mod cases;

use crate::config::{HeadKind, NormKind};
use crate::device::{Kernels, ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::ModelSpec;
use crate::nn::Engine;
use cases::{Numbers, of_convnext_layers, of_losses, of_other_layers, of_unet, of_unet3d, of_updates};
use serde::{Deserialize, Serialize};

/// Which of a GPU's kernels a self-test covers. Compiling them all takes a while, so a run tests only its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// The most groups of 16 channels that a convolution's warp takes.
    widest_tile: usize,
    resnet: bool,
    #[serde(default)]
    convnext: bool,
    group_norm: bool,
    #[serde(default)]
    volumes: bool,
    /// Burn's own layers too, beside the fused ones.
    stock_layers: bool,
}

impl Coverage {
    /// All of Surefoot's own.
    pub const ALL: Self =
        Self { widest_tile: 4, resnet: true, convnext: true, group_norm: true, volumes: true, stock_layers: false };

    /// All that these networks launch, at any batch and image size.
    pub fn of<'a>(specs: impl IntoIterator<Item = &'a ModelSpec>) -> Self {
        let of_one = |spec: &ModelSpec| {
            let stock_layers = spec.registered_name().is_some();
            let architecture = &spec.architecture;
            let channels = architecture.widths.iter().copied().chain([architecture.head.outputs()]);
            let volumes = spec.volumes_in_3d().is_some();
            let has_only_these = spec.backbone().is_none() && !stock_layers && !volumes;
            Self {
                widest_tile: channels
                    .map(widest_tile)
                    .max()
                    .filter(|_| has_only_these)
                    .unwrap_or(Self::ALL.widest_tile),
                resnet: architecture.encoder.is_some(),
                convnext: spec.convnext().is_some(),
                group_norm: architecture.norm == NormKind::Group,
                volumes,
                stock_layers,
            }
        };
        specs.into_iter().map(of_one).reduce(Self::union).unwrap_or(Self::ALL)
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self {
            widest_tile: self.widest_tile.max(other.widest_tile),
            resnet: self.resnet || other.resnet,
            convnext: self.convnext || other.convnext,
            group_norm: self.group_norm || other.group_norm,
            volumes: self.volumes || other.volumes,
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
    if target == Target::Cpu || coverage.convnext {
        // These layers have no kinks.
        check(of_convnext_layers, if kernels == Kernels::F32 { ROUNDING } else { whole_step })?;
    }
    if coverage.volumes {
        check(of_unet3d, whole_step)?;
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
    use surefoot_gpu::{Failure, Scope};
    let Some(FusedGpu { gpu, .. }) = device.engine().card() else { return Ok(0.0) };
    let Coverage { widest_tile, resnet, convnext, group_norm, volumes, .. } = coverage;
    gpu.self_test(Scope { widest_tile, resnet, convnext, group_norm, volumes }, alive).map_err(
        |failure| match failure {
            Failure::Device(cause) => device_fault(cause).into(),
            Failure::Wrong { what, error } => wrong_results(device.target(), &what, error).into(),
        },
    )
}

/// Where steps can be recorded, replayed ones must equal plain ones.
#[cfg(feature = "gpu")]
fn replays_exactly(device: &ReadyDevice) -> Result<()> {
    use crate::config::Binary;
    use crate::loss::Loss;
    use crate::model::{Architecture, Labels};
    use crate::params::ParamStore;
    use crate::train::{StepSettings, Trainer};
    let engine = device.engine();
    let (images, labels) = cases::images_and_labels(2);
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
