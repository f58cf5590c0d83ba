//! Choosing the threshold and the tidying that score best on validation data.

use super::prediction::{finished, label};
use super::{Network, tidy};
use crate::config::HeadKind;
use crate::data::{IGNORE, SampleCache};
use crate::diagnostic::Result;
use crate::metrics::{self, Scores};
use crate::run::Postprocess;
use rayon::prelude::*;

/// Validation images. With fewer, a choice would follow chance.
pub const FEWEST_TO_TUNE: usize = 10;
/// What a change must add to the score.
const LEAST_GAIN: f64 = 0.001;
/// The nearest to one half first.
const THRESHOLDS: [f64; 8] = [0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9];

/// Whether tidying would change any true mask by more than its specks.
fn contradicts(finish: Postprocess, store: &SampleCache) -> bool {
    (0..store.names().len()).into_par_iter().any(|sample| {
        let truth = store.truth(sample);
        let mut tidied = truth.to_vec();
        tidy::apply(&mut tidied, store.size(sample), store.grid(sample), finish);
        let changed = truth.iter().zip(tidied).filter(|&(&own, tidied)| own != tidied && own != IGNORE).count();
        100 * changed > truth.iter().filter(|&&own| own != 0 && own != IGNORE).count()
    })
}

impl<'a> Network<'a> {
    /// The threshold first, then the tidying. `alive` is called after each batch.
    pub fn tune(&'a self, val: &SampleCache, alive: &mut dyn FnMut()) -> Result<Postprocess> {
        self.tune_beside(val, &[], alive)
    }

    /// As [`Self::tune`], with no tidying that the masks of `others` contradict either.
    pub(crate) fn tune_beside(
        &'a self,
        val: &SampleCache,
        others: &[&SampleCache],
        alive: &mut dyn FnMut(),
    ) -> Result<Postprocess> {
        let mut best = Postprocess::default();
        if val.names().len() < FEWEST_TO_TUNE {
            return Ok(best);
        } else if self.card.architecture.head.classes_a_plane() == 2 {
            let thresholds = THRESHOLDS.map(|threshold| Postprocess { threshold: Some(threshold), ..best });
            best = self.best_of(best, &thresholds, val, alive)?;
        }
        let tidied = [[true, false], [false, true], [true, true]].map(|[largest, fill_holes]| Postprocess {
            largest,
            fill_holes,
            ..best
        });
        let is_sound = |&finish: &Postprocess| !others.iter().chain([&val]).any(|store| contradicts(finish, store));
        let tidied = Vec::from_iter(tidied.into_iter().filter(is_sound));
        if tidied.is_empty() { Ok(best) } else { self.best_of(best, &tidied, val, alive) }
    }

    fn best_of(
        &'a self,
        plain: Postprocess,
        others: &[Postprocess],
        val: &SampleCache,
        alive: &mut dyn FnMut(),
    ) -> Result<Postprocess> {
        let classes = &self.card.labels.classes;
        let samples = Vec::from_iter(0..val.names().len());
        let candidates = [&[plain], others].concat();
        let counts = self.each_stored(val, &samples, alive, |sample, prediction| {
            let size = prediction.size;
            let mut masks = vec![Vec::new(); candidates.len()];
            prediction.labels_with(|row| {
                for (mask, finish) in masks.iter_mut().zip(&candidates) {
                    label(row, self.card.architecture.head, finish.threshold, mask);
                }
                Ok(())
            })?;
            let truth = val.truth(sample);
            let count = |(mask, &finish)| {
                metrics::count_planes(
                    &finished(mask, size, val.grid(sample), finish),
                    &truth,
                    size.pixels(),
                    classes.len(),
                )
            };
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
