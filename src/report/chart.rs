//! Line charts as SVG. Lines differ in their dashes as well as their colours, and text takes the page's colour.

use crate::data::picture::COLOURS;
use maud::{Markup, html};

pub const WIDTH: f64 = 400.0;
pub const HEIGHT: f64 = 250.0;
/// Left, right, top, bottom.
const MARGINS: [f64; 4] = [48.0, 14.0, 28.0, 38.0];
const MOST_POINTS: usize = 400;
const MOST_DOTS: usize = 40;
/// Of [`COLOURS`]: those that show on white and on black come first.
const ORDER: [usize; 7] = [5, 6, 2, 4, 0, 1, 3];
const DASHES: [&str; 4] = ["none", "7 3", "2 3", "7 3 2 3"];

#[derive(Default)]
pub struct Chart {
    pub title: String,
    pub across: &'static str,
    /// The horizontal axis doubles from tick to tick.
    pub doubling: bool,
    pub from_zero: bool,
    pub lines: Vec<Vec<[f64; 2]>>,
    /// Where on the horizontal axis something happened, and what.
    pub events: Vec<(f64, String)>,
}

pub fn colour([red, green, blue]: [u8; 3]) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn stroke(nth: usize, points: &str) -> Markup {
    html! {
        polyline points=(points) fill="none" stroke=(colour(COLOURS[ORDER[nth % ORDER.len()]])) stroke-width="2"
            stroke-dasharray=(DASHES[nth % DASHES.len()]) {}
    }
}

/// A piece of the `nth` line, 30 by 10, for a legend.
pub fn sample(nth: usize) -> Markup {
    stroke(nth, "0,5 30,5")
}

/// Round numbers that enclose the values, at least `least` apart, with their labels.
fn ticks(values: impl Iterator<Item = f64> + Clone, least: f64) -> Vec<(f64, String)> {
    let [low, high] = [f64::min, f64::max].map(|pick| values.clone().reduce(pick).unwrap_or(0.0));
    let rough = ((high - low) / 5.0).max(least).max(1e-4 * high.abs());
    let power = 10_f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * power >= rough).unwrap_or(10.0) * power;
    let first = (low / step).floor() as i64;
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let label = |value: f64| if value.abs() < 1e6 { format!("{value:.decimals$}") } else { format!("{value:.1e}") };
    (first..=((high / step).ceil() as i64).max(first + 1))
        .map(|nth| (nth as f64 * step, label(nth as f64 * step)))
        .collect()
}

impl Chart {
    /// The contents of an `svg` of [`WIDTH`] by [`HEIGHT`].
    pub fn draw(&self) -> Markup {
        let scaled = |x: f64| if self.doubling { x.log2() } else { x };
        let points = || self.lines.iter().flatten();
        let mut across =
            ticks(points().map(|point| point[0]).chain(self.events.iter().map(|event| event.0)).map(scaled), 1.0);
        if self.doubling {
            for (at, label) in &mut across {
                *label = at.exp2().to_string();
            }
        }
        let up = ticks(points().map(|point| point[1]).chain(self.from_zero.then_some(0.0)), 1e-4);
        let [left, right, top, bottom] = [MARGINS[0], WIDTH - MARGINS[1], MARGINS[2], HEIGHT - MARGINS[3]];
        let place = |ticks: &[(f64, String)], value: f64, from: f64, to: f64| {
            (10.0 * (from + (to - from) * (value - ticks[0].0) / (ticks[ticks.len() - 1].0 - ticks[0].0))).round()
                / 10.0
        };
        let x = |value| place(&across, value, left, right);
        let y = |value| place(&up, value, bottom, top);
        html! {
            g fill="currentColor" font-family="sans-serif" font-size="12" text-anchor="middle" {
                text x=(left) y="16" text-anchor="start" font-weight="bold" font-size="13" { (self.title) }
                text x=(left.midpoint(right)) y=(HEIGHT - 5.0) { (self.across) }
                @for (value, label) in &up {
                    line x1=(left) x2=(right) y1=(y(*value)) y2=(y(*value)) stroke="currentColor" opacity="0.15" {}
                    text x=(left - 6.0) y=(y(*value) + 4.0) text-anchor="end" { (label) }
                }
                @for (value, label) in &across { text x=(x(*value)) y=(bottom + 16.0) { (label) } }
                @for (at, what) in &self.events {
                    g.event {
                        title { (what) }
                        line x1=(x(scaled(*at))) x2=(x(scaled(*at))) y1=(top + 10.0) y2=(bottom) stroke="currentColor" stroke-dasharray="1 3" {}
                        text x=(x(scaled(*at))) y=(top + 10.0) { "▼" }
                    }
                }
                @for (nth, line) in self.lines.iter().enumerate() {
                    // From the end, so that the last point stays.
                    @let kept = line.iter().rev().step_by(line.len().div_ceil(MOST_POINTS).max(1));
                    (stroke(nth, &String::from_iter(kept.map(|&[at, value]| format!("{},{} ", x(scaled(at)), y(value))))))
                    @for &[at, value] in line.iter().filter(|_| line.len() <= MOST_DOTS) {
                        circle cx=(x(scaled(at))) cy=(y(value)) r="2.5" fill=(colour(COLOURS[ORDER[nth % ORDER.len()]])) {}
                    }
                }
            }
        }
    }
}
