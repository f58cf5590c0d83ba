//! YOLO's text file for one image: a line for each polygon.

use super::category;
use crate::config::Size;
use crate::data::read::Fault;
use crate::data::read::shapes::{Drawing, Outline};
use crate::{files, limits};
use std::path::Path;

/// The name of a YOLO class, given the data set's list or none.
fn name_of(names: &[String], class: usize) -> String {
    names.get(class).cloned().unwrap_or_else(|| format!("class {class}"))
}

pub fn read(path: &Path, names: &[String], size: Size) -> Result<Drawing, Fault> {
    let text = files::read_text(path, limits::TEXT_BYTES)?;
    let mut drawing = Drawing { has_outlines: true, ..Drawing::default() };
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
        drawing.shapes.push((category(&name_of(names, class as usize)), Outline::Polygon(points.collect())));
    }
    Ok(drawing.largest_first())
}
