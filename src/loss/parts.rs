//! The whole batch's loss and gradient, from parts that go through the device one after another.

use super::Loss;
use crate::backend::{Engine, Objective};
use crate::config::{HeadKind, Size};
use crate::diagnostic::Result;
use crate::model::{Labels, Level, Logits};
use crate::nn::download;
use burn::tensor::Tensor;
use std::collections::HashMap;

/// Levels are known by their step.
pub(crate) struct SplitBatch<'a, H> {
    loss: &'a Loss<H>,
    /// Of each part.
    labels: Vec<Labels<H>>,
    size: Size,
    /// For each level, each part's pixels of each class.
    counts: HashMap<usize, Vec<Vec<f32>>>,
    /// For each level, each part's sums over its pixels. Only a pooled Dice term needs them.
    sums: HashMap<usize, Vec<Vec<f32>>>,
}

/// The rows of `width` values, added up.
fn sum_of_rows<'a>(rows: impl IntoIterator<Item = &'a [f32]>, width: usize) -> Vec<f32> {
    let mut totals = vec![0.0; width];
    for row in rows {
        for (total, &value) in totals.iter_mut().zip(row) {
            *total += f64::from(value);
        }
    }
    totals.into_iter().map(|total| total as f32).collect()
}

fn sum_of_others(of_parts: &[Vec<f32>], own: usize) -> Vec<f32> {
    let others = of_parts.iter().enumerate().filter(|(part, _)| *part != own);
    sum_of_rows(others.map(|(_, row)| &row[..]), of_parts[own].len())
}

impl<'a, H: HeadKind> SplitBatch<'a, H> {
    pub fn new(loss: &'a Loss<H>, labels: Vec<Labels<H>>, size: Size) -> Self {
        Self { loss, labels, size, counts: HashMap::new(), sums: HashMap::new() }
    }

    /// If so, each part must first be given to [`Self::measure`], and its loss is then the whole batch's. Otherwise the
    /// parts' losses add up to that. Their gradients always add up.
    pub fn is_pooled(&self) -> bool {
        self.loss.pools_images()
    }

    /// For the parts in their order.
    pub fn measure(&mut self, engine: &Engine, part: usize, levels: Vec<Level<H>>) -> Result<()> {
        for Level { step, logits } in levels {
            let labels = self.labels[part].coarser(self.size, step);
            let objective = self.loss.objective(labels.counts());
            let sums = engine.loss_sums(logits.into_planes().without_autodiff(), labels.values(), objective);
            let width = sums.dims()[1] * labels.head().planes();
            self.sums.entry(step).or_default().push(sum_of_rows(download(sums)?.chunks(width), width));
        }
        Ok(())
    }

    pub fn loss_of(&mut self, engine: &Engine, part: usize, levels: Vec<Level<H>>) -> Tensor<1> {
        let labels = self.labels[part].clone();
        let pixels: usize = self.labels.iter().map(|labels| labels.values().len()).sum();
        let share = if self.is_pooled() { 1.0 } else { labels.values().len() as f32 / pixels as f32 };
        super::of_levels(levels, &labels, self.size, share, |step, logits: Logits<H>, labels| {
            // The other parts stand in the batch as one more image, through which no gradient flows.
            let counts = [labels.counts(), &sum_of_others(self.counts_at(step), part)].concat();
            let whole = self.loss.objective(&counts);
            let other_sums = self.sums.get(&step).map(|sums| sum_of_others(sums, part));
            let objective = match &other_sums {
                Some(other_sums) => Objective { other_sums: Some(other_sums), ..whole },
                None => Objective { counts: labels.counts(), entropy_share: whole.entropy_share / share, ..whole },
            };
            engine.fused_loss(logits.into_planes(), labels.values(), objective)
        })
    }

    fn counts_at(&mut self, step: usize) -> &[Vec<f32>] {
        let of_part = |labels: &Labels<H>| {
            let classes = labels.head().planes() * labels.head().classes_a_plane();
            sum_of_rows(labels.coarser(self.size, step).counts().chunks(classes), classes)
        };
        self.counts.entry(step).or_insert_with(|| self.labels.iter().map(of_part).collect())
    }
}
