//! Trains image-segmentation models, or stops and names the file, the cause and the fix.
//!
//! - [`api::Session`] does all that the command line does. examples/train.rs uses it.
//! - [`model::Segmenter`] and [`loss::Criterion`] let any Burn model or loss be trained, under a name in a
//!   [`model::Registry`]. examples/custom_model.rs has one.
//! - [`config::typed::Config`] is a config in Rust's types.
//!
//! The other modules are the stages that a session goes through. docs/architecture.md describes them.

pub mod api;
pub mod cli;
pub mod device;
pub mod infer;
pub mod loss;
pub mod metrics;
pub mod model;
pub mod nn;
pub mod params;
pub mod report;
pub mod run;
pub mod train;

#[doc(hidden)]
pub mod fetch;
#[doc(hidden)]
pub mod preflight;
#[doc(hidden)]
pub mod supervisor;
#[doc(hidden)]
pub mod sweep;

mod backend;
mod compat;

pub use burn;
#[doc(hidden)]
pub use compat::ops;
pub use surefoot_core::{config, data, diagnostic};
