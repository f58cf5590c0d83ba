//! Models: the [`Segmenter`] trait and the [`Registry`] for your own, and Surefoot's UNet.

pub(crate) mod resnet;

mod architecture;
mod blocks;
mod labels;
mod outputs;
mod registry;
mod segmenter;
mod spec;
mod unet;

#[doc(hidden)]
pub use crate::compat::model::*;
pub use crate::params::{Array, Arrays};
pub use architecture::Architecture;
pub use blocks::Norm;
pub use labels::Labels;
pub(crate) use outputs::activate;
pub use outputs::{Logits, Probabilities};
pub use registry::Registry;
pub(crate) use segmenter::Level;
pub use segmenter::{ForwardPass, Segmenter};
pub use spec::ModelSpec;
pub use unet::UNet;
