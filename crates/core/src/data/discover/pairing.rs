//! Pairs images with masks by name, never by order.

use super::roles::{self, IMAGE_WORDS, MASK_WORDS};
use super::walk::{Entry, extension, without_extension};
use crate::config::{DataPlan, SidePlan};
use crate::data::read::pair::Split;
use regex::Regex;
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

#[derive(Default)]
pub struct Pairing<'a> {
    pub pairs: Vec<[&'a Entry; 2]>,
    pub lone_images: Vec<&'a Entry>,
    pub lone_masks: Vec<&'a Entry>,
    /// Files that all claim one name.
    pub rivals: Vec<Vec<&'a Entry>>,
}

fn affixes(words: &str) -> Regex {
    let pattern = format!(r"(?i)^({words})[ _.-]*|([ _.-]*({words})\d?|[ _.-]l|\.(jpe?g|png|tiff?|bmp))+$");
    Regex::new(&pattern).expect("the pattern is valid")
}

fn without_mask_words(stem: &str) -> String {
    static AFFIXES: LazyLock<Regex> = LazyLock::new(|| affixes(MASK_WORDS));
    AFFIXES.replace_all(stem, "").into_owned()
}

/// Without any word that says "image" or "mask".
pub fn bare_name(stem: &str) -> String {
    static AFFIXES: LazyLock<Regex> = LazyLock::new(|| {
        affixes(&format!(
            "{MASK_WORDS}|{IMAGE_WORDS}|data|(?:^|[ _.-])[xy](?:[ _.-]|$)|leftimg8bit|gtfine|gtcoarse|label(train)?ids"
        ))
    });
    // DRIVE ends an image's name in its split, and a mask's name only sometimes.
    static SPLIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\d)_(test|training)$").expect("the pattern is valid"));
    SPLIT.replace(&AFFIXES.replace_all(stem, "").to_lowercase(), "$1").into_owned()
}

/// Without the start and end that all share. Digits are kept: `101` is not `201`.
fn without_shared_ends(entries: &[&Entry]) -> Vec<String> {
    let stems = || entries.iter().map(|entry| entry.stem());
    let first = stems().next().unwrap_or("");
    let starts = (0..=first.len()).rev().filter_map(|len| first.get(..len));
    let start = starts.into_iter().find(|start| stems().all(|stem| stem.starts_with(start))).unwrap_or("");
    let start = start.trim_end_matches(|c: char| c.is_ascii_digit());
    let ends = (start.len()..=first.len()).filter_map(|at| first.get(at..));
    let end = ends.into_iter().find(|end| stems().all(|stem| stem[start.len()..].ends_with(end))).unwrap_or("");
    let end = end.trim_start_matches(|c: char| c.is_ascii_digit());
    stems().map(|stem| stem[start.len()..stem.len() - end.len()].into()).collect()
}

impl SidePlan {
    /// The part of the name that the pattern's `*` stands for. The pattern may leave out the extension.
    pub(super) fn starred<'a>(&self, entry: &'a Entry) -> Option<&'a str> {
        let (before, after) = self.pattern.as_ref()?;
        let ending = after[without_extension(after).len()..].trim_start_matches('.');
        let after = if ending.to_lowercase() == extension(&entry.name) { without_extension(after) } else { after };
        entry.stem().strip_prefix(before.as_str())?.strip_suffix(after)
    }
}

/// The names under which each side is matched: by the plainest rule that pairs the most.
fn names(images: &[&Entry], masks: &[&Entry], plan: &DataPlan) -> [Vec<String>; 2] {
    let each = |entries: &[&Entry], rule: fn(&str) -> String| {
        entries.iter().map(|entry| rule(entry.stem())).collect::<Vec<_>>()
    };
    if plan.images.pattern.is_some() || plan.masks.pattern.is_some() {
        let starred = |entries: &[&Entry], side: &SidePlan| {
            entries.iter().map(|entry| side.starred(entry).unwrap_or(entry.stem()).into()).collect()
        };
        return [starred(images, &plan.images), starred(masks, &plan.masks)];
    }
    let rules: [&dyn Fn() -> [Vec<String>; 2]; 4] = [
        &|| [each(images, str::to_owned), each(masks, str::to_owned)],
        &|| [each(images, str::to_owned), each(masks, without_mask_words)],
        &|| [each(images, bare_name), each(masks, bare_name)],
        &|| [without_shared_ends(images), without_shared_ends(masks)],
    ];
    let mut best = (0, rules[0]());
    for rule in rules {
        let names = rule();
        let [of_images, of_masks] = names.each_ref().map(|names| names.iter().collect::<HashSet<_>>());
        let paired = of_images.intersection(&of_masks).count();
        if paired > best.0 {
            best = (paired, names);
        }
        if best.0 == images.len().min(masks.len()) {
            break;
        }
    }
    best.1
}

/// What tells apart files of one name: at depth 1 their split, and at depth 2 also their other folders.
fn scope(entry: &Entry, depth: usize) -> (Option<Split>, Vec<&str>) {
    let neutral = entry
        .folders()
        .filter(|folder| depth > 1 && roles::role(folder).is_none() && Split::from_word(folder).is_none());
    (if depth > 0 { entry.split() } else { None }, neutral.collect())
}

pub fn pair<'a>(images: &[&'a Entry], masks: &[&'a Entry], plan: &DataPlan) -> Pairing<'a> {
    let [image_names, mask_names] = names(images, masks, plan);
    let keys = |depth| {
        images.iter().zip(&image_names).map(|(image, name)| (scope(image, depth), name)).collect::<HashSet<_>>().len()
    };
    let depth = (0..3).find(|&depth| keys(depth) == images.len()).unwrap_or(1);

    let mut claims = BTreeMap::<_, [Vec<&Entry>; 2]>::new();
    for (side, (entries, names)) in [(images, &image_names), (masks, &mask_names)].into_iter().enumerate() {
        for (entry, name) in entries.iter().zip(names) {
            claims.entry((scope(entry, depth), name)).or_default()[side].push(entry);
        }
    }
    let mut pairing = Pairing::default();
    for [images, masks] in claims.into_values() {
        match (&images[..], &masks[..]) {
            (&[image], &[mask]) => pairing.pairs.push([image, mask]),
            (_, []) => pairing.lone_images.extend(images),
            ([], _) => pairing.lone_masks.extend(masks),
            _ => pairing.rivals.push([images, masks].concat()),
        }
    }
    pairing
}
