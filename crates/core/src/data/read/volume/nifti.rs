//! NIfTI-1's header. Its positions run to the right and the front, against DICOM's.

use super::grid::{Grid, Vector, scaled};
use super::numbers::Number;
use super::{Header, unusual};
use crate::data::read::fault::Fault;
use crate::data::read::place::Scan;
use nifti::{Endianness, NiftiHeader, NiftiType};
use std::io::BufRead;
use std::path::Path;

pub const HEADER_BYTES: u64 = 348;

pub fn is_nifti(start: &[u8]) -> bool {
    start.get(344..347) == Some(b"n+1") || is_version_2(start)
}

fn is_version_2(start: &[u8]) -> bool {
    start.get(4..7) == Some(b"n+2")
}

/// As the file has it, to be copied into a mask's. `None` for any other format.
pub fn stored_header(path: &Path) -> Option<NiftiHeader> {
    let mut reader = super::open(path).ok()?;
    is_nifti(reader.fill_buf().ok()?).then(|| NiftiHeader::from_reader(reader).ok())?
}

/// Between NIfTI's coordinates and DICOM's, either way.
pub fn mirrored([x, y, z]: Vector) -> Vector {
    [-x, -y, z]
}

/// The steps along the file's three axes, and the origin.
type Affine = [Vector; 4];

fn sform(header: &NiftiHeader) -> Affine {
    std::array::from_fn(|column| [header.srow_x, header.srow_y, header.srow_z].map(|row| row[column].into()))
}

fn spacing(header: &NiftiHeader) -> Vector {
    // A file of one plane need not say how thick that is.
    let is_unstated = |axis: usize| axis == 3 && (header.dim[0] < 3 || header.dim[3] == 1) && header.pixdim[3] == 0.0;
    [1, 2, 3].map(|axis| if is_unstated(axis) { 1.0 } else { header.pixdim[axis].abs().into() })
}

fn qform(header: &NiftiHeader) -> Affine {
    let [b, c, d] = [header.quatern_b, header.quatern_c, header.quatern_d].map(f64::from);
    let a = (1.0 - b * b - c * c - d * d).max(0.0).sqrt();
    let [x, y, z] = spacing(header);
    let handedness = if header.pixdim[0] < 0.0 { -1.0 } else { 1.0 };
    [
        scaled([a * a + b * b - c * c - d * d, 2.0 * (b * c + a * d), 2.0 * (b * d - a * c)], x),
        scaled([2.0 * (b * c - a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d + a * b)], y),
        scaled([2.0 * (b * d + a * c), 2.0 * (c * d - a * b), a * a + d * d - b * b - c * c], z * handedness),
        [header.quatern_x, header.quatern_y, header.quatern_z].map(f64::from),
    ]
}

fn number(header: &NiftiHeader) -> Result<(Number, usize), Fault> {
    Ok(match header.data_type()? {
        NiftiType::Uint8 => (Number::U8, 1),
        NiftiType::Rgb24 => (Number::U8, 3),
        NiftiType::Int8 => (Number::I8, 1),
        NiftiType::Uint16 => (Number::U16, 1),
        NiftiType::Int16 => (Number::I16, 1),
        NiftiType::Uint32 => (Number::U32, 1),
        NiftiType::Int32 => (Number::I32, 1),
        NiftiType::Uint64 => (Number::U64, 1),
        NiftiType::Int64 => (Number::I64, 1),
        NiftiType::Float32 => (Number::F32, 1),
        NiftiType::Float64 => (Number::F64, 1),
        other => return Err(unusual(format!("values of the type {other:?}"))),
    })
}

pub(super) fn header(reader: &mut dyn BufRead) -> Result<Header, Fault> {
    if is_version_2(reader.fill_buf()?) {
        let fix =
            "save it as NIfTI-1: nibabel.Nifti1Image.from_image(nibabel.load(\"IN\")).to_filename(\"OUT.nii.gz\")";
        return Err(Fault::unsupported("NIfTI-2 is not supported", fix));
    }
    let header = NiftiHeader::from_reader(reader)?;
    let sizes = header.dim()?;
    let shape = [2, 1, 0].map(|axis| sizes.get(axis).map_or(1, |&len| len.into()));
    let arrays = sizes.iter().skip(3).fold(1_usize, |all, &len| all.saturating_mul(len.into()));
    let (number, colours) = number(&header)?;
    if arrays > 1 && colours > 1 {
        return Err(unusual("colours and a fourth axis"));
    }

    let millimetres = match header.xyzt_units & 7 {
        1 => 1e3,
        3 => 1e-3,
        _ => 1.0,
    };
    let grid = |affine: Affine| {
        let [columns, rows, planes, origin] = affine.map(|vector| scaled(mirrored(vector), millimetres));
        Grid::new(shape, [planes, rows, columns], origin)
    };
    // The sform comes first, as in nibabel. With neither, the axes are ITK's.
    let scan = match (header.sform_code > 0, header.qform_code > 0) {
        (true, has_qform) => {
            let own = grid(sform(&header))?;
            let has_two_positions = has_qform && grid(qform(&header)).is_ok_and(|other| !other.is_same(&own));
            Scan { has_two_positions, ..Scan::new(own) }
        }
        (false, true) => Scan::new(grid(qform(&header))?),
        (false, false) => {
            let [columns, rows, planes] = scaled(spacing(&header), millimetres);
            Scan::new(Grid::aligned(shape, [planes, rows, columns])?)
        }
    };
    let intercept = if header.scl_inter.is_finite() { header.scl_inter } else { 0.0 };
    let is_scaled = header.scl_slope.is_normal() && [header.scl_slope, intercept] != [1.0, 0.0] && colours == 1;
    Ok(Header {
        scan,
        is_flat: sizes.len() < 3,
        channels: arrays * colours,
        is_planar: colours == 1,
        is_big_endian: header.endianness == Endianness::Big,
        // Four bytes always follow the header.
        skip: Some((header.vox_offset as u64).saturating_sub(HEADER_BYTES).max(4)),
        scale: is_scaled.then(|| [header.scl_slope, intercept].map(f64::from)),
        ..Header::new(scan.grid, number)
    })
}
