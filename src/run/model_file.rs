//! model.safetensors: the weights, with everything needed to use them as they were trained.

use super::tensor_file::Format;
use crate::config::{Head, HeadKind};
use crate::data::{Framing, LabelMap, Normalisation};
use crate::diagnostic::Result;
use crate::model::{Architecture, Weights};
use crate::ops::Engine;
use serde::{Deserialize, Serialize};
use std::path::Path;

const FORMAT: Format = Format { name: "model", version: 1 };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelCard {
    pub architecture: Architecture<Head>,
    pub framing: Framing,
    pub normalisation: Normalisation,
    pub labels: LabelMap,
}

pub struct Model {
    pub card: ModelCard,
    pub weights: Weights<Head>,
}

impl ModelCard {
    pub fn save(&self, weights: &Weights<Head>, path: &Path) -> Result<()> {
        FORMAT.write(path, self, &weights.download()?)
    }

    fn is_consistent(&self) -> bool {
        let channels = [self.framing.channels, self.normalisation.mean.len(), self.normalisation.deviation.len()];
        channels == [self.architecture.channels; 3]
            && self.labels.classes.len() == self.architecture.head.classes()
            && self.framing.size.pixels() > 0
    }
}

impl Model {
    pub fn load(path: &Path, engine: &Engine) -> Result<Self> {
        let (card, arrays) = FORMAT.read::<ModelCard>(path)?;
        let weights = Weights::upload(card.architecture.clone(), arrays, engine).filter(|_| card.is_consistent());
        Ok(Self {
            weights: weights.ok_or_else(|| FORMAT.unreadable(path, "its weights don't fit its description"))?,
            card,
        })
    }
}
