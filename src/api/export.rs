//! Models as one ONNX file, and how far its masks are from `predict`'s.

use super::Session;
use super::models::{ensemble, members};
use crate::config::{Size, VolumeOptions};
use crate::data::{Split, inspect};
use crate::device::ReadyDevice;
use crate::diagnostic::Result;
use crate::infer::{Options, Predictor, onnx};
use crate::run::{Model, ModelCard, Postprocess, RunFolder};
use serde::Serialize;
use std::path::PathBuf;
use surefoot_core::files;

const COMPARED_IMAGES: usize = 8;
/// The file takes an image whole, which past this would need much memory here.
const MOST_PIXELS: usize = 2048 * 2048;

#[derive(Clone, Debug, Default)]
pub struct ExportRequest {
    /// Run folders, folders of folds or model files. Several are an ensemble.
    pub runs: Vec<PathBuf>,
    /// By default, model.onnx in the first of `runs`, or beside it.
    pub out: Option<PathBuf>,
    /// For a static graph of plain operators.
    pub size: Option<Size>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Exported {
    pub file: PathBuf,
    /// The first model's.
    pub card: ModelCard,
    /// `predict`'s. The file has its threshold.
    pub finish: Postprocess,
    /// `None` for volumes, and without the first run's validation images.
    pub disagreement: Option<Disagreement>,
    /// Set if the file takes a volume, which must be on the model's grid.
    pub volumes: Option<VolumeOptions>,
}

/// Between `predict`'s masks and those made by the file's steps, which have no tiles and no tidying.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Disagreement {
    pub images: usize,
    /// The share that differs.
    pub pixels: f64,
}

impl Session {
    pub fn export(&self, ExportRequest { runs, out, size }: ExportRequest) -> Result<Exported> {
        let ensemble = self.open_ensemble(&ensemble(&runs, Options::default()))?.ensemble;
        let file = out.unwrap_or_else(|| Model::file(&runs[0]).with_extension("onnx"));
        files::check_own(&file, "onnx", onnx::PRODUCER)?;
        let device = ReadyDevice::cpu();
        let mut models =
            ensemble.models.iter().map(|path| Model::load(path, device.engine())).collect::<Result<Vec<_>>>()?;
        // It fails unless they decode alike.
        Predictor::new(&models, ensemble.options, 1)?;
        onnx::write(&models, size, &file)?;
        let card = models[0].card.clone();
        let finish = ensemble.options.finish(&Vec::from_iter(models.iter().map(|model| &model.card)));
        let volumes = models[0].weights.spec().image_options().volumes;
        let run = RunFolder::open(&members(&runs)[0]).ok().filter(|_| volumes.is_none());
        Ok(Exported {
            file,
            card,
            finish,
            volumes,
            disagreement: run.and_then(|run| self.disagreement(&mut models, &run)),
        })
    }

    fn disagreement(&self, models: &mut [Model], run: &RunFolder) -> Option<Disagreement> {
        let data = inspect(run.plan(None).ok()?, &self.cache, self).into_scorable().ok()?;
        let samples = run.samples(Split::Val, &data).ok()?.into_iter();
        let samples = Vec::from_iter(
            samples.filter(|sample| sample.facts.image.size.pixels() <= MOST_PIXELS).take(COMPARED_IMAGES),
        );
        let masks = |models: &[Model]| {
            let predictor = Predictor::new(models, Options::default(), 1).ok()?;
            Some(predictor.against_truth(&data, &samples, self, |_, mask, _| Ok(mask)).ok()?.concat())
        };
        let predicted = masks(models).filter(|pixels| !pixels.is_empty())?;
        for Model { card, .. } in models.iter_mut() {
            card.finish = Postprocess { threshold: card.finish.threshold, ..Postprocess::default() };
            if card.framing.tiled {
                card.framing.size = Size { height: MOST_PIXELS, width: MOST_PIXELS };
            }
        }
        let differing =
            masks(models)?.iter().zip(&predicted).filter(|(exported, predicted)| exported != predicted).count();
        Some(Disagreement { images: samples.len(), pixels: differing as f64 / predicted.len() as f64 })
    }
}
