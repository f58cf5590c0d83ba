//! Images with labels painted over them, for people to look at.

use crate::config::Size;
use crate::data::read::sections::Sections;
use crate::data::{Grid, IGNORE, Image, Values};
use image::codecs::jpeg::JpegEncoder;
use image::{ImageResult, RgbImage};

pub use crate::data::labels::colours::{COLOURS, class_colour};

/// `size`, scaled so that its longer side is `side`.
pub fn fitted(size: Size, side: usize) -> Size {
    let fit = |own: usize| (own * side / size.height.max(size.width)).max(1);
    Size { height: fit(size.height), width: fit(size.width) }
}

/// From the nearest pixels.
pub fn resize_labels(labels: &[u8], from: Size, to: Size) -> Vec<u8> {
    let nearest = |at: usize, from: usize, to: usize| (2 * at + 1) * from / (2 * to);
    let source = |pixel: usize| {
        nearest(pixel / to.width, from.height, to.height) * from.width + nearest(pixel % to.width, from.width, to.width)
    };
    (0..to.pixels()).map(|pixel| labels[source(pixel)]).collect()
}

/// An image and some masks of it, with `side` as their longer side. A volume shows three planes through the first mask's objects.
pub fn shown<const N: usize>(
    image: &Image,
    volume: Option<Grid>,
    masks: [&[u8]; N],
    side: usize,
) -> (Picture, [Vec<u8>; N]) {
    let Some(grid) = volume.filter(|grid| grid.shape[0] > 1) else {
        let size = fitted(image.size, side);
        return (Picture::new(image, size), masks.map(|labels| resize_labels(labels, image.size, size)));
    };
    let sections = Sections::new(&grid, |voxel| ![0, IGNORE].contains(&masks[0][voxel]), side / 2);
    (Picture::new(&sections.image(image), sections.size), masks.map(|labels| sections.labels(labels)))
}

#[derive(Clone)]
pub struct Picture(pub(crate) RgbImage);

impl Picture {
    /// The first three channels or, of fewer, the first. What isn't 8-bit is stretched to fill that range.
    pub fn new(image: &Image, size: Size) -> Self {
        let [low, high] = if matches!(image.values, Values::U8(_)) { [0.0, 255.0] } else { image.range() };
        let Image { values, channels, .. } = image.resized(size);
        let scale = 255.0 / (high - low);
        let shade = |at: usize| values.get(at / 3 * channels + if channels < 3 { 0 } else { at % 3 });
        let shades = (0..3 * size.pixels()).map(|at| ((shade(at) - low) * scale) as u8).collect();
        Self(RgbImage::from_raw(size.width as u32, size.height as u32, shades).expect("three values a pixel"))
    }

    /// Tints each class but the background, outlines it, and hatches what is ignored. `labels` is at the picture's size.
    pub fn painted(mut self, labels: &[u8]) -> Self {
        let width = self.0.width() as usize;
        let reach = 1 + self.0.width().max(self.0.height()) as usize / 1000;
        for (pixel, (shown, &label)) in
            self.0.pixels_mut().zip(labels).enumerate().filter(|(_, (_, label))| **label != 0)
        {
            let y = pixel / width;
            let x = pixel % width;
            let neighbours = [
                pixel.checked_sub(reach * width),
                x.checked_sub(reach).map(|_| pixel - reach),
                (x + reach < width).then_some(pixel + reach),
                Some(pixel + reach * width),
            ];
            let on_outline =
                neighbours.into_iter().flatten().any(|other| labels.get(other).is_some_and(|&other| other != label));
            let (paint, cover) = match label {
                IGNORE => ([255; 3], if (x + y).is_multiple_of(4) { 0.9 } else { 0.0 }),
                _ => (class_colour(label), if on_outline { 1.0 } else { 0.35 }),
            };
            shown.0 = [0, 1, 2].map(|at| (cover * f32::from(paint[at]) + (1.0 - cover) * f32::from(shown[at])) as u8);
        }
        self
    }

    /// In dim grey, with a solid colour where `mark` gives one.
    pub fn marked(mut self, mark: impl Fn(usize) -> Option<[u8; 3]>) -> Self {
        for (pixel, shown) in self.0.pixels_mut().enumerate() {
            shown.0 = mark(pixel).unwrap_or([(shown.0.map(u16::from).iter().sum::<u16>() / 6) as u8; 3]);
        }
        self
    }

    pub fn jpeg(&self) -> ImageResult<Vec<u8>> {
        let mut file = Vec::new();
        JpegEncoder::new_with_quality(&mut file, 85).encode_image(&self.0)?;
        Ok(file)
    }
}
