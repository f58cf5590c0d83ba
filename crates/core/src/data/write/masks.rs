//! A mask as a file on its image's own grid.

use super::{tiff, volume};
use crate::config::Size;
use crate::data::read::pair::Part;
use crate::data::read::tiff::GeoTags;
use crate::data::read::volume::Grid;
use crate::data::{IGNORE, MaskFormat, MaskStyle, Values};
use std::io;

/// `numbers` has the value of each label that occurs.
fn stored(labels: &[u8], numbers: &[u16; 256]) -> Values {
    if numbers.iter().all(|&number| number <= u8::MAX.into()) {
        Values::U8(labels.iter().map(|&label| numbers[usize::from(label)] as u8).collect())
    } else {
        Values::U16(labels.iter().map(|&label| numbers[usize::from(label)]).collect())
    }
}

impl MaskFormat {
    /// The bytes of the file for `image`, which has a `grid` if it is a volume. On a map, [`IGNORE`] becomes no-data.
    pub fn encode(
        &self,
        image: &Part,
        grid: Option<Grid>,
        labels: &[u8],
        size: Size,
        style: &MaskStyle,
    ) -> io::Result<Vec<u8>> {
        if *self == Self::Png {
            return style.encode(labels, size).map_err(io::Error::other);
        }
        let of_classes = style.numbers();
        let no_data = (0..=255).rev().find(|number| !of_classes.contains(number)).unwrap_or(u16::MAX);
        let values = stored(labels, &std::array::from_fn(|label| of_classes.get(label).copied().unwrap_or(no_data)));
        let changed = || io::Error::other(format!("{image} has changed since it was read"));
        match self {
            Self::Volume(ending) => volume::encode(ending, image, &grid.ok_or_else(changed)?, &values),
            Self::TiffStack => tiff::stack(&grid.ok_or_else(changed)?, &values).map_err(io::Error::other),
            _ => {
                let tags = GeoTags::of_file(&image.path).ok_or_else(changed)?;
                let no_data = labels.contains(&IGNORE).then_some(no_data);
                tiff::map(size, &tags, no_data, &values).map_err(io::Error::other)
            }
        }
    }
}
