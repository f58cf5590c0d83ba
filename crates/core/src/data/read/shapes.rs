//! Annotations as shapes, and their painting into a mask. A pixel is inside a shape if its centre is.

use super::fault::Fault;
use super::mask::{Encoding, Mask};
use super::raster::Raster;
use crate::config::{MaskValue, Size};
use std::collections::HashMap;
use std::hash::{Hash, Hasher};

/// `[x, y]` in pixels.
pub type Point = [f64; 2];

#[derive(Debug)]
pub enum Outline {
    Polygon(Vec<Point>),
    /// COCO's run lengths: down the columns, starting outside.
    Runs(Size, Vec<u32>),
}

#[derive(Debug, Default)]
pub struct Drawing {
    /// The size of the image as the annotation records it.
    pub size: Option<Size>,
    /// Later shapes cover earlier ones.
    pub shapes: Vec<(MaskValue, Outline)>,
    /// Tells the drawings of one file apart.
    pub number: usize,
}

impl Hash for Drawing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

impl Outline {
    fn area(&self) -> f64 {
        match self {
            Self::Polygon(points) => {
                edges(points).map(|([x0, y0], [x1, y1])| x0 * y1 - x1 * y0).sum::<f64>().abs() / 2.0
            }
            Self::Runs(_, runs) => runs.iter().skip(1).step_by(2).copied().map(f64::from).sum(),
        }
    }
}

fn edges(points: &[Point]) -> impl Iterator<Item = (Point, Point)> {
    points.iter().copied().zip(points.iter().copied().cycle().skip(1))
}

impl Drawing {
    /// For formats with no order of their own: a small object on a large one stays visible.
    pub fn largest_first(mut self) -> Self {
        self.shapes.sort_by_cached_key(|(_, outline)| std::cmp::Reverse(outline.area() as u64));
        self
    }

    pub fn paint(&self, image: Size) -> Result<Mask, Fault> {
        let size = self.size.unwrap_or(image);
        Raster::allowed(size.width, size.height, 1)?;
        let (mut values, mut ids) = (vec![MaskValue::whole(0)], HashMap::new());
        let mut canvas = vec![0_u32; size.pixels()];
        for (value, outline) in &self.shapes {
            let id = *ids.entry(value).or_insert_with(|| {
                values.push(value.clone());
                values.len() as u32 - 1
            });
            match outline {
                Outline::Polygon(points) => fill_polygon(&mut canvas, size, points, id),
                Outline::Runs(own, runs) if *own == size => fill_runs(&mut canvas, size, runs, id)?,
                Outline::Runs(own, _) => {
                    return Err(Fault::unreadable(format!("it has a {own} run-length mask for a {size} image")));
                }
            }
        }
        Mask::from_keys(size, &canvas, Encoding::Shapes, |id| values[id as usize].clone())
    }
}

fn fill_polygon(canvas: &mut [u32], size: Size, points: &[Point], id: u32) {
    // The first pixel whose centre is at or past `edge`.
    let from = |edge: f64, end: usize| ((edge - 0.5).ceil() as usize).min(end);
    let mut crossings = Vec::new();
    for ([x0, y0], [x1, y1]) in edges(points) {
        for y in from(y0.min(y1), size.height)..from(y0.max(y1), size.height) {
            crossings.push((y, from(x0 + (y as f64 + 0.5 - y0) / (y1 - y0) * (x1 - x0), size.width)));
        }
    }
    crossings.sort_unstable();
    // A closed outline crosses each row an even number of times.
    for [(y, enter), (_, leave)] in crossings.as_chunks().0 {
        canvas[y * size.width..][*enter..*leave].fill(id);
    }
}

fn fill_runs(canvas: &mut [u32], size: Size, runs: &[u32], id: u32) -> Result<(), Fault> {
    if runs.iter().map(|&run| run as usize).sum::<usize>() != size.pixels() {
        return Err(Fault::unreadable("a run-length mask in it doesn't add up to the image's size"));
    }
    let mut start = 0;
    for (index, &run) in runs.iter().enumerate() {
        let pixels = start..start + run as usize;
        start = pixels.end;
        if index % 2 == 1 {
            pixels.for_each(|pixel| canvas[pixel % size.height * size.width + pixel / size.height] = id);
        }
    }
    Ok(())
}
