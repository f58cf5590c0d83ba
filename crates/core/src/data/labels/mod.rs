//! One decision for the whole data set: what each stored value means. Where that would be a guess, a question.

pub mod colours;

mod census;
mod lineage;
mod map;
mod questions;
mod sets;
mod style;

pub use census::Census;
pub use map::{Class, IGNORE, LabelMap};
pub use sets::{LabelSets, flattened};
pub(crate) use style::MARK;
pub use style::MaskStyle;

use crate::config::{Head, Level, MaskValue, Plan, Selector, StatedLabels};
use crate::data::discover::Convention;
use crate::data::read::mask::Encoding;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use crate::limits;
use crate::words::percent;
use census::SoftEdges;

/// A diagnostic is large, and most calls return none.
type Answer<T> = Result<T, Box<Diagnostic>>;

/// Each class's values, and its name if the data gives one.
type Classes = Vec<(Option<String>, Vec<Selector>)>;

struct Reader<'a> {
    plan: &'a Plan,
    convention: &'a Convention,
    census: &'a Census<'a>,
    ignore: Vec<Selector>,
    /// The values that aren't ignored, in order.
    kept: Vec<&'a MaskValue>,
}

/// A map that has a place for every stored value, and the head that fits it.
pub fn decide(
    plan: &Plan,
    convention: &Convention,
    census: &Census,
    diagnostics: &mut Diagnostics,
) -> Option<(LabelMap, Head)> {
    let soft = census.soft_edges();
    // A 0/255 mask in a layout where 255 means "ignore" is still a 0/255 mask.
    let is_black_and_white = soft.is_some() || is_exactly(&Vec::from_iter(census.values.keys().copied()), &[0, 255]);
    let no_convention = Convention::default();
    let convention = if is_black_and_white { &no_convention } else { convention };
    let is_stated = |selector: &Selector| matches!(&plan.data.labels, Some(StatedLabels::Map(map)) if map.iter().flatten().any(|listed| listed == selector));
    let ignore = plan
        .data
        .ignore
        .clone()
        .unwrap_or_else(|| convention.ignore.iter().filter(|selector| !is_stated(selector)).cloned().collect());
    let kept =
        census.values.keys().copied().filter(|value| !ignore.iter().any(|selector| selector.matches(value))).collect();
    let reader = Reader { plan, convention, census, ignore, kept };
    match reader.read(soft, diagnostics) {
        Ok(decision) => Some(decision),
        Err(question) => {
            diagnostics.push(*question);
            None
        }
    }
}

fn is_exactly(values: &[&MaskValue], numbers: &[i64]) -> bool {
    values.iter().map(|value| value.as_whole()).eq(numbers.iter().copied().map(Some))
}

fn counts_from_zero(values: &[&MaskValue]) -> bool {
    values.iter().zip(0..).all(|(value, number)| value.as_whole() == Some(number))
}

fn unnamed(selectors: impl IntoIterator<Item = Selector>) -> Classes {
    selectors.into_iter().map(|selector| (None, vec![selector])).collect()
}

fn indices(classes: usize) -> Classes {
    unnamed((0..classes as i64).map(Selector::whole))
}

impl Reader<'_> {
    /// The number of classes that the config implies.
    fn wanted(&self) -> Option<usize> {
        self.plan.head.classes().or(self.plan.data.names.as_ref().map(Vec::len))
    }

    fn read(&self, soft: Option<SoftEdges>, diagnostics: &mut Diagnostics) -> Answer<(LabelMap, Head)> {
        self.ask_about_palettes()?;
        let classes = match (&self.plan.data.labels, soft) {
            (Some(StatedLabels::Map(map)), _) => map.iter().map(|values| (None, values.clone())).collect(),
            (Some(StatedLabels::Indices), _) => {
                indices(self.wanted().unwrap_or_else(|| self.highest_index().max(1) + 1))
            }
            (None, Some(soft)) => self.threshold(&soft, diagnostics)?,
            (None, None) if let Some(classes) = self.listed_classes() => {
                classes.iter().map(|(name, value)| (Some(name.clone()), vec![value.clone()])).collect()
            }
            (None, None) => self.infer()?,
        };
        let binary = classes.len() == 2;
        let stated_names = self.plan.data.names.as_ref().filter(|names| names.len() == classes.len());
        let class = |(id, (name, mut values)): (usize, (Option<String>, Vec<Selector>))| {
            // An index that is ignored keeps its place, but stands for nothing.
            values.retain(|value| !self.ignore.contains(value));
            let name = name.filter(|name| !name.is_empty());
            let default = || if binary { ["background", "foreground"][id].into() } else { format!("class {id}") };
            Class { name: stated_names.map(|names| names[id].clone()).or(name).unwrap_or_else(default), values }
        };
        let map = LabelMap {
            classes: classes.into_iter().enumerate().map(class).collect(),
            ignore: self.ignore.clone(),
            unlisted: self.plan.data.unlisted,
        };
        let classes = map.classes.len();
        let head = self.plan.head_for(classes).filter(|_| self.wanted().is_none_or(|wanted| wanted == classes));
        let head = head.ok_or_else(|| self.wrong_class_count(&map))?;
        match (self.verify(&map), &self.plan.data.labels) {
            // Such data can't be trained on, but it can be scored.
            (Err(error), Some(StatedLabels::Map(_))) if error.code == Code::NoForeground => diagnostics.push(*error),
            (verdict, _) => verdict?,
        }
        Ok((map, head))
    }

    /// The layout's, or those of a file of names that has all the masks' values.
    fn listed_classes(&self) -> Option<&[(String, Selector)]> {
        let Convention { classes, candidates, .. } = self.convention;
        let has_all = |classes: &&Vec<(String, Selector)>| {
            self.kept.iter().all(|value| classes.iter().any(|(_, own)| own.matches(value)))
        };
        Some(classes)
            .filter(|classes| !classes.is_empty())
            .or_else(|| candidates.iter().find(has_all))
            .map(Vec::as_slice)
    }

    fn highest_index(&self) -> usize {
        let indices = self.kept.iter().filter_map(|value| usize::try_from(value.as_whole()?).ok());
        indices.filter(|&index| index < limits::CLASSES).max().unwrap_or(0)
    }

    fn threshold(&self, soft: &SoftEdges, diagnostics: &mut Diagnostics) -> Answer<Classes> {
        if self.kept.len() < self.census.values.len() {
            return Err(self.no_foreground());
        }
        let middle = Some(Level::exact(soft.threshold));
        let halves = [Selector::Range(None, middle), Selector::Range(middle, None)];
        // Floats are how arrays are usually resized. In an image file, soft edges mean that something was lost.
        let expected = self.census.masks().all(|mask| mask.encoding == Encoding::Floats);
        let message =
            format!("the masks have soft edges or JPEG noise; values above {} are read as foreground", soft.threshold);
        let ends = [0.0, 2.0 * soft.threshold];
        let holders = self.census.holders(|value| value.number().is_some_and(|number| !ends.contains(&number)));
        diagnostics.push(
            Diagnostic::new(if expected { Severity::Note } else { Severity::Warning }, Code::SoftMasks, message)
                .files(holders.into_iter().map(|(file, _)| file))
                .note(format!("this changes {} of the pixels", percent(soft.blurred_pixels, self.census.pixels)))
                .fix(
                    "save masks as PNG, resized by nearest neighbour; or, to accept this reading, set",
                    [questions::labels_line(halves.clone())],
                ),
        );
        Ok(unnamed(halves))
    }

    fn infer(&self) -> Answer<Classes> {
        let kept = &self.kept[..];
        let channels = self
            .census
            .masks()
            .filter_map(|mask| if let Encoding::OneHot(channels) = mask.encoding { Some(channels) } else { None });
        if let Some(channels) = channels.max() {
            let mut classes = Vec::from_iter((0..channels).map(|channel| Selector::One(Encoding::channel(channel))));
            if self.plan.is_multilabel() {
                return Ok(unnamed([Selector::whole(0)].into_iter().chain(classes)));
            } else if !kept.iter().all(|value| matches!(value, MaskValue::Name(_))) {
                return Err(self.ask_about_unset_pixels(classes));
            }
            // Some sets have the background last.
            let last = self.census.values.get(&Encoding::channel(channels - 1)).map_or(0, |total| total.extent.border);
            if 4 * last > 3 * self.census.values.values().map(|total| total.extent.border).sum::<u64>() {
                classes.rotate_right(1);
            }
            return Ok(unnamed(classes));
        }
        if self.census.masks().all(|mask| mask.encoding == Encoding::Shapes)
            && kept.iter().any(|value| value.number().is_none())
        {
            let names = kept
                .iter()
                .filter(|value| value.number().is_none())
                .map(|&name| (Some(name.to_string()), vec![Selector::One(name.clone())]));
            return Ok([(Some("background".into()), vec![Selector::whole(0)])].into_iter().chain(names).collect());
        }
        self.refuse_two_scales()?;
        match kept {
            [] | [_] => Err(self.no_foreground()),
            _ if self.census.is_lossy() && !is_exactly(kept, &[0, 255]) => Err(self.ask_for_map()),
            [zero, one] if [1, 255, 65535].iter().any(|&top| is_exactly(kept, &[0, top])) => {
                Ok(unnamed([zero, one].map(|&value| Selector::One(value.clone()))))
            }
            _ if self.census.numbers_objects() && self.wanted() != Some(kept.len()) => Err(self.ask_about_objects()),
            _ if counts_from_zero(kept) && kept.len() <= limits::CLASSES => {
                Ok(indices(self.wanted().unwrap_or(kept.len())))
            }
            _ => {
                Err(self.ask_about_mixture().or_else(|| self.ask_about_ignore()).unwrap_or_else(|| self.ask_for_map()))
            }
        }
    }

    fn verify(&self, map: &LabelMap) -> Answer<()> {
        let labels: Vec<_> = self.census.values.keys().map(|&value| (value, map.label(value))).collect();
        let unknown: Vec<_> = labels.iter().filter(|(_, label)| label.is_none()).map(|(value, _)| *value).collect();
        if !unknown.is_empty() {
            return Err(self.unknown_labels(map, &unknown));
        }
        let mut classes = labels.iter().filter_map(|(_, label)| label.filter(|&label| label != IGNORE));
        let first = classes.next();
        if classes.all(|class| Some(class) == first) { Err(self.no_foreground()) } else { Ok(()) }
    }
}
