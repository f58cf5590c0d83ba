use super::cross_validate::{FoldSet, SHARED_CONFIG};
use super::fine_tune::unless_given;
use super::forecast::{Forecast, lighter_preset};
use super::report::{LiveReport, needs_review};
use super::{ConfigSource, Event, RunDescription, Session};
use crate::config::Plan;
use crate::data::{CheckedDataset, Split, inspect, inspect_for_training};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::fetch;
use crate::infer::FEWEST_TO_TUNE;
use crate::metrics::never_predicted;
use crate::model::ModelSpec;
use crate::preflight::{Bench, Coverage, TestedDevice, check_disk, check_model};
use crate::report::Review;
use crate::run::{RunFolder, RunLock, Start, fold_runs};
use crate::train::trial::Workload;
use crate::train::{self, Summary};
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Clone, Debug)]
pub struct TrainRequest {
    /// To resume under the run's own settings, leave out its file.
    pub config: ConfigSource,
    /// The run folder. By default, runs/ and the config's name.
    pub out: Option<PathBuf>,
    pub start: Start,
}

impl TrainRequest {
    pub fn new(config: ConfigSource) -> Self {
        Self { config, out: None, start: Start::New }
    }

    pub(super) fn folder(&self) -> PathBuf {
        let of_config = self.config.file.as_deref().filter(|_| self.start == Start::Resume).and_then(folder_holding);
        self.out.clone().or(of_config).unwrap_or_else(|| self.config.run_folder(""))
    }

    pub(super) fn takes_stored_config(&self) -> bool {
        self.start == Start::Resume && self.config.file.is_none()
    }
}

/// A finished run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    pub run: PathBuf,
    pub model: PathBuf,
    pub report: PathBuf,
    pub summary: Summary,
    /// What the data check said.
    pub findings: Diagnostics,
    pub has_test_split: bool,
    /// `train.tune_masks` had too few validation images to do anything.
    pub is_untuned: bool,
    /// An ONNX file beside the model that is of an earlier one.
    pub outdated_export: Option<PathBuf>,
}

/// The run or the cross-validation whose own config this is.
fn folder_holding(config: &Path) -> Option<PathBuf> {
    let folder = config.parent().map(|folder| if folder.as_os_str().is_empty() { Path::new(".") } else { folder })?;
    let is_of_run = stored_config(folder).is_some_and(|own| own.file_name() == config.file_name());
    let is_of_folds = config.ends_with(SHARED_CONFIG) && !fold_runs(folder).is_empty();
    (is_of_run || is_of_folds).then(|| folder.into())
}

/// The config that a run folder holds.
pub(super) fn stored_config(run: &Path) -> Option<PathBuf> {
    RunFolder::open(run).ok().map(|run| run.config_path())
}

impl Session {
    /// Checks the data and the device, then trains, with recoveries.
    pub fn train(&self, mut request: TrainRequest) -> Result<Trained> {
        let out = request.folder();
        if request.takes_stored_config() {
            request.config.file = stored_config(&out);
        }
        self.train_plan(self.plan(&request.config)?, &out, &request, None)
    }

    /// `folds` are those that this run is one of.
    pub(super) fn train_plan(
        &self,
        plan: Plan,
        out: &Path,
        request: &TrainRequest,
        folds: Option<&FoldSet>,
    ) -> Result<Trained> {
        let started = Instant::now();
        RunLock::check_free(out, request.start)?;
        let begun = RunFolder::open(out).ok().filter(|run| request.start == Start::Resume && run.has_results());
        let inheritance = if begun.is_some() { None } else { self.inheritance(&plan)? };
        let inherited = match &begun {
            Some(run) => run.parent().map(|parent| parent.settings),
            None => inheritance.as_ref().map(|own| own.settings.clone()),
        };
        let plan = plan.with(unless_given(&plan, inherited.unwrap_or_default()))?;
        let mut data = self.inspect_by(inspect_for_training, plan).into_checked()?;
        self.tell(&data.diagnostics);
        let parent = inheritance.map(|inheritance| self.parent(inheritance, &data));
        if let Some(folds) = folds {
            self.tell(&folds.compare(&data)?);
        }
        check_model(&data.plan, Workload::of(&data))?;
        let device = self.choose_device(Coverage::of([&ModelSpec::of(&data)?]))?;
        device.training_kernels(&data.plan)?;

        if data.plan.train.batch_size_is_auto {
            let batch_size = match &begun {
                Some(run) => Plan::new(run.settings()?)?.train.batch_size,
                None => self.choose_batch_size(&device, &data)?,
            };
            let plan = data.plan.with([format!("train.batch_size = {batch_size}")])?;
            data = inspect(plan, &self.cache, &()).into_checked()?;
        }
        device.micro_batch(&data)?;
        check_disk(&data, out)?;
        if begun.is_none() {
            fetch::encoder(&data, self)?;
        }
        if let Some(lines) = self.schedule(&data, &device, begun.as_ref(), started)? {
            data = inspect(data.plan.with(lines)?, &self.cache, &()).into_checked()?;
        }

        let changes = match begun.filter(RunFolder::has_checkpoint) {
            Some(run) => run.allowed_changes(&data)?,
            None if request.start == Start::Resume => nothing_to_resume(out).into(),
            None => Diagnostics::default(),
        };
        let lock = RunLock::new(out, request.start, &data)?;
        parent.iter().try_for_each(|parent| lock.run.record_parent(parent))?;
        self.tell(&changes);
        self.emit(Event::RunLocked { run: out.into() });
        folds.map_or(Ok(()), FoldSet::record_settings)?;
        let summary = self.supervise(&data, &device, &lock.run, request)?;
        lock.run.record_summary(&summary)?;
        Ok(Trained::new(&lock.run, &data, summary))
    }

    fn choose_batch_size(&self, device: &TestedDevice, data: &CheckedDataset) -> Result<usize> {
        let supervisor = self.supervisor();
        let bench = Bench::on_data(&supervisor, device, data)?;
        let rows = bench.probe()?;
        // Training then says what one sample needs.
        let Some((row, reason)) = bench.recommend(&rows) else { return Ok(1) };
        self.emit(Event::BatchSize { batch_size: row.batch_size, reason });
        Ok(row.batch_size)
    }

    /// Trains in workers, passes on what they report, and keeps the report up to date.
    fn supervise(
        &self,
        data: &CheckedDataset,
        device: &TestedDevice,
        run: &RunFolder,
        request: &TrainRequest,
    ) -> Result<Summary> {
        let mut description = Some(RunDescription {
            plan: data.plan.clone(),
            dataset: data.reading().clone(),
            model: ModelSpec::of(data)?.to_string(),
            kernels: device.training_kernels(&data.plan)?,
            lighter_preset: lighter_preset(request.config.file.as_deref(), device.target),
            parameters: 0,
            done: 0,
            steps: 0,
        });
        let mut report = LiveReport::new(self, run);
        let mut forecast = None;
        let summary = self.supervisor().train_and_score(data, device, run, false, &mut |event| match event {
            train::Event::Started { step, steps, parameters } => {
                if let Some(description) = description.take() {
                    self.emit(Event::Started(RunDescription { parameters, done: step, steps, ..description }.into()));
                    forecast = Some(Forecast::new(data, steps));
                }
                self.emit(Event::Steps { done: step, total: steps });
            }
            train::Event::Step { epoch, step, loss, .. } => {
                if let Some(time) = forecast.as_mut().and_then(|forecast| forecast.at(step)) {
                    self.emit(Event::Forecast { time, target: device.target });
                    forecast = None;
                }
                self.emit(Event::Step { epoch, step, loss });
            }
            train::Event::Epoch(record) => {
                self.emit(Event::Epoch { record, epochs: data.plan.train.epochs });
                report.refresh_if_due();
            }
            train::Event::Notice(diagnostic) => self.tell(&(*diagnostic).into()),
            train::Event::Scoring | train::Event::Alive | train::Event::Saved { .. } => {}
        });
        let summary = summary.and_then(|summary| self.reviewed(summary, data, device, run));
        if run.has_results() && run.folder().check_in_place().is_ok() {
            report.refresh();
        }
        summary
    }

    /// With the scores that the report's review finds anyway.
    fn reviewed(
        &self,
        summary: Summary,
        data: &CheckedDataset,
        device: &TestedDevice,
        run: &RunFolder,
    ) -> Result<Summary> {
        if needs_review(run) {
            self.tell(&self.review(device, run, None));
        }
        match Review::of(run) {
            Some(review) => {
                let labels = &data.reading().labels;
                let unfound = never_predicted(review.measured(), &labels.names()).filter(|_| summary.concern.is_none());
                self.tell(&Diagnostics(Vec::from_iter(unfound)));
                Ok(Summary { val: review.scores(labels), ..summary })
            }
            // Nothing is left to train, so this only scores.
            None => self.supervisor().train(data, device, run, &mut |_| ()),
        }
    }
}

fn nothing_to_resume(run: &Path) -> Diagnostic {
    Diagnostic::warning(Code::CannotResume, "there is no checkpoint to resume from, so training starts at step 0")
        .file(run.display())
        .help("if the run is elsewhere, stop now, and name its folder with `--out DIR`")
}

impl Trained {
    fn new(run: &RunFolder, data: &CheckedDataset, summary: Summary) -> Self {
        let model = run.model_path();
        let exported = model.with_extension("onnx");
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let is_outdated = modified(&exported).is_some_and(|time| Some(time) < modified(&model));
        Self {
            run: run.path().into(),
            report: run.report_path(),
            findings: data.diagnostics.clone(),
            has_test_split: data.split(Split::Test).next().is_some(),
            is_untuned: data.plan.train.tune_masks && summary.val.as_ref().map_or(0, |val| val.images) < FEWEST_TO_TUNE,
            outdated_export: is_outdated.then_some(exported),
            model,
            summary,
        }
    }
}
