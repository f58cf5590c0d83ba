//! Using a model: logits from images, masks from logits, and an ONNX file that does the same.

pub mod onnx;

mod annotations;
mod arrays;
mod confidence;
mod ensemble;
mod geojson;
mod network;
mod outline;
mod outputs;
mod predict;
mod prediction;
mod predictor;
mod resize;
mod score;
mod tables;
mod tidy;
mod tiles;
mod tune;
mod unfamiliar;
mod volume_tiles;

pub(crate) use arrays::{Pipes, serve};
pub(crate) use ensemble::{disagreements, ensemble_checksum, weights_checksum};
pub use network::Network;
pub(crate) use outputs::Order;
pub use outputs::{Extras, Outputs};
pub use predict::predict;
pub(crate) use predict::{MasksWritten, write_masks};
pub use prediction::Prediction;
pub use predictor::{Options, Predictor};
pub use score::{TOLERANCE, measure_predictions};
pub use tables::Predicted;
pub use tune::FEWEST_TO_TUNE;
