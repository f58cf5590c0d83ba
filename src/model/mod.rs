//! The UNet, its weights as plain values, and what it gives.

mod inventory;
mod outputs;
mod unet;
mod weights;

pub use inventory::{Array, Arrays, Inventory, Shelf};
pub(crate) use outputs::activate;
pub use outputs::{Labels, Logits, Probabilities};
pub use unet::{Architecture, Norm, UNet};
pub use weights::{Pass, Weights};
