//! The parts of one run's report. Every name goes through `maud`, which escapes it.

use super::chart::{self, Chart};
use super::page::RunData;
use super::review::{ERRORS, Example};
use crate::data::picture::class_colour;
use crate::diagnostic::Diagnostics;
use crate::infer::TOLERANCE;
use crate::metrics::{Estimate, Evaluation, Findings, Measured, Metric, Unit};
use crate::run::EpochRecord;
use indicatif::HumanDuration;
use maud::{Markup, html};
use std::time::Duration;
use surefoot_core::words::{count, printable};

/// Of any list that grows with the data or the run, so that the file stays small.
pub(super) const MOST_LISTED: usize = 100;
const MOST_CURVES: usize = 32;

pub(super) fn estimate(estimate: Option<Estimate>, metric: Metric) -> Markup {
    html! {
        @if let Some(Estimate { value, interval }) = estimate {
            (metric.show(value))
            @if let Some([low, high]) = interval { " " small { "[" (metric.show(low)) ", " (metric.show(high)) "]" } }
        } @else { "–" }
    }
}

impl RunData {
    /// The score that picks the best model: the review's, or else the best epoch's.
    pub(super) fn headline(&self) -> Option<(&'static str, Estimate)> {
        let best = self.history.iter().rfind(|record| record.best);
        let (name, value) = best.or(self.history.last())?.val.as_ref()?.headline();
        let value = value.filter(|_| best.is_some());
        let reviewed = self.evaluation.as_ref().and_then(|evaluation| evaluation.headline());
        Some((name, reviewed.or(value.map(|value| Estimate { value, interval: None }))?))
    }

    pub(super) fn progress(&self) -> String {
        let seconds =
            Duration::try_from_secs_f64(self.history.iter().map(|record| record.seconds).sum()).unwrap_or_default();
        format!("{} of {} in {}", self.history.len(), count(self.plan.train.epochs, "epoch"), HumanDuration(seconds))
    }
}

pub(super) fn outcome(run: &RunData) -> Markup {
    html! {
        section.outcome {
            @if let Some((name, score)) = run.headline() {
                p { strong { (Metric::Dice.show(score.value)) } " validation " (name) }
                @match (&run.evaluation, score.interval) {
                    (Some(all), Some([low, high])) => p {
                        "95% interval " (Metric::Dice.show(low)) " to " (Metric::Dice.show(high)) ", on " (count(all.images, "image")) " at the masks' stored size."
                    },
                    (Some(all), None) => p { "On " (count(all.images, "image")) " at the masks' stored size." },
                    (None, _) => p { "At the training size. Intervals and pictures come when training ends, or from " code { "surefoot report" } "." },
                }
            } @else {
                p { "There is no validation score" (if run.history.is_empty() { " yet." } else { "." }) }
            }
            p {
                "Trained " (run.progress()) "."
                @if let Some(best) = run.history.iter().rfind(|record| record.best) { " The model is that of epoch " (best.epoch) "." }
                @else if run.plan.init.is_some() { " No epoch has beaten the parent, so the model is still the parent's." }
                @if !run.recoveries.is_empty() { " It recovered from " (count(run.recoveries.len(), "fault")) "." }
            }
            @if let Some(concern) = &run.about.concern { p.concern { "Training went badly: " (printable(&concern.message)) "." } }
        }
    }
}

pub(super) fn curves(runs: &[RunData]) -> Markup {
    let recoveries =
        || runs.iter().flat_map(|run| run.recoveries.iter().map(move |recovery| (run, recovery))).take(MOST_LISTED);
    let chart = |title: String, value: &dyn Fn(&RunData, &EpochRecord) -> Option<f64>| {
        let line = |run: &RunData| {
            run.history.iter().filter_map(|record| Some([record.step as f64, value(run, record)?])).collect()
        };
        let events = recoveries()
            .filter_map(|(_, recovery)| Some((recovery.step? as f64, printable(&recovery.diagnostic.message))));
        Chart {
            title,
            across: "step",
            lines: runs.iter().map(line).collect(),
            events: events.collect(),
            ..Chart::default()
        }
    };
    let name = runs.iter().find_map(RunData::headline).map_or("score", |(name, _)| name);
    let mut charts = vec![
        chart("Training loss".into(), &|_, record| record.loss),
        chart("Validation loss: the cross-entropy".into(), &|run, record| *run.val_losses.get(&record.step)?),
        chart(format!("Validation {name}, at the training size"), &|_, record| record.val.as_ref()?.headline().1),
    ];
    let classes = runs.first().map_or(&[][..], |run| &run.classes);
    for (class, name) in classes.iter().enumerate().take(MOST_CURVES).skip(1).filter(|_| classes.len() > 2) {
        let dice = |_: &RunData, record: &EpochRecord| {
            record.val.as_ref()?.classes.get(class).filter(|own| own.name == *name)?.mean.dice
        };
        charts.push(chart(format!("Validation Dice of {}", printable(name)), &dice));
    }
    html! {
        h2 { "Curves" }
        div.grid.charts {
            @for chart in charts.iter().filter(|chart| chart.lines.iter().any(|line| !line.is_empty())) {
                svg width=(chart::WIDTH) viewBox={ "0 0 " (chart::WIDTH) " " (chart::HEIGHT) } role="img" aria-label=(chart.title) { (chart.draw()) }
            }
        }
        @for (nth, run) in runs.iter().enumerate().filter(|_| runs.len() > 1) {
            span.key { svg width="30" height="10" { (chart::sample(nth)) } " " (run.name) }
        }
        @for (run, recovery) in recoveries() {
            p.faint { "▼ " @if runs.len() > 1 { (run.name) ", " } (recovery.diagnostic.code.id()) ": " (printable(&recovery.diagnostic.message)) }
        }
    }
}

pub(super) fn score_tables(evaluation: &Evaluation, images: &[Measured], classes: &[String], tolerance: f64) -> Markup {
    let overall = &evaluation.overall;
    let unit = Unit::of(images);
    let volumes = super::scores::volumes(images, classes);
    html! {
        p { (Findings::new(images, classes).lines().join(" ")) }
        div.scroll { table {
            tr { th {} th { "mean over images" } th { "pooled over pixels" } }
            @for metric in Metric::ALL {
                tr { th { (metric.name_in(unit)) } @for column in [&overall.mean, &overall.pooled] { td { (estimate(column[metric as usize], metric)) } } }
            }
        } }
        @if classes.len() > 2 {
            h3 { "By class" }
            div.scroll { table {
                tr { th {} th { "pooled IoU" } @for metric in Metric::ALL { th { "mean " (metric.name_in(unit)) } } }
                @for line in &evaluation.classes {
                    tr {
                        th { (printable(&line.name)) }
                        td { (estimate(line.pooled[Metric::Iou as usize], Metric::Iou)) }
                        @for metric in Metric::ALL { td { (estimate(line.mean[metric as usize], metric)) } }
                    }
                }
            } }
        }
        @if let [header, rows @ ..] = &volumes[..] {
            div.scroll { table {
                tr { @for cell in header { th { (cell) } } }
                @for row in rows { tr { th { (row[0]) } @for cell in &row[1..] { td { (cell) } } } }
            } }
        }
        p.faint { (evaluation.rules().join(" ")) " NSD is the share of both outlines within " (tolerance) " " (unit.name()) " of the other." }
    }
}

pub(super) fn scores(run: &RunData) -> Markup {
    let (Some(evaluation), Some(review)) = (&run.evaluation, &run.review) else { return html! {} };
    html! {
        h2 { "Validation scores" }
        (score_tables(evaluation, &review.measured, &run.classes, TOLERANCE))
        @if !review.confusion.is_empty() {
            h2 { "Confusion" }
            p.faint { "A row is a true class, and shows what its pixels were predicted as, in per cent." }
            div.scroll { table {
                tr { th {} @for name in &run.classes { th { (printable(name)) } } }
                @for (name, row) in run.classes.iter().zip(&review.confusion) {
                    @let all = row.iter().sum::<u64>();
                    tr {
                        th { (printable(name)) }
                        @for share in row.iter().map(|&pixels| pixels as f64 / all.max(1) as f64) {
                            td style=(format!("background: rgb(0 114 178 / {:.2})", 0.6 * share.sqrt())) {
                                @if all == 0 { "–" } @else { (format!("{:.1}", 100.0 * share)) }
                            }
                        }
                    }
                }
            } }
        }
    }
}

fn picture(jpeg: &str, what: &str) -> Markup {
    html! { img src={ "data:image/jpeg;base64," (jpeg) } alt=(what) title=(what); }
}

pub(super) fn examples(examples: &[Example]) -> Markup {
    html! {
        div.grid {
            @for Example { name, caption, pictures } in examples {
                figure {
                    div.strip { @for (jpeg, what) in pictures.iter().zip(["truth", "prediction", "errors"]) { (picture(jpeg, what)) } }
                    figcaption { (printable(name)) " " span.faint { (caption) } }
                }
            }
        }
    }
}

pub(super) fn keys(classes: &[String]) -> Markup {
    let key = |name: &str, colour| html! { span.key { i style={ "background: " (chart::colour(colour)) } {} (printable(name)) } };
    html! {
        p.faint { "From left to right: the truth, the prediction, and the errors. Ignored pixels are hatched." }
        p { "Classes: " @for (class, name) in (0..=u8::MAX).zip(classes).skip(1) { (key(name, class_colour(class))) } }
        p { "Errors: " @for (name, colour) in ERRORS.into_iter().take(classes.len()) { (key(name, colour)) } }
    }
}

pub(super) fn pictures(run: &RunData) -> Markup {
    let Some(review) = &run.review else { return html! {} };
    html! {
        h2 { "Predictions" }
        (keys(&run.classes))
        @for (rank, own) in &review.ranked { h3 { (rank) " on validation" } (examples(own)) }
        h2 { "Likely label mistakes" }
        p.faint { "The training images with the highest loss. Where the prediction looks better than the truth, check the mask." }
        (examples(&review.suspects))
        h2 { "What the network sees" }
        p.faint { "The first samples of the first epoch, sized and augmented, with their labels." }
        div.samples { @for jpeg in &review.augmented { (picture(jpeg, "an augmented sample")) } }
    }
}

pub(super) fn findings(run: &RunData) -> Markup {
    html! {
        @if !run.about.findings.0.is_empty() { h2 { "The data check" } }
        @for finding in run.about.findings.0.iter().take(MOST_LISTED) { pre { (Diagnostics::from(finding.clone())) } }
    }
}

pub(super) fn recipe(RunData { about, config, fingerprint, .. }: &RunData) -> Markup {
    let facts = [
        ("Surefoot", &about.version),
        ("Device", &about.device),
        ("Precision", &about.precision),
        ("Data fingerprint", fingerprint),
    ];
    html! {
        h2 { "To repeat this run" }
        dl { @for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) { dt { (name) } dd { (printable(value)) } } }
        p { "Save this as a file, and pass it to " code { "surefoot train --config" } ":" }
        pre { (config.to_toml(|_| None)) }
    }
}
