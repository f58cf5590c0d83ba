//! Formats that are recognised, and refused with a way to convert them.

use super::Layout;
use crate::data::discover::Found;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::{Entry, Kind};
use crate::data::read::fault::Fault;
use crate::diagnostic::{Code, Diagnostic, Result};

fn refuse(files: &[&Entry], fault: Fault) -> Result<Option<Found>> {
    match fault {
        Fault::Unsupported { cause, fix } if !files.is_empty() => {
            Err(Diagnostic::error(Code::Unsupported, cause).files(files.iter().map(|file| &file.part)).help(fix).into())
        }
        _ => Ok(None),
    }
}

pub struct Volumes;

impl Layout for Volumes {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let pictures = folder.entries.iter().filter(|entry| entry.has_pixels()).count();
        let nifti = Vec::from_iter(folder.entries.iter().filter(|entry| entry.kind == Kind::Nifti));
        let is_dicom = |entry: &&Entry| entry.kind == Kind::Dicom || (pictures == 0 && entry.is_dicom());
        let dicom = Vec::from_iter(folder.entries.iter().filter(is_dicom));
        let (volumes, fault) =
            if nifti.len() >= dicom.len() { (nifti, Fault::nifti()) } else { (dicom, Fault::dicom()) };
        // A few volumes among many pictures are the sources that the pictures were made from.
        if volumes.len() < pictures { Ok(None) } else { refuse(&volumes, fault) }
    }
}

pub struct Matlab;

impl Layout for Matlab {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        refuse(&Vec::from_iter(folder.label_files(Kind::Matlab)), Fault::matlab())
    }
}
