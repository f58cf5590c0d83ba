//! Data sets whose labels are COCO, LabelMe or YOLO files.

use super::conventions::{self, Convention};
use super::walk::{Entry, Kind, file_name};
use super::{Found, pairing, roles};
use crate::config::{DataPlan, setting};
use crate::data::read::pair::{MaskSource, Pair};
use crate::data::read::{annotations, guarded};
use crate::diagnostic::{Code, Diagnostic, Result};

use crate::{files, limits};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// `candidates` may hold the labels. `entries` may hold the names of the classes.
pub fn find(images: &[&Entry], candidates: &[Entry], entries: &[Entry], plan: &DataPlan) -> Result<Option<Found>> {
    let stems: HashSet<_> = images.iter().map(|image| image.stem()).collect();
    let of_kind = |kind| candidates.iter().filter(move |entry| entry.kind == kind);
    let is_for_an_image = |entry: &&Entry| stems.contains(plan.masks.starred(entry).unwrap_or(entry.stem()));
    // Label files lie together, so one with no image is still found, and reported.
    let beside_labels = |kind| {
        let folders: HashSet<_> = of_kind(kind).filter(is_for_an_image).map(|entry| entry.path().parent()).collect();
        let is_list = |entry: &Entry| {
            conventions::is_class_list(entry) || (roles::split(entry.stem()).is_some() && !is_for_an_image(&entry))
        };
        of_kind(kind).filter(|entry| folders.contains(&entry.path().parent()) && !is_list(entry)).collect::<Vec<_>>()
    };

    if let files @ [_, ..] = &beside_labels(Kind::Json)[..] {
        let mut found =
            Found::paired(pairing::pair(images, files, plan), |file| MaskSource::LabelMe(file.path().into()));
        found.convention = Convention::of_annotations("LabelMe", &conventions::class_list(entries).unwrap_or_default());
        return Ok(Some(found));
    }
    if let files @ [_, ..] = &beside_labels(Kind::Text)[..] {
        let names: Arc<[_]> =
            conventions::yolo_names(entries).or_else(|| conventions::class_list(entries)).unwrap_or_default().into();
        let mut found = Found::paired(pairing::pair(images, files, plan), |file| {
            MaskSource::Yolo(file.path().into(), names.clone())
        });
        found.convention = Convention::of_annotations("YOLO", &names);
        add_yolo_backgrounds(&mut found);
        return Ok(Some(found));
    }
    coco(images, &of_kind(Kind::Json).filter(|file| looks_like_coco(file)).collect::<Vec<_>>())
}

/// In YOLO, an image without a label file has no objects. A whole split without any is unlabelled.
fn add_yolo_backgrounds(found: &mut Found) {
    let labelled: HashSet<_> = found.pairs.iter().map(|pair| pair.split).collect();
    let empty = found.lone_images.extract_if(.., |image| labelled.contains(&image.split()));
    found
        .pairs
        .extend(empty.map(|image| Pair::new(image.name.clone(), image.part.clone(), MaskSource::Empty, image.split())));
}

fn looks_like_coco(file: &Entry) -> bool {
    // One that is too large counts, so that the limit is reported.
    let text = files::read_text(file.path(), limits::JSON_BYTES);
    text.map_or(true, |text| text.contains("\"image_id\"") && text.contains("\"category_id\""))
}

fn coco(images: &[&Entry], files: &[&Entry]) -> Result<Option<Found>> {
    let mut by_file_name = HashMap::<_, Vec<&Entry>>::new();
    images.iter().for_each(|image| by_file_name.entry(image.file_name()).or_default().push(image));
    let (mut found, mut categories, mut described_in) = (Found::default(), Vec::new(), HashMap::new());
    for file in files {
        let coco = match guarded(&file.part, || annotations::coco(file.path())) {
            Ok(coco) => coco,
            Err(fault) => {
                found.faults.push(fault);
                continue;
            }
        };
        categories.extend(coco.categories);
        let split = roles::split(file.stem()).or(file.split());
        for (written, drawing) in coco.images {
            let written = written.replace('\\', "/");
            let Some(image) = closest(by_file_name.get(file_name(&written)).map_or(&[], Vec::as_slice), &written, file)
            else {
                found.missing.push((file.part.to_string(), written));
                continue;
            };
            if described_in.insert(&image.name, file).is_some() {
                let question =
                    Diagnostic::error(Code::Layout, "an image is described twice in the COCO files").file(&image.part);
                let offer = |question: Diagnostic, file: &&Entry| {
                    question.fix("to use one file, set", [setting("data.masks", file.name.as_str())])
                };
                return Err(files.iter().fold(question, offer).into());
            }
            let mask = MaskSource::Coco(file.part.path.clone(), drawing.into());
            found.pairs.push(Pair::new(image.name.clone(), image.part.clone(), mask, split.or(image.split())));
        }
    }
    found.unused = images
        .iter()
        .filter(|image| !described_in.contains_key(&image.name))
        .map(|image| image.part.to_string())
        .collect();
    found.convention = Convention::of_annotations("COCO", &categories);
    Ok((!files.is_empty()).then_some(found))
}

/// Of several images with one file name, the only one whose folders agree best with the path and the COCO file.
fn closest<'a>(namesakes: &[&'a Entry], written: &str, file: &Entry) -> Option<&'a Entry> {
    let agreement = |image: &Entry| {
        let tail = image.name.rsplit('/').zip(written.rsplit('/')).take_while(|(a, b)| a == b).count();
        let head = image.folders().zip(file.folders()).take_while(|(a, b)| a == b).count();
        (tail, image.split() == roles::split(file.stem()).or(file.split()), head)
    };
    let best = namesakes.iter().map(|image| agreement(image)).max()?;
    let mut closest = namesakes.iter().filter(|image| agreement(image) == best);
    closest.next().filter(|_| closest.next().is_none()).copied()
}
