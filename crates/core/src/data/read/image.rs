//! An image in memory: upright, without palette or opacity, at its own depth.

use super::fault::Fault;
use super::raster::{Raster, Values};
use crate::config::Size;
use crate::data::stamp;
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{F32, U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

#[derive(Clone, Debug)]
pub struct Image {
    pub size: Size,
    pub channels: usize,
    pub values: Values,
    pub had_alpha: bool,
    /// The EXIF orientation that was applied.
    pub orientation: u8,
}

impl Image {
    pub(crate) fn new(raster: Raster) -> Self {
        let Raster { size, mut channels, mut values, palette, alpha, orientation, white_is_zero, step, .. } = raster;
        if let (Values::U8(values), 2..) = (&mut values, step) {
            for value in values.iter_mut() {
                *value *= step;
            }
        }
        match &mut values {
            Values::U8(values) if white_is_zero => {
                values.iter_mut().step_by(channels).for_each(|value| *value = !*value)
            }
            Values::U16(values) if white_is_zero => {
                values.iter_mut().step_by(channels).for_each(|value| *value = !*value)
            }
            _ => {}
        }
        if let Some(palette) = palette {
            channels = if palette.iter().all(|[red, green, blue]| red == green && green == blue) { 1 } else { 3 };
            let colour = |pixel| palette.get(values.get(pixel) as usize).unwrap_or(&[0; 3]);
            values = Values::U8((0..size.pixels()).flat_map(|pixel| &colour(pixel)[..channels]).copied().collect());
        } else if alpha {
            values = values.gather((0..size.pixels()).flat_map(|pixel| pixel * channels..(pixel + 1) * channels - 1));
            channels -= 1;
        }
        Self { size, channels, values, had_alpha: alpha, orientation }
    }

    pub(crate) fn with_channels_of(self, others: &[Self]) -> Result<Self, Fault> {
        if others.is_empty() {
            return Ok(self);
        } else if others.iter().any(|other| other.size != self.size) {
            return Err(Fault::unreadable("its channels differ in size"));
        }
        let all = || std::iter::once(&self).chain(others);
        let channels = all().map(|image| image.channels).sum();
        Raster::allowed(self.size.width, self.size.height, channels)?;
        let values = (0..self.size.pixels()).flat_map(|pixel| all().flat_map(move |image| image.pixel(pixel)));
        Ok(Self { channels, values: Values::F32(values.collect()), ..self })
    }

    pub fn pixel(&self, pixel: usize) -> impl Iterator<Item = f32> {
        (pixel * self.channels..(pixel + 1) * self.channels).map(|index| self.values.get(index))
    }

    pub fn digest(&self) -> u64 {
        stamp::lasting_digest(self.size, [&[self.channels as u8], self.values.bytes()])
    }

    /// The lowest and highest value, NaN aside.
    pub fn range(&self) -> [f32; 2] {
        fn of<T: Copy + Ord + Into<f32>>(values: &[T]) -> [f32; 2] {
            let (low, high) =
                values.iter().fold((values[0], values[0]), |(low, high), &value| (low.min(value), high.max(value)));
            [low.into(), high.into()]
        }
        match &self.values {
            Values::U8(values) => of(values),
            Values::U16(values) => of(values),
            Values::F32(values) => values
                .iter()
                .fold([f32::INFINITY, f32::NEG_INFINITY], |[low, high], &value| [low.min(value), high.max(value)]),
        }
    }

    /// The values of the part of this size whose corner is at `[top, left]`.
    pub fn crop(&self, [top, left]: [usize; 2], size: Size) -> Values {
        let start = |y: usize| (y * self.size.width + left) * self.channels;
        self.values.pieces((top..top + size.height).map(|y| start(y)..start(y) + size.width * self.channels))
    }

    /// As [`Self::resized`], but never rounded to bytes, so that an exported model can repeat it exactly.
    pub fn resized_exactly(&self, size: Size) -> Self {
        fn add_row<T: Copy + Into<f32>>(sum: &mut [f32], values: &[T], y: usize, weight: f32) {
            let row = &values[y * sum.len()..][..sum.len()];
            for (sum, &value) in sum.iter_mut().zip(row) {
                *sum += weight * value.into();
            }
        }
        if size == self.size {
            return self.clone();
        }
        let channels = self.channels;
        let columns = triangles(self.size.width, size.width);
        let mut values = Vec::with_capacity(size.pixels() * channels);
        let mut row = vec![0.0; self.size.width * channels];
        for (first, weights) in triangles(self.size.height, size.height) {
            row.fill(0.0);
            for (y, weight) in (first..).zip(weights) {
                match &self.values {
                    Values::U8(values) => add_row(&mut row, values, y, weight),
                    Values::U16(values) => add_row(&mut row, values, y, weight),
                    Values::F32(values) => add_row(&mut row, values, y, weight),
                }
            }
            for (first, weights) in &columns {
                let pixels = || row[first * channels..].chunks_exact(channels).zip(weights);
                values.extend(
                    (0..channels).map(|channel| pixels().map(|(pixel, weight)| pixel[channel] * weight).sum::<f32>()),
                );
            }
        }
        Self { size, values: Values::F32(values), ..*self }
    }

    /// Bilinear, and averaging when it shrinks. 8-bit images stay 8-bit; the rest become floats.
    pub fn resized(&self, size: Size) -> Self {
        let values = match (&self.values, self.channels) {
            (values, _) if size == self.size => values.clone(),
            (Values::U8(values), 1) => Values::U8(resize::<U8, _>(values, self.size, size)),
            (Values::U8(values), 3) => Values::U8(resize::<U8x3, _>(values, self.size, size)),
            (values, channels) => {
                let planes: Vec<Vec<f32>> = (0..channels)
                    .map(|channel| {
                        (0..self.size.pixels()).map(|pixel| values.get(pixel * channels + channel)).collect()
                    })
                    .map(|plane: Vec<f32>| resize::<F32, _>(&plane, self.size, size))
                    .collect();
                let joined = (0..size.pixels()).flat_map(|pixel| planes.iter().map(move |plane| plane[pixel]));
                match values {
                    Values::U8(_) => Values::U8(joined.map(|value| value.round() as u8).collect()),
                    _ => Values::F32(joined.collect()),
                }
            }
        };
        Self { size, values, ..*self }
    }
}

/// For each position of `to`, the first that it draws on in `from`, and the weights from there on.
fn triangles(from: usize, to: usize) -> Vec<(usize, Vec<f32>)> {
    let scale = from as f64 / to as f64;
    let triangle = |index: usize| {
        let centre = (index as f64 + 0.5) * scale;
        let reach = scale.max(1.0);
        let within = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(from);
        let weights = within.clone().map(|at| (1.0 - (at as f64 + 0.5 - centre).abs() / reach).max(0.0));
        let total: f64 = weights.clone().sum();
        (within.start, weights.map(|weight| (weight / total) as f32).collect())
    };
    (0..to).map(triangle).collect()
}

/// Typed, because the untyped form compiles the resizer for every kind of pixel.
fn resize<Pixel: PixelTrait, T: bytemuck::Pod>(values: &[T], from: Size, to: Size) -> Vec<T> {
    const FITS: &str = "the buffers were sized and aligned for this pixel type";
    let mut resized = vec![T::zeroed(); to.pixels() * size_of::<Pixel>() / size_of::<T>()];
    let source =
        TypedImageRef::<Pixel>::from_buffer(from.width as u32, from.height as u32, bytemuck::cast_slice(values))
            .expect(FITS);
    let mut target =
        TypedImage::from_buffer(to.width as u32, to.height as u32, bytemuck::cast_slice_mut(&mut resized)).expect(FITS);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Resizer::new().resize_typed(&source, &mut target, &options).expect(FITS);
    resized
}
