use super::models::ensemble;
use super::{ConfigSource, Event, Session};
use crate::config::{Draft, HeadKind, setting};
use crate::data::{CheckedDataset, Predictions, Sample, Split, inspect};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::infer::{Options, TOLERANCE, measure_predictions};
use crate::metrics::{Difference, Evaluation, Findings, Measured, Metric, compare};
use crate::preflight::Coverage;
use crate::report::scores;
use crate::run::{Model, ModelCard, RunFolder, StoredModel};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use surefoot_core::files;
use surefoot_core::words::count;

#[derive(Clone, Debug)]
pub enum Scored {
    /// Run folders or model files. Several are an ensemble.
    Models(Vec<PathBuf>),
    /// A folder of masks that any program predicted.
    Masks(PathBuf),
}

#[derive(Clone, Debug)]
pub struct EvaluateRequest {
    pub scored: Scored,
    /// The truth. By default, the first run's own data.
    pub config: ConfigSource,
    /// By default, the validation split of a run's own data, and all of any other.
    pub split: Option<Split>,
    /// Another run, model or folder of masks, to compare with image by image.
    pub against: Option<PathBuf>,
    /// For a row for each image.
    pub csv: Option<PathBuf>,
    /// For NSD, in pixels.
    pub tolerance: f64,
    pub options: Options,
}

impl EvaluateRequest {
    pub fn new(scored: Scored) -> Self {
        let config = ConfigSource::default();
        Self {
            scored,
            config,
            split: None,
            against: None,
            csv: None,
            tolerance: TOLERANCE,
            options: Options::default(),
        }
    }
}

#[non_exhaustive]
pub struct Evaluated {
    pub evaluation: Evaluation,
    pub findings: Findings,
    pub images: Vec<Measured>,
    /// `None` for all the data.
    pub split: Option<Split>,
    /// These scores minus those of `against`.
    pub differences: Option<Vec<Difference>>,
    pub warnings: Diagnostics,
}

/// The data to score against.
struct Truth {
    data: CheckedDataset,
    /// Set if it is this run's own.
    of_run: Option<RunFolder>,
}

/// The settings that say what a mask's values mean.
const LABEL_KEYS: [&str; 3] = ["data.labels", "data.ignore", "data.unlisted"];

/// What `--set` says of the labels. It outranks the model's own map, so that a new value in new masks can be given a place.
fn label_settings(source: &ConfigSource) -> Vec<String> {
    let is_of_labels = |line: &&String| line.split_once('=').is_some_and(|(key, _)| LABEL_KEYS.contains(&key.trim()));
    source.settings.iter().filter(is_of_labels).cloned().collect()
}

/// The check's fixes are for training, which can add a class. Scoring can't.
fn for_fixed_classes(failure: Diagnostics, classes: usize) -> Diagnostics {
    let changes_classes = |line: &String| ["model.", "loss.", "data.names"].iter().any(|key| line.starts_with(key));
    let adapt = |mut found: Diagnostic| {
        let before = found.help.len();
        found.help.retain(|help| !help.settings.iter().any(changes_classes));
        if found.help.len() == before {
            return found;
        }
        found.help(format!(
            "the model has {classes} classes; list the values of each in `--set data.labels=…`, where [1, 2] merges two"
        ))
    };
    Diagnostics(failure.0.into_iter().map(adapt).collect())
}

impl Session {
    pub fn evaluate(&self, request: EvaluateRequest) -> Result<Evaluated> {
        if let Some(path) = &request.csv {
            files::check_ending(path, "csv")?;
            scores::check_replaceable(path)?;
        }
        let (truth, names) = match &request.scored {
            Scored::Models(runs) => {
                let card = self.open_ensemble(&ensemble(runs, request.options))?.cards.remove(0);
                let names = card.labels.names();
                let truth = self.truth_for_model(&request, &runs[0], &card);
                let truth = truth.map_err(|failure| for_fixed_classes(failure, names.len()))?;
                if truth.data.reading().labels.classes.len() != names.len() {
                    let message = format!(
                        "the model has {} classes, and these settings give the masks another number",
                        names.len()
                    );
                    return Err(Diagnostic::error(Code::ClassCount, message).help("keep the model's number").into());
                }
                (truth, names)
            }
            Scored::Masks(_) => {
                let data = self.inspect(self.plan(&request.config)?).into_scorable()?;
                let names = data.reading().labels.names();
                (Truth { data, of_run: None }, names)
            }
        };
        let mut scorer = Scorer::new(self, &request, &truth);
        let samples = scorer.samples()?;
        let images = scorer.measure(&request.scored, &samples)?;
        let differences =
            request.against.as_ref().map(|other| scorer.differences(&images, other, &samples)).transpose()?;
        if let Some(path) = &request.csv {
            scores::write_csv(&images, &names, path)?;
        }
        let evaluation = Evaluation::new(&images, &names).expect("something was scored");
        Ok(Evaluated {
            evaluation,
            findings: Findings::new(&images, &names),
            images,
            split: scorer.split,
            differences,
            warnings: scorer.warnings,
        })
    }

    fn truth_for_model(&self, request: &EvaluateRequest, run: &Path, card: &ModelCard) -> Result<Truth> {
        let source = &request.config;
        if let Some(run) = RunFolder::open(run).ok().filter(|_| source.file.is_none()) {
            let plan = self.plan_over(Draft::load(&run.config_path())?, source);
            if source.data.is_none() {
                return Ok(Truth { data: self.inspect(plan?).into_scorable()?, of_run: Some(run) });
            }
            let moved = plan.and_then(|plan| inspect(plan, &self.cache, self).into_scorable());
            if let Some(data) = moved.ok().filter(|data| run.is_of(request.split.unwrap_or(Split::Val), data)) {
                self.emit(Event::DataMoved { root: data.root.clone() });
                return Ok(Truth { data, of_run: Some(run) });
            }
        }
        if !source.names_data() {
            let error = Diagnostic::error(Code::Usage, "a lone model doesn't know its data");
            return Err(error.help("pass `--data DIR`").into());
        }
        // New data has a layout of its own, but its files and labels are read as the model's were.
        let plan = self.plan(source)?;
        let decoding = card.intake.settings().filter(|(key, _)| plan.origin(key).is_none()).map(|(_, line)| line);
        let decoding = decoding.chain(StoredModel::read(&Model::file(run))?.spec.image_options().settings());
        let labels = card.labels.settings().into_iter().chain(label_settings(source));
        let head = card.architecture.head;
        let task = setting("model.task", head.task().name());
        let plan = plan.with(decoding.chain(labels).chain(plan.head_lines(head)).chain([task]))?;
        Ok(Truth { data: self.inspect(plan).into_scorable()?, of_run: None })
    }
}

fn changed_since_training(changes: Vec<(String, &str)>) -> Option<Diagnostic> {
    let message = format!("{} changed since the run was trained", count(changes.len(), "sample"));
    let warning = Diagnostic::warning(Code::Changed, message)
        .note("they are scored as they are now, so this score doesn't compare with the run's own")
        .help("if that isn't meant, restore them");
    (!changes.is_empty()).then(|| warning.findings(changes))
}

struct Scorer<'a> {
    session: &'a Session,
    request: &'a EvaluateRequest,
    truth: &'a Truth,
    split: Option<Split>,
    warnings: Diagnostics,
}

impl<'a> Scorer<'a> {
    fn new(session: &'a Session, request: &'a EvaluateRequest, truth: &'a Truth) -> Self {
        let split = request.split.or(truth.of_run.as_ref().map(|_| Split::Val));
        Self { session, request, truth, split, warnings: Diagnostics::default() }
    }

    fn samples(&mut self) -> Result<Vec<&'a Sample>> {
        let Truth { data, of_run } = self.truth;
        let samples = match (self.split, of_run) {
            (Some(split), Some(run)) => run.samples(split, data)?,
            (Some(split), None) => data.split(split).collect(),
            (None, _) => data.samples.iter().collect(),
        };
        if let (Some(split), Some(run)) = (self.split, of_run) {
            self.warnings.extend(changed_since_training(run.changed(split, &samples)?));
        }
        if samples.is_empty() {
            let error = Diagnostic::error(Code::EmptySplit, "the data has no such split");
            return Err(error.help("leave out `--split` to score all of it").into());
        }
        if self.split == Some(Split::Test) && data.test_is_validation() {
            self.split = Some(Split::Val);
            self.warnings.extend(data.diagnostics.with_code(Code::TestIsValidation).cloned());
        }
        if of_run.is_none() {
            let about_reading =
                [Code::Orientation, Code::SoftMasks, Code::LeftOut, Code::NoDataValue, Code::Misfit, Code::Shapes];
            self.warnings
                .extend(data.diagnostics.0.iter().filter(|found| about_reading.contains(&found.code)).cloned());
        }
        Ok(samples)
    }

    fn measure(&mut self, scored: &Scored, samples: &[&Sample]) -> Result<Vec<Measured>> {
        match scored {
            Scored::Models(runs) => self.measure_models(runs, samples),
            Scored::Masks(folder) => self.measure_masks(folder, samples),
        }
    }

    fn measure_models(&mut self, runs: &[PathBuf], samples: &[&Sample]) -> Result<Vec<Measured>> {
        // Asking for a run's own training split is no mistake. Other data's may hold anything.
        if self.split != Some(Split::Train) || self.truth.of_run.is_none() {
            for run in runs.iter().filter_map(|run| RunFolder::open(run).ok()) {
                self.warn_of_training_images(&run, samples)?;
            }
        }
        let models = ensemble(runs, self.request.options).open()?;
        let device = self.session.choose_device(Coverage::of(&models.specs))?;
        let data = &self.truth.data;
        let classes = data.reading().labels.classes.len();
        let is_relabelled =
            !label_settings(&self.request.config).is_empty() && models.cards[0].labels.classes.len() == classes;
        self.session.supervisor().measure_with(&device, &models, data, samples, self.request.tolerance, is_relabelled)
    }

    fn warn_of_training_images(&mut self, run: &RunFolder, samples: &[&Sample]) -> Result<()> {
        let seen = run.trained_on(samples)?;
        if !seen.is_empty() {
            let message = format!(
                "{} was trained on {} of these images, which flatters its score",
                run.path().display(),
                seen.len()
            );
            let warning =
                Diagnostic::warning(Code::Copies, message).files(seen.iter().map(|sample| &sample.pair.image));
            self.warnings.push(warning.help("score only images that training never saw"));
        }
        Ok(())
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

    fn differences(&mut self, ours: &[Measured], other: &Path, samples: &[&Sample]) -> Result<Vec<Difference>> {
        let scored = HashSet::<_>::from_iter(ours.iter().map(|image| &image.name));
        let samples = Vec::from_iter(samples.iter().copied().filter(|sample| scored.contains(&sample.pair.name)));
        let is_model = Model::file(other).is_file();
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
        Ok(differences)
    }
}
