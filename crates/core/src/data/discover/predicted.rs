//! The files that `predict` wrote, which may lie among the data.

use super::walk::{Entry, without_extension};
use crate::words::cell;
use crate::{files, limits};
use std::collections::HashSet;
use std::path::Path;

/// The table that `predict` writes, by which a folder is known to hold its results.
pub const AREAS: &str = "areas.csv";
pub const CONFIDENCE: &str = "confidence.csv";
pub const OBJECTS: &str = "objects.csv";
pub const COCO: &str = "coco.json";
/// The folders that `predict` writes beside the masks.
pub const OVERLAYS: &str = "overlays";
pub const PROBABILITIES: &str = "probabilities";
pub const LABELME: &str = "labelme";
pub const GEOJSON: &str = "geojson";
/// It has a folder of masks for each label that may overlap.
pub const CLASSES: &str = "classes";

/// The header, then a row for each mask. `None` if the file is another table.
pub fn areas_rows(path: &Path) -> Option<Vec<Vec<String>>> {
    let text = files::read_text(path, limits::TEXT_BYTES).ok()?;
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let rows = reader.into_deserialize().flatten();
    text.starts_with("image,mask,width,height,").then(|| rows.collect())
}

/// `entries` without those tables and the files that they list. `None` if there are none.
pub fn without_predictions(entries: &[Entry]) -> Option<Vec<Entry>> {
    let mut predicted = HashSet::new();
    for table in entries.iter().filter(|entry| entry.file_name() == AREAS) {
        let folder = &table.name[..table.name.len() - AREAS.len()];
        for row in areas_rows(table.path()).iter().flatten().skip(1) {
            let stem = without_extension(row[1].trim_start_matches('\''));
            let names = [
                format!("{stem}.png"),
                row[1].trim_start_matches('\'').into(),
                format!("{GEOJSON}/{stem}.geojson"),
                format!("{OVERLAYS}/{stem}.jpg"),
                format!("{PROBABILITIES}/{stem}.npy"),
                format!("{LABELME}/{stem}.json"),
            ];
            let names = names.into_iter().chain([AREAS, CONFIDENCE, OBJECTS, COCO].map(String::from));
            predicted.extend(names.map(|name| cell(&format!("{folder}{name}"))));
        }
        let is_of_class = |entry: &&Entry| {
            let mask = entry.name.strip_prefix(&format!("{folder}{CLASSES}/")).and_then(|name| name.split_once('/'));
            mask.is_some_and(|(_, mask)| predicted.contains(&cell(&format!("{folder}{mask}"))))
        };
        let of_classes = Vec::from_iter(entries.iter().filter(is_of_class).map(|entry| cell(&entry.name)));
        predicted.extend(of_classes);
    }
    let others = entries.iter().filter(|entry| !predicted.contains(&cell(&entry.name)));
    (!predicted.is_empty()).then(|| others.cloned().collect())
}
