//! What the classes' sizes and shapes give away, once the label map is known.

use super::offer_to_exclude;
use crate::config::{Plan, Size, setting};
use crate::data::labels::{Census, IGNORE, LabelMap};
use crate::data::read::mask::{Encoding, Extent};
use crate::data::read::pair::Split;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count, list, percent};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Each mask's classes, without the ignored pixels.
pub struct Classes<'a> {
    map: &'a LabelMap,
    masks: Vec<(&'a Sample, BTreeMap<u8, Extent>)>,
    /// Whether a class can be several values, whose outlines then include their borders with each other.
    merged: bool,
    /// Each class's pixels, over all splits.
    pub pixels: Vec<u64>,
}

impl<'a> Classes<'a> {
    pub fn new(census: &Census<'a>, map: &'a LabelMap, may_overlap: bool) -> Self {
        let labels_of = |value| match map.classes_of(value).filter(|all| may_overlap && !all.is_empty()) {
            Some(all) => Vec::from_iter(all),
            None => vec![map.label(value).unwrap_or(IGNORE)],
        };
        let labels: HashMap<_, _> = census.values.keys().map(|&value| (value, labels_of(value))).collect();
        let mut pixels = vec![0; map.classes.len()];
        let mut merged = false;
        let classes_of = |sample: &'a Sample| {
            let mut classes = BTreeMap::<_, Extent>::new();
            let tallies = sample.facts.mask.tallies.iter();
            for (&label, extent) in tallies.flat_map(|tally| labels[&tally.value].iter().map(|own| (own, tally.extent)))
            {
                if label != IGNORE {
                    merged |= classes.contains_key(&label);
                    *classes.entry(label).or_default() += extent;
                    pixels[usize::from(label)] += extent.pixels;
                }
            }
            (sample, classes)
        };
        Self { map, masks: census.samples.iter().map(classes_of).collect(), merged, pixels }
    }

    pub fn check(&self, plan: &Plan, size: Size, diagnostics: &mut Diagnostics) {
        diagnostics.extend(self.absent());
        diagnostics.extend(
            [
                self.untrained(),
                self.blended(),
                self.per_file().filter(|_| !plan.is_multilabel()),
                self.inverted(plan),
                plan.data.patch.is_none().then(|| self.thin(size)).flatten(),
                self.imbalance(plan),
            ]
            .into_iter()
            .flatten(),
        );
    }

    fn name(&self, label: u8) -> String {
        let name = &self.map.classes[usize::from(label)].name;
        if *name == format!("class {label}") { name.clone() } else { format!("class {label} ({name})") }
    }

    fn labels(&self) -> std::ops::Range<u8> {
        0..self.pixels.len() as u8
    }

    fn holders(&self, label: u8) -> impl Iterator<Item = (&'a Sample, Extent)> + Clone {
        self.masks.iter().filter_map(move |(sample, classes)| Some((*sample, *classes.get(&label)?)))
    }

    fn absent(&self) -> Option<Diagnostic> {
        let absent: Vec<_> =
            self.labels().filter(|&label| self.pixels[usize::from(label)] == 0).map(|label| self.name(label)).collect();
        (!absent.is_empty()).then(|| {
            Diagnostic::warning(Code::AbsentClass, format!("no mask holds {}", list(&absent)))
                .note("the model can't learn a class that it never sees, and scores leave such a class out")
                .help("add examples, or list only the classes that occur in `data.labels`")
        })
    }

    fn untrained(&self) -> Option<Diagnostic> {
        let in_training = self.masks.iter().filter(|(sample, _)| sample.pair.split == Some(Split::Train));
        let trained: BTreeSet<_> = in_training.clone().flat_map(|(_, classes)| classes.keys()).collect();
        let untrained: Vec<_> =
            self.labels().filter(|label| self.pixels[usize::from(*label)] > 0 && !trained.contains(label)).collect();
        let holders =
            self.masks.iter().filter(|(_, classes)| untrained.iter().any(|label| classes.contains_key(label)));
        let message = format!("no training mask holds {}", list(untrained.iter().map(|&label| self.name(label))));
        let diagnostic = match trained.len() {
            _ if untrained.is_empty() || in_training.count() == 0 => return None,
            0 | 1 => Diagnostic::error(Code::NoForeground, format!("{message}, so there is nothing to learn")),
            _ => {
                Diagnostic::warning(Code::AbsentClass, message).note("the model can't learn it, and will score 0 on it")
            }
        };
        Some(
            diagnostic
                .files(holders.map(|(sample, _)| &sample.pair.mask))
                .help("move some of these to the training split, or try another `seed`"),
        )
    }

    /// Resizing labels 0 and 2 bilinearly leaves a rim of 1.
    fn blended(&self) -> Option<Diagnostic> {
        let is_rim =
            |extent: Extent| extent.thickness() < 1.6 && 3 * extent.below.min(extent.above) >= extent.outline().max(1);
        let is_numbered = self
            .masks
            .iter()
            .all(|(sample, _)| matches!(sample.facts.mask.encoding, Encoding::Grey | Encoding::Floats));
        let only_rims =
            |label: &u8| self.pixels[usize::from(*label)] > 0 && self.holders(*label).all(|(_, extent)| is_rim(extent));
        let label = self.labels().filter(|_| is_numbered && !self.merged).find(only_rims)?;
        Some(
            Diagnostic::warning(
                Code::BlendedLabels,
                format!("{} lies only as a thin rim between other classes", self.name(label)),
            )
            .files(self.holders(label).map(|(sample, _)| &sample.pair.mask))
            .note("resizing or rotating a mask with bilinear interpolation invents such in-between labels")
            .help("make the masks again with nearest-neighbour interpolation, or add the value to `data.ignore`"),
        )
    }

    /// Some exporters number the classes anew in each file.
    fn per_file(&self) -> Option<Diagnostic> {
        let has_no_gap = |classes: &BTreeMap<u8, Extent>| classes.keys().copied().eq(0..classes.len() as u8);
        let lengths: BTreeSet<_> = self.masks.iter().map(|(_, classes)| classes.len()).filter(|&len| len > 1).collect();
        let is_numbered = self.masks.iter().all(|(sample, _)| sample.facts.mask.encoding != Encoding::Shapes);
        (self.masks.len() >= 20 && lengths.len() >= 3 && is_numbered && self.masks.iter().all(|(_, classes)| has_no_gap(classes))).then(|| {
            let example = |len| self.masks.iter().find(|(_, classes)| classes.len() == len).map(|(sample, _)| (&sample.pair.mask, format!("labels 0 to {}", len - 1)));
            Diagnostic::warning(Code::PerFileLabels, "no mask ever skips a label: they may have been numbered file by file")
                .findings(lengths.into_iter().filter_map(example))
                .note("one kind of object would then have different labels in different files; classes that lie inside each other look the same")
                .help("look at `check --sheet sheet.png`; if so, export again with one fixed list of labels")
        })
    }

    fn inverted(&self, plan: &Plan) -> Option<Diagnostic> {
        // The share of the picture's border that is foreground, and whether that lies further out than the background.
        let framing = |classes: &BTreeMap<u8, Extent>| {
            let back = classes.get(&0)?;
            let fore = classes.get(&1)?;
            let share = fore.border as f64 / (back.border + fore.border).max(1) as f64;
            Some((share, back.pixels as f64 / (back.pixels + fore.pixels) as f64))
        };
        let framed: Vec<_> =
            self.masks.iter().filter_map(|(sample, classes)| Some((*sample, framing(classes)?))).collect();
        let usual = framed.iter().filter(|(_, (border, _))| *border < 0.25).count();
        let inverted: Vec<_> = framed
            .iter()
            .filter(|(_, (border, back))| *border > 0.9 && *back > 1.0 - border)
            .map(|(sample, _)| *sample)
            .collect();
        (self.pixels.len() == 2
            && !inverted.is_empty()
            && usual >= inverted.len()
            && 10 * (usual + inverted.len()) >= 8 * framed.len())
        .then(|| {
            let message = format!(
                "{} {} inverted against the rest",
                count(inverted.len(), "mask"),
                agree(inverted.len(), "looks", "look")
            );
            let warning = Diagnostic::warning(Code::InvertedMask, message)
                .files(inverted.iter().map(|sample| &sample.pair.mask))
                .note(format!(
                    "foreground surrounds background there; in {} it is the other way round",
                    count(usual, "mask")
                ));
            offer_to_exclude(warning, "invert them; or, to leave them out, set", inverted, plan)
        })
    }

    /// In each mask that holds the class: about the width of its lines, or the radius of its discs.
    fn thicknesses(&self, label: u8) -> impl Iterator<Item = (&'a Sample, f64)> + Clone {
        // With two classes, the background's outline is the foreground's, however many values either has.
        self.holders(label).map(|(sample, extent)| match &sample.facts.mask.tallies[..] {
            [background, ..] if self.merged => (
                sample,
                Extent { below: 0, above: background.extent.above.min(extent.outline()), ..extent }.thickness(),
            ),
            _ => (sample, extent.thickness()),
        })
    }

    /// The median thickness of the thinnest class, in stored pixels.
    pub fn finest(&self) -> Option<f64> {
        let median = |label| {
            let mut all = Vec::from_iter(self.thicknesses(label).map(|(_, thickness)| thickness));
            all.sort_by(f64::total_cmp);
            all.get(all.len() / 2).copied()
        };
        self.labels().skip(1).filter_map(median).min_by(f64::total_cmp)
    }

    /// Each class's pixels in the training split.
    pub fn training_pixels(&self) -> Vec<u64> {
        let in_training = |label| self.holders(label).filter(|(sample, _)| sample.pair.split == Some(Split::Train));
        self.labels().map(|label| in_training(label).map(|(_, extent)| extent.pixels).sum()).collect()
    }

    /// The root of how much rarer each class is in training than the commonest. The full ratio makes a model paint rare
    /// classes far too widely.
    pub fn balancing_weights(&self) -> Vec<f64> {
        const HEAVIEST: f64 = 10.0;
        let pixels = self.training_pixels();
        let most = pixels.iter().copied().max().unwrap_or(0);
        let weight = |own: u64| if own == 0 { 1.0 } else { (most as f64 / own as f64).sqrt().min(HEAVIEST) };
        pixels.into_iter().map(|own| (100.0 * weight(own)).round() / 100.0).collect()
    }

    fn thin(&self, size: Size) -> Option<Diagnostic> {
        let scale = |sample: &Sample| (size.pixels() as f64 / sample.facts.mask.size.pixels() as f64).sqrt();
        self.labels().skip(1).find_map(|label| {
            let holders = self.thicknesses(label).filter(|(sample, _)| !sample.facts.mask.lossy);
            let thin: Vec<_> = holders
                .clone()
                .filter(|(sample, thickness)| scale(sample) < 0.9 && thickness * scale(sample) < 1.0)
                .collect();
            let needed =
                thin.iter().map(|(sample, thickness)| (1.25 / thickness).min(1.0) / scale(sample)).fold(1.0, f64::max);
            let larger = |side: usize| (side as f64 * needed).round() as usize;
            (4 * thin.len() > holders.count()).then(|| {
                Diagnostic::warning(
                    Code::ThinObjects,
                    format!("at {size}, the objects of {} are under a pixel wide", self.name(label)),
                )
                .findings(thin.iter().map(|(sample, thickness)| {
                    (&sample.pair.mask, format!("about {thickness:.1} pixels wide at {}", sample.facts.mask.size))
                }))
                .note("they break up or vanish when the masks are resized")
                .fix(
                    "train at a larger size",
                    [Size { height: larger(size.height), width: larger(size.width) }.setting("data.size")],
                )
                .fix("or on patches at full resolution, in place of `data.size`", ["data.patch = 256"])
            })
        })
    }

    fn imbalance(&self, plan: &Plan) -> Option<Diagnostic> {
        let total = self.pixels.iter().sum::<u64>();
        let most = *self.pixels.iter().max()?;
        if 100 * (total - most) >= total {
            return None;
        }
        let message = format!("only {} of the pixels lie outside the largest class", percent(total - most, total));
        Some(if plan.loss.dice || plan.loss.class_weights.is_some() || plan.loss.weights_are_auto {
            Diagnostic::remark(Code::Imbalance, message)
                .note("judge the model by Dice or IoU: accuracy would be near 100% whatever it learnt")
        } else {
            Diagnostic::warning(Code::Imbalance, message)
                .mark(plan.origin("loss.kind"), "weighs every pixel alike")
                .note("a model that finds nothing already has a low loss, and often stays there")
                .fix(
                    "add a Dice term",
                    plan.head_for(self.pixels.len()).map(|head| setting("loss.kind", head.loss_kind(true))),
                )
        })
    }
}
