//! Which pictures are images, and which are masks.

use super::pairing;
use super::roles::{self, Role};
use super::walk::{Entry, Kind, extension, without_extension};
use crate::config::setting;
use std::collections::{BTreeMap, HashSet};

#[derive(Default)]
pub struct Sides<'a> {
    pub images: Vec<&'a Entry>,
    pub masks: Vec<&'a Entry>,
}

/// Tries folders, then file names, then file types. With no masks found, all pictures are images. `is_mask` looks into a file.
pub fn tell_apart<'a>(pictures: &[&'a Entry], is_mask: &dyn Fn(&Entry) -> bool) -> Sides<'a> {
    let found = by_folder(pictures).or_else(|| by_name(pictures)).or_else(|| by_ending(pictures, is_mask));
    found.or_else(|| by_type(pictures)).unwrap_or_else(|| Sides { images: pictures.to_vec(), masks: vec![] })
}

fn partition<'a>(pictures: &[&'a Entry], is_mask: impl Fn(&Entry) -> bool) -> Option<Sides<'a>> {
    let (masks, images): (Vec<_>, Vec<_>) = pictures.iter().partition(|entry| is_mask(entry));
    (!masks.is_empty() && !images.is_empty()).then_some(Sides { images, masks })
}

fn by_folder<'a>(pictures: &[&'a Entry]) -> Option<Sides<'a>> {
    let first: Vec<_> = pictures.iter().take(1).flat_map(|entry| entry.folders()).collect();
    let shared = |entry: &&Entry| entry.folders().zip(&first).take_while(|(a, b)| a == *b).count();
    let shared = pictures.iter().map(shared).min().unwrap_or(0);

    let [mut images, mut unnamed, mut masks, mut of_classes] = [const { Vec::new() }; 4];
    for neighbours in pictures.chunk_by(|a, b| a.folders().eq(b.folders())) {
        let folders: Vec<_> = neighbours[0].folders().collect();
        // The deepest folder with a role decides. Those above all pictures tell none apart.
        match (shared..folders.len()).rev().find_map(|depth| Some((depth, roles::role(folders[depth])?))) {
            None => unnamed.extend(neighbours),
            Some((_, Role::Image)) => images.extend(neighbours),
            Some((depth, _)) if roles::words(folders[depth]).concat() == "segmentationclass" => {
                of_classes.extend(neighbours)
            }
            Some((_, Role::Mask)) => masks.extend(neighbours),
        }
    }
    let images = if images.is_empty() { unnamed } else { images };
    // Pascal VOC also holds masks of objects, and pictures of masks.
    let masks = if of_classes.is_empty() { masks } else { of_classes };
    (!images.is_empty() && !masks.is_empty()).then_some(Sides { images, masks })
}

fn by_name<'a>(pictures: &[&'a Entry]) -> Option<Sides<'a>> {
    let stems = HashSet::<_>::from_iter(pictures.iter().map(|entry| entry.stem()));
    let telling = |entry: &Entry| -> HashSet<String> {
        let tells = |word: &String| match word.as_str() {
            // As CamVid's. Without such a partner it is more likely a left knee.
            "l" => entry.stem().strip_suffix("_L").is_some_and(|image| stems.contains(image)),
            "y" => entry.kind == Kind::Array,
            word => roles::word_role(word) == Some(Role::Mask),
        };
        roles::words(entry.stem()).into_iter().filter(tells).collect()
    };
    let in_all = pictures.iter().map(|entry| telling(entry)).reduce(|all, own| &all & &own)?;
    partition(pictures, |entry| !telling(entry).is_subset(&in_all))
}

/// `a_anna.png` beside `a.jpg`, if such files hold labels.
fn by_ending<'a>(pictures: &[&'a Entry], is_mask: &dyn Fn(&Entry) -> bool) -> Option<Sides<'a>> {
    /// So many kinds of ending are looked into.
    const MOST: usize = 64;
    let stems = HashSet::<_>::from_iter(pictures.iter().map(|entry| entry.stem()));
    let ending = |entry: &Entry| {
        let start = pairing::starts(entry.stem()).find(|start| stems.contains(start))?;
        Some(entry.stem()[start.len()..].trim_end_matches(|c: char| c.is_ascii_digit()).to_owned())
    };
    let mut examples = BTreeMap::new();
    for (ending, entry) in pictures.iter().filter_map(|entry| Some((ending(entry)?, entry))) {
        examples.entry(ending).or_insert(entry);
    }
    let of_masks = HashSet::<_>::from_iter(
        examples.iter().take(MOST).filter(|(_, entry)| is_mask(entry)).map(|(ending, _)| ending),
    );
    partition(pictures, |entry| ending(entry).is_some_and(|ending| of_masks.contains(&ending)))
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

pub fn places(key: &str, folders: Vec<&str>) -> String {
    if let [folder] = folders[..] { setting(key, folder) } else { setting(key, folders) }
}
