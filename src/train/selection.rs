//! The end of an epoch: scoring it, and choosing which model the run keeps.

use super::{Event, Training, watch};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::metrics::Scores;
use crate::run::{EpochRecord, EpochSoFar, ModelCard, Postprocess, RunFolder, Selection, State};
use std::time::Instant;
use surefoot_core::words::count;

/// A run that 0.1 began goes on choosing among several classes by their mIoU.
pub(super) fn score(run: &RunFolder, state: &State) -> fn(&Scores) -> Option<f64> {
    let kept = Selection::of(&run.model_path()).and_then(|kept| kept.score);
    let was_kept_by_miou =
        |scores: &Scores| scores.classes.len() > 2 && scores.pooled.iou == kept && scores.headline().1 != kept;
    if state.history.iter().filter_map(|record| record.val.as_ref()).any(was_kept_by_miou) {
        |scores| scores.pooled.iou
    } else {
        |scores| scores.headline().1
    }
}

impl Training<'_> {
    /// Whether `train.early_stop` whole epochs have passed without a higher score.
    pub(super) fn has_stalled(&self) -> bool {
        let mut highest = None;
        let mut since = 0;
        for record in &self.state.history {
            let Some(scores) = &record.val else { continue };
            let score = Some((self.score)(scores));
            if record.best && score > highest {
                (highest, since) = (score, 0);
            } else if record.step.is_multiple_of(self.context.steps_an_epoch) {
                since += 1;
            }
        }
        self.context.data.plan.train.early_stop.is_some_and(|most| since >= most)
    }

    /// It stays the run's model until an epoch beats it.
    pub(super) fn score_parent(&mut self, finish: Postprocess) -> Result<()> {
        (self.emit)(Event::Scoring);
        let weights = self.trainer.weights();
        let scored = self.context.validate(weights, usize::MAX, &mut || (self.emit)(Event::Alive))?;
        let Some((scores, _)) = scored else { return Ok(()) };
        let (name, Some(score)) = scores.headline() else { return Ok(()) };
        let card = ModelCard { finish, ..self.context.card.clone() };
        self.run.save_model(&card, weights, Selection { epoch: 0, score: Some(score) })?;
        let message = format!("the parent's {name} is {score:.4}, on {}", count(scores.images, "validation image"));
        let remark = Diagnostic::remark(Code::Parent, message).note("it stays the run's model until an epoch beats it");
        (self.emit)(Event::Notice(remark.into()));
        Ok(())
    }

    pub(super) fn replace_lost_model(&mut self) -> Result<()> {
        let path = self.run.model_path();
        let Some(last) = self.state.history.last().filter(|_| Selection::of(&path).is_none()) else { return Ok(()) };
        let score = last.val.as_ref().filter(|_| last.step == self.state.step).and_then(self.score);
        let weights = self.context.model(&self.trainer, self.state.step, &mut || ())?;
        self.run.save_model(&self.context.card, &weights, Selection { epoch: last.epoch, score })?;
        let message =
            format!("the best model was missing or damaged; the weights of step {} take its place", self.state.step);
        self.recovered(Diagnostic::warning(Code::DamagedCheckpoint, message).file(path.display()))
    }

    pub(super) fn end_epoch(&mut self) -> Result<()> {
        let context = self.context;
        let started = Instant::now();
        let step = self.state.step;
        (self.emit)(Event::Scoring);
        let model = context.model(&self.trainer, step, &mut || (self.emit)(Event::Alive))?;
        let (val, val_loss) = context.validate(&model, usize::MAX, &mut || (self.emit)(Event::Alive))?.unzip();
        let selection = Selection { epoch: context.epoch_after(step - 1), score: val.as_ref().and_then(self.score) };
        let so_far = &self.state.so_far;
        let mut record = EpochRecord {
            epoch: selection.epoch,
            step,
            loss: so_far.loss(),
            learning_rate: context.settings(step - 1, self.state.rollbacks).rate,
            ignored_batches: so_far.ignored,
            failed_batches: so_far.failed,
            val,
            best: false,
            seconds: so_far.seconds + started.elapsed().as_secs_f64(),
            device: self.state.device.clone(),
        };
        self.state.history.retain(|earlier| earlier.epoch < record.epoch);
        let is_healthy = watch::is_healthy(&record, &self.state);
        // The model file knows its own score, so that no repeated epoch can replace a better one.
        let is_better = |kept: Selection| match kept.epoch {
            0 => selection.score > kept.score,
            _ => selection.score >= kept.score && (selection.score.is_some() || is_healthy),
        };
        record.best = Selection::of(&self.run.model_path()).is_none_or(is_better);
        if record.best {
            context.check_caches()?;
            self.run.save_model(&context.card, &model, selection)?;
        }
        self.state.history.push(record.clone());
        if step.is_multiple_of(context.steps_an_epoch) {
            self.state.so_far = EpochSoFar::default();
        }
        val_loss.into_iter().try_for_each(|loss| self.run.record_val_loss(step, loss))?;
        self.save(is_healthy)?;
        self.run.write_metrics(&self.state.history)?;
        (self.emit)(Event::Epoch(record.into()));
        if let Some(concern) = watch::concern(&self.state, &context.data.plan)
            .or_else(|| watch::early_concern(&self.state, context))
            .filter(|_| !self.has_warned && step < context.last_step)
        {
            self.has_warned = true;
            (self.emit)(Event::Notice(concern.into()));
        }
        Ok(())
    }
}
