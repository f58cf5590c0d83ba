//! Files become an [`Image`] and a [`Mask`]. A file's format is told from its content, never from its name.

pub mod annotations;
mod common;
pub mod dicom;
pub mod edges;
pub mod fault;
pub mod fingerprint;
pub mod hdf5;
pub mod image;
pub mod markers;
pub mod mask;
pub mod npy;
pub mod pair;
pub mod place;
pub mod raster;
pub mod regions;
pub mod sections;
pub mod shapes;
pub mod survey;
pub mod table;
pub mod tiff;
mod unpack;
pub mod volume;

use self::fault::{Fault, FileFault, MachineFault};
use self::image::Image;
use self::markers::Dropped;
use self::mask::Mask;
use self::pair::{MaskSource, Pair, Part, Slice};
use self::place::Place;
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

const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// An image, with all else that its files say.
#[non_exhaustive]
pub struct Decoded {
    pub image: Image,
    pub place: Place,
    /// Set if some of a map's pixels hold no data.
    pub missing: Option<Vec<bool>>,
    pub(crate) dropped: Dropped,
}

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
        (
            self.options,
            NoData::setting(no_data),
            *keeps_alpha,
            self.masks.resize,
            self.masks.polygons,
            self.masks.grid,
            self.overlaps,
        )
    }

    pub fn image(self, pair: &Pair) -> Result<Image, FileFault> {
        Ok(self.decode(pair)?.image)
    }

    pub fn decode(self, pair: &Pair) -> Result<Decoded, FileFault> {
        let first = guarded(&pair.image, || self.raster(&pair.image))?;
        let mut place = first.place;
        let missing = place.is_map().then(|| markers::missing(&first, &self.images.no_data)).flatten();
        let mut dropped = Dropped::default();
        let first = self.measurements(first, &mut dropped);
        let mut others = Vec::new();
        for part in &pair.more_channels {
            let raster = guarded(part, || self.raster(part)?.beside(&mut place))?;
            others.push(self.measurements(raster, &mut dropped));
        }
        let image = first.with_channels_of(&others).map_err(|fault| (pair.image.to_string(), fault))?;
        Ok(Decoded { image, place, missing, dropped })
    }

    fn measurements(self, mut raster: Raster, dropped: &mut Dropped) -> Image {
        raster.alpha &= !self.images.keeps_alpha;
        dropped.band |= markers::alpha_is_band(&raster);
        let of_header = raster.no_data.filter(|&marker| markers::distorts(&raster.values, marker));
        dropped.no_data = dropped.no_data.or(of_header.filter(|_| !raster.place.is_map()));
        let no_data = Vec::from_iter(self.images.no_data.iter().copied().chain(of_header.map(NoData)));
        let mut image = Image::new(raster);
        if !no_data.is_empty() {
            image.values.fill_missing(|value| no_data.iter().any(|marker| marker.matches(value)));
        }
        image
    }

    /// `size` and `place` are the image's.
    pub fn mask(self, source: &MaskSource, size: Size, place: &Place) -> Result<Mask, FileFault> {
        let (polygons, overlaps) = (self.masks.polygons, self.overlaps);
        let pixels = |part: &Part, palette_colours| match place.volume() {
            Some(grid) if dicom::is_dicom_file(&part.path) => dicom::labels(&part.path, &grid, overlaps),
            _ => Mask::placed(self.raster(part)?, place, self.masks.grid, palette_colours, overlaps),
        };
        let mask = guarded(source, || match source {
            MaskSource::Pixels(part) => pixels(part, self.options.palette_colours),
            MaskSource::GeoJson(features) => features.drawing(place)?.paint(size, polygons, overlaps),
            MaskSource::LabelMe(path) => annotations::labelme::read(path)?.paint(size, polygons, overlaps),
            MaskSource::Yolo(path, names) => {
                annotations::yolo::read(path, names, size)?.paint(size, polygons, overlaps)
            }
            MaskSource::Drawn(_, drawing) => drawing.paint(size, polygons, overlaps),
            MaskSource::Layers(layers) => {
                let layer = |(value, part): &'_ (MaskValue, Part)| {
                    let layer = pixels(part, false);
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
        let is_resized =
            self.masks.resize && place.volume().is_none() && mask.size != size && mask.size != size.transposed();
        if is_resized { guarded(source, || mask.resized(size)) } else { Ok(mask) }
    }

    fn raster(self, part: &Part) -> Result<Raster, Fault> {
        let mut raster = match &part.slice {
            &Slice::Array { axes, row } if hdf5::is_hdf5(&part.path) => hdf5::picture(part, axes, row)?,
            &Slice::Array { axes, row } => npy::Array::open(part, self.scratch)?.picture(axes, row)?,
            Slice::Pages { planes, .. } => tiff::stack::page(&part.path, planes)?,
            Slice::Stack => tiff::stack::read(&part.path)?,
            Slice::Volume(_) => volume::read(&part.path)?,
            Slice::Series(files) => dicom::series(files)?,
            Slice::Whole => decode(&part.path)?,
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

fn decode(path: &Path) -> Result<Raster, Fault> {
    let bytes = &mut *map(path)?;
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    match () {
        () if at(0, b"\x89PNG") => common::png(bytes),
        () if at(0, b"\xff\xd8") => common::jpeg(bytes),
        () if at(0, b"GIF8") => common::gif(bytes),
        () if at(0, b"BM") => common::bmp(bytes),
        () if at(0, b"RIFF") && at(8, b"WEBP") => common::webp(bytes),
        () if dicom::is_dicom(bytes) => dicom::picture(path),
        () if tiff::is_tiff(bytes) => tiff::decode_single(bytes),
        () if volume::nifti::is_nifti(bytes) => {
            Err(Fault::unsupported("this is a NIfTI volume", "end its name in .nii"))
        }
        () if at(0, b"\x93NUMPY") => Err(Fault::unsupported("this is a NumPy array", "end its name in .npy")),
        () if at(0, LFS_POINTER) => Err(Fault::lfs_pointer()),
        () if at(4, b"ftyp") || at(4, b"jP  ") || matches!(bytes, [b'P', b'1'..=b'7', ..]) => Err(Fault::unsupported(
            "HEIC, AVIF, JPEG 2000 and Netpbm are not supported",
            "save them as PNG: magick IN OUT.png",
        )),
        () => Err(Fault::unreadable("it is not a PNG, JPEG, TIFF, BMP, GIF or WebP file")),
    }
}
