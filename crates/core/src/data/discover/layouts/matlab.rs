//! MATLAB's files are recognised, and refused with a way to convert them.

use super::Layout;
use crate::data::discover::Found;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::Kind;
use crate::data::read::fault::Fault;
use crate::diagnostic::{Diagnostics, Result};

pub struct Matlab;

impl Layout for Matlab {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let refusals = folder.label_files(Kind::Matlab).map(|file| Fault::matlab().diagnostic(&file.part.to_string()));
        Diagnostics(refusals.collect()).merged().unless_error(None)
    }
}
