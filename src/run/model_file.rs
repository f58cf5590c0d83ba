//! model.safetensors: the weights, with everything needed to use them as they were trained.

use super::tensor_file::Format;
use crate::config::{Flip, Head, HeadKind};
use crate::data::{Familiar, Framing, Intake, LabelMap, Normalisation};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Architecture, Arrays, Weights};
use crate::ops::Engine;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const FORMAT: Format = Format { name: "model", version: 2 };

/// How a model reads images, and what its outputs mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelCard {
    pub architecture: Architecture<Head>,
    pub framing: Framing,
    pub normalisation: Normalisation,
    pub labels: LabelMap,
    #[serde(default)]
    pub intake: Intake,
    /// Absent if each image is rescaled.
    #[serde(default)]
    pub familiar: Option<Familiar>,
    /// The flips that training showed it.
    #[serde(default)]
    pub flip: Flip,
    #[serde(default)]
    pub finish: Finish,
}

/// How probabilities become a mask, as chosen on the validation split. By default the likeliest class wins, and that is all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    /// The probability above which a pixel is foreground, for two classes.
    pub threshold: Option<f64>,
    /// Keep only each class's largest component.
    pub largest: bool,
    pub fill_holes: bool,
}

impl std::fmt::Display for Finish {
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
    pub weights: Weights<Head>,
    pub selection: Selection,
}

/// Why this model was kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub epoch: usize,
    /// On validation, at the training size.
    pub score: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    #[serde(flatten)]
    card: ModelCard,
    selection: Selection,
}

impl Selection {
    /// `None` if there is no sound model at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        FORMAT.read::<Description>(path).ok().map(|(description, _)| description.selection)
    }
}

impl ModelCard {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::with_arrays(path)?.0)
    }

    pub(super) fn with_arrays(path: &Path) -> Result<(Self, Arrays)> {
        let (Description { card, .. }, arrays) = read(path)?;
        Ok((card, arrays))
    }

    pub fn save(&self, weights: &Weights<Head>, selection: Selection, path: &Path) -> Result<()> {
        let arrays = self.architecture.select(weights.download()?);
        FORMAT.write(path, &Description { card: self.clone(), selection }, &arrays)
    }

    fn is_consistent(&self) -> bool {
        let channels = [self.framing.channels, self.normalisation.mean.len(), self.normalisation.deviation.len()];
        channels == [self.architecture.channels; 3]
            && self.labels.classes.len() == self.architecture.head.classes()
            && self.framing.size.pixels() > 0
            && self.finish.threshold.is_none_or(|threshold| threshold > 0.0 && threshold < 1.0)
    }
}

fn read(path: &Path) -> Result<(Description, Arrays)> {
    let folder = path.parent().filter(|_| path.ends_with(super::MODEL) && !path.exists());
    if let Some((folder, help)) = folder.and_then(|folder| Some((folder, super::runs_within(folder)?))) {
        let error = Diagnostic::error(Code::NotARun, "this folder has no model of its own");
        return Err(error.file(folder.display()).help(help).into());
    }
    let (description, arrays): (Description, _) = FORMAT.read(path)?;
    if !description.card.is_consistent() || !description.card.architecture.fits(&arrays) {
        return Err(FORMAT.unreadable(path, "its weights don't fit its description").into());
    }
    Ok((description, arrays))
}

impl Model {
    /// The model file that `path` names: itself, or a run folder's.
    pub fn file(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(super::MODEL) } else { path.into() }
    }

    /// Reads a model file of any version so far.
    pub fn load(path: &Path, engine: &Engine) -> Result<Self> {
        let (Description { card, selection }, arrays) = read(path)?;
        let weights = Weights::upload(card.architecture.clone(), arrays, engine).expect("they were read as fitting");
        Ok(Self { weights, card, selection })
    }
}
