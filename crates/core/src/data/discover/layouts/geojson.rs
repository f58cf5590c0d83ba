//! GeoTIFFs with GeoJSON: a file for each image, or one for all.

use super::Layout;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::{Kind, extension};
use crate::data::discover::{Convention, Found};
use crate::data::read::annotations::geojson::Features;
use crate::data::read::pair::{MaskSource, Pair};
use crate::diagnostic::Result;
use std::sync::Arc;

pub struct GeoJson;

impl Layout for GeoJson {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let files = Vec::from_iter(folder.label_files(Kind::GeoJson));
        let (maps, others): (Vec<_>, Vec<_>) =
            folder.images.iter().partition(|image| extension(&image.name).starts_with("tif"));
        let found = match files[..] {
            _ if maps.is_empty() => return Ok(None),
            [] => return Ok(None),
            [file] => {
                let features = Arc::new(Features::new(file.path().into(), maps.len() > 1));
                let mask = || MaskSource::GeoJson(features.clone());
                Found {
                    pairs: maps
                        .iter()
                        .map(|map| Pair::new(map.name.clone(), map.part.clone(), mask(), map.split()))
                        .collect(),
                    unused: others.iter().map(|other| other.part.to_string()).chain(folder.unclaimed.clone()).collect(),
                    ..Found::default()
                }
            }
            _ => Found::paired(folder, &files, |file| {
                MaskSource::GeoJson(Features::new(file.path().into(), false).into())
            }),
        };
        Ok(Some(Found { convention: Convention::of_annotations("GeoJSON", &[]), ..found }))
    }
}
