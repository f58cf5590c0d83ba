//! The training loop. Its inputs are already checked, it goes on from the run's last checkpoint, and it reports through
//! events.

pub mod memory;
pub mod trial;

mod context;
mod optimizer;
#[cfg(feature = "gpu")]
pub(crate) mod recording;
mod schedule;
mod selection;
mod steps;
mod trainer;
mod watch;

#[doc(hidden)]
pub use crate::compat::train::*;
pub(crate) use context::BATCH_NORM_BATCHES;
pub use optimizer::StepSettings;
pub(crate) use schedule::peak as peak_rate;
pub use trainer::{Outcome, Parts, StepGradients, Trainer};

use crate::config::Head;
use crate::data::{CheckedDataset, Progress, Split};
use crate::device::{ReadyDevice, Target};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::infer::{Network, Predictor};
use crate::metrics::Scores;

use crate::run::{EpochRecord, Model, Postprocess, RunFolder, Selection, State};
use context::TrainContext;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

const MOST_ROLLBACKS: u32 = 4;

/// What may differ between two starts of one run.
#[derive(Default)]
pub struct Options {
    /// How many samples go through the device at a time. By default, the whole batch.
    pub micro_batch: Option<usize>,
    /// Once it is set, training saves a checkpoint and fails with [`Code::Interrupted`].
    pub stop: Arc<AtomicBool>,
}

/// What training tells its caller as it goes.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Started {
        step: usize,
        steps: usize,
        parameters: usize,
    },
    /// A step is about to be taken. `loss` is the epoch's mean so far.
    Step {
        epoch: usize,
        step: usize,
        loss: Option<f64>,
        files: Vec<String>,
    },
    /// The steps have paused for validation.
    Scoring,
    /// A validation batch is done.
    Alive,
    Saved {
        step: usize,
    },
    Epoch(Box<EpochRecord>),
    Notice(Box<Diagnostic>),
}

/// How a run ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub epochs: usize,
    pub steps: usize,
    /// Spent on the epochs that count, over all starts.
    pub seconds: f64,
    /// Whether `train.early_stop` ended it.
    pub stopped_early: bool,
    /// The epoch whose model was kept, or 0 for a parent that none beat.
    pub best_epoch: usize,
    /// That model's scores at the masks' stored size.
    pub val: Option<Scores>,
    /// What `train.tune_masks` chose, which those scores include.
    pub finish: Postprocess,
    pub recoveries: Diagnostics,
    /// Set if the run seems to have learnt nothing.
    pub concern: Option<Diagnostic>,
}

struct Training<'a> {
    context: &'a TrainContext<'a>,
    run: &'a RunFolder,
    stop: &'a AtomicBool,
    emit: &'a mut dyn FnMut(Event),
    trainer: Trainer<Head>,
    state: State,
    last_saved: Instant,
    has_warned: bool,
    /// What picks the best model.
    score: fn(&Scores) -> Option<f64>,
    /// Until a recording has failed.
    #[cfg(feature = "gpu")]
    records: bool,
}

/// Does what is left of `run`, in this process, and scores the model that it keeps.
/// It times nothing, so it takes `train.batch_size = "auto"` as 8.
pub fn train(
    data: &CheckedDataset,
    device: &ReadyDevice,
    run: &RunFolder,
    options: &Options,
    progress: &dyn Progress,
    emit: &mut dyn FnMut(Event),
) -> Result<Summary> {
    train_and_score(data, device, run, options, true, progress, emit)
}

/// Unless it `scores`, the summary's `val` is left to the caller.
pub(crate) fn train_and_score(
    data: &CheckedDataset,
    device: &ReadyDevice,
    run: &RunFolder,
    options: &Options,
    scores: bool,
    progress: &dyn Progress,
    emit: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let _writing = run.lock_for_writing()?;
    run.check_same_data(data)?;
    let parent = run.parent();
    let context = TrainContext::new(data, device, options, parent.as_ref(), progress)?;
    let (checkpoint, damage) = run.latest_checkpoint()?.unzip();
    let (trainer, state) = context.start(checkpoint)?;
    // A kill can come between a checkpoint and its line in the log.
    run.write_metrics(&state.history)?;
    if device.target() != Target::Cpu && state.step < context.last_step {
        context.dry_run(&trainer)?;
    }
    emit(Event::Started {
        step: state.step,
        steps: context.last_step,
        parameters: context.spec.for_inference().parameters(),
    });

    let mut training = Training {
        #[cfg(feature = "gpu")]
        records: trainer.is_recordable() && context.micro_batch >= data.plan.train.batch_size,
        score: selection::score(run, &state),
        context: &context,
        run,
        stop: &options.stop,
        emit,
        trainer,
        state,
        last_saved: Instant::now(),
        has_warned: false,
    };
    damage.flatten().into_iter().try_for_each(|warning| training.recovered(warning))?;
    if let Some(parent) = parent.filter(|_| !run.has_results()) {
        training.score_parent(parent.finish)?;
    }
    training.replace_lost_model()?;
    while (training.state.step < context.last_step && !training.has_stalled()) || training.is_unscored() {
        let result = training.steps().and_then(|()| training.end_epoch());
        // Whatever else went wrong may be its effect.
        context.check_caches()?;
        match result {
            Err(failure) if failure.with_code(Code::Diverged).is_some() => training.roll_back(failure)?,
            result => result?,
        }
    }
    (training.emit)(Event::Scoring);
    training.summary(scores, progress)
}

impl Training<'_> {
    /// Whether steps were taken since the last record, as when `train.max_steps` is lowered to where a run stopped.
    fn is_unscored(&self) -> bool {
        self.state.history.last().is_none_or(|record| record.step < self.state.step)
    }

    fn save_if_due(&mut self) -> Result<()> {
        let must_stop = self.stop.load(Ordering::Relaxed);
        if must_stop || self.context.is_checkpoint_due(self.last_saved) {
            self.save(false)?;
        }
        if must_stop {
            Err(interrupted(&format!("stopped after step {}, which is saved", self.state.step)))
        } else {
            Ok(())
        }
    }

    fn save(&mut self, is_healthy: bool) -> Result<()> {
        self.context.check_caches()?;
        self.state.updates = self.trainer.updates();
        self.run.save_checkpoint(&mut self.state, &self.trainer.download()?, is_healthy)?;
        self.last_saved = Instant::now();
        (self.emit)(Event::Saved { step: self.state.step });
        Ok(())
    }

    fn recovered(&mut self, recovery: Diagnostic) -> Result<()> {
        self.run.record_recovery(&recovery, self.state.step)?;
        (self.emit)(Event::Notice(recovery.into()));
        Ok(())
    }

    /// Goes back to the last healthy checkpoint, or to the start, with a lower rate.
    fn roll_back(&mut self, mut failure: Diagnostics) -> Result<()> {
        let State { step, rollbacks, healthy, serial, .. } = self.state;
        let cause = Diagnostic { help: vec![], ..failure.0.remove(0) };
        let rate = schedule::peak(&self.context.data.plan.train, rollbacks + 1);
        if rollbacks == MOST_ROLLBACKS {
            let message =
                format!("training diverged at step {step}, and {MOST_ROLLBACKS} tries with lower rates didn't help");
            let kept = Selection::of(&self.run.model_path()).map(|kept| {
                format!("{} still holds the model of epoch {}", self.run.model_path().display(), kept.epoch)
            });
            let error = kept.into_iter().fold(Diagnostic { message, ..cause }, Diagnostic::note);
            return Err(error.help("at so low a rate, suspect the device, which `surefoot doctor` tests, or extreme values in these files").into());
        }
        let (trainer, state) = self.context.start(healthy.and_then(|serial| self.run.checkpoint(serial).ok()))?;
        self.trainer = trainer;
        self.state = State { rollbacks: rollbacks + 1, serial, ..state };
        self.save(false)?;
        self.run.write_metrics(&self.state.history)?;
        let message = format!(
            "training diverged at step {step}; going back to step {} with a peak rate of {rate}",
            self.state.step
        );
        self.recovered(Diagnostic { severity: Severity::Warning, message, ..cause })
    }

    fn summary(self, scores: bool, progress: &dyn Progress) -> Result<Summary> {
        let TrainContext { data, device, micro_batch, .. } = self.context;
        let state = self.state;
        let mut model = Model::load(&self.run.model_path(), &device.engine().exact())?;
        let network = Network::new(&model.card, &model.weights, *micro_batch);
        let val = self.context.val.as_ref().filter(|_| data.plan.train.tune_masks);
        let finish = val
            .map(|val| network.tune_beside(val, &[&self.context.train], &mut || (self.emit)(Event::Alive)))
            .transpose()?
            .unwrap_or(if model.selection.epoch == 0 { model.card.finish } else { Postprocess::default() });
        if std::mem::replace(&mut model.card.finish, finish) != finish {
            self.run.save_model(&model.card, &model.weights, model.selection)?;
        }
        let samples: Vec<_> = data.split(Split::Val).filter(|_| scores).collect();
        Ok(Summary {
            epochs: state.history.len(),
            steps: state.step,
            seconds: state.history.iter().map(|record| record.seconds).sum(),
            stopped_early: state.step < self.context.last_step,
            best_epoch: model.selection.epoch,
            val: samples
                .first()
                .map(|_| Predictor::plain(&model, *micro_batch).score(data, &samples, progress))
                .transpose()?,
            finish,
            recoveries: Diagnostics(self.run.recoveries().into_iter().map(|recovery| recovery.diagnostic).collect()),
            concern: watch::concern(&state, &data.plan),
        })
    }
}

pub(crate) fn interrupted(message: &str) -> Diagnostics {
    Diagnostic::error(Code::Interrupted, message)
        .help("to go on, run the command again with `--resume`, and without `--overwrite`")
        .into()
}
