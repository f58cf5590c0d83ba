//! A folder becomes pairs of an image and a mask. Only names and headers are read here.

mod annotated;
mod conventions;
mod found;
mod lists;
mod manifest;
pub(super) mod pairing;
pub(super) mod predicted;
pub(super) mod roles;
pub(super) mod sides;
pub(super) mod stacks;
pub(super) mod synthetic;
pub(super) mod walk;

pub use conventions::Convention;
pub use found::Found;

pub use sides::settings as side_settings;
pub use walk::name_under;

use crate::config::{DataPlan, Plan, SidePlan};
use crate::data::read::fault::Fault;
use crate::data::read::pair::{MaskSource, Pair, Part, Split, channel_suffix};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::{count, list, shell_word};
use rayon::prelude::*;
use sides::Sides;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use walk::{Entry, Kind, Listing};

pub fn discover(root: &Path, plan: &Plan) -> Result<Found> {
    if !root.is_dir() {
        return Err(missing(root, plan, "data.root").into());
    }
    let Listing { entries, mut litter } = walk::list(root, root)?;
    // Predictions are masks only where the data is incomplete without them, as when they were made to be corrected.
    let is_complete = |found: &Found| found.diagnostics.first_error().is_none();
    let others = predicted::without_predictions(&entries);
    let mut found = match others.as_ref().and_then(|others| pair_up(root, others, plan).ok().filter(is_complete)) {
        Some(found) => {
            let kept = HashSet::<_>::from_iter(others.iter().flatten().map(Entry::path));
            litter.extend(entries.iter().map(Entry::path).filter(|path| !kept.contains(path)).map(Path::to_owned));
            found
        }
        None => pair_up(root, &entries, plan)?,
    };
    if !litter.is_empty() {
        let message = format!("skipped {} left by other programs", count(litter.len(), "file"));
        let remark = Diagnostic::remark(Code::LeftOut, message);
        found.diagnostics.push(remark.files(litter.iter().map(|path| path.display())));
    }
    Ok(found)
}

fn pair_up(root: &Path, entries: &[Entry], plan: &Plan) -> Result<Found> {
    let data = &plan.data;
    let stated = |side: &SidePlan| !side.places.is_empty() || side.pattern.is_some();
    let manifests = match &data.manifest {
        None if !stated(&data.images) && !stated(&data.masks) => manifest::find(entries),
        stated => Vec::from_iter(stated.clone()),
    };
    let mut excluded = HashSet::new();
    let mut found = if manifests.is_empty() {
        from_folders(root, entries, plan, &mut excluded)?
    } else {
        manifest::read(&manifests, root)?
    };
    lists::assign(&mut found, entries, data);
    found.report_strays();
    found.exclude(data, root, &mut excluded);
    found.report_leftovers(data);
    stacks::unfold_all(&mut found, data);
    // Again, for the rows and pages that only now have names.
    found.exclude(data, root, &mut excluded);
    found
        .pairs
        .par_sort_by(|a, b| (a.split, &a.image.path, a.image.index()).cmp(&(b.split, &b.image.path, b.image.index())));

    let idle: Vec<_> = data.exclude.iter().filter(|name| !excluded.contains(name.trim_start_matches("./"))).collect();
    if !idle.is_empty() {
        let warning =
            Diagnostic::warning(Code::LeftOut, format!("`data.exclude` names what isn't there: {}", list(idle)));
        found.diagnostics.push(warning.help("write each as its path from the data folder, or as its file name"));
    }
    Ok(found)
}

fn is_isic(root: &Path) -> bool {
    root.ends_with("isic2017")
}

fn download_hint(root: &Path) -> String {
    let out = if root == Path::new("data/isic2017") { String::new() } else { format!(" --out {}", shell_word(root)) };
    format!("run `surefoot download isic2017{out}`, or pass `--data DIR`")
}

fn missing(path: &Path, plan: &Plan, key: &str) -> Diagnostic {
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
fn stated_side(root: &Path, entries: &[Entry], side: &SidePlan, plan: &Plan, key: &str) -> Result<Option<Vec<Entry>>> {
    let mut files = if side.places.is_empty() { side.pattern.as_ref().map(|_| entries.to_vec()) } else { Some(vec![]) };
    for place in &side.places {
        if !place.exists() {
            return Err(missing(place, plan, key).into());
        }
        files
            .get_or_insert_default()
            .extend(walk::list(root, &place.components().collect::<std::path::PathBuf>())?.entries);
    }
    files.iter_mut().for_each(|files| files.retain(|entry| side.pattern.is_none() || side.starred(entry).is_some()));
    Ok(files)
}

fn from_folders(root: &Path, entries: &[Entry], plan: &Plan, excluded: &mut HashSet<String>) -> Result<Found> {
    let data = &plan.data;
    let images = stated_side(root, entries, &data.images, plan, "data.images")?;
    let masks = stated_side(root, entries, &data.masks, plan, "data.masks")?;
    let pictures = with_pixels(entries);
    refuse_volumes(entries, pictures.len())?;

    let Sides { mut images, masks: mut mask_pictures } =
        match (images.as_deref().map(with_pixels), masks.as_deref().map(with_pixels)) {
            (None, None) => sides::tell_apart(&pictures)?,
            (Some(images), Some(masks)) if names(&images) == names(&masks) => sides::tell_apart(&images)?,
            (Some(images), Some(masks)) => Sides { images: without(&images, &masks), masks },
            (None, Some(masks)) => Sides { images: sides::likely_images(without(&pictures, &masks)), masks },
            (Some(images), None) => {
                let masks = sides::tell_apart(&pictures)?.masks;
                Sides { masks: without(if masks.is_empty() { &pictures } else { &masks }, &images), images }
            }
        };
    let claimed: HashSet<_> = &names(&images) | &names(&mask_pictures);
    let unused = pictures.iter().filter(|entry| !claimed.contains(entry.name.as_str()) && masks.is_none());
    let unused: Vec<_> = unused.map(|entry| entry.part.to_string()).collect();

    let mut found = if mask_pictures.is_empty() || images.is_empty() {
        annotated::find(&images, masks.as_deref().unwrap_or(entries), entries, data)?
            .ok_or_else(|| no_pairs(root, &pictures))?
    } else {
        let convention = (Convention::of_cityscapes(&mut mask_pictures))
            .or_else(|| Convention::of_voc(&mask_pictures, entries))
            .or_else(|| Convention::of_nnunet(&mask_pictures, entries))
            .unwrap_or_default();
        let channels = if convention.layout == "nnU-Net" { take_later_channels(&mut images) } else { HashMap::new() };
        let mut found =
            Found::paired(pairing::pair(&images, &mask_pictures, data), |mask| MaskSource::Pixels(mask.part.clone()));
        for pair in &mut found.pairs {
            pair.more_channels =
                channels.get(pair.name.rsplit_once('_').map_or("", |(case, _)| case)).cloned().unwrap_or_default();
        }
        Found { convention, ..found }
    };
    settle_rivals(&mut found, &names(&images), data, excluded);
    found.unused.extend(unused);
    Ok(found)
}

fn with_pixels(entries: &[Entry]) -> Vec<&Entry> {
    entries.iter().filter(|entry| entry.has_pixels()).collect()
}

fn names<'a>(entries: &[&'a Entry]) -> HashSet<&'a str> {
    entries.iter().map(|entry| entry.name.as_str()).collect()
}

fn without<'a>(entries: &[&'a Entry], others: &[&Entry]) -> Vec<&'a Entry> {
    let others = names(others);
    entries.iter().copied().filter(|entry| !others.contains(entry.name.as_str())).collect()
}

/// Files that claimed one name become a pair once `data.exclude` has removed all but two.
fn settle_rivals(found: &mut Found, images: &HashSet<&str>, plan: &DataPlan, excluded: &mut HashSet<String>) {
    for mut rivals in std::mem::take(&mut found.rivals) {
        excluded.extend(rivals.extract_if(.., |entry| plan.exclude.contains(&entry.name)).map(|entry| entry.name));
        match &rivals[..] {
            [] | [_] => {}
            [image, mask]
                if images.contains(image.name.as_str())
                    && !images.contains(mask.name.as_str())
                    && mask.has_pixels() =>
            {
                let mask = MaskSource::Pixels(mask.part.clone());
                found.pairs.push(Pair::new(image.name.clone(), image.part.clone(), mask, image.split()));
            }
            _ => found.rivals.push(rivals),
        }
    }
}

/// nnU-Net stores each channel as a file: `case_0000`, `case_0001`. Returns those after the first, by case.
fn take_later_channels<'a>(images: &mut Vec<&'a Entry>) -> HashMap<&'a str, Vec<Part>> {
    let is_later = |image: &mut &Entry| channel_suffix(image.stem()).is_some_and(|(_, channel)| channel > 0);
    let mut channels = HashMap::<_, Vec<_>>::new();
    if images.iter().any(|image| image.stem().ends_with("_0000")) {
        for image in images.extract_if(.., is_later) {
            channels
                .entry(image.name.rsplit_once('_').map_or("", |(case, _)| case))
                .or_default()
                .push(image.part.clone());
        }
    }
    channels
}

/// A few volumes among many pictures are the sources that the pictures were made from.
fn refuse_volumes(entries: &[Entry], pictures: usize) -> Result<()> {
    let nifti: Vec<_> = entries.iter().filter(|entry| entry.kind == Kind::Nifti).collect();
    let dicom: Vec<_> =
        entries.iter().filter(|entry| entry.kind == Kind::Dicom || (pictures == 0 && entry.is_dicom())).collect();
    let (volumes, fault) = if nifti.len() >= dicom.len() { (nifti, Fault::nifti()) } else { (dicom, Fault::dicom()) };
    match fault {
        Fault::Unsupported { cause, fix } if volumes.len() >= pictures.max(1) => {
            Err(Diagnostic::error(Code::Unsupported, cause)
                .files(volumes.iter().map(|entry| &entry.part))
                .help(fix)
                .into())
        }
        _ => Ok(()),
    }
}

fn no_pairs(root: &Path, pictures: &[&Entry]) -> Diagnostic {
    let resolved = std::path::absolute(root).unwrap_or_else(|_| root.into());
    if pictures.is_empty() {
        return Diagnostic::error(Code::NoData, "the data folder holds no images").file(resolved.display()).help(
            if is_isic(root) {
                download_hint(root)
            } else {
                "unpack any archives; Surefoot reads PNG, JPEG, TIFF, BMP, GIF, WebP, .npy and .npz".into()
            },
        );
    }
    let folders: BTreeSet<_> = pictures.iter().map(|entry| entry.folders().collect::<Vec<_>>().join("/")).collect();
    let question = Diagnostic::error(
        Code::Layout,
        format!("found {}, but not which are images and which are masks", count(pictures.len(), "picture")),
    )
    .file(resolved.display());
    match Vec::from_iter(&folders)[..] {
        [a, b] if !a.is_empty() => [[a, b], [b, a]].into_iter().fold(question, |question, [images, masks]| {
            question.fix(format!("if the masks are in {masks}, set"), sides::settings([images.as_str()], [masks.as_str()]))
        }),
        _ => question
            .note(format!("the pictures are in: {}", list(folders.iter().map(|folder| format!("./{folder}")))))
            .help("put them in images/ and masks/, or set `data.images` and `data.masks`, or `data.mask_pattern = \"*_mask.png\"`"),
    }
}
