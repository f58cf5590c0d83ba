//! What stays the same throughout a run: the data, the model's description, the schedule and the device.

use super::schedule::Schedule;
use super::{Options, Parts, StepSettings, Trainer};
use crate::config::Head;
use crate::data::{Batch, CheckedDataset, Epoch, IntensityRange, Progress, Provenance, SampleCache, Split};
use crate::device::{ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::infer::Network;
use crate::loss;
use crate::metrics::Scores;
use crate::model::{Architecture, Labels, ModelSpec};
use crate::nn::Images;
use crate::params::ParamStore;
use crate::run::{Checkpoint, ModelCard, Parent, Postprocess, State, first_arrays};
use std::time::Instant;

/// For the norm statistics of averaged weights.
pub(crate) const BATCH_NORM_BATCHES: usize = 16;

pub struct TrainContext<'a> {
    pub data: &'a CheckedDataset,
    pub device: &'a ReadyDevice,
    pub spec: ModelSpec,
    pub card: ModelCard,
    pub train: SampleCache,
    pub val: Option<SampleCache>,
    pub steps_an_epoch: usize,
    /// Of the schedule, which `train.max_steps` may end early.
    pub steps: usize,
    pub last_step: usize,
    pub micro_batch: usize,
}

impl<'a> TrainContext<'a> {
    pub fn new(
        data: &'a CheckedDataset,
        device: &'a ReadyDevice,
        options: &Options,
        parent: Option<&Parent>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let plan = &data.plan;
        let train = SampleCache::open(data, Split::Train, progress)?;
        let val = data.split(Split::Val).next().map(|_| SampleCache::open(data, Split::Val, progress)).transpose()?;
        let ranges = data.split(Split::Train).map(|sample| sample.facts.image.range);
        let ranges = ranges.chain(parent.and_then(|parent| parent.familiar).map(|known| [known.low, known.high]));
        let inherited = parent.and_then(|parent| parent.provenance.as_ref());
        let provenance = inherited.into_iter().fold(Provenance::of(data), Provenance::after);
        let card = ModelCard {
            architecture: Architecture::of(data).for_inference(),
            framing: train.framing(),
            normalisation: parent
                .and_then(|parent| parent.normalisation.clone())
                .unwrap_or_else(|| train.normalisation()),
            labels: data.reading().labels.clone(),
            intake: data.intake(),
            familiar: IntensityRange::new(ranges).filter(|_| !plan.data.rescale && !plan.image_options().standardise),
            flip: plan.augment.flip,
            finish: Postprocess::default(),
        };
        let steps_an_epoch = Epoch::training(&train, plan, 1).steps();
        let steps = plan.recipe().steps.unwrap_or(plan.train.epochs * steps_an_epoch);
        let last_step = steps.min(plan.train.max_steps.unwrap_or(usize::MAX));
        let micro_batch = options.micro_batch.unwrap_or(plan.train.batch_size).max(1);
        Ok(Self {
            data,
            device,
            spec: ModelSpec::of(data)?.trained_on(Some(provenance)),
            card,
            train,
            val,
            steps_an_epoch,
            steps,
            last_step,
            micro_batch,
        })
    }

    /// From a checkpoint, or from the seed.
    pub fn start(&self, checkpoint: Option<Checkpoint>) -> Result<(Trainer<Head>, State)> {
        let engine = self.device.engine();
        let criterion = loss::planned(self.data)?;
        let (trainer, state) = match checkpoint {
            None => {
                let weights = ParamStore::upload(self.spec.clone(), first_arrays(self.data)?, engine);
                (Trainer::new(weights.expect("they were made for this model"), criterion), State::default())
            }
            Some(Checkpoint { state, arrays }) => {
                let misfit = || {
                    Diagnostic::error(Code::CannotResume, "the checkpoint is another model's")
                        .help("undo the change to the run's config.toml, or to the model's code")
                };
                let trainer = Trainer::restore(engine, self.spec.clone(), criterion, arrays, state.updates);
                (trainer.ok_or_else(misfit)?, state)
            }
        };
        let plan = &self.data.plan;
        let trainer = trainer.with_seed(plan.seed).with_encoder_rate_share(plan.encoder_rate_share());
        let trainer = if plan.init.is_some() { trainer.fine_tuning_at(plan.train.learning_rate) } else { trainer };
        Ok((trainer, State { device: self.device.target().to_string(), micro_batch: self.micro_batch, ..state }))
    }

    /// Ask before anything is saved.
    pub fn check_caches(&self) -> Result<()> {
        [&self.train].into_iter().chain(&self.val).try_for_each(SampleCache::check_untouched)
    }

    pub fn is_checkpoint_due(&self, last_saved: Instant) -> bool {
        last_saved.elapsed().as_secs_f64() >= 60.0 * self.data.plan.train.checkpoint_minutes
    }

    /// Counted from 1: the epoch that the next step belongs to.
    pub fn epoch_after(&self, step: usize) -> usize {
        step / self.steps_an_epoch + 1
    }

    fn epoch(&self, step: usize) -> Epoch<'_> {
        Epoch::training(&self.train, &self.data.plan, self.epoch_after(step))
            .for_gpu(self.device.target() != Target::Cpu)
    }

    /// The batches from `step` to the end of its epoch, or to `end`.
    pub fn batches(&self, step: usize, end: usize) -> Epoch<'_> {
        let first = step % self.steps_an_epoch;
        self.epoch(step).only(first..first + (end - step))
    }

    pub fn settings(&self, step: usize, rollbacks: u32) -> StepSettings {
        let train = &self.data.plan.train;
        StepSettings {
            rate: Schedule::new(train, self.steps, rollbacks).at(step),
            weight_decay: train.weight_decay,
            clip_norm: train.clip_norm,
        }
    }

    pub fn files(&self, batch: &Batch) -> Vec<String> {
        batch.samples.iter().map(|&sample| self.train.names()[sample].clone()).collect()
    }

    /// The batch's files, and its micro-batches.
    pub fn prepare(&self, batch: Batch) -> Result<(Vec<String>, Parts<Head>)> {
        Ok((self.files(&batch), self.parts(batch, self.micro_batch)?))
    }

    /// As [`Self::prepare`], and on their way to the device.
    pub fn send(&self, batch: Batch) -> Result<(Vec<String>, Parts<Head>)> {
        let (files, parts) = self.prepare(batch)?;
        for (images, labels) in &parts {
            self.device.engine().send(images, labels.values());
        }
        Ok((files, parts))
    }

    /// The batch in micro-batches of `samples`.
    fn parts(&self, batch: Batch, samples: usize) -> Result<Parts<Head>> {
        let ModelCard { architecture, framing, normalisation, .. } = &self.card;
        // A last sample that joined the batch before it is not to be parted from it again.
        let samples = if samples == self.data.plan.train.batch_size { batch.samples.len() } else { samples };
        let depth = self.spec.image_options().depth();
        let part = |Batch { images, labels, samples }| {
            let images =
                Images::stored(images, framing.size, normalisation).and_then(|images| images.in_volumes(depth));
            let labels = Labels::new(architecture.head, labels, samples.len() * depth)?;
            Ok((images.expect("the store framed these images"), labels))
        };
        batch.split(samples).into_iter().map(part).collect()
    }

    /// What is scored and kept after `step`. `alive` is called for each batch that this takes.
    pub fn model(&self, trainer: &Trainer<Head>, step: usize, alive: &mut dyn FnMut()) -> Result<ParamStore<Head>> {
        let batches = self.data.plan.train.average.map_or(0, |_| BATCH_NORM_BATCHES);
        self.epoch(step).only(0..batches).run(|batches| {
            let parts = batches.flat_map(|batch| self.parts(batch, self.micro_batch)).flatten();
            trainer.averaged(parts.map(|(images, _)| images).inspect(|_| alive()))
        })
    }

    /// The scores and the cross-entropy of the first `samples`. `alive` is called after each batch.
    pub fn validate(
        &self,
        weights: &ParamStore<Head>,
        samples: usize,
        alive: &mut dyn FnMut(),
    ) -> Result<Option<(Scores, f64)>> {
        let network = Network::new(&self.card, weights, self.micro_batch);
        self.val.as_ref().map(|val| network.validate_with_loss(val, samples, alive)).transpose()
    }

    /// Tries real steps and a validation batch, changing nothing, so that a lack of memory shows at once.
    pub fn dry_run(&self, trainer: &Trainer<Head>) -> Result<()> {
        // The last batch may have another size.
        for batch in
            [0, self.steps_an_epoch - 1].into_iter().flat_map(|step| self.batches(step, step + 1).run(Vec::from_iter))
        {
            if let Some(gradients) = trainer.forward_backward(self.parts(batch, self.micro_batch)?)? {
                trainer.guard(&gradients)?;
            }
        }
        match self.validate(trainer.weights(), self.micro_batch, &mut || ()) {
            // The loop deals with that.
            Err(failure) if failure.with_code(Code::Diverged).is_none() => Err(failure),
            _ => Ok(()),
        }
    }

    /// Replays a step that wasn't finite, whole and then sample by sample, to say where it first went wrong.
    pub fn diagnose(&self, trainer: &Trainer<Head>, step: usize) -> Result<Diagnostic> {
        let first_bad = |parts| -> Result<Option<String>> {
            let numbers = trainer
                .forward_backward(parts)?
                .map(|gradients| trainer.explain(gradients))
                .transpose()?
                .unwrap_or_default();
            Ok(numbers
                .into_iter()
                .find(|(_, values)| values.iter().any(|value| !(value * value).is_finite()))
                .map(|(what, _)| what))
        };
        let mut finding =
            Diagnostic::warning(Code::Diverged, format!("step {} was not finite, and was skipped", step + 1));
        for batch in self.batches(step, step + 1).run(Vec::from_iter) {
            let files = self.files(&batch);
            let place = first_bad(self.parts(batch.clone(), self.micro_batch)?)?;
            let alone =
                self.parts(batch, 1)?.into_iter().map(|part| first_bad(vec![part])).collect::<Result<Vec<_>>>()?;
            let blamed: Vec<_> =
                files.iter().zip(&alone).filter(|(_, bad)| bad.is_some()).map(|(file, _)| file).collect();
            finding = match place {
                Some(place) => finding.note(format!("it first went wrong in {place}")),
                None => finding.note("it was finite when replayed, which points at the device"),
            };
            finding = if blamed.is_empty() || blamed.len() == files.len() {
                finding
                    .files(&files)
                    .note("no sample stands out, so the cause is more likely the weights than these files")
            } else {
                finding.files(blamed).note("these samples fail on their own, and the batch's others don't")
            };
        }
        Ok(finding)
    }
}
