//! The settings for overlapping labels, rare objects and a time budget.

use crate::config::read::{self, Reader};
use crate::config::{Task, setting};
use std::ops::Bound::Excluded;

/// What becomes of a pixel that several classes claim.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub enum Overlaps {
    /// The layout's own order decides.
    #[default]
    Topmost,
    /// The first of these classes that claims it.
    Precedence(Vec<String>),
    Kept,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recipe {
    pub overlaps: Overlaps,
    /// Images with an object are repeated until they are this share of an epoch.
    pub oversample: Option<f64>,
    /// A binary head's Dice term is one fraction for the whole batch.
    pub pools_dice: bool,
    /// The head's bias starts at each class's share of the training pixels.
    pub starts_at_prior: bool,
    pub minutes: Option<f64>,
    /// The length of the schedule, in place of whole epochs.
    pub steps: Option<usize>,
}

impl Recipe {
    pub(super) fn read(reader: &mut Reader, task: Option<Task>) -> Self {
        let precedence = reader.get("data.precedence", "a list of class names", |value| read::each(value, read::text));
        Self {
            overlaps: match precedence {
                _ if task == Some(Task::Multilabel) => Overlaps::Kept,
                Some(names) => Overlaps::Precedence(names),
                None => Overlaps::Topmost,
            },
            oversample: reader.real("data.oversample", 0.0..1.0),
            pools_dice: reader.flag("loss.pool_dice").unwrap_or(false),
            starts_at_prior: reader.flag("model.start_at_prior").unwrap_or(false),
            minutes: reader.real("train.minutes", (Excluded(0.0), Excluded(1e6))),
            steps: reader.whole("train.steps", 1..=1_000_000_000),
        }
    }

    /// In the order in which they must follow `train.epochs`, which would replace them.
    pub fn budget_settings(&self) -> impl Iterator<Item = String> + use<> {
        let minutes = self.minutes.map(|minutes| setting("train.minutes", minutes));
        minutes.into_iter().chain(self.steps.map(|steps| format!("train.steps = {steps}")))
    }
}
