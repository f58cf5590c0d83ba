//! Scoring models or masks against one data set's truth.

use super::evaluate::{Truth, label_settings};
use super::models::{ensemble, members};
use super::{EvaluateRequest, Event, Scored, Session};
use crate::data::{Predictions, Sample, Split};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::infer::measure_predictions;
use crate::metrics::{Difference, Measured, Metric, Worse, compare, worse};
use crate::preflight::{Coverage, TestedDevice};
use crate::report::Example;
use crate::run::{Model, RunFolder, trained_folds};
use crate::supervisor::OpenEnsemble;
use crate::supervisor::worker::{Chosen, Task};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use surefoot_core::words::count;

fn changed_since_training(changes: Vec<(String, &str)>) -> Option<Diagnostic> {
    let message = format!("{} changed since the run was trained", count(changes.len(), "sample"));
    let warning = Diagnostic::warning(Code::Changed, message)
        .note("they are scored as they are now, so this score doesn't compare with the run's own")
        .help("if that isn't meant, restore them");
    (!changes.is_empty()).then(|| warning.findings(changes))
}

/// Runs that predict together, and their samples.
type Share<'a> = (Vec<PathBuf>, Vec<&'a Sample>);

/// Of a cross-validation, each fold takes the samples that it validated on, and all folds together take the rest.
fn shares<'a>(runs: &[PathBuf], samples: &[&'a Sample]) -> Result<Vec<Share<'a>>> {
    let mut shares = Vec::new();
    let mut rest = samples.to_vec();
    for fold in if let [folder] = runs { trained_folds(folder) } else { vec![] } {
        let images = fold.image_digests(Split::Val).unwrap_or_default();
        let pairs = HashSet::<_>::from_iter(fold.had_in(Split::Val, &rest)?.iter().map(|sample| sample.digest()));
        let is_own = |sample: &&Sample| images.contains(&sample.facts.image.digest) || pairs.contains(&sample.digest());
        let own;
        (own, rest) = rest.into_iter().partition(is_own);
        shares.push((vec![fold.path().into()], own));
    }
    shares.push((members(runs), rest));
    shares.retain(|(_, samples)| !samples.is_empty());
    Ok(shares)
}

pub(super) struct Scorer<'a> {
    session: &'a Session,
    request: &'a EvaluateRequest,
    truth: &'a Truth,
    pub split: Option<Split>,
    pub warnings: Diagnostics,
    /// The last that was chosen, with what it was tested for.
    device: Option<(Coverage, TestedDevice)>,
}

impl<'a> Scorer<'a> {
    pub fn new(session: &'a Session, request: &'a EvaluateRequest, truth: &'a Truth) -> Self {
        let split = request.split.or(truth.of_runs.first().map(|_| Split::Val));
        Self { session, request, truth, split, warnings: Diagnostics::default(), device: None }
    }

    pub fn samples(&mut self) -> Result<Vec<&'a Sample>> {
        let Truth { data, of_runs } = self.truth;
        let mut names = HashSet::new();
        let mut changes = Vec::new();
        for (split, run) in self.split.iter().flat_map(|&split| of_runs.iter().map(move |run| (split, run))) {
            let mut own = run.samples(split, data)?;
            own.retain(|sample| names.insert(&sample.pair.name));
            changes.extend(run.changed(split, &own)?);
        }
        self.warnings.extend(changed_since_training(changes));
        let is_wanted = |sample: &&Sample| match of_runs[..] {
            [] => self.split.is_none_or(|split| sample.pair.split == Some(split)),
            _ => names.contains(&sample.pair.name),
        };
        let samples = Vec::from_iter(data.samples.iter().filter(is_wanted));
        if samples.is_empty() {
            let error = Diagnostic::error(Code::EmptySplit, "the data has no such split");
            return Err(error.help("leave out `--split` to score all of it").into());
        }
        if self.split == Some(Split::Test) && data.test_is_validation() {
            self.split = Some(Split::Val);
            self.warnings.extend(data.diagnostics.with_code(Code::TestIsValidation).cloned());
        }
        if of_runs.is_empty() {
            let about_reading =
                [Code::Orientation, Code::SoftMasks, Code::LeftOut, Code::NoDataValue, Code::Misfit, Code::Shapes];
            self.warnings
                .extend(data.diagnostics.0.iter().filter(|found| about_reading.contains(&found.code)).cloned());
        }
        Ok(samples)
    }

    pub fn measure(&mut self, scored: &Scored, samples: &[&Sample]) -> Result<Vec<Measured>> {
        match scored {
            Scored::Models(runs) => self.measure_models(runs, samples),
            Scored::Masks(folder) => self.measure_masks(folder, samples),
        }
    }

    fn measure_models(&mut self, runs: &[PathBuf], samples: &[&Sample]) -> Result<Vec<Measured>> {
        let mut measured = Vec::new();
        for (runs, samples) in shares(runs, samples)? {
            let models = ensemble(&runs, self.request.options).open()?;
            // Asking for a run's own training split is no mistake. Other data's may hold anything.
            if self.split != Some(Split::Train) || self.truth.of_runs.is_empty() {
                self.warn_of_training_images(&runs, &models, &samples)?;
            }
            let tolerance = self.request.tolerance;
            measured.extend(self.ask(&models, &samples, |chosen| Task::Measure { chosen, tolerance })?);
        }
        Ok(measured)
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        models: &OpenEnsemble,
        samples: &[&Sample],
        task: impl Fn(Chosen) -> Task,
    ) -> Result<Vec<T>> {
        let needed = Coverage::of(&models.specs);
        let (_, device) = match self.device.take().filter(|(tested, _)| *tested == needed) {
            Some(chosen) => self.device.insert(chosen),
            None => self.device.insert((needed, self.session.choose_device(needed)?)),
        };
        let data = &self.truth.data;
        let has_same_classes = models.cards[0].labels.classes.len() == data.reading().labels.classes.len();
        let is_relabelled = !label_settings(&self.request.config).is_empty() && has_same_classes;
        self.session.supervisor().use_models(device, models, task(Chosen::new(data, samples, is_relabelled)))
    }

    fn warn_of_training_images(&mut self, runs: &[PathBuf], models: &OpenEnsemble, samples: &[&Sample]) -> Result<()> {
        for (run, spec) in runs.iter().zip(&models.specs) {
            let seen = match (spec.provenance(), RunFolder::open(run)) {
                (Some(provenance), _) => samples.iter().copied().filter(|sample| provenance.has(sample)).collect(),
                (None, Ok(run)) => run.trained_on(samples)?,
                (None, Err(_)) => vec![],
            };
            if !seen.is_empty() {
                let message = format!(
                    "{} was trained on {} of these images, which flatters its score",
                    run.display(),
                    seen.len()
                );
                let warning =
                    Diagnostic::warning(Code::Copies, message).files(seen.iter().map(|sample| &sample.pair.image));
                self.warnings.push(warning.help("score only images that neither it nor a parent was trained on"));
            }
        }
        Ok(())
    }

    pub fn draw(&mut self, scored: &Scored, samples: &[&Sample]) -> Result<Vec<Example>> {
        let data = &self.truth.data;
        match scored {
            Scored::Models(runs) => {
                let draw = |(runs, samples): Share| {
                    self.ask(&ensemble(&runs, self.request.options).open()?, &samples, Task::Draw)
                };
                Ok(shares(runs, samples)?
                    .into_iter()
                    .map(draw)
                    .collect::<Result<Vec<_>>>()?
                    .into_iter()
                    .flatten()
                    .collect())
            }
            Scored::Masks(folder) => {
                let predictions = Predictions::find(folder, data, samples)?;
                let draw = |(nth, sample): (usize, &&Sample)| {
                    let truth = data.load_labels(sample, &data.reading().labels, sample.facts.mask.size)?;
                    Example::new(data, sample, &truth, &predictions.labels(nth)?)
                };
                predictions.samples.iter().enumerate().map(draw).collect()
            }
        }
    }

    fn measure_masks(&mut self, folder: &Path, samples: &[&Sample]) -> Result<Vec<Measured>> {
        if self.truth.data.plan.is_multilabel() {
            let error = Diagnostic::error(Code::Usage, "a folder of masks can't hold overlapping labels");
            return Err(error.help("score the model with `--run`, or one label's masks at a time").into());
        }
        let predictions = Predictions::find(folder, &self.truth.data, samples)?;
        let found = HashSet::<_>::from_iter(predictions.samples.iter().map(|sample| &sample.pair.name));
        self.session.emit(Event::Predictions { folder: folder.into(), found: found.len(), wanted: samples.len() });

        // Masks for one whole split are the usual case. Gaps in a split are not.
        let splits = HashSet::<_>::from_iter(predictions.samples.iter().map(|sample| sample.pair.split));
        let is_missing = |sample: &&&Sample| splits.contains(&sample.pair.split) && !found.contains(&sample.pair.name);
        let missing = Vec::from_iter(samples.iter().filter(is_missing).map(|sample| &sample.pair.image));
        if !missing.is_empty() {
            let message = format!("the scores leave out {} with no prediction", count(missing.len(), "image"));
            let warning = Diagnostic::warning(Code::Predictions, message).files(missing);
            self.warnings.push(warning.help("if nothing was found in them, write an empty mask for each"));
        }
        self.warnings.extend(predictions.remark.clone());
        measure_predictions(&self.truth.data, &predictions, self.request.tolerance, self.session)
    }

    pub fn differences(
        &mut self,
        ours: &[Measured],
        other: &Path,
        samples: &[&Sample],
    ) -> Result<(Vec<Difference>, Vec<Worse>)> {
        let scored = HashSet::<_>::from_iter(ours.iter().map(|image| &image.name));
        let samples = Vec::from_iter(samples.iter().copied().filter(|sample| scored.contains(&sample.pair.name)));
        let is_model = Model::file(other).is_file() || !trained_folds(other).is_empty();
        let theirs = self.measure(
            &if is_model { Scored::Models(vec![other.into()]) } else { Scored::Masks(other.into()) },
            &samples,
        )?;
        let differences = compare(ours, &theirs);

        // Every image with a pixel to score has an accuracy.
        let of_accuracy = differences.iter().find(|difference| difference.metric == Metric::Accuracy);
        let compared: usize = of_accuracy.map_or(0, |all| all.signs.iter().sum());
        if compared < theirs.iter().filter(|image| image.overall(Metric::Accuracy).is_some()).count() {
            let message = "this model reads the masks as other classes, so its scores don't compare";
            let error = Diagnostic::error(Code::Usage, message).file(other.display());
            return Err(error.help("compare models with the same `data.labels` and `data.ignore`").into());
        }
        Ok((differences, worse(ours, &theirs)))
    }
}
