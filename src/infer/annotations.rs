//! A mask's objects, as a table and as the files that labelling tools open.

use super::outline::{Corner, polygons};
use crate::config::Size;
use crate::metrics::objects::Objects;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::Path;
use surefoot_core::files;
use surefoot_core::words::cell;

#[derive(Serialize, Deserialize)]
struct Object {
    class: usize,
    pixels: usize,
    /// Left, top, width and height.
    bounds: [i64; 4],
    polygon: Vec<Corner>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Annotation {
    /// The image's path under the folder that all inputs share.
    image: String,
    size: Size,
    objects: Vec<Object>,
}

impl Annotation {
    /// `planes` are a head's.
    pub fn new(image: String, planes: &[u8], size: Size) -> Self {
        let mut objects = Vec::new();
        for (nth, plane) in planes.chunks_exact(size.pixels()).enumerate() {
            let found = Objects::new(plane, size);
            for ((object, runs), polygon) in
                found.all.iter().zip(found.runs_of_each()).zip(polygons(plane, size, &found))
            {
                let left = runs.iter().map(|run| run.start).min().unwrap_or(0);
                let right = runs.iter().map(|run| run.end).max().unwrap_or(0);
                let bounds =
                    [left, runs[0].y, right - left, runs[runs.len() - 1].y + 1 - runs[0].y].map(|at| at as i64);
                objects.push(Object { class: nth + usize::from(object.class), pixels: object.pixels, bounds, polygon });
            }
        }
        Self { image, size, objects }
    }

    pub fn labelme(&self, image: &Path, classes: &[String]) -> Value {
        let shape = |object: &Object| json!({ "label": classes[object.class], "points": object.polygon, "group_id": null, "shape_type": "polygon", "flags": {} });
        json!({
            "version": "5.0.0",
            "flags": {},
            "shapes": Vec::from_iter(self.objects.iter().map(shape)),
            "imagePath": std::path::absolute(image).as_deref().unwrap_or(image).to_string_lossy(),
            "imageData": null,
            "imageHeight": self.size.height,
            "imageWidth": self.size.width,
        })
    }
}

pub(super) fn coco(annotations: &[&Annotation], classes: &[String]) -> Value {
    let images = (1..).zip(annotations).map(|(id, Annotation { image, size, .. })| {
        json!({ "id": id, "file_name": image, "height": size.height, "width": size.width })
    });
    let objects = (1..).zip(annotations).flat_map(|(image, own)| own.objects.iter().map(move |object| (image, object)));
    let objects = (1..).zip(objects).map(|(id, (image, Object { class, pixels, bounds, polygon }))| {
        json!({
            "id": id, "image_id": image, "category_id": class, "area": pixels, "bbox": bounds, "iscrowd": 0,
            "segmentation": [polygon.as_flattened()],
        })
    });
    let categories = classes.iter().enumerate().skip(1).map(|(id, name)| json!({ "id": id, "name": name }));
    json!({ "images": Vec::from_iter(images), "annotations": Vec::from_iter(objects), "categories": Vec::from_iter(categories) })
}

pub(super) fn table(annotations: &[&Annotation], classes: &[String]) -> Vec<u8> {
    let header = ["image", "class", "pixels", "left", "top", "width", "height"].map(String::from).into();
    let rows = annotations.iter().flat_map(|own| {
        own.objects.iter().map(|object| {
            let names = [cell(&own.image), cell(&classes[object.class]), object.pixels.to_string()];
            names.into_iter().chain(object.bounds.map(|at| at.to_string())).collect()
        })
    });
    files::csv_bytes([header].into_iter().chain(rows))
}
