//! All that comes from the network: pretrained weights, and public data sets.

mod archive;
mod dataset;
mod http;
mod hub;
mod proxy;

pub use dataset::{Archive, Dataset, Fetch, ISIC_2017, ISIC_2017_ADDRESSES, Source};
pub use hub::encoder;
pub(crate) use hub::weights;
