//! Which model it is: the UNet, or a registered one.

use super::registry::{BuildModel, Registry};
use super::{Architecture, Arrays};
use crate::config::{Head, HeadKind, ImageOptions};
use crate::data::{CheckedDataset, Provenance};
use crate::diagnostic::Result;
use crate::params::ParamLayout;
use crate::params::module::AnySegmenter;
use burn::tensor::Device;
use std::sync::{Arc, Mutex, PoisonError};

/// An architecture, with the model that is built from it.
#[derive(Clone)]
pub struct ModelSpec<H = Head> {
    pub architecture: Architecture<H>,
    registered: Option<(String, BuildModel)>,
    images: ImageOptions,
    provenance: Option<Arc<Provenance>>,
}

/// The UNet.
impl<H> From<Architecture<H>> for ModelSpec<H> {
    fn from(architecture: Architecture<H>) -> Self {
        Self { architecture, registered: None, images: ImageOptions::default(), provenance: None }
    }
}

impl ModelSpec {
    /// The one that a plan and its data call for.
    pub fn of(data: &CheckedDataset) -> Result<Self> {
        Ok(Self::new(Architecture::of(data), data.plan.model_name())?.reading(data.plan.image_options().clone()))
    }
}

impl<H: HeadKind> ModelSpec<H> {
    /// Without a name it is the UNet. Fails unless the name is in an installed [`Registry`].
    pub fn new(architecture: Architecture<H>, name: Option<&str>) -> Result<Self> {
        let registered = name.map(|name| Registry::model(name).map(|build| (name.into(), build))).transpose()?;
        Ok(Self { architecture, registered, images: ImageOptions::default(), provenance: None })
    }

    /// For images that were read so.
    pub fn reading(self, images: ImageOptions) -> Self {
        Self { images, ..self }
    }

    pub fn image_options(&self) -> &ImageOptions {
        &self.images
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
        self.registered.as_ref().map(|(name, _)| name.as_str())
    }

    /// A registered model, on the CPU, so that every device starts from the same weights.
    pub(crate) fn build(&self, seed: u64) -> Option<Box<dyn AnySegmenter>> {
        // Burn has one random generator for the process.
        static SEEDED: Mutex<()> = Mutex::new(());
        let (_, build) = self.registered.as_ref()?;
        let Architecture { channels, widths, head, .. } = &self.architecture;
        let head = head.erased();
        let device = Device::flex().autodiff();
        let _alone = SEEDED.lock().unwrap_or_else(PoisonError::into_inner);
        device.seed(seed);
        Some(build(&Architecture::new(*channels, widths.clone(), head), &device))
    }

    pub(crate) fn layout(&self) -> Arc<ParamLayout> {
        match self.build(0) {
            Some(module) => module.into_survey().layout.into(),
            None => self.architecture.layout().into(),
        }
    }

    /// How many numbers are trained.
    pub fn parameters(&self) -> usize {
        self.layout().parameters()
    }

    /// The weights that training starts from.
    pub fn initial(&self, seed: u64) -> Arrays {
        match self.build(seed) {
            Some(module) => module.into_survey().arrays,
            None => self.architecture.initial(seed),
        }
    }

    /// Whether `arrays` are exactly this model's.
    pub fn fits(&self, arrays: &Arrays) -> bool {
        self.architecture.is_valid() && self.layout().fits(arrays)
    }
}

impl<H> std::fmt::Display for ModelSpec<H> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.registered {
            Some((name, _)) => f.write_str(name),
            None => self.architecture.fmt(f),
        }
    }
}
