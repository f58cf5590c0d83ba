//! COCO, LabelMe and YOLO files become [`Drawing`]s.

use super::Fault;
use super::shapes::{Drawing, Outline, Point};
use crate::config::{MaskValue, Size};
use crate::{files, limits};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// What annotation tools call the background.
pub fn is_background(name: &str) -> bool {
    name.trim_matches('_').eq_ignore_ascii_case("background")
}

fn category(name: &str) -> MaskValue {
    if is_background(name) { MaskValue::whole(0) } else { MaskValue::Name(name.into()) }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Fault> {
    Ok(serde_json::from_str(&files::read_text(path, limits::JSON_BYTES)?)?)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LabelMe {
    shapes: Vec<LabelMeShape>,
    image_height: Option<usize>,
    image_width: Option<usize>,
}

#[derive(Deserialize)]
struct LabelMeShape {
    label: String,
    points: Vec<Point>,
    #[serde(rename = "shape_type")]
    kind: Option<String>,
}

pub fn labelme(path: &Path) -> Result<Drawing, Fault> {
    let file: LabelMe = read_json(path)?;
    let size = file.image_height.zip(file.image_width).map(|(height, width)| Size { height, width });
    let mut drawing = Drawing { size, ..Drawing::default() };
    for LabelMeShape { label, points, kind } in file.shapes {
        let points = match (kind.as_deref().unwrap_or("polygon"), &points[..]) {
            ("polygon" | "oriented_rectangle", _) | ("rectangle", [_, _, _, _]) => points,
            ("rectangle", &[[x0, y0], [x1, y1]]) => vec![[x0, y0], [x1, y0], [x1, y1], [x0, y1]],
            ("circle", &[[x, y], [x1, y1]]) => {
                let (radius, angles) =
                    ((x1 - x).hypot(y1 - y), (0..360).map(|degrees| f64::from(degrees).to_radians()));
                angles.map(|angle| [x + radius * angle.cos(), y + radius * angle.sin()]).collect()
            }
            (kind, _) => {
                let cause = format!("LabelMe shapes of type \"{kind}\" are not supported");
                return Err(Fault::unsupported(cause, "draw them as polygons, or export masks from LabelMe"));
            }
        };
        drawing.shapes.push((category(&label), Outline::Polygon(points)));
    }
    Ok(drawing)
}

/// The name of a YOLO class, given the data set's list or none.
fn yolo_name(names: &[String], class: usize) -> String {
    names.get(class).cloned().unwrap_or_else(|| format!("class {class}"))
}

pub fn yolo(path: &Path, names: &[String], size: Size) -> Result<Drawing, Fault> {
    parse_yolo(&files::read_text(path, limits::TEXT_BYTES)?, names, size)
}

fn parse_yolo(text: &str, names: &[String], size: Size) -> Result<Drawing, Fault> {
    let mut drawing = Drawing::default();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let bad = |cause: &str| Fault::unreadable(format!("line {}: {cause}", index + 1));
        let numbers: Result<Vec<f64>, _> = line.split_whitespace().map(str::parse).collect();
        let numbers = numbers.map_err(|_| bad("it holds something that is not a number"))?;
        let (class, coordinates) = (numbers[0], &numbers[1..]);
        if coordinates.len() == 4 {
            return Err(Fault::unsupported(
                "these YOLO labels are boxes, not polygons",
                "export them for segmentation",
            ));
        } else if class < 0.0 || class.fract() != 0.0 || coordinates.len() < 6 || coordinates.len() % 2 == 1 {
            return Err(bad("it is not a class followed by three or more x y pairs"));
        } else if !coordinates.iter().all(|coordinate| (-0.5..=1.5).contains(coordinate)) {
            return Err(bad("its coordinates are not scaled to the range 0 to 1"));
        }
        let points = coordinates.as_chunks().0.iter().map(|[x, y]| [x * size.width as f64, y * size.height as f64]);
        drawing.shapes.push((category(&yolo_name(names, class as usize)), Outline::Polygon(points.collect())));
    }
    Ok(drawing.largest_first())
}

#[derive(Deserialize)]
struct CocoFile {
    images: Vec<CocoImage>,
    annotations: Vec<CocoAnnotation>,
    categories: Vec<CocoCategory>,
}

#[derive(Deserialize)]
struct CocoImage {
    id: serde_json::Value,
    file_name: String,
    height: Option<f64>,
    width: Option<f64>,
}

#[derive(Deserialize)]
struct CocoCategory {
    id: i64,
    name: String,
    supercategory: Option<String>,
}

#[derive(Deserialize)]
struct CocoAnnotation {
    image_id: serde_json::Value,
    category_id: i64,
    segmentation: Option<Segmentation>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a segmentation must be a list of polygons or a run-length mask")]
enum Segmentation {
    Polygons(Vec<Vec<f64>>),
    Runs { size: [usize; 2], counts: Vec<u32> },
    PackedRuns { size: [usize; 2], counts: String },
}

pub struct Coco {
    /// Each image's file name, with its shapes.
    pub images: Vec<(String, Drawing)>,
    /// In the order of their ids.
    pub categories: Vec<String>,
}

pub fn coco(path: &Path) -> Result<Coco, Fault> {
    let mut file: CocoFile = read_json(path)?;
    // Roboflow lists the project itself as a category, above the real ones.
    let parents: HashSet<_> = file
        .categories
        .iter()
        .filter_map(|category| category.supercategory.clone().filter(|parent| *parent != category.name))
        .collect();
    let used: HashSet<_> = file.annotations.iter().map(|annotation| annotation.category_id).collect();
    file.categories.retain(|category| used.contains(&category.id) || !parents.contains(&category.name));
    file.categories.sort_by_key(|category| category.id);
    let categories: HashMap<_, _> = file.categories.iter().map(|entry| (entry.id, category(&entry.name))).collect();
    let numbers: HashMap<_, _> = file.images.iter().enumerate().map(|(number, image)| (&image.id, number)).collect();
    if numbers.len() < file.images.len() {
        return Err(Fault::unreadable("two of its images have the same id"));
    }
    let mut shapes: Vec<_> = file.images.iter().map(|_| Vec::new()).collect();
    for CocoAnnotation { image_id, category_id, segmentation } in file.annotations {
        let unlisted = |what| Fault::unreadable(format!("an annotation is for {what}, which it doesn't list"));
        let number = numbers.get(&image_id).ok_or_else(|| unlisted(format!("image {image_id}")))?;
        let value = categories.get(&category_id).ok_or_else(|| unlisted(format!("category {category_id}")))?;
        shapes[*number].extend(outlines(segmentation)?.into_iter().map(|outline| (value.clone(), outline)));
    }
    let images = file.images.into_iter().zip(shapes).enumerate().map(|(number, (image, shapes))| {
        let size = image
            .height
            .zip(image.width)
            .map(|(height, width)| Size { height: height as usize, width: width as usize });
        (image.file_name, Drawing { size: size.filter(|size| size.pixels() > 0), shapes, number }.largest_first())
    });
    Ok(Coco {
        images: images.collect(),
        categories: file.categories.into_iter().map(|category| category.name).collect(),
    })
}

fn outlines(segmentation: Option<Segmentation>) -> Result<Vec<Outline>, Fault> {
    Ok(match segmentation {
        Some(Segmentation::Polygons(polygons)) if !polygons.is_empty() => {
            polygons.iter().map(|polygon| Outline::Polygon(polygon.as_chunks().0.to_vec())).collect()
        }
        Some(Segmentation::Runs { size: [height, width], counts }) => {
            vec![Outline::Runs(Size { height, width }, counts)]
        }
        Some(Segmentation::PackedRuns { size: [height, width], counts }) => {
            let runs = unpack_runs(&counts).ok_or_else(|| Fault::unreadable("a run-length mask in it is damaged"))?;
            vec![Outline::Runs(Size { height, width }, runs)]
        }
        // Leaving such an object out would teach the model that it is background.
        _ => {
            return Err(Fault::unsupported(
                "some COCO annotations are boxes without an outline",
                "export them with segmentations, or remove them",
            ));
        }
    })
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
