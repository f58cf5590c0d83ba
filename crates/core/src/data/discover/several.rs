//! Images with several mask files: one for each object, for each class, or for each observer.

use super::folder::Folder;
use super::pairing::{SEPARATORS, bare_name, starts, without_mask_words};
use super::walk::Entry;
use super::{Found, roles, sides};
use crate::config::{MaskFiles, MaskValue, setting};
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::diagnostic::{Code, Diagnostic, Help};
use crate::words::{agree, count, list};
use std::collections::{BTreeMap, BTreeSet};

pub type Owned<'a> = (&'a Entry, Vec<&'a Entry>);

/// A mask's kind, given its image.
type Kind = fn(&Entry, &Entry) -> String;

/// The deepest folder that says more than "masks" or "train".
fn by_folder(_: &Entry, mask: &Entry) -> String {
    let telling = |folder: &str| {
        let words = roles::words(folder);
        let kept = Vec::from_iter(words.iter().filter(|word| Split::from_word(word).is_none()).map(String::as_str));
        match kept[..] {
            [] => None,
            [word] if roles::word_role(word).is_some() => None,
            _ if kept.len() == words.len() => Some(folder.into()),
            _ => Some(kept.join("_")),
        }
    };
    mask.folders().rev().find_map(telling).unwrap_or_else(|| by_parent(mask, mask))
}

fn by_parent(_: &Entry, mask: &Entry) -> String {
    mask.folders().next_back().unwrap_or_default().into()
}

/// What the mask's name has after its image's.
fn ending<'a>(image: &Entry, mask: &'a Entry) -> &'a str {
    let own = bare_name(image.stem());
    let start = [mask.stem()].into_iter().chain(starts(mask.stem())).filter(|start| bare_name(start) == own).last();
    &mask.stem()[start.filter(|_| !own.is_empty()).map_or(0, str::len)..]
}

/// That ending, without an object's number and without "mask".
fn by_name(image: &Entry, mask: &Entry) -> String {
    let ending = ending(image, mask);
    let unnumbered = ending.trim_end_matches(|c: char| c.is_ascii_digit());
    let ending = if unnumbered.is_empty() || unnumbered.ends_with(SEPARATORS) { unnumbered } else { ending };
    let ending = ending.trim_matches(SEPARATORS);
    let short = without_mask_words(ending);
    if short.is_empty() && ending.ends_with(|c: char| c.is_ascii_digit()) {
        ending.into()
    } else {
        short.trim_matches(SEPARATORS).into()
    }
}

/// The first way of naming that tells one image's masks apart or, if each has one, those of different images.
fn naming(images: &[Owned]) -> Option<Kind> {
    let differ = |kind: &Kind, images: &[Owned]| {
        let kinds = images.iter().flat_map(|(image, masks)| masks.iter().map(|mask| kind(image, mask)));
        BTreeSet::from_iter(kinds).len() > 1
    };
    let kinds: [Kind; 3] = [by_folder, by_name, by_parent];
    let within = kinds.into_iter().find(|kind| images.chunks(1).any(|image| differ(kind, image)));
    let has_several = images.iter().any(|(_, masks)| masks.len() > 1);
    within.or_else(|| kinds.into_iter().find(|kind| !has_several && differ(kind, images)))
}

/// Makes pairs of them as `data.mask_files` says, or asks.
pub fn add(found: &mut Found, folder: &Folder, images: &[Owned]) {
    let kind = naming(images);
    let Some(files) = folder.plan.mask_options().files else {
        let has_several = |image: &&Owned| image.1.len() > 1;
        let several = Vec::from_iter(images.iter().filter(has_several).cloned());
        return found.diagnostics.extend((!several.is_empty()).then(|| question(folder, &several, images, kind)));
    };
    let meaning = |image, mask| match (files, kind.unwrap_or(by_folder)(image, mask)) {
        (MaskFiles::Objects, _) => MaskValue::whole(1),
        (_, name) if name.is_empty() => MaskValue::Name("unnamed".into()),
        (_, name) => MaskValue::Name(name.into()),
    };
    for (image, masks) in images {
        let layers = masks.iter().map(|mask| (meaning(image, mask), mask.part.clone())).collect();
        let split = image.split().or_else(|| masks[0].split());
        found.pairs.push(Pair::new(image.name.clone(), image.part.clone(), MaskSource::Layers(layers), split));
    }
}

/// Whether the first images' masks cover about the same pixels.
fn agree_in_place(folder: &Folder, images: &[Owned]) -> bool {
    let foreground = |entry: &Entry| {
        let mask = folder.read_mask(entry)?;
        Some(mask.to_labels(mask.size, &mask.bright_values()))
    };
    let [mut both, mut either] = [0, 0];
    for (first, second) in images.iter().take(4).filter_map(|(_, masks)| foreground(masks[0]).zip(foreground(masks[1])))
    {
        both += first.iter().zip(&second).filter(|(a, b)| **a && **b).count();
        either += first.iter().zip(&second).filter(|(a, b)| **a || **b).count();
    }
    2 * both > either
}

/// The line that keeps only these masks, which are of one kind.
fn only(masks: &[(&Entry, &Entry)], others: &BTreeSet<&str>) -> Option<String> {
    const MOST_FOLDERS: usize = 8;
    let folders = BTreeSet::from_iter(masks.iter().map(|(_, mask)| mask.folder()));
    if folders.is_disjoint(others) && folders.len() <= MOST_FOLDERS {
        return Some(sides::places("data.masks", Vec::from_iter(folders)));
    }
    let endings = BTreeSet::from_iter(masks.iter().map(|(image, mask)| mask.stem().strip_prefix(image.stem())));
    let [Some(ending)] = Vec::from_iter(endings)[..] else { return None };
    (!ending.is_empty()).then(|| setting("data.mask_pattern", format!("*{ending}")))
}

fn question(folder: &Folder, several: &[Owned], all: &[Owned], kind: Option<Kind>) -> Diagnostic {
    const MOST_CLASSES: usize = 64;
    const MOST_OBSERVERS: usize = 4;
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (image, mask) in all.iter().flat_map(|(image, masks)| masks.iter().map(move |mask| (*image, *mask))) {
        kinds.entry(kind.map_or_else(String::new, |kind| kind(image, mask))).or_default().push((image, mask));
    }
    let masks: usize = kinds.values().map(Vec::len).sum();
    // Names that no two images share are those of objects.
    let has_kinds = (2..=MOST_CLASSES).contains(&kinds.len()) && (kinds.len() < masks || all.len() == 1);
    let help = |text: String, line| Help { text, settings: vec![line] };
    let objects =
        help("if each is an object, and all are foreground, set".into(), setting("data.mask_files", "objects"));
    let names = kinds.keys().map(|name| if name.is_empty() { "the masks with no name of their own" } else { name });
    let classes = help(format!("if {} are classes, set", list(names)), setting("data.mask_files", "classes"));

    // Beside `manual` or `labels`, a folder called `mask` is often only the field of view.
    let is_vague = |name: &str| name.to_lowercase().trim_end_matches('s') == "mask";
    let mut choices = Vec::new();
    for (name, own) in kinds.iter().filter(|_| has_kinds && kinds.len() <= MOST_OBSERVERS) {
        let others = kinds.iter().filter(|(other, _)| *other != name).flat_map(|(_, masks)| masks);
        let line = only(own, &others.map(|(_, mask)| mask.folder()).collect());
        choices.extend(
            line.map(|line| (is_vague(name), help(format!("if the labels are those of {name} alone, set"), line))),
        );
    }
    choices.sort_by_key(|(is_vague, _)| *is_vague);
    let are_alternatives =
        choices.iter().any(|(is_vague, _)| *is_vague) || (!choices.is_empty() && agree_in_place(folder, several));
    let choices = Vec::from_iter(choices.into_iter().map(|(_, help)| help));
    let joined = Vec::from_iter(has_kinds.then_some(classes).into_iter().chain([objects]));

    let message = format!("{} {} several masks", count(several.len(), "image"), agree(several.len(), "has", "have"));
    let code = if has_kinds { Code::Layout } else { Code::DoublePartner };
    let files =
        several.iter().flat_map(|(image, masks)| masks.iter().map(|mask| (&mask.part, format!("for {}", image.name))));
    let help = if are_alternatives { [choices, joined] } else { [joined, choices] }.concat();
    Diagnostic { help, ..Diagnostic::error(code, message).findings(files) }
}
