//! What part a folder's volumes and DICOM files play, and which DICOM files are one series.

use super::walk::{Entry, Kind};
use crate::data::read::dicom::{self, Content, Identity};
use crate::data::read::guarded;
use crate::data::read::pair::{Pair, Slice};
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, HashSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// A few among many pictures, which were made from them.
    Sources,
    /// Each DICOM file is a picture.
    Pictures,
    Volumes,
}

pub(super) fn identity(entry: &Entry) -> Option<Identity> {
    guarded("", || Identity::read(entry.part.paths()[0])).ok()
}

impl Role {
    pub fn of(entries: &[Entry]) -> Self {
        let count = |kinds: &[Kind]| entries.iter().filter(|entry| kinds.contains(&entry.kind)).count();
        let pictures = count(&[Kind::Picture, Kind::Array]);
        let volumes = count(&[Kind::Volume]);
        // Files without an ending are opened only if they could decide it.
        let could_be_dicom = count(&[Kind::Dicom, Kind::Other]) >= pictures;
        let dicom = entries.iter().filter(|entry| could_be_dicom && entry.is_dicom()).count();
        match () {
            () if volumes.max(dicom) < pictures => Self::Sources,
            // With a picture for about each slice, those are their masks.
            () if dicom > volumes && 4 * pictures >= dicom => Self::Pictures,
            () => Self::Volumes,
        }
    }

    /// Gives each volume and DICOM file its kind. A series becomes one entry, named after its folder.
    pub fn apply(self, entries: Vec<Entry>) -> Vec<Entry> {
        if self == Self::Sources {
            let is_source = |entry: &Entry| matches!(entry.kind, Kind::Volume | Kind::Dicom);
            return entries
                .into_iter()
                .map(|entry| if is_source(&entry) { entry.of_kind(Kind::Other) } else { entry })
                .collect();
        }
        let (files, mut entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(Entry::is_dicom);
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        for (identity, mut entry) in files.into_par_iter().map(|entry| (identity(&entry), entry)).collect::<Vec<_>>() {
            // A damaged file counts, so that reading it says so.
            match identity.as_ref().map_or(Content::Slice, |own| own.content) {
                Content::Slice if self == Self::Volumes => {
                    folders
                        .entry(entry.folder().to_owned())
                        .or_default()
                        .push((identity.and_then(|own| own.series), entry));
                }
                Content::Slice | Content::Picture => entries.push(entry.of_kind(Kind::Picture)),
                Content::Labels => {
                    entry.part.slice = Slice::Volume(None);
                    entries.push(entry.of_kind(Kind::DicomLabels));
                }
                Content::Other => entries.push(entry.of_kind(Kind::Other)),
            }
        }
        for files in folders.into_values() {
            let (series, files): (HashSet<_>, Vec<_>) = files.into_iter().unzip();
            if files.len() > 1 && series.len() == files.len() {
                entries.extend(files.into_iter().map(|file| as_series(vec![file])));
            } else {
                entries.push(in_folder(as_series(files)));
            }
        }
        entries.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
        entries
    }
}

fn as_series(files: Vec<Entry>) -> Entry {
    let mut series = files[0].clone().of_kind(Kind::Volume);
    series.part.slice = Slice::Series(files.iter().map(|file| file.path().into()).collect());
    series
}

/// The ending keeps a folder's name whole, whatever dots are in it.
fn in_folder(mut series: Entry) -> Entry {
    let folder = series.path().parent().unwrap_or(series.path()).to_owned();
    let own_name = || Some(std::path::absolute(folder.join(".")).ok()?.file_name()?.to_string_lossy().into_owned());
    let name = if series.folder() == "." { own_name().unwrap_or_default() } else { series.folder().into() };
    series.part.path = folder.into();
    series.renamed(format!("{name}.dicom"))
}

/// Puts each patient's DICOM images in one group, which has a number in place of the header's id.
pub fn group_patients(pairs: &mut [Pair]) {
    let patient = |pair: &Pair| {
        let path = Some(pair.image.paths()[0]).filter(|path| pair.group.is_none() && dicom::is_dicom_file(path))?;
        guarded("", || Identity::read(path)).ok()?.patient
    };
    let patients: Vec<_> = pairs.par_iter().map(patient).collect();
    // Anonymising often gives all the same id.
    if HashSet::<_>::from_iter(patients.iter().flatten()).len() < 2 {
        return;
    }
    let mut numbers = HashMap::new();
    for (pair, patient) in pairs.iter_mut().zip(patients).filter(|(_, patient)| patient.is_some()) {
        let next = numbers.len() + 1;
        pair.group = Some(format!("patient {}", numbers.entry(patient).or_insert(next)));
    }
}
