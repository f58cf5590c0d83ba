//! Using models in a worker. What doesn't fit the device is tried again in smaller batches.

use super::Supervisor;
use super::child::Assignment;
use super::worker::{Ensemble, Job, Task};
use crate::data::{CheckedDataset, Inputs, Sample};
use crate::device::{Kernels, Target};
use crate::diagnostic::{Code, Result};
use crate::infer::{Outputs, Predicted};
use crate::metrics::Measured;
use crate::preflight::{Coverage, TestedDevice};
use crate::run::{ModelCard, RunFolder, StoredModel};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

impl Ensemble {
    /// Fails unless the models can be read, and can predict together.
    pub fn cards(&self) -> Result<Vec<ModelCard>> {
        let cards = self.models.iter().map(|path| ModelCard::read(path)).collect::<Result<Vec<_>>>()?;
        self.options.check(&Vec::from_iter(&cards)).map(|()| cards)
    }

    /// The kernels that the models need. One that can't be read needs none, and fails when it is used.
    pub fn coverage(&self) -> Coverage {
        Coverage::of(&Vec::from_iter(self.models.iter().filter_map(|path| Some(StoredModel::read(path).ok()?.spec))))
    }
}

impl Supervisor<'_> {
    /// Always in f32, so that a score or a mask is the same on every device.
    fn infer<T: DeserializeOwned>(&self, device: &TestedDevice, ensemble: &Ensemble, task: Task) -> Result<T> {
        let pixels = ensemble.cards()?.iter().map(|card| card.framing.size.pixels()).max().unwrap_or(1);
        // The CPU gains nothing from more than an image for each thread to decode.
        let (threads, device_spec) =
            (rayon::current_num_threads(), device.device_spec(device.kernels.min(Kernels::F32)));
        let mut batch_size = ((1 << 21) / pixels).clamp(1, if device.target == Target::Cpu { 4 * threads } else { 32 });
        loop {
            let job = Job::Infer {
                device_spec,
                ensemble: ensemble.clone(),
                cache: self.cache.clone(),
                batch_size,
                task: task.clone(),
            };
            let (environment, log) = (&device.environment, &mut std::io::sink());
            match self.assign(Assignment { job, environment, on_event: &mut |_| (), log }) {
                Err(failure) if failure.with_code(Code::Memory).is_some() && batch_size > 1 => batch_size /= 2,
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
        let (config, samples) =
            (data.plan.with_defaults().to_toml(|_| None), samples.iter().map(|sample| sample.pair.name.clone()));
        self.infer(device, ensemble, Task::Measure { config, samples: samples.collect(), tolerance })
    }

    /// `places` are files or folders.
    pub fn predict(
        &self,
        device: &TestedDevice,
        ensemble: &Ensemble,
        places: Vec<PathBuf>,
        outputs: Outputs,
    ) -> Result<Predicted> {
        let card = ensemble.cards()?.remove(0);
        // Here, because a worker that ran out of memory leaves results for the next to replace.
        outputs.check(&Inputs::list(&places, &outputs.folder, &card.intake, card.framing)?)?;
        self.infer(device, ensemble, Task::Predict { places, outputs })
    }

    /// Looks at what the run's model does, for its report. `root` is where its data is now, if that has moved.
    pub fn review(&self, device: &TestedDevice, run: &RunFolder, root: Option<&Path>) -> Result<()> {
        let ensemble = Ensemble { models: vec![run.model_path()], options: Default::default() };
        self.infer(device, &ensemble, Task::Review { run: run.path().into(), root: root.map(Into::into) })
    }
}
