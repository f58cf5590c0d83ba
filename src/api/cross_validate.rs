use super::train::stored_config;
use super::{Event, Session, TrainRequest, Trained};
use crate::config::Plan;
use crate::data::inspect;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::metrics::Spread;
use crate::run::RunLock;
use std::path::{Path, PathBuf};
use surefoot_core::files;

/// Unlike a fold's own config, it leaves open what each fold works out from its own data.
const SHARED_CONFIG: &str = "folds.toml";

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

        let record_settings = || {
            if takes_stored && folds != Folds::All {
                return Ok(());
            }
            let text = plan.with_defaults().to_toml(|_| None);
            Ok(files::write(&shared, text).map_err(|cause| Diagnostic::cannot_write(&shared, cause))?)
        };
        let mut trained = Vec::new();
        for fold in numbers {
            self.emit(Event::Fold { fold, folds: plan.data.folds });
            let own = plan.with([format!("data.fold = {fold}")])?;
            let run = self.train_plan(own, &folder_of(&out, fold), &request, &record_settings)?;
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
