//! A GeoTIFF's tags.

use super::{Reader, open};
use crate::config::Size;
use crate::data::read::place::{Place, Projection};
use crate::data::read::volume::Grid;
use std::path::Path;
use tiff::tags::Tag;
use xxhash_rust::xxh3::xxh3_64;

const RASTER_TYPE: u16 = 1025;
const PIXEL_IS_POINT: u16 = 2;
const GEOGRAPHIC: u16 = 2048;
const PROJECTED: u16 = 3072;
const USER_DEFINED: u16 = 32767;

/// As they are stored, so that a mask can have the very same.
pub struct GeoTags {
    pub numbers: Vec<(Tag, Vec<f64>)>,
    pub keys: Vec<u16>,
    pub text: Option<String>,
}

impl GeoTags {
    /// Of the first page. `None` if it places no pixel.
    pub fn of_file(path: &Path) -> Option<Self> {
        let bytes = crate::data::read::map(path).ok()?;
        Some(Self::read(&mut open(&bytes).ok()?)).filter(|tags| tags.place(Size { height: 1, width: 1 }).is_map())
    }

    pub(super) fn read(reader: &mut Reader) -> Self {
        let tags =
            [Tag::ModelPixelScaleTag, Tag::ModelTiepointTag, Tag::ModelTransformationTag, Tag::GeoDoubleParamsTag];
        Self {
            numbers: tags.into_iter().filter_map(|tag| Some((tag, reader.get_tag_f64_vec(tag).ok()?))).collect(),
            keys: reader.get_tag_u16_vec(Tag::GeoKeyDirectoryTag).unwrap_or_default(),
            text: reader.get_tag_ascii_string(Tag::GeoAsciiParamsTag).ok(),
        }
    }

    fn numbers(&self, tag: Tag) -> &[f64] {
        self.numbers.iter().find(|(own, _)| *own == tag).map_or(&[], |(_, numbers)| numbers)
    }

    /// Each key's id, the tag that has its value or 0, its count, and its value or the place of that.
    fn entries(&self) -> impl Iterator<Item = &[u16; 4]> {
        self.keys.as_chunks().0.iter().skip(1)
    }

    fn key(&self, id: u16) -> Option<u16> {
        self.entries().find(|entry| entry[..2] == [id, 0]).map(|entry| entry[3])
    }

    fn projection(&self) -> Projection {
        if let Some(code) = self.key(PROJECTED).or(self.key(GEOGRAPHIC)).filter(|&code| code != USER_DEFINED) {
            return Projection::Epsg(code.into());
        } else if self.entries().all(|entry| entry[0] == RASTER_TYPE) {
            return Projection::Unstated;
        }
        // The texts are only names, and the raster type is no part of a projection.
        let is_parameter = |entry: &&[u16; 4]| entry[1] != Tag::GeoAsciiParamsTag.to_u16() && entry[0] != RASTER_TYPE;
        let parameters = (Vec::from_iter(self.entries().filter(is_parameter)), self.numbers(Tag::GeoDoubleParamsTag));
        Projection::Custom(xxh3_64(format!("{parameters:?}").as_bytes()))
    }

    pub(super) fn place(&self, size: Size) -> Place {
        let stated =
            [Tag::ModelTransformationTag, Tag::ModelPixelScaleTag, Tag::ModelTiepointTag].map(|tag| self.numbers(tag));
        let [columns, rows, corner] = match stated {
            [&[xx, xy, _, x, yx, yy, _, y, ..], ..] => [[xx, yx], [xy, yy], [x, y]],
            [_, &[across, down, ..], &[column, row, _, x, y, _]] => {
                [[across, 0.0], [0.0, -down], [x - column * across, y + row * down]]
            }
            _ => return Place::Nowhere,
        };
        let half = if self.key(RASTER_TYPE) == Some(PIXEL_IS_POINT) { 0.0 } else { 0.5 };
        let centre = [0, 1].map(|axis| corner[axis] + half * (columns[axis] + rows[axis]));
        let [rows, columns, centre] = [rows, columns, centre].map(|[x, y]| [x, y, 0.0]);
        Grid::new([1, size.height, size.width], [[0.0, 0.0, 1.0], rows, columns], centre)
            .map_or(Place::Nowhere, |grid| Place::Map(grid, self.projection()))
    }
}
