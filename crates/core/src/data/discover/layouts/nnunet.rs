//! nnU-Net's folders, with the labels in dataset.json. [`Folder`] has joined the channels' files.

use super::Layout;
use super::pictures;
use crate::config::Selector;
use crate::data::discover::folder::Folder;
use crate::data::discover::{Convention, Found};
use crate::data::read::annotations::read_json;
use crate::diagnostic::{Code, Diagnostic, Result};
use serde_json::Value;
use std::collections::BTreeMap;

pub struct NnUnet;

fn number(value: &Value) -> Option<i64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number.fract() == 0.0).then_some(number as i64)
}

/// Each name with its values. A region has several. The Decathlon writes them the other way round.
fn regions(labels: &Value) -> Option<Vec<(&str, Vec<i64>)>> {
    let region = |(key, value): (&'_ String, &'_ Value)| match value {
        Value::Array(values) => values.iter().map(number).collect(),
        _ => Some(vec![number(value).or_else(|| key.parse().ok())?]),
    };
    let named = labels.as_object()?.iter().map(|entry @ (key, value)| {
        Some((value.as_str().filter(|_| number(value).is_none()).unwrap_or(key), region(entry)?))
    });
    named.collect()
}

/// `None` if it doesn't name the channels.
fn is_ct(description: &Value) -> Option<bool> {
    let channels = description.get("channel_names").or(description.get("modality"))?.as_object()?;
    Some(channels.values().all(|name| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case("ct"))))
}

impl Layout for NnUnet {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        if !folder.masks.first().is_some_and(|mask| mask.folders().any(|own| own == "labelsTr")) {
            return Ok(None);
        }
        let file = folder.entries.iter().find(|entry| entry.file_name() == "dataset.json");
        let description: Value = file.and_then(|file| read_json(file.path()).ok()).unwrap_or_default();
        let mut regions = regions(&description["labels"]).unwrap_or_default();
        // A value is named after the smallest region that has it.
        regions.sort_by_key(|(_, values)| std::cmp::Reverse(values.len()));
        let names = BTreeMap::from_iter(
            regions.iter().flat_map(|(name, values)| values.iter().map(move |&value| (value, *name))),
        );
        let (ignore, classes): (Vec<_>, Vec<_>) = names.into_iter().partition(|(_, name)| *name == "ignore");
        let convention = Convention {
            layout: "nnU-Net",
            classes: classes.into_iter().map(|(value, name)| (name.into(), Selector::whole(value))).collect(),
            ignore: ignore.into_iter().map(|(value, _)| Selector::whole(value)).collect(),
            is_ct: is_ct(&description),
            ..Convention::default()
        };
        let mut found = pictures::pair(folder, &Vec::from_iter(&folder.masks), convention);
        if let (Some(found), Some(file), []) = (&mut found, file, &regions[..]) {
            let warning = Diagnostic::warning(
                Code::Labels,
                "the labels in dataset.json can't be read, so the masks speak for themselves",
            );
            found.diagnostics.push(
                warning
                    .file(&file.part)
                    .help("make it valid JSON, with `labels` as in {\"background\": 0, \"liver\": 1}"),
            );
        }
        Ok(found)
    }
}
