//! NRRD's header, with the segments that 3D Slicer lists in it.

use super::numbers::Number;
use super::text::{self, Fields};
use super::{Compression, Header, Segment, unusual};
use crate::data::read::fault::Fault;
use std::io::BufRead;

fn split(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once(':').filter(|_| !line.starts_with('#'))?;
    Some((name, value.strip_prefix('=').unwrap_or(value)))
}

fn number(name: &str) -> Result<Number, Fault> {
    Ok(match name.strip_suffix("_t").or(name.strip_suffix(" int")).unwrap_or(name) {
        "uchar" | "unsigned char" | "uint8" => Number::U8,
        "signed char" | "int8" => Number::I8,
        "ushort" | "unsigned short" | "uint16" => Number::U16,
        "short" | "signed short" | "int16" => Number::I16,
        "uint" | "unsigned" | "uint32" => Number::U32,
        "int" | "signed" | "int32" => Number::I32,
        "ulonglong" | "unsigned long long" | "uint64" => Number::U64,
        "longlong" | "long long" | "signed long long" | "int64" => Number::I64,
        "float" => Number::F32,
        "double" => Number::F64,
        _ => return Err(unusual("this `type`")),
    })
}

/// The axis that isn't one of space.
fn channel_axis(fields: &Fields, rank: usize) -> Result<Option<usize>, Fault> {
    let directions = fields.text(&["spacedirections"]).unwrap_or("");
    let by_direction = directions.find("none").map(|at| directions[..at].matches('(').count());
    let is_channels = |kind: &str| !["domain", "space", "???", "none"].contains(&kind);
    let by_kind = || fields.text(&["kinds"])?.split_whitespace().position(is_channels);
    match by_direction.or_else(by_kind).or((rank == 4).then_some(3)) {
        Some(axis) if rank == 2 || (axis != 0 && axis != rank - 1) => {
            Err(unusual("channels between the axes of space"))
        }
        axis => Ok(axis),
    }
}

/// What turns each of the file's coordinates into millimetres to the left, the back and the head.
fn to_patient(fields: &Fields) -> [f64; 3] {
    let space = fields.text(&["space"]).unwrap_or("").to_lowercase();
    let unit = match fields.text(&["spaceunits"]).and_then(|units| units.split('"').nth(1)) {
        Some("m") => 1e3,
        Some("cm") => 10.0,
        Some("um" | "µm" | "micron" | "microns") => 1e-3,
        Some("nm") => 1e-6,
        _ => 1.0,
    };
    let is_right = space.starts_with("right") || space.starts_with("ras");
    let is_anterior = space.contains("anterior") || space.starts_with("ras") || space.starts_with("las");
    [is_right, is_anterior, false].map(|is_reversed| if is_reversed { -unit } else { unit })
}

fn segments(fields: &Fields) -> Result<Vec<Segment>, Fault> {
    let mut segments = Vec::new();
    while let Some(name) = fields.text(&[&format!("segment{}_name", segments.len())]) {
        let key = |field: &str| format!("segment{}_{field}", segments.len());
        // Older files have a layer for each segment.
        let layer = fields.number(&[&key("layer")])?.unwrap_or(segments.len());
        let value = fields.number(&[&key("labelvalue")])?.unwrap_or(1.0);
        segments.push(Segment { name: name.into(), layer, value });
    }
    Ok(segments)
}

pub fn header(reader: &mut dyn BufRead) -> Result<Header, Fault> {
    let fields = Fields::read(reader, split, str::is_empty)?;
    let mut sizes = fields.sizes("dimension", "sizes")?;
    let channel_axis = channel_axis(&fields, sizes.len())?;
    let mut spacing = fields.numbers(&["spacings"], sizes.len())?.unwrap_or(vec![1.0; sizes.len()]);
    let channels = channel_axis.map_or(1, |axis| {
        spacing.remove(axis);
        sizes.remove(axis)
    });

    let world = match fields.number(&["spacedimension"])? {
        None => 3,
        Some(axes @ 2..=3) => axes,
        Some(axes) => return Err(unusual(format!("a space of {axes} axes"))),
    };
    let factors = to_patient(&fields);
    let in_patient = |vector: &[f64]| Vec::from_iter(vector.iter().zip(factors).map(|(along, factor)| along * factor));
    let steps = match fields.numbers(&["spacedirections"], world * sizes.len())? {
        Some(directions) => directions.chunks(world).map(in_patient).collect(),
        None => text::along_axes(&spacing),
    };
    let origin = in_patient(&fields.numbers(&["spaceorigin"], world)?.unwrap_or_default());

    let data_file = fields.text(&["datafile"]);
    if data_file.is_some_and(|name| name.starts_with("LIST") || name.contains('%')) {
        return Err(unusual("a file for each slice"));
    } else if fields.number(&["lineskip"])?.unwrap_or(0_u64) > 0 {
        return Err(unusual("a `line skip`"));
    }
    Ok(Header {
        is_flat: sizes.len() == 2,
        channels,
        is_planar: channel_axis != Some(0),
        is_big_endian: fields.text(&["endian"]) == Some("big"),
        compression: match fields.required("encoding")? {
            "raw" => Compression::None,
            "gzip" | "gz" => Compression::Gzip,
            _ => return Err(unusual("another `encoding` than raw or gzip")),
        },
        data_file: data_file.map(Into::into),
        skip: fields.number::<i64>(&["byteskip"])?.unwrap_or(0).try_into().ok(),
        segments: segments(&fields)?,
        ..Header::new(text::grid(&sizes, &steps, &origin)?, number(fields.required("type")?)?)
    })
}
