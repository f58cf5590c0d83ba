//! Trains image-segmentation models, or stops and names the file, the cause and the fix.
//!
//! Data flows one way, and each stage accepts only what the one before it has checked:
//! [`config::Plan`] → [`data::CheckedDataset`] → [`device::ReadyDevice`] → [`train::train`] → [`run::RunFolder`] →
//! [`infer::Predictor`]. [`supervisor`] runs that in a worker process, which is the only way to a GPU.
//! examples/train.rs goes through these stages.

pub mod device;
pub mod fetch;
pub mod infer;
pub mod loss;
pub mod metrics;
pub mod model;
pub mod ops;
pub mod report;
pub mod run;
pub mod supervisor;
pub mod sweep;
pub mod train;

pub use burn;
pub use surefoot_core::{config, data, diagnostic};
