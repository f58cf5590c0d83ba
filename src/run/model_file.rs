//! model.safetensors: the weights, with everything needed to use them as they were trained.

use super::tensor_file::Format;
use crate::config::{Flip, Head, HeadKind};
use crate::data::{CheckedDataset, Familiar, Framing, Intake, LabelMap, Normalisation};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Architecture, Arrays, Weights};
use crate::ops::Engine;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const FORMAT: Format = Format { name: "model", version: 1 };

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
}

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

    fn with_arrays(path: &Path) -> Result<(Self, Arrays)> {
        let (Description { card, .. }, arrays) = FORMAT.read(path)?;
        if card.is_consistent() && card.architecture.fits(&arrays) {
            Ok((card, arrays))
        } else {
            Err(misfit(path).into())
        }
    }

    pub fn save(&self, weights: &Weights<Head>, selection: Selection, path: &Path) -> Result<()> {
        FORMAT.write(path, &Description { card: self.clone(), selection }, &weights.download()?)
    }

    fn is_consistent(&self) -> bool {
        let channels = [self.framing.channels, self.normalisation.mean.len(), self.normalisation.deviation.len()];
        channels == [self.architecture.channels; 3]
            && self.labels.classes.len() == self.architecture.head.classes()
            && self.framing.size.pixels() > 0
    }
}

/// What training starts from: the seed's weights, or those of `model.init`. Of these, the layers at either end are drawn
/// anew if the channels or the number of outputs differ.
pub fn first_arrays(data: &CheckedDataset) -> Result<Arrays> {
    let mut arrays = Architecture::of(data).initial(data.plan.seed);
    let Some(init) = &data.plan.init else { return Ok(arrays) };
    let (ModelCard { architecture: Architecture { widths, .. }, .. }, earlier) =
        ModelCard::with_arrays(&Model::file(init))?;
    if widths != data.plan.widths {
        let error = Diagnostic::error(Code::Conflict, "the model to start from has other widths");
        let error = error
            .mark(data.plan.origin("model.init"), format!("has {widths:?}"))
            .mark(data.plan.origin("model.widths"), "differs");
        return Err(error.fix("set", [format!("model.widths = {widths:?}")]).into());
    }
    for (name, array) in earlier {
        arrays.get_mut(&name).filter(|own| own.shape == array.shape).into_iter().for_each(|own| own.clone_from(&array));
    }
    Ok(arrays)
}

fn misfit(path: &Path) -> Diagnostic {
    FORMAT.unreadable(path, "its weights don't fit its description")
}

impl Model {
    /// The model file that `path` names: itself, or a run folder's.
    pub fn file(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(super::MODEL) } else { path.into() }
    }

    pub fn load(path: &Path, engine: &Engine) -> Result<Self> {
        let (Description { card, selection }, arrays) = FORMAT.read(path)?;
        let weights = Weights::upload(card.architecture.clone(), arrays, engine).filter(|_| card.is_consistent());
        Ok(Self { weights: weights.ok_or_else(|| misfit(path))?, card, selection })
    }
}
