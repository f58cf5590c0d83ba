//! Cross-entropy, plain or focal, alone or with Dice or Tversky. It is computed from logits, so it needs no clamp, and a
//! confidently wrong pixel keeps its whole gradient. A NaN in the logits comes out as a NaN.

use crate::config::{Binary, Head, HeadKind, LossPlan, Multiclass, Size};
use crate::model::{Labels, Logits};
use crate::ops::{Engine, Objective};
use burn::tensor::Tensor;

/// Added above and below Dice's fraction, so that an empty mask with an empty prediction scores 1.
const SMOOTHING: f32 = 1.0;

/// A loss for one kind of head. There is no way to make one that doesn't fit its head.
#[derive(Clone, Debug)]
pub struct Loss<H> {
    head: H,
    dice: bool,
    class_weights: Vec<f32>,
    focal: f32,
    misses: f32,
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

impl Loss<Head> {
    /// BCE or cross-entropy, whichever fits the head. `None` if the class weights don't.
    pub fn planned(head: Head, plan: &LossPlan) -> Option<Self> {
        let loss = Self { dice: plan.dice, focal: plan.focal as f32, misses: plan.tversky as f32, ..Self::plain(head) };
        match &plan.class_weights {
            Some(weights) => loss.with_class_weights(weights.iter().map(|&weight| weight as f32).collect()),
            None => Some(loss),
        }
    }
}

impl<H: HeadKind> Loss<H> {
    fn plain(head: H) -> Self {
        Self { head, dice: false, class_weights: vec![1.0; head.classes()], focal: 0.0, misses: 0.5 }
    }

    /// Adds 1 − Dice: of the foreground, image by image, for a binary head; else of every class, over the batch. With
    /// group norm, each image is a batch of its own.
    pub fn with_dice(self) -> Self {
        Self { dice: true, ..self }
    }

    /// Makes the cross-entropy a weighted mean. `None` unless each class, the background too, has a weight of 0 or more.
    pub fn with_class_weights(self, class_weights: Vec<f32>) -> Option<Self> {
        let is_valid = class_weights.len() == self.head.classes()
            && class_weights.iter().all(|weight| (0.0..f32::INFINITY).contains(weight));
        is_valid.then_some(Self { class_weights, ..self })
    }

    /// `share` of the weighted mean of the levels' losses. A level with a step of n pixels weighs 1/n. `size` is the labels'.
    pub(crate) fn of_levels(
        &self,
        engine: &Engine,
        levels: Vec<(usize, Logits<H>)>,
        labels: &Labels<H>,
        size: Size,
        share: f32,
    ) -> Tensor<1> {
        let total: f32 = levels.iter().map(|&(step, _)| (step as f32).recip()).sum();
        let losses = levels.into_iter().map(|(step, logits)| {
            let coarser = (step > 1).then(|| labels.coarser(size, step));
            self.of(engine, logits, coarser.as_ref().unwrap_or(labels)) * (share / (total * step as f32))
        });
        losses.reduce(|all, next| all + next).expect("the finest level has a head")
    }

    /// # Panics
    /// If the logits and the labels differ in size or in their number of classes.
    pub fn of(&self, engine: &Engine, logits: Logits<H>, labels: &Labels<H>) -> Tensor<1> {
        let (logits, classes) = (logits.into_tensor(), self.head.classes());
        let [batch, height, width, outputs] = logits.dims();
        assert_eq!((labels.values().len(), labels.counts().len()), (batch * height * width, batch * classes));
        assert_eq!(outputs, self.head.outputs());

        let (class_weights, counts) = (&self.class_weights, labels.counts());
        let weight: f32 = counts.iter().zip(class_weights.iter().cycle()).map(|(count, weight)| count * weight).sum();
        // With nothing to score, the sum is 0 and stays 0.
        let entropy_share = if weight > 0.0 { weight.recip() } else { 1.0 };
        engine.loss(
            logits,
            labels.values(),
            Objective {
                class_weights,
                counts,
                entropy_share,
                smoothing: self.dice.then_some(SMOOTHING),
                misses: self.misses,
                focal: self.focal,
            },
        )
    }
}
