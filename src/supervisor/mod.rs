//! Training in a worker process. When the worker fails, this names the cause, and starts another from the last checkpoint.

pub mod worker;

mod child;
mod failure;
mod preflight;
mod self_test;
mod signals;

pub use failure::of_panic;
pub use preflight::{Candidate, Chosen};
pub use signals::stop_on_signals;

use crate::config::{Plan, Precision, setting};
use crate::data::{CheckedDataset, Progress, Split};
use crate::device::{Target, host};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::metrics::Scores;
use crate::model::Architecture;
use crate::run::RunFolder;
use crate::train::memory::{self, Footprint};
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
    /// Fails if the plan asks for a precision that the device can't train in.
    pub fn check_precision(&self, plan: &Plan) -> Result<()> {
        if plan.train.precision != Precision::Bf16 {
            return Ok(());
        }
        let error = Diagnostic::error(Code::Precision, format!("this release has no bf16 kernels for {}", self.target));
        Err(error
            .mark(plan.origin("train.precision"), "asked for here")
            .fix("train in f32", [setting("train.precision", "auto")])
            .into())
    }

    /// The free bytes, if they are known, and whose they are.
    fn room(&self) -> (Option<u64>, String) {
        match (self.target, host::memory()) {
            (Target::Cpu, Some(memory)) => {
                (Some(memory.free_bytes), format!("the memory that {} allows", memory.limited_by))
            }
            _ => (self.free_bytes, format!("the memory of {}", self.target)),
        }
    }

    /// The most samples that can go through at a time. A GPU is simply tried; the CPU can't be, and is estimated.
    pub fn micro_batch(&self, data: &CheckedDataset) -> Result<usize> {
        let (batch, footprint) = (data.plan.train.batch_size, Footprint::new(data, self.target));
        match self.room() {
            (Some(free), whose) if self.target == Target::Cpu => match footprint.most_within(free) {
                0 => Err(footprint.too_large(Some(free), &whose).into()),
                most if most >= batch.min(data.samples.len()) => Ok(batch),
                most => Ok(memory::even_parts(batch, most)),
            },
            _ => Ok(batch),
        }
    }

    /// After `micro_batch` didn't fit.
    fn smaller(&self, data: &CheckedDataset, micro_batch: usize) -> Result<usize> {
        let (free, whose) = self.room();
        match micro_batch.min(data.samples.len()) {
            1 => Err(Footprint::new(data, self.target).too_large(free, &whose).into()),
            tried => Ok(memory::even_parts(data.plan.train.batch_size, tried.div_ceil(2))),
        }
    }
}

/// Fails unless the disk has room for the model and for the checkpoints that are kept at once.
pub fn check_disk(data: &CheckedDataset, run: &Path) -> Result<()> {
    // Four checkpoints of weights and two moments, and the model twice, while it is replaced.
    let needed = (4 * 3 + 2) * size_of::<f32>() as u64 * Architecture::of(data).parameters() as u64;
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
    pub fn train(
        &self,
        data: &CheckedDataset,
        device: &Chosen,
        run: &RunFolder,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Summary> {
        let (batch, target) = (data.plan.train.batch_size, device.target);
        let state = run.latest_checkpoint()?.map(|(checkpoint, _)| checkpoint.state);
        // The same device goes on as it began, because the split changes batch norm's statistics.
        let mut announced =
            state.as_ref().filter(|state| state.device == target.to_string()).map_or(batch, |state| state.micro_batch);
        let mut micro_batch = device.micro_batch(data)?.min(announced);
        let (mut saved, mut failed_at, mut log) = (state.map_or(0, |state| state.step), Vec::new(), run.log()?);
        let recovered = |recovery: Diagnostic, emit: &mut dyn FnMut(Event)| {
            run.record_recovery(&recovery).map(|()| emit(Event::Notice(recovery.into())))
        };
        loop {
            if std::mem::replace(&mut announced, micro_batch) != micro_batch {
                recovered(memory::splitting(batch, micro_batch, &device.room().1), emit)?;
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
            let job = Job::Train { target, run: run.path().into(), cache: self.cache.clone(), micro_batch };
            let failure =
                match self.assign(Assignment { job, environment: &device.environment, on_event, log: &mut log }) {
                    Ok(summary) => return Ok(summary),
                    Err(failure) => failure,
                };
            let _ = writeln!(log, "{failure}\n");
            match failure.first_error() {
                Some(error) if error.code == Code::Memory => micro_batch = device.smaller(data, micro_batch)?,
                Some(error) if matches!(error.code, Code::DeviceFault | Code::Hang | Code::Killed | Code::Bug) => {
                    failed_at.push(at.step);
                    recovered(restart(error.clone(), at, &failed_at, saved, run)?, emit)?;
                }
                _ => return Err(failure),
            }
        }
    }

    /// `root` is where the run's data is now, if it has moved.
    pub fn evaluate(
        &self,
        data: &CheckedDataset,
        device: &Chosen,
        run: &RunFolder,
        root: Option<&Path>,
        split: Split,
    ) -> Result<Scores> {
        let mut micro_batch = device.micro_batch(data).unwrap_or(1);
        loop {
            let job = Job::Evaluate {
                target: device.target,
                run: run.path().into(),
                cache: self.cache.clone(),
                micro_batch,
                root: root.map(Into::into),
                split,
            };
            match self.assign(Assignment {
                job,
                environment: &device.environment,
                on_event: &mut |_| (),
                log: &mut std::io::sink(),
            }) {
                Err(failure) if failure.with_code(Code::Memory).is_some() => {
                    micro_batch = device.smaller(data, micro_batch)?
                }
                result => return result,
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
