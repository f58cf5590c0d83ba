//! The forms of the fused layers: a portable one in Burn's tensor operations, which tests take as the reference and a GPU
//! falls back to, and one each for the CPU and for GPUs. Only this module knows how a feature map is laid out.

pub(crate) mod cpu;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;
pub(crate) mod portable;

mod graph;
mod inputs;

pub use inputs::{Images, Masks};
#[cfg(feature = "gpu")]
pub use surefoot_gpu::Arithmetic;
pub use surefoot_kernels::Isa;
pub use surefoot_kernels::adamw::Update;
pub use surefoot_kernels::norm::EPSILON as NORM_EPSILON;

use crate::config::Size;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::nn::feature_map::{FeatureMap, Form};
use burn::tensor::{Device, Tensor, TensorData};
use std::ops::Range;

/// A device, and the form of the layers that runs on it.
#[derive(Clone)]
pub struct Engine {
    pub(crate) device: Device,
    pub(crate) kind: Kind,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Portable,
    Cpu(Isa),
    #[cfg(feature = "gpu")]
    Gpu(gpu::FusedGpu),
}

impl Engine {
    pub fn fused_cpu(isa: Isa) -> Self {
        Self { device: Device::flex(), kind: Kind::Cpu(isa) }
    }

    /// # Panics
    /// If `device` is neither a CUDA nor a wgpu device.
    #[cfg(feature = "gpu")]
    pub fn fused_gpu(device: Device, arithmetic: Arithmetic) -> Self {
        Self { kind: Kind::Gpu(gpu::FusedGpu::new(&device, arithmetic)), device }
    }

    pub fn portable(device: Device) -> Self {
        Self { device, kind: Kind::Portable }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The same device in f32.
    pub fn exact(&self) -> Self {
        let kind = match &self.kind {
            Kind::Cpu(isa) if isa.packing() > 1 => Kind::Cpu(Isa::best()),
            #[cfg(feature = "gpu")]
            Kind::Gpu(_) => return Self::fused_gpu(self.device.clone(), Arithmetic::F32),
            kind => kind.clone(),
        };
        Self { device: self.device.clone(), kind }
    }

    /// Set if the layers are the fused ones of a GPU.
    #[cfg(feature = "gpu")]
    pub(crate) fn card(&self) -> Option<&gpu::FusedGpu> {
        if let Kind::Gpu(card) = &self.kind { Some(card) } else { None }
    }

    /// Does `work` on a GPU's own thread, where each launch reaches the driver at once. From any other thread, CubeCL
    /// queues launches, and both sides spin while they wait for each other.
    pub(crate) fn on_device_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send) -> T {
        #[cfg(feature = "gpu")]
        if let Some(card) = self.card() {
            let caught = card.gpu.client.exclusive(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
            return caught.expect("the device's thread lives").unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        work()
    }

    /// What a GPU's allocator holds. It gives little back, so this is close to the peak.
    pub fn reserved_bytes(&self) -> Option<u64> {
        self.device.memory_pool_usage().map(|usage| usage.bytes_reserved)
    }

    pub fn upload<const D: usize>(&self, values: Vec<f32>, shape: [usize; D]) -> Tensor<D> {
        Tensor::from_data(TensorData::new(values, shape), &self.device)
    }

    /// Starts a batch on its way to a GPU, while that is still busy with the one before.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub fn send(&self, images: &Images, masks: &Masks) {
        #[cfg(feature = "gpu")]
        if let Kind::Gpu(card) = &self.kind {
            card.send_images(images);
            card.send_masks(masks);
        }
    }

    /// The images, padded with zeros on the right and below to `padded`.
    pub fn features(&self, images: Images, padded: Size) -> FeatureMap {
        let size = images.size();
        let form = match &self.kind {
            Kind::Portable => Form::Portable(portable::import(self, images, padded)),
            Kind::Cpu(isa) => Form::Cpu(cpu::Map::import(images, padded, *isa)),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => Form::Gpu(card.import(&images, padded).into()),
        };
        FeatureMap(form, size)
    }

    /// `logits` is `[batch, height, width, outputs]`; a lone output is scored against a logit of 0.
    pub(crate) fn fused_loss(&self, logits: Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<1> {
        #[cfg(feature = "gpu")]
        if let Kind::Gpu(card) = &self.kind {
            return card.loss(logits, masks, objective);
        }
        let outputs = logits.dims()[3];
        portable::loss(self, self.loss_sums(logits, masks, objective), outputs, objective)
    }

    /// As [`portable::loss_sums`]. On a GPU they have no gradient.
    pub(crate) fn loss_sums(&self, logits: Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<2> {
        match &self.kind {
            Kind::Portable => portable::loss_sums(self, logits, masks, objective),
            Kind::Cpu(_) => {
                cpu::loss_sums(logits, masks.labels.clone(), objective.class_weights.to_vec(), objective.focal)
            }
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.loss_sums(&logits, masks, objective),
        }
    }

    pub fn sum_of_squares(&self, values: Tensor<1>) -> Tensor<1> {
        match &self.kind {
            Kind::Cpu(_) => cpu::sum_of_squares(values),
            _ => values.square().sum(),
        }
    }

    /// The loss, and the sums of the squares of the gradient and of the statistics.
    pub(crate) fn guard(&self, [loss, gradient, statistics]: [Tensor<1>; 3]) -> Tensor<1> {
        match &self.kind {
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.guard([&loss, &gradient, &statistics]),
            _ => Tensor::cat(vec![loss, self.sum_of_squares(gradient), self.sum_of_squares(statistics)], 0),
        }
    }

    /// `share` of the way from `average` to `values`.
    pub fn blend(&self, average: Tensor<1>, values: Tensor<1>, share: f32) -> Tensor<1> {
        match &self.kind {
            Kind::Cpu(_) => cpu::blend(average, values, share),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.blend(average, &values, share),
            Kind::Portable => average * (1.0 - share) + values * share,
        }
    }

    pub(crate) fn add(&self, first: Tensor<1>, second: Tensor<1>) -> Tensor<1> {
        match &self.kind {
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.add(&first, &second),
            _ => first + second,
        }
    }

    pub(crate) fn zeros(&self, len: usize) -> Tensor<1> {
        match &self.kind {
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.zeros(len),
            _ => Tensor::zeros([len], &self.device),
        }
    }

    /// One AdamW step on `[weights, first moment, second moment]`.
    pub fn adamw(&self, update: Update, gradient: Tensor<1>, state: [Tensor<1>; 3]) -> [Tensor<1>; 3] {
        self.adamw_in_groups(&[(0..gradient.dims()[0], update)], gradient, state)
    }

    /// The groups' ranges follow each other, and are aligned.
    pub(crate) fn adamw_in_groups(
        &self,
        groups: &[(Range<usize>, Update)],
        gradient: Tensor<1>,
        state: [Tensor<1>; 3],
    ) -> [Tensor<1>; 3] {
        match &self.kind {
            Kind::Portable => portable::adamw(groups, gradient, state),
            Kind::Cpu(_) => cpu::adamw(groups, gradient, state),
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.adamw(groups, &gradient, state),
        }
    }
}

/// Waits for the device. This is where its errors surface.
pub fn download<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    let data = tensor.try_into_data().map_err(|error| device_fault(format!("{error}\n{error:?}")))?;
    Ok(data.try_into_vec().map_err(|error| device_fault(format!("{error:?}")))?)
}

/// From the device's raw error.
pub(crate) fn device_fault(cause: String) -> Diagnostic {
    Diagnostic::error(Code::DeviceFault, "the device failed").note(cause)
}

/// How one batch's loss is made.
#[derive(Clone, Copy)]
pub(crate) struct Objective<'a> {
    pub class_weights: &'a [f32],
    /// Each class's pixels in each mask: `[batch, classes]`.
    pub counts: &'a [f32],
    /// What turns the cross-entropy's sum into its mean.
    pub entropy_share: f32,
    /// Set if 1 − Dice is added, with this above and below its fraction.
    pub smoothing: Option<f32>,
    /// In that term, the weight of a false negative against 1 minus this for a false positive. Dice has one half.
    pub tversky_beta: f32,
    /// A pixel's cross-entropy is multiplied by (1 − its class's probability) to this power.
    pub focal: f32,
    /// A lone output has a Dice for each mask, unless the masks take turns in so many groups, with one for each group.
    pub dice_groups: Option<usize>,
    /// The sums of the batch's other parts, as one more image. `counts` then has rows for that too.
    pub other_sums: Option<&'a [f32]>,
}
