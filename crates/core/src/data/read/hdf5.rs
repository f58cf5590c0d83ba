//! The arrays of an HDF5 file, which stands for a folder of them as a .npz does.

use super::pair::Part;
use super::{Fault, Raster, Values};
use crate::limits;
use hdf5_reader::{ByteOrder, Dataset, Datatype, H5Type, Hdf5File, SliceInfo, SliceInfoElem};
use std::path::Path;

pub fn is_hdf5(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ["h5", "hdf5", "hdf"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

fn open(path: &Path) -> Result<Hdf5File, Fault> {
    crate::files::open(path)?;
    Ok(Hdf5File::open(path)?)
}

/// Booleans are stored as an enumeration of bytes.
fn plain(kind: &Datatype) -> &Datatype {
    if let Datatype::Enum { base, .. } = kind { base } else { kind }
}

/// The paths of the arrays of numbers with two or more axes.
pub fn members(path: &Path) -> Result<Vec<String>, Fault> {
    /// Groups can be linked in a circle.
    const MOST_GROUPS: usize = 100_000;
    let mut names = Vec::new();
    let mut waiting = vec![(String::new(), open(path)?.root_group()?)];
    for _ in 0..MOST_GROUPS {
        let Some((prefix, group)) = waiting.pop() else { break };
        let (groups, arrays) = group.members()?;
        let is_pixels = |array: &&Dataset| {
            array.shape().len() > 1
                && matches!(plain(array.dtype()), Datatype::FixedPoint { .. } | Datatype::FloatingPoint { .. })
        };
        names.extend(arrays.iter().filter(is_pixels).map(|array| format!("{prefix}{}", array.name())));
        if prefix.matches('/').count() < limits::FOLDER_DEPTH {
            waiting.extend(groups.into_iter().map(|group| (format!("{prefix}{}/", group.name()), group)));
        }
    }
    if !waiting.is_empty() {
        return Err(Fault::unsupported(format!("it has over {MOST_GROUPS} groups"), "split it into several files"));
    }
    names.sort();
    Ok(names)
}

fn array(part: &Part) -> Result<Dataset, Fault> {
    let member = part.member.as_deref().ok_or_else(|| Fault::unreadable("it holds no array of pixels"));
    Ok(open(&part.path)?.dataset(member?)?)
}

pub fn shape(part: &Part) -> Result<Vec<usize>, Fault> {
    Ok(array(part)?.shape().iter().map(|&side| side as usize).collect())
}

/// A number of any stored type, so that the reader is compiled once.
#[derive(Clone)]
struct Number(f32);

impl H5Type for Number {
    fn hdf5_type() -> Datatype {
        f32::hdf5_type()
    }

    fn element_size(kind: &Datatype) -> usize {
        match *plain(kind) {
            Datatype::FixedPoint { size, .. } | Datatype::FloatingPoint { size, .. } => size.into(),
            _ => 1,
        }
    }

    fn from_bytes(bytes: &[u8], kind: &Datatype) -> hdf5_reader::error::Result<Self> {
        let bits = |order: ByteOrder| {
            let add = |sum: u64, &byte: &u8| sum << 8 | u64::from(byte);
            if order == ByteOrder::BigEndian { bytes.iter().fold(0, add) } else { bytes.iter().rev().fold(0, add) }
        };
        Ok(Self(match *plain(kind) {
            Datatype::FixedPoint { size: 1..=8, signed: false, byte_order } => bits(byte_order) as f32,
            Datatype::FixedPoint { size: size @ 1..=8, byte_order, .. } => {
                ((bits(byte_order) << (64 - 8 * size)) as i64 >> (64 - 8 * size)) as f32
            }
            Datatype::FloatingPoint { size: 2, byte_order } => half::f16::from_bits(bits(byte_order) as u16).into(),
            Datatype::FloatingPoint { size: 4, byte_order } => f32::from_bits(bits(byte_order) as u32),
            _ => f64::from_bytes(bytes, kind)? as f32,
        }))
    }
}

/// `axes` names each axis, as in `NHWC`.
pub fn picture(part: &Part, axes: &str, row: Option<usize>) -> Result<Raster, Fault> {
    let array = array(part)?;
    if array.shape().len() != axes.len() {
        return Err(Fault::unreadable("it changed while it was being read"));
    }
    let [height, width, channels] =
        ['H', 'W', 'C'].map(|name| axes.find(name).map_or(1, |axis| array.shape()[axis] as usize));
    let size = Raster::allowed(width, height, channels)?;
    let select = |(name, &end): (char, &u64)| match name {
        'N' => SliceInfoElem::Index(row.unwrap_or(0) as u64),
        _ => SliceInfoElem::Slice { start: 0, end, step: 1 },
    };
    let numbers =
        array.read_slice::<Number>(&SliceInfo { selections: axes.chars().zip(array.shape()).map(select).collect() })?;
    let numbers = numbers.iter().map(|number| number.0);
    let mut values = match plain(array.dtype()) {
        Datatype::FixedPoint { size: 1, signed: false, .. } => Values::U8(numbers.map(|number| number as u8).collect()),
        Datatype::FixedPoint { size: 2, signed: false, .. } => {
            Values::U16(numbers.map(|number| number as u16).collect())
        }
        _ => Values::F32(numbers.collect()),
    };
    if axes.ends_with("CHW") {
        values = values.gather((0..size.pixels() * channels).map(|at| at % channels * size.pixels() + at / channels));
    }
    Ok(Raster::new(size, channels, values))
}
