//! What a file holds besides measurements: opacity, and values that mean "no data".

use super::raster::{Raster, Values};
use crate::config::NoData;
use serde::{Deserialize, Serialize};

/// What decoding left out of an image.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Dropped {
    /// Its opacity varies as a measured band does.
    pub band: bool,
    /// The header's no-data value, if it was there and was replaced.
    pub no_data: Option<f32>,
}

/// Real opacity is nearly all none or full.
pub fn alpha_is_band(raster: &Raster) -> bool {
    let pixels = (0..raster.size.pixels()).step_by((raster.size.pixels() / 4096) | 1);
    let levels = Vec::from_iter(pixels.map(|pixel| raster.values.get((pixel + 1) * raster.channels - 1)));
    let top = levels.iter().copied().fold(0.0, f32::max);
    raster.alpha && 4 * levels.iter().filter(|&&level| level > 0.0 && level < top).count() > levels.len()
}

/// The pixels whose bands all hold the header's no-data value, or a `stated` one. `None` if there are none.
pub fn missing(raster: &Raster, stated: &[NoData]) -> Option<Vec<bool>> {
    let markers = Some(Vec::from_iter(raster.no_data.map(NoData).into_iter().chain(stated.iter().copied())));
    let markers = markers.filter(|markers| !markers.is_empty())?;
    let is_marker = |index: usize| markers.iter().any(|marker| marker.matches(raster.values.get(index)));
    let bands = raster.channels - usize::from(raster.alpha);
    let is_missing = |pixel: usize| (pixel * raster.channels..).take(bands).all(is_marker);
    Some(Vec::from_iter((0..raster.size.pixels()).map(is_missing))).filter(|pixels| pixels.contains(&true))
}

/// The range of the values other than `marker`, and how many are `marker`.
fn without(values: &Values, marker: f32) -> ([f32; 2], usize) {
    let mut range = [f32::INFINITY, f32::NEG_INFINITY];
    let mut count = 0;
    for value in (0..values.count()).map(|index| values.get(index)) {
        if value == marker {
            count += 1;
        } else {
            range = [range[0].min(value), range[1].max(value)];
        }
    }
    (range, count)
}

fn is_far(marker: f32, [low, high]: [f32; 2]) -> bool {
    high > low && (low - marker).max(marker - high) > 4.0 * (high - low)
}

/// Whether a header's no-data value would pass for a measurement and squeeze the real ones flat. A 0 around an 8-bit
/// photograph does no harm.
pub fn distorts(values: &Values, marker: f32) -> bool {
    if !marker.is_finite() {
        return values.first_unusable().is_some();
    }
    let (range, count) = without(values, marker);
    !matches!(values, Values::U8(_))
        && count > 0
        && (is_far(marker, range) || (count == values.count() && marker != 0.0))
}

/// An end of the `range` that fills an area, far from all other values.
pub fn likely_no_data(values: &Values, range: [f32; 2]) -> Option<f32> {
    let is_marker = |&end: &f32| {
        let (others, count) = without(values, end);
        1000 * count >= values.count() && is_far(end, others)
    };
    if matches!(values, Values::U8(_)) { None } else { range.into_iter().find(is_marker) }
}
