//! Using models in a worker. What doesn't fit the device is tried again in smaller batches.

use super::Supervisor;
use super::child::Assignment;
use super::failure::{may_be_memory, out_of_memory};
use super::worker::{Chosen, Ensemble, Job, Task};
use crate::data::{CheckedDataset, Input, Inputs, Progress, Sample};
use crate::device::{Kernels, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::infer::{Extras, MasksWritten, Order, Outputs, Pipes, Predicted, ensemble_checksum, weights_checksum};
use crate::metrics::Measured;
use crate::model::ModelSpec;
use crate::preflight::{Coverage, TestedDevice};
use crate::run::{ModelCard, RunFolder, StoredModel};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use surefoot_core::words::count;

/// If so many images in a row don't fit, and none has, the fault is not theirs.
const MOST_TOO_LARGE: usize = 16;

/// An ensemble whose files were read once, and whose models can predict together.
pub(crate) struct OpenEnsemble {
    pub ensemble: Ensemble,
    pub cards: Vec<ModelCard>,
    pub specs: Vec<ModelSpec>,
    identity: u64,
}

impl Ensemble {
    pub(crate) fn open(&self) -> Result<OpenEnsemble> {
        let mut cards = Vec::new();
        let mut specs = Vec::new();
        let mut checksums = Vec::new();
        for path in &self.models {
            let StoredModel { card, spec, arrays, .. } = StoredModel::read(path)?;
            cards.push(card);
            specs.push(spec);
            checksums.push(weights_checksum(&arrays));
        }
        self.options.check(&Vec::from_iter(&cards))?;
        Ok(OpenEnsemble { ensemble: self.clone(), cards, specs, identity: ensemble_checksum(checksums) })
    }

    /// Fails unless the models can be read, and can predict together.
    pub fn cards(&self) -> Result<Vec<ModelCard>> {
        Ok(self.open()?.cards)
    }

    /// The kernels that the models need. One that can't be read needs none, and fails when it is used.
    pub fn coverage(&self) -> Coverage {
        Coverage::of(&Vec::from_iter(self.models.iter().filter_map(|path| Some(StoredModel::read(path).ok()?.spec))))
    }
}

impl OpenEnsemble {
    /// The CPU gains nothing from more than a few images for each thread to decode.
    fn first_batch_size(&self, device: &TestedDevice) -> usize {
        let pixels = self.cards.iter().map(|card| card.framing.size.pixels()).max().unwrap_or(1);
        let most = if device.target == Target::Cpu { 4 * rayon::current_num_threads() } else { 32 };
        ((1 << 21) / pixels).clamp(1, most)
    }
}

impl Supervisor<'_> {
    /// Always in f32, so that a score or a mask is the same on every device.
    fn infer_once<T: DeserializeOwned>(
        &self,
        device: &TestedDevice,
        ensemble: &Ensemble,
        batch_size: usize,
        task: Task,
    ) -> Result<T> {
        let device_spec = device.device_spec(device.kernels.min(Kernels::F32));
        let job = Job::Infer { device_spec, ensemble: ensemble.clone(), cache: self.cache.clone(), batch_size, task };
        let environment = &device.environment;
        let log = &mut std::io::sink();
        self.assign(Assignment { job, environment, on_event: &mut |_| (), log })
    }

    /// Lowers `batch_size` as needed.
    fn infer<T: DeserializeOwned>(
        &self,
        device: &TestedDevice,
        ensemble: &Ensemble,
        batch_size: &mut usize,
        task: Task,
    ) -> Result<T> {
        loop {
            match self.infer_once(device, ensemble, *batch_size, task.clone()) {
                Err(failure) if may_be_memory(&failure) && *batch_size > 1 => *batch_size /= 2,
                Err(failure) if failure.with_code(Code::Memory).is_some() && device.target == Target::Cpu => {
                    return Err(out_of_memory().into());
                }
                result => return result,
            }
        }
    }

    /// Scores `samples`, in the data's order.
    pub fn measure(
        &self,
        device: &TestedDevice,
        ensemble: &Ensemble,
        data: &CheckedDataset,
        samples: &[&Sample],
        tolerance: f64,
    ) -> Result<Vec<Measured>> {
        let task = Task::Measure { chosen: Chosen::new(data, samples, false), tolerance };
        self.use_models(device, &ensemble.open()?, task)
    }

    pub(crate) fn use_models<T: DeserializeOwned>(
        &self,
        device: &TestedDevice,
        models: &OpenEnsemble,
        task: Task,
    ) -> Result<T> {
        self.infer(device, &models.ensemble, &mut models.first_batch_size(device), task)
    }

    /// Until the requests end. A worker that fails takes a request with it, so there is no second try.
    pub(crate) fn serve(&self, device: &TestedDevice, models: &OpenEnsemble, pipes: Pipes, tiles: bool) -> Result<()> {
        self.infer_once(device, &models.ensemble, models.first_batch_size(device), Task::Serve { pipes, tiles })
    }

    /// `places` are files or folders. An image that doesn't fit in memory is named, and the rest are done.
    pub fn predict(
        &self,
        device: &TestedDevice,
        ensemble: &Ensemble,
        places: Vec<PathBuf>,
        outputs: Outputs,
    ) -> Result<Predicted> {
        self.predict_with(device, &ensemble.open()?, places, outputs, Extras::default())
    }

    pub(crate) fn predict_with(
        &self,
        device: &TestedDevice,
        models: &OpenEnsemble,
        places: Vec<PathBuf>,
        outputs: Outputs,
        extras: Extras,
    ) -> Result<Predicted> {
        let ensemble = &models.ensemble;
        let card = &models.cards[0];
        let spec = &models.specs[0];
        let model = models.identity;
        let inputs = Inputs::list_with(&places, &outputs.folder, &card.intake, spec.image_options(), card.framing)?;
        let order = Order { outputs, extras, options: ensemble.options };
        let left = order.left_to_do(&inputs, model);
        // Here, because a worker that ran out of memory leaves results for the next to replace.
        order.check(&inputs, &left)?;
        order.check_one_model(&inputs, model)?;

        let counter = Counter { shown: self.progress, done: Mutex::default() };
        let Self { program, cache, patience, stop, .. } = self;
        let counted = Supervisor {
            program: program.clone(),
            cache: cache.clone(),
            patience: *patience,
            stop: stop.clone(),
            progress: &counter,
        };
        let mut batch_size = models.first_batch_size(device);
        let mut write = |chosen: &[usize]| {
            let task = Task::Predict { places: places.clone(), order: order.clone(), chosen: chosen.into() };
            *counter.done() = None;
            counted.infer::<MasksWritten>(device, ensemble, &mut batch_size, task)
        };
        let mut written = MasksWritten::default();
        let mut next = 0;
        while next < left.len() {
            let failure = match write(&left[next..]) {
                Ok(rest) => {
                    written.add(rest);
                    break;
                }
                Err(failure) => failure,
            };
            let is_hopeless = written.masks == 0 && next >= MOST_TOO_LARGE;
            let Some(done) = counter.done().filter(|_| may_be_memory(&failure) && !is_hopeless) else {
                return Err(failure);
            };
            let Some(culprit) = left.get(next + done).map(|&nth| &inputs.images[nth]) else { return Err(failure) };
            if done > 0 {
                // Again, since the worker took what it knew of them with it.
                written.add(write(&left[next..next + done])?);
            }
            written.diagnostics.push(too_large(culprit));
            next += done + 1;
        }
        let done = inputs.images.len() - left.len();
        if done > 0 {
            let message = format!("left out {} whose results are there already", count(done, "image"));
            written.diagnostics.push(Diagnostic::remark(Code::OutputExists, message));
        }
        order.conclude(card, spec.image_options().volumes.is_some(), model, inputs, written)
    }

    /// Looks at what the run's model does, for its report. `root` is where its data is now, if that has moved.
    pub fn review(&self, device: &TestedDevice, run: &RunFolder, root: Option<&Path>) -> Result<()> {
        let ensemble = Ensemble { models: vec![run.model_path()], options: Default::default() };
        let task = Task::Review { run: run.path().into(), root: root.map(Into::into) };
        self.use_models(device, &ensemble.open()?, task)
    }
}

fn too_large(input: &Input) -> Diagnostic {
    Diagnostic::error(Code::Memory, "an image doesn't fit in memory, and has no mask")
        .file(input.file())
        .help("free some memory or raise the limit, or cut the image into pieces")
}

/// Passes a worker's progress on, and knows how far it got.
struct Counter<'a> {
    shown: &'a dyn Progress,
    /// `None` until it has begun.
    done: Mutex<Option<usize>>,
}

impl Counter<'_> {
    fn done(&self) -> MutexGuard<'_, Option<usize>> {
        self.done.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Counter<'_> {
    fn start(&self, task: &str, total: usize) {
        *self.done() = Some(0);
        self.shown.start(task, total);
    }

    fn advance(&self) {
        if let Some(done) = &mut *self.done() {
            *done += 1;
        }
        self.shown.advance();
    }

    fn finish(&self) {
        self.shown.finish();
    }
}
