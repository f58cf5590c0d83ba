//! What the masks give away, whatever their values are taken to mean.

use super::offer_to_exclude;
use super::twins::Twins;
use crate::config::{MaskValue, Overlaps, Plan, Selector, selectors_to_toml, setting};
use crate::data::discover::roles;
use crate::data::labels::Census;
use crate::data::read::mask::Encoding;
use crate::data::read::mask::canvas::IGNORE_NAME;
use crate::data::read::pair::MaskSource;
use crate::data::read::survey::{MaskFacts, Sample};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use crate::words::{agree, count, list, percent};
use std::collections::{BTreeMap, BTreeSet};

/// `has_class_list` tells whether the layout has fixed the classes.
pub fn check(census: &Census, twins: &[Twins], has_class_list: bool, plan: &Plan, diagnostics: &mut Diagnostics) {
    let samples = census.samples;
    let found = [
        outside(samples, plan),
        contested(census, plan),
        conflicting(samples, twins, plan),
        stretched(census),
        empty(samples, plan),
    ];
    diagnostics.extend(found.into_iter().flatten());
    // Stated labels answer these.
    if plan.data.labels.is_none() && plan.data.names.is_none() {
        diagnostics
            .extend([white_is_zero(census), one_class_spelt_apart(census, has_class_list)].into_iter().flatten());
        diagnostics.extend(zero_is_no_data(census).filter(|_| !has_class_list && plan.data.ignore.is_none()));
    }
}

fn outside(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let holders = Vec::from_iter(samples.iter().filter(|sample| sample.facts.mask.doubts.outside > 0));
    let finding = |sample: &&Sample| {
        (
            sample.pair.mask.to_string(),
            format!("{} of {}", count(sample.facts.mask.doubts.outside, "shape"), sample.pair.name),
        )
    };
    let message = format!("shapes lie outside {}", count(holders.len(), "image"));
    let warning = Diagnostic::warning(Code::Shapes, message).findings(holders.iter().map(finding));
    // If many do, those that happen to lie inside are wrong too, and leaving some out is no cure.
    if 4 * holders.len() > samples.len() {
        return Some(warning.help(
            "if the images were resized or cropped after labelling, do the same to the shapes, or use the originals",
        ));
    }
    (!holders.is_empty())
        .then(|| offer_to_exclude(warning, "correct them; or, to leave these images out, set", holders, plan))
}

fn contested(census: &Census, plan: &Plan) -> Option<Diagnostic> {
    let holders = census.samples.iter().filter(|sample| sample.facts.mask.doubts.contested > 0);
    let pixels: u64 = holders.clone().map(|sample| sample.facts.mask.doubts.contested).sum();
    let foreground = census.pixels - census.values.get(&MaskValue::whole(0)).map_or(0, |total| total.extent.pixels);
    let message = format!("the classes overlap in {} of the foreground", percent(pixels, foreground));
    let files = holders.clone().map(|sample| (&sample.pair.mask, format!("for {}", sample.pair.name)));
    // Channels have no order of their own.
    let is_stack = matches!(holders.clone().next()?.facts.mask.encoding, Encoding::OneHot(_));
    let mut by_size = Vec::from_iter(
        census.values.iter().filter(|(value, _)| matches!(value, MaskValue::Name(name) if &**name != IGNORE_NAME)),
    );
    by_size.sort_by_key(|(_, total)| total.extent.pixels);
    let names = Vec::from_iter(by_size.iter().map(|(value, _)| value.to_string()));
    let severity = match &plan.recipe().overlaps {
        Overlaps::Kept => return Some(Diagnostic::remark(Code::Shapes, message).note("each keeps those pixels")),
        Overlaps::Precedence(listed) if listed.iter().any(|name| names.contains(name)) => {
            return Some(Diagnostic::remark(Code::Shapes, message).note("`data.precedence` decides there"));
        }
        _ if is_stack => Severity::Error,
        _ if 20 * pixels > foreground => Severity::Warning,
        _ => Severity::Note,
    };
    let on_top = if is_stack { "" } else { ", so there the smaller or the later shape wins" };
    let said = Diagnostic::new(severity, Code::Shapes, message)
        .findings(files)
        .note(format!("a pixel has one class{on_top}"))
        .fix("to let it have several, set", [setting("model.task", "multilabel")])
        .fix("or list the classes, from the one that wins", [setting("data.precedence", names)]);
    Some(said)
}

/// The share of a mask's foreground that another mask of its size can't have with the same value.
fn disagreement(first: &MaskFacts, second: &MaskFacts) -> f64 {
    let mut pixels = BTreeMap::<_, [u64; 2]>::new();
    for (side, mask) in [first, second].into_iter().enumerate() {
        for tally in &mask.tallies {
            pixels.entry(&tally.value).or_default()[side] = tally.extent.pixels;
        }
    }
    let moved: u64 = pixels.values().map(|[first, second]| first.abs_diff(*second)).sum();
    let background = pixels.values().map(|[first, second]| *first.min(second)).max().unwrap_or(0);
    moved as f64 / 2.0 / (first.size.pixels() as u64 - background).max(1) as f64
}

fn conflicting(samples: &[Sample], twins: &[Twins], plan: &Plan) -> Option<Diagnostic> {
    let copies = twins.iter().filter(|twins| twins.exact).map(|twins| [&samples[twins.first], &samples[twins.second]]);
    let copies =
        Vec::from_iter(copies.filter(|[first, second]| disagreement(&first.facts.mask, &second.facts.mask) > 0.5));
    let findings = copies.iter().map(|[first, second]| (&second.pair.image, format!("a copy of {}", first.pair.image)));
    let message = format!(
        "{} {} twice, with masks that disagree",
        count(copies.len(), "image"),
        agree(copies.len(), "occurs", "occur")
    );
    let warning = Diagnostic::warning(Code::ConflictingMasks, message)
        .findings(findings)
        .note("the model is taught both, and learns neither");
    let labelled = |sample: &&Sample| sample.facts.mask.tallies.iter().map(|tally| tally.extent.outline()).sum::<u64>();
    let emptier = copies.iter().filter_map(|both| both.iter().copied().min_by_key(labelled));
    (!copies.is_empty()).then(|| {
        offer_to_exclude(warning, "keep the right one of each; if that is the fuller mask, set", emptier, plan)
    })
}

/// A plotting library stretches each array to its own maximum, so one class gets different colours.
fn stretched(census: &Census) -> Option<Diagnostic> {
    /// The last colours of viridis, plasma, inferno, magma, cividis and jet.
    const TOPS: [[u8; 3]; 6] =
        [[253, 231, 36], [239, 248, 33], [252, 254, 164], [251, 252, 191], [253, 231, 55], [127, 0, 0]];
    const BOTTOMS: [[u8; 3]; 4] = [[68, 1, 84], [12, 7, 134], [0, 0, 3], [0, 34, 77]];
    let is_near = |value: &MaskValue, colours: &[[u8; 3]]| {
        let near =
            |own: &[u8; 3]| colours.iter().any(|colour| colour.iter().zip(own).all(|(a, b)| a.abs_diff(*b) <= 2));
        matches!(value, MaskValue::Colour(own) if near(own))
    };
    let holds = |mask: &MaskFacts, colours| mask.tallies.iter().any(|tally| is_near(&tally.value, colours));
    let is_plotted = |mask: &MaskFacts| holds(mask, &TOPS) && (holds(mask, &BOTTOMS) || holds(mask, &[[0, 0, 127]]));
    let is_evenly_grey = |mask: &MaskFacts| {
        let steps = (mask.tallies.len() - 1) as f64;
        (0..).zip(&mask.tallies).all(|(nth, tally)| {
            tally.value.number().is_some_and(|level| (level - 255.0 * f64::from(nth) / steps).abs() < 1.0)
        })
    };
    let labelled = || census.samples.iter().filter(|sample| sample.facts.mask.tallies.len() > 1);
    let examples = BTreeMap::from_iter(labelled().map(|sample| (sample.facts.mask.tallies.len(), &sample.pair.mask)));
    let is_stretched = (examples.len() > 1 && labelled().all(|sample| is_plotted(&sample.facts.mask)))
        || (examples.len() > 2 && labelled().all(|sample| is_evenly_grey(&sample.facts.mask)));
    is_stretched.then(|| {
        Diagnostic::warning(
            Code::PerFileLabels,
            "the masks seem to have gone through a colour map that was stretched file by file",
        )
        .findings(examples.iter().map(|(values, mask)| (mask, count(*values, "value"))))
        .note("each mask's highest class then has the same colour, whichever class that is, so no label map is right")
        .help("save them again as class numbers, with Image.fromarray(mask) in place of plt.imsave")
    })
}

/// With how to make classes of the folders, if those look like kinds of object.
fn empty(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let is_empty =
        |sample: &&Sample| matches!(&sample.facts.mask.tallies[..], [only] if only.value == MaskValue::whole(0));
    let number = samples.iter().filter(is_empty).count();
    let message = format!("{number} of {} {} empty", count(samples.len(), "mask"), agree(number, "is", "are"));
    let remark = Diagnostic::remark(Code::Imbalance, message).note("they teach the model when to find nothing");
    let is_binary = samples.iter().all(|sample| {
        sample.facts.mask.tallies.len() <= 2 && sample.facts.mask.encoding != Encoding::Shapes || is_empty(&sample)
    });
    let folder = |sample: &Sample| match &sample.pair.mask {
        MaskSource::Pixels(part) => Some(part.path.parent()?.file_name()?.to_string_lossy().into_owned()),
        _ => None,
    };
    let mut kinds = BTreeSet::from_iter(samples.iter().filter(|sample| !is_empty(sample)).filter_map(folder));
    kinds.retain(|kind| roles::role(kind).is_none() && roles::split(kind).is_none());
    let has_kinds = is_binary && (2..=32).contains(&kinds.len()) && plan.mask_options().files.is_none();
    let text = format!("all objects are one class; to make classes of {}, set", list(&kinds));
    (number > 0 && number < samples.len())
        .then(|| if has_kinds { remark.fix(text, [setting("data.mask_files", "classes")]) } else { remark })
}

/// Its stored values are read, as NumPy would have them. Some programs store a white object as 0 in such a file.
fn white_is_zero(census: &Census) -> Option<Diagnostic> {
    let [(low, of_low), (high, of_high)] = Vec::from_iter(&census.values)[..] else { return None };
    let holders = Vec::from_iter(census.samples.iter().filter(|sample| sample.facts.mask.doubts.white_is_zero));
    (!holders.is_empty()
        && of_high.extent.border > of_low.extent.border
        && of_high.extent.pixels > of_low.extent.pixels)
        .then(|| {
            let labels = |values: [&MaskValue; 2]| {
                setting("data.labels", values.map(|value| Selector::One(value.clone()).to_toml()).to_vec())
            };
            Diagnostic::warning(Code::InvertedMask, "these TIFF masks store white as 0, and may be read inverted")
                .files(holders.iter().map(|sample| &sample.pair.mask))
                .note(format!(
                    "the stored {high}, which viewers show as black, is read as foreground, and it is {} of the pixels",
                    percent(of_high.extent.pixels, census.pixels)
                ))
                .fix("if the objects are white, set", [labels([high, low])])
                .fix("if they are black, set", [labels([low, high])])
        })
}

/// `cat-1`, `cat-2` and `Cat `. Numbers in a list of classes are meant.
fn one_class_spelt_apart(census: &Census, has_class_list: bool) -> Option<Diagnostic> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for value in census.values.keys() {
        let MaskValue::Name(name) = value else { continue };
        let plain = name.trim().to_lowercase();
        let unnumbered = plain.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(['-', '_', ' ']);
        let base = unnumbered.filter(|base| !has_class_list && !["class", "channel"].contains(base)).unwrap_or(&plain);
        classes.entry(base.to_owned()).or_default().push(Selector::One((*value).clone()));
    }
    classes.remove(IGNORE_NAME);
    let spellings = classes.values().find(|spellings| spellings.len() > 1)?;
    let message = format!(
        "{} look like one class, spelt in several ways",
        list(spellings.iter().map(|name| format!("\"{name}\"")))
    );
    let labels = [0.into()].into_iter().chain(classes.values().map(|spellings| selectors_to_toml(spellings)));
    let names = ["background"].into_iter().chain(classes.keys().map(String::as_str));
    let warning = Diagnostic::warning(Code::MixedConventions, message)
        .findings(census.holders(|value| spellings[1..].iter().any(|own| own.matches(value))))
        .fix(
            "to merge them, set",
            [setting("data.labels", Vec::from_iter(labels)), setting("data.names", Vec::from_iter(names))],
        )
        .help("if they are different classes, list each in `data.labels`");
    Some(warning)
}

/// Classes that count from 1, beside a 0 that is only a black margin here and there.
fn zero_is_no_data(census: &Census) -> Option<Diagnostic> {
    let zero = MaskValue::whole(0);
    let holders = Vec::from_iter(census.samples.iter().filter(|sample| sample.facts.mask.holds(&zero)));
    let is_margin =
        |sample: &&Sample| sample.facts.mask.tallies[0].extent.border > 0 && sample.facts.image.range[0] == 0.0;
    let others = Vec::from_iter(
        census.values.keys().filter(|value| ***value != zero).map(|&value| Selector::One(value.clone()).to_toml()),
    );
    let is_rare =
        3 * holders.len() <= census.samples.len() && 10 * census.values.get(&zero)?.extent.pixels < census.pixels;
    let are_indices = (0..).zip(census.values.keys()).all(|(nth, value)| value.as_whole() == Some(nth));
    (is_rare && are_indices && others.len() >= 2 && holders.iter().all(is_margin)).then(|| {
        Diagnostic::warning(Code::MaybeIgnore, "0 lies only along the edge of a few masks: does it mean \"ignore\"?")
            .files(holders.iter().map(|sample| &sample.pair.mask))
            .note("it is read as a class, and as the background")
            .fix("if it marks where there is no data, set", [setting("data.ignore", 0), setting("data.labels", others)])
            .fix("if it is a class, set", [setting("data.labels", "indices")])
    })
}
