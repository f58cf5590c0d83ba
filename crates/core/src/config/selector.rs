//! What a mask can hold, and how a config names it.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt::{self, Display};

/// A number in a mask, in thousandths, so that soft edges can be counted and compared exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Level(i64);

impl Level {
    pub const fn whole(number: i64) -> Self {
        Self(number.saturating_mul(1000))
    }

    pub fn exact(number: f64) -> Self {
        Self((number * 1000.0).round() as i64)
    }

    /// Above 1, a fraction keeps only the side of one half that it lies on. That bounds a soft mask's values.
    pub fn stored(number: f64) -> Self {
        let level = Self::exact(number);
        match level.0.rem_euclid(1000) {
            fraction if fraction == 0 || level.0.unsigned_abs() < 1000 => level,
            fraction => Self(level.0.saturating_sub(fraction).saturating_add(if fraction <= 500 { 250 } else { 750 })),
        }
    }

    pub fn get(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn as_whole(self) -> Option<i64> {
        (self.0 % 1000 == 0).then_some(self.0 / 1000)
    }
}

/// Between the names of overlapping categories.
const JOINT: &str = "\u{1f}";

/// What a pixel of a mask holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MaskValue {
    Number(Level),
    /// Never a grey: those are numbers.
    Colour([u8; 3]),
    /// An annotation's category.
    Name(Box<str>),
}

impl MaskValue {
    pub const fn whole(number: i64) -> Self {
        Self::Number(Level::whole(number))
    }

    pub fn colour(rgb @ [red, green, blue]: [u8; 3]) -> Self {
        if red == green && green == blue { Self::whole(red.into()) } else { Self::Colour(rgb) }
    }

    /// What a pixel holds if all of these categories claim it.
    pub(crate) fn joined(values: &[Self]) -> Self {
        match values {
            [] => Self::whole(0),
            [one] => one.clone(),
            _ => {
                let names = BTreeSet::from_iter(values.iter().map(Self::to_string));
                Self::Name(Vec::from_iter(names).join(JOINT).into())
            }
        }
    }

    /// The reverse of [`Self::joined`].
    pub(crate) fn parts(&self) -> Vec<Self> {
        match self {
            Self::Name(names) => names.split(JOINT).map(|name| Self::Name(name.into())).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn number(&self) -> Option<f64> {
        if let Self::Number(level) = self { Some(level.get()) } else { None }
    }

    pub fn as_whole(&self) -> Option<i64> {
        if let Self::Number(level) = self { level.as_whole() } else { None }
    }
}

impl Display for MaskValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(level) => write!(f, "{}", level.get()),
            Self::Colour([red, green, blue]) => write!(f, "#{red:02x}{green:02x}{blue:02x}"),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// Some of a mask's values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Selector {
    One(MaskValue),
    /// Both ends included.
    Range(Option<Level>, Option<Level>),
    /// Whatever nothing else selects.
    Other,
}

/// Marks a category whose name would read as something else, such as `other`.
const CATEGORY: &str = "name:";

impl Selector {
    pub const fn whole(number: i64) -> Self {
        Self::One(MaskValue::whole(number))
    }

    /// [`Self::Other`] matches nothing here, because it depends on the whole map.
    pub fn matches(&self, value: &MaskValue) -> bool {
        match (self, value) {
            (Self::One(one), _) => one == value,
            (Self::Range(low, high), MaskValue::Number(level)) => {
                low.is_none_or(|low| low <= *level) && high.is_none_or(|high| *level <= high)
            }
            _ => false,
        }
    }

    pub fn from_toml(value: &toml::Value) -> Option<Self> {
        match value {
            toml::Value::Integer(number) => Some(Self::whole(*number)),
            toml::Value::Float(number) if number.is_finite() => {
                Some(Self::One(MaskValue::Number(Level::stored(*number))))
            }
            toml::Value::String(text) => Self::parse(text),
            _ => None,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.trim().parse().ok().filter(|number: &f64| number.is_finite()).map(Level::exact);
        let end = |text: &str| if text.is_empty() { Some(None) } else { number(text).map(Some) };
        Some(if let Some(name) = text.strip_prefix(CATEGORY) {
            Self::One(MaskValue::Name(name.into()))
        } else if let Some(hex) = text.strip_prefix('#') {
            let [_, rgb @ ..] = u32::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 6)?.to_be_bytes();
            Self::One(MaskValue::colour(rgb))
        } else if let Some((low, high)) = text.split_once("..") {
            Self::Range(end(low)?, end(high)?)
        } else if text == "other" {
            Self::Other
        } else {
            Self::One(number(text).map_or_else(|| MaskValue::Name(text.into()), MaskValue::Number))
        })
    }

    pub fn to_toml(&self) -> toml::Value {
        match self {
            Self::One(MaskValue::Number(level)) => level.as_whole().map_or(level.get().into(), Into::into),
            Self::One(MaskValue::Name(name)) if Self::parse(name).as_ref() != Some(self) => {
                format!("{CATEGORY}{name}").into()
            }
            _ => self.to_string().into(),
        }
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |level: &Option<Level>| level.map_or_else(String::new, |level| level.get().to_string());
        match self {
            Self::One(value) => value.fmt(f),
            Self::Range(low, high) => write!(f, "{}..{}", end(low), end(high)),
            Self::Other => f.write_str("other"),
        }
    }
}

/// One selector alone, or a list.
pub fn selectors_to_toml(selectors: &[Selector]) -> toml::Value {
    match selectors {
        [one] => one.to_toml(),
        _ => selectors.iter().map(Selector::to_toml).collect::<Vec<_>>().into(),
    }
}
