//! Predictions against the truth, at the masks' stored size.

use super::Predictor;
use crate::data::{CheckedDataset, Predictions, Progress, Sample};
use crate::diagnostic::{Diagnostics, Result};
use crate::metrics::{self, Measured, Scores};
use rayon::prelude::*;

/// In pixels or, in a volume, millimetres: how far apart two outlines may be and still agree, unless the user says.
pub const TOLERANCE: f64 = 2.0;

impl<'a> Predictor<'a> {
    /// Gives `finish` each sample's predicted and true labels, the truth read as the model's card says.
    pub fn against_truth<T: Send>(
        &'a self,
        data: &CheckedDataset,
        samples: &[&Sample],
        progress: &dyn Progress,
        finish: impl Fn(&Sample, Vec<u8>, &[u8]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        progress.start("scoring", samples.len());
        let load = |sample: &&Sample| {
            Ok((data.load_image(sample)?, sample.facts.place.volume(), sample.pair.image.to_string()))
        };
        let results = self.each_placed(samples, progress, load, |sample, prediction| {
            let truth = data.load_labels(sample, &self.card().labels, prediction.size)?;
            finish(sample, prediction.labels()?, &truth)
        });
        progress.finish();
        let mut faults = Diagnostics::default();
        let results =
            results?.into_iter().filter_map(|result| result.map_err(|fault| faults.extend(fault.0)).ok()).collect();
        faults.merged().unless_error(results)
    }

    pub fn score(&'a self, data: &CheckedDataset, samples: &[&Sample], progress: &dyn Progress) -> Result<Scores> {
        let classes = &self.card().labels.classes;
        let counts = self.against_truth(data, samples, progress, |sample, predicted, truth| {
            Ok(metrics::count_planes(&predicted, truth, sample.facts.image.size.pixels(), classes.len()))
        })?;
        Ok(Scores::new(&counts, classes.iter().map(|class| class.name.as_str())))
    }

    pub fn measure(
        &'a self,
        data: &CheckedDataset,
        samples: &[&Sample],
        tolerance: f64,
        progress: &dyn Progress,
    ) -> Result<Vec<Measured>> {
        let classes = self.card().labels.classes.len();
        self.against_truth(data, samples, progress, |sample, predicted, truth| {
            Ok(Measured::of_sample(sample, predicted, truth, classes, tolerance))
        })
    }
}

/// Masks that any program predicted.
pub fn measure_predictions(
    data: &CheckedDataset,
    predictions: &Predictions,
    tolerance: f64,
    progress: &dyn Progress,
) -> Result<Vec<Measured>> {
    let labels = &data.reading().labels;
    progress.start("scoring", predictions.samples.len());
    let measured = predictions.samples.par_iter().enumerate().map(|(nth, sample)| {
        let size = sample.facts.mask.size;
        let predicted = predictions.labels(nth)?;
        let truth = data.load_labels(sample, labels, size)?;
        progress.advance();
        Ok(Measured::of_sample(sample, predicted, &truth, labels.classes.len(), tolerance))
    });
    let measured = measured.collect();
    progress.finish();
    measured
}
