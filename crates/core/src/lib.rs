//! The part of Surefoot that needs no tensors: TOML becomes a [`config::Plan`], and a folder becomes a
//! [`data::CheckedDataset`], or either becomes [`diagnostic::Diagnostics`] that say why not.

pub mod cache;
pub mod config;
pub mod data;
pub mod diagnostic;
pub mod files;
pub mod limits;
pub mod output;
pub mod random;
pub mod words;

mod compat;
