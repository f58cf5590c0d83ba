//! How much memory a step needs, so that the CPU knows before the kernel kills the process.

use super::trial::Workload;
use crate::config::{Encoder, HeadKind, Plan, Size, VolumeOptions, reduction};
use crate::device::{Kernels, Target};
use crate::diagnostic::{Code, Diagnostic};
use crate::model::{Architecture, ModelSpec, convnext, resnet};
use surefoot_core::words::bytes;

/// An estimate, a little on the high side.
#[derive(Clone, Copy)]
pub struct Footprint {
    fixed: u64,
    each_sample: u64,
    each_waiting: u64,
    size: Size,
    depth: usize,
}

impl Footprint {
    pub fn new(Workload { architecture, size, .. }: &Workload, target: Target, kernels: Kernels) -> Self {
        Self::of_model(&architecture.clone().into(), *size, target, kernels)
    }

    /// A registered model is taken to be like a UNet of its widths in Burn's own layers.
    pub(crate) fn of_model(spec: &ModelSpec, size: Size, target: Target, kernels: Kernels) -> Self {
        const PROGRAM: u64 = 64 << 20;
        let kernels = if spec.registered_name().is_some() { Kernels::Unfused } else { kernels };
        // The maps that a level keeps for the backward pass, and their gradients, counted in `f32`s.
        let (maps, lanes) = match (target, kernels) {
            (_, Kernels::Unfused) => (24.0, 1),
            (Target::Cpu, Kernels::Bf16) => (5.0, 16),
            (Target::Cpu, _) => (10.0, crate::nn::Isa::best().lanes()),
            (_, Kernels::Bf16) => (7.0, 16),
            (_, Kernels::F32) => (14.0, 16),
        };
        let depth = spec.image_options().depth();
        // Only the CPU's kernels read a plane's neighbours without a copy.
        let maps = if depth > 1 && target != Target::Cpu { 2.5 * maps } else { maps };
        let Architecture { channels, widths, head, encoder, .. } = &spec.architecture;
        let finest = if spec.convnext().is_some() { 2 } else { 0 };
        let levels = widths
            .iter()
            .zip(finest..)
            .map(|(width, level)| maps * width.next_multiple_of(lanes) as f64 / 4_f64.powi(level));
        // The stem, then each stage. A block keeps about half of what a level does, and a skip connection as much.
        let stages = encoder.iter().flat_map(|&encoder| {
            resnet::channels(encoder).into_iter().zip([1].into_iter().chain(resnet::blocks(encoder)))
        });
        let stages = stages
            .zip(1..)
            .map(|((width, blocks), level)| maps * (width * (blocks + 1)) as f64 / 2.0 / 4_f64.powi(level));
        // A ConvNeXt's block keeps 7 maps on the CPU, always in f32. The decoder and the backward pass take three blocks' worth.
        let of_block = if target == Target::Cpu && kernels != Kernels::Unfused { 7.0 } else { 28.0 };
        let convnext = spec.convnext().into_iter().flat_map(convnext::stages).zip(finest..);
        let convnext =
            convnext.map(|((width, blocks), level)| of_block * (width * (blocks + 3)) as f64 / 4_f64.powi(level));
        let floats = levels.chain(stages).chain(convnext).sum::<f64>()
            + (channels.next_multiple_of(lanes) + 4 * head.classes()) as f64;
        let reduction = if spec.backbone().is_some() { 1 << Encoder::HALVINGS } else { reduction(None, widths) };
        let padded = depth * size.height.next_multiple_of(reduction) * size.width.next_multiple_of(reduction);
        // Weights, moments and gradients; their copies in a checkpoint; and the widest layer's transformed filters.
        let fixed = PROGRAM + 4 * 16 * spec.parameters() as u64;
        // One batch in use, one sent ahead, one waiting and one being made.
        let waiting = if target == Target::Cpu { 4 * padded * (4 * channels + 1) } else { 0 };
        Self { fixed, each_sample: (4.0 * floats * padded as f64) as u64, each_waiting: waiting as u64, size, depth }
    }

    /// With the loader's batches of `samples`, however many go through at a time.
    pub fn loading(self, samples: usize) -> Self {
        Self { fixed: self.fixed + self.each_waiting * samples as u64, ..self }
    }

    pub fn of(self, samples: usize) -> u64 {
        self.fixed + self.each_sample * samples as u64
    }

    /// The most samples that fit at a time.
    pub fn most_within(self, free: u64) -> usize {
        (free.saturating_sub(self.fixed) / self.each_sample) as usize
    }

    /// For when one sample doesn't fit. `key` is the setting that gave the size.
    pub fn too_large(self, free: Option<u64>, whose: &str, key: &str) -> Diagnostic {
        // If it failed although the estimate fits, the estimate is low: halve the area at least.
        let share = free.map_or(0.25, |free| (0.8 * free as f64 / self.of(1) as f64).min(0.5));
        let side = |side: usize| ((side as f64 * share.sqrt()) as usize / 32 * 32).max(32);
        let free = free.map_or_else(String::new, |free| format!(", and {} is free", bytes(free)));
        let smaller = Size { height: side(self.size.height), width: side(self.size.width) };
        let (sample, line) = match self.depth {
            1 => (format!("{} pixels", self.size), smaller.setting(key)),
            depth => {
                let patch =
                    [(depth / 2).max(2), smaller.height.min(self.size.height), smaller.width.min(self.size.width)];
                (format!("{}×{depth} voxels", self.size), VolumeOptions::patch_setting(patch))
            }
        };
        Diagnostic::error(Code::Memory, format!("even one sample of {sample} doesn't fit in {whose}"))
            .note(format!("it needs about {}{free}", bytes(self.of(1))))
            .fix("free some memory, or set", [line])
    }
}

/// The largest micro-batch of at most `most` samples that divides `batch` into even parts.
pub fn even_parts(batch: usize, most: usize) -> usize {
    batch.div_ceil(batch.div_ceil(most))
}

pub fn splitting(batch: usize, micro_batch: usize, whose: &str) -> Diagnostic {
    Diagnostic::warning(
        Code::Memory,
        format!("a batch doesn't fit in {whose}; it now goes through {micro_batch} at a time"),
    )
    .note(format!("each step still learns from {batch} samples"))
    .note(format!("batch norm sees only {micro_batch} at a time, which makes its statistics noisier"))
}

/// As [`splitting`], with what else it means for the plan's loss.
pub(crate) fn splitting_for(plan: &Plan, micro_batch: usize, whose: &str) -> Diagnostic {
    splitting(plan.train.batch_size, micro_batch, whose).note(match plan.loss_name() {
        Some(name) => format!("the loss `{name}` is also taken of each part alone, and then averaged"),
        None => "that is the only difference: the loss and its gradient are the whole batch's".into(),
    })
}
