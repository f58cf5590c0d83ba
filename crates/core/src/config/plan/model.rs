//! The network's shape, and where its first weights come from.

use crate::config::read::{self, Reader};
use crate::config::setting;
use crate::diagnostic::{Code, Diagnostic};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const WIDTHS: [usize; 5] = [16, 32, 64, 128, 256];

/// A ResNet as the encoder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoder {
    Resnet18,
    Resnet34,
    Resnet50,
}

impl Encoder {
    pub const ALL: [Self; 3] = [Self::Resnet18, Self::Resnet34, Self::Resnet50];
    /// How often it halves the image, and so the levels of the decoder.
    pub const HALVINGS: usize = 5;

    pub fn name(self) -> &'static str {
        match self {
            Self::Resnet18 => "resnet18",
            Self::Resnet34 => "resnet34",
            Self::Resnet50 => "resnet50",
        }
    }
}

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

pub(super) fn read_widths(reader: &mut Reader) -> Vec<usize> {
    let widths =
        reader.get("model.widths", "a list of 1 to 8 whole numbers from 1 to 2048, such as [16, 32, 64]", |value| {
            read::each(value, |width| read::whole(width, &(1..=2048))).filter(|widths| (1..=8).contains(&widths.len()))
        });
    widths.unwrap_or_else(|| WIDTHS.into())
}

pub(super) fn read_encoder(reader: &mut Reader) -> Option<Encoder> {
    let encoders = Encoder::ALL.map(|encoder| (encoder.name(), Some(encoder)));
    reader.choice("model.encoder", &[&[("none", None)], &encoders[..]].concat()).flatten()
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

impl super::Plan {
    /// The settings that can't stand beside an encoder, or without one.
    pub(super) fn against_encoder(&self) -> Option<Diagnostic> {
        let conflict = |message: &str| {
            Diagnostic::error(Code::Conflict, message).mark(self.origin("model.encoder"), "the encoder")
        };
        let widths = (self.widths.len() != Encoder::HALVINGS).then(|| format!("model.widths = {WIDTHS:?}"));
        match self.encoder {
            None if self.pretrained != Pretrained::No && self.origin("model.pretrained").is_some() => Some(
                conflict("only an encoder can be pretrained")
                    .mark(self.origin("model.pretrained"), "has no effect")
                    .fix(
                        "name the encoder",
                        [setting("model.encoder", Encoder::Resnet18.name())].into_iter().chain(widths.clone()),
                    )
                    .help("to start from an earlier run, use `model.init`"),
            ),
            Some(_) if widths.is_some() => Some(
                conflict("a ResNet needs 5 widths, one for each level of the decoder")
                    .mark(self.origin("model.widths"), format!("{} given", self.widths.len()))
                    .fix("set", widths),
            ),
            Some(_) if self.norm == NormKind::Group => Some(
                conflict("a ResNet's weights are made for batch norm")
                    .mark(self.origin("model.norm"), "another norm")
                    .fix("keep the encoder", [setting("model.norm", "batch")])
                    .fix("or keep group norm", [setting("model.encoder", "none"), setting("model.pretrained", false)]),
            ),
            _ => None,
        }
    }
}
