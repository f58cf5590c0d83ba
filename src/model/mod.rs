//! Models: the [`Segmenter`] trait and the [`Registry`] for your own, and Surefoot's UNet with its encoders.

pub(crate) mod convnext;
pub(crate) mod resnet;

mod architecture;
mod blocks;
mod built_in;
mod labels;
mod outputs;
mod registry;
mod segmenter;
mod spec;
mod unet;
mod unet3d;

#[doc(hidden)]
pub use crate::compat::model::*;
pub use crate::params::{Array, Arrays};
pub use architecture::Architecture;
pub use blocks::Norm;
pub(crate) use built_in::BuiltIn;
pub use labels::Labels;
pub(crate) use outputs::activate;
pub use outputs::{Logits, Probabilities};
pub use registry::Registry;
pub(crate) use segmenter::Level;
pub use segmenter::{ForwardPass, Segmenter};
pub use spec::{ModelChoice, ModelSpec};
pub use unet::UNet;
