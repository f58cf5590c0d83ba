//! Cross-entropy, plain or focal, alone or with Dice or Tversky. It is computed from logits, so it needs no clamp, and a
//! confidently wrong pixel keeps its whole gradient. A NaN in the logits comes out as a NaN.

use super::Criterion;
use crate::backend::{Engine, Objective, portable};
use crate::config::{Binary, Head, HeadKind, LossPlan, Multiclass, Multilabel, Task};
use crate::model::{Labels, Logits, Probabilities};
use burn::tensor::Tensor;

/// Added above and below Dice's fraction, so that an empty mask with an empty prediction scores 1.
const SMOOTHING: f32 = 1.0;

/// A loss for one kind of head. There is no way to make one that doesn't fit its head.
#[derive(Clone, Debug)]
pub struct Loss<H> {
    head: H,
    dice: bool,
    pools_dice: bool,
    class_weights: Vec<f32>,
    focal: f32,
    tversky_beta: f32,
}

impl Loss<Binary> {
    pub fn bce(head: Binary) -> Self {
        Self::plain(head)
    }
}

impl Loss<Multiclass> {
    pub fn cross_entropy(head: Multiclass) -> Self {
        Self::plain(head)
    }
}

impl Loss<Multilabel> {
    /// The mean over the labels. Each has a Dice term of its own, over the batch.
    pub fn bce_by_label(head: Multilabel) -> Self {
        Self::plain(head)
    }
}

impl Loss<Head> {
    /// BCE or cross-entropy, whichever fits the head. `None` if the class weights don't.
    pub fn planned(head: Head, plan: &LossPlan) -> Option<Self> {
        let loss =
            Self { dice: plan.dice, focal: plan.focal as f32, tversky_beta: plan.tversky as f32, ..Self::plain(head) };
        match &plan.class_weights {
            Some(weights) => loss.with_class_weights(weights.iter().map(|&weight| weight as f32).collect()),
            None => Some(loss),
        }
    }
}

impl<H: HeadKind> Loss<H> {
    fn plain(head: H) -> Self {
        Self {
            head,
            dice: false,
            pools_dice: false,
            class_weights: vec![1.0; head.classes_a_plane()],
            focal: 0.0,
            tversky_beta: 0.5,
        }
    }

    /// Adds 1 − Dice: of the foreground, image by image, for a binary head; else of every class, over the batch. With
    /// group norm, each image is a batch of its own.
    pub fn with_dice(self) -> Self {
        Self { dice: true, ..self }
    }

    /// Any Dice term of a binary head becomes one fraction for the whole batch, so that empty images don't reward finding
    /// nothing.
    pub fn pooled(self) -> Self {
        Self { pools_dice: true, ..self }
    }

    /// Makes the cross-entropy a weighted mean. `None` unless each class, the background too, has a weight of 0 or more.
    pub fn with_class_weights(self, class_weights: Vec<f32>) -> Option<Self> {
        let is_valid = class_weights.len() == self.head.classes_a_plane()
            && class_weights.iter().all(|weight| (0.0..f32::INFINITY).contains(weight));
        is_valid.then_some(Self { class_weights, ..self })
    }

    /// # Panics
    /// If the logits and the labels differ in size or in their number of classes.
    pub fn of(&self, engine: &Engine, logits: Logits<H>, labels: &Labels<H>) -> Tensor<1> {
        assert_eq!(logits.head().outputs(), self.head.outputs());
        let logits = logits.into_planes();
        self.assert_fits(logits.dims(), labels);
        engine.fused_loss(logits, labels.values(), self.objective(labels.counts()))
    }

    /// For a model that ends in a sigmoid or a softmax. Logits are better: they keep their precision near 0 and 1.
    ///
    /// # Panics
    /// As [`Self::of`].
    pub fn of_probabilities(&self, engine: &Engine, probabilities: &Probabilities<H>, labels: &Labels<H>) -> Tensor<1> {
        let logarithms = probabilities.logarithms();
        let shape @ [batch, height, width, classes] = logarithms.dims();
        self.assert_fits(shape, labels);
        let logarithms = logarithms.permute([0, 3, 1, 2]).reshape([batch, classes, height * width]);
        let objective = self.objective(labels.counts());
        let sums = portable::sums_of_logarithms(engine, logarithms, labels.values(), objective);
        portable::loss(engine, sums, self.head.outputs() / self.head.planes(), objective)
    }

    fn assert_fits(&self, [batch, height, width, _]: [usize; 4], labels: &Labels<H>) {
        assert_eq!(labels.values().len(), batch * height * width);
        assert_eq!(labels.counts().len(), batch * self.head.classes_a_plane());
    }

    /// Whether the Dice term is one fraction for the whole batch, and not a mean over its images.
    pub(super) fn pools_images(&self) -> bool {
        self.dice && (self.pools_dice || self.head.task() != Task::Binary)
    }

    /// `counts` is `[batch, classes]`.
    pub(crate) fn objective<'a>(&'a self, counts: &'a [f32]) -> Objective<'a> {
        let weight: f32 =
            counts.iter().zip(self.class_weights.iter().cycle()).map(|(count, weight)| count * weight).sum();
        Objective {
            class_weights: &self.class_weights,
            counts,
            // With nothing to score, the sum is 0 and stays 0.
            entropy_share: if weight > 0.0 { weight.recip() } else { 1.0 },
            smoothing: self.dice.then_some(SMOOTHING),
            tversky_beta: self.tversky_beta,
            focal: self.focal,
            dice_groups: self.pools_images().then(|| self.head.planes()),
            other_sums: None,
        }
    }
}

impl<H: HeadKind> Criterion<H> for Loss<H> {
    fn loss(&self, engine: &Engine, logits: Logits<H>, labels: &Labels<H>) -> Tensor<1> {
        self.of(engine, logits, labels)
    }

    fn as_builtin(&self) -> Option<&Self> {
        Some(self)
    }
}
