//! Surefoot's own networks. They are built anew from a [`crate::params::ParamStore`] for each pass.

use super::convnext::ConvNeXtUNet;
use super::unet3d::UNet3d;
use super::{ForwardPass, Logits, ModelSpec, Segmenter, UNet};
use crate::config::HeadKind;
use crate::nn::Images;
use crate::params::layout::Source;

#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum BuiltIn {
    UNet(UNet),
    UNet3d(UNet3d),
    ConvNeXt(ConvNeXtUNet),
}

impl BuiltIn {
    pub fn new<H: HeadKind>(spec: &ModelSpec<H>, source: &mut impl Source) -> Self {
        if let Some(volumes) = spec.volumes_in_3d() {
            return Self::UNet3d(UNet3d::new(&spec.architecture, volumes, source));
        }
        match spec.convnext() {
            Some(variant) => Self::ConvNeXt(ConvNeXtUNet::new(variant, &spec.architecture, source)),
            None => Self::UNet(UNet::new(&spec.architecture, source).with_frozen_encoder(spec.freezes_encoder())),
        }
    }

    pub fn size_multiple(&self) -> usize {
        match self {
            Self::UNet(network) => network.size_multiple(),
            Self::UNet3d(network) => network.size_multiple(),
            Self::ConvNeXt(network) => network.size_multiple(),
        }
    }

    pub fn forward(&self, images: Images, pass: &mut ForwardPass) -> Vec<Logits> {
        let padded = pass.padded(images, self.size_multiple());
        match self {
            Self::UNet(network) => Segmenter::forward(network, padded, pass),
            Self::UNet3d(network) => network.forward(padded, pass),
            Self::ConvNeXt(network) => network.forward(padded, pass),
        }
    }
}
