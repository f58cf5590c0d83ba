//! From a stored image to the numbers that the model sees. A model file carries this, so that use can't differ from
//! training.

use crate::config::{ImageOptions, Size};
use crate::data::read::image::Image;
use crate::data::read::raster::Values;
use crate::data::read::volume::Grid;
use crate::data::read::volume::resample::Resampling;
use serde::{Deserialize, Serialize};

/// Everything before normalisation.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Preprocess {
    pub size: Size,
    pub channels: usize,
    /// Stretch each image to the range 0 to 1.
    pub rescale: bool,
    /// Images keep their own size, and the model sees patches or tiles of `size`.
    #[serde(default)]
    pub tiled: bool,
}

impl Preprocess {
    /// Grey stands in for each of RGB.
    pub fn takes(self, channels: usize) -> bool {
        channels == self.channels || (channels, self.channels) == (1, 3)
    }

    /// What an image of this size is resized to.
    pub fn size_for(self, size: Size) -> Size {
        if self.tiled { size } else { self.size }
    }

    /// For the cache, in which 8-bit images stay 8-bit. `None` if the image has other channels.
    pub fn compactly(self, image: Image) -> Option<Image> {
        self.apply(image, Image::resized)
    }

    /// For a prediction. `None` if the image has other channels.
    pub fn exactly(self, image: Image) -> Option<Image> {
        self.apply(image, Image::resized_exactly)
    }

    fn apply(self, mut image: Image, resize: fn(&Image, Size) -> Image) -> Option<Image> {
        let size = self.size_for(image.size);
        let range = self.rescale.then(|| image.range());
        if !self.takes(image.channels) {
            return None;
        } else if size != image.size {
            image = resize(&image, size);
        }
        let Image { mut values, channels, .. } = image;
        if channels != self.channels {
            values = values.gather((0..size.pixels() * 3).map(|index| index / 3));
        }
        if let Some([low, high]) = range {
            let scale = if high > low { (high - low).recip() } else { 0.0 };
            values = Values::F32(values.into_floats().into_iter().map(|value| (value - low) * scale).collect());
        }
        Some(Image { values, channels: self.channels, ..image })
    }
}

impl ImageOptions {
    /// Whether an image's values mean nothing until it has been through [`Self::adjust`].
    pub fn changes_values(&self) -> bool {
        self.window.is_some() || self.standardise
    }

    /// The window, and then the standardising. They come before all else, at the stored size.
    pub fn adjust(&self, image: Image) -> Image {
        if !self.changes_values() {
            return image;
        }
        let mut values = image.values.into_floats();
        if let Some([low, high]) = self.window {
            for value in &mut values {
                *value = value.max(low).min(high);
            }
        }
        if self.standardise {
            let sums = Vec::from_iter(
                (0..image.channels).map(|channel| sums(values[channel..].iter().step_by(image.channels).copied())),
            );
            Normalisation::from_sums(&sums).apply(&mut values);
        }
        Image { values: Values::F32(values), ..image }
    }
}

impl Image {
    /// A volume, on another grid.
    pub fn resampled(self, from: &Grid, to: &Grid) -> Self {
        let values = Resampling::new(from, to).values(&self.values.into_floats(), self.channels);
        Self { size: to.size(), values: Values::F32(values), ..self }
    }
}

/// The count, the sum and the sum of squares.
pub(super) fn sums(values: impl Iterator<Item = f32>) -> [f64; 3] {
    values
        .map(f64::from)
        .fold([0.0; 3], |[count, sum, squares], value| [count + 1.0, sum + value, squares + value * value])
}

/// The values that the training images held, as stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IntensityRange {
    pub low: f32,
    pub high: f32,
    /// The least difference between an image's highest and lowest value.
    pub narrowest: f32,
}

impl IntensityRange {
    /// From each image's lowest and highest value.
    pub fn new(ranges: impl Iterator<Item = [f32; 2]>) -> Option<Self> {
        ranges.map(|[low, high]| Self { low, high, narrowest: high - low }).reduce(|all, one| Self {
            low: all.low.min(one.low),
            high: all.high.max(one.high),
            narrowest: all.narrowest.min(one.narrowest),
        })
    }

    /// Whether an image is on another scale, as 0 to 1 or 0 to 65535 is beside 0 to 255.
    pub fn is_far_from(self, [low, high]: [f32; 2]) -> bool {
        let margin = self.high - self.low;
        low < self.low - margin || high > self.high + margin || 16.0 * (high - low) < self.narrowest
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
    pub(crate) fn from_sums(sums: &[[f64; 3]]) -> Self {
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
        let mean = self.mean.repeat(PIXELS);
        let deviation = self.deviation.repeat(PIXELS);
        for chunk in pixels.chunks_mut(mean.len()) {
            for (value, (mean, deviation)) in chunk.iter_mut().zip(mean.iter().zip(&deviation)) {
                *value = (*value - mean) / deviation;
            }
        }
    }
}
