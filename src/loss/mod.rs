//! Losses: the [`Criterion`] trait, and Surefoot's own [`Loss`].

mod fused;
mod parts;

pub use fused::Loss;
pub(crate) use parts::SplitBatch;

use crate::config::{Head, HeadKind, Size};
use crate::data::CheckedDataset;
use crate::diagnostic::Result;
use crate::model::{Labels, Level, Logits, Registry};
use crate::nn::Engine;
use burn::tensor::Tensor;
use std::sync::Arc;

/// What training minimises. [`Registry::with_loss`] gives one a name for `loss.name`.
pub trait Criterion<H = Head>: Send + Sync {
    /// One number for the batch. Pixels labelled [`crate::data::IGNORE`] must count for nothing.
    fn loss(&self, engine: &Engine, logits: Logits<H>, labels: &Labels<H>) -> Tensor<1>;

    /// Surefoot's own loss can be put together from a batch's parts. Any other is averaged over them.
    #[doc(hidden)]
    fn as_builtin(&self) -> Option<&Loss<H>> {
        None
    }
}

impl<H> Criterion<H> for Arc<dyn Criterion<H>> {
    fn loss(&self, engine: &Engine, logits: Logits<H>, labels: &Labels<H>) -> Tensor<1> {
        self.as_ref().loss(engine, logits, labels)
    }

    fn as_builtin(&self) -> Option<&Loss<H>> {
        self.as_ref().as_builtin()
    }
}

/// The one that a plan and its data call for.
pub(crate) fn planned(data: &CheckedDataset) -> Result<Arc<dyn Criterion>> {
    let spec = data.reading();
    match data.plan.loss_name() {
        Some(name) => Registry::loss(name, spec.head),
        None => {
            let loss =
                Loss::planned(spec.head, &spec.loss).expect("the data check compared the class weights with the head");
            // Each plane is a sample of the batch, and many are empty.
            Ok(Arc::new(if data.plan.recipe().pools_dice || data.plan.volumes().is_some() {
                loss.pooled()
            } else {
                loss
            }))
        }
    }
}

/// `share` of the weighted mean of the levels' losses. A level with a step of n pixels weighs 1/n. `size` is the labels'.
/// `of_level` gets each level's step.
pub(crate) fn of_levels<H: HeadKind>(
    levels: Vec<Level<H>>,
    labels: &Labels<H>,
    size: Size,
    share: f32,
    mut of_level: impl FnMut(usize, Logits<H>, &Labels<H>) -> Tensor<1>,
) -> Tensor<1> {
    let total: f32 = levels.iter().map(|level| (level.step as f32).recip()).sum();
    let losses = levels.into_iter().rev().map(|Level { step, logits }| {
        let loss = of_level(step, logits, &labels.coarser(size, step));
        let weight = share / (total * step as f32);
        if weight == 1.0 { loss } else { loss * weight }
    });
    losses.reduce(|all, next| all + next).expect("the finest level has a head")
}
