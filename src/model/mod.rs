//! The UNet, its weights as plain values, and what it gives.

pub(crate) mod resnet;

mod architecture;
mod blocks;
mod inventory;
mod outputs;
mod unet;
mod weights;

pub use architecture::Architecture;
pub use blocks::Norm;
pub use inventory::{Array, Arrays, Inventory, Shelf};
pub(crate) use outputs::activate;
pub use outputs::{Labels, Logits, Probabilities};
pub use unet::UNet;
pub use weights::{Pass, Weights};
