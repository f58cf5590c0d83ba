//! Where a sample's image and mask are stored.

use super::annotations::geojson::Features;
use super::shapes::Drawing;
use crate::config::MaskValue;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Train,
    Val,
    Test,
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Val, Self::Test];

    pub fn name(self) -> &'static str {
        ["train", "val", "test"][self as usize]
    }

    /// Any of the usual spellings.
    pub fn from_word(word: &str) -> Option<Self> {
        match word.to_lowercase().as_str() {
            "train" | "training" | "tr" => Some(Self::Train),
            "val" | "valid" | "validation" | "validate" | "dev" | "eval" => Some(Self::Val),
            "test" | "testing" | "ts" | "holdout" => Some(Self::Test),
            _ => None,
        }
    }
}

impl Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where a TIFF keeps one channel of one picture.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Plane {
    /// Of the page's description.
    pub offset: u64,
    /// Its pixels follow that page's, after so many others.
    pub after: usize,
}

/// One picture within a file.
#[derive(Clone, Debug, Hash)]
pub enum Slice {
    Whole,
    /// `index` is set if the TIFF holds several pictures.
    Pages {
        index: Option<usize>,
        planes: Arc<[Plane]>,
    },
    Array {
        axes: &'static str,
        row: Option<usize>,
    },
    /// With the file that holds its values, if that is another.
    Volume(Option<Arc<Path>>),
    /// All of a TIFF's pages, as a volume.
    Stack,
    /// The DICOM files in the folder that `path` names.
    Series(Arc<[PathBuf]>),
}

#[derive(Clone, Debug, Hash)]
pub struct Part {
    pub path: Arc<Path>,
    /// An array inside a .npz or an HDF5 file.
    pub member: Option<Arc<str>>,
    pub slice: Slice,
}

impl Part {
    pub fn whole(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into().into(), member: None, slice: Slice::Whole }
    }

    /// `stem`, with the number of a stack's picture.
    pub fn numbered(&self, stem: &str) -> String {
        self.index().map_or_else(|| stem.into(), |index| format!("{stem}_{index:05}"))
    }

    pub fn index(&self) -> Option<usize> {
        match self.slice {
            Slice::Whole | Slice::Volume(_) | Slice::Stack | Slice::Series(_) => None,
            Slice::Pages { index, .. } => index,
            Slice::Array { row, .. } => row,
        }
    }

    pub fn is_volume(&self) -> bool {
        matches!(self.slice, Slice::Volume(_) | Slice::Stack | Slice::Series(_))
    }

    /// A TIFF's pages as one volume. Any other file stays as it is.
    pub fn stacked(self) -> Self {
        let is_tiff =
            self.path.extension().is_some_and(|own| ["tif", "tiff"].iter().any(|tiff| own.eq_ignore_ascii_case(tiff)));
        if is_tiff && !self.is_volume() { Self { slice: Slice::Stack, ..self } } else { self }
    }

    /// All that it is read from.
    pub fn paths(&self) -> Vec<&Path> {
        match &self.slice {
            Slice::Series(files) => files.iter().map(PathBuf::as_path).collect(),
            Slice::Volume(Some(values)) => vec![&self.path, values],
            _ => vec![&self.path],
        }
    }

    /// Without the index.
    pub fn container(&self) -> String {
        let member = self.member.as_ref().map(|member| format!(":{}", member.trim_end_matches(".npy")));
        format!("{}{}", self.path.display(), member.unwrap_or_default())
    }
}

impl Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.container())?;
        self.index().map_or(Ok(()), |index| write!(f, "[{index}]"))
    }
}

#[derive(Clone, Debug, Hash)]
pub enum MaskSource {
    Pixels(Part),
    LabelMe(PathBuf),
    GeoJson(Arc<Features>),
    /// With the name of each class.
    Yolo(PathBuf, Arc<[String]>),
    /// Already read from a file that describes many images.
    Drawn(Arc<Path>, Arc<Drawing>),
    /// A file for each object or class, with what its foreground stands for.
    Layers(Vec<(MaskValue, Part)>),
    /// All background, because there is no file.
    Empty,
}

impl MaskSource {
    /// The first of them.
    pub fn path(&self) -> Option<&Path> {
        self.paths().into_iter().next()
    }

    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Pixels(part) => part.paths(),
            Self::GeoJson(features) => vec![&features.path],
            Self::LabelMe(path) | Self::Yolo(path, _) => vec![path],
            Self::Drawn(path, _) => vec![path],
            Self::Layers(layers) => layers.iter().flat_map(|(_, part)| part.paths()).collect(),
            Self::Empty => vec![],
        }
    }
}

impl Display for MaskSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.path()) {
            (Self::Pixels(part), _) => part.fmt(f),
            (_, Some(path)) => path.display().fmt(f),
            (_, None) => f.write_str("(no label file)"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Pair {
    /// The image's path from the data folder, with its row or page.
    pub name: String,
    pub image: Part,
    /// Further channels of the image, each in a file or page of its own.
    pub more_channels: Vec<Part>,
    pub mask: MaskSource,
    /// The split that a folder, a list or a manifest gives it.
    pub split: Option<Split>,
    /// Samples of one group stay in one split.
    pub group: Option<String>,
}

impl Pair {
    pub fn new(name: String, image: Part, mask: MaskSource, split: Option<Split>) -> Self {
        Self { name, image, more_channels: vec![], mask, split, group: None }
    }

    /// Its name, without the place in a stack.
    pub fn file_name(&self) -> &str {
        self.image.index().and_then(|_| self.name.rsplit_once('[')).map_or(&self.name, |(name, _)| name)
    }

    pub fn image_parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.image).chain(&self.more_channels)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.image_parts().flat_map(Part::paths).chain(self.mask.paths())
    }

    pub fn stem(&self) -> String {
        stem(&self.image.path)
    }
}

/// `name` without its ending, of which `.nii.gz` is one.
pub fn without_extension(name: &str) -> &str {
    let without = |name| str::rsplit_once(name, '.').filter(|(_, ending)| !ending.contains('/'));
    match without(name) {
        Some((rest, ending)) if ending.eq_ignore_ascii_case("gz") => {
            without(rest).filter(|(_, inner)| inner.eq_ignore_ascii_case("nii")).map_or(rest, |(stem, _)| stem)
        }
        split => split.map_or(name, |(stem, _)| stem),
    }
}

pub fn stem(path: &Path) -> String {
    without_extension(&path.file_name().unwrap_or_default().to_string_lossy()).into()
}

/// The case and the channel of a stem such as `case_0001`, as nnU-Net names them.
pub fn channel_suffix(stem: &str) -> Option<(&str, u16)> {
    let (case, channel) = stem.rsplit_once('_').filter(|(_, channel)| channel.len() == 4)?;
    Some((case, channel.parse().ok()?))
}
