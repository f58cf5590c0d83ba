//! Copies and groups that lie in more than one split, and so flatter the scores.

use super::offer_to_exclude;
use super::twins::Twins;
use crate::config::{Plan, setting};
use crate::data::read::pair::Split;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count};
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};

/// The patient, scene or stack that a sample belongs to.
pub fn group(sample: &Sample, plan: &Plan) -> Option<String> {
    let matched = |text: &str| {
        let captures = plan.data.group.as_ref()?.captures(text)?;
        Some(captures.get(1).or(captures.get(0))?.as_str().to_owned())
    };
    // Roboflow names the augmented copies of an image `source.rf.hash`.
    let roboflow_source = || Some(sample.pair.stem().split_once(".rf.")?.0.into());
    matched(&sample.pair.stem())
        .or_else(|| matched(&sample.pair.name))
        .or_else(|| sample.pair.group.clone())
        .or_else(roboflow_source)
}

/// `seeded` tells whether Surefoot chose the validation split itself.
pub fn check(samples: &[Sample], twins: &[Twins], plan: &Plan, seeded: bool, diagnostics: &mut Diagnostics) {
    let same = test_is_validation(samples);
    if same {
        let warning = Diagnostic::warning(Code::TestIsValidation, "the test split is the validation split")
            .mark(plan.origin("data.val"), "these images")
            .mark(plan.origin("data.test"), "are these")
            .note("the best model is chosen on them, so a score on them is a validation score, and is labelled so");
        diagnostics.push(warning.help("keep other images for the test"));
    }
    let split = |sample: &Sample| sample.pair.split.map(|split| if same { split.min(Split::Val) } else { split });
    diagnostics.extend(copies(samples, twins, split, plan));
    let by_name = groups(samples, split, plan).or_else(|| likely_groups(samples, plan).filter(|_| seeded));
    diagnostics.extend(by_name.or_else(|| super::neighbours::check(samples, twins, split)));
}

pub fn test_is_validation(samples: &[Sample]) -> bool {
    let images = |split| {
        samples
            .iter()
            .filter(|sample| sample.pair.split == Some(split))
            .map(|sample| sample.facts.image.digest)
            .collect::<BTreeSet<_>>()
    };
    let test = images(Split::Test);
    !test.is_empty() && test == images(Split::Val)
}

fn copies(
    samples: &[Sample],
    twins: &[Twins],
    split: impl Fn(&Sample) -> Option<Split>,
    plan: &Plan,
) -> Option<Diagnostic> {
    let mut leaks = Vec::new();
    for Twins { first, second, exact } in twins {
        let mut both = [&samples[*first], &samples[*second]];
        both.sort_by_key(|sample| sample.pair.split);
        if split(both[0]) != split(both[1]) {
            leaks.push((both, if *exact { "a copy" } else { "a near copy" }));
        }
    }
    let scored: BTreeSet<_> = leaks.iter().map(|([_, later], _)| &later.pair.name).collect();
    let name = |sample: &Sample| sample.pair.split.map_or("", Split::name);
    let findings = leaks.iter().map(|([earlier, later], kind)| {
        (&later.pair.image, format!("in {}, {kind} of {} in {}", name(later), earlier.pair.image, name(earlier)))
    });
    (!leaks.is_empty()).then(|| {
        let message = format!(
            "{} that {} scored also {} in another split",
            count(scored.len(), "image"),
            agree(scored.len(), "is", "are"),
            agree(scored.len(), "stands", "stand")
        );
        let warning = Diagnostic::warning(Code::Copies, message)
            .findings(findings)
            .note("the score will be better than on new images");
        offer_to_exclude(
            warning,
            "to leave out the copies in the earlier split, set",
            leaks.iter().map(|([earlier, _], _)| *earlier),
            plan,
        )
    })
}

fn groups(samples: &[Sample], split: impl Fn(&Sample) -> Option<Split>, plan: &Plan) -> Option<Diagnostic> {
    let mut members = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut unmatched = Vec::new();
    for sample in samples {
        match group(sample, plan) {
            Some(group) => drop(members.entry(group).or_default().insert(split(sample), sample)),
            None => unmatched.push(&sample.pair.image),
        }
    }
    if plan.data.group.is_some() && !unmatched.is_empty() {
        let warning = Diagnostic::warning(
            Code::Groups,
            format!("`data.group` finds no group in the name of {}", count(unmatched.len(), "image")),
        );
        let warning = warning.files(unmatched).mark(plan.origin("data.group"), "doesn't match");
        return Some(warning.help("write a pattern whose first (…) takes the patient or scene from every name"));
    }
    members.retain(|_, splits| splits.len() > 1);
    let findings = members.iter().flat_map(|(group, splits)| {
        splits.iter().map(move |(split, sample)| {
            (&sample.pair.image, format!("group {group}, in {}", split.map_or("", Split::name)))
        })
    });
    (!members.is_empty()).then(|| {
        Diagnostic::warning(
            Code::Groups,
            format!("{} {} in more than one split", count(members.len(), "group"), agree(members.len(), "lies", "lie")),
        )
        .findings(findings)
        .note("the score will be better than on new patients or scenes")
        .help("move each group into one split")
    })
}

const SLICE: &str = r"^(.*\d[A-Za-z]*)[_-][A-Za-z_]*\d+$";
const TILE: &str = r"^(.+?)[_-][A-Za-z]*\d+[_-][A-Za-z]*\d+$";

/// Whether the names end in two coordinates: in pixels, or as the rows and columns of a small grid.
fn are_tiles(samples: &[Sample]) -> bool {
    let pattern = Regex::new(r"^(.+?)[_-][A-Za-z]*(\d+)[_-][A-Za-z]*(\d+)$").expect("the pattern is valid");
    let mut scenes = BTreeSet::new();
    let mut places = [BTreeSet::<u64>::new(), BTreeSet::new()];
    for stem in samples.iter().map(|sample| sample.pair.stem()) {
        let Some(found) = pattern.captures(&stem) else { return false };
        scenes.insert(found[1].to_owned());
        for (own, nth) in places.iter_mut().zip([2, 3]) {
            own.extend(found[nth].parse::<u64>());
        }
    }
    let is_in_pixels =
        |own: &BTreeSet<u64>| own.iter().nth(1).zip(own.first()).is_some_and(|(second, first)| second - first >= 8);
    let is_grid = places[0] == places[1] && samples.len() == scenes.len() * places[0].len().pow(2);
    scenes.len() > 1 && (is_grid || places.iter().all(is_in_pixels))
}

/// Names such as `p01_s3`, where a random split would put one patient on both sides.
fn likely_groups(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let text = if are_tiles(samples) { TILE } else { SLICE };
    let pattern = Regex::new(text).ok().filter(|_| plan.data.group.is_none())?;
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for sample in samples {
        let stem = Some(sample.pair.stem())
            .filter(|stem| sample.pair.group.is_none() && stem.contains(char::is_alphabetic))?;
        members.entry(pattern.captures(&stem)?[1].to_owned()).or_default().push(sample);
    }
    let torn = |(_, samples): &(&String, &Vec<&Sample>)| {
        samples.iter().any(|sample| sample.pair.split != samples[0].pair.split)
    };
    let (group, example) =
        members.iter().find(torn).filter(|_| members.len() >= 2 && samples.len() >= 2 * members.len())?;
    Some(
        Diagnostic::warning(
            Code::Groups,
            format!("the names suggest {} patients or scenes, and the random split divides them", members.len()),
        )
        .findings(
            example.iter().map(|sample| {
                (&sample.pair.image, format!("{group}, in {}", sample.pair.split.map_or("", Split::name)))
            }),
        )
        .note("the score would be better than on new patients or scenes")
        .fix("to keep each in one split, set", [setting("data.group", text)]),
    )
}
