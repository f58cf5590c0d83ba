//! What makes models one and the same, and what they should share to predict together.

use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::params::Arrays;
use crate::run::ModelCard;
use std::collections::BTreeSet;
use std::path::PathBuf;
use surefoot_core::words::list;
use xxhash_rust::xxh3::Xxh3Default;

pub fn weights_checksum(arrays: &Arrays) -> u64 {
    let mut hasher = Xxh3Default::new();
    for array in arrays.values() {
        hasher.update(bytemuck::cast_slice(&array.values));
    }
    hasher.digest()
}

/// Whatever their order.
pub fn ensemble_checksum(of_models: Vec<u64>) -> u64 {
    of_models.into_iter().fold(0, u64::wrapping_add)
}

/// Differences that [`super::Options::check`] lets pass. `cards` are those of `files`.
pub fn disagreements(cards: &[ModelCard], files: &[PathBuf]) -> Diagnostics {
    let findings = |say: fn(&ModelCard) -> String| files.iter().map(|file| file.display()).zip(cards.iter().map(say));
    let mut found = Diagnostics::default();

    let names = Vec::from_iter(cards.iter().map(|card| card.labels.names()));
    let places = BTreeSet::from_iter(names.iter().flat_map(|own| own.iter().map(|name| name.to_lowercase()).zip(0..)));
    let moves = Vec::from_iter(&places).array_windows().any(|[first, next]| first.0 == next.0);
    if names.iter().any(|own| *own != names[0]) {
        let said = if moves {
            Diagnostic::error(Code::Usage, "these models have one name for different classes")
                .help("train them with the same `data.labels` and `data.names`")
        } else {
            Diagnostic::warning(Code::Usage, "these models name their classes differently")
                .help("their outputs are averaged by position: make sure that the classes are the same")
        };
        found.push(said.findings(findings(|card| list(card.labels.names()))));
    }

    let ranges = Vec::from_iter(cards.iter().filter_map(|card| card.familiar));
    if ranges.iter().any(|own| ranges.iter().any(|other| own.is_far_from([other.low, other.high]))) {
        let range = |card: &ModelCard| {
            card.familiar.map_or_else(|| "rescales each image".into(), |own| format!("{} to {}", own.low, own.high))
        };
        let warning =
            Diagnostic::warning(Code::FarFromTraining, "these models were trained on images of different scales")
                .findings(findings(range))
                .help(
                    "no image suits them all: leave out those that were trained on another scale than the images have",
                );
        found.push(warning);
    }
    found
}
