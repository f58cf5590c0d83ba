//! The files of labelling tools become [`Drawing`]s.

pub mod coco;
pub mod cvat;
pub mod geojson;
pub mod labelme;
pub mod run_lengths;
pub mod via;
pub mod yolo;

use super::Fault;
use super::shapes::Drawing;
use crate::config::MaskValue;
use crate::{files, limits};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use std::path::Path;
use std::sync::LazyLock;

/// A file that describes many images.
#[derive(Default)]
pub struct Described {
    /// Each image's name as it is written there, with its shapes.
    pub images: Vec<(String, Drawing)>,
    /// In their own order. Empty if the file doesn't list them.
    pub categories: Vec<String>,
}

/// What annotation tools call the background.
pub fn is_background(name: &str) -> bool {
    name.trim_matches('_').eq_ignore_ascii_case("background")
}

pub fn category(name: &str) -> MaskValue {
    if is_background(name) { MaskValue::whole(0) } else { MaskValue::Name(name.into()) }
}

/// Python writes NaN and Infinity, which JSON lacks. They are read as `null`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Fault> {
    static TEXT_OR_NAN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#).expect("the pattern is valid"));
    let mut text = files::read_text(path, limits::JSON_BYTES)?;
    if text.contains("NaN") || text.contains("Infinity") {
        text = TEXT_OR_NAN
            .replace_all(&text, |found: &Captures| found.get(1).map_or("null", |text| text.as_str()).to_owned())
            .into();
    }
    serde_json::from_str(&text).map_err(|error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or("");
        let near = &line
            [line.floor_char_boundary(error.column().saturating_sub(24))..line.ceil_char_boundary(error.column() + 8)];
        let kind = if error.is_data() { "it isn't what the format expects" } else { "it isn't valid JSON" };
        Fault::unreadable(format!("{kind}: {error}, near `{}`", near.trim()))
    })
}
