//! The checks. Each looks at the facts of all samples, and reports one cause once.

pub mod check;
pub mod classes;
mod fit;
pub mod images;
pub mod leaks;
mod masks;
mod neighbours;
pub mod pairs;
mod places;
mod scales;
mod sides;
mod split;
mod twins;
pub mod volumes;

use crate::config::{Plan, setting};
use crate::data::read::survey::Sample;
use crate::diagnostic::Diagnostic;

/// Adds the line that leaves `samples` out, unless it would be too long to paste.
fn offer_to_exclude<'a>(
    diagnostic: Diagnostic,
    text: &str,
    samples: impl IntoIterator<Item = &'a Sample>,
    plan: &'a Plan,
) -> Diagnostic {
    const MOST: usize = 200;
    let mut names: Vec<_> = plan
        .data
        .exclude
        .iter()
        .chain(samples.into_iter().map(|sample| &sample.pair.name))
        .map(String::as_str)
        .collect();
    names.sort_unstable();
    names.dedup();
    if names.len() > MOST + plan.data.exclude.len() {
        return diagnostic.help(format!("{text} `data.exclude` to their names"));
    }
    diagnostic.fix(text, [setting("data.exclude", names)])
}

/// The value at this share of the way from the lowest to the highest. NaN if there are none.
fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> f32 {
    let mut values = Vec::from_iter(values);
    let place = (share * values.len().saturating_sub(1) as f32).round() as usize;
    if values.is_empty() { f32::NAN } else { *values.select_nth_unstable_by(place, f32::total_cmp).1 }
}

/// The median, and a standard deviation that a few outliers don't move.
fn median_and_spread(values: &[f32]) -> [f32; 2] {
    let median = quantile(values.iter().copied(), 0.5);
    [median, 1.483 * quantile(values.iter().map(|value| (value - median).abs()), 0.5)]
}
