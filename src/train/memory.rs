//! How much memory a step needs, so that the CPU knows before the kernel kills the process.

use crate::config::{HeadKind, Size};
use crate::data::CheckedDataset;
use crate::device::Target;
use crate::diagnostic::{Code, Diagnostic};
use crate::model::Architecture;
use surefoot_core::words::bytes;

/// An estimate, a little on the high side.
#[derive(Clone, Copy)]
pub struct Footprint {
    fixed: u64,
    each_sample: u64,
    size: Size,
}

impl Footprint {
    pub fn new(data: &CheckedDataset, target: Target) -> Self {
        const PROGRAM: u64 = 64 << 20;
        /// The maps that a level keeps for the backward pass, and their gradients.
        const FUSED_MAPS: f64 = 10.0;
        const PORTABLE_MAPS: f64 = 24.0;
        let (plan, reading) = (&data.plan, data.reading());
        let (maps, lanes) =
            if target == Target::Cpu { (FUSED_MAPS, crate::ops::Isa::best().lanes()) } else { (PORTABLE_MAPS, 1) };
        let levels = plan
            .widths
            .iter()
            .zip(0..)
            .map(|(width, level)| maps * width.next_multiple_of(lanes) as f64 / 4_f64.powi(level));
        let floats =
            levels.sum::<f64>() + (reading.channels.next_multiple_of(lanes) + 4 * reading.head.classes()) as f64;
        let padded = reading.size.height.next_multiple_of(plan.reduction())
            * reading.size.width.next_multiple_of(plan.reduction());
        let parameters = Architecture::of(data).parameters();
        // Weights, moments and gradients; their copies in a checkpoint; and the widest layer's transformed filters.
        let state = 16 * parameters;
        // One batch in use, one waiting, one being made.
        let batches = if target == Target::Cpu {
            3 * plan.train.batch_size.min(data.samples.len()) * padded * (reading.channels + 1)
        } else {
            0
        };
        Self {
            fixed: PROGRAM + 4 * (state + batches) as u64,
            each_sample: (4.0 * floats * padded as f64) as u64,
            size: reading.size,
        }
    }

    pub fn of(self, samples: usize) -> u64 {
        self.fixed + self.each_sample * samples as u64
    }

    /// The most samples that fit at a time.
    pub fn most_within(self, free: u64) -> usize {
        (free.saturating_sub(self.fixed) / self.each_sample) as usize
    }

    /// For when one sample doesn't fit.
    pub fn too_large(self, free: Option<u64>, whose: &str) -> Diagnostic {
        // If it failed although the estimate fits, the estimate is low: halve the area at least.
        let share = free.map_or(0.25, |free| (0.8 * free as f64 / self.of(1) as f64).min(0.5));
        let side = |side: usize| ((side as f64 * share.sqrt()) as usize / 32 * 32).max(32);
        let free = free.map_or_else(String::new, |free| format!(", and {} is free", bytes(free)));
        Diagnostic::error(Code::Memory, format!("even one sample of {} pixels doesn't fit in {whose}", self.size))
            .note(format!("it needs about {}{free}", bytes(self.of(1))))
            .fix(
                "free some memory, or set",
                [Size { height: side(self.size.height), width: side(self.size.width) }.setting()],
            )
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
    .note(format!("their gradients are added up, so each step still learns from {batch} samples"))
    .note(format!("batch norm sees only {micro_batch} at a time, which makes its statistics noisier"))
}
