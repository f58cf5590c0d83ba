//! From a folder to batches, in stages. Each imports only from those before it: `read`, `discover`, `labels`, `audit`,
//! `load`, `write`. Source data is only ever read.

mod audit;
mod discover;
mod labels;
mod load;
mod read;
mod stamp;
mod write;

pub use crate::cache::default_cache;
pub use audit::check::{CheckedDataset, DatasetSpec, Inspection, inspect};
pub use audit::volumes::check_resampled;
pub use discover::predicted::{
    AREAS, CLASSES, COCO, CONFIDENCE, GEOJSON, LABELME, OBJECTS, OVERLAYS, PROBABILITIES, areas_rows,
};
pub use labels::{Class, IGNORE, LabelMap, MaskStyle, flattened};
pub use load::batches::{Batch, Epoch};
pub use load::prediction::{DecodeOptions, Input, Inputs, MaskFormat, Predictions};
pub use load::preprocess::{IntensityRange, Normalisation, Preprocess};
pub use load::provenance::Provenance;
pub use load::sample_cache::SampleCache;
pub use load::staging::inspect_for_training;
pub use read::Decoded;
pub use read::image::Image;
pub use read::pair::Split;
pub use read::place::{Place, Projection, Scan};
pub use read::raster::Values;
pub use read::survey::Sample;
pub use read::volume::Grid;
pub use read::volume::resample::Resampling;
pub use write::{picture, tools};

#[doc(hidden)]
pub use crate::compat::*;

use labels::Census;

/// Hears how a long pass over the files is going.
pub trait Progress: Sync {
    fn start(&self, _task: &str, _total: usize) {}
    fn advance(&self) {}
    fn finish(&self) {}
}

/// Hears nothing.
impl Progress for () {}
