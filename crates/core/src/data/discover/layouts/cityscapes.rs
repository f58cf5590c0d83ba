//! Cityscapes, and the exports that copy its names. Each image has several kinds of mask, of which one is used.

use super::Layout;
use super::pictures;
use crate::config::Selector;
use crate::data::discover::conventions::numbered;
use crate::data::discover::folder::Folder;
use crate::data::discover::{Convention, Found, class_names};
use crate::data::read::pair::Split;
use crate::diagnostic::Result;
use regex::Regex;

/// The 19 classes that Cityscapes scores, with their `labelIds`.
const CLASSES: [(&str, i64); 19] = [
    ("road", 7),
    ("sidewalk", 8),
    ("building", 11),
    ("wall", 12),
    ("fence", 13),
    ("pole", 17),
    ("traffic light", 19),
    ("traffic sign", 20),
    ("vegetation", 21),
    ("terrain", 22),
    ("sky", 23),
    ("person", 24),
    ("rider", 25),
    ("car", 26),
    ("truck", 27),
    ("bus", 28),
    ("train", 31),
    ("motorcycle", 32),
    ("bicycle", 33),
];

pub struct Cityscapes;

impl Layout for Cityscapes {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let has = |ending: &&str| {
            folder.masks.iter().any(|mask| mask.stem().contains("_gt") && mask.stem().ends_with(ending))
        };
        let Some(ending) = ["_labelTrainIds", "_labelIds"].into_iter().find(has) else { return Ok(None) };
        let mut masks = Vec::from_iter(folder.masks.iter().filter(|mask| mask.stem().ends_with(ending)));
        let mut convention =
            Convention { layout: "Cityscapes", ignore: [255, -1].map(Selector::whole).into(), ..Convention::default() };

        let published = Regex::new(r"^[a-z-]+_\d{6}_\d{6}_gt").expect("the pattern is valid");
        if masks.iter().all(|mask| published.is_match(mask.stem()))
            && class_names::candidates(folder.entries).is_empty()
        {
            // The published test masks hold no labels.
            masks.retain(|mask| mask.split() != Some(Split::Test));
            convention.classes = numbered(CLASSES.map(|(name, _)| name));
            if ending == "_labelIds" {
                convention.classes = CLASSES.map(|(name, id)| (name.into(), Selector::whole(id))).into();
                let unscored = (0..=33).filter(|id| CLASSES.iter().all(|class| class.1 != *id));
                convention.ignore.splice(..0, unscored.map(Selector::whole));
            }
        }
        Ok(pictures::pair(folder, &masks, convention))
    }
}
