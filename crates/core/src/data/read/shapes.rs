//! Annotations as shapes, and their painting into a mask.

use super::fault::Fault;
use super::mask::canvas::Canvas;
use super::mask::{Encoding, Mask};
use super::raster::Raster;
use crate::config::{MaskValue, Overlaps, Polygons, Size};
use crate::limits;
use std::hash::{Hash, Hasher};
use std::ops::Range;

/// `[x, y]` in pixels.
pub type Point = [f64; 2];

/// A polygon that is narrower than this would lose a fifth or more of its pixels with its outline.
const THIN: f64 = 4.0;
/// As LabelMe draws lines and points.
pub const LINE_WIDTH: f64 = 10.0;

#[derive(Clone, Debug)]
pub enum Outline {
    Polygon(Vec<Point>),
    /// An outline, then its holes.
    Rings(Vec<Vec<Point>>),
    /// Of [`LINE_WIDTH`]. One point is a dot.
    Line(Vec<Point>),
    /// COCO's run lengths: down the columns, starting outside.
    Runs(Size, Vec<u32>),
    /// Ranges of pixels, counted from 0 down the columns or along the rows.
    Spans {
        spans: Vec<Range<usize>>,
        along_rows: bool,
    },
    /// Ranges of pixels along the rows of a box whose corner is `[x, y]`.
    Patch {
        corner: Point,
        width: usize,
        spans: Vec<Range<usize>>,
    },
}

#[derive(Debug, Default)]
pub struct Drawing {
    /// The size of the image as the annotation records it.
    pub size: Option<Size>,
    /// Later shapes cover earlier ones.
    pub shapes: Vec<(MaskValue, Outline)>,
    /// The format's own tools take a vertex for a pixel, and draw the outline. COCO's take it for a pixel's corner.
    pub has_outlines: bool,
    /// Why this image has no sure mask, in a file whose other images may.
    pub fault: Option<Fault>,
    /// Tells the drawings of one file apart.
    pub number: usize,
}

impl Hash for Drawing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let along_rows = |(_, outline): &(_, Outline)| matches!(outline, Outline::Spans { along_rows: true, .. });
        (self.number, self.shapes.iter().any(along_rows)).hash(state);
    }
}

impl Outline {
    pub fn rectangle([x0, y0]: Point, [x1, y1]: Point) -> Self {
        Self::Polygon(vec![[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    }

    pub fn ellipse([x, y]: Point, [across, down]: [f64; 2]) -> Self {
        let angles = (0..360).map(|degrees| f64::from(degrees).to_radians());
        Self::Polygon(angles.map(|angle| [x + across * angle.cos(), y + down * angle.sin()]).collect())
    }

    /// A polygon, clockwise about the mean of its vertices.
    pub fn rotated(self, radians: f64) -> Self {
        let Self::Polygon(points) = &self else { return self };
        let [cx, cy] = centre(points);
        let (sin, cos) = radians.sin_cos();
        let turn = |&[x, y]: &Point| [cx + (x - cx) * cos - (y - cy) * sin, cy + (x - cx) * sin + (y - cy) * cos];
        if radians == 0.0 { self } else { Self::Polygon(points.iter().map(turn).collect()) }
    }

    fn area(&self) -> f64 {
        match self {
            Self::Polygon(points) => area(points),
            Self::Rings(rings) => rings.first().map_or(0.0, |outline| area(outline)),
            Self::Line(points) => LINE_WIDTH * perimeter(points) / 2.0,
            Self::Runs(_, runs) => runs.iter().skip(1).step_by(2).copied().map(f64::from).sum(),
            Self::Spans { spans, .. } | Self::Patch { spans, .. } => spans.iter().map(|span| span.len() as f64).sum(),
        }
    }

    fn lies_outside(&self, size: Size) -> bool {
        let (Self::Polygon(points) | Self::Line(points)) = self else { return false };
        let [x, y] = centre(points);
        let is_within = |at: f64, len: usize| (-1.0..=len as f64 + 1.0).contains(&at);
        let is_inside = is_within(x, size.width) && is_within(y, size.height);
        !points.is_empty() && !is_inside
    }
}

fn centre(points: &[Point]) -> Point {
    [0, 1].map(|axis| points.iter().map(|point| point[axis]).sum::<f64>() / points.len() as f64)
}

fn area(points: &[Point]) -> f64 {
    edges(points).map(|([x0, y0], [x1, y1])| x0 * y1 - x1 * y0).sum::<f64>().abs() / 2.0
}

/// The pixels whose centres are inside an odd number of the rings, counted along the rows.
pub fn spans_inside(rings: &[impl AsRef<[Point]>], Size { height, width }: Size) -> Vec<Range<usize>> {
    // The first pixel whose centre is at or past `edge`.
    let from = |edge: f64, end: usize| ((edge - 0.5).ceil() as usize).min(end);
    let mut crossings = Vec::new();
    for ([x0, y0], [x1, y1]) in rings.iter().flat_map(|ring| edges(ring.as_ref())) {
        for y in from(y0.min(y1), height)..from(y0.max(y1), height) {
            crossings.push(y * width + from(x0 + (y as f64 + 0.5 - y0) / (y1 - y0) * (x1 - x0), width));
        }
    }
    crossings.sort_unstable();
    // A closed outline crosses each row an even number of times.
    crossings.as_chunks().0.iter().map(|&[enter, leave]| enter..leave).collect()
}

fn perimeter(points: &[Point]) -> f64 {
    edges(points).map(|([x0, y0], [x1, y1])| (x1 - x0).hypot(y1 - y0)).sum()
}

/// The ranges of every second run, from the second.
pub fn spans_of_runs(runs: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
    let mut end = 0_usize;
    let spans = runs.into_iter().map(|run| {
        let start = end;
        end = start.saturating_add(run);
        start..end
    });
    Vec::from_iter(spans).into_iter().skip(1).step_by(2).collect()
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

    /// Refuses the image. Leaving out only the shape would teach the model that its object is background.
    pub fn refuse(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    pub fn paint(&self, image: Size, polygons: Option<Polygons>, overlaps: &Overlaps) -> Result<Mask, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let size = self.size.unwrap_or(image);
        Raster::allowed(size.width, size.height, 1)?;
        let mut canvas = Canvas::new(size);
        for (value, outline) in &self.shapes {
            canvas.take_brush(value);
            match outline {
                Outline::Polygon(points) => {
                    let width = 2.0 * outline.area() / perimeter(points).max(f64::MIN_POSITIVE);
                    let is_thin = width < if self.has_outlines { THIN } else { 0.5 };
                    match polygons.unwrap_or(if is_thin { Polygons::Outline } else { Polygons::Inside }) {
                        Polygons::Inside => canvas.fill(points),
                        Polygons::Outline => canvas.fill_with_outline(points),
                    }
                }
                Outline::Rings(rings) => spans_inside(rings, size).into_iter().for_each(|span| canvas.paint(span)),
                Outline::Line(points) => canvas.stroke(points),
                Outline::Runs(own, _) if *own != size => {
                    return Err(Fault::unreadable(format!("it has a {own} run-length mask for a {size} image")));
                }
                Outline::Runs(_, runs) if runs.iter().map(|&run| run as usize).sum::<usize>() != size.pixels() => {
                    return Err(Fault::unreadable("a run-length mask in it doesn't add up to the image's size"));
                }
                Outline::Runs(_, runs) => {
                    canvas.fill_spans(&spans_of_runs(runs.iter().map(|&run| run as usize)), false)?
                }
                Outline::Spans { spans, along_rows } => canvas.fill_spans(spans, *along_rows)?,
                Outline::Patch { corner: [left, top], width, spans } => {
                    for pixel in spans.iter().cloned().flatten().take(limits::PIXELS) {
                        canvas.dot([left + (pixel % width) as f64, top + (pixel / width) as f64]);
                    }
                }
            }
        }
        let mut mask = canvas.into_mask(Encoding::Shapes, overlaps)?;
        mask.doubts.outside = self.shapes.iter().filter(|(_, outline)| outline.lies_outside(size)).count();
        Ok(mask)
    }
}

impl Canvas {
    fn dot(&mut self, point: Point) {
        let [x, y] = point.map(f64::round);
        if (0.0..self.size.width as f64).contains(&x) && (0.0..self.size.height as f64).contains(&y) {
            let pixel = y as usize * self.size.width + x as usize;
            self.paint(pixel..pixel + 1);
        }
    }

    fn fill(&mut self, points: &[Point]) {
        for span in spans_inside(&[points], self.size) {
            self.paint(span);
        }
    }

    /// As OpenCV and Pillow do, for which a vertex is a pixel.
    fn fill_with_outline(&mut self, points: &[Point]) {
        let points = Vec::from_iter(points.iter().map(|point| point.map(f64::round)));
        self.fill(&Vec::from_iter(points.iter().map(|point| point.map(|along| along + 0.5))));
        let longest = 4 * self.size.width.max(self.size.height);
        for ([x0, y0], [x1, y1]) in edges(&points) {
            let steps = ((x1 - x0).abs().max((y1 - y0).abs()) as usize).clamp(1, longest);
            for share in (0..=steps).map(|step| step as f64 / steps as f64) {
                self.dot([x0 + share * (x1 - x0), y0 + share * (y1 - y0)]);
            }
        }
    }

    fn stroke(&mut self, points: &[Point]) {
        const RADIUS: f64 = LINE_WIDTH / 2.0;
        for &[[x0, y0], [x1, y1]] in points.array_windows() {
            let scale = RADIUS / (x1 - x0).hypot(y1 - y0).max(f64::MIN_POSITIVE);
            let [dx, dy] = [(y0 - y1) * scale, (x1 - x0) * scale];
            self.fill(&[[x0 + dx, y0 + dy], [x1 + dx, y1 + dy], [x1 - dx, y1 - dy], [x0 - dx, y0 - dy]]);
        }
        // Joints are round. A line's two ends are square, as LabelMe's are.
        let joints = if let [_, inner @ .., _] = points { inner } else { points };
        for &joint in joints {
            if let Outline::Polygon(disc) = Outline::ellipse(joint, [RADIUS; 2]) {
                self.fill(&disc);
            }
        }
    }

    fn fill_spans(&mut self, spans: &[Range<usize>], along_rows: bool) -> Result<(), Fault> {
        let Size { height, width } = self.size;
        if spans.iter().any(|span| span.end > self.size.pixels()) {
            return Err(Fault::unreadable(format!("a run of pixels goes past the end of its {} image", self.size)));
        }
        for pixel in spans.iter().cloned().flatten() {
            let pixel = if along_rows { pixel } else { pixel % height * width + pixel / height };
            self.paint(pixel..pixel + 1);
        }
        Ok(())
    }
}
