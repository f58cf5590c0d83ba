//! The files on either side of a prediction: the images that go in, and the masks that come out.

mod inputs;
mod masks;
mod truth;

pub use inputs::{DecodeOptions, Input, Inputs};
pub use masks::Predictions;
