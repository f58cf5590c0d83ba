//! From one image's logits to its labels.

use super::network::Rows;
use super::tidy;
use crate::config::{Head, HeadKind, Size, Task};
use crate::data::{Grid, IGNORE};
use crate::diagnostic::Result;
use crate::model::activate;
use crate::run::Postprocess;

/// One image's logits, not yet all computed.
pub struct Prediction<'a> {
    /// A volume's planes lie one below the other.
    pub size: Size,
    pub(super) grid: Option<Grid>,
    pub(super) head: Head,
    /// Of each model.
    pub(super) rows: Vec<Rows<'a>>,
    pub(super) finish: Postprocess,
}

impl<'a> Prediction<'a> {
    pub(super) fn plain(rows: Rows<'a>, size: Size, grid: Option<Grid>, head: Head) -> Self {
        Self { size, grid, head, rows: vec![rows], finish: Postprocess::default() }
    }

    /// As the head's planes.
    pub fn labels(self) -> Result<Vec<u8>> {
        self.labels_with(|_| Ok(()))
    }

    /// With the mean cross-entropy of the pixels that have a class.
    pub(crate) fn labels_and_loss(self, truth: &[u8]) -> Result<(Vec<u8>, f64)> {
        let head = self.head;
        let pixels = self.size.pixels();
        let mut sum = 0.0;
        let mut counted = 0_usize;
        let mut nth = 0;
        let labels = self.labels_with(|row| {
            activate(head, row);
            for probabilities in row.chunks_exact(head.outputs() / head.planes()) {
                let label = truth[nth % head.planes() * pixels + nth / head.planes()];
                nth += 1;
                let own = match *probabilities {
                    _ if label == IGNORE => continue,
                    [foreground] => [1.0 - foreground, foreground][usize::from(label)],
                    _ => probabilities[usize::from(label)],
                };
                sum -= f64::from(own.ln());
                counted += 1;
            }
            Ok(())
        })?;
        Ok((labels, sum / counted.max(1) as f64))
    }

    /// `each_row` sees each row's logits, `[width, outputs]`, which are the mean of the models'.
    pub fn labels_with(mut self, mut each_row: impl FnMut(&mut [f32]) -> Result<()>) -> Result<Vec<u8>> {
        let Self { size, grid, head, finish, .. } = self;
        let mut labels = Vec::with_capacity(size.pixels());
        let mut row = vec![0.0; size.width * head.outputs()];
        for _ in 0..size.height {
            row.fill(0.0);
            self.rows.iter_mut().try_for_each(|rows| rows.add_next(&mut row, size))?;
            let share = (self.rows.len() as f32).recip();
            for logit in &mut row {
                *logit *= share;
            }
            label(&row, head, finish.threshold, &mut labels);
            each_row(&mut row)?;
        }
        Ok(finished(labels, size, grid, finish))
    }
}

/// Adds each pixel's class to `labels`, or a 0 or 1 for each label that may overlap.
pub(super) fn label(logits: &[f32], head: Head, threshold: Option<f64>, labels: &mut Vec<u8>) {
    let bar = threshold.map_or(0.0, |threshold| (threshold / (1.0 - threshold)).ln() as f32);
    let outputs = head.outputs();
    match outputs {
        _ if head.task() != Task::Multiclass => labels.extend(logits.iter().map(|&logit| u8::from(logit > bar))),
        2 => labels.extend(logits.as_chunks().0.iter().map(|[background, object]| u8::from(object - background > bar))),
        _ => labels.extend(logits.chunks_exact(outputs).map(|logits| {
            (0..outputs).fold(0, |best, next| if logits[next] > logits[best] { next } else { best }) as u8
        })),
    }
}

/// From what [`label`] gave to the head's planes.
pub(super) fn finished(mut labels: Vec<u8>, size: Size, grid: Option<Grid>, finish: Postprocess) -> Vec<u8> {
    let planes = labels.len() / size.pixels();
    if planes > 1 {
        labels = (0..planes).flat_map(|plane| labels[plane..].iter().step_by(planes)).copied().collect();
    }
    tidy::apply(&mut labels, size, grid, finish);
    labels
}
