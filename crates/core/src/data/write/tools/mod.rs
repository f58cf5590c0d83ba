//! What a check can write besides its findings.

pub mod clean_masks;
pub mod init;
pub mod pytorch;
pub mod sheet;

mod recipe;
mod volume_recipe;
