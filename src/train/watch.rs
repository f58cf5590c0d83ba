//! Noticing a run that is finite, but learns nothing.

use super::context::TrainContext;
use crate::config::{Plan, setting};
use crate::diagnostic::{Code, Diagnostic};
use crate::run::{EpochRecord, State};

/// Before this, no run has had a fair chance.
const FIRST_EPOCHS: usize = 3;
const FIRST_STEPS: usize = 30;

/// Whether an epoch that follows `state`'s history is a sound place to come back to.
pub fn is_healthy(epoch: &EpochRecord, state: &State) -> bool {
    let lowest =
        state.history.iter().filter_map(|record| record.loss).chain(state.first_loss).fold(f64::INFINITY, f64::min);
    epoch.failed_batches == 0 && epoch.loss.is_some_and(|loss| loss <= 2.0 * lowest + 0.1)
}

/// What is wrong as of the last epoch, if anything.
pub fn concern(state: &State, plan: &Plan) -> Option<Diagnostic> {
    let last = state.history.last()?;
    let first = state.first_loss?;
    let recent = state.history.iter().rev().take(FIRST_EPOCHS);
    let has_had_time = state.history.len() >= FIRST_EPOCHS && state.step >= FIRST_STEPS;
    let rate = super::schedule::peak(&plan.train, state.rollbacks);
    let best = state.history.iter().filter_map(|record| record.val.as_ref()?.headline().1).fold(0.0, f64::max);
    let only_class = |record: &EpochRecord| record.val.as_ref().and_then(|scores| scores.only_prediction);
    let message = match (last.loss?, only_class(last)) {
        (loss, _) if loss > 2.0 * first + 0.1 => format!("the loss has risen from {first:.3} to {loss:.3}"),
        (_, Some(class)) if has_had_time && recent.clone().all(|record| only_class(record).is_some()) => {
            format!("the last epochs predict class {class} for every validation pixel")
        }
        (loss, _) if has_had_time && recent.filter_map(|record| record.loss).all(|loss| loss > 0.98 * first) => {
            format!("the loss isn't falling: it began at {first:.3}, and is {loss:.3}")
        }
        _ if rate >= 1.0 && best < 0.5 => "no epoch has reached a useful score".into(),
        _ => return None,
    };
    Some(with_likely_cause(Diagnostic::warning(Code::NotLearning, message), state, plan))
}

/// At the last validation within the first fifth of the run, if that finds one class everywhere.
pub fn early_concern(state: &State, context: &TrainContext) -> Option<Diagnostic> {
    let class = state.history.last()?.val.as_ref()?.only_prediction?;
    let is_due = 5 * (state.step + context.steps_an_epoch) > context.last_step && state.step >= FIRST_STEPS / 3;
    let what = if class == 0 { "nothing".into() } else { format!("class {class} everywhere") };
    let message =
        format!("after {} of {} steps, the model predicts {what} on validation", state.step, context.last_step);
    is_due.then(|| with_likely_cause(Diagnostic::warning(Code::NotLearning, message), state, &context.data.plan))
}

fn with_likely_cause(warning: Diagnostic, state: &State, plan: &Plan) -> Diagnostic {
    let rate = super::schedule::peak(&plan.train, state.rollbacks);
    let scores = state.history.last().and_then(|record| record.val.as_ref());
    let finds_nothing = scores.is_some_and(|scores| scores.only_prediction == Some(0));
    let for_rare_objects =
        [setting("loss.pool_dice", true), setting("data.oversample", 0.5), setting("model.start_at_prior", true)];
    let usual_rate = [setting("train.learning_rate", 1e-3)];
    match rate {
        0.02.. => warning.fix(format!("a learning rate of {rate} is very likely too high; set"), usual_rate),
        ..2e-5 => warning.fix(format!("a learning rate of {rate} is very likely too low; set"), usual_rate),
        _ if !plan.loss.dice => warning.help("rare classes drown in a plain cross-entropy: use \"bce_dice\" or \"ce_dice\" as `loss.kind`, or `loss.class_weights`"),
        _ if finds_nothing && !plan.recipe().pools_dice => warning
            .note("if objects are rare, a Dice term for each image pays the model for finding nothing")
            .fix("stop, and train anew with", for_rare_objects),
        _ => warning.help("the masks may not belong to their images: look at `surefoot check --sheet sheet.png`; if they do, train for longer"),
    }
}
