//! The pretrained weights that timm publishes: where they are kept, and how they become an encoder's.

use crate::config::{Backbone, Pretrained, setting};
use crate::data::CheckedDataset;
use crate::diagnostic::{Code, Diagnostic};
use crate::model::{Array, Arrays, convnext, resnet};
use crate::params::layout::ENCODER;
use safetensors::tensor::{Dtype, SafeTensors};
use std::io::Read;
use std::path::{Path, PathBuf};
use surefoot_core::files;

/// Those that read the images, in a ResNet and in a ConvNeXt.
const FIRST_LAYERS: [&str; 2] = ["conv1.weight", "stem.0.weight"];
/// Several times the largest encoder.
const MOST_BYTES: u64 = 1 << 30;

/// The weights that timm publishes for an encoder, and where they are kept.
pub(crate) struct PublishedWeights {
    pub backbone: Backbone,
    pub file: PathBuf,
}

impl PublishedWeights {
    /// `None` unless a new run on `data` starts from them.
    pub fn needed_for(data: &CheckedDataset) -> Option<Self> {
        let backbone =
            data.plan.backbone().filter(|_| data.plan.pretrained == Pretrained::Hub && data.plan.init.is_none())?;
        Some(Self::in_cache(backbone, data.cache()))
    }

    pub fn in_cache(backbone: Backbone, cache: &Path) -> Self {
        Self { backbone, file: cache.join(format!("encoders/{}.safetensors", backbone.timm_name())) }
    }

    pub fn address(&self) -> String {
        let hub = std::env::var("HF_ENDPOINT").ok().filter(|hub| !hub.is_empty());
        let hub = hub.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
        format!("{hub}/{}/resolve/main/model.safetensors", self.repository())
    }

    pub fn repository(&self) -> String {
        format!("timm/{}", self.backbone.timm_name())
    }

    /// Adds how to do without the network.
    pub fn by_hand(&self, error: Diagnostic) -> Diagnostic {
        error
            .help(format!("on any machine, download {}, and save it here as {}", self.address(), self.file.display()))
            .fix(
                "or save it anywhere, and name it",
                [setting("model.pretrained", format!("{}.safetensors", self.backbone.name()))],
            )
    }
}

/// What only a deeper network has. ResNet-34 has every layer of ResNet-18, and ConvNeXt-Small every layer of Tiny.
fn one_block_too_many(backbone: Backbone) -> Vec<String> {
    let of_resnet = backbone.resnet().into_iter().flat_map(resnet::blocks).zip(1..);
    let of_resnet = of_resnet.map(|(blocks, stage)| format!("layer{stage}.{blocks}.conv1.weight"));
    let of_convnext = backbone.convnext().into_iter().flat_map(convnext::stages).enumerate();
    of_resnet.chain(of_convnext.map(|(stage, (_, blocks))| format!("stages.{stage}.blocks.{blocks}.gamma"))).collect()
}

/// `None` for the decoder's values.
fn their_name(backbone: Backbone, name: &str) -> Option<String> {
    if backbone.resnet().is_some() { resnet::timm_name(name) } else { name.strip_prefix(ENCODER).map(Into::into) }
}

/// A linear layer and a 1×1 convolution differ only by axes of 1.
fn is_same_shape(first: &[usize], second: &[usize]) -> bool {
    first.iter().filter(|&&len| len != 1).eq(second.iter().filter(|&&len| len != 1))
}

/// Replaces the encoder's `arrays` by the file's.
pub(super) fn take(path: &Path, backbone: Backbone, arrays: &mut Arrays) -> std::result::Result<(), Box<Diagnostic>> {
    let mut attempt = || -> std::result::Result<(), Box<dyn std::error::Error>> {
        let mut file = files::open(path)?;
        let mut bytes = Vec::new();
        if file.metadata()?.len() > MOST_BYTES {
            return Err("it is far larger than an encoder".into());
        }
        file.read_to_end(&mut bytes)?;
        let tensors = SafeTensors::deserialize(&bytes).map_err(|_| "it is not a whole .safetensors file")?;
        if one_block_too_many(backbone).iter().any(|name| tensors.tensor(name).is_ok()) {
            return Err("it holds a deeper network".into());
        }
        for (name, own) in arrays.iter_mut().filter_map(|(name, own)| Some((their_name(backbone, name)?, own))) {
            let view = tensors.tensor(&name).map_err(|_| format!("it has no {name}"))?;
            if view.dtype() != Dtype::F32 {
                return Err(format!("its {name} is of type {:?}", view.dtype()).into());
            }
            let theirs = Array { shape: view.shape().into(), values: bytemuck::pod_collect_to_vec(view.data()) };
            let theirs = if FIRST_LAYERS.contains(&&*name) { for_channels(theirs, own.shape[1]) } else { theirs };
            if !is_same_shape(&theirs.shape, &own.shape) {
                return Err(format!("its {name} has the shape {:?}, not {:?}", theirs.shape, own.shape).into());
            } else if !theirs.values.iter().all(|value| value.is_finite()) {
                return Err(format!("its {name} is not finite").into());
            }
            own.values = theirs.values;
        }
        Ok(())
    };
    attempt().map_err(|cause| {
        Diagnostic::error(
            Code::Pretrained,
            format!("can't take the weights of {} from this file: {cause}", backbone.name()),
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
