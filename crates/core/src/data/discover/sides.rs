//! Which pictures are images, and which are masks.

use super::pairing;
use super::roles::{self, Role};
use super::walk::{Entry, Kind, extension, without_extension};
use crate::config::setting;
use crate::data::read::pair::Split;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::list;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

#[derive(Default)]
pub struct Sides<'a> {
    pub images: Vec<&'a Entry>,
    pub masks: Vec<&'a Entry>,
}

/// Tries folders, then file names, then file types. With no masks found, all pictures are images.
pub fn tell_apart<'a>(pictures: &[&'a Entry]) -> Result<Sides<'a>> {
    let found = by_folder(pictures)?.or_else(|| by_name(pictures)).or_else(|| by_type(pictures));
    Ok(found.unwrap_or_else(|| Sides { images: pictures.to_vec(), masks: vec![] }))
}

fn partition<'a>(pictures: &[&'a Entry], is_mask: impl Fn(&Entry) -> bool) -> Option<Sides<'a>> {
    let (masks, images): (Vec<_>, Vec<_>) = pictures.iter().partition(|entry| is_mask(entry));
    (!masks.is_empty() && !images.is_empty()).then_some(Sides { images, masks })
}

/// Mask folders that differ only in their split, with the files in them.
#[derive(Default)]
struct Family<'a> {
    folders: BTreeSet<String>,
    masks: Vec<&'a Entry>,
}

fn by_folder<'a>(pictures: &[&'a Entry]) -> Result<Option<Sides<'a>>> {
    let first: Vec<_> = pictures.iter().take(1).flat_map(|entry| entry.folders()).collect();
    let shared = |entry: &&Entry| entry.folders().zip(&first).take_while(|(a, b)| a == *b).count();
    let shared = pictures.iter().map(shared).min().unwrap_or(0);

    let (mut images, mut unnamed, mut families) = (vec![], vec![], BTreeMap::<String, Family>::new());
    for neighbours in pictures.chunk_by(|a, b| a.folders().eq(b.folders())) {
        let folders: Vec<_> = neighbours[0].folders().collect();
        // The deepest folder with a role decides. Those above all pictures tell none apart.
        match (shared..folders.len()).rev().find_map(|depth| Some((depth, roles::role(folders[depth])?))) {
            None => unnamed.extend(neighbours),
            Some((_, Role::Image)) => images.extend(neighbours),
            Some((depth, Role::Mask)) => {
                let mut words = roles::words(folders[depth]);
                words.retain(|word| Split::from_word(word).is_none());
                let family = families.entry(words.concat()).or_default();
                family.folders.insert(folders[..=depth].join("/"));
                family.masks.extend(neighbours);
            }
        }
    }
    let images = if images.is_empty() { unnamed } else { images };
    if images.is_empty() || families.is_empty() {
        return Ok(None);
    }
    // Pascal VOC also holds masks of objects, and pictures of masks.
    let masks = match families.remove("segmentationclass") {
        Some(family) => family.masks,
        None => join_families(families)?,
    };
    Ok(Some(Sides { images, masks }))
}

/// Folders that hold masks of different images are one set. Folders that compete for an image are a question.
fn join_families(families: BTreeMap<String, Family<'_>>) -> Result<Vec<&Entry>> {
    let mut owners = HashMap::new();
    let mut claims = families.iter().flat_map(|(name, family)| family.masks.iter().map(move |mask| (name, mask)));
    let compete = families.len() > 1
        && claims
            .any(|(name, mask)| *owners.entry((mask.split(), pairing::bare_name(mask.stem()))).or_insert(name) != name);
    if !compete {
        return Ok(families.into_values().flat_map(|family| family.masks).collect());
    }
    let mut families: Vec<_> = families.into_iter().collect();
    // Beside `manual` or `labels`, a folder called `mask` is often only the field of view.
    families.sort_by_key(|(name, _)| name.starts_with("mask"));
    let folders = || families.iter().flat_map(|(_, family)| &family.folders);
    let question = Diagnostic::error(
        Code::Layout,
        format!("{} folders could be the masks: {}", folders().count(), list(folders())),
    )
    .files(families.iter().map(|(_, family)| &family.masks[0].part));
    let offer = |question: Diagnostic, (_, family): &(String, Family)| {
        let folders: Vec<_> = family.folders.iter().map(String::as_str).collect();
        question.fix(format!("if the labels are in {}, set", list(&folders)), [places("data.masks", folders)])
    };
    Err(families.iter().fold(question, offer).into())
}

fn by_name<'a>(pictures: &[&'a Entry]) -> Option<Sides<'a>> {
    let telling = |entry: &Entry| -> HashSet<String> {
        let words = roles::words(entry.stem());
        let last = words.len().saturating_sub(1);
        let tells = |(index, word): &(usize, String)| match word.as_str() {
            "l" => *index == last,
            "y" => entry.kind == Kind::Array,
            word => roles::word_role(word) == Some(Role::Mask),
        };
        words.into_iter().enumerate().filter(tells).map(|(_, word)| word).collect()
    };
    let in_all = pictures.iter().map(|entry| telling(entry)).reduce(|all, own| &all & &own)?;
    partition(pictures, |entry| !telling(entry).is_subset(&in_all))
}

/// `001.bmp` beside `001.png`.
fn by_type<'a>(pictures: &[&'a Entry]) -> Option<Sides<'a>> {
    ["npy", "png", "gif"].into_iter().find_map(|mask_type| {
        let sides = partition(pictures, |entry| extension(&entry.name) == mask_type)?;
        let images: HashSet<_> = sides.images.iter().map(|entry| without_extension(&entry.name)).collect();
        sides.masks.iter().any(|mask| images.contains(without_extension(&mask.name))).then_some(sides)
    })
}

/// Of the pictures that aren't the masks, those that are likely to be the images.
pub fn likely_images(pictures: Vec<&Entry>) -> Vec<&Entry> {
    let role = |entry: &Entry| entry.folders().rev().find_map(roles::role);
    let with = |wanted| pictures.iter().copied().filter(|entry| role(entry) == wanted).collect::<Vec<_>>();
    [Some(Role::Image), None].into_iter().map(with).find(|images| !images.is_empty()).unwrap_or(pictures)
}

/// The lines that name the folders of both sides.
pub fn settings<'a>(
    images: impl IntoIterator<Item = &'a str>,
    masks: impl IntoIterator<Item = &'a str>,
) -> [String; 2] {
    [places("data.images", Vec::from_iter(images)), places("data.masks", Vec::from_iter(masks))]
}

fn places(key: &str, folders: Vec<&str>) -> String {
    if let [folder] = folders[..] { setting(key, folder) } else { setting(key, folders) }
}
