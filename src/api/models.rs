//! Using trained models: masks for images.

use super::{Event, Session};
use crate::diagnostic::Result;
use crate::infer::{Extras, Options, Outputs, Pipes, Predicted, disagreements};
use crate::preflight::Coverage;
use crate::run::{Model, Postprocess, trained_folds};
use crate::supervisor::{Ensemble, OpenEnsemble};
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct PredictRequest {
    /// Run folders, folders of folds or model files. Several are an ensemble.
    pub runs: Vec<PathBuf>,
    /// Image files, or folders of them.
    pub inputs: Vec<PathBuf>,
    pub outputs: Outputs,
    pub options: Options,
    pub extras: Extras,
}

/// A cross-validation's folder stands for its folds.
pub(crate) fn members(runs: &[PathBuf]) -> Vec<PathBuf> {
    let of_run = |run: &PathBuf| match &trained_folds(run)[..] {
        [] => vec![run.clone()],
        folds => folds.iter().map(|fold| fold.path().into()).collect(),
    };
    runs.iter().flat_map(of_run).collect()
}

pub(super) fn ensemble(runs: &[PathBuf], options: Options) -> Ensemble {
    Ensemble { models: members(runs).iter().map(|run| Model::file(run)).collect(), options }
}

impl Session {
    /// An error among the result's diagnostics means that some input has no mask.
    pub fn predict(&self, request: PredictRequest) -> Result<Predicted> {
        let models = self.open_ensemble(&ensemble(&request.runs, request.options))?;
        let device = self.choose_device(Coverage::of(&models.specs))?;
        self.supervisor().predict_with(&device, &models, request.inputs, request.outputs, request.extras)
    }

    /// Keeps the models loaded, and answers each array that comes through the pipes.
    pub(crate) fn serve(&self, runs: &[PathBuf], options: Options, tiles: bool, pipes: Pipes) -> Result<()> {
        let models = self.open_ensemble(&ensemble(runs, options))?;
        let device = self.choose_device(Coverage::of(&models.specs))?;
        self.supervisor().serve(&device, &models, pipes, tiles)
    }

    /// Says what the models disagree on, and how their masks are finished.
    pub(super) fn open_ensemble(&self, ensemble: &Ensemble) -> Result<OpenEnsemble> {
        let models = ensemble.open()?;
        let disagreements = disagreements(&models.cards, &ensemble.models);
        disagreements.clone().unless_error(())?;
        self.tell(&disagreements);
        let postprocess = ensemble.options.finish(&Vec::from_iter(&models.cards));
        if postprocess != Postprocess::default() {
            self.emit(Event::Postprocess(postprocess));
        }
        Ok(models)
    }
}
