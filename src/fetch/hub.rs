//! Pretrained weights, from Hugging Face's cache on this machine or from its hub.

use super::http::{Client, Kind};
use crate::data::{CheckedDataset, Progress};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::run::PublishedWeights;
use std::fs;
use std::path::{Path, PathBuf};
use surefoot_core::files;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where `huggingface_hub` keeps its files.
fn home() -> Option<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or(caches.map(|caches| caches.join("huggingface")))
}

/// The weights, if another program has downloaded them whole.
fn in_hub_cache(repository: &str) -> Option<Vec<u8>> {
    let stated = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE")).map(PathBuf::from);
    let folder =
        stated.or_else(|| Some(home()?.join("hub")))?.join(format!("models--{}", repository.replace('/', "--")));
    let revision = fs::read_to_string(folder.join("refs/main")).ok()?;
    let bytes = fs::read(folder.join("snapshots").join(revision.trim()).join("model.safetensors")).ok()?;
    safetensors::SafeTensors::deserialize(&bytes).is_ok().then_some(bytes)
}

fn checksum_file(weights: &Path) -> PathBuf {
    weights.with_added_extension("checksum")
}

fn checksum(weights: &Path) -> Option<String> {
    Some(format!("{:016x}", files::open(weights).and_then(files::checksum).ok()?))
}

/// A .safetensors file has no checksum of its own. One that has changed is kept, in case someone put it there.
fn set_aside_if_changed(weights: &Path) {
    if fs::read_to_string(checksum_file(weights)).is_ok_and(|recorded| Some(recorded) != checksum(weights)) {
        let _ = fs::rename(weights, weights.with_added_extension("changed"));
        let _ = fs::remove_file(checksum_file(weights));
    }
}

fn fetch(hub: &PublishedWeights, progress: &dyn Progress) -> Result<()> {
    if let Some(bytes) = in_hub_cache(&hub.repository()) {
        return Ok(files::write(&hub.file, bytes).map_err(|cause| Diagnostic::cannot_write(&hub.file, cause))?);
    }
    if variable("HF_HUB_OFFLINE").is_some_and(|word| ["1", "true", "on", "yes"].contains(&&*word.to_lowercase())) {
        return Err(
            Diagnostic::error(Code::Download, "the encoder's weights aren't here, and HF_HUB_OFFLINE is set").into()
        );
    }
    let client = Client::new(&hub.address()).with_token(variable("HF_TOKEN"));
    client.download(&hub.address(), &hub.file, Kind::SAFETENSORS, progress)
}

/// Gets them, unless the cache has them sound.
pub(crate) fn weights(hub: &PublishedWeights, progress: &dyn Progress) -> Result<()> {
    set_aside_if_changed(&hub.file);
    let with_help = |failure: Diagnostics| Diagnostics(failure.0.into_iter().map(|error| hub.by_hand(error)).collect());
    if hub.file.exists() { Ok(()) } else { fetch(hub, progress).map_err(with_help) }
}

/// Gets the encoder's weights, if a new run on `data` needs them and the cache doesn't have them sound.
pub fn encoder(data: &CheckedDataset, progress: &dyn Progress) -> Result<()> {
    let Some(hub) = PublishedWeights::needed_for(data) else { return Ok(()) };
    weights(&hub, progress)?;
    // Only weights that can be used are vouched for. A cache that can't be written to goes without.
    if !checksum_file(&hub.file).exists() && crate::run::first_arrays(data).is_ok() {
        let _ = checksum(&hub.file).map(|checksum| files::write(&checksum_file(&hub.file), checksum));
    }
    Ok(())
}
