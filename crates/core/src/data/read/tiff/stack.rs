//! A TIFF's pages as a volume, with the spacing that ImageJ or OME has noted.

use super::pages::imagej_text;
use super::{Fault, Raster, open, samples};
use crate::data::read::map;
use crate::data::read::pair::Plane;
use crate::data::read::place::{Place, Scan};
use crate::data::read::volume::Grid;
use std::path::Path;
use tiff::decoder::ifd::Value;
use tiff::tags::Tag;

fn millimetres(unit: &str) -> f64 {
    match unit {
        "nm" => 1e-6,
        "um" | "µm" | "\\u00B5m" | "micron" | "microns" => 1e-3,
        "cm" => 10.0,
        _ => 1.0,
    }
}

fn ome_spacing(description: &str) -> Option<[f64; 3]> {
    let document = roxmltree::Document::parse(description).ok()?;
    let pixels = document.descendants().find(|node| node.has_tag_name("Pixels"))?;
    let [planes, rows, columns] = ['Z', 'Y', 'X'].map(|axis| {
        let unit = pixels.attribute(format!("PhysicalSize{axis}Unit").as_str()).unwrap_or("µm");
        Some(pixels.attribute(format!("PhysicalSize{axis}").as_str())?.parse::<f64>().ok()? * millimetres(unit))
    });
    Some([planes.or(rows)?, rows?, columns?])
}

/// Without any, a voxel is 1 along each axis.
fn spacing(bytes: &[u8]) -> Result<[f64; 3], Fault> {
    let mut reader = open(bytes)?;
    let description = reader.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let Some(unit) =
        imagej_text(&description, "unit").map(millimetres).or(imagej_text(&description, "spacing").map(|_| 1.0))
    else {
        return Ok(ome_spacing(&description).unwrap_or([1.0; 3]));
    };
    let [rows, columns] = [Tag::YResolution, Tag::XResolution].map(|tag| match reader.get_tag(tag) {
        Ok(Value::Rational(pixels, length)) => f64::from(length) / f64::from(pixels),
        _ => 1.0,
    });
    let planes = imagej_text(&description, "spacing").and_then(|text| text.parse().ok()).unwrap_or(1.0);
    Ok([planes, rows, columns].map(|own| own * unit))
}

pub fn page(path: &Path, channels: &[Plane]) -> Result<Raster, Fault> {
    let channels = channels.iter().map(|&plane| super::decode(&mut map(path)?, Some(plane)));
    Raster::stacked(channels.collect::<Result<_, _>>()?)
}

pub fn read(path: &Path) -> Result<Raster, Fault> {
    let pages = samples(path)?;
    let mut stack = page(path, pages.first().ok_or_else(|| Fault::unreadable("it is not a TIFF"))?)?;
    let grid = Grid::aligned([pages.len(), stack.size.height, stack.size.width], spacing(&map(path)?)?)?;
    let size = Raster::allowed(grid.size().width, grid.size().height, stack.channels)?;
    for channels in &pages[1..] {
        let next = page(path, channels)?;
        if !next.is_like(&stack) {
            return Err(Fault::unreadable("its pages differ in size or type"));
        }
        stack.values.append(&next.values);
    }
    let place = Place::Volume(Scan { has_position: false, ..Scan::new(grid) });
    Ok(Raster { size, place, orientation: 1, ..stack })
}
