//! What training starts from: the seed's weights, a pretrained encoder's, or an earlier model's.

use super::Model;
use super::timm::{self, PublishedWeights};
use crate::config::{HeadKind, Pretrained, Task};
use crate::data::CheckedDataset;
use crate::diagnostic::Result;
use crate::model::{Arrays, ModelSpec};

/// The weights of a new run on `data`. Those from the hub must have been fetched by [`crate::fetch::encoder`].
pub fn first_arrays(data: &CheckedDataset) -> Result<Arrays> {
    let plan = &data.plan;
    let mut arrays = ModelSpec::of(data)?.initial(plan.seed);
    if plan.recipe().starts_at_prior {
        start_at_prior(data, &mut arrays);
    }
    if let Some(init) = &plan.init {
        super::parent::take_weights(&Model::file(init), data, &mut arrays)?;
    } else if let Some(hub) = PublishedWeights::needed_for(data) {
        timm::take(&hub.file, hub.backbone, &mut arrays).map_err(|error| hub.by_hand(*error))?;
    } else if let (Some(encoder), Pretrained::File(path)) = (plan.backbone(), &plan.pretrained) {
        timm::take(path, encoder, &mut arrays).map_err(|error| {
            error
                .mark(plan.origin("model.pretrained"), "this file")
                .help(format!("name a .safetensors file of float32 weights, as timm names those of {}", encoder.name()))
        })?;
    }
    Ok(arrays)
}

/// So that the first steps aren't spent on learning that most pixels are background.
fn start_at_prior(data: &CheckedDataset, arrays: &mut Arrays) {
    const LEAST_SHARE: f64 = 1e-3;
    let shares = data.class_shares().into_iter().map(|share| share.clamp(LEAST_SHARE, 1.0 - LEAST_SHARE));
    let logits: Vec<f32> = match data.reading().head.task() {
        Task::Multiclass => shares.map(|share| share.ln() as f32).collect(),
        _ => shares.skip(1).map(|share| (share / (1.0 - share)).ln() as f32).collect(),
    };
    let biases =
        arrays.iter_mut().filter(|(name, own)| name.ends_with("head.bias") && own.values.len() == logits.len());
    for (_, bias) in biases {
        bias.values.clone_from(&logits);
    }
}
