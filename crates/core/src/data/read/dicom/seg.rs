//! A DICOM SEG's frames. Each has a position of its own, and empty ones are left out of the file.

use super::{Attributes, in_plane, slice};
use crate::data::read::fault::Fault;
use crate::data::read::mask::segments::Segments;
use crate::data::read::raster::Raster;
use crate::data::read::volume::Grid;
use crate::data::read::volume::grid::{Vector, cross, dot, length, scaled};
use crate::data::read::volume::resample::Resampling;
use dicom_core::Tag;
use dicom_dictionary_std::tags;
use dicom_object::DefaultDicomObject;
use std::collections::BTreeMap;

struct Frame {
    position: Vector,
    steps: [Vector; 2],
    /// What the header says of the distance to the next.
    thickness: f64,
    /// `None` if each pixel holds its segment's number.
    segment: Option<usize>,
}

impl Frame {
    fn read(own: Attributes, shared: Option<Attributes>) -> Option<Self> {
        let group = |tag: Tag| own.item(tag).or_else(|| shared?.item(tag));
        let measures = group(tags::PIXEL_MEASURES_SEQUENCE)?;
        let orientation = group(tags::PLANE_ORIENTATION_SEQUENCE)?.array(tags::IMAGE_ORIENTATION_PATIENT)?;
        let thickness = measures.number(tags::SPACING_BETWEEN_SLICES).or(measures.number(tags::SLICE_THICKNESS));
        Some(Self {
            position: group(tags::PLANE_POSITION_SEQUENCE)?.array(tags::IMAGE_POSITION_PATIENT)?,
            steps: in_plane(orientation, measures.array(tags::PIXEL_SPACING)?),
            thickness: thickness.map(f64::abs).filter(|own| *own > 0.0).unwrap_or(1.0),
            segment: group(tags::SEGMENT_IDENTIFICATION_SEQUENCE)
                .and_then(|own| own.whole(tags::REFERENCED_SEGMENT_NUMBER)),
        })
    }

    fn normal(&self) -> Vector {
        let normal = cross(self.steps[1], self.steps[0]);
        scaled(normal, length(normal).recip())
    }
}

/// Slices may be thicker than they are apart.
fn least_gap(frames: &[Frame]) -> f64 {
    let mut heights = Vec::from_iter(frames.iter().map(|frame| dot(frame.position, frames[0].normal())));
    heights.sort_by(f64::total_cmp);
    heights.array_windows().map(|[low, high]| high - low).filter(|gap| *gap > 1e-2).fold(f64::INFINITY, f64::min)
}

/// Each pixel's value, counted through all frames.
fn pixels(object: &DefaultDicomObject, count: usize) -> Result<Box<dyn Fn(usize) -> usize + '_>, Fault> {
    if Attributes(object).whole(tags::BITS_ALLOCATED) != Some(1) {
        Raster::allowed(count, 1, 1)?;
        let values = slice::stored(object, count)?;
        return Ok(Box::new(move |pixel| values[pixel] as usize));
    }
    let bits = object.get(tags::PIXEL_DATA).and_then(|element| element.to_bytes().ok());
    let bits = bits.filter(|bits| bits.len() >= count.div_ceil(8));
    let bits = bits.ok_or_else(|| Fault::unreadable("its frames are compressed, or end early"))?;
    Ok(Box::new(move |pixel| usize::from(bits[pixel / 8] >> (pixel % 8) & 1)))
}

/// Returns the share of the labelled pixels that lie outside the grid.
pub fn paint(object: &DefaultDicomObject, grid: &Grid, segments: &mut Segments) -> Result<f32, Fault> {
    let file = Attributes(object);
    let named = |own: Attributes| Some((own.whole(tags::SEGMENT_NUMBER)?, own.text(tags::SEGMENT_LABEL)?));
    let names = BTreeMap::from_iter(file.items(tags::SEGMENT_SEQUENCE).filter_map(named));
    let shared = file.item(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE);
    let frames: Option<Vec<_>> =
        file.items(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE).map(|own| Frame::read(own, shared)).collect();
    let frames = frames.filter(|frames| Some(frames.len()) == file.whole(tags::NUMBER_OF_FRAMES));
    let frames = frames.ok_or_else(|| Fault::unreadable("a frame has no position, orientation or spacing"))?;
    let [rows, columns] = [tags::ROWS, tags::COLUMNS].map(|tag| file.whole(tag).unwrap_or(0));
    let each = Raster::allowed(columns, rows, 1)?.pixels();
    let value = pixels(object, each * frames.len())?;
    // Probabilities are cut at one half.
    let highest_empty = file.whole(tags::MAXIMUM_FRACTIONAL_VALUE).map_or(0, |top| top / 2);
    let gap = least_gap(&frames);

    let [mut all, mut outside] = [0_usize; 2];
    for (nth, frame) in frames.iter().enumerate() {
        let thickness = scaled(frame.normal(), frame.thickness.min(gap));
        let own = Grid::new([1, rows, columns], [thickness, frame.steps[0], frame.steps[1]], frame.position)?;
        let number = |pixel: usize| Some(value(nth * each + pixel)).filter(|&value| value > highest_empty);
        let number = |pixel: usize| number(pixel).map(|value| frame.segment.unwrap_or(value));
        for (_, target) in
            Resampling::new(grid, &own).nearest().enumerate().filter(|(pixel, _)| number(*pixel).is_some())
        {
            all += 1;
            outside += usize::from(target.is_none());
        }
        for plane in planes_near(&own, grid) {
            let numbers =
                Vec::from_iter(Resampling::new(&own, &grid.plane(plane)).nearest().map(|pixel| number(pixel?)));
            let mut end = plane * numbers.len();
            for run in numbers.chunk_by(|a, b| a == b) {
                end += run.len();
                let Some(number) = run[0] else { continue };
                let name = names.get(&number).cloned().unwrap_or_else(|| format!("segment {number}"));
                segments.add(&name, std::iter::once(end - run.len()..end));
            }
        }
    }
    Ok(outside as f32 / all.max(1) as f32)
}

/// Those of the image's planes that may pass through the frame.
fn planes_near(frame: &Grid, image: &Grid) -> std::ops::Range<usize> {
    let faces = frame.corners().into_iter().flat_map(|[_, row, column]| [-0.5, 0.5].map(|face| [face, row, column]));
    let planes = faces.map(|at| image.index(frame.position(at))[0]);
    let [low, high] = planes.fold([f64::MAX, f64::MIN], |[low, high], plane| [low.min(plane), high.max(plane)]);
    (low - 0.01).ceil() as usize..(((high + 0.01).floor() + 1.0) as usize).min(image.shape[0])
}
