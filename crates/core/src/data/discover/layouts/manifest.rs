//! A CSV file that lists the pairs: image, mask, and optionally split and group.

use super::Layout;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::{self, Entry, Kind};
use crate::data::discover::{Convention, Found, class_names, roles, several};
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::data::read::table::Table;
use crate::diagnostic::{Code, Diagnostic, Result};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use unicode_normalization::UnicodeNormalization;

const IMAGE: &[&str] = &["image", "img"];
const MASK: &[&str] = &["mask", "label", "annotation"];
const SPLIT: &[&str] = &["split", "set", "subset"];
const GROUP: &[&str] = &["group", "patient"];

pub struct Manifest;

struct Listed {
    image: Entry,
    mask: Entry,
    split: Option<Split>,
    group: Option<String>,
}

/// The tables in the data folder itself that list pairs: one, or one for each split.
fn find(entries: &[Entry]) -> Vec<PathBuf> {
    let is_called_so = |entry: &Entry| entry.stem().eq_ignore_ascii_case("manifest");
    let lists_pairs = |entry: &&Entry| {
        let table = Table::read(entry.path(), &[IMAGE, MASK]).ok().flatten();
        let names_files = |table: Table| {
            table.rows.is_empty()
                || table.rows.iter().any(|row| walk::kind(row.cell(table.column(MASK))) != Kind::Other)
        };
        is_called_so(entry) || table.is_some_and(names_files)
    };
    let tables = entries.iter().filter(|entry| entry.kind == Kind::Table && entry.folder() == ".");
    let mut found: Vec<_> = tables.filter(lists_pairs).collect();
    let is_of_split = |entry: &Entry| roles::split(entry.stem()).is_some();
    if let Some(chosen) =
        [&is_of_split as &dyn Fn(&Entry) -> bool, &is_called_so].into_iter().find(|is| found.iter().any(|own| is(own)))
    {
        found.retain(|entry| chosen(entry));
    } else if found.len() > 1 {
        found.clear();
    }
    found.into_iter().map(|entry| entry.path().into()).collect()
}

impl Layout for Manifest {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let paths = match &folder.plan.data.manifest {
            None if !folder.is_stated() => find(folder.entries),
            stated => Vec::from_iter(stated.clone()),
        };
        if paths.is_empty() {
            return Ok(None);
        }
        let convention = Convention { candidates: class_names::candidates(folder.entries), ..Convention::default() };
        let mut found = Found { convention, ..Found::default() };
        let mut rows = Vec::new();
        for path in &paths {
            rows.extend(read_rows(&mut found, path, folder.root)?);
        }
        let listed = HashSet::<_>::from_iter(rows.iter().flat_map(|row| [&row.image.name, &row.mask.name]));
        let unlisted = folder.entries.iter().filter(|entry| entry.has_pixels() && !listed.contains(&entry.name));
        found.unused.extend(unlisted.map(|entry| entry.part.to_string()));
        add_pairs(&mut found, folder, &rows);
        found.drop_repeats();
        found.diagnostics.extend(shared_masks(&found.pairs));
        Ok(Some(found))
    }
}

fn add_pairs(found: &mut Found, folder: &Folder, rows: &[Listed]) {
    let mut by_image = BTreeMap::<_, (&Listed, Vec<&Entry>)>::new();
    for row in rows {
        let masks = &mut by_image.entry((&row.image.name, row.split)).or_insert((row, vec![])).1;
        masks.extend(masks.iter().all(|mask| mask.name != row.mask.name).then_some(&row.mask));
    }
    if folder.plan.mask_options().files.is_some() || by_image.values().any(|(_, masks)| masks.len() > 1) {
        several::add(found, folder, &Vec::from_iter(by_image.values().map(|(row, masks)| (&row.image, masks.clone()))));
        for (pair, (row, _)) in found.pairs.iter_mut().zip(by_image.values()) {
            (pair.split, pair.group) = (row.split, row.group.clone());
        }
        // The files of one kind can't be chosen by their folder or their name here.
        let is_of_rows = |line: &String| line.starts_with("data.mask_files");
        for said in &mut found.diagnostics.0 {
            said.help.retain(|help| help.settings.iter().all(is_of_rows));
        }
        return;
    }
    for Listed { image, mask, split, group } in rows {
        let mask = if mask.kind == Kind::Json {
            MaskSource::LabelMe(mask.path().into())
        } else {
            MaskSource::Pixels(mask.part.clone())
        };
        found
            .pairs
            .push(Pair { group: group.clone(), ..Pair::new(image.name.clone(), image.part.clone(), mask, *split) });
    }
}

fn shared_masks(pairs: &[Pair]) -> Option<Diagnostic> {
    let mut owners = HashMap::new();
    let mut findings = Vec::new();
    for pair in pairs.iter().filter(|pair| pair.mask.path().is_some()) {
        let owner = *owners.entry(pair.mask.to_string()).or_insert(&pair.name);
        findings.extend((*owner != pair.name).then(|| (&pair.mask, format!("for {owner} and {}", pair.name))));
    }
    let warning = Diagnostic::warning(Code::SplitList, "the manifest gives one mask to several images");
    (!findings.is_empty())
        .then(|| warning.findings(findings).help("unless they show the same scene, correct those rows"))
}

fn locate(cell: &str, manifest: &Path, root: &Path) -> Option<Entry> {
    let slashed = cell.replace('\\', "/");
    let written = [cell.into(), slashed.nfc().collect(), slashed.nfd().collect(), slashed];
    let spellings = |folder: &Path| written.each_ref().map(|path: &String| folder.join(path));
    let mut places = [manifest.parent().unwrap_or(root), root].into_iter().flat_map(spellings);
    let file = places.find(|file| !cell.is_empty() && file.exists() && !file.is_dir())?;
    let mut entries = Entry::new(root, file.components().collect()).unfolded();
    entries.pop().filter(|_| entries.is_empty())
}

fn read_rows(found: &mut Found, path: &Path, root: &Path) -> Result<Vec<Listed>> {
    let bad = |message: &str, help: &str| Diagnostic::error(Code::SplitList, message).file(path.display()).help(help);
    let table = Table::read(path, &[IMAGE, MASK])
        .map_err(|cause| bad(&format!("can't read the manifest: {cause}"), "check `data.manifest`"))?
        .ok_or_else(|| {
            let help = "start it with the line `image,mask`; `split` and `group` columns may follow";
            bad("the manifest has no header with an image and a mask column", help)
        })?;
    if table.rows.is_empty() {
        return Err(bad("the manifest has no rows", "list a pair on each line after the header").into());
    }
    let [image, mask, group] = [IMAGE, MASK, GROUP].map(|names| table.column(names));
    // Under any other name, such as `fold` or `phase`, a column of splits is known by its values.
    let by_values =
        || (0..table.columns()).find(|&column| table.cells(column).all(|cell| Split::from_word(cell).is_some()));
    let splits =
        table.column(SPLIT).filter(|&column| table.cells(column).any(|cell| !cell.is_empty())).or_else(by_values);
    let of_file = path.file_stem().and_then(|stem| roles::split(&stem.to_string_lossy()));

    let mut rows = Vec::new();
    let mut bad_splits = Vec::new();
    for row in &table.rows {
        let place = format!("{}:{}", path.display(), row.line);
        let split = Split::from_word(row.cell(splits));
        if splits.is_some() && split.is_none() {
            bad_splits.push((place.clone(), format!("\"{}\"", row.cell(splits))));
        }
        let cells = [image, mask].map(|column| row.cell(column));
        match cells.map(|cell| locate(cell, path, root)) {
            [Some(image), Some(mask)] => {
                let group = Some(row.cell(group)).filter(|group| !group.is_empty()).map(Into::into);
                rows.push(Listed { image, mask, split: split.or(of_file), group });
            }
            [image, _] => found.missing.push((place, cells[usize::from(image.is_some())].into())),
        }
    }
    if !bad_splits.is_empty() {
        let error =
            Diagnostic::error(Code::SplitList, "the manifest's split column holds something other than a split");
        found.diagnostics.push(error.findings(bad_splits).help("write train, val or test in every row"));
    }
    Ok(rows)
}
