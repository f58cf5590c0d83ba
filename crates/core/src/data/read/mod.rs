//! Files become an [`Image`] and a [`Mask`]. A file's format is told from its content, never from its name.

pub mod annotations;
mod common;
pub mod edges;
pub mod fault;
pub mod fingerprint;
pub mod hdf5;
pub mod image;
pub mod markers;
pub mod mask;
pub mod npy;
pub mod pair;
pub mod raster;
pub mod regions;
pub mod shapes;
pub mod survey;
pub mod table;
pub mod tiff;
mod unpack;

use self::fault::{Fault, FileFault, MachineFault};
use self::image::Image;
use self::markers::Dropped;
use self::mask::Mask;
use self::pair::{MaskSource, Pair, Part, Slice};
use self::raster::{Raster, Values};
use self::shapes::Drawing;
use crate::config::{Decoding, ImageOptions, MaskOptions, MaskValue, NoData, Overlaps, Plan, Size};
use crate::files;
use memmap2::{MmapMut, MmapOptions};
use std::fmt::Display;
use std::fs::File;
use std::hash::Hash;
use std::io::{self, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

/// How to read files, and where compressed arrays may be unpacked.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub options: Decoding,
    pub images: &'a ImageOptions,
    pub masks: MaskOptions,
    pub overlaps: &'a Overlaps,
    pub scratch: &'a Path,
}

impl<'a> Decoder<'a> {
    pub fn new(plan: &'a Plan, scratch: &'a Path) -> Self {
        Self {
            options: plan.data.decoding,
            images: plan.image_options(),
            masks: plan.mask_options(),
            overlaps: &plan.recipe().overlaps,
            scratch,
        }
    }

    /// All that decides what a file is read as.
    pub fn settings(self) -> impl Hash {
        let ImageOptions { no_data, keeps_alpha, .. } = self.images;
        (self.options, NoData::setting(no_data), *keeps_alpha, self.masks.resize, self.masks.polygons, self.overlaps)
    }

    pub fn image(self, pair: &Pair) -> Result<Image, FileFault> {
        Ok(self.image_and_dropped(pair)?.0)
    }

    pub fn image_and_dropped(self, pair: &Pair) -> Result<(Image, Dropped), FileFault> {
        let mut dropped = Dropped::default();
        let mut read = |part: &Part| guarded(part, || Ok(self.measurements(self.raster(part)?, &mut dropped)));
        let others = pair.more_channels.iter().map(&mut read).collect::<Result<Vec<_>, _>>()?;
        let image = read(&pair.image)?.with_channels_of(&others).map_err(|fault| (pair.image.to_string(), fault))?;
        Ok((image, dropped))
    }

    fn measurements(self, mut raster: Raster, dropped: &mut Dropped) -> Image {
        raster.alpha &= !self.images.keeps_alpha;
        dropped.band |= markers::alpha_is_band(&raster);
        let of_header = raster.no_data.filter(|&marker| markers::distorts(&raster.values, marker));
        dropped.no_data = dropped.no_data.or(of_header);
        let no_data = Vec::from_iter(self.images.no_data.iter().copied().chain(of_header.map(NoData)));
        let mut image = Image::new(raster);
        if !no_data.is_empty() {
            image.values.fill_missing(|value| no_data.iter().any(|marker| marker.matches(value)));
        }
        image
    }

    /// `size` is the image's, for the formats that don't have one of their own.
    pub fn mask(self, source: &MaskSource, size: Size) -> Result<Mask, FileFault> {
        let (polygons, overlaps) = (self.masks.polygons, self.overlaps);
        let pixels = |part| Mask::from_raster(self.raster(part)?, self.options.palette_colours, overlaps);
        let mask = guarded(source, || match source {
            MaskSource::Pixels(part) => pixels(part),
            MaskSource::LabelMe(path) => annotations::labelme::read(path)?.paint(size, polygons, overlaps),
            MaskSource::Yolo(path, names) => {
                annotations::yolo::read(path, names, size)?.paint(size, polygons, overlaps)
            }
            MaskSource::Drawn(_, drawing) => drawing.paint(size, polygons, overlaps),
            MaskSource::Layers(layers) => {
                let layer = |(value, part): &'_ (MaskValue, Part)| {
                    let layer = self.raster(part).and_then(|raster| Mask::from_raster(raster, false, overlaps));
                    Ok((
                        value.clone(),
                        layer.and_then(|layer| layer.into_layer(value)).map_err(|fault| fault.of(part))?,
                    ))
                };
                Mask::from_layers(layers.iter().map(layer).collect::<Result<_, Fault>>()?, overlaps)
            }
            MaskSource::Empty => Drawing::default().paint(size, polygons, overlaps),
        })?;
        // Stretching a turned mask would only hide the fault.
        let is_resized = self.masks.resize && mask.size != size && mask.size != size.transposed();
        if is_resized { guarded(source, || mask.resized(size)) } else { Ok(mask) }
    }

    fn raster(self, part: &Part) -> Result<Raster, Fault> {
        let mut raster = match &part.slice {
            &Slice::Array { axes, row } if hdf5::is_hdf5(&part.path) => hdf5::picture(part, axes, row)?,
            &Slice::Array { axes, row } => npy::Array::open(part, self.scratch)?.picture(axes, row)?,
            Slice::Pages { planes, .. } => {
                let planes = planes.iter().map(|&plane| tiff::decode(&mut map(&part.path)?, Some(plane)));
                Raster::stacked(planes.collect::<Result<_, _>>()?)?
            }
            Slice::Whole => decode(&mut map(&part.path)?)?,
        };
        if self.options.ignore_orientation {
            raster.orientation = 1;
        }
        Ok(raster.upright())
    }
}

/// A decoder that panics on a damaged file has found an unreadable file.
pub(super) fn guarded<T>(file: impl Display, read: impl FnOnce() -> Result<T, Fault>) -> Result<T, FileFault> {
    let result = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(Fault::unreadable("its data is damaged")));
    result.map_err(|fault| (file.to_string(), fault))
}

/// A private view of a file: what is written to it never reaches the disk.
fn map(path: &Path) -> Result<MmapMut, Fault> {
    map_file(&files::open(path)?)
}

fn map_file(mut file: &File) -> Result<MmapMut, Fault> {
    /// Below this, reading is cheaper than mapping.
    const SMALL: usize = 1 << 20;
    match usize::try_from(file.metadata()?.len())? {
        0 => Err(Fault::unreadable("it is empty (0 bytes)")),
        len @ ..SMALL => {
            let mut bytes = MmapOptions::new().len(len).populate().map_anon().map_err(of_mapping)?;
            file.rewind()?;
            file.read_exact(&mut bytes)?;
            Ok(bytes)
        }
        // SAFETY: mapping is unsound only if another process shortens the file meanwhile, which no reader can rule out.
        _ => unsafe { MmapOptions::new().no_reserve_swap().map_copy(file) }.map_err(of_mapping),
    }
}

fn of_mapping(error: io::Error) -> Fault {
    if error.kind() == io::ErrorKind::OutOfMemory { Fault::Machine(MachineFault::Memory) } else { error.into() }
}

pub fn is_dicom(bytes: &[u8]) -> bool {
    bytes.get(128..132) == Some(b"DICM")
}

fn decode(bytes: &mut [u8]) -> Result<Raster, Fault> {
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    match () {
        () if at(0, b"\x89PNG") => common::png(bytes),
        () if at(0, b"\xff\xd8") => common::jpeg(bytes),
        () if at(0, b"GIF8") => common::gif(bytes),
        () if at(0, b"BM") => common::bmp(bytes),
        () if at(0, b"RIFF") && at(8, b"WEBP") => common::webp(bytes),
        () if is_dicom(bytes) => Err(Fault::dicom()),
        () if tiff::is_tiff(bytes) => tiff::decode_single(bytes),
        () if at(344, b"n+1") || at(4, b"n+2") => Err(Fault::nifti()),
        () if at(0, b"\x93NUMPY") => Err(Fault::unsupported("this is a NumPy array", "end its name in .npy")),
        () if at(0, b"version https://git-lfs") => {
            Err(Fault::unsupported("this is a Git LFS pointer", "run `git lfs pull`"))
        }
        () if at(4, b"ftyp") || at(4, b"jP  ") || matches!(bytes, [b'P', b'1'..=b'7', ..]) => Err(Fault::unsupported(
            "HEIC, AVIF, JPEG 2000 and Netpbm are not supported",
            "save them as PNG: magick IN OUT.png",
        )),
        () => Err(Fault::unreadable("it is not a PNG, JPEG, TIFF, BMP, GIF or WebP file")),
    }
}
