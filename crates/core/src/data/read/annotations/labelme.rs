//! LabelMe's JSON file for one image.

use super::{category, read_json};
use crate::config::Size;
use crate::data::read::shapes::{Drawing, Outline, Point};
use crate::data::read::{Fault, common};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use std::path::Path;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    shapes: Vec<Shape>,
    image_height: Option<usize>,
    image_width: Option<usize>,
}

#[derive(Deserialize)]
struct Shape {
    label: String,
    points: Vec<Point>,
    #[serde(rename = "shape_type")]
    kind: Option<String>,
    /// A PNG file in base64, which lies at the first point.
    mask: Option<String>,
}

fn patch(corner: Point, encoded: &str) -> Result<Outline, Fault> {
    let raster = common::png(&BASE64_STANDARD.decode(encoded)?)?;
    let set = (0..raster.size.pixels()).filter(|pixel| raster.values.get(pixel * raster.channels) > 0.0);
    Ok(Outline::Patch {
        corner: corner.map(f64::trunc),
        width: raster.size.width,
        spans: set.map(|pixel| pixel..pixel + 1).collect(),
    })
}

fn outlines(Shape { points, kind, mask, .. }: Shape) -> Result<Vec<Outline>, Fault> {
    Ok(vec![match (kind.as_deref().unwrap_or("polygon"), &points[..], mask) {
        ("polygon" | "oriented_rectangle", ..) | ("rectangle", [_, _, _, _], _) => Outline::Polygon(points),
        ("rectangle", &[first, second], _) => Outline::rectangle(first, second),
        ("circle", &[centre @ [x, y], [x1, y1]], _) => Outline::ellipse(centre, [(x1 - x).hypot(y1 - y); 2]),
        ("line" | "linestrip" | "point", ..) => Outline::Line(points),
        ("points", ..) => return Ok(points.into_iter().map(|point| Outline::Line(vec![point])).collect()),
        ("mask", &[corner, ..], Some(mask)) => patch(corner, &mask)?,
        (kind, ..) => {
            let cause = format!("a LabelMe shape of type \"{kind}\" with {} points is not supported", points.len());
            return Err(Fault::unsupported(cause, "draw it as a polygon, or export masks from LabelMe"));
        }
    }])
}

pub fn read(path: &Path) -> Result<Drawing, Fault> {
    let file: File = read_json(path)?;
    let size = file.image_height.zip(file.image_width).map(|(height, width)| Size { height, width });
    let mut drawing = Drawing { size, has_outlines: true, ..Drawing::default() };
    for shape in file.shapes {
        let value = category(&shape.label);
        drawing.shapes.extend(outlines(shape)?.into_iter().map(|outline| (value.clone(), outline)));
    }
    Ok(drawing)
}
