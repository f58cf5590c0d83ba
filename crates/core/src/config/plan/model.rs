//! The network's shape, and where its first weights come from.

use super::{Backbone, Encoder};
use crate::config::read::{self, Reader};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub(super) const WIDTHS: [usize; 5] = [16, 32, 64, 128, 256];

/// How much smaller than the image a network's coarsest level is.
pub fn reduction(encoder: Option<Encoder>, widths: &[usize]) -> usize {
    1 << encoder.map_or(widths.len() - 1, |_| Encoder::HALVINGS)
}

/// Where an encoder's first weights come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Pretrained {
    /// timm's, trained on ImageNet.
    Hub,
    File(PathBuf),
    /// The seed.
    No,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NormKind {
    #[default]
    Batch,
    Group,
}

impl NormKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Batch => "batch",
            Self::Group => "group",
        }
    }
}

pub(super) fn read_widths(reader: &mut Reader, backbone: Option<Backbone>) -> Vec<usize> {
    let widths =
        reader.get("model.widths", "a list of 1 to 8 whole numbers from 1 to 2048, such as [16, 32, 64]", |value| {
            read::each(value, |width| read::whole(width, &(1..=2048))).filter(|widths| (1..=8).contains(&widths.len()))
        });
    widths.unwrap_or_else(|| backbone.map_or(&WIDTHS[..], Backbone::widths).into())
}

pub(super) fn read_pretrained(reader: &mut Reader) -> Pretrained {
    let read = |value: &toml::Value| value.as_bool().map(Some).or(read::text(value).map(|_| None));
    match reader.get("model.pretrained", "true, false or a .safetensors file", read) {
        None | Some(Some(true)) => Pretrained::Hub,
        Some(Some(false)) => Pretrained::No,
        Some(None) => reader.path("model.pretrained").map_or(Pretrained::No, Pretrained::File),
    }
}

pub(super) fn read_norm(reader: &mut Reader) -> NormKind {
    reader.choice("model.norm", &[NormKind::Batch, NormKind::Group].map(|norm| (norm.name(), norm))).unwrap_or_default()
}
