//! MetaImage's header, in a .mha or a .mhd.

use super::numbers::Number;
use super::text::{self, Fields};
use super::{Compression, Header, unusual};
use crate::data::read::fault::Fault;
use std::io::BufRead;

fn number(name: &str) -> Result<Number, Fault> {
    Ok(match name.trim_end_matches("_ARRAY") {
        "MET_UCHAR" => Number::U8,
        "MET_CHAR" => Number::I8,
        "MET_USHORT" => Number::U16,
        "MET_SHORT" => Number::I16,
        "MET_UINT" | "MET_ULONG" => Number::U32,
        "MET_INT" | "MET_LONG" => Number::I32,
        "MET_ULONG_LONG" => Number::U64,
        "MET_LONG_LONG" => Number::I64,
        "MET_FLOAT" => Number::F32,
        "MET_DOUBLE" => Number::F64,
        _ => return Err(unusual("this `ElementType`")),
    })
}

pub fn header(reader: &mut dyn BufRead) -> Result<Header, Fault> {
    let fields = Fields::read(reader, |line| line.split_once('='), |line| line.starts_with("ElementDataFile"))?;
    let Some(data_file) = fields.text(&["elementdatafile"]) else {
        return Err(Fault::unreadable("it is not a NIfTI, NRRD or MetaImage file"));
    };
    let flag = |names: &[&str]| fields.text(names).map(|text| text.starts_with(['T', 't', '1']));
    let sizes = fields.sizes("ndims", "dimsize")?;
    let rank = sizes.len();
    let in_voxel = fields.number(&["elementnumberofchannels"])?.unwrap_or(1);
    let compression = if flag(&["compresseddata"]) == Some(true) { Compression::Zlib } else { Compression::None };
    let skip: i64 = fields.number(&["headersize"])?.unwrap_or(0);
    if data_file.starts_with("LIST") || data_file.contains('%') {
        return Err(unusual("a file for each slice"));
    } else if flag(&["binarydata"]) == Some(false) {
        return Err(unusual("their values as text"));
    } else if rank == 4 && in_voxel != 1 {
        return Err(unusual("four axes and channels too"));
    }

    let spacing = fields.numbers(&["elementspacing", "elementsize"], rank)?.unwrap_or(vec![1.0; rank]);
    let steps = match fields.numbers::<f64>(&["transformmatrix", "orientation", "rotation"], rank * rank)? {
        Some(directions) => (directions.chunks(rank).zip(&spacing))
            .map(|(direction, spacing)| direction.iter().map(|along| along * spacing).collect())
            .collect(),
        None => text::along_axes(&spacing),
    };
    let origin = fields.numbers(&["offset", "position", "origin"], rank)?.unwrap_or_default();
    Ok(Header {
        is_flat: rank == 2,
        channels: sizes.get(3).copied().unwrap_or(in_voxel),
        is_planar: rank == 4,
        is_big_endian: flag(&["binarydatabyteordermsb", "elementbyteordermsb"]) == Some(true),
        compression,
        data_file: (!data_file.eq_ignore_ascii_case("local")).then(|| data_file.into()),
        skip: skip.try_into().ok(),
        ..Header::new(text::grid(&sizes, &steps, &origin)?, number(fields.required("elementtype")?)?)
    })
}
