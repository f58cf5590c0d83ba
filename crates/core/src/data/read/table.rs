//! A CSV file as spreadsheets save it: with any usual separator, and perhaps a title above the header.

use crate::{files, limits};
use csv::{ReaderBuilder, StringRecord, Trim};
use std::io;
use std::path::Path;

/// Rows that may stand above the header.
const MOST_PREAMBLE: usize = 20;

pub struct Table {
    header: StringRecord,
    /// Without empty rows, comments and repeats of the header.
    pub rows: Vec<Row>,
}

pub struct Row {
    pub line: u64,
    cells: StringRecord,
}

impl Row {
    /// Empty if there is no such column.
    pub fn cell(&self, column: impl Into<Option<usize>>) -> &str {
        column.into().and_then(|column| self.cells.get(column)).unwrap_or("")
    }
}

/// `Image Path`, `image_file` and `images` all name the image column.
fn column(header: &StringRecord, names: &[&str]) -> Option<usize> {
    let plain =
        Vec::from_iter(header.iter().map(|cell| cell.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")));
    let endings = ["", "s", "path", "file", "filename", "name", "id"];
    let mut wanted = names.iter().flat_map(|name| endings.map(|ending| format!("{name}{ending}")));
    wanted.find_map(|wanted| plain.iter().position(|cell| *cell == wanted))
}

impl Table {
    /// `None` unless some row is a header with each of the `required` columns, under any of its names.
    pub fn read(path: &Path, required: &[&[&str]]) -> io::Result<Option<Self>> {
        let text = files::read_text(path, limits::TEXT_BYTES)?;
        Ok(b",;\t|".iter().find_map(|&delimiter| {
            let mut builder = ReaderBuilder::new();
            builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
            let mut records = builder.from_reader(text.as_bytes()).into_records().flatten();
            let is_header = |record: &StringRecord| required.iter().all(|names| column(record, names).is_some());
            let header = records.by_ref().take(MOST_PREAMBLE).find(is_header)?;
            let is_data = |record: &StringRecord| {
                let filled = record.iter().filter(|cell| !cell.trim_matches('\u{1a}').is_empty()).count();
                *record != header && filled > usize::from(record[0].starts_with('#'))
            };
            let row = |cells: StringRecord| Row { line: cells.position().map_or(0, csv::Position::line), cells };
            let rows = records.filter(is_data).map(row).collect();
            Some(Self { header, rows })
        }))
    }

    pub fn column(&self, names: &[&str]) -> Option<usize> {
        column(&self.header, names)
    }

    pub fn columns(&self) -> usize {
        self.header.len()
    }

    pub fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cell(column))
    }
}
