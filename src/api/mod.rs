//! All that the command line does, for a program. A [`Session`] takes owned requests, reports through [`Event`]s as it
//! works, and returns owned results.

mod bench;
mod budget;
mod check;
mod config_source;
mod cross_validate;
mod doctor;
mod evaluate;
mod event;
mod export;
mod fine_tune;
mod forecast;
mod init;
mod models;
mod report;
mod scorer;
mod train;

pub use bench::BenchRequest;
pub use check::{CheckReport, CheckRequest, ClassSummary};
pub use config_source::ConfigSource;
pub use cross_validate::{CrossValidated, Folds};
pub use doctor::{MachineReport, SelfTestReport};
pub use evaluate::{EvaluateRequest, Evaluated, Scored};
pub use event::{Event, RunDescription};
pub use export::{Disagreement, ExportRequest, Exported};
pub use models::PredictRequest;
pub(crate) use models::members;
pub(crate) use report::only_warning;
pub use train::{TrainRequest, Trained};

use crate::config::{Plan, Root};
use crate::data::{Inspection, Progress, Split, default_cache, inspect};
use crate::device::Request;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::model::Registry;
use crate::preflight::{Coverage, TestedDevice};
use crate::supervisor::{Supervisor, worker};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// How long a driver or a step may be silent, unless [`Session::with_patience`] says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Session {
    program: PathBuf,
    cache: PathBuf,
    device: Request,
    patience: Duration,
    stop: Arc<AtomicBool>,
    listener: Arc<dyn Fn(Event) + Send + Sync>,
}

/// Stops a [`Session`]'s work from any thread.
#[derive(Clone)]
pub struct Canceller(pub(crate) Arc<AtomicBool>);

impl Canceller {
    /// Training saves a checkpoint first. The call under way, and any later one, fails with [`Code::Interrupted`].
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(crate) fn this_program() -> Result<PathBuf> {
    let lost = |cause| Diagnostic::error(Code::Killed, format!("can't find this program: {cause}"));
    Ok(std::env::current_exe().map_err(lost)?)
}

impl Session {
    /// Call this first in `main`. Whatever touches a driver runs in a worker, which is this same program, started again.
    /// In that process this call does the worker's job, and never returns.
    pub fn new(registry: Registry) -> Result<Self> {
        registry.install();
        if std::env::args_os().nth(1).is_some_and(|argument| argument == worker::ARGUMENT) {
            worker::serve();
        }
        // On Linux, this very program, even if it is rebuilt or removed during the run.
        let link = Path::new("/proc/self/exe");
        Ok(Self::with_worker(if link.exists() { link.into() } else { this_program()? }))
    }

    /// For a program that can't be its own worker, as a test can't. `program` is the `surefoot` binary of this same
    /// build, or any that calls [`Self::new`] first.
    pub fn with_worker(program: PathBuf) -> Self {
        Self {
            program,
            cache: default_cache(),
            device: Request::Auto,
            patience: PATIENCE,
            stop: Arc::default(),
            listener: Arc::new(|_| ()),
        }
    }

    pub fn with_device(self, device: Request) -> Self {
        Self { device, ..self }
    }

    pub fn with_cache(self, cache: PathBuf) -> Self {
        Self { cache, ..self }
    }

    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// `listener` may be called from any thread.
    pub fn on_event(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.stop.clone())
    }

    fn emit(&self, event: Event) {
        (self.listener)(event);
    }

    fn tell(&self, diagnostics: &Diagnostics) {
        if !diagnostics.0.is_empty() {
            self.emit(Event::Diagnostics(diagnostics.clone()));
        }
    }

    pub(crate) fn supervisor(&self) -> Supervisor<'_> {
        let Self { program, cache, patience, stop, .. } = self.clone();
        Supervisor { program, cache, patience, stop, progress: self }
    }

    fn choose_device(&self, needed: Coverage) -> Result<TestedDevice> {
        let device = self.supervisor().choose_for(self.device, needed)?;
        self.emit(Event::Device { description: device.description.clone(), reason: device.reason.clone() });
        self.tell(&device.warnings);
        Ok(device)
    }

    /// Checks the plan's data, and says what it is.
    fn inspect(&self, plan: Plan) -> Inspection {
        self.inspect_by(inspect, plan)
    }

    fn inspect_by(&self, inspect: fn(Plan, &Path, &dyn Progress) -> Inspection, plan: Plan) -> Inspection {
        let root = match &plan.data.root {
            Root::Folder(root) => Some(std::path::absolute(root).unwrap_or_else(|_| root.clone())),
            Root::Synthetic(_) => None,
        };
        self.emit(Event::Data { root });
        let inspection = inspect(plan, &self.cache, self);
        if let Some(example) = inspection.samples.first() {
            let mask = example.pair.mask.to_string();
            let under_root = mask.strip_prefix(&*inspection.root.join("").to_string_lossy());
            self.emit(Event::Pairs {
                samples: inspection.samples.len(),
                splits: Split::ALL.map(|split| inspection.split(split).count()),
                example: [example.pair.name.clone(), under_root.unwrap_or(&mask).into()],
            });
        }
        inspection
    }
}

impl Progress for Session {
    fn start(&self, task: &str, total: usize) {
        self.emit(Event::TaskStarted { task: task.into(), total });
    }

    fn advance(&self) {
        self.emit(Event::TaskAdvanced);
    }

    fn finish(&self) {
        self.emit(Event::TaskFinished);
    }
}
