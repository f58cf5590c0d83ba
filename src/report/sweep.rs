//! A sweep's table, for a terminal, as CSV and in a report.

use super::page::{RunData, TITLE, page};
use super::{comparison, sections};
use crate::diagnostic::Result;
use crate::metrics::Spread;
use crate::run::RunFolder;
use maud::html;
use serde::Serialize;
use std::path::{Path, PathBuf};
use surefoot_core::files;
use surefoot_core::output::SharedFolder;
use surefoot_core::words::{cell, printable};

/// More can't be told apart in a chart.
const MOST_CURVES: usize = 8;

pub(crate) const FILES: [&str; 2] = ["results.csv", "report.html"];

#[derive(Serialize)]
pub struct Table {
    /// The settings that vary.
    pub keys: Vec<String>,
    /// The validation score's name.
    pub score: &'static str,
    pub caveats: Vec<&'static str>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub values: Vec<String>,
    /// Each fold's run folder, from the sweep's.
    pub runs: Vec<String>,
    /// Each fold's, once it has finished.
    pub scores: Vec<Option<f64>>,
    #[serde(flatten)]
    pub spread: Option<Spread>,
}

/// What a reader must know of a row's score, by the row's first run.
pub(crate) type Notes = std::collections::HashMap<String, String>;

/// For a sweep's folder. 0.1 kept no ledger there, so its files are known by how they begin.
pub(crate) fn open_folder(path: &Path) -> SharedFolder {
    SharedFolder::open(path, |path, name| match name {
        "results.csv" => files::starts_with_mark(path, ",folder\n"),
        "report.html" => files::starts_with_mark(path, TITLE),
        _ => files::starts_with_mark(path, "version = 1\nseed = "),
    })
}

impl Table {
    /// With a header, and the best row first.
    fn cells(&self, absent: &str, notes: &Notes) -> Vec<Vec<String>> {
        let folds = self.rows.first().map_or(0, |row| row.scores.len());
        let names = [self.score, "deviation"]
            .map(String::from)
            .into_iter()
            .chain((1..=folds).map(|fold| format!("fold {fold}")));
        let header =
            self.keys.iter().cloned().chain(names.take(if folds > 1 { 2 + folds } else { 1 })).chain(["folder".into()]);
        let header = header.chain((!notes.is_empty()).then(|| "note".into()));
        let of_row = |row: &Row| {
            let spread = [row.spread.map(|spread| spread.mean), row.spread.and_then(|spread| spread.deviation)];
            let numbers = spread.iter().chain(&row.scores).take(if folds > 1 { 2 + folds } else { 1 });
            let numbers = numbers.map(|number| number.map_or_else(|| absent.into(), |number| format!("{number:.4}")));
            let folder = row.runs[0].split('/').next().map(String::from);
            let note = (!notes.is_empty()).then(|| notes.get(&row.runs[0]).cloned().unwrap_or_default());
            row.values.iter().map(|value| printable(value)).chain(numbers).chain(folder).chain(note).collect()
        };
        [header.collect()].into_iter().chain(self.ranked().into_iter().map(of_row)).collect()
    }

    fn ranked(&self) -> Vec<&Row> {
        let mut rows = Vec::from_iter(&self.rows);
        let mean = |row: &Row| row.spread.map_or(-1.0, |spread| spread.mean);
        rows.sort_by(|a, b| mean(b).total_cmp(&mean(a)));
        rows
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines_with(&Notes::new())
    }

    pub(crate) fn lines_with(&self, notes: &Notes) -> Vec<String> {
        super::scores::aligned(self.cells("–", notes))
            .into_iter()
            .chain(self.caveats.iter().map(|&caveat| caveat.into()))
            .collect()
    }

    /// Writes the table and the report into the sweep's folder, and returns their paths.
    pub fn write(&self, folder: &Path) -> Result<[PathBuf; 2]> {
        self.write_with(folder, &Notes::new())
    }

    pub(crate) fn write_with(&self, folder: &Path, notes: &Notes) -> Result<[PathBuf; 2]> {
        let out = open_folder(folder);
        let [csv, report] = FILES;
        let rows = self.cells("", notes).into_iter().map(|row| row.iter().map(|text| cell(text)).collect());
        out.write(csv, files::csv_bytes(rows))?;

        let names =
            Vec::from_iter(self.ranked().into_iter().flat_map(|row| &row.runs).filter(|run| folder.join(run).exists()));
        let read = |name: &&String| {
            Some(RunData { name: (*name).clone(), ..RunData::of(&RunFolder::open(&folder.join(name)).ok()?).ok()? })
        };
        let runs = Vec::from_iter(names.iter().filter_map(read).take(MOST_CURVES));
        let cells = self.cells("–", notes);
        let body = html! {
            section.outcome.scroll { table {
                tr { @for name in &cells[0] { th { (name) } } }
                @for row in &cells[1..] { tr { @for text in row { td { (text) } } } }
            } }
            p.faint { "Validation scores at the masks' stored size: their mean and standard deviation over the finished folds." }
            @for caveat in &self.caveats { p.concern { (caveat) } }
            @if !runs.is_empty() {
                (sections::curves(&runs))
                @if names.len() > runs.len() { p.faint { "These are the runs of the best settings." } }
                (comparison::settings(&runs))
            }
            h2 { "Each run's report" }
            ul { @for name in &names { li { a href=(format!("{name}/report.html")) { (name) } } } }
        };
        out.write(report, page(&format!("sweep {}", printable(&folder.to_string_lossy())), body))?;
        Ok(FILES.map(|name| folder.join(name)))
    }
}
