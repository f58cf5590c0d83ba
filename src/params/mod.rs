//! A model's numbers as two flat tensors, one that is trained and one of running statistics. The guard and the optimiser
//! then take one pass each, and saving or restoring a model is a copy.

pub(crate) mod layout;
pub(crate) mod module;
pub(crate) mod packed;
pub(crate) mod store;

mod grad_buffer;

pub use grad_buffer::{ALIGNMENT, GradBuffer, Parameter};
pub use layout::{Array, Arrays, FlatLayout, ParamLayout};
pub use store::ParamStore;

/// How far a batch moves the running statistics, as in PyTorch.
pub(crate) const MOMENTUM: f32 = 0.1;
