//! The page that `eval` writes: the scores, and the images that went worst.

use super::review::Example;
use super::{page, sections};
use crate::diagnostic::Diagnostics;
use crate::metrics::{Evaluation, Measured, Metric, Worse};
use maud::html;
use std::path::Path;
use surefoot_core::words::{count, printable};

const MOST_SHOWN: usize = 12;

/// Names, with their Dice, from the lowest.
pub fn worst(images: &[Measured]) -> Vec<(&String, f64)> {
    let mut scored =
        Vec::from_iter(images.iter().filter_map(|image| Some((&image.name, image.overall(Metric::Dice)?))));
    scored.sort_by(|a, b| a.1.total_cmp(&b.1));
    scored.truncate(MOST_SHOWN);
    scored
}

pub struct ErrorReport<'a> {
    pub name: String,
    pub place: &'a str,
    pub classes: &'a [String],
    pub images: &'a [Measured],
    pub evaluation: &'a Evaluation,
    pub tolerance: f64,
    /// Of the [`worst`], in any order.
    pub examples: Vec<Example>,
    pub against: Option<(&'a Path, &'a [Worse])>,
    pub warnings: &'a Diagnostics,
}

impl ErrorReport<'_> {
    pub fn render(mut self) -> String {
        let captioned = |(name, dice): (&String, f64)| {
            let example = self.examples.swap_remove(self.examples.iter().position(|own| own.name == *name)?);
            Some(Example { caption: format!("Dice {dice:.3}"), ..example })
        };
        let examples = Vec::from_iter(worst(self.images).into_iter().filter_map(captioned));
        let body = html! {
            @for warning in &self.warnings.0 { pre { (Diagnostics::from(warning.clone())) } }
            h2 { "Scores on " (self.place) ": " (count(self.images.len(), "image")) }
            (sections::score_tables(self.evaluation, self.images, self.classes, self.tolerance))
            h2 { "The worst images" }
            (sections::keys(self.classes))
            (sections::examples(&examples))
            @if let Some((other, worse)) = self.against {
                @let other = printable(&other.to_string_lossy());
                h2 { "Lower than " (other) " on " (count(worse.len(), "image")) }
                div.scroll { table {
                    tr { th { "Dice" } th { (self.name) } th { (other) } }
                    @for Worse { image, dice, against } in worse.iter().take(sections::MOST_LISTED) {
                        tr { th { (printable(image)) } td { (Metric::Dice.show(*dice)) } td { (Metric::Dice.show(*against)) } }
                    }
                } }
            }
        };
        page::page(&self.name, body)
    }
}
