//! The ways in which people store labels. To add one, write a [`Layout`] and give it its place in [`ALL`].

mod cityscapes;
mod described;
mod dicom;
mod geojson;
mod labelme;
mod manifest;
mod matlab;
mod nnunet;
mod pictures;

mod voc;
mod yolo;

use super::folder::{self, Folder};
use super::walk::{Entry, Kind};
use super::{Found, class_names, roles, sides};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::{count, list};
use std::collections::{BTreeMap, HashSet};

pub trait Layout {
    /// `None` if the folder isn't laid out so. It fails if it is, and can't be used.
    fn read(&self, folder: &Folder) -> Result<Option<Found>>;
}

/// The first that knows a folder reads it.
const ALL: &[&dyn Layout] = &[
    &manifest::Manifest,
    &dicom::Dicom,
    &cityscapes::Cityscapes,
    &voc::Voc,
    &nnunet::NnUnet,
    &pictures::Pictures,
    &described::COCO,
    &described::VIA,
    &described::CVAT,
    &geojson::GeoJson,
    &labelme::LabelMe,
    &yolo::Yolo,
    &described::RUN_LENGTHS,
    &matlab::Matlab,
];

pub fn read(folder: &Folder) -> Result<Found> {
    let found = ALL.iter().find_map(|layout| layout.read(folder).transpose());
    found.unwrap_or_else(|| Err(no_pairs(folder).into()))
}

/// The files of a kind that has one for each image. They lie together, so one with no image is still found, and reported.
fn beside_labels<'a>(folder: &'a Folder, kind: Kind) -> Vec<&'a Entry> {
    let stems: HashSet<_> = folder.images.iter().map(Entry::stem).collect();
    let is_for_an_image = |entry: &&Entry| {
        let stem = folder.plan.data.masks.starred(entry).unwrap_or(entry.stem());
        stems.contains(stem) || stems.contains(super::walk::without_extension(stem))
    };
    let folders: HashSet<_> = folder.label_files(kind).filter(is_for_an_image).map(Entry::folder).collect();
    let is_list = |entry: &Entry| {
        class_names::is_list(entry) || (roles::split(entry.stem()).is_some() && !is_for_an_image(&entry))
    };
    folder.label_files(kind).filter(|entry| folders.contains(entry.folder()) && !is_list(entry)).collect()
}

fn no_pairs(folder: &Folder) -> Diagnostic {
    /// So many are looked into.
    const MOST_FOLDERS: usize = 24;
    let root = folder.root;
    let resolved = std::path::absolute(root).unwrap_or_else(|_| root.into());
    let pictures = Vec::from_iter(folder.entries.iter().filter(|entry| entry.has_pixels()));
    if pictures.is_empty() {
        let help = if folder::is_isic(root) {
            folder::download_hint(root)
        } else {
            "unpack any archives; Surefoot reads PNG, JPEG, TIFF, BMP, GIF, WebP, .npy, .npz, HDF5, NIfTI, NRRD, MetaImage and DICOM".into()
        };
        return Diagnostic::error(Code::NoData, "the data folder holds no images").file(resolved.display()).help(help);
    }
    let examples = BTreeMap::from_iter(pictures.iter().map(|&entry| (entry.folder(), entry)));
    let message = format!("found {}, but not which are images and which are masks", count(pictures.len(), "picture"));
    let mut question = Diagnostic::error(Code::Layout, message)
        .file(resolved.display())
        .note(format!("the pictures are in: {}", list(examples.keys())));
    let looked_at = examples.iter().filter(|(name, _)| examples.len() <= MOST_FOLDERS && **name != ".");
    let (masks, images): (BTreeMap<&str, &Entry>, BTreeMap<_, _>) =
        looked_at.map(|(&name, &entry)| (name, entry)).partition(|(_, entry)| folder.looks_like_mask(entry));
    let [masks, images] = [masks, images].map(|side| Vec::from_iter(side.into_keys()));
    let readings = match (&images[..], &masks[..]) {
        ([], &[first, second]) => vec![[vec![first], vec![second]], [vec![second], vec![first]]],
        ([_, ..], [_, ..]) => vec![[images, masks]],
        _ => vec![],
    };
    for [images, masks] in readings {
        question = question.fix(format!("if the masks are in {}, set", list(&masks)), sides::settings(images, masks));
    }
    question.help("put them in images/ and masks/, or set `data.images` and `data.masks`, or `data.mask_pattern = \"*_mask.png\"`")
}
