//! From a stored image to the numbers that the model sees. A model file carries this, so that use can't differ from
//! training.

use super::decode::Values;
use super::image::Image;
use crate::config::Size;
use serde::{Deserialize, Serialize};

/// Everything before normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Framing {
    pub size: Size,
    pub channels: usize,
    /// Stretch each image to the range 0 to 1.
    pub rescale: bool,
}

impl Framing {
    /// `[height, width, channels]`, or `None` if the image has other channels. Grey stands in for each of RGB.
    pub fn apply(self, image: &Image) -> Option<Values> {
        let mut values = image.resized(self.size).values;
        let len = self.size.pixels() * self.channels;
        match (image.channels, self.channels) {
            (1, 3) => values = values.gather((0..len).map(|index| index / 3)),
            (stored, wanted) if stored != wanted => return None,
            _ => {}
        }
        if self.rescale {
            let [low, high] = image.range();
            let scale = if high > low { (high - low).recip() } else { 0.0 };
            values = Values::F32((0..len).map(|index| (values.get(index) - low) * scale).collect());
        }
        Some(values)
    }
}

/// Each channel's mean and standard deviation over the training images.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalisation {
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
}

impl Normalisation {
    /// From `[count, sum, sum of squares]` for each channel.
    pub(super) fn from_sums(sums: &[[f64; 3]]) -> Self {
        let of_channel = |[count, sum, squares]: &[f64; 3]| {
            let mean = sum / count.max(1.0);
            let deviation = (squares / count.max(1.0) - mean * mean).max(0.0).sqrt();
            // A channel that never varies becomes 0, instead of its rounding error enlarged.
            (mean as f32, if deviation > 1e-6 * mean.abs().max(1e-24) { deviation as f32 } else { 1.0 })
        };
        let (mean, deviation) = sums.iter().map(of_channel).unzip();
        Self { mean, deviation }
    }

    pub fn apply(&self, pixels: &mut [f32]) {
        // Several pixels at a time, so that the loop is long enough to vectorise.
        const PIXELS: usize = 16;
        let (mean, deviation) = (self.mean.repeat(PIXELS), self.deviation.repeat(PIXELS));
        for chunk in pixels.chunks_mut(mean.len()) {
            chunk
                .iter_mut()
                .zip(mean.iter().zip(&deviation))
                .for_each(|(value, (mean, deviation))| *value = (*value - mean) / deviation);
        }
    }
}
