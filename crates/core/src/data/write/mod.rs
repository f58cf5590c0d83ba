//! What is written for people: pictures, configs and copies of masks.

pub mod picture;
pub mod tools;

mod masks;
mod tiff;
mod volume;
