//! The checks. Each looks at the facts of all samples, and reports one cause once.

pub mod check;
pub mod classes;
pub mod images;
pub mod leaks;
pub mod pairs;
mod split;
mod twins;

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
