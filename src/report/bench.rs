//! The batch-size benchmark's results, as a table, CSV and a chart.

use super::chart::{self, Chart};
use crate::diagnostic::{Diagnostic, Result};
use maud::html;
use serde::Serialize;
use std::path::Path;
use surefoot_core::files;
use surefoot_core::words::{bytes, cell, printable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    #[default]
    OutOfMemory,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    pub precision: String,
    pub height: usize,
    pub width: usize,
    pub batch_size: usize,
    pub status: Status,
    /// The median.
    pub step_seconds: Option<f64>,
    pub step_seconds_q1: Option<f64>,
    pub step_seconds_q3: Option<f64>,
    pub images_per_second: Option<f64>,
    pub peak_bytes: Option<u64>,
    /// Without validation.
    pub epoch_seconds: Option<f64>,
    pub first_step_seconds: Option<f64>,
    pub loading_keeps_up: Option<bool>,
}

const COLUMNS: [&str; 13] = [
    "precision",
    "height",
    "width",
    "batch_size",
    "status",
    "step_seconds",
    "step_seconds_q1",
    "step_seconds_q3",
    "images_per_second",
    "peak_bytes",
    "epoch_seconds",
    "first_step_seconds",
    "loading_keeps_up",
];

fn aligned([batch, step, spread, rate, peak, epoch, first, loading]: [&str; 8]) -> String {
    format!("{batch:>6} {step:>10} {spread:>17} {rate:>9} {peak:>10} {epoch:>9} {first:>13}  {loading}")
}

impl Row {
    pub fn heading() -> String {
        aligned(["batch", "step, ms", "quartiles", "images/s", "peak", "epoch, s", "first step, s", "loading"])
    }

    /// What the rows of one sweep share.
    pub fn case(&self) -> String {
        format!("{}×{}, {}", self.width, self.height, self.precision)
    }

    pub fn line(&self) -> String {
        if self.status == Status::OutOfMemory {
            return format!("{:>6}  out of memory", self.batch_size);
        }
        let shown = |value: Option<f64>, scale: f64| {
            value.map_or_else(|| "n/a".into(), |value| format!("{:.1}", scale * value))
        };
        aligned([
            &self.batch_size.to_string(),
            &shown(self.step_seconds, 1e3),
            &format!("{}–{}", shown(self.step_seconds_q1, 1e3), shown(self.step_seconds_q3, 1e3)),
            &shown(self.images_per_second, 1.0),
            &self.peak_bytes.map_or_else(|| "n/a".into(), bytes),
            &shown(self.epoch_seconds, 1.0),
            &shown(self.first_step_seconds, 1.0),
            self.loading_keeps_up.map_or("n/a", |keeps_up| if keeps_up { "keeps up" } else { "too slow" }),
        ])
    }
}

#[derive(Debug, Serialize)]
pub struct Recommendation {
    pub precision: String,
    pub height: usize,
    pub width: usize,
    pub batch_size: usize,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub struct Results {
    /// With its driver.
    pub device: String,
    /// Of Surefoot.
    pub version: &'static str,
    pub rows: Vec<Row>,
    /// One for each precision and size at which anything fitted.
    pub recommendations: Vec<Recommendation>,
}

impl Results {
    /// Whether the file is a table or a chart of results.
    pub(crate) fn is_earlier(path: &Path) -> bool {
        [&COLUMNS[..5].join(","), ">Surefoot "].iter().any(|mark| files::starts_with_mark(path, mark))
    }

    pub fn write_csv(&self, path: &Path) -> Result<()> {
        Ok(files::write(path, self.csv()).map_err(|cause| Diagnostic::cannot_write(path, cause))?)
    }

    pub fn write_chart(&self, path: &Path) -> Result<()> {
        Ok(files::write(path, self.chart()).map_err(|cause| Diagnostic::cannot_write(path, cause))?)
    }

    pub(crate) fn csv(&self) -> Vec<u8> {
        let line = |row: &Row| {
            let row = serde_json::json!(row);
            let text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
            let cells = COLUMNS.map(|column| if row[column].is_null() { String::new() } else { text(&row[column]) });
            cells.into_iter().chain([cell(&self.device), self.version.into()]).collect()
        };
        let header = COLUMNS.into_iter().chain(["device", "version"]).map(Into::into).collect();
        files::csv_bytes([header].into_iter().chain(self.rows.iter().map(line)))
    }

    pub(crate) fn chart(&self) -> String {
        let sweeps = Vec::from_iter(self.rows.chunk_by(|a, b| a.case() == b.case()));
        let chart = |title: &str, value: fn(&Row) -> Option<f64>| {
            let line =
                |rows: &&[Row]| rows.iter().filter_map(|row| Some([row.batch_size as f64, value(row)?])).collect();
            let failed = self.rows.iter().filter(|row| row.status == Status::OutOfMemory);
            let events = failed.map(|row| (row.batch_size as f64, format!("out of memory: {}", row.case()))).collect();
            let lines = sweeps.iter().map(line).collect();
            Chart {
                title: title.into(),
                across: "batch size (▼ out of memory)",
                doubling: true,
                from_zero: true,
                lines,
                events,
            }
            .draw()
        };
        let width = 2.0 * chart::WIDTH;
        let height = 34.0 + chart::HEIGHT + 18.0 * sweeps.len() as f64;
        let svg = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) }
                font-family="sans-serif" font-size="12" color="black" {
                rect width="100%" height="100%" fill="white" {}
                text x="12" y="18" { "Surefoot " (self.version) " on " (printable(&self.device)) }
                g transform="translate(0 26)" { (chart("Images a second", |row| row.images_per_second)) }
                g transform={ "translate(" (chart::WIDTH) " 26)" } {
                    (chart("Peak memory, GiB", |row| Some(row.peak_bytes? as f64 / f64::from(1 << 30))))
                }
                @for (nth, rows) in sweeps.iter().enumerate() {
                    g transform={ "translate(48 " (30.0 + chart::HEIGHT + 18.0 * nth as f64) ")" } {
                        (chart::sample(nth))
                        text x="38" y="9" { (rows[0].case()) }
                    }
                }
            }
        };
        svg.into_string()
    }
}
