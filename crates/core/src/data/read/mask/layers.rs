//! One mask from a file for each object or class.

use super::{Doubts, Encoding, Mask};
use crate::config::{MaskValue, Size};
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
    pub(in crate::data) fn from_layers(mut layers: Vec<(MaskValue, Layer)>) -> Result<Self, Fault> {
        layers.sort_by_key(|(_, layer)| Reverse(layer.pixels));
        let size: Size = layers[0].1.mask.size;
        let mut values = vec![MaskValue::whole(0)];
        let mut canvas = vec![0_u16; size.pixels()];
        let mut contested = 0;
        for (value, Layer { mask, is_object, .. }) in &layers {
            if mask.size != size {
                return Err(Fault::unreadable(format!("one image has masks of {size} and of {}", mask.size)));
            } else if !values.contains(value) {
                values.push(value.clone());
            }
            let id = values.iter().position(|own| own == value).unwrap_or(0) as u16;
            for (pixel, _) in canvas.iter_mut().zip(mask.to_labels(size, is_object)).filter(|(_, is_object)| *is_object)
            {
                contested += u64::from(*pixel != 0 && *pixel != id);
                *pixel = id;
            }
        }
        let mask = Self::from_keys(size, &canvas, Encoding::Shapes, |id| values[usize::from(id)].clone())?;
        Ok(Self {
            doubts: Doubts { contested, ..Doubts::default() },
            orientation: layers[0].1.mask.orientation,
            ..mask
        })
    }
}
