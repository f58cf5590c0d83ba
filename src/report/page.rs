//! report.html: one offline file, for one run or for several side by side.

use super::review::Review;
use super::sections;
use crate::config::{Draft, Plan};
use crate::diagnostic::{Diagnostic, Result};
use crate::metrics::Evaluation;
use crate::run::{About, EpochRecord, ModelCard, Recovery, RunFolder};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::collections::BTreeMap;
use std::path::Path;
use surefoot_core::words::printable;

/// All that is known of a run. One that is under way has no review yet.
pub(super) struct RunData {
    pub name: String,
    pub config: Draft,
    pub plan: Plan,
    pub fingerprint: String,
    pub about: About,
    pub history: Vec<EpochRecord>,
    pub val_losses: BTreeMap<usize, Option<f64>>,
    pub recoveries: Vec<Recovery>,
    pub classes: Vec<String>,
    pub review: Option<Review>,
    pub evaluation: Option<Evaluation>,
}

impl RunData {
    pub fn of(run: &RunFolder) -> Result<Self> {
        let card = ModelCard::read(&run.model_path()).ok();
        let classes = card.map(|card| card.labels.names()).unwrap_or_default();
        let review =
            Review::of(run).filter(|review| review.measured.iter().all(|image| image.counts.len() == classes.len()));
        let config = run.settings()?;
        Ok(Self {
            name: printable(&run.path().to_string_lossy()),
            plan: Plan::new(config.clone())?,
            config,
            fingerprint: run.fingerprint()?,
            about: run.about(),
            history: run.history(),
            val_losses: run.val_losses(),
            recoveries: run.recoveries(),
            evaluation: review.as_ref().and_then(|review| Evaluation::new(&review.measured, &classes)),
            classes,
            review,
        })
    }
}

/// Reads only the run folders. Of several runs, the others are compared with the first.
pub fn write(runs: &[&RunFolder], path: &Path) -> Result<()> {
    Ok(surefoot_core::files::write(path, render(runs)?).map_err(|cause| Diagnostic::cannot_write(path, cause))?)
}

pub(crate) fn render(runs: &[&RunFolder]) -> Result<String> {
    let runs = runs.iter().map(|run| RunData::of(run)).collect::<Result<Vec<_>>>()?;
    let title = if let [run] = &runs[..] { run.name.clone() } else { format!("{} runs", runs.len()) };
    let body = html! {
        @if let [run] = &runs[..] {
            (sections::outcome(run))
            (sections::curves(&runs))
            (sections::scores(run))
            (sections::pictures(run))
            (sections::findings(run))
            (sections::recipe(run))
        } @else {
            (super::comparison::outcomes(&runs))
            (sections::curves(&runs))
            (super::comparison::differences(&runs))
            (super::comparison::settings(&runs))
        }
    };
    Ok(page(&title, body))
}

/// A piece of HTML that needs no style sheet.
pub(crate) fn curves(runs: &[RunFolder]) -> Result<String> {
    Ok(sections::curves(&runs.iter().map(RunData::of).collect::<Result<Vec<_>>>()?).into_string())
}

/// How each page's title begins, by which it is known as ours.
pub const TITLE: &str = "Surefoot: ";

pub(super) fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'";
                title { (TITLE) (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                (body)
            }
        }
    };
    page.into_string()
}
