//! What is said of the files that didn't become pairs.

use super::Found;
use super::pairing::numbered;
use super::walk::Entry;
use crate::config::{Plan, setting};
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::diagnostic::{Code, Diagnostic};
use crate::words::{agree, count, nearest};
use std::collections::HashSet;
use std::path::Path;

const SKIP: &str = "data.skip_unpaired = true";
const AS_BACKGROUND: &str = "data.missing_masks = \"background\"";

pub fn report(found: &mut Found, plan: &Plan) {
    // A test split with no masks at all is unlabelled, not faulty. Pascal VOC labels only some of its images.
    let labelled_test = found.pairs.iter().any(|pair| pair.split == Some(Split::Test));
    let is_expected = |image: &mut Entry| {
        (!labelled_test && image.split() == Some(Split::Test)) || found.convention.layout == "Pascal VOC"
    };
    found.unused.extend(found.lone_images.extract_if(.., is_expected).map(|image| image.part.to_string()));
    if !found.unused.is_empty() {
        let message = format!("left out {} that no split, list or mask claims", count(found.unused.len(), "picture"));
        found.diagnostics.push(Diagnostic::remark(Code::LeftOut, message).files(&found.unused));
    }
    let explained = label_studio(found).or_else(|| off_by_one(found).filter(|_| !plan.data.skip.unpaired));
    let said = explained.map_or_else(|| unpaired(found, plan), |error| vec![error]);
    found
        .diagnostics
        .extend(said.into_iter().chain(rivals(found, plan)).chain(backgrounds(found, plan)).collect::<Vec<_>>());
}

fn label_studio(found: &Found) -> Option<Diagnostic> {
    let is_of_task = |mask: &Entry| mask.stem().starts_with("task-") && mask.stem().contains("-annotation-");
    (found.pairs.is_empty() && found.lone_masks.iter().any(is_of_task)).then(|| {
        Diagnostic::error(
            Code::Unpaired,
            "these are Label Studio's brush masks, which are named by task and not by image",
        )
        .files(found.lone_masks.iter().map(|mask| &mask.part))
        .help("export the project as COCO; for brush labels that is \"Brush labels to COCO\"")
        .help("or rename each to IMAGE_LABEL.png, with the image that the JSON export gives for its task")
    })
}

/// Each run of images starts one number before its masks and ends one before them, or the other way round.
fn off_by_one(found: &Found) -> Option<Diagnostic> {
    let Found { pairs, lone_images, lone_masks, .. } = found;
    if pairs.len() < 2 || lone_images.is_empty() || lone_images.len() != lone_masks.len() {
        return None;
    }
    let key = |path: &Path, step: i64| {
        let stem = path.file_stem()?.to_string_lossy();
        numbered(&stem).map(|(before, number, after)| (path.with_file_name(format!("{before}*{after}")), number + step))
    };
    let images = HashSet::<_>::from_iter(pairs.iter().filter_map(|pair| key(&pair.image.path, 0)));
    let masks = HashSet::<_>::from_iter(pairs.iter().filter_map(|pair| key(pair.mask.path()?, 0)));
    let are_ends = |lone: &[Entry], paired: &HashSet<_>, inwards: i64| {
        let has = |entry: &Entry, step| key(entry.path(), step).is_some_and(|key| paired.contains(&key));
        lone.iter().all(|entry| has(entry, inwards) && !has(entry, -inwards))
    };
    let offset = [1, -1]
        .into_iter()
        .find(|&offset| are_ends(lone_images, &images, offset) && are_ends(lone_masks, &masks, -offset))?;
    let of_images = lone_images.iter().map(|image| (&image.part, "has no mask"));
    let error = Diagnostic::error(Code::Unpaired, "the masks seem to be numbered off by one")
        .findings(of_images.chain(lone_masks.iter().map(|mask| (&mask.part, "has no image"))))
        .note("each image would then be paired with its neighbour's mask")
        .fix("if so, set", [setting("data.mask_offset", offset)])
        .fix("if these files have only lost their partners, set", [SKIP]);
    Some(error)
}

fn unpaired(found: &Found, plan: &Plan) -> Vec<Diagnostic> {
    let lone = |entries: &[Entry], noun: &str, partner: &str, others: &[Entry]| {
        // Finding the nearest name costs a pass over all names, so only the ones shown get it.
        let hint = |(index, entry): (usize, &Entry)| {
            let near = nearest(entry.file_name(), others.iter().map(Entry::file_name).filter(|_| index < 5));
            (
                entry.part.to_string(),
                near.map(|name| format!("the nearest {partner} without a partner is {name}")).unwrap_or_default(),
            )
        };
        let message = format!("{} {} no {partner}", count(entries.len(), noun), agree(entries.len(), "has", "have"));
        (message, entries.iter().enumerate().map(hint).collect::<Vec<_>>())
    };
    let missing = found.missing.iter().map(|(place, name)| (place.clone(), format!("\"{name}\""))).collect();
    let kinds = [
        lone(&found.lone_images, "image", "mask", &found.lone_masks),
        lone(&found.lone_masks, "mask", "image", &found.lone_images),
        (
            format!(
                "{} {} no file",
                count(found.missing.len(), "listed name"),
                agree(found.missing.len(), "fits", "fit")
            ),
            missing,
        ),
    ];
    let rule =
        found.pairs.first().map(|pair| format!("files are paired by name, as {} with {}", pair.image, pair.mask));
    let is_asked = found.diagnostics.first_error().is_some();
    let say = |(nth, (message, files)): (usize, (String, Vec<_>))| {
        let error = Diagnostic::error(Code::Unpaired, &message).findings(files);
        let Some(rule) = &rule else {
            return error.help(
                "no name is shared at all: say how the names differ, as in `data.image_pattern = \"*_sat\"` and \
                 `data.mask_pattern = \"*_mask\"`, or list the pairs in a manifest.csv",
            );
        };
        if plan.data.skip.unpaired {
            return Diagnostic {
                files: error.files,
                ..Diagnostic::remark(Code::LeftOut, format!("left out: {message}"))
            };
        }
        let error = error.note(rule).fix("add or rename the files; or, to leave these out, set", [SKIP]);
        if nth == 0 && found.lone_masks.is_empty() {
            error.fix("if they show no object, set", [AS_BACKGROUND])
        } else {
            error
        }
    };
    // Until a question about the layout is answered, any file may seem to lack its partner.
    let is_said = |files: &Vec<_>| !files.is_empty() && (rule.is_some() || !is_asked);
    kinds.into_iter().enumerate().filter(|(_, (_, files))| is_said(files)).map(say).collect()
}

/// Images that no shape was drawn on may be negatives, or may never have been looked at.
fn backgrounds(found: &Found, plan: &Plan) -> Option<Diagnostic> {
    let is_blank = |pair: &&Pair| match &pair.mask {
        MaskSource::Empty => true,
        MaskSource::Drawn(_, drawing) => drawing.shapes.is_empty() && drawing.fault.is_none(),
        _ => false,
    };
    let blank = Vec::from_iter(found.pairs.iter().filter(is_blank));
    let has_no_file = matches!(blank.first()?.mask, MaskSource::Empty);
    let lacks = if has_no_file { "label file" } else { "annotation" };
    let message = format!("{} {} no {lacks}", count(blank.len(), "image"), agree(blank.len(), "has", "have"));
    let files = blank.iter().map(|pair| &pair.image);
    // A table of run lengths has a row that says so. A few without shapes are usual in any export.
    let is_meant = found.convention.layout == "run-length" || (!has_no_file && 10 * blank.len() <= found.pairs.len());
    if plan.mask_options().missing_is_background || is_meant {
        return Some(Diagnostic::remark(Code::Unpaired, message).files(files).note("each is read as all background"));
    }
    let names = Vec::from_iter(plan.data.exclude.iter().chain(blank.iter().map(|pair| &pair.name)).map(String::as_str));
    let warning = Diagnostic::warning(Code::Unpaired, message)
        .files(files)
        .note(format!("{} means by that an image with no objects, and so they are read", found.convention.layout))
        .fix("if they are only unlabelled, set", [setting("data.exclude", names)])
        .fix("if they show no object, set", [AS_BACKGROUND]);
    Some(warning)
}

fn rivals(found: &Found, plan: &Plan) -> Option<Diagnostic> {
    const MOST_NAMES: usize = 40;
    let names = found.rivals.iter().flatten().map(|entry| &entry.name);
    let excluded = Vec::from_iter(plan.data.exclude.iter().chain(names).map(String::as_str));
    let number = Some(found.rivals.len()).filter(|&number| number > 0)?;
    let message = format!("{} {} more than one image or mask", count(number, "name"), agree(number, "fits", "fit"));
    let error = Diagnostic::error(Code::DoublePartner, message)
        .files(found.rivals.iter().flatten().map(|entry| &entry.part))
        .help("remove the extra files, or narrow `data.images`, `data.masks` or their patterns");
    Some(if excluded.len() <= MOST_NAMES {
        error.fix("to leave them all out, set", [setting("data.exclude", excluded)])
    } else {
        error
    })
}
