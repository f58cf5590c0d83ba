//! NIfTI, NRRD and MetaImage: a header, and then an array. A volume is read as one tall raster, with its planes one below the
//! other.

pub mod grid;
pub mod nifti;
pub mod resample;

mod metaimage;
mod nrrd;
mod numbers;
mod text;

pub use grid::Grid;

use super::fault::Fault;
use super::place::{Place, Scan};
use super::raster::{Raster, Values};
use crate::files;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use numbers::Number;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// One of 3D Slicer's: the voxels of a layer that have a value.
#[derive(Clone, Debug)]
pub struct Segment {
    pub name: String,
    pub layer: usize,
    pub value: f32,
}

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Gzip,
    Zlib,
}

pub struct Header {
    pub scan: Scan,
    /// The file has two axes of space, and not three.
    pub is_flat: bool,
    channels: usize,
    /// Each channel is a whole array, and not a number of each voxel.
    is_planar: bool,
    number: Number,
    is_big_endian: bool,
    compression: Compression,
    /// Set if the values are in another file.
    data_file: Option<String>,
    /// The bytes before the values, once those are unpacked. `None` if the values are the file's last bytes.
    skip: Option<u64>,
    /// A slope and an intercept.
    scale: Option<[f64; 2]>,
    segments: Vec<Segment>,
}

impl Header {
    /// Of one channel of plain little-endian numbers, which follow it.
    fn new(grid: Grid, number: Number) -> Self {
        Self {
            scan: Scan::new(grid),
            is_flat: false,
            channels: 1,
            is_planar: false,
            number,
            is_big_endian: false,
            compression: Compression::None,
            data_file: None,
            skip: Some(0),
            scale: None,
            segments: vec![],
        }
    }

    pub fn read(path: &Path) -> Result<Self, Fault> {
        Self::parse(&mut open(path)?)
    }

    fn parse(reader: &mut dyn BufRead) -> Result<Self, Fault> {
        match reader.fill_buf()? {
            [] => Err(Fault::unreadable("it is empty (0 bytes)")),
            start if start.starts_with(b"NRRD") => nrrd::header(reader),
            start if start.starts_with(super::LFS_POINTER) => Err(Fault::lfs_pointer()),
            start if nifti::is_nifti(start) => nifti::header(reader),
            _ => metaimage::header(reader),
        }
    }

    /// The other file that holds the values, if there is one.
    pub fn data_file(&self, header: &Path) -> Option<PathBuf> {
        self.data_file.as_ref().map(|name| header.with_file_name(name))
    }
}

/// Unpacks a file that is all gzip.
fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut file = BufReader::new(files::open(path)?);
    if !file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        return Ok(Box::new(file));
    }
    Ok(Box::new(BufReader::new(MultiGzDecoder::new(file))))
}

pub fn read(path: &Path) -> Result<Raster, Fault> {
    let mut reader = open(path)?;
    let mut header = Header::parse(&mut reader)?;
    let (grid, channels) = (header.scan.grid, header.channels);
    let size = Raster::allowed(grid.size().width, grid.size().height, channels)?;
    let len = (grid.voxels() * channels * header.number.bytes()) as u64;
    if let Some(data_file) = header.data_file(path) {
        let file = files::open(&data_file).map_err(|cause| Fault::from(cause).of(data_file.display()))?;
        let before_last = file.metadata()?.len().saturating_sub(len);
        header.skip = header.skip.or(Some(before_last).filter(|_| header.compression == Compression::None));
        reader = Box::new(BufReader::new(file));
    }
    let skip = header.skip.ok_or_else(|| unusual("values that are counted from the end of their own header's file"))?;
    let mut stored: Box<dyn Read> = match header.compression {
        Compression::None => Box::new(reader),
        Compression::Gzip => Box::new(MultiGzDecoder::new(reader)),
        Compression::Zlib => Box::new(ZlibDecoder::new(reader)),
    };
    io::copy(&mut stored.by_ref().take(skip), &mut io::sink())?;
    let mut bytes = Vec::new();
    // One byte more reaches the end of a compressed stream, and so its checksum.
    if (stored.take(len + 1).read_to_end(&mut bytes)? as u64) < len {
        return Err(Fault::unreadable(format!("it ends early, after {} of {len} bytes of voxels", bytes.len())));
    }
    bytes.truncate(len as usize);

    let mut values = header.number.values(bytes, header.is_big_endian);
    if let Some([slope, intercept]) = header.scale {
        let scale = |value: f32| (f64::from(value) * slope + intercept) as f32;
        values = Values::F32(values.into_floats().into_iter().map(scale).collect());
    }
    if header.is_planar && channels > 1 {
        values = values.gather((0..values.count()).map(|nth| nth % channels * grid.voxels() + nth / channels));
    }
    Ok(Raster { place: Place::Volume(header.scan), segments: header.segments, ..Raster::new(size, channels, values) })
}

/// For what a format allows, and hardly any program writes.
fn unusual(what: impl std::fmt::Display) -> Fault {
    Fault::unsupported(
        format!("volumes with {what} are not supported"),
        "save it again: SimpleITK.WriteImage(SimpleITK.ReadImage(\"IN\"), \"OUT.nii.gz\")",
    )
}
