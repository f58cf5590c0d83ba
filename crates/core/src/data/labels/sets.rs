//! Overlapping labels. A pixel's byte is the place of its classes in a table, so that it is cached and warped like any label.

use super::{IGNORE, LabelMap};
use crate::config::MaskValue;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic, Result};
use std::collections::BTreeSet;

/// Sorted, so the first is the background's, which is empty.
#[derive(Clone, Debug, Hash)]
pub struct LabelSets {
    sets: Vec<BTreeSet<u8>>,
    labels: u8,
}

impl LabelMap {
    /// Every class but the background that lists the value, or one of its categories. `None` if it is ignored.
    pub(crate) fn classes_of(&self, value: &MaskValue) -> Option<BTreeSet<u8>> {
        let mut all = BTreeSet::new();
        for part in value.parts() {
            all.insert(self.label(&part).filter(|&label| label != IGNORE)?);
            all.extend(self.selectors().filter(|(_, selector)| selector.matches(&part)).map(|(class, _)| class));
        }
        all.remove(&0);
        Some(all)
    }

    /// A folder's name for each class but the background.
    pub fn folders(&self) -> Vec<String> {
        let safe =
            |name: &str| String::from_iter(name.chars().take(60).map(|c| if c.is_alphanumeric() { c } else { '_' }));
        let names = Vec::from_iter(self.classes[1..].iter().map(|class| safe(&class.name)));
        let are_distinct = BTreeSet::from_iter(names.iter().map(|name| name.to_lowercase())).len() == names.len();
        (1..).zip(names).map(|(id, name)| if are_distinct { name } else { format!("{id}_{name}") }).collect()
    }
}

impl LabelSets {
    pub fn new(samples: &[Sample], map: &LabelMap) -> Result<Self> {
        let masks = samples.iter().map(|sample| &sample.facts.mask);
        let values = masks.flat_map(|mask| mask.tallies.iter().map(|tally| &tally.value).chain(&mask.joined));
        let sets = BTreeSet::from_iter(values).into_iter().filter_map(|value| map.classes_of(value));
        let sets = Vec::from_iter(BTreeSet::from_iter(sets.chain([BTreeSet::new()])));
        if sets.len() > usize::from(IGNORE) {
            let message = format!("the labels overlap in {} combinations, and the limit is {IGNORE}", sets.len());
            let error = Diagnostic::error(Code::Unsupported, message).note("a pixel's labels are kept in one byte");
            return Err(error
                .help("train on fewer labels at a time: list the others with the background in `data.labels`")
                .into());
        }
        Ok(Self { sets, labels: map.classes.len() as u8 - 1 })
    }

    pub fn byte(&self, map: &LabelMap, value: &MaskValue) -> Option<u8> {
        map.classes_of(value).map_or(Some(IGNORE), |set| Some(self.sets.binary_search(&set).ok()? as u8))
    }

    /// One image's bytes as a plane of 0 and 1 for each label.
    pub fn planes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut planes = Vec::with_capacity(usize::from(self.labels) * bytes.len());
        for label in 1..=self.labels {
            let table: [u8; 256] =
                std::array::from_fn(|byte| self.sets.get(byte).map_or(IGNORE, |set| set.contains(&label).into()));
            planes.extend(bytes.iter().map(|&byte| table[usize::from(byte)]));
        }
        planes
    }
}

/// One class a pixel, to be looked at. Of overlapping labels, the last lies on top.
pub fn flattened(planes: &[u8], pixels: usize) -> Vec<u8> {
    let mut labels = planes[..pixels].to_vec();
    for (plane, class) in planes.chunks_exact(pixels).zip(1..).skip(1) {
        for (label, _) in labels.iter_mut().zip(plane).filter(|(_, own)| **own == 1) {
            *label = class;
        }
    }
    labels
}
