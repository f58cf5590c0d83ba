//! The steps of one epoch: replayed from a recording where the device can, and plain otherwise.

use super::{Event, Outcome, Training};
use crate::diagnostic::{Diagnostic, Result, Severity};
use crate::run::State;
use std::time::Instant;

/// So many failed steps in one epoch are divergence, not bad luck.
const MOST_FAILURES: usize = 3;
/// Recording costs about two steps.
#[cfg(feature = "gpu")]
const FEWEST_TO_RECORD: usize = 8;

impl State {
    /// `clock` is when the step before ended.
    fn count(&mut self, outcome: Outcome, clock: &mut Instant) {
        self.step += 1;
        self.so_far.seconds += std::mem::replace(clock, Instant::now()).elapsed().as_secs_f64();
        match outcome {
            Outcome::Learnt { loss } => {
                self.first_loss.get_or_insert(loss.into());
                self.so_far.loss_sum += f64::from(loss);
                self.so_far.learnt += 1;
            }
            Outcome::NothingToLearn => self.so_far.ignored += 1,
            Outcome::NotFinite => self.so_far.failed += 1,
        }
    }

    fn next_step(&self, epoch: usize, files: Vec<String>) -> Event {
        Event::Step { epoch, step: self.step + 1, loss: self.so_far.loss(), files }
    }
}

impl Training<'_> {
    /// To the end of the epoch, or of the run.
    pub(super) fn steps(&mut self) -> Result<()> {
        let end = self.context.last_step.min(self.context.epoch_after(self.state.step) * self.context.steps_an_epoch);
        #[cfg(feature = "gpu")]
        while self.records && self.state.step + FEWEST_TO_RECORD <= end {
            self.save_if_due()?;
            let before = self.state.step;
            // The average begins with a plain step.
            if self.context.data.plan.train.average.is_none() || self.trainer.ema.is_some() {
                self.replayed_steps(end)?;
            }
            if self.state.step == before {
                self.plain_steps(before + 1)?;
            }
        }
        self.plain_steps(end.max(self.state.step))
    }

    fn plain_steps(&mut self, end: usize) -> Result<()> {
        let context = self.context;
        let mut clock = Instant::now();
        context.batches(self.state.step, end).run(|batches| {
            let mut batches = batches.map(|batch| context.send(batch)).peekable();
            while let Some(batch) = batches.next() {
                self.save_if_due()?;
                let step = self.state.step;
                let (files, parts) = batch?;
                (self.emit)(self.state.next_step(context.epoch_after(step), files));
                let gradients = self.trainer.forward_backward(parts)?;
                // Sends the next batch while the device works on this one.
                batches.peek();
                let outcome = self.trainer.optimizer_step(gradients, context.settings(step, self.state.rollbacks))?;
                self.state.count(outcome, &mut clock);
                match (outcome, context.data.plan.train.average) {
                    (Outcome::Learnt { .. }, Some(decay)) => self.trainer.update_ema(decay),
                    (Outcome::NotFinite, _) => self.explain_failure()?,
                    _ => {}
                }
            }
            Ok(())
        })
    }

    /// Until a batch doesn't fit the recording, a step fails or a checkpoint is due. The recording then gives its memory back.
    #[cfg(feature = "gpu")]
    fn replayed_steps(&mut self, end: usize) -> Result<()> {
        use super::recording::Recording;
        use std::collections::VecDeque;
        use std::sync::atomic::Ordering;

        let Self { context, stop, emit, trainer, state, last_saved, records, .. } = self;
        let epoch = context.epoch_after(state.step);
        let mut clock = Instant::now();
        let has_failed = context.batches(state.step, end).run(|batches| -> Result<bool> {
            let mut batches = batches.map(|batch| context.prepare(batch)).peekable();
            let Some(Ok((_, example))) = batches.peek() else { return Ok(false) };
            let Some(mut recording) =
                Recording::new(context.device.engine(), trainer, example, context.data.plan.train.average)
            else {
                *records = false;
                return Ok(false);
            };
            let mut files = VecDeque::new();
            loop {
                // One step ahead, so that the card never waits for the host.
                while recording.pending() < 2
                    && !stop.load(Ordering::Relaxed)
                    && !context.is_checkpoint_due(*last_saved)
                {
                    let fitting = batches.next_if(|batch| batch.as_ref().is_ok_and(|(_, parts)| recording.fits(parts)));
                    let Some(Ok((own, parts))) = fitting else { break };
                    recording.send(&parts, context.settings(state.step + recording.pending(), state.rollbacks))?;
                    files.push_back(own);
                }
                if let Some(files) = files.pop_front() {
                    emit(state.next_step(epoch, files));
                }
                let Some(outcome) = recording.outcome()? else { return Ok(false) };
                state.count(outcome, &mut clock);
                if outcome == Outcome::NotFinite {
                    return Ok(true);
                }
            }
        })?;
        if has_failed { self.explain_failure() } else { Ok(()) }
    }

    /// Of the last step.
    fn explain_failure(&mut self) -> Result<()> {
        let finding = self.context.diagnose(&self.trainer, self.state.step - 1)?;
        if self.state.so_far.failed >= MOST_FAILURES.min(self.context.steps_an_epoch) {
            return Err(Diagnostic { severity: Severity::Error, ..finding }.into());
        }
        self.recovered(finding)
    }
}
