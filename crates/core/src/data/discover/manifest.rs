//! A CSV file that lists the pairs: image, mask, and optionally split and group.

use super::walk::{Entry, Kind};
use super::{Found, roles};
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::{files, limits};
use csv::{ReaderBuilder, StringRecord, Trim};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const COLUMNS: [&[&str]; 4] =
    [&["image", "img"], &["mask", "label", "annotation"], &["split", "set", "subset"], &["group", "patient"]];
/// Rows that may stand above the header, such as a title.
const MOST_PREAMBLE: usize = 20;

struct Table {
    image: usize,
    mask: usize,
    split: Option<usize>,
    group: Option<usize>,
    rows: Vec<(u64, StringRecord)>,
}

/// `Image Path`, `image_file` and `images` all name the image column.
fn column(header: &StringRecord, names: &[&str]) -> Option<usize> {
    let plain = |cell: &str| cell.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let endings = ["", "s", "path", "file", "filename", "name", "id"];
    let wanted = names.iter().flat_map(|name| endings.map(|ending| format!("{name}{ending}")));
    wanted.into_iter().find_map(|wanted| header.iter().position(|cell| plain(cell) == wanted))
}

fn parse(text: &str) -> Option<Table> {
    b",;\t|".iter().find_map(|&delimiter| {
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let mut records = reader.into_records().flatten();
        let columns = records.by_ref().take(MOST_PREAMBLE).map(|header| COLUMNS.map(|names| column(&header, names)));
        let (image, mask, split, group) =
            columns.into_iter().find_map(|[image, mask, split, group]| Some((image?, mask?, split, group)))?;
        let rows = records.filter(|row| row.iter().any(|cell| !cell.is_empty()));
        let rows: Vec<_> = rows.map(|row| (row.position().map_or(0, csv::Position::line), row)).collect();
        let cells = |column: usize| rows.iter().map(move |(_, row)| row.get(column).unwrap_or(""));
        // Under any other name, such as `fold` or `phase`, a column of splits is known by its values.
        let by_values =
            || (0..rows.first()?.1.len()).find(|&column| cells(column).all(|cell| Split::from_word(cell).is_some()));
        let split = split.filter(|&column| cells(column).any(|cell| !cell.is_empty())).or_else(by_values);
        Some(Table { image, mask, split, group, rows })
    })
}

/// The tables in the data folder itself that list pairs: one, or one for each split.
pub fn find(entries: &[Entry]) -> Vec<PathBuf> {
    let tables = entries.iter().filter(|entry| entry.kind == Kind::Table && entry.folders().next().is_none());
    let lists_pairs = |entry: &&Entry| {
        let table = files::read_text(entry.path(), limits::TEXT_BYTES).ok().and_then(|text| parse(&text));
        let names_a_file = |cell: &str| super::walk::kind(cell) != Kind::Other;
        entry.stem() == "manifest"
            || table
                .is_some_and(|table| table.rows.iter().any(|(_, row)| row.get(table.mask).is_some_and(names_a_file)))
    };
    let mut found: Vec<_> = tables.filter(lists_pairs).collect();
    if found.len() > 1 {
        let has_splits = found.iter().any(|entry| roles::split(entry.stem()).is_some());
        found
            .retain(|entry| if has_splits { roles::split(entry.stem()).is_some() } else { entry.stem() == "manifest" });
    }
    found.into_iter().map(|entry| entry.path().into()).collect()
}

pub fn read(paths: &[PathBuf], root: &Path) -> Result<Found> {
    let mut found = Found::default();
    paths.iter().try_for_each(|path| add(&mut found, path, root))?;
    found.drop_repeats();
    let mut owners = HashMap::new();
    let shared: Vec<_> = found
        .pairs
        .iter()
        .map(|pair| (pair, *owners.entry(pair.mask.to_string()).or_insert(&pair.name)))
        .filter(|(pair, owner)| pair.name != **owner)
        .collect();
    if !shared.is_empty() {
        let findings = shared.iter().map(|(pair, owner)| (&pair.mask, format!("for {owner} and {}", pair.name)));
        let warning =
            Diagnostic::warning(Code::SplitList, "the manifest gives one mask to several images").findings(findings);
        found.diagnostics.push(warning.help("unless they show the same scene, correct those rows"));
    }
    Ok(found)
}

fn add(found: &mut Found, path: &Path, root: &Path) -> Result<()> {
    let bad = |message: String| Diagnostic::error(Code::SplitList, message);
    let text = files::read_text(path, limits::TEXT_BYTES).map_err(|cause| {
        bad(format!("can't read the manifest: {cause}")).file(path.display()).help("check `data.manifest`")
    })?;
    let table = parse(&text).ok_or_else(|| {
        bad("the manifest has no header with an image and a mask column".into())
            .file(path.display())
            .help("start it with the line `image,mask`; `split` and `group` columns may follow")
    })?;
    let locate = |cell: &str| {
        let places = [path.parent().unwrap_or(root), root]
            .map(|folder| [cell.into(), cell.replace('\\', "/")].map(|cell: String| folder.join(cell)));
        let file = places.into_iter().flatten().find(|file| !cell.is_empty() && file.exists() && !file.is_dir())?;
        let mut entries = Entry::new(root, file.components().collect()).unfolded();
        entries.pop().filter(|_| entries.is_empty())
    };

    if table.rows.is_empty() {
        return Err(bad("the manifest has no rows".into())
            .file(path.display())
            .help("list a pair on each line after the header")
            .into());
    }
    let (of_file, mut bad_splits) =
        (path.file_stem().and_then(|stem| roles::split(&stem.to_string_lossy())), Vec::new());
    for (line, row) in &table.rows {
        let cell = |column: Option<usize>| column.and_then(|column| row.get(column)).unwrap_or("");
        let place = format!("{}:{line}", path.display());
        let split = Split::from_word(cell(table.split));
        if table.split.is_some() && split.is_none() {
            bad_splits.push((place.clone(), format!("\"{}\"", cell(table.split))));
        }
        let cells = [table.image, table.mask].map(|column| cell(Some(column)));
        match cells.map(locate) {
            [Some(image), Some(mask)] => {
                let mask = if mask.kind == Kind::Json {
                    MaskSource::LabelMe(mask.path().into())
                } else {
                    MaskSource::Pixels(mask.part)
                };
                let group = Some(cell(table.group)).filter(|group| !group.is_empty()).map(Into::into);
                found.pairs.push(Pair { group, ..Pair::new(image.name, image.part, mask, split.or(of_file)) });
            }
            [image, _] => found.missing.push((place, cells[usize::from(image.is_some())].into())),
        }
    }
    if !bad_splits.is_empty() {
        let error = bad("the manifest's split column holds something other than a split".into()).findings(bad_splits);
        found.diagnostics.push(error.help("write train, val or test in every row"));
    }
    Ok(())
}
