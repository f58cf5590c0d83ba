//! The names that 0.1 had in `data`.

use crate::data;

#[deprecated = "use `DatasetSpec`"]
pub type Reading = data::DatasetSpec;
#[deprecated = "use `SampleCache`"]
pub type Store = data::SampleCache;
#[deprecated = "use `Preprocess`"]
pub type Framing = data::Preprocess;
#[deprecated = "use `DecodeOptions`"]
pub type Intake = data::DecodeOptions;
#[deprecated = "use `IntensityRange`"]
pub type Familiar = data::IntensityRange;
