//! Whether a run fits the device's precisions, its memory and the disk.

use super::TestedDevice;
use crate::config::{Plan, Precision, setting};
use crate::data::CheckedDataset;
use crate::device::{Kernels, Target, host};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::ModelSpec;
use crate::run::RunFolder;
use crate::train::memory::{self, Footprint};
use std::path::Path;
use surefoot_core::words::bytes;

impl TestedDevice {
    /// What a precision means on this device. Fails if it has no such kernels.
    pub fn kernels_for(&self, precision: Precision, plan: &Plan) -> Result<Kernels> {
        match precision {
            Precision::F32 => Ok(self.kernels.min(Kernels::F32)),
            Precision::Bf16 if self.kernels != Kernels::Bf16 => {
                let needs = match self.target {
                    Target::Cpu => "a CPU needs AVX-512 BF16 for it",
                    Target::Cuda(_) => "a card needs compute capability 8.0 for it, and to pass the self-test in it",
                    Target::Wgpu(_) => "wgpu has no such number type",
                };
                let error = Diagnostic::error(Code::Precision, format!("{} can't train in bf16", self.target));
                let error = error.mark(plan.origin("train.precision"), "asked for here").note(needs);
                Err(error.fix("train in f32", [setting("train.precision", "auto")]).into())
            }
            _ => Ok(self.kernels),
        }
    }

    /// What the plan trains with.
    pub fn training_kernels(&self, plan: &Plan) -> Result<Kernels> {
        self.kernels_for(plan.train.precision, plan)
    }

    fn footprint(&self, data: &CheckedDataset) -> Result<Footprint> {
        let kernels = self.training_kernels(&data.plan)?;
        let footprint = Footprint::of_model(&ModelSpec::of(data)?, data.reading().size, self.target, kernels);
        Ok(footprint.loading(data.plan.train.batch_size.min(most_samples(data))))
    }

    /// The free bytes, if they are known, and whose they are.
    pub(crate) fn room(&self) -> (Option<u64>, String) {
        match host::memory() {
            Some(memory) if self.shares_memory => {
                (Some(memory.free_bytes), format!("the memory that {} allows", memory.limited_by))
            }
            _ => (self.free_bytes, format!("the memory of {}", self.target)),
        }
    }

    /// The most samples that can go through at a time. A card is simply tried; the host's memory can't be, so that is estimated.
    pub fn micro_batch(&self, data: &CheckedDataset) -> Result<usize> {
        let batch = data.plan.train.batch_size;
        let footprint = self.footprint(data)?;
        match self.room() {
            (Some(free), whose) if self.shares_memory => match footprint.most_within(free) {
                0 => Err(footprint.too_large(Some(free), &whose, data.plan.data.size_key()).into()),
                most if most >= batch.min(most_samples(data)) => Ok(batch),
                most => Ok(memory::even_parts(batch, most)),
            },
            _ => Ok(batch),
        }
    }

    /// After `micro_batch` didn't fit.
    pub(crate) fn smaller(&self, data: &CheckedDataset, micro_batch: usize) -> Result<usize> {
        let (free, whose) = self.room();
        match micro_batch.min(most_samples(data)) {
            1 => Err(self.footprint(data)?.too_large(free, &whose, data.plan.data.size_key()).into()),
            tried => Ok(memory::even_parts(data.plan.train.batch_size, tried.div_ceil(2))),
        }
    }
}

/// That a batch can hold.
fn most_samples(data: &CheckedDataset) -> usize {
    if data.plan.data.patch.is_some() { usize::MAX } else { data.samples.len() }
}

/// Fails unless the disk has room for the model and for the checkpoints that are kept at once.
pub fn check_disk(data: &CheckedDataset, run: &Path) -> Result<()> {
    // Four checkpoints of weights, two moments and any average, and the model twice, while it is replaced.
    let needed = (4 * (3 + u64::from(data.plan.train.average.is_some())) + 2)
        * size_of::<f32>() as u64
        * ModelSpec::of(data)?.parameters() as u64;
    // A run that goes on has most of that already.
    let needed = if RunFolder::open(run).is_ok() { needed / 3 } else { needed };
    match host::disk(run).filter(|&free| free < needed) {
        Some(free) => Err(Diagnostic::cannot_write(
            run,
            format!("the run needs about {}, and the disk has {} free", bytes(needed), bytes(free)),
        )
        .into()),
        None => Ok(()),
    }
}
