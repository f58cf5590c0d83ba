//! One mask from a file for each object or class.

use super::canvas::Canvas;
use super::{Encoding, Mask};
use crate::config::{MaskValue, Overlaps, Size};
use crate::data::read::fault::Fault;
use std::cmp::Reverse;

/// One file's foreground.
pub struct Layer {
    mask: Mask,
    /// For each of the mask's values.
    is_object: Vec<bool>,
    pixels: u64,
}

impl Mask {
    /// `meaning` is what the foreground will stand for.
    pub(in crate::data) fn into_layer(self, meaning: &MaskValue) -> Result<Layer, Fault> {
        let tallies = self.tallies();
        let areas =
            tallies.iter().filter(|tally| tally.value != MaskValue::whole(0) && tally.extent.is_solid()).count();
        if areas > 1 && !self.lossy && matches!(meaning, MaskValue::Name(_)) {
            let fix = "with `data.mask_files = \"classes\"`, each file must hold one class and 0";
            return Err(Fault::unsupported("the file of one class holds several labels", fix));
        }
        let is_object = if self.lossy || (areas <= 1 && self.values.len() > 2) {
            self.bright_values()
        } else {
            self.values.iter().map(|value| *value != MaskValue::whole(0)).collect()
        };
        let is_counted = |value| self.values.iter().zip(&is_object).any(|(own, &is_object)| is_object && own == value);
        let pixels = tallies.iter().filter(|tally| is_counted(&tally.value)).map(|tally| tally.extent.pixels).sum();
        Ok(Layer { mask: self, is_object, pixels })
    }

    /// Where they overlap, the smaller lies on top.
    pub(in crate::data) fn from_layers(
        mut layers: Vec<(MaskValue, Layer)>,
        overlaps: &Overlaps,
    ) -> Result<Self, Fault> {
        layers.sort_by_key(|(_, layer)| Reverse(layer.pixels));
        let size: Size = layers[0].1.mask.size;
        let mut canvas = Canvas::new(size);
        for (value, Layer { mask, is_object, .. }) in &layers {
            if mask.size != size {
                return Err(Fault::unreadable(format!("one image has masks of {size} and of {}", mask.size)));
            }
            canvas.take_brush(value);
            for (y, columns, _) in mask.spans().filter(|&(.., id)| is_object[id]) {
                canvas.paint(y * size.width + columns.start..y * size.width + columns.end);
            }
        }
        let masks = || layers.iter().map(|(_, layer)| &layer.mask);
        let mut all =
            Self { orientation: layers[0].1.mask.orientation, ..canvas.into_mask(Encoding::Shapes, overlaps)? };
        all.doubts.is_resampled = masks().any(|mask| mask.doubts.is_resampled);
        all.doubts.cut_off = masks().map(|mask| mask.doubts.cut_off).fold(0.0, f32::max);
        Ok(all)
    }
}
