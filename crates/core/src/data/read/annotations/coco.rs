//! COCO's JSON file: polygons and run lengths for many images.

use super::{Described, category, read_json};
use crate::config::Size;
use crate::data::read::Fault;
use crate::data::read::shapes::{Drawing, Outline};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// Programs write the same one as 7, 7.0 or "7".
#[derive(Clone, Default, Deserialize, PartialEq, Eq, Hash)]
#[serde(from = "Value")]
struct Id(String);

impl From<Value> for Id {
    fn from(value: Value) -> Self {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        Self(text.strip_suffix(".0").unwrap_or(&text).into())
    }
}

#[derive(Deserialize)]
struct File {
    images: Vec<Image>,
    annotations: Vec<Annotation>,
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Image {
    id: Id,
    file_name: String,
    #[serde(default)]
    height: Id,
    #[serde(default)]
    width: Id,
}

#[derive(Deserialize)]
struct Category {
    id: Id,
    name: String,
    supercategory: Option<String>,
}

#[derive(Deserialize)]
struct Annotation {
    id: Option<Id>,
    image_id: Id,
    category_id: Id,
    segmentation: Option<Segmentation>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a segmentation must be a list of polygons, whose coordinates are numbers, or a run-length mask"
)]
enum Segmentation {
    Polygons(Vec<Vec<f64>>),
    Polygon(Vec<f64>),
    Runs { size: [f64; 2], counts: Vec<f64> },
    PackedRuns { size: [f64; 2], counts: String },
}

pub fn read(path: &Path) -> Result<Described, Fault> {
    let mut file: File = read_json(path)?;
    // Roboflow lists the project itself as a category, above the real ones.
    let parents =
        file.categories.iter().filter_map(|own| own.supercategory.clone().filter(|parent| *parent != own.name));
    let parents = HashSet::<_>::from_iter(parents);
    let used: HashSet<_> = file.annotations.iter().map(|annotation| &annotation.category_id).collect();
    file.categories.retain(|category| used.contains(&category.id) || !parents.contains(&category.name));
    file.categories.sort_by_key(|category| category.id.0.parse::<i64>().ok());
    let categories: HashMap<_, _> = file.categories.iter().map(|entry| (&entry.id, category(&entry.name))).collect();
    let numbers: HashMap<_, _> = file.images.iter().enumerate().map(|(number, image)| (&image.id, number)).collect();
    if numbers.len() < file.images.len() {
        return Err(Fault::unreadable("two of its images have the same id, as when exports are joined"));
    } else if file.categories.iter().any(|entry| categories[&entry.id] != category(&entry.name)) {
        return Err(Fault::unreadable("two of its categories have the same id, as when exports are joined"));
    }
    let size_of =
        |image: &Image| Some(Size { height: image.height.0.parse().ok()?, width: image.width.0.parse().ok()? });
    let mut drawings = Vec::from_iter(file.images.iter().enumerate().map(|(number, image)| Drawing {
        size: size_of(image).filter(|size| size.pixels() > 0),
        number,
        ..Drawing::default()
    }));
    for Annotation { id, image_id, category_id, segmentation } in file.annotations {
        let unlisted = |what| Fault::unreadable(format!("an annotation is for {what}, which it doesn't list"));
        let &number = numbers.get(&image_id).ok_or_else(|| unlisted(format!("image {}", image_id.0)))?;
        let value = categories.get(&category_id).ok_or_else(|| unlisted(format!("category {}", category_id.0)))?;
        match outlines(segmentation) {
            Ok(outlines) => {
                drawings[number].shapes.extend(outlines.into_iter().map(|outline| (value.clone(), outline)))
            }
            Err(fault) => {
                let place = format!("annotation {} of {}", id.unwrap_or_default().0, file.images[number].file_name);
                drawings[number].refuse(fault.of(place));
            }
        }
    }
    let names = file.images.into_iter().map(|image| image.file_name);
    Ok(Described {
        images: names.zip(drawings.into_iter().map(Drawing::largest_first)).collect(),
        categories: file.categories.into_iter().map(|category| category.name).collect(),
    })
}

fn outlines(segmentation: Option<Segmentation>) -> Result<Vec<Outline>, Fault> {
    let size_of = |[height, width]: [f64; 2]| Size { height: height as usize, width: width as usize };
    let polygons = match segmentation {
        Some(Segmentation::Polygons(polygons)) => polygons,
        Some(Segmentation::Polygon(polygon)) => vec![polygon],
        Some(Segmentation::Runs { size, counts }) => {
            return Ok(vec![Outline::Runs(size_of(size), counts.iter().map(|&run| run as u32).collect())]);
        }
        Some(Segmentation::PackedRuns { size, counts }) => {
            let runs = unpack_runs(&counts).ok_or_else(|| Fault::unreadable("its run lengths are damaged"))?;
            return Ok(vec![Outline::Runs(size_of(size), runs)]);
        }
        None => vec![],
    };
    if polygons.iter().all(|polygon| polygon.len() < 6) {
        let fix = "export them with segmentations, or remove them";
        return Err(Fault::unsupported("COCO annotations that are boxes without an outline can't be used", fix));
    } else if polygons.iter().any(|polygon| polygon.len() % 2 == 1) {
        return Err(Fault::unreadable("its polygon has an x without a y"));
    }
    Ok(polygons.iter().map(|polygon| Outline::Polygon(polygon.as_chunks().0.to_vec())).collect())
}

/// COCO's text form: signed numbers in groups of 5 bits, lowest first, each group offset by 48 and carrying a sixth bit
/// if more follow. From the fourth on, a number is the difference to the run two before.
fn unpack_runs(text: &str) -> Option<Vec<u32>> {
    let mut runs: Vec<u32> = Vec::new();
    for groups in text.as_bytes().split_inclusive(|byte| byte.wrapping_sub(48) & 32 == 0) {
        let last = groups.last()?.wrapping_sub(48);
        if groups.len() > 8 || last >= 32 || groups.iter().any(|byte| !(48..112).contains(byte)) {
            return None;
        }
        let sign = if last & 16 == 0 { 0 } else { -1 };
        let number = groups.iter().rev().fold(sign, |number: i64, byte| number << 5 | i64::from((byte - 48) & 31));
        let base = if runs.len() > 2 { runs[runs.len() - 2] } else { 0 };
        runs.push(u32::try_from(number + i64::from(base)).ok()?);
    }
    Some(runs)
}
