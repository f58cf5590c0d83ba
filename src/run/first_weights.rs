//! What training starts from: the seed's weights, a pretrained encoder's, or an earlier model's.

use super::Model;
use crate::config::{Encoder, HeadKind, Pretrained, Task, setting};
use crate::data::CheckedDataset;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Array, Arrays, ModelSpec, resnet};
use safetensors::tensor::{Dtype, SafeTensors};
use std::io::Read;
use std::path::{Path, PathBuf};
use surefoot_core::files;

/// Several times a ResNet-50.
const MOST_BYTES: u64 = 1 << 30;

/// The weights that timm publishes for an encoder, and where they are kept.
pub struct HubWeights {
    pub encoder: Encoder,
    pub file: PathBuf,
}

impl HubWeights {
    /// `None` unless a new run on `data` starts from them.
    pub fn needed_for(data: &CheckedDataset) -> Option<Self> {
        let encoder =
            data.plan.encoder.filter(|_| data.plan.pretrained == Pretrained::Hub && data.plan.init.is_none())?;
        Some(Self::in_cache(encoder, data.cache()))
    }

    pub(crate) fn in_cache(encoder: Encoder, cache: &Path) -> Self {
        Self { encoder, file: cache.join(format!("encoders/{}.a1_in1k.safetensors", encoder.name())) }
    }

    pub fn address(&self) -> String {
        let hub = std::env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty());
        let hub = hub.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
        format!("{hub}/{}/resolve/main/model.safetensors", self.repository())
    }

    pub(crate) fn repository(&self) -> String {
        format!("timm/{}.a1_in1k", self.encoder.name())
    }

    /// Adds how to do without the network.
    pub fn by_hand(&self, error: Diagnostic) -> Diagnostic {
        error
            .help(format!("on any machine, download {}, and save it here as {}", self.address(), self.file.display()))
            .fix(
                "or save it anywhere, and name it",
                [setting("model.pretrained", format!("{}.safetensors", self.encoder.name()))],
            )
    }
}

/// The weights of a new run on `data`. Those from the hub must have been fetched by [`crate::fetch::encoder`].
pub fn first_arrays(data: &CheckedDataset) -> Result<Arrays> {
    let plan = &data.plan;
    let mut arrays = ModelSpec::of(data)?.initial(plan.seed);
    if plan.recipe().starts_at_prior {
        start_at_prior(data, &mut arrays);
    }
    if let Some(init) = &plan.init {
        super::parent::take_weights(&Model::file(init), data, &mut arrays)?;
    } else if let Some(hub) = HubWeights::needed_for(data) {
        take_from_timm(&hub.file, hub.encoder, &mut arrays).map_err(|error| hub.by_hand(*error))?;
    } else if let (Some(encoder), Pretrained::File(path)) = (plan.encoder, &plan.pretrained) {
        take_from_timm(path, encoder, &mut arrays).map_err(|error| {
            error.mark(plan.origin("model.pretrained"), "this file").help(format!(
                "name a .safetensors file of float32 weights, as timm or torchvision name those of {}",
                encoder.name()
            ))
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
    biases.for_each(|(_, bias)| bias.values.clone_from(&logits));
}

fn take_from_timm(path: &Path, encoder: Encoder, arrays: &mut Arrays) -> std::result::Result<(), Box<Diagnostic>> {
    let mut attempt = || -> std::result::Result<(), Box<dyn std::error::Error>> {
        let (mut file, mut bytes) = (files::open(path)?, Vec::new());
        if file.metadata()?.len() > MOST_BYTES {
            return Err("it is far larger than a ResNet".into());
        }
        file.read_to_end(&mut bytes)?;
        let tensors = SafeTensors::deserialize(&bytes).map_err(|_| "it is not a whole .safetensors file")?;
        // ResNet-34 has every layer of ResNet-18, and ResNet-101 every layer of ResNet-50.
        let has_block = |(stage, nth)| tensors.tensor(&format!("layer{stage}.{nth}.conv1.weight")).is_ok();
        if (1..).zip(resnet::blocks(encoder)).any(has_block) {
            return Err("it holds a deeper network".into());
        }
        for (name, own) in arrays.iter_mut().filter_map(|(name, own)| Some((resnet::timm_name(name)?, own))) {
            let view = tensors.tensor(&name).map_err(|_| format!("it has no {name}"))?;
            if view.dtype() != Dtype::F32 {
                return Err(format!("its {name} is of type {:?}", view.dtype()).into());
            }
            let theirs = Array { shape: view.shape().into(), values: bytemuck::pod_collect_to_vec(view.data()) };
            let theirs = if name == "conv1.weight" { for_channels(theirs, own.shape[1]) } else { theirs };
            if theirs.shape != own.shape {
                return Err(format!("its {name} has the shape {:?}, not {:?}", theirs.shape, own.shape).into());
            } else if !theirs.values.iter().all(|value| value.is_finite()) {
                return Err(format!("its {name} is not finite").into());
            }
            *own = theirs;
        }
        Ok(())
    };
    attempt().map_err(|cause| {
        Diagnostic::error(
            Code::Pretrained,
            format!("can't take the weights of {} from this file: {cause}", encoder.name()),
        )
        .file(path.display())
        .into()
    })
}

/// Filters for RGB, made to give about the same response to other channels: summed for grey, repeated for any more.
fn for_channels(rgb: Array, channels: usize) -> Array {
    let [outputs, 3, height @ (1..), width @ (1..)] = rgb.shape[..] else { return rgb };
    let (area, share) = (height * width, 3.0 / channels as f32);
    let values = rgb.values.chunks_exact(3 * area).flat_map(|filter| {
        (0..channels * area).map(move |at| match channels {
            1 => filter[at] + filter[area + at] + filter[2 * area + at],
            _ => share * filter[at % (3 * area)],
        })
    });
    Array { shape: vec![outputs, channels, height, width], values: values.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rgb_filters_keep_their_response_to_a_flat_picture() {
        let rgb = Array { shape: vec![1, 3, 1, 2], values: vec![1.0, 2.0, 10.0, 20.0, 100.0, 200.0] };
        assert_eq!(for_channels(rgb.clone(), 3), rgb);
        assert_eq!(for_channels(rgb.clone(), 1).values, [111.0, 222.0]);
        assert_eq!(for_channels(rgb, 6).values, [0.5, 1.0, 5.0, 10.0, 50.0, 100.0].repeat(2));
    }
}
