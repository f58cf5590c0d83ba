//! An RTSTRUCT's contours. Each belongs to the slice that it lies in, whichever slice it names.

use super::Attributes;
use crate::config::Size;
use crate::data::read::fault::Fault;
use crate::data::read::mask::segments::Segments;
use crate::data::read::shapes::{Point, spans_inside};
use crate::data::read::volume::Grid;
use dicom_dictionary_std::tags;
use std::collections::BTreeMap;

/// In slices: how far a contour's points may be from its slice.
const SLACK: f64 = 0.45;

/// Returns the share of the contours that lie outside the grid.
pub fn paint(file: Attributes, grid: &Grid, segments: &mut Segments) -> Result<f32, Fault> {
    let named = |roi: Attributes| Some((roi.whole(tags::ROI_NUMBER)?, roi.text(tags::ROI_NAME)?));
    let names = BTreeMap::from_iter(file.items(tags::STRUCTURE_SET_ROI_SEQUENCE).filter_map(named));
    let [planes, height, width] = grid.shape;
    let [mut all, mut outside] = [0_usize; 2];
    for roi in file.items(tags::ROI_CONTOUR_SEQUENCE) {
        let number = roi.whole(tags::REFERENCED_ROI_NUMBER).unwrap_or(0);
        let name = names.get(&number).cloned().unwrap_or_else(|| format!("structure {number}"));
        let mut rings = BTreeMap::<usize, Vec<Vec<Point>>>::new();
        // Points and open lines, such as an isocentre, enclose nothing.
        let is_closed =
            |own: &Attributes| own.text(tags::CONTOUR_GEOMETRIC_TYPE).is_none_or(|kind| kind.starts_with("CLOSED"));
        for contour in roi.items(tags::CONTOUR_SEQUENCE).filter(is_closed) {
            let numbers = contour.numbers(tags::CONTOUR_DATA).filter(|all| !all.is_empty() && all.len() % 3 == 0);
            let numbers = numbers.ok_or_else(|| Fault::unreadable("a contour's points are damaged"))?;
            let points = Vec::from_iter(numbers.as_chunks().0.iter().map(|&position| grid.index(position)));
            let plane = points[0][0].round();
            let is_within = |at: f64, len: usize| (-0.5..len as f64 - 0.5).contains(&at);
            all += 1;
            if !is_within(plane, planes) || !points.iter().any(|at| is_within(at[1], height) && is_within(at[2], width))
            {
                outside += 1;
            } else if !points.iter().all(|at| (at[0] - plane).abs() <= SLACK) {
                let fix = "use the series that they were drawn on, or export them as a label map from 3D Slicer";
                return Err(Fault::geometry("the contours don't lie in the image's slices", fix));
            }
            if is_within(plane, planes) {
                rings
                    .entry(plane as usize)
                    .or_default()
                    .push(points.iter().map(|at| [at[2] + 0.5, at[1] + 0.5]).collect());
            }
        }
        for (plane, rings) in rings {
            let start = plane * height * width;
            let spans = spans_inside(&rings, Size { height, width });
            segments.add(&name, spans.into_iter().map(|span| start + span.start..start + span.end));
        }
    }
    Ok(outside as f32 / all.max(1) as f32)
}
