//! Training in a worker process. When the worker fails, this names the cause, and starts another from the last checkpoint.

pub mod worker;

pub(crate) mod child;

mod failure;
mod inference;
mod signals;

#[doc(hidden)]
pub use crate::compat::supervisor::*;
pub use failure::of_panic;
pub(crate) use failure::out_of_memory;
pub(crate) use inference::OpenEnsemble;
pub(crate) use signals::ask_to_stop;
pub use signals::{stop_on_signals, survive_file_size_limit};
pub use worker::Ensemble;

use crate::data::{CheckedDataset, Progress};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::preflight::TestedDevice;
use crate::run::{About, RunFolder};
use crate::train::{Event, Summary, memory};
use child::Assignment;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use worker::Job;

/// Without a new checkpoint in between.
const MOST_RESTARTS: usize = 3;
/// The faults that a new worker may not meet again.
const PASSING: [Code; 5] = [Code::DeviceFault, Code::Hang, Code::Killed, Code::Bug, Code::DamagedCache];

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
struct WorkerPosition {
    step: usize,
    /// The step's batch. Empty during validation.
    files: Vec<String>,
    scoring: bool,
}

impl Supervisor<'_> {
    /// As [`crate::train::train`], on any device, with restarts and smaller micro-batches as needed.
    pub fn train(
        &self,
        data: &CheckedDataset,
        device: &TestedDevice,
        run: &RunFolder,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Summary> {
        self.train_and_score(data, device, run, true, emit)
    }

    /// Unless it `scores`, the summary's `val` is left to the caller.
    pub(crate) fn train_and_score(
        &self,
        data: &CheckedDataset,
        device: &TestedDevice,
        run: &RunFolder,
        scores: bool,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Summary> {
        let batch = data.plan.train.batch_size;
        let target = device.target;
        let device_spec = device.device_spec(device.training_kernels(&data.plan)?);
        let about = About {
            version: env!("CARGO_PKG_VERSION").into(),
            device: device.description.clone(),
            precision: device_spec.kernels.to_string(),
            findings: data.diagnostics.clone(),
            concern: None,
        };
        run.record_about(&about)?;
        let state = run.latest_checkpoint()?.map(|(checkpoint, _)| checkpoint.state);
        // The same device goes on as it began, because the split changes batch norm's statistics.
        let mut announced =
            state.as_ref().filter(|state| state.device == target.to_string()).map_or(batch, |state| state.micro_batch);
        let mut micro_batch = device.micro_batch(data)?.min(announced);
        let mut saved = state.map_or(0, |state| state.step);
        let mut failed_at = Vec::new();
        let mut log = run.log()?;
        let recovered = |recovery: Diagnostic, step, emit: &mut dyn FnMut(Event)| {
            run.record_recovery(&recovery, step).map(|()| emit(Event::Notice(recovery.into())))
        };
        loop {
            if std::mem::replace(&mut announced, micro_batch) != micro_batch {
                recovered(memory::splitting_for(&data.plan, micro_batch, &device.room().1), saved, emit)?;
            }
            let mut at = WorkerPosition::default();
            let on_event = &mut |event| {
                match &event {
                    Event::Step { step, files, .. } => {
                        at = WorkerPosition { step: *step, files: files.clone(), scoring: false }
                    }
                    Event::Scoring => at = WorkerPosition { step: at.step.max(saved), files: vec![], scoring: true },
                    Event::Saved { step } if std::mem::replace(&mut saved, *step) < *step => failed_at.clear(),
                    _ => {}
                }
                emit(event);
            };
            let signature = run.folder().claim().map(Into::into);
            let job = Job::Train {
                device_spec,
                run: run.path().into(),
                signature,
                cache: self.cache.clone(),
                micro_batch,
                scores,
            };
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
            run.folder().check_in_place()?;
            match failure.first_error() {
                Some(error) if error.code == Code::Memory => micro_batch = device.smaller(data, micro_batch)?,
                Some(error) if PASSING.contains(&error.code) => {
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
    at: WorkerPosition,
    failed_at: &[usize],
    saved: usize,
    run: &RunFolder,
) -> Result<Diagnostic> {
    fault.message += &match at {
        WorkerPosition { scoring: true, step, .. } => format!(" in the validation after step {step}"),
        WorkerPosition { step: 0, .. } => " before the first step".into(),
        WorkerPosition { step, .. } => format!(" at step {step}"),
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
