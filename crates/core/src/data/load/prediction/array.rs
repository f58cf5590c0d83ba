//! An image that a program hands over in memory.

use super::inputs::check_finite;
use crate::config::ImageOptions;
use crate::data::read::raster::Raster;
use crate::data::{Image, Preprocess, Values};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::count;

impl Image {
    /// How messages name an image that has no file.
    pub const ARRAY: &str = "the array";

    /// For a model that takes images as `preprocess` and `options` say. The channels may come first, last or not at all.
    pub fn of_array(shape: &[usize], values: Values, preprocess: Preprocess, options: &ImageOptions) -> Result<Self> {
        if options.volumes.is_some() {
            let error = Diagnostic::error(
                Code::Volumes,
                "the model was trained on volumes, and an array has no spacing or orientation",
            );
            return Err(error.help("give its file to `surefoot.predict`").into());
        }
        let is_whole = shape.iter().try_fold(1_usize, |len, &side| len.checked_mul(side)) == Some(values.count());
        let ([height, width, channels], are_channels_first) = match *shape {
            [height, width] if is_whole && preprocess.takes(1) => ([height, width, 1], false),
            [height, width, channels] if is_whole && preprocess.takes(channels) => ([height, width, channels], false),
            [channels, height, width] if is_whole && preprocess.takes(channels) => ([height, width, channels], true),
            _ => return Err(wrong_shape(shape, preprocess.channels).into()),
        };
        let size = Raster::allowed(width, height, channels).map_err(|fault| fault.diagnostic(Self::ARRAY))?;
        let mut values = match are_channels_first {
            true => values.gather((0..values.count()).map(|nth| nth % channels * size.pixels() + nth / channels)),
            false => values,
        };
        if !options.no_data.is_empty() {
            values.fill_missing(|value| options.no_data.iter().any(|marker| marker.matches(value)));
        }
        check_finite(&values, Self::ARRAY)?;
        Ok(Self { size, channels, values, had_alpha: false, orientation: 1 })
    }
}

fn wrong_shape(shape: &[usize], channels: usize) -> Diagnostic {
    let message = format!("the model takes {}, and the array's shape is {shape:?}", count(channels, "channel"));
    let error = Diagnostic::error(Code::ArrayShape, message);
    match shape {
        [_, _, 4] if channels == 3 => error.help("if the fourth channel is opacity, pass `array[..., :3]`"),
        _ => error
            .help(format!("pass one image as [height, width, {channels}] or [{channels}, height, width]"))
            .help("pass several as a list"),
    }
}
