//! Typed values out of a [`Draft`]. A bad one is reported and read as absent, so that one pass finds them all.

use super::{Draft, Selector};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::nearest;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::path::{Path, PathBuf};
use toml::Value;

pub struct Reader<'a> {
    pub draft: &'a Draft,
    pub problems: Diagnostics,
    /// What each key that was asked for may hold, in JSON Schema.
    pub shapes: BTreeMap<String, Json>,
}

pub fn whole(value: &Value, range: &RangeInclusive<usize>) -> Option<usize> {
    usize::try_from(value.as_integer()?).ok().filter(|number| range.contains(number))
}

pub fn real(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_integer().map(|number| number as f64)).filter(|number| number.is_finite())
}

pub fn each<T>(value: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    value.as_array()?.iter().map(read).collect()
}

pub fn one_or_each<T>(value: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    if value.is_array() { each(value, read) } else { read(value).map(|one| vec![one]) }
}

/// Text, or a name such as `2017` that was left unquoted.
pub fn text(value: &Value) -> Option<String> {
    let text = value.as_str().map(Into::into).or(value.as_integer().map(|number| number.to_string()));
    text.filter(|text: &String| !text.is_empty())
}

/// One selector alone, or a list.
pub fn selectors(value: &Value) -> Option<Vec<Selector>> {
    one_or_each(value, Selector::from_toml)
}

impl<'a> Reader<'a> {
    pub fn new(draft: &'a Draft) -> Self {
        Self { draft, problems: draft.problems.clone(), shapes: BTreeMap::new() }
    }

    /// `expected` completes "must be".
    pub fn get<T>(&mut self, key: &str, expected: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        self.shapes.entry(key.into()).or_default()["description"] = format!("It must be {expected}.").into();
        let entry = self.draft.entries.get(key)?;
        let result = read(&entry.value);
        if result.is_none() {
            let (found, help) = match &entry.value {
                Value::String(text) if text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok() => {
                    ("this is text", "remove the quotes".into())
                }
                _ => ("not allowed", format!("make it {expected}")),
            };
            let error = Diagnostic::error(Code::BadValue, format!("`{key}` must be {expected}"));
            self.problems.push(error.mark(&entry.origin, found).help(help));
        }
        result
    }

    pub fn whole(&mut self, key: &str, range: RangeInclusive<usize>) -> Option<usize> {
        self.shapes.insert(key.into(), json!({ "type": "integer", "minimum": range.start(), "maximum": range.end() }));
        self.get(key, &format!("a whole number from {} to {}", range.start(), range.end()), |value| {
            whole(value, &range)
        })
    }

    pub fn real(&mut self, key: &str, range: impl RangeBounds<f64>) -> Option<f64> {
        let low = match range.start_bound() {
            Bound::Included(low) => format!(" of at least {low}"),
            Bound::Excluded(low) => format!(" above {low}"),
            Bound::Unbounded => String::new(),
        };
        let high = match range.end_bound() {
            Bound::Included(high) => format!(" and at most {high}"),
            Bound::Excluded(high) => format!(" and below {high}"),
            Bound::Unbounded => String::new(),
        };
        let shape = self.shapes.entry(key.into()).insert_entry(json!({ "type": "number" })).into_mut();
        for (bound, [included, excluded]) in [
            (range.start_bound(), ["minimum", "exclusiveMinimum"]),
            (range.end_bound(), ["maximum", "exclusiveMaximum"]),
        ] {
            match bound {
                Bound::Included(&number) => shape[included] = number.into(),
                Bound::Excluded(&number) => shape[excluded] = number.into(),
                Bound::Unbounded => {}
            }
        }
        self.get(key, &format!("a finite number{low}{high}"), |value| {
            real(value).filter(|number| range.contains(number))
        })
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.shapes.insert(key.into(), json!({ "type": "boolean" }));
        self.get(key, "true or false", Value::as_bool)
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.shapes.insert(key.into(), json!({ "type": ["string", "integer"] }));
        self.get(key, "text in quotes", text)
    }

    pub fn choice<T: Copy>(&mut self, key: &str, options: &[(&str, T)]) -> Option<T> {
        let names = || options.iter().map(|(name, _)| *name);
        let expected = format!("one of {}", names().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", "));
        self.shapes.insert(key.into(), json!({ "enum": Vec::from_iter(names()) }));
        let written = self.draft.entries.get(key).and_then(|entry| entry.value.as_str()).unwrap_or("");
        let chosen =
            self.get(key, &expected, |_| options.iter().find(|(name, _)| *name == written).map(|option| option.1));
        if let (None, Some(name), Some(error)) =
            (chosen, nearest(written, names()).filter(|_| !written.is_empty()), self.problems.0.last_mut())
        {
            error.help[0].text = format!("did you mean \"{name}\"?");
        }
        chosen
    }

    /// Beside the config if it is there, else in the working folder.
    pub fn path(&mut self, key: &str) -> Option<PathBuf> {
        let written = self.text(key)?;
        let home = written.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest)));
        let path = home.unwrap_or_else(|| written.into());
        let beside = self.draft.entries[key].folder.as_deref().map(|folder| folder.join(&path));
        Some(beside.filter(|beside| beside.exists()).unwrap_or(path))
    }

    /// Under `root` if it is there, else as for [`Self::path`].
    pub fn path_under(&mut self, root: &Path, key: &str) -> Option<PathBuf> {
        let elsewhere = self.path(key)?;
        let under = root.join(self.text(key)?);
        Some(if under.exists() || !elsewhere.exists() { under } else { elsewhere })
    }
}
