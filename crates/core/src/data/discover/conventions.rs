//! What a well-known layout says about its labels.

use super::walk::{Entry, Kind};
use crate::config::{MaskValue, Selector};
use crate::data::read::annotations::{is_background, read_json};
use crate::{files, limits};
use serde::Deserialize;
use std::collections::BTreeMap;
use yaml_rust2::parser::{Event, Parser};

#[derive(Clone, Debug, Default)]
pub struct Convention {
    /// The layout's name, for messages.
    pub layout: &'static str,
    /// Each class's name and stored value. Empty if the layout doesn't fix them.
    pub classes: Vec<(String, Selector)>,
    pub ignore: Vec<Selector>,
}

const VOC: &str = "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person \
                   pottedplant sheep sofa train tvmonitor";

/// The 19 classes that Cityscapes scores, with their `labelIds`.
const CITYSCAPES: [(&str, i64); 19] = [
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

/// LabelMe's name for what is left out of the loss.
const IGNORE_NAME: &str = "__ignore__";

fn numbered<S: Into<String>>(names: impl IntoIterator<Item = S>) -> Vec<(String, Selector)> {
    let plain = |name: String| if is_background(&name) { "background".into() } else { name };
    names.into_iter().zip(0..).map(|(name, id)| (plain(name.into()), Selector::whole(id))).collect()
}

pub fn is_class_list(entry: &Entry) -> bool {
    ["class_names.txt", "classes.txt", "labels.txt"].contains(&entry.file_name())
}

pub fn class_list(entries: &[Entry]) -> Option<Vec<String>> {
    let text = files::read_text(entries.iter().find(|entry| is_class_list(entry))?.path(), limits::TEXT_BYTES).ok()?;
    Some(text.lines().map(str::trim).filter(|name| !name.is_empty() && *name != IGNORE_NAME).map(Into::into).collect())
}

/// The `names` of a YOLO data set's YAML, as a list or as a map from numbers. Read as events: aliases never expand.
pub fn yolo_names(entries: &[Entry]) -> Option<Vec<String>> {
    entries.iter().filter(|entry| entry.kind == Kind::Yaml).find_map(|entry| {
        let text = files::read_text(entry.path(), limits::CONFIG_BYTES).ok()?;
        let mut parser = Parser::new_from_str(&text);
        let mut events = std::iter::from_fn(|| {
            parser.next_token().ok().map(|token| token.0).filter(|event| *event != Event::StreamEnd)
        });
        events.find(|event| matches!(event, Event::Scalar(key, ..) if key == "names"))?;
        let is_map = matches!(events.next()?, Event::MappingStart(..));
        let scalars: Vec<_> =
            events.map_while(|event| if let Event::Scalar(text, ..) = event { Some(text) } else { None }).collect();
        if !is_map {
            return Some(scalars);
        }
        let names: BTreeMap<u16, _> =
            scalars.as_chunks().0.iter().filter_map(|[id, name]| Some((id.parse().ok()?, name))).collect();
        let name = |id| names.get(&id).map_or_else(|| format!("class {id}"), |name| (*name).clone());
        Some((0..=*names.keys().last()?).map(name).collect())
    })
}

impl Convention {
    /// Shapes drawn on a background. With no names, the classes are whatever is found.
    pub fn of_annotations(layout: &'static str, names: &[String]) -> Self {
        let named = |name: &str| Selector::One(MaskValue::Name(name.into()));
        let mut classes = if names.is_empty() { vec![] } else { numbered(["background"]) };
        for name in names.iter().filter(|name| !is_background(name) && *name != IGNORE_NAME).take(2 * limits::CLASSES) {
            if !classes.iter().any(|(_, selector)| *selector == named(name)) {
                classes.push((name.clone(), named(name)));
            }
        }
        Self { layout, classes, ignore: vec![named(IGNORE_NAME)] }
    }

    pub fn of_voc(masks: &[&Entry], entries: &[Entry]) -> Option<Self> {
        masks.first()?.folders().find(|folder| folder.starts_with("SegmentationClass"))?;
        // The real data set's names are like 2007_000063.
        let is_original = masks.iter().all(|mask| mask.stem().len() == 11 && mask.stem().starts_with("20"));
        let classes = class_list(entries).map(numbered).or_else(|| is_original.then(|| numbered(VOC.split(' '))));
        Some(Self {
            layout: "Pascal VOC",
            classes: classes.unwrap_or_default(),
            ignore: [255, -1].map(Selector::whole).into(),
        })
    }

    /// Also narrows `masks` to one of the several that Cityscapes has for each image.
    pub fn of_cityscapes(masks: &mut Vec<&Entry>) -> Option<Self> {
        let has = |ending: &&str| masks.iter().any(|mask| mask.stem().contains("_gt") && mask.stem().ends_with(ending));
        let ending = ["_labelTrainIds", "_labelIds"].into_iter().find(has)?;
        // The published test masks hold no labels.
        masks.retain(|mask| mask.stem().ends_with(ending) && mask.split() != Some(super::Split::Test));
        let unscored = (0..=33).filter(|id| CITYSCAPES.iter().all(|class| class.1 != *id));
        let (classes, ignore) = match ending {
            "_labelIds" => (CITYSCAPES.map(|(name, id)| (name.into(), Selector::whole(id))).into(), unscored.collect()),
            _ => (numbered(CITYSCAPES.map(|class| class.0)), vec![]),
        };
        Some(Self {
            layout: "Cityscapes",
            classes,
            ignore: ignore.into_iter().chain([255, -1]).map(Selector::whole).collect(),
        })
    }

    pub fn of_nnunet(masks: &[&Entry], entries: &[Entry]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Description {
            labels: BTreeMap<String, i64>,
        }
        masks.first()?.folders().find(|&folder| folder == "labelsTr")?;
        let description = entries.iter().find(|entry| entry.file_name() == "dataset.json");
        // Labels that are regions, which overlap, don't parse. The masks then speak for themselves.
        let mut labels = description
            .and_then(|entry| read_json::<Description>(entry.path()).ok())
            .map(|file| file.labels)
            .unwrap_or_default();
        let ignore = labels.remove("ignore").map(Selector::whole).into_iter().collect();
        let mut labels: Vec<_> = labels.into_iter().collect();
        labels.sort_by_key(|(_, id)| *id);
        Some(Self {
            layout: "nnU-Net",
            classes: labels.into_iter().map(|(name, id)| (name, Selector::whole(id))).collect(),
            ignore,
        })
    }
}
