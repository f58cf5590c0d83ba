//! One mask from named segments, which may overlap.

use super::canvas::Canvas;
use super::{Encoding, Mask};
use crate::config::{Overlaps, Size};
use crate::data::read::annotations::category;
use crate::data::read::fault::Fault;
use crate::data::read::raster::Raster;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

pub struct Segments {
    size: Size,
    /// Each name's pixels, counted through all rows.
    spans: BTreeMap<String, Vec<Range<usize>>>,
}

impl Segments {
    pub fn new(size: Size) -> Self {
        Self { size, spans: BTreeMap::new() }
    }

    /// From the layers of 3D Slicer's file. Fails on a value that its header doesn't name.
    pub fn of_layers(raster: &Raster) -> Result<Self, Fault> {
        let named = raster.segments.iter().map(|segment| ((segment.layer, segment.value.to_bits()), &segment.name));
        let names = HashMap::<_, _>::from_iter(named);
        let mut segments = Self::new(raster.size);
        for layer in 0..raster.channels {
            let value = |pixel: usize| raster.values.get(pixel * raster.channels + layer);
            let mut start = 0;
            while start < raster.size.pixels() {
                let own = value(start);
                let end = (start + 1..raster.size.pixels())
                    .find(|&pixel| value(pixel) != own)
                    .unwrap_or(raster.size.pixels());
                match names.get(&(layer, own.to_bits())) {
                    _ if own == 0.0 => {}
                    Some(name) => segments.add(name, std::iter::once(start..end)),
                    None => return Err(Fault::unreadable(format!("layer {layer} holds {own}, which no segment has"))),
                }
                start = end;
            }
        }
        Ok(segments)
    }

    pub fn add(&mut self, name: &str, spans: impl Iterator<Item = Range<usize>>) {
        self.spans.entry(name.into()).or_default().extend(spans);
    }

    /// Where they overlap, the smaller lies on top.
    pub fn into_mask(self, overlaps: &Overlaps) -> Result<Mask, Fault> {
        let mut segments = Vec::from_iter(self.spans);
        segments.sort_by_cached_key(|(_, spans)| Reverse(spans.iter().map(Range::len).sum::<usize>()));
        let mut canvas = Canvas::new(self.size);
        for (name, spans) in segments {
            canvas.take_brush(&category(&name));
            for span in spans {
                canvas.paint(span);
            }
        }
        canvas.into_mask(Encoding::Shapes, overlaps)
    }
}
