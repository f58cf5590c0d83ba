//! Every value that the masks hold, and what their shapes suggest.

use crate::config::MaskValue;
use crate::data::read::mask::{Extent, Tally};
use crate::data::read::survey::{MaskFacts, Sample};
use crate::words::list;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub extent: Extent,
    /// Whether it fills an area in any mask.
    pub solid: bool,
}

pub struct Census<'a> {
    pub samples: &'a [Sample],
    pub values: BTreeMap<&'a MaskValue, Total>,
    pub pixels: u64,
}

/// Two-class masks whose edges were blurred by resizing or by JPEG.
pub struct SoftEdges {
    pub threshold: f64,
    pub blurred_pixels: u64,
}

impl<'a> Census<'a> {
    pub fn new(samples: &'a [Sample]) -> Self {
        let mut values = BTreeMap::<_, Total>::new();
        for Tally { value, extent, .. } in samples.iter().flat_map(|sample| &sample.facts.mask.tallies) {
            let total = values.entry(value).or_default();
            total.extent += *extent;
            total.solid |= extent.is_solid();
        }
        Self { samples, pixels: samples.iter().map(|sample| sample.facts.mask.size.pixels() as u64).sum(), values }
    }

    pub fn masks(&self) -> impl Iterator<Item = &'a MaskFacts> + Clone + use<'a> {
        self.samples.iter().map(|sample| &sample.facts.mask)
    }

    /// Each mask that holds a wanted value, with those values.
    pub fn holders(&self, wanted: impl Fn(&MaskValue) -> bool) -> Vec<(String, String)> {
        let finding = |sample: &Sample| {
            let mut held =
                sample.facts.mask.tallies.iter().map(|tally| &tally.value).filter(|value| wanted(value)).peekable();
            held.peek().is_some().then(|| (sample.pair.mask.to_string(), format!("holds {}", list(held))))
        };
        self.samples.iter().filter_map(finding).collect()
    }

    pub fn is_lossy(&self) -> bool {
        self.masks().any(|mask| mask.lossy)
    }

    pub fn soft_edges(&self) -> Option<SoftEdges> {
        let levels: Vec<_> =
            self.values.iter().map(|(value, total)| Some((value.number()?, *total))).collect::<Option<_>>()?;
        let lowest = levels.first()?.0;
        let highest = levels.last()?.0;
        // Cubic resizing overshoots both ends.
        let top = [1.0, 255.0, 65535.0].into_iter().find(|top| (0.85 * top..=1.3 * top).contains(&highest))?;
        let between: Vec<_> = levels.iter().filter(|(level, _)| *level != 0.0 && *level != top).collect();
        let in_middle = |level: f64| (0.15 * top..0.85 * top).contains(&level);
        let mut middle = Extent::default();
        for (_, total) in between.iter().filter(|(level, _)| in_middle(*level)) {
            middle += total.extent;
        }

        let is_lossy = self.is_lossy();
        // JPEG shifts whole blocks by a level or two, and it does so at both ends. Class numbers lie at one end.
        let noisy = is_lossy || between.iter().filter(|(level, _)| *level >= 0.85 * top).count() >= 3;
        let has_third_class = between.iter().any(|(level, total)| total.solid && (in_middle(*level) || !noisy));
        // A soft edge has something brighter on one side. A thin object of its own grey has only background.
        let is_edge = 5 * middle.above >= middle.outline() && (middle.pixels > 0 || noisy);
        let is_dim = |mask: &MaskFacts| {
            mask.tallies.last().is_some_and(|tally| tally.value == MaskValue::whole(1) && tally.extent.is_solid())
        };
        let other_convention = top > 1.0 && self.masks().any(|mask| !mask.lossy && is_dim(mask));
        let is_soft = between.len() >= if is_lossy { 1 } else { 3 } && (-0.3 * top..=0.15 * top).contains(&lowest);
        let has_third_class = has_third_class || self.masks().any(|mask| mask.lossy && has_grey_peak(mask));
        (is_soft && is_edge && !has_third_class && !other_convention).then(|| SoftEdges {
            threshold: top / 2.0,
            blurred_pixels: between.iter().map(|(_, total)| total.extent.pixels).sum(),
        })
    }

    /// Whether the numbers look like one for each object: many to a mask, each a small, compact blob.
    pub fn numbers_objects(&self) -> bool {
        const MANY: usize = 16;
        let is_blob = |mask: &MaskFacts, extent: Extent| {
            let outline = extent.outline() + extent.border;
            10 * extent.pixels < mask.size.pixels() as u64 && outline * outline < 50 * extent.pixels
        };
        let blobs = |mask: &MaskFacts| {
            let objects =
                mask.tallies[1..].iter().filter(|tally| tally.value.as_whole().is_some() && tally.extent.pixels > 4);
            objects.filter(|tally| is_blob(mask, tally.extent)).count()
        };
        let is_crowd = |mask: &MaskFacts| mask.tallies.len() > MANY && 10 * blobs(mask) >= 8 * (mask.tallies.len() - 1);
        // The slices of a volume each show only a few of its objects.
        let has_gaps = self.values.keys().last().and_then(|last| last.as_whole()) != Some(self.values.len() as i64 - 1);
        let objects: usize = self.masks().map(|mask| mask.tallies.len() - 1).sum();
        let is_sliced_crowd =
            has_gaps && self.values.len() > 2 * MANY && 10 * self.masks().map(blobs).sum::<usize>() >= 7 * objects;
        self.values.contains_key(&MaskValue::whole(0)) && (is_sliced_crowd || self.masks().any(is_crowd))
    }

    /// Of `values`, those that are more than noise or a blend of their neighbours.
    pub fn major(&self, values: &[&'a MaskValue]) -> Vec<&'a MaskValue> {
        let reach = if self.is_lossy() { 100.0 } else { 0.0 };
        let mut candidates = values.to_vec();
        // A thin class counts if it is common, and doesn't lie between others as a blended edge does.
        let is_thin_class =
            |Extent { pixels, below, above, .. }| 200 * pixels >= self.pixels && 4 * below.min(above) < below + above;
        candidates.retain(|value| self.values[value].solid || is_thin_class(self.values[value].extent));
        candidates.sort_by_key(|value| std::cmp::Reverse(self.values[value].extent.pixels));
        let mut major: Vec<&MaskValue> = Vec::new();
        for value in candidates.into_iter().take(1024) {
            if major.iter().all(|other| super::map::distance(value, other).is_none_or(|distance| distance > reach)) {
                major.push(value);
            }
        }
        major.sort();
        major
    }
}

/// In a JPEG a small grey object has no even area, but its values crowd together, while an edge's spread evenly.
fn has_grey_peak(mask: &MaskFacts) -> bool {
    let within = |levels: std::ops::Range<i64>| -> u64 {
        mask.tallies
            .iter()
            .filter(|tally| tally.value.as_whole().is_some_and(|level| levels.contains(&level)))
            .map(|tally| tally.extent.pixels)
            .sum()
    };
    let between = within(38..218);
    between >= 16 && (60..=150).step_by(10).any(|low| 10 * within(low..low + 50) > 7 * between)
}
