//! TIFF, one page at a time.
//!
//! The `tiff` crate refuses palettes and drops bands past RGB. So the page is relabelled, in a private copy, as plain
//! bands, which the crate hands over untouched, and the colour model is applied here.

use super::raster::unpack;
use super::{Fault, Raster, Values, map};
use crate::limits;
use std::io::Cursor;
use std::path::Path;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;

const WHITE_IS_ZERO: u16 = 0;
const BLACK_IS_ZERO: u16 = 1;
const RGB: u16 = 2;
const PALETTE: u16 = 3;
const CMYK: u16 = 5;
const Y_CB_CR: u16 = 6;
const JPEG: u16 = 7;

pub fn is_tiff(bytes: &[u8]) -> bool {
    matches!(bytes, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}

fn open(bytes: &[u8]) -> Result<Decoder<Cursor<&[u8]>>, Fault> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = limits::VALUES * size_of::<f64>();
    limits.intermediate_buffer_size = bytes.len().max(limits.intermediate_buffer_size);
    Ok(Decoder::new(Cursor::new(bytes))?.with_limits(limits))
}

/// Where each page is described. Thumbnails and the coarser levels of a pyramid are not pages.
fn page_offsets(bytes: &[u8]) -> Result<Vec<u64>, Fault> {
    let mut decoder = open(bytes)?;
    let mut offsets = Vec::new();
    loop {
        let reduced = decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.is_some_and(|kind| kind & 0b101 != 0);
        offsets.extend(decoder.ifd_pointer().filter(|_| !reduced || offsets.is_empty()).map(|pointer| pointer.0));
        if !decoder.more_images() {
            return Ok(offsets);
        }
        decoder.next_image()?;
    }
}

/// Nothing, if the file is not a TIFF.
pub fn pages(path: &Path) -> Result<Vec<u64>, Fault> {
    let bytes = map(path)?;
    if is_tiff(&bytes) { page_offsets(&bytes) } else { Ok(vec![]) }
}

/// For a TIFF under another name, whose pages nobody has counted.
pub fn decode_single(bytes: &mut [u8]) -> Result<Raster, Fault> {
    if page_offsets(bytes)?.len() > 1 {
        return Err(Fault::unsupported("this is a TIFF with several pages", "end its name in .tif"));
    }
    decode(bytes, None)
}

/// The few fields that are read or changed by hand.
struct Fields<'a>(&'a mut [u8]);

impl Fields<'_> {
    fn is_big(&self) -> bool {
        self.0[2..4].contains(&43)
    }

    fn get(&self, at: usize, len: usize) -> Option<usize> {
        let (bytes, add) = (self.0.get(at..at.checked_add(len)?)?.iter(), |sum, &byte| sum << 8 | usize::from(byte));
        Some(if self.0[0] == b'M' { bytes.fold(0, add) } else { bytes.rev().fold(0, add) })
    }

    fn set(&mut self, at: usize, len: usize, value: u64) -> Option<()> {
        let big_endian = self.0[0] == b'M';
        let field = self.0.get_mut(at..at + len)?;
        field.copy_from_slice(value.to_le_bytes().get(..len)?);
        if big_endian {
            field.reverse();
        }
        Some(())
    }

    /// The length of an offset, which is also where the first page's offset stands.
    fn word(&self) -> usize {
        if self.is_big() { 8 } else { 4 }
    }

    fn relabel_as_bands(&mut self) -> Option<()> {
        let (word, count_len) = (self.word(), if self.is_big() { 8 } else { 2 });
        let page = self.get(word, word)?;
        let mut entries =
            (0..self.get(page, count_len)?.min(4096)).map(|entry| page + count_len + entry * (4 + 2 * word));
        let entry =
            entries.find(|&entry| self.get(entry, 2) == Some(Tag::PhotometricInterpretation.to_u16().into()))?;
        const SHORT: u64 = 3;
        self.set(entry + 2, 2, SHORT)?;
        self.set(entry + 4 + word, 2, BLACK_IS_ZERO.into())
    }
}

pub fn decode(bytes: &mut [u8], page: Option<u64>) -> Result<Raster, Fault> {
    let damaged = || Fault::unreadable("its header is damaged");
    let mut fields = Fields(Some(bytes).filter(|bytes| is_tiff(bytes)).ok_or_else(damaged)?);
    if let Some(offset) = page {
        fields.set(fields.word(), fields.word(), offset).ok_or_else(damaged)?;
    }
    let mut decoder = open(fields.0)?;
    let mut tag = |tag, default: u16| {
        decoder.find_tag_unsigned_vec(tag).map(|all| all.and_then(|all| all.first().copied()).unwrap_or(default))
    };
    let model = tag(Tag::PhotometricInterpretation, BLACK_IS_ZERO)?;
    let (channels, bits) = (usize::from(tag(Tag::SamplesPerPixel, 1)?), usize::from(tag(Tag::BitsPerSample, 1)?));
    let (extra, lossy) = (tag(Tag::ExtraSamples, 0)?, tag(Tag::Compression, 1)? == JPEG);
    let orientation = tag(Tag::Orientation, 1)? as u8;
    let colours: Option<Vec<u16>> = decoder.find_tag_unsigned_vec(Tag::ColorMap)?.filter(|_| model == PALETTE);
    let (width, height) = decoder.dimensions()?;
    let size = Raster::allowed(width as usize, height as usize, channels)?;
    let known = matches!(model, WHITE_IS_ZERO | BLACK_IS_ZERO | RGB | PALETTE | CMYK) || (model == Y_CB_CR && lossy);
    if !known || !bits.is_power_of_two() {
        let cause = format!("TIFF colour model {model} at {bits} bits is not supported");
        return Err(Fault::unsupported(
            cause,
            "save it as 8-bit or 16-bit RGB or grey: magick IN -colorspace sRGB OUT.png",
        ));
    }
    if model != Y_CB_CR {
        fields.relabel_as_bands().ok_or_else(damaged)?;
    }

    let mut decoded = DecodingResult::U8(vec![]);
    let planes = open(fields.0)?.read_image_to_buffer(&mut decoded).map_err(unsupported_or_damaged)?.planes;
    let mut values = match decoded {
        DecodingResult::U8(packed) if bits < 8 => {
            let step = if model == PALETTE { 1 } else { 255 / ((1 << bits) - 1) };
            Values::U8(unpack(&packed, bits, size.width * channels / planes).iter().map(|level| level * step).collect())
        }
        decoded => widen(decoded),
    };
    if planes > 1 {
        values = values
            .gather((0..size.pixels()).flat_map(|pixel| (0..planes).map(move |plane| plane * size.pixels() + pixel)));
    }
    let palette = colours.map(|colours| {
        let len = colours.len() / 3;
        (0..len).map(|index| [0, 1, 2].map(|channel| (colours[channel * len + index] >> 8) as u8)).collect()
    });
    let alpha = extra != 0 && channels == if model == RGB { 4 } else { 2 };
    in_colour(Raster { palette, alpha, lossy, orientation, ..Raster::new(size, channels, values) }, model)
}

fn unsupported_or_damaged(error: tiff::TiffError) -> Fault {
    match error {
        tiff::TiffError::UnsupportedError(cause) => {
            Fault::unsupported(cause, "save it with LZW, deflate or no compression")
        }
        error => error.into(),
    }
}

fn widen(decoded: DecodingResult) -> Values {
    macro_rules! floats {
        ($values:expr) => {
            Values::F32($values.into_iter().map(|value| value as f32).collect())
        };
    }
    match decoded {
        DecodingResult::U8(values) => Values::U8(values),
        DecodingResult::U16(values) => Values::U16(values),
        DecodingResult::F32(values) => Values::F32(values),
        DecodingResult::F16(values) => Values::F32(values.into_iter().map(f32::from).collect()),
        DecodingResult::U32(values) => floats!(values),
        DecodingResult::U64(values) => floats!(values),
        DecodingResult::F64(values) => floats!(values),
        DecodingResult::I8(values) => floats!(values),
        DecodingResult::I16(values) => floats!(values),
        DecodingResult::I32(values) => floats!(values),
        DecodingResult::I64(values) => floats!(values),
    }
}

fn in_colour(mut raster: Raster, model: u16) -> Result<Raster, Fault> {
    let channels = raster.channels;
    match (model, &mut raster.values) {
        (WHITE_IS_ZERO, Values::U8(values)) => values.iter_mut().step_by(channels).for_each(|value| *value = !*value),
        (WHITE_IS_ZERO, Values::U16(values)) => values.iter_mut().step_by(channels).for_each(|value| *value = !*value),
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
