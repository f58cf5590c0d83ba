//! A data folder's files, sorted into images and masks as far as the config and their names tell.

use super::channels::Channels;
use super::sides::{self, Sides};
use super::stacks;
use super::volumes::Role;
use super::walk::{self, Entry, Kind, extension, without_extension};
use crate::config::{Plan, SidePlan, Size};
use crate::data::read::pair::MaskSource;
use crate::data::read::place::Place;
use crate::data::read::survey::MaskFacts;
use crate::data::read::{Decoder, guarded, mask::Mask, npy};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::shell_word;
use std::collections::HashSet;
use std::path::Path;

pub struct Folder<'a> {
    pub root: &'a Path,
    pub plan: &'a Plan,
    pub entries: &'a [Entry],
    /// Each by its first channel.
    pub images: Vec<Entry>,
    pub channels: Channels,
    /// Empty if the labels aren't pictures.
    pub masks: Vec<Entry>,
    /// Pictures that are neither.
    pub unclaimed: Vec<String>,
    stated_masks: Option<Vec<Entry>>,
    decoder: Decoder<'a>,
}

impl<'a> Folder<'a> {
    pub fn new(root: &'a Path, entries: &'a [Entry], role: Role, plan: &'a Plan, decoder: Decoder<'a>) -> Result<Self> {
        let stated_images = stated_side(root, entries, role, &plan.data.images, plan, "data.images")?;
        let stated_masks = stated_side(root, entries, role, &plan.data.masks, plan, "data.masks")?;
        let pictures = pictures(entries);
        let is_mask = |entry: &Entry| looks_like_mask(entry, decoder);
        let found = |pictures: &[&'_ Entry]| -> [Vec<Entry>; 2] {
            let Sides { images, masks } = sides::tell_apart(pictures, &is_mask);
            [owned(images), owned(masks)]
        };
        let [mut images, masks] =
            match (stated_images.as_deref().map(self::pictures), stated_masks.as_deref().map(self::pictures)) {
                (None, None) => found(&pictures),
                (Some(images), Some(masks)) if names(&images) == names(&masks) => found(&images),
                (Some(images), Some(masks)) => [owned(without(&images, &masks)), owned(masks)],
                (None, Some(masks)) => {
                    let others = without(&pictures, &masks);
                    // Another observer's masks are no images either.
                    let rest = without(&others, &sides::tell_apart(&pictures, &is_mask).masks);
                    [owned(sides::likely_images(if rest.is_empty() { others } else { rest })), owned(masks)]
                }
                (Some(images), None) => {
                    let masks = sides::tell_apart(&pictures, &is_mask).masks;
                    [owned(images.clone()), owned(without(if masks.is_empty() { &pictures } else { &masks }, &images))]
                }
            };
        let mut tags = plan.image_options().channels.clone();
        if !tags.is_empty() && stated_images.is_none() {
            images = owned(without(&pictures, &Vec::from_iter(&masks)));
        } else if tags.is_empty() && masks.first().is_some_and(|mask| mask.folders().any(|folder| folder == "labelsTr"))
        {
            tags = super::channels::numbered_tags(&images);
        }
        let (images, channels) = Channels::join(images, &tags);
        let claimed =
            HashSet::<_>::from_iter(images.iter().chain(&masks).chain(channels.later()).map(|entry| &entry.name));
        let unclaimed = entries.iter().filter(|entry| entry.has_pixels() && !claimed.contains(&entry.name));
        let unclaimed = unclaimed.filter(|_| stated_masks.is_none()).map(|entry| entry.part.to_string()).collect();
        Ok(Self { root, plan, entries, images, channels, masks, unclaimed, stated_masks, decoder })
    }

    /// Whether the config says where either side is.
    pub fn is_stated(&self) -> bool {
        let data = &self.plan.data;
        [&data.images, &data.masks].iter().any(|side| !side.places.is_empty() || side.pattern.is_some())
    }

    /// Those that may hold the labels.
    pub fn label_files(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.stated_masks.as_deref().unwrap_or(self.entries).iter().filter(move |entry| entry.kind == kind)
    }

    pub fn looks_like_mask(&self, entry: &Entry) -> bool {
        looks_like_mask(entry, self.decoder)
    }

    pub fn read_mask(&self, entry: &Entry) -> Option<Mask> {
        read_mask(entry, self.decoder)
    }
}

fn read_mask(entry: &Entry, decoder: Decoder) -> Option<Mask> {
    let first = guarded(&entry.part, || stacks::pictures(&entry.part, None, 1, false)).ok()?.swap_remove(0);
    Decoder { masks: Default::default(), ..decoder }
        .mask(&MaskSource::Pixels(first), Size { height: 1, width: 1 }, &Place::Nowhere)
        .ok()
}

fn looks_like_mask(entry: &Entry, decoder: Decoder) -> bool {
    read_mask(entry, decoder).is_some_and(|mask| !MaskFacts::new(&mask).is_photograph())
}

/// Without lists of names or numbers beside a few large arrays, and without the decoded copies that YOLO's trainer keeps.
fn pictures(entries: &[Entry]) -> Vec<&Entry> {
    const FEW: usize = 64;
    let is_npy = |entry: &Entry| entry.part.member.is_none() && extension(&entry.name) == "npy";
    let arrays = entries.iter().filter(|entry| entry.kind == Kind::Array).count();
    let of_kind = |kind| entries.iter().filter(move |entry| arrays > 0 && entry.kind == kind);
    let images = HashSet::<_>::from_iter(of_kind(Kind::Picture).map(|image| without_extension(&image.name)));
    let labels = HashSet::<_>::from_iter(of_kind(Kind::Text).map(Entry::stem));
    let is_yolo = of_kind(Kind::Picture).any(|image| labels.contains(image.stem()));
    let is_copy = |entry: &Entry| is_yolo && images.contains(without_extension(&entry.name));
    let is_extra =
        |entry: &Entry| is_npy(entry) && (is_copy(entry) || (arrays <= FEW && npy::is_side_table(&entry.part)));
    entries.iter().filter(|entry| entry.has_pixels() && !(entry.kind == Kind::Array && is_extra(entry))).collect()
}

fn owned(entries: Vec<&Entry>) -> Vec<Entry> {
    entries.into_iter().cloned().collect()
}

fn names<'a>(entries: &[&'a Entry]) -> HashSet<&'a str> {
    entries.iter().map(|entry| entry.name.as_str()).collect()
}

fn without<'a>(entries: &[&'a Entry], others: &[&Entry]) -> Vec<&'a Entry> {
    let others = names(others);
    entries.iter().copied().filter(|entry| !others.contains(entry.name.as_str())).collect()
}

pub fn is_isic(root: &Path) -> bool {
    root.ends_with("isic2017")
}

pub fn download_hint(root: &Path) -> String {
    let out = if root == Path::new("data/isic2017") { String::new() } else { format!(" --out {}", shell_word(root)) };
    format!("run `surefoot download isic2017{out}`, or pass `--data DIR`")
}

pub fn missing(path: &Path, plan: &Plan, key: &str) -> Diagnostic {
    let resolved = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let (message, help) = match (path.exists(), key) {
        (true, _) => {
            ("the data's path is a file, not a folder", "name the folder that holds the images and the masks".into())
        }
        (false, "data.root") if is_isic(path) => ("the data folder doesn't exist", download_hint(path)),
        (false, "data.root") => (
            "the data folder doesn't exist",
            "pass `--data DIR`; data/README.md says how to get the presets' data".into(),
        ),
        (false, _) => ("a folder of the data doesn't exist", format!("write `{key}` as a path from the data folder")),
    };
    Diagnostic::error(Code::NoData, message).file(resolved.display()).mark(plan.origin(key), "named here").help(help)
}

/// The files that the config names for one side, if it does.
fn stated_side(
    root: &Path,
    entries: &[Entry],
    role: Role,
    side: &SidePlan,
    plan: &Plan,
    key: &str,
) -> Result<Option<Vec<Entry>>> {
    let mut files = if side.places.is_empty() { side.pattern.as_ref().map(|_| entries.to_vec()) } else { Some(vec![]) };
    for place in &side.places {
        if !place.exists() {
            return Err(missing(place, plan, key).into());
        }
        files
            .get_or_insert_default()
            .extend(role.apply(walk::list(root, &place.components().collect::<std::path::PathBuf>())?.entries));
    }
    if let Some(files) = &mut files {
        files.retain(|entry| side.pattern.is_none() || side.starred(entry).is_some());
    }
    Ok(files)
}
