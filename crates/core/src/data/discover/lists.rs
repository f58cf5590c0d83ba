//! Splits that the config or text files state, and the names by which users refer to samples.

use super::walk::{Entry, Kind, file_name, kind, without_extension};
use super::{Found, pairing};
use crate::config::DataPlan;
use crate::data::read::pair::{Pair, Split};
use crate::diagnostic::{Code, Diagnostic};
use crate::{files, limits};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

/// The ways to refer to a file, the most exact first.
pub fn spellings(name: &str) -> [&str; 4] {
    [name, without_extension(name), file_name(name), without_extension(file_name(name))]
}

/// Finds items by any spelling of their names.
struct Index(HashMap<String, Vec<usize>>);

impl Index {
    fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (item, name) in names.enumerate() {
            let bare = format!("\0{}", pairing::bare_name(without_extension(file_name(name))));
            for spelling in spellings(name).map(String::from).into_iter().chain([bare]) {
                let items = index.entry(spelling).or_default();
                if items.last() != Some(&item) {
                    items.push(item);
                }
            }
        }
        Self(index)
    }

    /// A line may be a name, a path from anywhere, or an image followed by its mask.
    fn find(&self, line: &str) -> Option<&[usize]> {
        let line = line.replace('\\', "/");
        let fields = [line.as_str(), line.split([',', ';', '\t']).next()?, line.split_whitespace().next()?];
        fields.into_iter().map(|field| field.trim().trim_matches('"')).find_map(|field| {
            let tails = std::iter::successors(Some(field), |path| Some(path.split_once('/')?.1));
            let name = file_name(field);
            let stem = if kind(name) == Kind::Other { name } else { without_extension(name) };
            let exact = tails.chain([stem]).find_map(|spelling| self.0.get(spelling));
            exact
                .or_else(|| self.0.get(&format!("\0{}", pairing::bare_name(stem))).filter(|_| !stem.is_empty()))
                .map(Vec::as_slice)
        })
    }
}

fn discovered_list(entries: &[Entry], split: Split) -> Option<PathBuf> {
    let is_list = |entry: &&Entry| {
        let folders: Vec<_> = entry.folders().collect();
        let stem = entry.stem().trim_end_matches("_list");
        entry.kind == Kind::Text
            && Split::from_word(stem) == Some(split)
            && matches!(
                folders[..],
                [] | ["splits" | "split" | "lists" | "ImageSets"] | [.., "ImageSets", "Segmentation"]
            )
    };
    entries.iter().find(is_list).map(|entry| entry.path().into())
}

/// Gives the pairs the splits that are stated for them. A pair that is in two splits stands twice.
pub fn assign(found: &mut Found, entries: &[Entry], plan: &DataPlan) {
    let discover =
        |split| discovered_list(entries, split).filter(|_| found.pairs.iter().all(|pair| pair.split.is_none()));
    let places = Split::ALL.map(|split| match (&plan.splits[split as usize], &found.splits[split as usize][..]) {
        (Some(stated), _) => vec![stated.clone()],
        (None, []) => Vec::from_iter(discover(split)),
        (None, own) => own.into(),
    });
    if places.iter().all(Vec::is_empty) {
        return;
    }
    let pairs = std::mem::take(&mut found.pairs);
    let index = Index::new(
        pairs.iter().map(|pair| pair.name.as_str()).chain(found.lone_images.iter().map(|image| image.name.as_str())),
    );
    let mut listed = HashSet::new();
    for (split, place) in
        Split::ALL.into_iter().flat_map(|split| places[split as usize].iter().map(move |own| (split, own)))
    {
        let items = if place.is_dir() { Ok(under(place, &pairs)) } else { read(place, &index, found) };
        // A published test list often names images whose masks were never released.
        let unreleased = split == Split::Test && plan.splits[split as usize].is_none();
        match items {
            Ok(items) if items.iter().any(|&item| item < pairs.len()) => {
                found.pairs.extend(
                    items
                        .iter()
                        .filter_map(|&item| pairs.get(item))
                        .map(|pair| Pair { split: Some(split), ..pair.clone() }),
                );
                listed.extend(items);
            }
            Ok(_) if unreleased => {}
            Ok(_) => found.diagnostics.push(empty(split, place, "it holds no pair")),
            Err(cause) => found.diagnostics.push(empty(split, place, &cause.to_string())),
        }
    }
    let has_train = !places[Split::Train as usize].is_empty();
    let is_wanted = |item: usize| listed.contains(&item) || !has_train;
    let mut items = pairs.len()..;
    let unwanted = found.lone_images.extract_if(.., |_| !items.next().is_some_and(is_wanted));
    found.unused.extend(unwanted.map(|image| image.part.to_string()));
    if has_train {
        found.unused.extend(found.lone_masks.drain(..).map(|mask| mask.part.to_string()));
    }
    for (_, pair) in pairs.into_iter().enumerate().filter(|(item, _)| !listed.contains(item)) {
        match pair.split {
            Some(split) if places[split as usize].is_empty() => found.pairs.push(pair),
            None if !has_train => found.pairs.push(pair),
            _ => found.unused.push(pair.image.to_string()),
        }
    }
    found.drop_repeats();
}

fn empty(split: Split, place: &Path, cause: &str) -> Diagnostic {
    Diagnostic::error(Code::EmptySplit, format!("the {split} split is empty"))
        .findings([(std::path::absolute(place).unwrap_or_else(|_| place.into()).display(), cause)])
        .help(format!("point `data.{split}` at a list of names or a folder of images, or remove it"))
}

fn under(folder: &Path, pairs: &[Pair]) -> Vec<usize> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let mut known = HashMap::new();
    let real_folder = real(folder);
    let mut is_under = |pair: &Pair| {
        let parent = pair.image.path.parent().unwrap_or(folder).to_owned();
        *known.entry(parent).or_insert_with_key(|parent| real(parent).starts_with(&real_folder))
    };
    (0..pairs.len()).filter(|&item| is_under(&pairs[item])).collect()
}

fn read(list: &Path, index: &Index, found: &mut Found) -> std::io::Result<Vec<usize>> {
    let text = files::read_text(list, limits::TEXT_BYTES)?;
    let mut items = Vec::new();
    let mut ambiguous = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}' | '\u{200b}'));
        let place = || format!("{}:{number}", list.display());
        match index.find(line) {
            Some(&[item]) => items.push(item),
            Some(several) => ambiguous.push((place(), format!("\"{line}\" fits {} images", several.len()))),
            None if number == 1 && is_header(line) => {}
            None if line.is_empty() || line.starts_with('#') => {}
            None => found.missing.push((place(), line.into())),
        }
    }
    if !ambiguous.is_empty() {
        let error =
            Diagnostic::error(Code::SplitList, "a split list has names that fit several images").findings(ambiguous);
        found.diagnostics.push(error.help("write each image's path from the data folder"));
    }
    Ok(items)
}

fn is_header(line: &str) -> bool {
    let first = line.split([',', ';', '\t']).next().unwrap_or(line).trim_matches('"').to_lowercase();
    ["image", "images", "image_path", "image_id", "file", "filename", "name", "id"].contains(&first.as_str())
}
