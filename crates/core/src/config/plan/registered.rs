//! A model or a loss that a program has registered, in place of Surefoot's own.

use super::{Backbone, ConvNeXt, NormKind, Plan, Settings};
use crate::config::read::Reader;
use crate::config::setting;
use crate::diagnostic::{Code, Diagnostic};

/// What `model.name` and `loss.name` call Surefoot's own.
const OWN_MODEL: &str = "unet";
const OWN_LOSS: &str = "builtin";

#[derive(Clone, Debug)]
pub struct Registered {
    model: Option<String>,
    loss: Option<String>,
}

impl Registered {
    pub fn read(reader: &mut Reader, settings: &Settings, backbone: Option<Backbone>) -> Self {
        let model = reader.text("model.name").filter(|name| name != OWN_MODEL);
        if let Some(variant) = model.as_deref().and_then(ConvNeXt::named) {
            let error = Diagnostic::error(Code::Conflict, format!("`{}` is an encoder", variant.name()));
            let lines = [setting("model.name", OWN_MODEL), setting("model.encoder", variant.name())];
            reader.problems.push(error.mark(reader.draft.origin("model.name"), "named as a model").fix("set", lines));
        }
        let loss = reader.text("loss.name").filter(|name| name != OWN_LOSS);
        let of_unet = [
            ("model.encoder", backbone.is_some()),
            ("model.norm", settings.norm != NormKind::Batch),
            ("model.deep_supervision", settings.deep_supervision),
        ];
        let of_own_loss =
            ["loss.class_weights", "loss.focal", "loss.tversky"].map(|key| (key, reader.draft.origin(key).is_some()));
        for (name_key, name, keys) in [("model.name", &model, of_unet), ("loss.name", &loss, of_own_loss)] {
            for (key, _) in keys.into_iter().filter(|&(_, is_set)| is_set && name.is_some()) {
                let error = Diagnostic::error(Code::Conflict, format!("`{key}` has no effect beside `{name_key}`"))
                    .mark(reader.draft.origin(key), "for Surefoot's own")
                    .mark(reader.draft.origin(name_key), "replaces that");
                reader.problems.push(error.help("delete one of the two lines"));
            }
        }
        Self { model, loss }
    }
}

impl Plan {
    /// `None` for the UNet.
    pub fn model_name(&self) -> Option<&str> {
        self.registered.model.as_deref()
    }

    /// `None` for the loss of `loss.kind`.
    pub fn loss_name(&self) -> Option<&str> {
        self.registered.loss.as_deref()
    }
}
