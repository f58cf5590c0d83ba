//! A network's shape, as a model file stores it.

use super::ModelSpec;
use crate::config::{Encoder, Head, HeadKind, NormKind, Plan};
use crate::data::CheckedDataset;
use crate::params::Arrays;
use serde::{Deserialize, Serialize};

/// All that decides which weights a network has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Architecture<H> {
    pub channels: usize,
    /// The channels of each level, from the finest. With an encoder, those of the decoder alone.
    pub widths: Vec<usize>,
    pub head: H,
    #[serde(default)]
    pub encoder: Option<Encoder>,
    #[serde(default)]
    pub norm: NormKind,
    /// The coarser levels of the decoder have heads too, which only training uses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deep_supervision: bool,
}

impl<H> Architecture<H> {
    /// A plain UNet with batch norm.
    pub fn new(channels: usize, widths: Vec<usize>, head: H) -> Self {
        Self { channels, widths, head, encoder: None, norm: NormKind::Batch, deep_supervision: false }
    }

    pub fn planned(plan: &Plan, channels: usize, head: H) -> Self {
        Self {
            channels,
            widths: plan.widths.clone(),
            head,
            encoder: plan.encoder,
            norm: plan.norm,
            deep_supervision: plan.deep_supervision,
        }
    }

    /// Without what only training uses.
    pub fn for_inference(self) -> Self {
        Self { deep_supervision: false, ..self }
    }
}

impl<H> std::fmt::Display for Architecture<H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "UNet {:?}", self.widths)?;
        self.encoder.iter().try_for_each(|encoder| write!(f, " on {}", encoder.name()))?;
        f.write_str(if self.norm == NormKind::Group { " with group norm" } else { "" })
    }
}

impl Architecture<Head> {
    /// The one that a plan and its data call for.
    pub fn of(data: &CheckedDataset) -> Self {
        Self::planned(&data.plan, data.reading().channels, data.reading().head)
    }
}

/// These take it as the UNet. [`ModelSpec`] has them for any model.
impl<H: HeadKind> Architecture<H> {
    pub fn parameters(&self) -> usize {
        ModelSpec::from(self.clone()).parameters()
    }

    pub fn initial(&self, seed: u64) -> Arrays {
        ModelSpec::from(self.clone()).initial(seed)
    }

    pub fn fits(&self, arrays: &Arrays) -> bool {
        ModelSpec::from(self.clone()).fits(arrays)
    }

    /// A file can say anything, so this is asked before a network is built from one.
    pub(super) fn is_valid(&self) -> bool {
        (1..=16).contains(&self.widths.len())
            && (self.encoder.is_none() || self.widths.len() == Encoder::HALVINGS)
            && self.widths.iter().chain([&self.channels]).all(|width| (1..=1 << 16).contains(width))
    }
}
