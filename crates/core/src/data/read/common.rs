//! PNG, JPEG, GIF, BMP and WebP.

use super::raster::unpack;
use super::tiff::Fields;
use super::{Fault, Raster, Values};
use image::ImageDecoder;
use image::codecs::{bmp::BmpDecoder, webp::WebPDecoder};
use std::borrow::Cow;
use std::io::Cursor;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{colorspace::ColorSpace, options::DecoderOptions};

fn orientation(exif: Option<&[u8]>) -> u8 {
    let mut exif = exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif)).unwrap_or_default().to_vec();
    let stated = Fields::new(&mut exif).and_then(|fields| fields.value(tiff::tags::Tag::Orientation));
    stated.and_then(|orientation| orientation.try_into().ok()).unwrap_or(1)
}

fn cut_short() -> Fault {
    Fault::unreadable("it ends early, as after a broken copy or download")
}

fn animated(format: &str) -> Fault {
    Fault::unsupported(format!("this {format} is animated"), "save each frame as a file of its own")
}

pub fn png(bytes: &[u8]) -> Result<Raster, Fault> {
    let fault = |error| if let png::DecodingError::IoError(_) = error { cut_short() } else { Fault::from(error) };
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(fault)?;
    let colour = header.color_type;
    let bits = header.bit_depth as usize;
    let size = Raster::allowed(header.width as usize, header.height as usize, colour.samples())?;
    let mut reader = decoder.read_info().map_err(fault)?;
    let mut data = vec![0; reader.output_buffer_size().ok_or_else(cut_short)?];
    reader.next_frame(&mut data).map_err(fault)?;

    let indexed = colour == png::ColorType::Indexed;
    let values = match bits {
        8 => Values::U8(data),
        16 => Values::U16(data.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect()),
        _ if indexed => Values::U8(unpack(&data, bits, size.width)),
        _ => {
            Values::U8(unpack(&data, bits, size.width).iter().map(|level| level * (255 / ((1 << bits) - 1))).collect())
        }
    };
    let info = reader.info();
    if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(animated("PNG"));
    }
    Ok(Raster {
        palette: info.palette.as_ref().filter(|_| indexed).map(|palette| palette.as_chunks().0.to_vec()),
        alpha: colour.samples().is_multiple_of(2),
        orientation: orientation(info.exif_metadata.as_deref()),
        ..Raster::new(size, colour.samples(), values)
    })
}

/// Without the stray bytes that some cameras leave between headers. libjpeg skips them, and a strict decoder doesn't.
fn without_padding(bytes: &[u8]) -> Cow<'_, [u8]> {
    const START_OF_SCAN: u8 = 0xda;
    let mut kept = Cow::from(bytes);
    let mut at = 2;
    while let Some(stray) =
        kept.get(at..).and_then(|rest| rest.windows(2).position(|two| matches!(two, [0xff, 1..=0xfe])))
    {
        if stray > 0 {
            kept.to_mut().drain(at..at + stray);
        }
        match kept[at..] {
            [_, marker, high, low, ..] if marker != START_OF_SCAN => {
                at += 2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => break,
        }
    }
    kept
}

pub fn jpeg(bytes: &[u8]) -> Result<Raster, Fault> {
    let bytes = &*without_padding(bytes);
    // Strict, because a lenient decoder fills what is missing with grey.
    let options = DecoderOptions::default().set_strict_mode(true).set_max_width(usize::MAX).set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(bytes), options);
    let fault = |error| if bytes.ends_with(b"\xff\xd9") { Fault::from(error) } else { cut_short() };
    decoder.decode_headers().map_err(fault)?;
    let grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let (space, channels) = if grey { (ColorSpace::Luma, 1) } else { (ColorSpace::RGB, 3) };
    let info = decoder.info().ok_or_else(cut_short)?;
    let size = Raster::allowed(info.width.into(), info.height.into(), channels)?;
    let orientation = orientation(decoder.exif().map(Vec::as_slice));
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(bytes), options.jpeg_set_out_colorspace(space));
    let values = decoder.decode().map_err(fault)?;
    if values.len() != size.pixels() * channels {
        return Err(Fault::unsupported("this JPEG has an unusual colour space", "save it as RGB: magick IN OUT.png"));
    }
    Ok(Raster { lossy: true, orientation, ..Raster::new(size, channels, Values::U8(values)) })
}

pub fn gif(bytes: &[u8]) -> Result<Raster, Fault> {
    let mut options = gif::DecodeOptions::new();
    options.check_frame_consistency(true);
    let mut decoder = options.read_info(bytes)?;
    let size = Raster::allowed(decoder.width().into(), decoder.height().into(), 1)?;
    let frame = decoder.next_frame_info()?.ok_or_else(cut_short)?.clone();
    let top = usize::from(frame.top);
    let left = usize::from(frame.left);
    let width = usize::from(frame.width);
    let mut indices = vec![0; decoder.buffer_size()];
    decoder.read_into_buffer(&mut indices)?;
    let palette = decoder.palette()?.as_chunks().0.to_vec();
    let mut canvas =
        vec![frame.transparent.or(decoder.bg_color().map(|index| index as u8)).unwrap_or(0); size.pixels()];
    for (y, row) in indices.chunks_exact(width.max(1)).enumerate() {
        canvas[(top + y) * size.width + left..][..width].copy_from_slice(row);
    }
    if let Ok(Some(_)) = decoder.next_frame_info() {
        return Err(animated("GIF"));
    }
    Ok(Raster { palette: Some(palette), ..Raster::new(size, 1, Values::U8(canvas)) })
}

pub fn bmp(bytes: &[u8]) -> Result<Raster, Fault> {
    let mut decoder = BmpDecoder::new(Cursor::new(bytes))?;
    // A 1-bit BMP must have a palette, but it means black and white like any 1-bit file.
    let one_bit = bytes.get(28) == Some(&1);
    let palette = decoder.get_palette().filter(|_| !one_bit).map(<[_]>::to_vec);
    decoder.set_indexed_color(palette.is_some());
    Ok(Raster { palette, ..eight_bit(decoder)? })
}

pub fn webp(bytes: &[u8]) -> Result<Raster, Fault> {
    let declared = bytes[4..8].try_into().map_or(0, u32::from_le_bytes);
    if bytes.len() < declared as usize {
        return Err(cut_short());
    }
    let mut decoder = WebPDecoder::new(Cursor::new(bytes))?;
    if decoder.has_animation() {
        return Err(animated("WebP"));
    }
    let orientation = orientation(decoder.exif_metadata()?.as_deref());
    let lossy = !bytes.windows(4).any(|chunk| chunk == b"VP8L");
    Ok(Raster { lossy, orientation, ..eight_bit(decoder)? })
}

fn eight_bit(decoder: impl ImageDecoder) -> Result<Raster, Fault> {
    let (width, height) = decoder.dimensions();
    let colour = decoder.color_type();
    let channels = colour.channel_count().into();
    let size = Raster::allowed(width as usize, height as usize, channels)?;
    let mut values = vec![0; size.pixels() * channels];
    decoder.read_image(&mut values)?;
    Ok(Raster { alpha: colour.has_alpha(), ..Raster::new(size, channels, Values::U8(values)) })
}
