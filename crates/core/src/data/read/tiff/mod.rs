//! TIFF, one page at a time.
//!
//! The `tiff` crate refuses palettes and odd bit depths, and drops bands past RGB. So the page is relabelled, in a private
//! copy, as plain bands, which the crate hands over untouched, and they are interpreted here.

pub mod stack;

mod fields;
mod geo;
mod pages;

pub use fields::{Fields, is_tiff};
pub use geo::GeoTags;
pub use pages::samples;

use super::pair::Plane;
use super::{Fault, Raster, Values};
use crate::config::Size;
use crate::limits;
use std::io::Cursor;
use std::ops::Range;
use tiff::decoder::{ChunkType, Decoder, Limits};
use tiff::tags::Tag;

const WHITE_IS_ZERO: u16 = 0;
const BLACK_IS_ZERO: u16 = 1;
const RGB: u16 = 2;
const PALETTE: u16 = 3;
const CMYK: u16 = 5;
const Y_CB_CR: u16 = 6;
const JPEG: u16 = 7;
const UNCOMPRESSED: u16 = 1;
const UNSIGNED: u16 = 1;
const SIGNED: u16 = 2;
const FLOAT: u16 = 3;

type Reader<'a> = Decoder<Cursor<&'a [u8]>>;

fn open(bytes: &[u8]) -> Result<Reader<'_>, Fault> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = limits::VALUES * size_of::<f64>();
    limits.intermediate_buffer_size = bytes.len().max(limits.intermediate_buffer_size);
    Ok(Decoder::new(Cursor::new(bytes))?.with_limits(limits))
}

fn damaged() -> Fault {
    Fault::unreadable("its header is damaged")
}

/// For a TIFF under another name, whose pages nobody has counted.
pub fn decode_single(bytes: &mut [u8]) -> Result<Raster, Fault> {
    if pages::offsets(bytes)?.len() > 1 {
        return Err(Fault::unsupported("this is a TIFF with several pages", "end its name in .tif"));
    }
    decode(bytes, None)
}

/// What a page's tags say.
struct Page {
    size: Size,
    model: u16,
    channels: usize,
    bits: usize,
    format: u16,
    compression: u16,
    is_planar: bool,
    has_bits_reversed: bool,
    has_alpha: bool,
    orientation: u8,
    colours: Option<Vec<u16>>,
    no_data: Option<f32>,
    geo_tags: GeoTags,
    /// Where each strip or tile is. An empty one was left out, as GDAL does with those that hold no data.
    chunks: Vec<Range<usize>>,
}

impl Page {
    fn read(bytes: &[u8]) -> Result<Self, Fault> {
        let mut reader = open(bytes)?;
        let (width, height) = reader.dimensions()?;
        let no_data = reader.get_tag_ascii_string(Tag::GdalNodata).ok().and_then(|text| text.trim().parse().ok());
        let geo_tags = GeoTags::read(&mut reader);
        let colours = reader.find_tag_unsigned_vec(Tag::ColorMap)?;
        let [starts, lengths] = match reader.get_chunk_type() {
            ChunkType::Strip => [Tag::StripOffsets, Tag::StripByteCounts],
            ChunkType::Tile => [Tag::TileOffsets, Tag::TileByteCounts],
        };
        let places = reader.get_tag_u64_vec(starts)?.into_iter().zip(reader.get_tag_u64_vec(lengths)?);
        let chunks = places.map(|(start, len)| start as usize..start.saturating_add(len) as usize).collect();
        let mut tag = |tag, default: u16| {
            reader.find_tag_unsigned_vec(tag).map(|all| all.and_then(|all| all.first().copied()).unwrap_or(default))
        };
        let model = tag(Tag::PhotometricInterpretation, BLACK_IS_ZERO)?;
        let channels = tag(Tag::SamplesPerPixel, 1)?.into();
        Ok(Self {
            size: Raster::allowed(width as usize, height as usize, channels)?,
            bits: tag(Tag::BitsPerSample, 1)?.into(),
            format: tag(Tag::SampleFormat, UNSIGNED)?,
            compression: tag(Tag::Compression, UNCOMPRESSED)?,
            is_planar: tag(Tag::PlanarConfiguration, 1)? == 2,
            has_bits_reversed: tag(Tag::FillOrder, 1)? == 2,
            has_alpha: tag(Tag::ExtraSamples, 0)? != 0 && channels == if model == RGB { 4 } else { 2 },
            orientation: tag(Tag::Orientation, 1)? as u8,
            colours: colours.filter(|_| model == PALETTE),
            model,
            channels,
            no_data,
            geo_tags,
            chunks,
        })
    }

    /// Whether its values don't fill whole bytes.
    fn is_packed(&self) -> bool {
        !self.bits.is_multiple_of(8)
    }

    /// Makes the private copy one that the crate reads as it is stored. The pixels are those `after` so many pages.
    fn relabel(&self, fields: &mut Fields, after: usize) -> Option<()> {
        if after > 0 {
            let first = self.chunks.first().filter(|_| self.compression == UNCOMPRESSED)?.start;
            let len = self.chunks.iter().map(Range::len).sum::<usize>();
            let start = first.checked_add(len.checked_mul(after)?)?;
            fields.0.get(start..start.checked_add(len)?)?;
            fields.0.copy_within(start..start + len, first);
        }
        for chunk in self.chunks.iter().filter(|_| self.has_bits_reversed && self.compression != JPEG) {
            for byte in fields.0.get_mut(chunk.clone())?.iter_mut() {
                *byte = byte.reverse_bits();
            }
        }
        if self.is_packed() && self.bits > 1 {
            // Rows of single bits are just as long.
            fields.replace(Tag::BitsPerSample, 1)?;
            fields.replace(Tag::ImageWidth, self.size.width * self.bits)?;
            if let Some(width) = fields.value(Tag::TileWidth) {
                fields.replace(Tag::TileWidth, width * self.bits)?;
            }
        }
        if self.model == Y_CB_CR {
            Some(())
        } else {
            fields.replace(Tag::PhotometricInterpretation, BLACK_IS_ZERO.into())
        }
    }

    /// `value` takes the nth value out of a row's bytes.
    fn assemble<T: Copy>(&self, bytes: &[u8], missing: T, value: impl Fn(&[u8], usize) -> T) -> Result<Vec<T>, Fault> {
        let Self { size, channels, bits, .. } = *self;
        let mut reader = open(bytes)?;
        let widened = if self.is_packed() { bits } else { 1 };
        let (width, height) = reader.chunk_dimensions();
        let chunk = Size { height: height as usize, width: width as usize / widened };
        let (planes, bands) = if self.is_planar { (channels, 1) } else { (1, channels) };
        let across = size.width.div_ceil(chunk.width);
        let in_plane = self.chunks.len() / planes;

        let mut values = vec![missing; size.pixels() * channels];
        let mut buffer = Vec::new();
        for nth in (0..self.chunks.len()).filter(|&nth| !self.chunks[nth].is_empty()) {
            let (width, height) = reader.chunk_data_dimensions(nth as u32);
            let stored = Raster::allowed(width as usize / widened, height as usize, bands)?;
            let row_bytes = (stored.width * bands * bits).div_ceil(8);
            buffer.resize(row_bytes * stored.height, 0);
            reader.read_chunk_bytes(nth as u32, &mut buffer).map_err(unsupported_or_damaged)?;
            let top = nth % in_plane / across * chunk.height;
            let left = nth % in_plane % across * chunk.width;
            for (y, row) in (top..size.height).zip(buffer.chunks_exact(row_bytes)) {
                let targets = values[(y * size.width + left) * channels + nth / in_plane..].iter_mut().step_by(planes);
                for (nth, target) in targets.take(stored.width * bands).enumerate() {
                    *target = value(row, nth);
                }
            }
        }
        Ok(values)
    }

    fn values(&self, bytes: &[u8]) -> Result<Values, Fault> {
        let missing = self.no_data.unwrap_or(0.0);
        let packed = |row: &[u8], nth: usize| {
            let bits = nth * self.bits..(nth + 1) * self.bits;
            bits.fold(0, |value: u16, bit| value << 1 | u16::from(row[bit / 8] >> (7 - bit % 8) & 1))
        };
        macro_rules! floats {
            ($kind:ty, $convert:expr) => {
                Values::F32(
                    self.assemble(bytes, missing, |row, nth| $convert(<$kind>::from_ne_bytes(row.as_chunks().0[nth])))?,
                )
            };
            ($kind:ty) => {
                floats!($kind, |value| value as f32)
            };
        }
        Ok(match (self.format, self.bits) {
            (UNSIGNED, 8) => Values::U8(self.assemble(bytes, missing as u8, |row, nth| row[nth])?),
            (UNSIGNED, 16) => Values::U16(
                self.assemble(bytes, missing as u16, |row, nth| u16::from_ne_bytes(row.as_chunks().0[nth]))?,
            ),
            (UNSIGNED, ..8) => Values::U8(self.assemble(bytes, 0, |row, nth| packed(row, nth) as u8)?),
            (UNSIGNED, ..16) => Values::U16(self.assemble(bytes, missing as u16, packed)?),
            (UNSIGNED, 32) => floats!(u32),
            (UNSIGNED, 64) => floats!(u64),
            (SIGNED, 8) => floats!(i8, f32::from),
            (SIGNED, 16) => floats!(i16, f32::from),
            (SIGNED, 32) => floats!(i32),
            (SIGNED, 64) => floats!(i64),
            (FLOAT, 16) => floats!(half::f16, f32::from),
            (FLOAT, 32) => floats!(f32, f32::from),
            (FLOAT, 64) => floats!(f64),
            (format, bits) => {
                let cause = format!("TIFF sample format {format} at {bits} bits is not supported");
                return Err(Fault::unsupported(cause, "save it with 8 or 16 bits, or as floats"));
            }
        })
    }

    fn palette(&self) -> Option<Vec<[u8; 3]>> {
        let colours = self.colours.as_ref()?;
        let len = colours.len() / 3;
        // Some programs write 8 bits where 16 are due.
        let shift = if colours.iter().all(|&colour| colour < 256) { 0 } else { 8 };
        Some((0..len).map(|index| [0, 1, 2].map(|channel| (colours[channel * len + index] >> shift) as u8)).collect())
    }
}

/// It changes `bytes`.
pub fn decode(bytes: &mut [u8], plane: Option<Plane>) -> Result<Raster, Fault> {
    let mut fields = Fields::new(bytes).ok_or_else(damaged)?;
    if let Some(plane) = plane {
        fields.turn_to(plane.offset).ok_or_else(damaged)?;
    }
    let page = Page::read(fields.0)?;
    let lossy = page.compression == JPEG;
    if !(matches!(page.model, WHITE_IS_ZERO | BLACK_IS_ZERO | RGB | PALETTE | CMYK) || (page.model == Y_CB_CR && lossy))
    {
        let cause = format!("TIFF colour model {} is not supported", page.model);
        return Err(Fault::unsupported(cause, "save it as RGB or grey: magick IN -colorspace sRGB OUT.png"));
    }
    page.relabel(&mut fields, plane.map_or(0, |plane| plane.after))
        .ok_or_else(|| Fault::unreadable("it ends early, or its header is damaged"))?;
    let mut raster = Raster {
        palette: page.palette(),
        alpha: page.has_alpha,
        lossy,
        orientation: page.orientation,
        white_is_zero: page.model == WHITE_IS_ZERO,
        no_data: page.no_data,
        place: page.geo_tags.place(page.size),
        ..Raster::new(page.size, page.channels, page.values(fields.0)?)
    };
    if page.bits < 8 && page.model != PALETTE {
        raster.step = 255 / ((1 << page.bits) - 1);
    }
    in_colour(raster, page.model)
}

fn unsupported_or_damaged(error: tiff::TiffError) -> Fault {
    match error {
        tiff::TiffError::UnsupportedError(cause) => {
            Fault::unsupported(cause, "save it with LZW, deflate or no compression")
        }
        error => error.into(),
    }
}

fn in_colour(mut raster: Raster, model: u16) -> Result<Raster, Fault> {
    let channels = raster.channels;
    match (model, &mut raster.values) {
        (CMYK, Values::U8(values)) if channels >= 4 => {
            let light = |ink: u8, black: u8| ((u32::from(!ink) * u32::from(!black) + 127) / 255) as u8;
            *values =
                values.chunks_exact(channels).flat_map(|inks| [0, 1, 2].map(|ink| light(inks[ink], inks[3]))).collect();
            raster.channels = 3;
        }
        (Y_CB_CR, Values::U8(values)) if channels == 3 => {
            for pixel in values.as_chunks_mut().0 {
                let [y, cb, cr] = pixel.map(f32::from);
                let (cb, cr) = (cb - 128.0, cr - 128.0);
                *pixel = [y + 1.402 * cr, y - 0.344_136 * cb - 0.714_136 * cr, y + 1.772 * cb]
                    .map(|value| value.round() as u8);
            }
        }
        (CMYK | Y_CB_CR, _) => {
            return Err(Fault::unsupported("CMYK and YCbCr are read at 8 bits only", "save it as RGB"));
        }
        _ => {}
    }
    Ok(raster)
}
