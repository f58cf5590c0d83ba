//! DICOM: a slice, a series of them, and the labels in an RTSTRUCT or a SEG.
//!
//! No message holds a value that could name a patient.

mod bounds;
mod rtstruct;
mod seg;
mod series;
mod slice;

pub use series::read as series;
pub use slice::picture;

use super::fault::Fault;
use super::mask::Mask;
use super::mask::segments::Segments;
use super::volume::Grid;
use super::volume::grid::Vector;
use crate::config::Overlaps;
use crate::files;
use dicom_core::{Tag, VR};
use dicom_dictionary_std::tags;
use dicom_object::{DefaultDicomObject, InMemDicomObject, OpenFileOptions};
use std::io::{BufReader, Read};
use std::path::Path;

pub fn is_dicom(bytes: &[u8]) -> bool {
    bytes.get(128..132) == Some(b"DICM")
}

pub fn is_dicom_file(path: &Path) -> bool {
    let mut start = [0; 132];
    files::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && is_dicom(&start)
}

fn open_until(path: &Path, end: Tag) -> Result<DefaultDicomObject, Fault> {
    let mut file = BufReader::new(files::open(path)?);
    bounds::check(&mut file, end)?;
    let object = OpenFileOptions::new().read_until(end).from_reader(file);
    object.map_err(|_| Fault::unreadable("it is not DICOM, or it is damaged or ends early"))
}

fn open(path: &Path) -> Result<DefaultDicomObject, Fault> {
    open_until(path, tags::DATA_SET_TRAILING_PADDING)
}

fn open_header(path: &Path) -> Result<DefaultDicomObject, Fault> {
    open_until(path, tags::PIXEL_DATA)
}

/// A file's attributes, or those of an item in it.
#[derive(Clone, Copy)]
struct Attributes<'a>(&'a InMemDicomObject);

impl<'a> Attributes<'a> {
    fn text(self, tag: Tag) -> Option<String> {
        Some(self.0.get(tag)?.to_str().ok()?.trim_matches([' ', '\0']).to_owned()).filter(|text| !text.is_empty())
    }

    fn numbers(self, tag: Tag) -> Option<Vec<f64>> {
        let element = self.0.get(tag)?;
        // A list that is too long for its own type is stored as one of unknown type.
        if element.vr() == VR::UN {
            let text = String::from_utf8_lossy(&element.to_bytes().ok()?).into_owned();
            return text.split('\\').map(|word| word.trim_matches([' ', '\0']).parse().ok()).collect();
        }
        element.to_multi_float64().ok()
    }

    fn array<const N: usize>(self, tag: Tag) -> Option<[f64; N]> {
        self.numbers(tag)?.try_into().ok()
    }

    fn number(self, tag: Tag) -> Option<f64> {
        self.numbers(tag)?.first().copied()
    }

    fn whole(self, tag: Tag) -> Option<usize> {
        self.number(tag).map(|number| number as usize)
    }

    fn items(self, tag: Tag) -> impl Iterator<Item = Self> {
        self.0.get(tag).and_then(|element| element.items()).unwrap_or_default().iter().map(Self)
    }

    fn item(self, tag: Tag) -> Option<Self> {
        self.items(tag).next()
    }
}

/// The steps between rows and between columns.
fn in_plane(orientation: [f64; 6], [between_rows, between_columns]: [f64; 2]) -> [Vector; 2] {
    [(3, between_rows), (0, between_columns)]
        .map(|(start, spacing)| std::array::from_fn(|axis| orientation[start + axis] * spacing))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// It has a position.
    Slice,
    Picture,
    Labels,
    /// Such as a plan, a dose or a report.
    Other,
}

/// What tells which files belong together.
pub struct Identity {
    pub content: Content,
    /// For labels, the series that they were drawn on.
    pub series: Option<String>,
    pub frame_of_reference: Option<String>,
    /// Only to be compared.
    pub patient: Option<String>,
}

impl Identity {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let object = open_header(path)?;
        let own = Attributes(&object);
        let content = match own.text(tags::MODALITY).as_deref() {
            Some("RTSTRUCT" | "SEG") => Content::Labels,
            Some("RTDOSE") => Content::Other,
            _ if own.whole(tags::ROWS).is_none() => Content::Other,
            _ if own.numbers(tags::IMAGE_POSITION_PATIENT).is_some() => Content::Slice,
            _ => Content::Picture,
        };
        let frame = own.item(tags::REFERENCED_FRAME_OF_REFERENCE_SEQUENCE);
        let of_contours = || frame?.item(tags::RT_REFERENCED_STUDY_SEQUENCE)?.item(tags::RT_REFERENCED_SERIES_SEQUENCE);
        let series = match content {
            Content::Labels => own.item(tags::REFERENCED_SERIES_SEQUENCE).or_else(of_contours),
            _ => Some(own),
        };
        Ok(Self {
            content,
            series: series.and_then(|series| series.text(tags::SERIES_INSTANCE_UID)),
            frame_of_reference: frame.unwrap_or(own).text(tags::FRAME_OF_REFERENCE_UID),
            patient: own.text(tags::PATIENT_ID),
        })
    }
}

/// An RTSTRUCT or a SEG, on its image's grid.
pub fn labels(path: &Path, grid: &Grid, overlaps: &Overlaps) -> Result<Mask, Fault> {
    let object = open(path)?;
    let mut segments = Segments::new(grid.size());
    let cut_off = match Attributes(&object).text(tags::MODALITY).as_deref() {
        Some("RTSTRUCT") => rtstruct::paint(Attributes(&object), grid, &mut segments)?,
        Some("SEG") => seg::paint(&object, grid, &mut segments)?,
        _ => return Err(Fault::unreadable("it is DICOM, but neither an RTSTRUCT nor a SEG")),
    };
    super::mask::placing::check_cut_off(cut_off)?;
    let mut mask = segments.into_mask(overlaps)?;
    mask.doubts.cut_off = cut_off;
    Ok(mask)
}
