//! The child's side: read one job, do it, report. Whatever touches a driver runs here, because a fault poisons its process.

use super::{failure, signals};
use crate::config::{Draft, Plan};
use crate::data::{CheckedDataset, Inputs, Progress, Sample, inspect};
use crate::device::{Kernels, ReadyDevice, Target, cuda, nvrtc, wgpu};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::infer::{self, Order, Predictor};
use crate::model::ModelChoice;
use crate::preflight::self_test::{self, Coverage};
use crate::report::{Example, Review};
use crate::run::{Model, RunFolder};
use crate::train::trial::{self, Workload};
use crate::train::{self, Event};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// The argument on which the program must call [`serve`].
pub const ARGUMENT: &str = "worker";

/// Where a job runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct DeviceSpec {
    pub target: Target,
    pub kernels: Kernels,
}

impl DeviceSpec {
    fn run(self, work: impl FnOnce(&ReadyDevice) -> Result<Value> + Send) -> Result<Value> {
        let device = ReadyDevice::open(self.target, self.kernels)?;
        device.engine().on_device_thread(|| {
            // Kernels then start on this thread at once. Without the pool, the default one serves.
            let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
            work(&device)
        })
    }
}

/// Models that predict together.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ensemble {
    pub models: Vec<PathBuf>,
    pub options: infer::Options,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    ProbeCuda,
    ProbeWgpu,
    ProbeNvrtc(PathBuf),
    SelfTest(DeviceSpec, Coverage),
    Time {
        device_spec: DeviceSpec,
        model: ModelChoice,
        workload: Workload,
        batch_size: usize,
        seconds: f64,
    },
    Train {
        device_spec: DeviceSpec,
        run: PathBuf,
        signature: Option<String>,
        cache: PathBuf,
        micro_batch: usize,
        scores: bool,
    },
    Infer {
        device_spec: DeviceSpec,
        ensemble: Ensemble,
        cache: PathBuf,
        batch_size: usize,
        task: Task,
    },
}

/// Some of a data set's samples.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Chosen {
    config: String,
    names: HashSet<String>,
    /// The masks are read as the config says, and not as the models' were. It must have their classes.
    is_relabelled: bool,
}

impl Chosen {
    pub fn new(data: &CheckedDataset, samples: &[&Sample], is_relabelled: bool) -> Self {
        let names = samples.iter().map(|sample| sample.pair.name.clone()).collect();
        Self { config: data.plan.with_defaults().to_toml(|_| None), names, is_relabelled }
    }

    fn data_for(&self, models: &mut [Model], cache: &Path) -> Result<CheckedDataset> {
        let plan = Plan::new(Draft::parse("the config", &self.config, None)?)?;
        let data = inspect(plan, cache, &QUIET).into_scorable()?;
        if self.is_relabelled {
            for model in models.iter_mut() {
                model.card.labels = data.reading().labels.clone();
            }
        }
        Ok(data)
    }

    fn among<'a>(&self, data: &'a CheckedDataset) -> Vec<&'a Sample> {
        data.samples.iter().filter(|sample| self.names.contains(&sample.pair.name)).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Task {
    Measure {
        chosen: Chosen,
        tolerance: f64,
    },
    Draw(Chosen),
    /// `chosen` are among the inputs that the places hold.
    Predict {
        places: Vec<PathBuf>,
        order: Order,
        chosen: Vec<usize>,
    },
    Serve {
        pipes: infer::Pipes,
        tiles: bool,
    },
    /// `root` is where the run's data is now.
    Review {
        run: PathBuf,
        root: Option<PathBuf>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Begin(String, usize),
    Advance,
    Finish,
    Event(Event),
    Done(Value),
    Failed(Diagnostics),
}

fn send(message: &Message) {
    // If nobody listens, the end of the input ends this process.
    let _ = writeln!(io::stdout().lock(), "\n{}", json!(message));
}

/// Progress that the parent shows, or that only tells it that this process lives.
struct Relay {
    shown: bool,
}

impl Progress for Relay {
    fn start(&self, task: &str, total: usize) {
        if self.shown {
            send(&Message::Begin(task.into(), total));
        }
    }

    fn advance(&self) {
        send(&Message::Advance);
    }

    fn finish(&self) {
        send(&Message::Finish);
    }
}

/// Reads a job from stdin, and ends the process when it is done or the parent is gone. Any further line means "stop".
pub fn serve() -> ! {
    let stop = Arc::new(AtomicBool::new(false));
    signals::set_on_termination(&stop);
    let job = io::stdin().lines().next().and_then(|line| serde_json::from_str(&line.ok()?).ok());
    let flag = stop.clone();
    std::thread::spawn(move || {
        for _ in io::stdin().lines().map_while(io::Result::ok) {
            flag.store(true, Ordering::Relaxed);
        }
        leave();
    });
    // Burn reports a failed device by a panic, often on a thread of its own while this one waits.
    panic::set_hook(Box::new(|panic| {
        let _ = writeln!(io::stderr(), "{panic}");
        let in_burn = panic.location().is_some_and(|place| {
            ["/cubecl", "/cubek", "/cudarc", "/wgpu-", "/burn-cube", "/burn-fusion"]
                .iter()
                .any(|name| place.file().replace('\\', "/").contains(name))
        });
        if in_burn {
            send(&Message::Failed(
                Diagnostic::error(Code::DeviceFault, "the device failed")
                    .note(panic.payload_as_str().unwrap_or(""))
                    .into(),
            ));
            leave();
        }
    }));
    let result = panic::catch_unwind(AssertUnwindSafe(|| work(job, stop))).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(failure::of_panic(cause.unwrap_or("")).into())
    });
    send(&result.map_or_else(Message::Failed, Message::Done));
    leave()
}

/// Without running exit handlers, in which a faulty driver can hang.
fn leave() -> ! {
    signal_hook::low_level::exit(0)
}

const QUIET: Relay = Relay { shown: false };
const SHOWN: Relay = Relay { shown: true };

fn work(job: Option<Job>, stop: Arc<AtomicBool>) -> Result<Value> {
    let started = Instant::now();
    match job.ok_or_else(|| Diagnostic::error(Code::Usage, "this command is for Surefoot's own use"))? {
        Job::ProbeCuda => Ok(json!(cuda::survey()?)),
        Job::ProbeWgpu => Ok(json!(wgpu::survey())),
        Job::ProbeNvrtc(library) => Ok(json!(nvrtc::supported_capabilities(&library))),
        Job::SelfTest(device_spec, coverage) => {
            let alive = || send(&Message::Event(Event::Alive));
            device_spec.run(|device| Ok(json!(self_test::run(device, device_spec.kernels, coverage, &alive)?)))
        }
        Job::Time { device_spec, model, workload, batch_size, seconds } => device_spec.run(|device| {
            let alive = || QUIET.advance();
            Ok(json!(trial::time_model(&model, workload, batch_size, seconds, device, started, &alive)?))
        }),
        Job::Train { device_spec, run, signature, cache, micro_batch, scores } => device_spec.run(|device| {
            let run = signature.into_iter().fold(RunFolder::open(&run)?, RunFolder::claimed_by);
            let data = inspect(Plan::new(run.settings()?)?, &cache, &QUIET).into_checked()?;
            let options = train::Options { micro_batch: Some(micro_batch), stop };
            let emit = &mut |event| send(&Message::Event(event));
            Ok(json!(train::train_and_score(&data, device, &run, &options, scores, &SHOWN, emit)?))
        }),
        Job::Infer { device_spec, ensemble, cache, batch_size, task } => {
            device_spec.run(|device| infer(device, ensemble, &cache, batch_size, task))
        }
    }
}

fn infer(device: &ReadyDevice, ensemble: Ensemble, cache: &Path, batch_size: usize, task: Task) -> Result<Value> {
    let mut models =
        ensemble.models.iter().map(|path| Model::load(path, device.engine())).collect::<Result<Vec<_>>>()?;
    match task {
        Task::Measure { chosen, tolerance } => {
            let data = chosen.data_for(&mut models, cache)?;
            let predictor = Predictor::new(&models, ensemble.options, batch_size)?;
            Ok(json!(predictor.measure(&data, &chosen.among(&data), tolerance, &SHOWN)?))
        }
        Task::Draw(chosen) => {
            let data = chosen.data_for(&mut models, cache)?;
            let predictor = Predictor::new(&models, ensemble.options, batch_size)?;
            let draw =
                |sample: &Sample, predicted: Vec<u8>, truth: &[u8]| Example::new(&data, sample, truth, &predicted);
            Ok(json!(predictor.against_truth(&data, &chosen.among(&data), &QUIET, draw)?))
        }
        Task::Predict { places, order, chosen } => {
            let predictor = Predictor::new(&models, ensemble.options, batch_size)?;
            let predictor = if order.extras.tiles { predictor.in_tiles() } else { predictor };
            let card = predictor.card();
            let inputs =
                Inputs::list_with(&places, &order.folder, &card.intake, predictor.image_options(), card.framing)?;
            let chosen = Vec::from_iter(chosen.into_iter().filter_map(|nth| inputs.images.get(nth)));
            Ok(json!(infer::write_masks(&predictor, &chosen, &order, cache, &SHOWN)?))
        }
        Task::Serve { pipes, tiles } => {
            let predictor = Predictor::new(&models, ensemble.options, batch_size)?;
            let predictor = if tiles { predictor.in_tiles() } else { predictor };
            Ok(json!(infer::serve(&predictor, &pipes, &QUIET)?))
        }
        Task::Review { run, root } => {
            let run = RunFolder::open(&run)?;
            let data = inspect(run.plan(root.as_deref())?, cache, &QUIET).into_checked()?;
            Review::new(&run, &data, &models[0], batch_size, &SHOWN)?.save(&run)?;
            Ok(Value::Null)
        }
    }
}
