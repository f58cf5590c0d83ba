//! Masks as NIfTI, NRRD and MetaImage. Only the grid is taken from the image's header, and none of its text.

use crate::data::Values;
use crate::data::labels::MARK;
use crate::data::read::pair::{Part, Slice};
use crate::data::read::volume::grid::scaled;
use crate::data::read::volume::nifti::{HEADER_BYTES, mirrored, stored_header};
use crate::data::read::volume::{Grid, Header};
use flate2::write::ZlibEncoder;
use flate2::{Compression, GzBuilder};
use nifti::{NiftiHeader, NiftiType};
use std::io::{self, Write};

/// For a DICOM series: positions in the scanner, in millimetres.
fn header_of(grid: &Grid) -> NiftiHeader {
    let [planes, rows, columns] = grid.steps.map(mirrored);
    let row = |axis: usize| [columns, rows, planes, mirrored(grid.origin)].map(|vector| vector[axis] as f32);
    let [depth, height, width] = grid.spacing().map(|own| own as f32);
    NiftiHeader {
        pixdim: [1.0, width, height, depth, 1.0, 1.0, 1.0, 1.0],
        xyzt_units: 2,
        qform_code: 0,
        sform_code: 1,
        srow_x: row(0),
        srow_y: row(1),
        srow_z: row(2),
        ..NiftiHeader::default()
    }
}

fn nifti(place: &NiftiHeader, sizes: &[usize], bits: i16) -> Vec<u8> {
    const VALUES_START: usize = HEADER_BYTES as usize + 4;
    let shorts = |numbers: &[i16]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let floats = |numbers: &[f32]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let dim: [i16; 8] =
        std::array::from_fn(|nth| nth.checked_sub(1).map_or(sizes.len(), |axis| *sizes.get(axis).unwrap_or(&1)) as i16);
    let kind = if bits == 8 { NiftiType::Uint8 } else { NiftiType::Uint16 };
    let qform = [place.quatern_b, place.quatern_c, place.quatern_d, place.quatern_x, place.quatern_y, place.quatern_z];
    let fields = [
        (0, (HEADER_BYTES as i32).to_le_bytes().into()),
        (40, shorts(&dim)),
        (70, shorts(&[kind as i16, bits])),
        (76, floats(&place.pixdim)),
        // The offset, the slope and the intercept.
        (108, floats(&[VALUES_START as f32, 1.0, 0.0])),
        (123, vec![place.xyzt_units]),
        (148, MARK.into()),
        (252, shorts(&[place.qform_code, place.sform_code])),
        (256, floats(&[&qform[..], &place.srow_x, &place.srow_y, &place.srow_z].concat())),
        (344, b"n+1".into()),
    ];
    let mut header = vec![0; VALUES_START];
    for (at, bytes) in &fields {
        header[*at..][..bytes.len()].copy_from_slice(bytes);
    }
    header
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}

fn nrrd(grid: &Grid, sizes: &[usize], bits: i16) -> String {
    let rank = sizes.len();
    let is_axial = grid.steps[1..].iter().chain([&grid.origin]).all(|vector| vector[2] == 0.0);
    let (world, space) =
        if rank == 2 && is_axial { (2, "space dimension: 2") } else { (3, "space: left-posterior-superior") };
    let vector = |vector: &[f64; 3]| format!("({})", joined(&vector[..world], ","));
    let lines = [
        format!("NRRD0004\n# {MARK}\ntype: uint{bits}\ndimension: {rank}\n{space}"),
        format!("sizes: {}", joined(sizes, " ")),
        format!("space directions: {}", joined(grid.steps.iter().rev().take(rank).map(vector), " ")),
        format!("space origin: {}", vector(&grid.origin)),
        format!("kinds: {}\nendian: little\nencoding: gzip\n\n", joined(vec!["domain"; rank], " ")),
    ];
    lines.join("\n")
}

fn metaimage(grid: &Grid, sizes: &[usize], bits: i16, packed_bytes: usize) -> String {
    let rank = sizes.len();
    let axes = || grid.steps.into_iter().zip(grid.spacing()).rev().take(rank);
    let directions = axes().flat_map(|(step, spacing)| scaled(step, spacing.recip()).into_iter().take(rank));
    let lines = [
        format!(
            "Comment = {MARK}\nObjectType = Image\nNDims = {rank}\nBinaryData = True\nBinaryDataByteOrderMSB = False"
        ),
        format!("CompressedData = True\nCompressedDataSize = {packed_bytes}"),
        format!("TransformMatrix = {}", joined(directions, " ")),
        format!("Offset = {}", joined(&grid.origin[..rank], " ")),
        format!("ElementSpacing = {}", joined(axes().map(|(_, spacing)| spacing), " ")),
        format!("DimSize = {}", joined(sizes, " ")),
        format!("ElementType = {}\nElementDataFile = LOCAL\n", if bits == 8 { "MET_UCHAR" } else { "MET_USHORT" }),
    ];
    lines.join("\n")
}

/// With the mark, where it can be seen without unpacking.
fn gzip(parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut encoder = GzBuilder::new().comment(MARK).write(Vec::new(), Compression::fast());
    parts.iter().try_for_each(|part| encoder.write_all(part))?;
    encoder.finish()
}

pub fn encode(ending: &str, image: &Part, grid: &Grid, values: &Values) -> io::Result<Vec<u8>> {
    let is_file = matches!(image.slice, Slice::Volume(_));
    let is_flat = is_file && Header::read(&image.path).is_ok_and(|header| header.is_flat);
    let sizes = Vec::from_iter(grid.shape.into_iter().rev().take(if is_flat { 2 } else { 3 }));
    let (bits, bytes) = match values {
        Values::U16(values) => (16, values.iter().flat_map(|value| value.to_le_bytes()).collect()),
        values => (8, values.bytes().to_vec()),
    };
    let of_nifti = || {
        nifti(&is_file.then(|| stored_header(&image.path)).flatten().unwrap_or_else(|| header_of(grid)), &sizes, bits)
    };
    Ok(match ending {
        "nii" => [of_nifti(), bytes].concat(),
        "nii.gz" => gzip(&[&of_nifti(), &bytes])?,
        "nrrd" | "nhdr" => [nrrd(grid, &sizes, bits).into_bytes(), gzip(&[&bytes])?].concat(),
        _ => {
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&bytes)?;
            let packed = encoder.finish()?;
            [metaimage(grid, &sizes, bits, packed.len()).into_bytes(), packed].concat()
        }
    })
}
