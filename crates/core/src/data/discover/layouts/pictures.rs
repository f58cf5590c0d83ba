//! Masks as pictures or arrays, paired with the images by name.

use super::Layout;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::Entry;
use crate::data::discover::{Convention, Found, class_names};
use crate::data::read::pair::MaskSource;
use crate::diagnostic::Result;

pub struct Pictures;

impl Layout for Pictures {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        Ok(pair(folder, &Vec::from_iter(&folder.masks), Convention::default()))
    }
}

/// For the layouts that are this one with a convention.
pub fn pair(folder: &Folder, masks: &[&Entry], mut convention: Convention) -> Option<Found> {
    if folder.images.is_empty() || masks.is_empty() {
        return None;
    }
    convention.candidates = class_names::candidates(folder.entries);
    if !convention.candidates.is_empty() {
        convention.classes.clear();
        convention.ignore.retain(|value| convention.candidates.iter().flatten().all(|(_, listed)| listed != value));
    }
    Some(Found { convention, ..Found::paired(folder, masks, |mask| MaskSource::Pixels(mask.part.clone())) })
}
