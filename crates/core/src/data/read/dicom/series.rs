//! A folder's slices as one volume, in the order of their positions.

use super::{Attributes, in_plane, open, open_header, slice};
use crate::config::Size;
use crate::data::read::fault::Fault;
use crate::data::read::place::{Place, Scan};
use crate::data::read::raster::{Raster, Values};
use crate::data::read::volume::grid::{Grid, Vector, between, cross, dot, length, rounded, scaled};
use crate::words::{count, list};
use dicom_dictionary_std::tags;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Of the usual distance between slices: how far one may lie from its place.
const SLACK: f64 = 0.2;

struct Slice<'a> {
    path: &'a Path,
    series: Option<String>,
    size: Size,
    channels: usize,
    position: Vector,
    /// Between rows and between columns.
    steps: [Vector; 2],
    thickness: Option<f64>,
    is_ct: bool,
}

fn name(path: &Path) -> std::ffi::os_str::Display<'_> {
    path.file_name().unwrap_or_default().display()
}

impl<'a> Slice<'a> {
    fn read(path: &'a Path) -> Result<Self, Fault> {
        let object = open_header(path)?;
        let own = Attributes(&object);
        let (size, channels) = slice::size(own)?;
        let lacks = || Fault::geometry("a slice has no position, orientation or spacing", "move it out of the series");
        let orientation = own.array(tags::IMAGE_ORIENTATION_PATIENT).ok_or_else(lacks)?;
        Ok(Self {
            path,
            series: own.text(tags::SERIES_INSTANCE_UID),
            size,
            channels,
            position: own.array(tags::IMAGE_POSITION_PATIENT).ok_or_else(lacks)?,
            steps: in_plane(orientation, own.array(tags::PIXEL_SPACING).ok_or_else(lacks)?),
            thickness: own.number(tags::SLICE_THICKNESS).filter(|thickness| *thickness > 0.0),
            is_ct: own.text(tags::MODALITY).as_deref() == Some("CT"),
        })
    }

    fn normal(&self) -> Vector {
        let normal = cross(self.steps[1], self.steps[0]);
        scaled(normal, length(normal).recip())
    }

    fn is_like(&self, other: &Self) -> bool {
        let is_parallel = |(own, other): (&Vector, Vector)| length(between(*own, other)) < 1e-3 * length(other);
        (self.size, self.channels) == (other.size, other.channels)
            && self.steps.iter().zip(other.steps).all(is_parallel)
    }
}

fn check_one_series(slices: &[Slice]) -> Result<(), Fault> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for slice in slices {
        series.entry(&slice.series).or_default().push(slice.path);
    }
    if series.len() > 1 {
        let each = series.values().map(|paths| format!("{} with {}", count(paths.len(), "slice"), name(paths[0])));
        let cause = format!("the folder holds {} series: {}", series.len(), list(each));
        return Err(Fault::geometry(cause, "give each series a folder of its own"));
    }
    slices.iter().find(|slice| !slice.is_like(&slices[0])).map_or(Ok(()), |odd| {
        let cause = format!("{} and {} differ in size, spacing or orientation", name(slices[0].path), name(odd.path));
        Err(Fault::geometry(
            cause,
            "move the localiser, or whatever else isn't a slice of the volume, out of the folder",
        ))
    })
}

/// From one slice to the next. A tilted gantry makes it lean.
fn step(slices: &[Slice]) -> Result<Vector, Fault> {
    let [first, .., last] = slices else { return Ok(scaled(slices[0].normal(), slices[0].thickness.unwrap_or(1.0))) };
    let gap = |[before, after]: &[Slice; 2]| dot(between(before.position, after.position), first.normal());
    let mut gaps = Vec::from_iter(slices.array_windows().map(gap));
    gaps.sort_by(f64::total_cmp);
    let usual = gaps[(gaps.len() - 1) / 2];
    let names = |[before, after]: &[Slice; 2]| format!("{} and {}", name(before.path), name(after.path));
    if let Some(pair) = slices.array_windows().find(|pair| gap(pair) <= (0.05 * usual).max(1e-4)) {
        let fix = "keep one slice for each position: remove the copies, or give each echo or phase a folder of its own";
        return Err(Fault::geometry(format!("a slice is doubled: {} have one position", names(pair)), fix));
    } else if let Some(pair) = slices.array_windows().find(|pair| gap(pair) > 1.5 * usual) {
        let [own, usual] = [gap(pair), usual].map(rounded);
        let cause = format!("a slice is missing: {} are {own} mm apart, and most are {usual} mm", names(pair));
        return Err(Fault::geometry(cause, "copy or export the whole series again"));
    }
    let step = scaled(between(first.position, last.position), (gaps.len() as f64).recip());
    let strays = |(slice, nth): &(&Slice, u32)| {
        length(between(scaled(step, f64::from(*nth)), between(first.position, slice.position))) > SLACK * usual
    };
    slices.iter().zip(0..).find(strays).map_or(Ok(step), |(slice, _)| {
        let cause = format!("the slices aren't evenly spaced, near {}", name(slice.path));
        Err(Fault::geometry(cause, "resample the series to an even spacing, as 3D Slicer's DICOM module does"))
    })
}

pub fn read(paths: &[PathBuf]) -> Result<Raster, Fault> {
    let slices = paths.iter().map(|path| Slice::read(path).map_err(|fault| fault.of(name(path))));
    let mut slices = slices.collect::<Result<Vec<_>, _>>()?;
    check_one_series(&slices)?;
    let normal = slices[0].normal();
    slices.sort_by(|a, b| dot(a.position, normal).total_cmp(&dot(b.position, normal)));

    let Slice { size, channels, position, steps: [rows, columns], is_ct, .. } = slices[0];
    let grid = Grid::new([slices.len(), size.height, size.width], [step(&slices)?, rows, columns], position)?;
    let size = Raster::allowed(size.width, grid.size().height, channels)?;
    let mut values = Vec::new();
    for Slice { path, .. } in slices {
        let measured = open(path).and_then(|object| slice::measured(&object));
        values.extend(measured.map_err(|fault| fault.of(name(path)))?);
    }
    let place = Place::Volume(Scan { is_ct, ..Scan::new(grid) });
    Ok(Raster { place, ..Raster::new(size, channels, Values::F32(values)) })
}
