//! The training loop. Its inputs are already checked, and it reports through events.

mod learner;
mod schedule;

pub use learner::{Learner, Outcome, StepSettings};

use crate::config::Head;
use crate::data::{CheckedDataset, Epoch, Progress, Split, Store};
use crate::device::ReadyDevice;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::infer;
use crate::loss::Loss;
use crate::metrics::Scores;
use crate::model::{Architecture, Labels, Weights};
use crate::ops::Images;
use crate::run::{EpochRecord, Model, ModelCard, RunFolder};
use schedule::Schedule;
use serde::Serialize;
use std::time::Instant;

/// So many failed batches in a row end the run.
const MOST_FAILURES: usize = 5;

pub enum Event<'a> {
    Started { steps: usize, parameters: usize },
    Step { epoch: usize, step: usize, loss: Option<f32> },
    Epoch(&'a EpochRecord),
    Notice(&'a Diagnostic),
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub epochs: usize,
    pub steps: usize,
    pub seconds: f64,
    /// The epoch whose model was kept.
    pub best_epoch: usize,
    /// That model's scores at the masks' stored size.
    pub val: Option<Scores>,
}

struct Training<'a> {
    data: &'a CheckedDataset,
    device: &'a ReadyDevice,
    card: ModelCard,
    train: Store,
    schedule: Schedule,
    last_step: usize,
    step: usize,
    failures_in_a_row: usize,
}

pub fn train(
    data: &CheckedDataset,
    device: &ReadyDevice,
    run: &RunFolder,
    progress: &dyn Progress,
    emit: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let (plan, engine, started) = (&data.plan, device.engine(), Instant::now());
    device.check_precision(plan)?;
    let mut training = Training::new(data, device, Store::open(data, Split::Train, progress)?);
    let val = data.split(Split::Val).next().map(|_| Store::open(data, Split::Val, progress)).transpose()?;
    let architecture = training.card.architecture.clone();
    emit(Event::Started { steps: training.last_step, parameters: architecture.parameters() });
    let loss =
        Loss::planned(architecture.head, &plan.loss).expect("the data check compared the class weights with the head");
    let mut learner = Learner::new(engine, Weights::initial(architecture, plan.seed, engine), loss);

    let (mut history, mut best) = (Vec::<EpochRecord>::new(), None);
    while training.step < training.last_step {
        let epoch_started = Instant::now();
        let mut record = training.epoch(history.len() + 1, &mut learner, emit)?;
        let validate = |val| infer::validate(&training.card, learner.weights(), engine, val, plan.train.batch_size);
        record.val = val.as_ref().map(validate).transpose()?;
        let score = record.val.as_ref().and_then(|scores| scores.headline().1);
        record.best = score >= best;
        if record.best {
            training.card.save(learner.weights(), &run.model_path())?;
            best = score;
        }
        record.seconds = epoch_started.elapsed().as_secs_f64();
        emit(Event::Epoch(&record));
        history.push(record);
        run.write_metrics(&history)?;
    }

    let samples: Vec<_> = data.split(Split::Val).collect();
    let evaluate = |_| infer::evaluate(&Model::load(&run.model_path(), engine)?, engine, data, &samples, progress);
    Ok(Summary {
        epochs: history.len(),
        steps: training.step,
        best_epoch: history.iter().rfind(|record| record.best).map_or(0, |record| record.epoch),
        val: val.map(evaluate).transpose()?,
        seconds: started.elapsed().as_secs_f64(),
    })
}

impl<'a> Training<'a> {
    fn new(data: &'a CheckedDataset, device: &'a ReadyDevice, train: Store) -> Self {
        let (plan, reading) = (&data.plan, data.reading());
        let card = ModelCard {
            architecture: Architecture { channels: reading.channels, widths: plan.widths.clone(), head: reading.head },
            framing: train.framing(),
            normalisation: train.normalisation(),
            labels: reading.labels.clone(),
        };
        let steps_an_epoch = Epoch::training(&train, &card.normalisation, plan, 1).steps();
        let last_step = (plan.train.epochs * steps_an_epoch).min(plan.train.max_steps.unwrap_or(usize::MAX));
        Self {
            data,
            device,
            card,
            train,
            schedule: Schedule::new(&plan.train, steps_an_epoch),
            last_step,
            step: 0,
            failures_in_a_row: 0,
        }
    }

    fn epoch(&mut self, epoch: usize, learner: &mut Learner<Head>, emit: &mut dyn FnMut(Event)) -> Result<EpochRecord> {
        let (plan, ModelCard { architecture, framing, normalisation, .. }) = (&self.data.plan, &self.card);
        let mut outcomes = Vec::new();
        Epoch::training(&self.train, normalisation, plan, epoch).run(|batches| {
            for batch in batches.take(self.last_step - self.step) {
                let labels = Labels::new(architecture.head, batch.labels, batch.samples.len())?;
                let images =
                    Images::new(batch.images, framing.size, framing.channels).expect("the store framed these images");
                let (weight_decay, clip_norm) = (plan.train.weight_decay, plan.train.clip_norm);
                let outcome = learner.step(
                    images,
                    &labels,
                    StepSettings { rate: self.schedule.at(self.step), weight_decay, clip_norm },
                )?;
                self.step += 1;
                self.failures_in_a_row = if outcome == Outcome::NotFinite { self.failures_in_a_row + 1 } else { 0 };
                if outcome == Outcome::NotFinite {
                    let files = batch.samples.iter().map(|&sample| &self.train.names()[sample]);
                    if self.failures_in_a_row == MOST_FAILURES {
                        let error =
                            Diagnostic::error(Code::Diverged, format!("training diverged at step {}", self.step))
                                .files(files);
                        return Result::Err(
                            error
                                .fix(
                                    "set",
                                    [crate::config::setting("train.learning_rate", plan.train.learning_rate / 10.0)],
                                )
                                .into(),
                        );
                    }
                    emit(Event::Notice(
                        &Diagnostic::warning(
                            Code::Diverged,
                            format!("step {} was not finite, and was skipped", self.step),
                        )
                        .files(files),
                    ));
                }
                emit(Event::Step { epoch, step: self.step, loss: outcome.loss() });
                outcomes.push(outcome);
            }
            Ok(())
        })?;
        let losses: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.loss().map(f64::from)).collect();
        let count = |wanted| outcomes.iter().filter(|&&outcome| outcome == wanted).count();
        Ok(EpochRecord {
            epoch,
            step: self.step,
            loss: (!losses.is_empty()).then(|| losses.iter().sum::<f64>() / losses.len() as f64),
            learning_rate: self.schedule.at(self.step - 1),
            ignored_batches: count(Outcome::NothingToLearn),
            failed_batches: count(Outcome::NotFinite),
            val: None,
            best: false,
            seconds: 0.0,
            device: self.device.id().into(),
        })
    }
}
