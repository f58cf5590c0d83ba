//! Pascal VOC, and the exports that copy its folders.

use super::Layout;
use super::pictures;
use crate::config::Selector;
use crate::data::discover::conventions::numbered;
use crate::data::discover::folder::Folder;
use crate::data::discover::{Convention, Found, class_names};
use crate::diagnostic::Result;
use regex::Regex;

const CLASSES: &str = "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person \
                   pottedplant sheep sofa train tvmonitor";

pub struct Voc;

impl Layout for Voc {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        if !folder.masks.first().is_some_and(|mask| mask.folders().any(|own| own.starts_with("SegmentationClass"))) {
            return Ok(None);
        }
        let published = Regex::new(r"^20(0[7-9]|1[0-2])_0\d{5}$").expect("the pattern is valid");
        let is_original = folder.masks.iter().all(|mask| published.is_match(mask.stem()));
        let classes = class_names::list(folder.entries)
            .map(numbered)
            .or_else(|| is_original.then(|| numbered(CLASSES.split(' '))));
        let convention = Convention {
            layout: "Pascal VOC",
            classes: classes.unwrap_or_default(),
            ignore: [255, -1].map(Selector::whole).into(),
            ..Convention::default()
        };
        Ok(pictures::pair(folder, &Vec::from_iter(&folder.masks), convention))
    }
}
