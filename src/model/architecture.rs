//! A network's shape, as a model file stores it.

use crate::config::{Encoder, Head, NormKind, Plan};
use crate::data::CheckedDataset;
use serde::{Deserialize, Serialize};

/// All that decides which weights a network has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Architecture<H> {
    pub channels: usize,
    /// The channels of each level, from the finest. With an encoder, those of the way up alone.
    pub widths: Vec<usize>,
    pub head: H,
    #[serde(default)]
    pub encoder: Option<Encoder>,
    #[serde(default)]
    pub norm: NormKind,
    /// The coarser levels of the way up have heads too, which only training uses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deep_supervision: bool,
}

impl<H> Architecture<H> {
    /// A plain UNet with batch norm.
    pub fn new(channels: usize, widths: Vec<usize>, head: H) -> Self {
        Self { channels, widths, head, encoder: None, norm: NormKind::Batch, deep_supervision: false }
    }

    pub fn planned(plan: &Plan, channels: usize, head: H) -> Self {
        let (encoder, norm, deep_supervision) = (plan.encoder, plan.norm, plan.deep_supervision);
        Self { channels, widths: plan.widths.clone(), head, encoder, norm, deep_supervision }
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
