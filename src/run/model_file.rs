//! model.safetensors: the weights, with everything needed to use them as they were trained.

use super::tensor_file::Format;
use crate::config::{Flip, Head, HeadKind, ImageOptions, Task};
use crate::data::{DecodeOptions, IntensityRange, LabelMap, Normalisation, Preprocess, Provenance};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Architecture, ModelSpec};
use crate::nn::Engine;
use crate::params::{Arrays, ParamStore};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use surefoot_core::files;

pub(super) const FORMAT: Format = Format { name: "model", version: 4 };
// A model is written in the oldest version that can hold it, so that earlier releases can open it.
const PICTURE_FORMAT: Format = Format { version: 3, ..FORMAT };
const UNET_FORMAT: Format = Format { version: 2, ..FORMAT };

/// How a model reads images, and what its outputs mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelCard {
    pub architecture: Architecture<Head>,
    pub framing: Preprocess,
    pub normalisation: Normalisation,
    pub labels: LabelMap,
    #[serde(default)]
    pub intake: DecodeOptions,
    /// Absent if each image is rescaled.
    #[serde(default)]
    pub familiar: Option<IntensityRange>,
    /// The flips that training showed it.
    #[serde(default)]
    pub flip: Flip,
    #[serde(default)]
    pub finish: Postprocess,
}

/// How probabilities become a mask, as chosen on the validation split. By default the likeliest class wins, and that is all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Postprocess {
    /// The probability above which a pixel is foreground, for two classes.
    pub threshold: Option<f64>,
    /// Keep only each class's largest component.
    pub largest: bool,
    pub fill_holes: bool,
}

impl std::fmt::Display for Postprocess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let steps = [
            self.threshold.map(|threshold| format!("a threshold of {threshold}")),
            self.largest.then(|| "only the largest component".into()),
            self.fill_holes.then(|| "holes filled".into()),
        ];
        f.write_str(&Vec::from_iter(steps.into_iter().flatten()).join(", "))
    }
}

/// A trained model, on a device.
pub struct Model {
    pub card: ModelCard,
    pub weights: ParamStore<Head>,
    pub selection: Selection,
}

/// Why this model was kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Selection {
    /// 0 for a parent that no epoch has beaten.
    pub epoch: usize,
    /// On validation, at the training size.
    pub score: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    #[serde(flatten)]
    card: ModelCard,
    selection: Selection,
    /// A ConvNeXt's or a registered model's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(default, skip_serializing_if = "ImageOptions::is_default")]
    images: ImageOptions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    provenance: Option<Provenance>,
}

/// A model file whose weights fit its description.
pub(crate) struct StoredModel {
    pub card: ModelCard,
    pub spec: ModelSpec,
    pub selection: Selection,
    pub arrays: Arrays,
}

impl Selection {
    /// `None` if there is no sound model at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        FORMAT.read::<Description>(path).ok().map(|(description, _)| description.selection)
    }
}

impl ModelCard {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(StoredModel::read(path)?.card)
    }

    pub fn save(&self, weights: &ParamStore<Head>, selection: Selection, path: &Path) -> Result<()> {
        let bytes = self.encode(weights, selection)?;
        Ok(files::write(path, bytes).map_err(|cause| Diagnostic::cannot_write(path, cause))?)
    }

    fn encode(&self, weights: &ParamStore<Head>, selection: Selection) -> Result<Vec<u8>> {
        let name = weights.spec().name();
        let arrays = weights.spec().for_inference().layout().select(weights.download()?);
        let images = weights.spec().image_options().clone();
        let is_multilabel = self.architecture.head.task() == Task::Multilabel;
        let format = if images.volumes.is_some() {
            FORMAT
        } else if name.is_some() || !images.is_default() || is_multilabel {
            PICTURE_FORMAT
        } else {
            UNET_FORMAT
        };
        let provenance = weights.spec().provenance().cloned();
        format.encode(
            &Description { card: self.clone(), selection, model: name.map(Into::into), images, provenance },
            &arrays,
        )
    }

    fn is_consistent(&self) -> bool {
        let channels = [self.framing.channels, self.normalisation.mean.len(), self.normalisation.deviation.len()];
        channels == [self.architecture.channels; 3]
            && self.labels.classes.len() == self.architecture.head.classes()
            && self.framing.size.pixels() > 0
            && self.finish.threshold.is_none_or(|threshold| threshold > 0.0 && threshold < 1.0)
    }
}

impl super::RunFolder {
    pub(crate) fn save_model(&self, card: &ModelCard, weights: &ParamStore<Head>, selection: Selection) -> Result<()> {
        let bytes = card.encode(weights, selection)?;
        if self.model_path().exists() && Selection::of(&self.model_path()).is_none() {
            self.0.rename(super::MODEL, &format!("{}.unreadable", super::MODEL))?;
        }
        self.write(super::MODEL, bytes)?;
        self.settle_replaced()
    }
}

impl StoredModel {
    pub fn read(path: &Path) -> Result<Self> {
        let folder = path.parent().filter(|_| path.ends_with(super::MODEL) && !path.exists());
        if let Some((folder, help)) = folder.and_then(|folder| Some((folder, super::runs_within(folder)?))) {
            let error = Diagnostic::error(Code::NotARun, "this folder has no model of its own");
            return Err(error.file(folder.display()).help(help).into());
        }
        let (Description { card, selection, model, images, provenance }, arrays) = FORMAT.read(path)?;
        let spec = ModelSpec::new(card.architecture.clone(), model.as_deref())
            .map_err(|mut unknown| unknown.0.remove(0).file(path.display()))?
            .reading(images)
            .trained_on(provenance);
        if !card.is_consistent() || !spec.fits(&arrays) {
            let cause = match model {
                Some(name) => format!("its weights don't fit `{name}` as this program defines it"),
                None => "its weights don't fit its description".into(),
            };
            return Err(FORMAT.unreadable(path, &cause).into());
        }
        Ok(Self { card, spec, selection, arrays })
    }
}

impl Model {
    /// The model file that `path` names: itself, or a run folder's.
    pub fn file(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(super::MODEL) } else { path.into() }
    }

    /// Reads a model file of any version so far.
    pub fn load(path: &Path, engine: &Engine) -> Result<Self> {
        let StoredModel { card, spec, selection, arrays } = StoredModel::read(path)?;
        let weights = ParamStore::upload(spec, arrays, engine).expect("they were read as fitting");
        Ok(Self { weights, card, selection })
    }
}
