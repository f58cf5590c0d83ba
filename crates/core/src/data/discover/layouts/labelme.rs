//! LabelMe: a JSON file for each image.

use super::Layout;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::Kind;
use crate::data::discover::{Convention, Found, class_names};
use crate::data::read::pair::MaskSource;
use crate::diagnostic::Result;

pub struct LabelMe;

impl Layout for LabelMe {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let files = super::beside_labels(folder, Kind::Json);
        Ok((!files.is_empty()).then(|| Found {
            convention: Convention::of_annotations("LabelMe", &class_names::list(folder.entries).unwrap_or_default()),
            ..Found::paired(folder, &files, |file| MaskSource::LabelMe(file.path().into()))
        }))
    }
}
