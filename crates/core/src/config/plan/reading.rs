//! The `[data]` settings for images whose values need care, and for masks that aren't one file for each image.

use super::{Size, VolumeOptions};
use crate::config::read::{self, Reader};
use crate::config::setting;
use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use toml::Value;

/// A stored value that means "nothing was measured here". NaN stands for infinities too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct NoData(pub f32);

impl NoData {
    pub fn matches(self, value: f32) -> bool {
        if self.0.is_finite() { value == self.0 } else { !value.is_finite() }
    }

    fn from_toml(value: &Value) -> Option<Self> {
        let number = value.as_float().or(read::real(value)).map(|number| number as f32);
        number.or_else(|| value.as_str()?.parse().ok()).map(Self)
    }

    fn to_toml(self) -> Value {
        match self.0 {
            number if !number.is_finite() => "nan".into(),
            number if number.fract() == 0.0 && number.abs() < 1e9 => (number as i64).into(),
            number => format!("{number:e}").into(),
        }
    }

    /// The config line for these.
    pub fn setting(values: &[Self]) -> String {
        setting("data.no_data", Vec::from_iter(values.iter().map(|value| value.to_toml())))
    }
}

impl PartialEq for NoData {
    fn eq(&self, other: &Self) -> bool {
        self.matches(other.0)
    }
}

impl From<NoData> for String {
    fn from(value: NoData) -> Self {
        value.0.to_string()
    }
}

impl TryFrom<String> for NoData {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

/// How files become an image's values. A model carries this, so that use can't differ from training.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ImageOptions {
    /// Such pixels take the image's lowest real value.
    pub no_data: Vec<NoData>,
    /// What a file calls opacity is a channel like the others.
    pub keeps_alpha: bool,
    /// The folders, or the ends of the names, of the files that are one image's channels.
    pub channels: Vec<String>,
    /// Values are clipped to this range.
    pub window: Option<[f32; 2]>,
    /// Each channel of each image is brought to a mean of 0 and a deviation of 1.
    pub standardise: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<VolumeOptions>,
}

impl Hash for ImageOptions {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.settings().hash(state);
    }
}

impl ImageOptions {
    pub(super) fn read(reader: &mut Reader, patch: Option<Size>) -> Self {
        let window = |value: &Value| match read::each(value, read::real)?[..] {
            [low, high] if (low as f32) < (high as f32) => Some([low as f32, high as f32]),
            _ => None,
        };
        let channels = |value: &Value| read::each(value, read::text).filter(|names| names.len() > 1);
        Self {
            no_data: reader
                .get("data.no_data", "a number, \"nan\", or a list of them", |value| {
                    read::one_or_each(value, NoData::from_toml)
                })
                .unwrap_or_default(),
            keeps_alpha: reader.choice("data.alpha", &[("drop", false), ("channel", true)]).unwrap_or(false),
            channels: reader
                .get(
                    "data.channels",
                    "a list of two or more folders or ends of names, such as [\"t1\", \"t2\"]",
                    channels,
                )
                .unwrap_or_default(),
            window: reader.get("data.window", "[low, high], such as [-160, 240]", window),
            standardise: reader.flag("data.standardise").unwrap_or(false),
            volumes: VolumeOptions::read(reader, patch),
        }
    }

    /// The planes of one sample as the model sees it.
    pub fn depth(&self) -> usize {
        self.volumes.map_or(1, |volumes| volumes.patch[0])
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Whether files are decoded alike. What is then done to the values may differ.
    pub fn decodes_like(&self, other: &Self) -> bool {
        self.no_data == other.no_data
            && self.keeps_alpha == other.keeps_alpha
            && self.channels == other.channels
            && self.volumes.is_some() == other.volumes.is_some()
    }

    /// The config lines for what isn't the default.
    pub fn settings(&self) -> Vec<String> {
        let lines = [
            (!self.no_data.is_empty()).then(|| NoData::setting(&self.no_data)),
            self.keeps_alpha.then(|| setting("data.alpha", "channel")),
            (!self.channels.is_empty()).then(|| setting("data.channels", self.channels.clone())),
            self.window.map(|window| setting("data.window", window.to_vec())),
            self.standardise.then(|| setting("data.standardise", true)),
        ];
        lines.into_iter().flatten().chain(self.volumes.into_iter().flat_map(VolumeOptions::settings)).collect()
    }
}

/// What each of an image's mask files stands for.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MaskFiles {
    /// All are foreground.
    Objects,
    /// Each is the class that its folder or its name gives.
    Classes,
}

/// Whose header says where a mask lies, if the two disagree.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MaskGrid {
    Image,
    Own,
}

/// Which pixels a polygon covers.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Polygons {
    /// Those whose centres are inside it.
    Inside,
    /// Also those that its outline passes through.
    Outline,
}

#[derive(Clone, Copy, Debug, Default, Hash)]
#[non_exhaustive]
pub struct MaskOptions {
    pub files: Option<MaskFiles>,
    /// An image without a mask is all background.
    pub missing_is_background: bool,
    pub resize: bool,
    /// A mask's number minus its image's.
    pub offset: i64,
    /// By default, it depends on the format and on how thin the polygon is.
    pub polygons: Option<Polygons>,
    /// Run lengths in a table go along the rows, and not down the columns.
    pub runs_along_rows: bool,
    pub grid: Option<MaskGrid>,
}

impl MaskOptions {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let offset = |value: &Value| value.as_integer().filter(|offset| offset.abs() <= 1_000_000);
        Self {
            files: reader
                .choice("data.mask_files", &[("objects", MaskFiles::Objects), ("classes", MaskFiles::Classes)]),
            missing_is_background: reader
                .choice("data.missing_masks", &[("stop", false), ("background", true)])
                .unwrap_or(false),
            resize: reader.flag("data.resize_masks").unwrap_or(false),
            offset: reader.get("data.mask_offset", "a whole number, such as 1 or -1", offset).unwrap_or(0),
            polygons: reader.choice("data.polygons", &[("inside", Polygons::Inside), ("outline", Polygons::Outline)]),
            runs_along_rows: reader.choice("data.runs", &[("columns", false), ("rows", true)]).unwrap_or(false),
            grid: reader.choice("data.mask_grid", &[("image", MaskGrid::Image), ("own", MaskGrid::Own)]),
        }
    }
}
