//! Using a model: logits from images, masks from logits, and an ONNX file that does the same.

pub mod onnx;

mod network;
mod predict;
mod predictor;
mod resize;
mod score;
mod tidy;
mod tiles;
mod tune;

pub use network::Network;
pub use predict::{Outputs, Predicted, predict};
pub use predictor::{Options, Prediction, Predictor};
pub use score::{TOLERANCE, measure_predictions};
pub use tune::FEWEST_TO_TUNE;
