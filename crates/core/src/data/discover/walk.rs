//! Lists a data folder.

use super::predicted::AREAS;
use super::roles;
pub use crate::data::read::pair::without_extension;
use crate::data::read::pair::{Part, Slice, Split};
use crate::data::read::volume::Header;
use crate::data::read::{self, hdf5, npy};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::{files, limits, output};
use std::collections::HashMap;

use std::path::{Path, PathBuf};
use unicode_normalization::UnicodeNormalization;
use walkdir::{DirEntry, WalkDir};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Picture,
    Array,
    Json,
    Text,
    Table,
    Yaml,
    Xml,
    Matlab,
    GeoJson,
    /// NIfTI, NRRD, MetaImage or a DICOM series.
    Volume,
    /// Until its header has told which kind it is.
    Dicom,
    /// An RTSTRUCT or a SEG.
    DicomLabels,
    Other,
}

/// A file, or an array inside a .npz or an HDF5 file.
#[derive(Clone, Debug)]
pub struct Entry {
    pub part: Part,
    /// The path from the data folder, with `/`.
    pub name: String,
    pub kind: Kind,
    /// Its stem without a channel's tag.
    alias: Option<String>,
}

pub fn name_under(root: &Path, path: &Path) -> String {
    let name = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
    if cfg!(windows) { name.replace('\\', "/") } else { name.into_owned() }
}

/// An accent can be stored in its letter or after it, and macOS does the second.
pub fn composed(name: &str) -> String {
    if name.is_ascii() { name.into() } else { name.nfc().collect() }
}

pub fn file_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

pub fn extension(name: &str) -> String {
    name[without_extension(name).len()..].trim_start_matches('.').to_lowercase()
}

pub fn kind(name: &str) -> Kind {
    match extension(name).as_str() {
        "png" | "jpg" | "jpeg" | "jpe" | "jfif" | "tif" | "tiff" | "bmp" | "gif" | "webp" => Kind::Picture,
        // Pictures that can't be read count, so that they are reported and not passed over.
        "heic" | "avif" | "jp2" | "ppm" | "pgm" | "pbm" => Kind::Picture,
        "npy" | "npz" | "h5" | "hdf5" | "hdf" => Kind::Array,
        "xml" => Kind::Xml,
        "mat" => Kind::Matlab,
        "json" => Kind::Json,
        "txt" => Kind::Text,
        "csv" | "tsv" => Kind::Table,
        "yaml" | "yml" => Kind::Yaml,
        "geojson" => Kind::GeoJson,
        "nii" | "nii.gz" | "nrrd" | "nhdr" | "mha" | "mhd" => Kind::Volume,
        "dcm" | "dicom" => Kind::Dicom,
        _ => Kind::Other,
    }
}

impl Entry {
    pub fn new(root: &Path, path: PathBuf) -> Self {
        let name = name_under(root, &path);
        let values = || read::guarded("", || Header::read(&path)).ok()?.data_file(&path);
        let slice = match kind(&name) {
            Kind::Volume if matches!(&*extension(&name), "nhdr" | "mhd") => Slice::Volume(values().map(Into::into)),
            Kind::Volume => Slice::Volume(None),
            _ => Slice::Whole,
        };
        Self { kind: kind(&name), name, part: Part { slice, ..Part::whole(path) }, alias: None }
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn known_as(self, stem: String) -> Self {
        Self { alias: Some(stem), ..self }
    }

    pub fn renamed(&self, name: String) -> Self {
        Self { name, ..self.clone() }
    }

    /// A .npz or an HDF5 file stands for the arrays in it, as if it were a folder.
    pub fn unfolded(self) -> Vec<Self> {
        let with = |member: &str| Part { member: Some(member.into()), ..self.part.clone() };
        let members = match &*extension(&self.name) {
            "npz" => npy::members(self.path()).ok().map(|mut members| {
                if members.len() > 1 {
                    members.retain(|member| !npy::is_side_table(&with(member)));
                }
                members
            }),
            _ if hdf5::is_hdf5(self.path()) => read::guarded("", || hdf5::members(self.path())).ok(),
            _ => None,
        };
        let Some(members) = members else { return vec![self] };
        // Keras saves a model as HDF5.
        if members.iter().any(|member| member.contains("/kernel") || member.contains("/vars/")) {
            return vec![Self { kind: Kind::Other, ..self }];
        }
        let name = |member| if members.len() == 1 { self.name.clone() } else { format!("{}/{member}", self.name) };
        members.iter().map(|member| Self { name: name(member), part: with(member), ..self.clone() }).collect()
    }

    pub fn path(&self) -> &Path {
        &self.part.path
    }

    pub fn file_name(&self) -> &str {
        file_name(&self.name)
    }

    pub fn stem(&self) -> &str {
        self.alias.as_deref().unwrap_or_else(|| without_extension(self.file_name()))
    }

    /// From the data folder.
    pub fn folder(&self) -> &str {
        self.name.rsplit_once('/').map_or(".", |(folder, _)| folder)
    }

    pub fn folders(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.name[..self.name.len() - self.file_name().len()].split_terminator('/')
    }

    pub fn has_pixels(&self) -> bool {
        matches!(self.kind, Kind::Picture | Kind::Array | Kind::Volume)
    }

    /// From its folders or, for an array, from its own name.
    pub fn split(&self) -> Option<Split> {
        let own = Some(self.stem()).filter(|_| self.kind == Kind::Array);
        let outside = self.name.starts_with(['/', '.']);
        // The folders above a place outside the data folder say nothing about the data.
        self.folders().rev().take(if outside { 2 } else { usize::MAX }).chain(own).find_map(roles::split)
    }

    pub fn is_dicom(&self) -> bool {
        self.kind == Kind::Dicom || (self.kind == Kind::Other && read::dicom::is_dicom_file(self.path()))
    }
}

/// In the header of a contact sheet.
pub const SHEET_MARK: &str = "Surefoot's contact sheet";

fn is_record(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(output::RECORDS.as_bytes())
}

/// What operating systems and tools leave behind, Surefoot included.
fn is_litter(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    let is_run = || entry.file_type().is_dir() && entry.path().join("splits/digests.txt").exists();
    let is_predicted = || name == "predictions" && entry.path().join(AREAS).exists();
    let is_sheet = || name.contains("sheet") && files::starts_with_mark(entry.path(), SHEET_MARK);
    name.starts_with(['.', '$'])
        || ["thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir"].contains(&name.as_str())
        || name.ends_with("_superpixels.png")
        || is_run()
        || is_predicted()
        || is_sheet()
}

#[derive(Default)]
pub struct Listing {
    /// Sorted by name, so that nothing depends on the file system's order.
    pub entries: Vec<Entry>,
    pub litter: Vec<PathBuf>,
}

/// Lists `place`, naming what it finds from `root`.
pub fn list(root: &Path, place: &Path) -> Result<Listing> {
    /// Links can lead to one folder by very many ways. Splits that share a folder need three.
    const MOST_VISITS: usize = 4;
    let mut listing = Listing::default();
    let mut visits = HashMap::new();
    let mut walk =
        WalkDir::new(place).follow_links(true).max_depth(limits::FOLDER_DEPTH).sort_by_file_name().into_iter();
    while let Some(entry) = walk.next() {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_record(&entry) => {}
            Ok(entry) if entry.depth() > 0 && is_litter(&entry) => {
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                listing.litter.push(entry.into_path());
            }
            Ok(entry) if entry.file_type().is_dir() => {
                let visits = visits.entry(entry.path().canonicalize().ok()).or_insert(0);
                *visits += 1;
                if *visits > MOST_VISITS {
                    walk.skip_current_dir();
                }
            }
            Ok(entry) => listing.entries.extend(Entry::new(root, entry.into_path()).unfolded()),
            Err(error) => match error.path() {
                _ if error.loop_ancestor().is_some() => {}
                // A dangling link. If it should be a picture, reading it will say so.
                Some(path) if path.is_symlink() => listing.entries.push(Entry::new(root, path.into())),
                _ => {
                    let error = Diagnostic::error(Code::Unreadable, format!("can't list a folder: {error}"));
                    return Err(error
                        .help("allow reading it, or name the other folders in `data.images` and `data.masks`")
                        .into());
                }
            },
        }
        if listing.entries.len() + listing.litter.len() > limits::FILES {
            let error =
                Diagnostic::error(Code::Unsupported, format!("the folder has more than {} files", limits::FILES));
            return Err(error.file(place.display()).help("point `data.root` at the data set's own folder").into());
        }
    }
    Ok(listing)
}
