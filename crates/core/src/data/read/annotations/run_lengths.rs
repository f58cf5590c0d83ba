//! A table with a row for each object or class, whose pixels are starts and lengths, as Kaggle's competitions have them.

use super::{Described, category};
use crate::config::MaskValue;
use crate::data::read::Fault;
use crate::data::read::shapes::{Drawing, Outline};
use crate::data::read::table::Table;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

const RUNS: &[&str] = &["encodedpixels", "rle", "rlemask", "encoding", "segmentation", "annotation", "pixels"];
/// The last two hold the image's name, an underscore and the class.
const IMAGE: &[&str] = &["image", "img", "filename", "file", "id", "imageidclassid", "imagelabel"];
const CLASS: &[&str] = &["class", "category", "label", "celltype", "organ"];

/// `3 2 10 1`, counted from 1. Nothing, or -1, is an empty mask.
fn spans(cell: &str) -> Option<Vec<Range<usize>>> {
    if ["-1", "nan", "NaN"].contains(&cell) {
        return Some(vec![]);
    }
    let numbers: Vec<usize> = cell.split_whitespace().map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let (pairs, []) = numbers.as_chunks() else { return None };
    pairs.iter().map(|&[start, len]| Some(start.checked_sub(1)?..(start - 1).checked_add(len)?)).collect()
}

/// `None` for any other table.
pub fn table(path: &Path) -> Option<Table> {
    let table = Table::read(path, &[IMAGE, RUNS]).ok()??;
    let has_runs = table.cells(table.column(RUNS)?).any(|cell| spans(cell).is_some_and(|spans| !spans.is_empty()));
    has_runs.then_some(table)
}

pub fn read(path: &Path, along_rows: bool) -> Result<Described, Fault> {
    let table = table(path).ok_or_else(|| Fault::unreadable("it changed while it was being read"))?;
    let [image, runs, class] = [IMAGE, RUNS, CLASS].map(|names| table.column(names));
    let is_joined = image.is_some() && image == table.column(&IMAGE[IMAGE.len() - 2..]);
    let mut drawings = BTreeMap::<_, Drawing>::new();
    let mut classes = BTreeSet::new();
    for row in &table.rows {
        let (name, class) = match row.cell(image).rsplit_once('_') {
            Some(both) if is_joined => both,
            _ => (row.cell(image), row.cell(class)),
        };
        // A spreadsheet turns 1 into 1.0.
        let class = class.strip_suffix(".0").unwrap_or(class);
        let number = class.parse::<u64>().ok();
        let class = if number.is_some() { format!("class {class}") } else { class.into() };
        let drawing = drawings.entry(name).or_default();
        match spans(row.cell(runs)) {
            None => drawing.refuse(Fault::unreadable(format!("line {}: it isn't starts from 1 and lengths", row.line))),
            Some(spans) if spans.is_empty() => {}
            Some(spans) => {
                let value = if class.is_empty() { MaskValue::whole(1) } else { category(&class) };
                drawing.shapes.push((value, Outline::Spans { spans, along_rows }));
                classes.extend((!class.is_empty()).then_some((number, class)));
            }
        }
    }
    let numbered = |(number, (name, drawing)): (usize, (&str, Drawing))| {
        (name.into(), Drawing { number, ..drawing }.largest_first())
    };
    Ok(Described {
        images: drawings.into_iter().enumerate().map(numbered).collect(),
        categories: classes.into_iter().map(|(_, name)| name).collect(),
    })
}
