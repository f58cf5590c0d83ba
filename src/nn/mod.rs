//! Fused layers. They are an optional speed-up: a model can mix them with Burn's own, through [`FeatureMap::from_tensor`]
//! and [`FeatureMap::into_tensor`].

pub(crate) mod feature_map;

mod modules;
mod operators;
mod volume_layers;

#[cfg(feature = "gpu")]
pub use crate::backend::Arithmetic;
pub use crate::backend::{Engine, Images, Isa, Masks, NORM_EPSILON, Update, download};
pub use feature_map::{ConvNorm, FeatureMap, Layers, Skip, Statistics};
pub use modules::{ConvNormRelu, UpConv};
pub(crate) use operators::{Affine, Operators};
pub(crate) use volume_layers::VolumeLayers;
