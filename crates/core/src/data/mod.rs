//! discover → decode → survey → labels → audit → store → views → batches. Source data is only ever read.

pub mod picture;
pub mod tools;

mod audit;
mod augment;
mod batches;
mod check;
mod decode;
mod discover;
mod fault;
mod fingerprint;
mod image;
mod labels;
mod mask;
mod pair;
mod prediction;
mod preprocess;
mod raster;
mod shapes;
mod split;
mod stamp;
mod store;
mod survey;
mod synthetic;
mod view;

pub use self::image::Image;
pub use batches::{Batch, Epoch};
pub use check::{CheckedDataset, Inspection, Reading, inspect};
pub use discover::walk::AREAS;
pub use labels::{Class, IGNORE, LabelMap, MaskStyle};
pub use pair::Split;
pub use prediction::{Input, Inputs, Intake, OVERLAYS, PROBABILITIES, Predictions};
pub use preprocess::{Familiar, Framing, Normalisation};
pub use raster::Values;
pub use stamp::default_cache;
pub use store::Store;
pub use survey::Sample;

use labels::Census;

/// Hears how a long pass over the files is going.
pub trait Progress: Sync {
    fn start(&self, _task: &str, _total: usize) {}
    fn advance(&self) {}
    fn finish(&self) {}
}

/// Hears nothing.
impl Progress for () {}
