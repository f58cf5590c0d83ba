//! The pretrained encoders, and how they are trained.

use super::model::WIDTHS;
use super::{NormKind, Plan, Pretrained};
use crate::config::read::Reader;
use crate::config::setting;
use crate::diagnostic::{Code, Diagnostic};
use serde::{Deserialize, Serialize};
use std::ops::Bound::{Excluded, Unbounded};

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

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ConvNeXt {
    Atto,
    Tiny,
}

impl ConvNeXt {
    const ALL: [Self; 2] = [Self::Atto, Self::Tiny];

    pub fn name(self) -> &'static str {
        match self {
            Self::Atto => "convnext-atto",
            Self::Tiny => "convnext-tiny",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|variant| variant.name() == name)
    }
}

/// Any value of `model.encoder`. [`Encoder`] itself can't grow, because programs match on it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Backbone {
    ResNet(Encoder),
    ConvNeXt(ConvNeXt),
}

impl Backbone {
    pub fn all() -> impl Iterator<Item = Self> {
        Encoder::ALL.map(Self::ResNet).into_iter().chain(ConvNeXt::ALL.map(Self::ConvNeXt))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ResNet(encoder) => encoder.name(),
            Self::ConvNeXt(variant) => variant.name(),
        }
    }

    /// timm's name for the weights that it starts from.
    pub fn timm_name(self) -> String {
        match self {
            Self::ResNet(encoder) => format!("{}.a1_in1k", encoder.name()),
            Self::ConvNeXt(ConvNeXt::Atto) => "convnext_atto.d2_in1k".into(),
            Self::ConvNeXt(ConvNeXt::Tiny) => "convnext_tiny.fb_in22k_ft_in1k".into(),
        }
    }

    pub fn resnet(self) -> Option<Encoder> {
        if let Self::ResNet(encoder) = self { Some(encoder) } else { None }
    }

    pub fn convnext(self) -> Option<ConvNeXt> {
        if let Self::ConvNeXt(variant) = self { Some(variant) } else { None }
    }

    /// Its decoder's default, from the finest level. The number of levels is fixed.
    pub fn widths(self) -> &'static [usize] {
        match self {
            Self::ResNet(_) => &WIDTHS,
            Self::ConvNeXt(_) => &[32, 64, 128],
        }
    }

    /// Of the decoder's learning rate. At the whole of it, a ConvNeXt forgets what it knew.
    fn rate_share(self) -> f64 {
        match self {
            Self::ResNet(_) => 1.0,
            Self::ConvNeXt(ConvNeXt::Atto) => 0.3,
            Self::ConvNeXt(ConvNeXt::Tiny) => 0.15,
        }
    }
}

impl Serialize for Backbone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Debug)]
pub(super) struct EncoderPlan {
    pub backbone: Option<Backbone>,
    is_frozen: bool,
    learning_rate: Option<f64>,
}

impl EncoderPlan {
    pub fn read(reader: &mut Reader) -> Self {
        let backbones = Backbone::all().map(|backbone| (backbone.name(), Some(backbone)));
        let choices = Vec::from_iter([("none", None)].into_iter().chain(backbones));
        Self {
            backbone: reader.choice("model.encoder", &choices).flatten(),
            is_frozen: reader.flag("model.freeze_encoder").unwrap_or(false),
            learning_rate: reader.real("train.encoder_learning_rate", (Excluded(0.0), Unbounded)),
        }
    }
}

impl Plan {
    pub fn backbone(&self) -> Option<Backbone> {
        self.encoder_plan.backbone
    }

    pub fn freezes_encoder(&self) -> bool {
        self.encoder_plan.is_frozen
    }

    /// The encoder's learning rate, as a share of `train.learning_rate`.
    pub fn encoder_rate_share(&self) -> f64 {
        match self.encoder_plan.learning_rate {
            Some(rate) => rate / self.train.learning_rate,
            None => self.backbone().filter(|_| self.encoder_has_learnt()).map_or(1.0, Backbone::rate_share),
        }
    }

    fn encoder_has_learnt(&self) -> bool {
        self.pretrained != Pretrained::No || self.init.is_some()
    }

    /// The settings that can't stand beside an encoder, or without one.
    pub(super) fn against_encoder(&self) -> Option<Diagnostic> {
        match self.backbone() {
            Some(backbone) => self.against_backbone(backbone).or_else(|| self.against_freezing()),
            None => self.without_encoder(),
        }
    }

    fn encoder_conflict(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(Code::Conflict, message.into()).mark(self.origin("model.encoder"), "the encoder")
    }

    fn widths_for(&self, backbone: Backbone) -> Option<String> {
        (self.widths.len() != backbone.widths().len()).then(|| format!("model.widths = {:?}", backbone.widths()))
    }

    fn without_encoder(&self) -> Option<Diagnostic> {
        // Until a parent has given its shape, it may still bring one.
        let is_settled = self.init.is_none() || self.origin("model.widths").is_some();
        let uses = [
            ("model.pretrained", "be pretrained", self.pretrained != Pretrained::No),
            ("model.freeze_encoder", "be frozen", is_settled && self.freezes_encoder()),
            ("train.encoder_learning_rate", "have a rate of its own", is_settled),
        ];
        let (key, what, _) = uses.into_iter().find(|&(key, _, matters)| matters && self.origin(key).is_some())?;
        let backbone = Backbone::ResNet(Encoder::Resnet18);
        let lines = [setting("model.encoder", backbone.name())].into_iter().chain(self.widths_for(backbone));
        let error =
            self.encoder_conflict(format!("only an encoder can {what}")).mark(self.origin(key), "has no effect");
        Some(error.fix("name the encoder", lines).help("to start from an earlier run, use `model.init`"))
    }

    fn against_backbone(&self, backbone: Backbone) -> Option<Diagnostic> {
        let family = if backbone.resnet().is_some() { "ResNet" } else { "ConvNeXt" };
        if let Some(widths) = self.widths_for(backbone) {
            let levels = backbone.widths().len();
            let error =
                self.encoder_conflict(format!("a {family} needs {levels} widths, one for each level of the decoder"));
            let error = error.mark(self.origin("model.widths"), format!("{} given", self.widths.len()));
            let plain = [setting("model.encoder", "none"), setting("model.pretrained", false)];
            return Some(error.fix("set", [widths]).fix("or keep the widths, for a plain UNet", plain));
        }
        match backbone {
            Backbone::ResNet(_) if self.norm == NormKind::Group => Some(
                self.encoder_conflict("a ResNet's weights are made for batch norm")
                    .mark(self.origin("model.norm"), "another norm")
                    .fix("keep the encoder", [setting("model.norm", "batch")])
                    .fix("or keep group norm", [setting("model.encoder", "none"), setting("model.pretrained", false)]),
            ),
            Backbone::ConvNeXt(_) if self.deep_supervision => Some(
                self.encoder_conflict("a ConvNeXt's decoder has no heads for deep supervision")
                    .mark(self.origin("model.deep_supervision"), "has no effect")
                    .fix("set", [setting("model.deep_supervision", false)]),
            ),
            _ => None,
        }
    }

    fn against_freezing(&self) -> Option<Diagnostic> {
        let (message, key) = if !self.freezes_encoder() {
            return None;
        } else if !self.encoder_has_learnt() {
            ("a frozen encoder would keep its random weights", "model.pretrained")
        } else if self.encoder_plan.learning_rate.is_some() {
            ("a frozen encoder has no learning rate", "train.encoder_learning_rate")
        } else {
            return None;
        };
        let error = Diagnostic::error(Code::Conflict, message).mark(self.origin("model.freeze_encoder"), "frozen");
        Some(error.mark(self.origin(key), "set here").fix("to train it, set", [setting("model.freeze_encoder", false)]))
    }
}
