//! The kind of file that an image's mask is written as.

use crate::data::discover::walk::{Kind, extension, kind};
use crate::data::read::pair::{Part, Slice};
use crate::data::read::tiff::GeoTags;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum MaskFormat {
    Png,
    /// NIfTI, NRRD or MetaImage, by this ending.
    Volume(String),
    TiffStack,
    GeoTiff,
}

impl MaskFormat {
    /// The image's own, if that has a grid to keep.
    pub(crate) fn of(image: &Part) -> Self {
        let ending = extension(&image.path.to_string_lossy());
        match image.slice {
            Slice::Volume(_) => Self::Volume(ending),
            Slice::Series(_) => Self::Volume("nii.gz".into()),
            Slice::Stack => Self::TiffStack,
            _ if ending.starts_with("tif") && image.index().is_none() && GeoTags::of_file(&image.path).is_some() => {
                Self::GeoTiff
            }
            _ => Self::Png,
        }
    }

    pub fn ending(&self) -> &str {
        match self {
            Self::Png => "png",
            Self::Volume(ending) => ending,
            Self::TiffStack | Self::GeoTiff => "tif",
        }
    }

    /// Whether a mask may have this name.
    pub fn has_ending(name: &str) -> bool {
        kind(name) == Kind::Volume || matches!(&*extension(name), "png" | "tif")
    }
}
