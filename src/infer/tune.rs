//! Choosing the threshold and the tidying that score best on validation data.

use super::Network;
use super::predictor::{finished, label};
use crate::data::SampleCache;
use crate::diagnostic::Result;
use crate::metrics::{self, Scores};
use crate::run::Postprocess;

/// Validation images. With fewer, a choice would follow chance.
pub const FEWEST_TO_TUNE: usize = 10;
/// What a change must add to the score.
const LEAST_GAIN: f64 = 0.001;
/// The nearest to one half first.
const THRESHOLDS: [f64; 6] = [0.4, 0.6, 0.3, 0.7, 0.2, 0.8];

impl<'a> Network<'a> {
    /// The threshold first, then the tidying. `alive` is called after each batch.
    pub fn tune(&'a self, val: &SampleCache, alive: &mut dyn FnMut()) -> Result<Postprocess> {
        let mut best = Postprocess::default();
        if val.names().len() < FEWEST_TO_TUNE {
            return Ok(best);
        } else if self.card.labels.classes.len() == 2 {
            let thresholds = THRESHOLDS.map(|threshold| Postprocess { threshold: Some(threshold), ..best });
            best = self.best_of(best, &thresholds, val, alive)?;
        }
        let tidied = [[true, false], [false, true], [true, true]].map(|[largest, fill_holes]| Postprocess {
            largest,
            fill_holes,
            ..best
        });
        self.best_of(best, &tidied, val, alive)
    }

    fn best_of(
        &'a self,
        plain: Postprocess,
        others: &[Postprocess],
        val: &SampleCache,
        alive: &mut dyn FnMut(),
    ) -> Result<Postprocess> {
        let (classes, samples) = (&self.card.labels.classes, Vec::from_iter(0..val.names().len()));
        let candidates = [&[plain], others].concat();
        let counts = self.each_stored(val, &samples, alive, |sample, prediction| {
            let (size, mut masks) = (prediction.size, vec![Vec::new(); candidates.len()]);
            prediction.labels_with(|row| {
                masks
                    .iter_mut()
                    .zip(&candidates)
                    .for_each(|(mask, finish)| label(row, self.outputs(), finish.threshold, mask));
                Ok(())
            })?;
            let count =
                |(mask, &finish)| metrics::count(&finished(mask, size, finish), val.labels(sample), classes.len());
            Ok(Vec::from_iter(masks.into_iter().zip(&candidates).map(count)))
        })?;
        let scored = candidates.into_iter().enumerate().map(|(nth, finish)| {
            let counts = Vec::from_iter(counts.iter().map(|image| image[nth].clone()));
            (finish, Scores::new(&counts, classes.iter().map(|class| class.name.as_str())).headline().1.unwrap_or(0.0))
        });
        Ok(scored
            .reduce(|best, next| if next.1 > best.1 + LEAST_GAIN { next } else { best })
            .map_or(plain, |best| best.0))
    }
}
