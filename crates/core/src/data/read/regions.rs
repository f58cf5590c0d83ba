//! Where each of a mask's values lies, and what the image looks like there.

use super::image::Image;
use super::mask::Mask;
use super::volume::Grid;
use crate::config::MaskValue;
use serde::{Deserialize, Serialize};

/// With fewer values there are no two objects to compare, and more are no classes.
const VALUES: std::ops::RangeInclusive<usize> = 2..=128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub value: MaskValue,
    /// Of the image's pixels.
    pub share: f32,
    /// `[x, y]`, from 0 to 1. In a volume they run to the left and to the back.
    pub centre: [f32; 2],
    /// The means of the first, the middle and the last channel.
    pub colour: [f32; 3],
}

impl Region {
    /// But for the value 0.
    pub fn all(image: &Image, mask: &Mask, volume: Option<Grid>) -> Vec<Self> {
        if image.size != mask.size || mask.lossy || !VALUES.contains(&mask.values.len()) {
            return vec![];
        }
        let size = mask.size;
        let grids = volume.map(|grid| [grid, grid.upright()]);
        let place = |y: usize, x: usize| {
            let Some([grid, upright]) = grids else {
                return [x as f64 / size.width as f64, y as f64 / size.height as f64];
            };
            let index = upright.index(grid.position(grid.index_of(y * size.width + x).map(|at| at as f64)));
            [2, 1].map(|axis| index[axis] / upright.shape[axis] as f64)
        };
        let mut sums = vec![[0.0_f64; 6]; mask.values.len()];
        for (y, columns, id) in mask.spans() {
            let middle = columns.start.midpoint(columns.end - 1);
            let value = |channel| f64::from(image.values.get((y * size.width + middle) * image.channels + channel));
            let [first, second, third] = [0, image.channels / 2, image.channels - 1].map(value);
            let [across, down] = place(y, middle);
            let terms = [1.0, across, down, first, second, third];
            for (sum, term) in sums[id].iter_mut().zip(terms) {
                *sum += columns.len() as f64 * term;
            }
        }
        let region = |(value, [pixels, sums @ ..]): (&MaskValue, [f64; 6])| {
            let [x, y, colour @ ..] = sums.map(|sum| (sum / pixels) as f32);
            Self { value: value.clone(), share: (pixels / size.pixels() as f64) as f32, centre: [x, y], colour }
        };
        mask.values.iter().zip(sums).filter(|(value, _)| **value != MaskValue::whole(0)).map(region).collect()
    }
}
