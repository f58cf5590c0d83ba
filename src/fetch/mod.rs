//! All that comes from the network: pretrained weights, and public data sets.

mod archive;
mod dataset;
mod http;

pub use dataset::{Archive, Dataset, Fetch, ISIC_2017, Source};

use crate::data::{CheckedDataset, Progress};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::run::HubWeights;
use http::{Client, Kind};

/// Downloads the encoder's weights, if a new run on `data` needs them and they aren't in the cache.
pub fn encoder(data: &CheckedDataset, progress: &dyn Progress) -> Result<()> {
    let Some(hub) = HubWeights::needed_for(data).filter(|hub| !hub.file.exists()) else { return Ok(()) };
    let is_offline =
        std::env::var("HF_HUB_OFFLINE").is_ok_and(|word| ["1", "true", "on", "yes"].contains(&&*word.to_lowercase()));
    let fetched = if is_offline {
        Err(Diagnostic::error(Code::Download, "the encoder's weights aren't here, and HF_HUB_OFFLINE is set").into())
    } else {
        Client::new().download(&hub.address(), &hub.file, Kind::SAFETENSORS, progress)
    };
    fetched.map_err(|failure| Diagnostics(failure.0.into_iter().map(|error| hub.by_hand(error)).collect()))
}
