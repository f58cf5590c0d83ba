//! Which model it is: the UNet, a ConvNeXt, or a registered one.

use super::registry::{BuildModel, Registry};
use super::{Architecture, Arrays, BuiltIn};
use crate::config::{Backbone, ConvNeXt, Head, HeadKind, ImageOptions, NormKind, Plan, VolumeOptions};
use crate::data::{CheckedDataset, Provenance};
use crate::diagnostic::Result;
use crate::params::ParamLayout;
use crate::params::layout::Initial;
use crate::params::module::AnySegmenter;
use burn::tensor::Device;
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex, PoisonError};

/// What a plan says of its model, besides the [`Architecture`]. The default is the UNet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelChoice {
    name: Option<String>,
    freezes_encoder: bool,
    #[serde(default)]
    images: ImageOptions,
}

impl ModelChoice {
    pub fn of(plan: &Plan) -> Self {
        let convnext = plan.backbone().and_then(Backbone::convnext).map(ConvNeXt::name);
        Self {
            name: plan.model_name().or(convnext).map(Into::into),
            freezes_encoder: plan.freezes_encoder(),
            images: plan.image_options().clone(),
        }
    }

    /// Fails as [`ModelSpec::new`] does.
    pub fn spec<H: HeadKind>(&self, architecture: Architecture<H>) -> Result<ModelSpec<H>> {
        let spec = ModelSpec::new(architecture, self.name.as_deref())?.reading(self.images.clone());
        Ok(ModelSpec { freezes_encoder: self.freezes_encoder, ..spec })
    }

    /// The planes of one sample.
    pub(crate) fn depth(&self) -> usize {
        self.images.depth()
    }
}

#[derive(Clone)]
enum Network {
    UNet,
    ConvNeXt(ConvNeXt),
    Registered(String, BuildModel),
}

/// An architecture, with the model that is built from it.
#[derive(Clone)]
pub struct ModelSpec<H = Head> {
    pub architecture: Architecture<H>,
    network: Network,
    freezes_encoder: bool,
    images: ImageOptions,
    provenance: Option<Arc<Provenance>>,
}

/// The UNet.
impl<H> From<Architecture<H>> for ModelSpec<H> {
    fn from(architecture: Architecture<H>) -> Self {
        let images = ImageOptions::default();
        Self { architecture, network: Network::UNet, freezes_encoder: false, images, provenance: None }
    }
}

impl ModelSpec {
    /// The one that a plan and its data call for.
    pub fn of(data: &CheckedDataset) -> Result<Self> {
        ModelChoice::of(&data.plan).spec(Architecture::of(data))
    }
}

impl<H: HeadKind> ModelSpec<H> {
    /// Without a name it is the UNet. Fails unless the name is a ConvNeXt's, or is in an installed [`Registry`].
    pub fn new(architecture: Architecture<H>, name: Option<&str>) -> Result<Self> {
        let network = match name.map(|name| (name, ConvNeXt::named(name))) {
            None => Network::UNet,
            Some((_, Some(variant))) => Network::ConvNeXt(variant),
            Some((name, None)) => Network::Registered(name.into(), Registry::model(name)?),
        };
        Ok(Self { network, ..architecture.into() })
    }

    /// For images that were read so.
    pub fn reading(self, images: ImageOptions) -> Self {
        Self { images, ..self }
    }

    pub fn image_options(&self) -> &ImageOptions {
        &self.images
    }

    /// Without what only training uses.
    pub(crate) fn for_inference(&self) -> Self {
        Self { architecture: self.architecture.clone().for_inference(), ..self.clone() }
    }

    /// Set for the 3D UNet.
    pub(crate) fn volumes_in_3d(&self) -> Option<VolumeOptions> {
        self.images.volumes.filter(|volumes| volumes.is_3d())
    }

    /// What a volume's planes must be a multiple of.
    pub(crate) fn depth_multiple(&self) -> usize {
        let levels =
            self.volumes_in_3d().into_iter().flat_map(|volumes| volumes.levels(self.architecture.widths.len()));
        1 << levels.filter(|level| level.halves_planes).count()
    }

    pub(crate) fn trained_on(self, provenance: Option<Provenance>) -> Self {
        Self { provenance: provenance.map(Arc::new), ..self }
    }

    /// 0.1 kept none.
    pub fn provenance(&self) -> Option<&Provenance> {
        self.provenance.as_deref()
    }

    /// `None` for the UNet.
    pub fn name(&self) -> Option<&str> {
        self.registered_name().or(self.convnext().map(ConvNeXt::name))
    }

    pub(crate) fn registered_name(&self) -> Option<&str> {
        if let Network::Registered(name, _) = &self.network { Some(name) } else { None }
    }

    pub(crate) fn convnext(&self) -> Option<ConvNeXt> {
        if let Network::ConvNeXt(variant) = self.network { Some(variant) } else { None }
    }

    pub fn backbone(&self) -> Option<Backbone> {
        self.convnext().map(Backbone::ConvNeXt).or(self.architecture.encoder.map(Backbone::ResNet))
    }

    pub fn freezes_encoder(&self) -> bool {
        self.freezes_encoder
    }

    /// A registered model, on the CPU, so that every device starts from the same weights.
    pub(crate) fn build(&self, seed: u64) -> Option<Box<dyn AnySegmenter>> {
        // Burn has one random generator for the process.
        static SEEDED: Mutex<()> = Mutex::new(());
        let Network::Registered(_, build) = &self.network else { return None };
        let Architecture { channels, widths, head, .. } = &self.architecture;
        let head = head.erased();
        let device = Device::flex().autodiff();
        let _alone = SEEDED.lock().unwrap_or_else(PoisonError::into_inner);
        device.seed(seed);
        Some(build(&Architecture::new(*channels, widths.clone(), head), &device))
    }

    /// With a frozen encoder's parameters among the trained ones.
    pub(crate) fn layout(&self) -> Arc<ParamLayout> {
        if let Some(module) = self.build(0) {
            return module.into_survey().layout.into();
        }
        let mut layout = ParamLayout::default();
        BuiltIn::new(self, &mut layout);
        layout.into()
    }

    /// How many numbers the model learns, or has learnt before.
    pub fn parameters(&self) -> usize {
        self.layout().parameters()
    }

    /// The weights that training starts from.
    pub fn initial(&self, seed: u64) -> Arrays {
        if let Some(module) = self.build(seed) {
            return module.into_survey().arrays;
        }
        let mut initial = Initial { seed, arrays: Arrays::new() };
        BuiltIn::new(self, &mut initial);
        initial.arrays
    }

    /// Whether `arrays` are exactly this model's.
    pub fn fits(&self, arrays: &Arrays) -> bool {
        let is_plain = self.name().is_none() && self.backbone().is_none() && self.architecture.norm == NormKind::Batch;
        self.architecture.is_valid()
            && self.images.volumes.is_none_or(|volumes| volumes.is_valid() && (is_plain || !volumes.is_3d()))
            && self.backbone().is_none_or(|backbone| backbone.widths().len() == self.architecture.widths.len())
            && self.layout().fits(arrays)
    }
}

impl<H> std::fmt::Display for ModelSpec<H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.network {
            Network::UNet if self.images.depth() > 1 => write!(f, "3D {}", self.architecture),
            Network::UNet => self.architecture.fmt(f),
            Network::ConvNeXt(variant) => write!(f, "{} on {}", self.architecture, variant.name()),
            Network::Registered(name, _) => f.write_str(name),
        }?;
        f.write_str(if self.freezes_encoder { ", which is frozen" } else { "" })
    }
}
