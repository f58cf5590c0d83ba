//! Using trained models: masks for images, and ONNX.

use super::{Event, Session};
use crate::diagnostic::Result;
use crate::infer::{Options, Outputs, Predicted, disagreements, onnx};
use crate::preflight::Coverage;
use crate::run::{Model, ModelCard, Postprocess};
use crate::supervisor::{Ensemble, OpenEnsemble};
use std::path::{Path, PathBuf};
use surefoot_core::files;

#[derive(Clone, Debug)]
pub struct PredictRequest {
    /// Run folders or model files. Several are an ensemble.
    pub runs: Vec<PathBuf>,
    /// Image files, or folders of them.
    pub inputs: Vec<PathBuf>,
    pub outputs: Outputs,
    pub options: Options,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Exported {
    pub file: PathBuf,
    pub card: ModelCard,
}

pub(super) fn ensemble(runs: &[PathBuf], options: Options) -> Ensemble {
    Ensemble { models: runs.iter().map(|run| Model::file(run)).collect(), options }
}

impl Session {
    /// An error among the result's diagnostics means that some input has no mask.
    pub fn predict(&self, request: PredictRequest) -> Result<Predicted> {
        let models = self.open_ensemble(&ensemble(&request.runs, request.options))?;
        let device = self.choose_device(Coverage::of(&models.specs))?;
        self.supervisor().predict_with(&device, &models, request.inputs, request.outputs)
    }

    /// `run` is a run folder or a model file. By default it writes model.onnx beside the model.
    pub fn export(&self, run: &Path, out: Option<PathBuf>) -> Result<Exported> {
        let model = Model::file(run);
        let file = out.unwrap_or_else(|| model.with_extension("onnx"));
        files::check_own(&file, "onnx", onnx::PRODUCER)?;
        Ok(Exported { card: onnx::export(&model, &file)?, file })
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
