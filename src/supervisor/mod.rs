//! Training in a worker process. When the worker fails, this names the cause, and starts another from the last checkpoint.

pub mod worker;

mod bench;
mod child;
mod failure;
mod inference;
mod preflight;
mod probe;
mod self_test;
mod signals;

pub use bench::Bench;
pub use failure::of_panic;
pub use preflight::{Chosen, Verdict};
pub use probe::Candidate;
pub use self_test::Coverage;
pub(crate) use signals::ask_to_stop;
pub use signals::{stop_on_signals, survive_file_size_limit};
pub use worker::Ensemble;

use crate::config::{Plan, Precision, setting};
use crate::data::{CheckedDataset, Progress};
use crate::device::{Kernels, Target, host};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};

use crate::model::Architecture;
use crate::run::{About, RunFolder};
use crate::train::memory::{self, Footprint};
use crate::train::trial::Workload;
use crate::train::{Event, Summary};
use child::Assignment;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use surefoot_core::words::bytes;
use worker::Job;

/// Without a new checkpoint in between.
const MOST_RESTARTS: usize = 3;

/// Runs whatever touches a driver in a worker process, and outlives its faults.
pub struct Supervisor<'a> {
    /// A program that calls [`worker::serve`] when its argument is [`worker::ARGUMENT`].
    pub program: PathBuf,
    pub cache: PathBuf,
    /// How long a probe or a routine step may be silent. A phase that compiles gets longer.
    pub patience: Duration,
    /// Once it is set, the worker saves and stops.
    pub stop: Arc<AtomicBool>,
    pub progress: &'a dyn Progress,
}

/// What a worker was doing when it ended.
#[derive(Default)]
struct Whereabouts {
    step: usize,
    /// The step's batch. Empty during validation.
    files: Vec<String>,
    scoring: bool,
}

impl Chosen {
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
        let footprint = Footprint::new(&Workload::of(data), self.target, self.training_kernels(&data.plan)?);
        Ok(footprint.loading(data.plan.train.batch_size.min(most_samples(data))))
    }

    /// The free bytes, if they are known, and whose they are.
    fn room(&self) -> (Option<u64>, String) {
        match host::memory() {
            Some(memory) if self.shares_memory => {
                (Some(memory.free_bytes), format!("the memory that {} allows", memory.limited_by))
            }
            _ => (self.free_bytes, format!("the memory of {}", self.target)),
        }
    }

    /// The most samples that can go through at a time. A card is simply tried; the host's memory can't be, so that is estimated.
    pub fn micro_batch(&self, data: &CheckedDataset) -> Result<usize> {
        let (batch, footprint) = (data.plan.train.batch_size, self.footprint(data)?);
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
    fn smaller(&self, data: &CheckedDataset, micro_batch: usize) -> Result<usize> {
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
        * Architecture::of(data).parameters() as u64;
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

impl Supervisor<'_> {
    /// As [`crate::train::train`], on any device, with restarts and smaller micro-batches as needed.
    pub fn train(
        &self,
        data: &CheckedDataset,
        device: &Chosen,
        run: &RunFolder,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Summary> {
        let (batch, target) = (data.plan.train.batch_size, device.target);
        let seat = device.seat(device.training_kernels(&data.plan)?);
        let about = About {
            version: env!("CARGO_PKG_VERSION").into(),
            device: device.description.clone(),
            precision: seat.kernels.to_string(),
            findings: data.diagnostics.clone(),
            concern: None,
        };
        run.record_about(&about)?;
        let state = run.latest_checkpoint()?.map(|(checkpoint, _)| checkpoint.state);
        // The same device goes on as it began, because the split changes batch norm's statistics.
        let mut announced =
            state.as_ref().filter(|state| state.device == target.to_string()).map_or(batch, |state| state.micro_batch);
        let mut micro_batch = device.micro_batch(data)?.min(announced);
        let (mut saved, mut failed_at, mut log) = (state.map_or(0, |state| state.step), Vec::new(), run.log()?);
        let recovered = |recovery: Diagnostic, step, emit: &mut dyn FnMut(Event)| {
            run.record_recovery(&recovery, step).map(|()| emit(Event::Notice(recovery.into())))
        };
        loop {
            if std::mem::replace(&mut announced, micro_batch) != micro_batch {
                recovered(memory::splitting(batch, micro_batch, &device.room().1), saved, emit)?;
            }
            let mut at = Whereabouts::default();
            let on_event = &mut |event| {
                match &event {
                    Event::Step { step, files, .. } => {
                        at = Whereabouts { step: *step, files: files.clone(), scoring: false }
                    }
                    Event::Scoring => at = Whereabouts { step: at.step.max(saved), files: vec![], scoring: true },
                    Event::Saved { step } if std::mem::replace(&mut saved, *step) < *step => failed_at.clear(),
                    _ => {}
                }
                emit(event);
            };
            let job = Job::Train { seat, run: run.path().into(), cache: self.cache.clone(), micro_batch };
            let failure =
                match self.assign(Assignment { job, environment: &device.environment, on_event, log: &mut log }) {
                    Ok(summary @ Summary { .. }) => {
                        return run
                            .record_about(&About { concern: summary.concern.clone(), ..about })
                            .map(|()| summary);
                    }
                    Err(failure) => failure,
                };
            let _ = writeln!(log, "{failure}\n");
            match failure.first_error() {
                Some(error) if error.code == Code::Memory => micro_batch = device.smaller(data, micro_batch)?,
                Some(error) if matches!(error.code, Code::DeviceFault | Code::Hang | Code::Killed | Code::Bug) => {
                    failed_at.push(at.step);
                    recovered(restart(error.clone(), at, &failed_at, saved, run)?, saved, emit)?;
                }
                _ => return Err(failure),
            }
        }
    }
}

/// The warning with which training goes on, or the error with which it ends.
fn restart(
    mut fault: Diagnostic,
    at: Whereabouts,
    failed_at: &[usize],
    saved: usize,
    run: &RunFolder,
) -> Result<Diagnostic> {
    fault.message += &match at {
        Whereabouts { scoring: true, step, .. } => format!(" in the validation after step {step}"),
        Whereabouts { step: 0, .. } => " before the first step".into(),
        Whereabouts { step, .. } => format!(" at step {step}"),
    };
    fault = fault.note(format!("{} has the raw error", run.log_path().display()));
    if failed_at.len() <= MOST_RESTARTS {
        return Ok(Diagnostic {
            severity: Severity::Warning,
            message: format!("{}; starting again from step {saved}", fault.message),
            help: vec![],
            ..fault
        });
    }
    fault = if !at.files.is_empty() && failed_at.iter().all(|&step| step == at.step) {
        fault.files(at.files).note(format!(
            "it came back at the same step {} times, with this batch, so it isn't chance",
            failed_at.len()
        ))
    } else {
        fault.note(format!("{MOST_RESTARTS} restarts got no further than the checkpoint at step {saved}"))
    };
    Err(fault.help(format!("`--resume` goes on from step {saved}, also with another `--device`")).into())
}
