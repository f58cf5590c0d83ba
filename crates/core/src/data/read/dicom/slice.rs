//! One DICOM image's pixels.

use super::{Attributes, open};
use crate::config::Size;
use crate::data::read::fault::Fault;
use crate::data::read::raster::{Raster, Values};
use dicom_dictionary_std::tags;
use dicom_object::DefaultDicomObject;
use dicom_pixeldata::{PixelDecoder, PixelRepresentation, PlanarConfiguration};
use std::path::Path;

const CONVERT: &str = "convert it to NIfTI: dcm2niix -z y FOLDER";

/// With its channels. Fails on what is more than one picture.
pub(super) fn size(own: Attributes) -> Result<(Size, usize), Fault> {
    if own.whole(tags::NUMBER_OF_FRAMES).is_some_and(|frames| frames > 1) {
        return Err(Fault::unsupported("DICOM images with several frames are not supported", CONVERT));
    }
    let [rows, columns] = [tags::ROWS, tags::COLUMNS].map(|tag| own.whole(tag).unwrap_or(0));
    let channels = own.whole(tags::SAMPLES_PER_PIXEL).unwrap_or(1);
    Ok((Raster::allowed(columns, rows, channels)?, channels))
}

/// The first `count` stored numbers, before any slope and intercept.
pub(super) fn stored(object: &DefaultDicomObject, count: usize) -> Result<Vec<f32>, Fault> {
    let pixels = object.decode_pixel_data().map_err(|_| {
        let cause = format!("its pixels, in the transfer syntax {}, can't be decoded", object.meta().transfer_syntax());
        Fault::unsupported(cause, "unless it is damaged, unpack it: gdcmconv --raw IN OUT")
    })?;
    let bytes = usize::from(pixels.bits_allocated() / 8);
    let bits = u32::from(pixels.bits_stored());
    let is_plain = match pixels.photometric_interpretation().as_str() {
        "MONOCHROME1" | "MONOCHROME2" => true,
        "RGB" => pixels.planar_configuration() == PlanarConfiguration::Standard,
        _ => false,
    };
    if !is_plain || ![1, 2, 4].contains(&bytes) || !(1..=8 * bytes as u32).contains(&bits) {
        return Err(Fault::unsupported("only grey and RGB DICOM images of 8, 16 or 32 bits are supported", CONVERT));
    }
    let data = pixels.data().get(..count * bytes).ok_or_else(|| Fault::unreadable("its pixels end early"))?;
    let is_signed = pixels.pixel_representation() == PixelRepresentation::Signed;
    let number = |stored: &[u8]| {
        let word = stored.iter().rev().fold(0, |word: u32, &byte| word << 8 | u32::from(byte)) << (32 - bits);
        if is_signed { (word.cast_signed() >> (32 - bits)) as f32 } else { (word >> (32 - bits)) as f32 }
    };
    Ok(data.chunks_exact(bytes).map(number).collect())
}

/// In the modality's units, such as Hounsfield's.
pub(super) fn measured(object: &DefaultDicomObject) -> Result<Vec<f32>, Fault> {
    let own = Attributes(object);
    let (size, channels) = size(own)?;
    let slope = own.number(tags::RESCALE_SLOPE).unwrap_or(1.0);
    let intercept = own.number(tags::RESCALE_INTERCEPT).unwrap_or(0.0);
    let values = stored(object, size.pixels() * channels)?;
    Ok(values.into_iter().map(|value| (f64::from(value) * slope + intercept) as f32).collect())
}

/// A file by itself, such as a radiograph. Higher values are brighter, whichever way it stores them.
pub fn picture(path: &Path) -> Result<Raster, Fault> {
    let object = open(path)?;
    let own = Attributes(&object);
    let (size, channels) = size(own)?;
    let mut values = measured(&object)?;
    if own.text(tags::PHOTOMETRIC_INTERPRETATION).as_deref() == Some("MONOCHROME1") {
        let white = own.number(tags::BITS_STORED).unwrap_or(16.0).exp2() as f32 - 1.0;
        for value in &mut values {
            *value = white - *value;
        }
    }
    Ok(Raster::new(size, channels, Values::F32(values)))
}
