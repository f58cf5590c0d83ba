//! The parts of a report on several runs.

use super::page::RunData;
use super::sections::estimate;
use crate::metrics::{Metric, Unit, compare};
use maud::{Markup, html};
use surefoot_core::words::{count, printable};

const SHOWN: [Metric; 4] = [Metric::Dice, Metric::Iou, Metric::Hd95, Metric::Nsd];

fn unit(runs: &[RunData]) -> Unit {
    runs.iter().find_map(|run| run.review.as_ref()).map_or(Unit::Pixels, |review| Unit::of(review.measured()))
}

pub(super) fn outcomes(runs: &[RunData]) -> Markup {
    let unit = unit(runs);
    html! {
        section.outcome.scroll {
            table {
                tr { th { "On validation" } th { "score" } @for metric in SHOWN { th { "mean " (metric.name_in(unit)) } } th { "trained" } }
                @for run in runs {
                    tr {
                        th { (run.name) }
                        td { @if let Some((name, score)) = run.headline() { b { (name) " " (estimate(Some(score), Metric::Dice)) } } @else { "–" } }
                        @for metric in SHOWN { td { (estimate(run.evaluation.as_ref().and_then(|all| all.overall.mean[metric as usize]), metric)) } }
                        td { (run.progress()) }
                    }
                }
            }
            @if runs.iter().any(|run| run.fingerprint != runs[0].fingerprint || run.config.differences(&runs[0].config).any(|(key, _)| ["data.labels", "data.ignore"].contains(&key))) {
                p.concern { "These runs differ in their data, splits or labels, so their scores aren't on equal terms." }
            }
        }
    }
}

pub(super) fn differences(runs: &[RunData]) -> Markup {
    let unit = unit(runs);
    let [first, others @ ..] = runs else { return html! {} };
    let against = |other: &RunData| {
        let reviews = other.review.as_ref().zip(first.review.as_ref());
        reviews.map(|(own, first)| compare(&own.measured, &first.measured)).unwrap_or_default()
    };
    html! {
        h2 { "Image by image" }
        p.faint { "The mean difference on the validation images that both have, with its 95% interval. It is clear if that leaves out 0." }
        @for other in others {
            h3 { (other.name) " minus " (first.name) }
            @let differences = against(other);
            @if differences.is_empty() { p { "They have no scored image with the same truth in common." } }
            div.scroll { table {
                @for difference in differences {
                    @let [higher, equal, lower] = difference.signs;
                    tr {
                        th { (difference.metric.name_in(unit)) }
                        td { (estimate(Some(difference.mean), difference.metric)) }
                        td { "higher on " (higher) " of " (count(higher + equal + lower, "image")) }
                        td { (difference.verdict_on([&other.name, &first.name])) }
                    }
                }
            } }
        }
    }
}

pub(super) fn settings(runs: &[RunData]) -> Markup {
    html! {
        h2 { "Settings" }
        @for (nth, RunData { name, about, config, fingerprint, .. }) in runs.iter().enumerate() {
            h3 { (name) }
            p.faint { "Surefoot " (printable(&format!("{}, {}, {}", about.version, about.device, about.precision))) ", data fingerprint " (fingerprint) }
            @let changes = String::from_iter(config.differences(&runs[0].config).map(|(_, [own, _])| own + "\n"));
            @if nth == 0 { pre { (config.to_toml(|_| None)) } }
            @else if changes.is_empty() { p { "The same as the first." } }
            @else { p { "As the first, but:" } pre { (changes) } }
        }
    }
}
