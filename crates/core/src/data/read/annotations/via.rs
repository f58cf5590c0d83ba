//! The VGG Image Annotator's JSON file, as an export or as a project.

use super::{Described, category, read_json};
use crate::config::MaskValue;
use crate::data::read::Fault;
use crate::data::read::shapes::{Drawing, Outline};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Version 1 has an object where version 2 has a list.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|object| object.values()))
}

fn outline(shape: &Value) -> Option<Outline> {
    let number = |key: &str| shape[key].as_f64();
    let points = || {
        let pairs = items(&shape["all_points_x"]).zip(items(&shape["all_points_y"]));
        pairs
            .map(|(x, y)| Some([x.as_f64()?, y.as_f64()?]))
            .collect::<Option<Vec<_>>>()
            .filter(|points| !points.is_empty())
    };
    let centre = || Some([number("cx")?, number("cy")?]);
    Some(match shape["name"].as_str()? {
        "polygon" => Outline::Polygon(points()?),
        "polyline" => Outline::Line(points()?),
        "point" => Outline::Line(vec![centre()?]),
        "circle" => Outline::ellipse(centre()?, [number("r")?; 2]),
        "ellipse" => {
            Outline::ellipse(centre()?, [number("rx")?, number("ry")?]).rotated(number("theta").unwrap_or(0.0))
        }
        "rect" => {
            let corner @ [x, y] = [number("x")?, number("y")?];
            Outline::rectangle(corner, [x + number("width")?, y + number("height")?])
        }
        _ => return None,
    })
}

/// Text, or the boxes that are ticked.
fn text(attribute: &Value) -> Option<String> {
    let text = match attribute {
        Value::String(text) => text.trim().into(),
        Value::Number(number) => number.to_string(),
        Value::Object(boxes) => {
            Vec::from_iter(boxes.iter().filter(|(_, on)| **on == true).map(|(name, _)| &**name)).join("+")
        }
        _ => String::new(),
    };
    Some(text).filter(|text| !text.is_empty())
}

/// Users name their own attributes. It is the only one that is filled in, or else the one with a telling name.
fn class_attribute(regions: &[&Value]) -> Result<Option<String>, Fault> {
    let mut values = BTreeMap::<_, BTreeSet<_>>::new();
    for (key, value) in regions.iter().filter_map(|region| region["region_attributes"].as_object()).flatten() {
        if let Some(text) = text(value) {
            _ = values.entry(key.clone()).or_default().insert(text);
        }
    }
    let telling = ["class", "label", "category", "type", "kind", "name"];
    let named = telling.iter().find_map(|word| values.keys().find(|key| key.to_lowercase().contains(word)));
    match named.or(values.keys().next().filter(|_| values.len() == 1)) {
        None if !values.is_empty() => {
            let cause = format!("any of the attributes {} could be the class", crate::words::list(values.keys()));
            Err(Fault::unsupported(cause, "in VIA, rename the right one to \"class\", and export again"))
        }
        key => Ok(key.cloned()),
    }
}

pub fn read(path: &Path) -> Result<Described, Fault> {
    let file: Value = read_json(path)?;
    let entries = Vec::from_iter(items(file.get("_via_img_metadata").unwrap_or(&file)));
    let attribute = class_attribute(&Vec::from_iter(entries.iter().flat_map(|entry| items(&entry["regions"]))))?;
    let mut described = Described::default();
    for (number, entry) in entries.into_iter().enumerate() {
        let name = entry["filename"].as_str().ok_or_else(|| Fault::unreadable("an entry in it has no `filename`"))?;
        let mut drawing = Drawing { number, has_outlines: true, ..Drawing::default() };
        for region in items(&entry["regions"]) {
            let value = match &attribute {
                Some(key) => text(&region["region_attributes"][key]).map(|name| category(&name)),
                None => Some(MaskValue::whole(1)),
            };
            match value.zip(outline(&region["shape_attributes"])) {
                Some(shape) => drawing.shapes.push(shape),
                None => drawing.refuse(Fault::unreadable(format!("a region of {name} lacks its class or its shape"))),
            }
        }
        described.images.push((name.into(), drawing.largest_first()));
    }
    Ok(described)
}
