//! Writing classes as the training masks had them, in a PNG that an ordinary viewer shows.

use super::colours::class_colour;
use crate::config::{MaskValue, Selector, Size};
use crate::data::LabelMap;
use crate::files;
use png::{BitDepth, ColorType, Compression, Encoder, EncodingError};
use std::path::Path;

/// Grey levels that are so far apart can be told apart without a palette.
const VISIBLE_GAP: i64 = 32;
/// In the header, where it tells a prediction from ground truth.
pub(crate) const MARK: &str = "Surefoot's prediction";

pub struct MaskStyle {
    /// What each class is written as.
    pub values: Vec<MaskValue>,
    colour: ColorType,
    depth: BitDepth,
}

/// A value that the map reads as `class`: the one that it lists first, or else a usual one.
fn typical(map: &LabelMap, class: usize) -> Option<MaskValue> {
    let listed = map.classes[class].values.iter().flat_map(|selector| match selector {
        Selector::One(value) => vec![value.clone()],
        Selector::Range(low, high) => {
            let ends = [0.0, 255.0].into_iter().chain([low, high].into_iter().flatten().map(|end| end.get()));
            ends.flat_map(|end| [end.floor(), end.ceil()]).map(|end| MaskValue::whole(end as i64)).collect()
        }
        Selector::Other => [0, 255, class as i64].map(MaskValue::whole).into(),
    });
    listed.into_iter().find(|value| map.label(value) == Some(class as u8))
}

impl MaskStyle {
    /// Names, fractions and negative numbers don't fit in a PNG: those classes are written as their indices.
    pub fn of(map: &LabelMap) -> Self {
        let fits =
            |value: &MaskValue| matches!(value, MaskValue::Colour(_)) || matches!(value.as_whole(), Some(0..=65535));
        let classes = 0..map.classes.len();
        let typical: Option<Vec<_>> = classes.clone().map(|class| typical(map, class).filter(fits)).collect();
        let values = typical.unwrap_or_else(|| classes.map(|class| MaskValue::whole(class as i64)).collect());
        let mut numbers = Vec::from_iter(values.iter().filter_map(MaskValue::as_whole));
        numbers.sort_unstable();
        let (colour, depth) = match numbers.last() {
            _ if numbers.len() < values.len() => (ColorType::Rgb, BitDepth::Eight),
            Some(256..) => (ColorType::Grayscale, BitDepth::Sixteen),
            _ if numbers.array_windows().all(|[low, high]| high - low >= VISIBLE_GAP) => {
                (ColorType::Grayscale, BitDepth::Eight)
            }
            _ => (ColorType::Indexed, BitDepth::Eight),
        };
        Self { values, colour, depth }
    }

    pub(crate) fn indices(classes: usize) -> Self {
        Self { values: (0..classes as i64).map(MaskValue::whole).collect(), ..Self::black_and_white() }
    }

    pub fn black_and_white() -> Self {
        Self { values: [0, 255].map(MaskValue::whole).into(), colour: ColorType::Grayscale, depth: BitDepth::Eight }
    }

    /// Without a palette, which OpenCV reads as colours.
    pub fn plain(self) -> Self {
        Self { colour: if self.colour == ColorType::Indexed { ColorType::Grayscale } else { self.colour }, ..self }
    }

    pub fn describe(&self) -> &'static str {
        match (self.colour, self.depth) {
            (ColorType::Rgb, _) => "colours",
            (ColorType::Indexed, _) => "indices with a palette",
            (_, BitDepth::Sixteen) => "16-bit grey levels",
            _ => "grey levels",
        }
    }

    /// What each class is written as where there are no colours.
    pub(crate) fn numbers(&self) -> Vec<u16> {
        let numbers: Option<_> = self.values.iter().map(|value| Some(value.as_whole()? as u16)).collect();
        numbers.unwrap_or_else(|| (0..self.values.len() as u16).collect())
    }

    /// Whether the file came from [`Self::encode`].
    pub fn is_predicted(path: &Path) -> bool {
        files::starts_with_mark(path, MARK)
    }

    /// A PNG file. Each of `labels` must be a class.
    pub fn encode(&self, labels: &[u8], size: Size) -> Result<Vec<u8>, EncodingError> {
        let bytes = |value: &MaskValue| match (value, value.as_whole().unwrap_or(0) as u16) {
            (MaskValue::Colour(rgb), _) => *rgb,
            (_, number) if self.depth == BitDepth::Sixteen => [(number >> 8) as u8, number as u8, 0],
            (_, number) => [number as u8; 3],
        };
        let table = Vec::from_iter(self.values.iter().map(bytes));
        let pixels: Vec<u8> = match self.colour.samples() * self.depth as usize / 8 {
            1 => labels.iter().map(|&label| table[usize::from(label)][0]).collect(),
            len => labels.iter().flat_map(|&label| &table[usize::from(label)][..len]).copied().collect(),
        };
        let mut file = Vec::new();
        let mut encoder = Encoder::new(&mut file, size.width as u32, size.height as u32);
        encoder.set_color(self.colour);
        encoder.set_depth(self.depth);
        encoder.set_compression(Compression::Fast);
        encoder.add_text_chunk("Title".into(), MARK.into())?;
        if self.colour == ColorType::Indexed {
            let mut palette = vec![[0; 3]; 1 + table.iter().map(|value| usize::from(value[0])).max().unwrap_or(0)];
            for (class, value) in table.iter().enumerate().skip(1) {
                palette[usize::from(value[0])] = if table.len() == 2 { [255; 3] } else { class_colour(class as u8) };
            }
            encoder.set_palette(palette.concat());
        }
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixels)?;
        writer.finish()?;
        Ok(file)
    }
}
