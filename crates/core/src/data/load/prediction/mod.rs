//! The files on either side of a prediction: the images that go in, and the masks that come out.

mod array;
mod format;
mod inputs;
mod masks;
mod truth;

pub use format::MaskFormat;
pub use inputs::{DecodeOptions, Input, Inputs};
pub use masks::Predictions;
