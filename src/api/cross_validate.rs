use super::train::stored_config;
use super::{Event, Session, TrainRequest, Trained};
use crate::config::{Draft, Plan};
use crate::data::{CheckedDataset, Split, inspect};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::metrics::Spread;
use crate::run::{RunLock, Start, fold_runs};
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use surefoot_core::output::SharedFolder;
use surefoot_core::words::{count, printable};

/// Unlike a fold's own config, it leaves open what each fold works out from its own data.
pub(super) const SHARED_CONFIG: &str = "folds.toml";
/// These may differ between folds, or follow from each fold's own data.
const OF_ONE_FOLD: [&str; 4] = ["data.fold", "data.root", "train.checkpoint_minutes", "train.max_steps"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Folds {
    /// From 1 to `data.folds`.
    One(usize),
    All,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct CrossValidated {
    pub folds: Vec<Trained>,
    /// Of the folds' headline scores on validation.
    pub spread: Option<Spread>,
}

fn folder_of(out: &Path, fold: usize) -> PathBuf {
    out.join(format!("fold-{fold}"))
}

/// The folder of a cross-validation, of which some folds are to be trained.
pub(super) struct FoldSet {
    folder: SharedFolder,
    numbers: RangeInclusive<usize>,
    start: Start,
    /// `None` if the file is to stay as it is.
    shared_config: Option<String>,
}

impl FoldSet {
    fn open(out: &Path) -> SharedFolder {
        // 0.1 kept no ledger, but no person writes a config just as Surefoot does.
        SharedFolder::open(out, |path, _| {
            let is_plain = |text| Draft::load(path).is_ok_and(|draft| draft.to_toml(|_| None) == text);
            std::fs::read_to_string(path).is_ok_and(is_plain)
                && path.parent().is_some_and(|out| !fold_runs(out).is_empty())
        })
    }

    pub fn record_settings(&self) -> Result<()> {
        self.shared_config.iter().try_for_each(|text| self.folder.write(SHARED_CONFIG, text))
    }

    /// With the folds that are there already. Fails if they aren't parts of one division of the data.
    pub fn compare(&self, data: &CheckedDataset) -> Result<Diagnostics> {
        let own = data.resolved_config();
        let val = HashSet::<_>::from_iter(data.split(Split::Val).map(|sample| printable(&sample.pair.name)));
        let is_worked_out = |key: &str| match key {
            "loss.class_weights" => data.plan.loss.weights_are_auto,
            "train.batch_size" => data.plan.train.batch_size_is_auto,
            "train.steps" | "train.epochs" => data.plan.recipe().minutes.is_some(),
            _ => OF_ONE_FOLD.contains(&key),
        };
        let mut found = Diagnostics::default();
        for (number, run) in fold_runs(self.folder.path()) {
            let is_redone = self.numbers.contains(&number) && self.start == Start::Overwrite;
            if Some(number) == data.plan.data.fold || is_redone || !run.has_results() {
                continue;
            }
            let shared = run.names(Split::Val)?.iter().filter(|name| val.contains(*name)).count();
            let theirs = run.settings()?;
            let is_lengthened = |key: &str| key == "train.epochs" && self.numbers.contains(&number);
            let differences =
                Vec::from_iter(theirs.differences(&own).filter(|(key, _)| !is_worked_out(key) && !is_lengthened(key)));
            let said = if shared > 0 {
                let severity = if self.start == Start::Overwrite { Severity::Warning } else { Severity::Error };
                let message = format!("this fold and another would both validate on {}", count(shared, "image"));
                Diagnostic::new(severity, Code::CannotResume, message)
                    .note("the folds follow from the data, the seed and `data.folds`, so one of those has changed")
            } else if !differences.is_empty() {
                Diagnostic::warning(
                    Code::CannotResume,
                    "another fold has other settings, so their scores don't compare",
                )
            } else {
                continue;
            };
            let said = differences
                .iter()
                .fold(said, |said, (_, [theirs, own])| said.note(format!("that one has {theirs}, and this one {own}")));
            let help = "give all folds the same settings and data, or start anew with `--fold all --overwrite`";
            found.push(said.file(run.path().display()).help(help));
        }
        let found = found.merged();
        found.clone().unless_error(found)
    }
}

impl Session {
    /// Trains the folds in turn, each in fold-K under the request's folder.
    pub fn cross_validate(&self, mut request: TrainRequest, folds: Folds) -> Result<CrossValidated> {
        let out = request.folder();
        let shared = out.join(SHARED_CONFIG);
        let takes_stored = request.takes_stored_config();
        if takes_stored {
            let of_all = Some(shared.clone()).filter(|file| file.exists());
            request.config.file = match folds {
                Folds::One(fold) => stored_config(&folder_of(&out, fold)).or(of_all),
                Folds::All => of_all.or_else(|| stored_config(&folder_of(&out, 1))),
            };
        }
        let plan = self.plan(&request.config)?;
        let numbers = match folds {
            Folds::One(fold) => fold..=fold,
            Folds::All => 1..=plan.data.folds,
        };
        for fold in numbers.clone() {
            RunLock::check_free(&folder_of(&out, fold), request.start)?;
        }
        if folds == Folds::All {
            self.check_last_fold(&plan)?;
        }

        let folder = FoldSet::open(&out);
        let is_source =
            request.config.file.as_ref().is_some_and(|file| file.canonicalize().ok() == shared.canonicalize().ok());
        let stays = (takes_stored && folds != Folds::All) || (is_source && folder.is_foreign(SHARED_CONFIG));
        if !stays {
            folder.check_writable([SHARED_CONFIG])?;
        }
        let shared_config = (!stays).then(|| plan.with_defaults().to_toml(|_| None));
        let set = FoldSet { folder, numbers: numbers.clone(), start: request.start, shared_config };
        let mut trained = Vec::new();
        for fold in numbers {
            self.emit(Event::Fold { fold, folds: plan.data.folds });
            let own = plan.with([format!("data.fold = {fold}")])?;
            let run = self.train_plan(own, &folder_of(&out, fold), &request, Some(&set))?;
            self.emit(Event::FoldTrained(run.clone().into()));
            trained.push(run);
        }
        let scores = Vec::from_iter(trained.iter().filter_map(|run| run.summary.val.as_ref()?.headline().1));
        Ok(CrossValidated { folds: trained, spread: Spread::of(&scores) })
    }

    /// The last is the first to be left without images.
    fn check_last_fold(&self, plan: &Plan) -> Result<()> {
        let last = inspect(plan.with([format!("data.fold = {}", plan.data.folds)])?, &self.cache, self);
        match last.diagnostics.with_code(Code::EmptySplit).filter(|finding| finding.is_error()) {
            Some(error) => Err(error.clone().into()),
            None => Ok(()),
        }
    }
}
