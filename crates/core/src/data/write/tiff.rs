//! Masks as a GeoTIFF, and as a stack of pages.

use crate::config::Size;
use crate::data::Values;
use crate::data::labels::MARK;
use crate::data::read::tiff::GeoTags;
use crate::data::read::volume::Grid;
use std::io::Cursor;
use tiff::TiffResult;
use tiff::encoder::colortype::{ColorType, Gray8, Gray16};
use tiff::encoder::{Compression, DirectoryEncoder, Rational, TiffEncoder, TiffKindStandard, TiffValue};
use tiff::tags::Tag;

type Directory<'a, 'b> = DirectoryEncoder<'a, Cursor<&'b mut Vec<u8>>, TiffKindStandard>;
/// Writes a page's further tags, given its number.
type Describe<'a> = &'a dyn Fn(&mut Directory, usize) -> TiffResult<()>;

fn pages(size: Size, values: &Values, describe: Describe) -> TiffResult<Vec<u8>> {
    fn of<C: ColorType>(size: Size, values: &[C::Inner], describe: Describe) -> TiffResult<Vec<u8>>
    where
        [C::Inner]: TiffValue,
    {
        let mut file = Vec::new();
        let mut encoder = TiffEncoder::new(Cursor::new(&mut file))?.with_compression(Compression::Lzw);
        for (nth, values) in values.chunks(size.pixels()).enumerate() {
            let mut page = encoder.new_image::<C>(size.width as u32, size.height as u32)?;
            page.encoder().write_tag(Tag::Software, MARK)?;
            describe(page.encoder(), nth)?;
            page.write_data(values)?;
        }
        Ok(file)
    }
    match values {
        Values::U16(values) => of::<Gray16>(size, values, describe),
        values => of::<Gray8>(size, values.bytes(), describe),
    }
}

pub fn map(size: Size, tags: &GeoTags, no_data: Option<u16>, values: &Values) -> TiffResult<Vec<u8>> {
    pages(size, values, &|page, _| {
        tags.numbers.iter().try_for_each(|(tag, numbers)| page.write_tag(*tag, &numbers[..]))?;
        if !tags.keys.is_empty() {
            page.write_tag(Tag::GeoKeyDirectoryTag, &tags.keys[..])?;
        }
        tags.text
            .iter()
            .filter(|text| text.is_ascii())
            .try_for_each(|text| page.write_tag(Tag::GeoAsciiParamsTag, &**text))?;
        no_data.iter().try_for_each(|value| page.write_tag(Tag::GdalNodata, &*value.to_string()))
    })
}

/// With the spacing as ImageJ notes it.
pub fn stack(grid: &Grid, values: &Values) -> TiffResult<Vec<u8>> {
    let [planes, height, width] = grid.shape;
    let (unit, factor) = if grid.spacing()[2] < 0.05 { ("um", 1e3) } else { ("mm", 1.0) };
    let [between_planes, rows, columns] = grid.spacing().map(|millimetres| millimetres * factor);
    let description =
        format!("ImageJ=1.11a\nimages={planes}\nslices={planes}\nunit={unit}\nspacing={between_planes}\n");
    pages(Size { height, width }, values, &|page, nth| {
        if nth == 0 {
            page.write_tag(Tag::ImageDescription, &*description)?;
        }
        let resolution = |length: f64| Rational { n: 1_000_000, d: ((1e6 * length).round() as u32).max(1) };
        page.write_tag(Tag::YResolution, resolution(rows))?;
        page.write_tag(Tag::XResolution, resolution(columns))
    })
}
