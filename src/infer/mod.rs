//! Using a model: logits from images, masks from logits, and an ONNX file that does the same.

pub mod onnx;

mod ensemble;
mod network;
mod outputs;
mod predict;
mod predictor;
mod resize;
mod score;
mod tidy;
mod tiles;
mod tune;

pub(crate) use ensemble::{disagreements, ensemble_checksum, weights_checksum};
pub use network::Network;
pub use outputs::{Outputs, Predicted};
pub use predict::predict;
pub(crate) use predict::{MasksWritten, write_masks};
pub use predictor::{Options, Prediction, Predictor};
pub use score::{TOLERANCE, measure_predictions};
pub use tune::FEWEST_TO_TUNE;
