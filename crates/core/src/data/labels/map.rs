//! The one rule that turns every mask's values into classes.

use crate::config::{MaskValue, Selector, Unlisted, selectors_to_toml, setting};
use serde::{Deserialize, Serialize};

/// The label of a pixel that counts in no loss and no score.
pub const IGNORE: u8 = 255;

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    pub values: Vec<Selector>,
}

/// Stored as the config's own keys spell it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct LabelMap {
    pub classes: Vec<Class>,
    pub ignore: Vec<Selector>,
    pub unlisted: Unlisted,
}

impl LabelMap {
    /// The value's class, or [`IGNORE`], or `None` if the map has no place for it.
    pub fn label(&self, value: &MaskValue) -> Option<u8> {
        if self.ignore.iter().any(|selector| selector.matches(value)) {
            return Some(IGNORE);
        }
        let listed = || self.selectors().find(|(_, selector)| selector.matches(value));
        let other = || self.selectors().find(|(_, selector)| **selector == Selector::Other);
        listed().or_else(other).map(|(label, _)| label).or_else(|| match self.unlisted {
            Unlisted::Stop => None,
            Unlisted::Ignore => Some(IGNORE),
            Unlisted::Nearest => self.nearest(value),
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.classes.iter().map(|class| class.name.clone()).collect()
    }

    pub(super) fn selectors(&self) -> impl Iterator<Item = (u8, &Selector)> {
        self.classes
            .iter()
            .zip(0..IGNORE)
            .flat_map(|(class, label)| class.values.iter().map(move |selector| (label, selector)))
    }

    fn nearest(&self, value: &MaskValue) -> Option<u8> {
        let all = self.selectors().chain(self.ignore.iter().map(|selector| (IGNORE, selector)));
        let distances = all.filter_map(|(label, selector)| match selector {
            Selector::One(listed) => Some((label, distance(value, listed)?)),
            _ => None,
        });
        distances.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(label, _)| label)
    }

    /// The config lines that state this map.
    pub fn settings(&self) -> [String; 4] {
        let Stored { labels, names, ignore, unlisted } = self.clone().into();
        let unlisted = format!("{unlisted:?}").to_lowercase();
        [
            setting("data.labels", labels),
            setting("data.names", names),
            setting("data.ignore", ignore),
            setting("data.unlisted", unlisted),
        ]
    }
}

/// As colours, a number being a grey.
pub fn distance(a: &MaskValue, b: &MaskValue) -> Option<f64> {
    let colour = |value: &MaskValue| match value {
        MaskValue::Colour(rgb) => Some(rgb.map(f64::from)),
        _ => value.number().map(|grey| [grey; 3]),
    };
    Some(colour(a)?.iter().zip(colour(b)?).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt())
}

#[derive(Serialize, Deserialize)]
struct Stored {
    labels: Vec<toml::Value>,
    names: Vec<String>,
    ignore: toml::Value,
    unlisted: Unlisted,
}

impl From<LabelMap> for Stored {
    fn from(map: LabelMap) -> Self {
        let (labels, names) =
            map.classes.into_iter().map(|class| (selectors_to_toml(&class.values), class.name)).unzip();
        Self { labels, names, ignore: selectors_to_toml(&map.ignore), unlisted: map.unlisted }
    }
}

impl TryFrom<Stored> for LabelMap {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let read = |value| {
            crate::config::selectors_from_toml(value).ok_or("a label map lists something that is not a mask value")
        };
        let classes =
            stored.labels.iter().zip(stored.names).map(|(values, name)| Ok(Class { name, values: read(values)? }));
        Ok(Self {
            classes: classes.collect::<Result<_, Self::Error>>()?,
            ignore: read(&stored.ignore)?,
            unlisted: stored.unlisted,
        })
    }
}
