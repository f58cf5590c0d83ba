use super::models::{ensemble, members};
use super::scorer::Scorer;
use super::{ConfigSource, Event, Session};
use crate::config::{Draft, HeadKind, setting};
use crate::data::{CheckedDataset, Split, inspect};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::infer::{Options, TOLERANCE};
use crate::metrics::{Difference, Evaluation, Findings, Measured, Worse, never_predicted};
use crate::report::{self, ErrorReport, scores};
use crate::run::{Model, ModelCard, RunFolder, StoredModel, trained_folds};
use std::path::{Path, PathBuf};
use surefoot_core::files;
use surefoot_core::words::{list, printable};

#[derive(Clone, Debug)]
pub enum Scored {
    /// Run folders or model files. Several are an ensemble. In a folder of folds, an image goes to the fold that didn't see it.
    Models(Vec<PathBuf>),
    /// A folder of masks that any program predicted.
    Masks(PathBuf),
}

impl Scored {
    pub fn name(&self) -> String {
        match self {
            Self::Models(runs) => list(runs.iter().map(|run| run.display())),
            Self::Masks(folder) => printable(&folder.to_string_lossy()),
        }
    }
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
    /// For a page with the worst images.
    pub report: Option<PathBuf>,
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
            report: None,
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
    pub worse: Vec<Worse>,
    pub warnings: Diagnostics,
}

/// The data to score against.
pub(super) struct Truth {
    pub data: CheckedDataset,
    /// The run or the folds whose own it is.
    pub of_runs: Vec<RunFolder>,
}

/// The settings that say what a mask's values mean.
const LABEL_KEYS: [&str; 3] = ["data.labels", "data.ignore", "data.unlisted"];

/// What `--set` says of the labels. It outranks the model's own map, so that a new value in new masks can be given a place.
pub(super) fn label_settings(source: &ConfigSource) -> Vec<String> {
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
        request.report.iter().try_for_each(|path| files::check_own(path, "html", report::TITLE))?;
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
                (Truth { data, of_runs: vec![] }, names)
            }
        };
        let mut scorer = Scorer::new(self, &request, &truth);
        let samples = scorer.samples()?;
        let images = scorer.measure(&request.scored, &samples)?;
        let (differences, worse) =
            request.against.as_ref().map(|other| scorer.differences(&images, other, &samples)).transpose()?.unzip();
        let worse = worse.unwrap_or_default();
        scorer.warnings.extend(never_predicted(&images, &names));
        if let Some(path) = &request.csv {
            scores::write_csv(&images, &names, path)?;
        }
        let evaluation = Evaluation::new(&images, &names).expect("something was scored");
        if let Some(path) = &request.report {
            let worst = report::worst(&images);
            let shown = Vec::from_iter(
                samples.iter().copied().filter(|sample| worst.iter().any(|(name, _)| **name == sample.pair.name)),
            );
            let examples = if shown.is_empty() { vec![] } else { scorer.draw(&request.scored, &shown)? };
            let page = ErrorReport {
                name: request.scored.name(),
                place: scorer.split.map_or("all the data", Split::name),
                classes: &names,
                images: &images,
                evaluation: &evaluation,
                tolerance: request.tolerance,
                examples,
                against: request.against.as_deref().map(|other| (other, &worse[..])),
                warnings: &scorer.warnings,
            };
            files::write(path, page.render()).map_err(|cause| Diagnostic::cannot_write(path, cause))?;
        }
        let findings = Findings::new(&images, &names);
        Ok(Evaluated {
            evaluation,
            findings,
            images,
            split: scorer.split,
            differences,
            worse,
            warnings: scorer.warnings,
        })
    }

    fn truth_for_model(&self, request: &EvaluateRequest, run: &Path, card: &ModelCard) -> Result<Truth> {
        let source = &request.config;
        let of_runs = RunFolder::open(run).map_or_else(|_| trained_folds(run), |run| vec![run]);
        if let Some(run) = of_runs.first().cloned().filter(|_| source.file.is_none()) {
            let plan = self.plan_over(Draft::load(&run.config_path())?, source);
            if source.data.is_none() {
                return Ok(Truth { data: self.inspect(plan?).into_scorable()?, of_runs });
            }
            let moved = plan.and_then(|plan| inspect(plan, &self.cache, self).into_scorable());
            if let Some(data) = moved.ok().filter(|data| run.is_of(request.split.unwrap_or(Split::Val), data)) {
                self.emit(Event::DataMoved { root: data.root.clone() });
                return Ok(Truth { data, of_runs });
            }
        }
        if !source.names_data() {
            let error = Diagnostic::error(Code::Usage, "a lone model doesn't know its data");
            return Err(error.help("pass `--data DIR`").into());
        }
        // New data has a layout of its own, but its files and labels are read as the model's were.
        let plan = self.plan(source)?;
        let decoding = card.intake.settings().filter(|(key, _)| plan.origin(key).is_none()).map(|(_, line)| line);
        let spec = StoredModel::read(&Model::file(&members(&[run.into()])[0]))?.spec;
        // A model of volumes brings its patch, which may be too small for the default levels.
        let widths = spec
            .image_options()
            .volumes
            .filter(|_| plan.backbone().is_none())
            .map(|_| format!("model.widths = {:?}", spec.architecture.widths));
        let decoding = decoding.chain(spec.image_options().settings()).chain(widths);
        let labels = card.labels.settings().into_iter().chain(label_settings(source));
        let head = card.architecture.head;
        let task = setting("model.task", head.task().name());
        let plan = plan.with(decoding.chain(labels).chain(plan.head_lines(head)).chain([task]))?;
        Ok(Truth { data: self.inspect(plan).into_scorable()?, of_runs: vec![] })
    }
}
