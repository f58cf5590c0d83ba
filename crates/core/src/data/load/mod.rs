//! Checked samples become batches, and other images become a prediction's inputs.

pub mod batches;
mod pack;
pub mod prediction;
pub mod preprocess;
pub mod provenance;
pub mod sample_cache;
pub mod staging;

mod augment;
mod crop;
mod patch;
