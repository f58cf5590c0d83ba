//! The UNet, its weights as plain named values, and what it gives.

mod outputs;
mod unet;
mod weights;

pub use outputs::{Labels, Logits, Probabilities};
pub use unet::{Architecture, Norm, UNet};
pub use weights::{Array, Arrays, Tracked, Weights};
