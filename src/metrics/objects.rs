//! Connected objects: pixels of one class that touch, also at a corner.

use crate::config::Size;
use crate::data::IGNORE;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Part of a row.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub y: usize,
    pub start: usize,
    pub end: usize,
    pub object: usize,
}

pub(crate) struct Object {
    pub class: u8,
    pub pixels: usize,
}

pub(crate) struct Objects {
    pub all: Vec<Object>,
    /// In reading order.
    pub runs: Vec<Run>,
}

fn root(parents: &mut [usize], mut run: usize) -> usize {
    while parents[run] != run {
        parents[run] = parents[parents[run]];
        run = parents[run];
    }
    run
}

impl Objects {
    pub fn runs_of_each(&self) -> Vec<Vec<&Run>> {
        let mut runs = vec![Vec::new(); self.all.len()];
        for run in &self.runs {
            runs[run.object].push(run);
        }
        runs
    }

    /// In the order of their first pixels.
    pub fn new(labels: &[u8], size: Size) -> Self {
        Self::in_volume(labels, [1, size.height, size.width])
    }

    /// Rows are counted through all planes.
    pub fn in_volume(labels: &[u8], [_, height, width]: [usize; 3]) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        let mut row_starts = vec![0];
        for (y, row) in labels.chunks_exact(width).enumerate() {
            let mut end = 0;
            for same in row.chunk_by(|a, b| a == b) {
                end += same.len();
                runs.extend((same[0] != 0 && same[0] != IGNORE).then_some(Run {
                    y,
                    start: end - same.len(),
                    end,
                    object: 0,
                }));
            }
            row_starts.push(runs.len());
        }

        let class = |run: &Run| labels[run.y * width + run.start];
        let mut parents = Vec::from_iter(0..runs.len());
        for (nth, run) in runs.iter().enumerate() {
            let plane = run.y / height;
            let y = run.y % height;
            let in_plane_before =
                (y.saturating_sub(1)..(y + 2).min(height)).filter_map(|y| Some(plane.checked_sub(1)? * height + y));
            for row in in_plane_before.chain((y > 0).then(|| run.y - 1)) {
                let (first, end) = (row_starts[row], row_starts[row + 1]);
                let first = first + runs[first..end].partition_point(|other| other.end < run.start);
                for other in (first..end)
                    .take_while(|&other| runs[other].start <= run.end)
                    .filter(|&other| class(&runs[other]) == class(run))
                {
                    let roots = [other, nth].map(|run| root(&mut parents, run));
                    parents[roots[0].max(roots[1])] = roots[0].min(roots[1]);
                }
            }
        }

        let mut all = Vec::new();
        for nth in 0..runs.len() {
            let first = root(&mut parents, nth);
            runs[nth].object = if first == nth { all.len() } else { runs[first].object };
            if first == nth {
                all.push(Object { class: class(&runs[nth]), pixels: 0 });
            }
            all[runs[nth].object].pixels += runs[nth].end - runs[nth].start;
        }
        Self { all, runs }
    }
}

/// Counted in objects. A predicted one matches a true one of its class if their IoU is above one half.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Matches {
    pub matched: usize,
    pub predicted: usize,
    pub truth: usize,
}

impl Matches {
    pub(super) fn new(predicted: &[u8], truth: &[u8], shape: [usize; 3]) -> Self {
        let [predicted, truth] = [predicted, truth].map(|labels| Objects::in_volume(labels, shape));
        let mut shared = HashMap::<_, usize>::new();
        let mut ours = predicted.runs.iter().peekable();
        let mut theirs = truth.runs.iter().peekable();
        while let (Some(&own), Some(&other)) = (ours.peek(), theirs.peek()) {
            let both = own.end.min(other.end).saturating_sub(own.start.max(other.start));
            if own.y == other.y && both > 0 {
                *shared.entry([own.object, other.object]).or_default() += both;
            }
            if (own.y, own.end) < (other.y, other.end) {
                ours.next()
            } else {
                theirs.next()
            };
        }
        let is_match = |(&[own, other], &both): (&[usize; 2], &usize)| {
            let (own, other) = (&predicted.all[own], &truth.all[other]);
            own.class == other.class && 3 * both > own.pixels + other.pixels
        };
        Self {
            matched: shared.iter().filter(|&pair| is_match(pair)).count(),
            predicted: predicted.all.len(),
            truth: truth.all.len(),
        }
    }

    pub(super) fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            matched: sum.matched + one.matched,
            predicted: sum.predicted + one.predicted,
            truth: sum.truth + one.truth,
        })
    }

    /// Precision, recall and F1. `None` where there is nothing to divide by.
    pub fn scores(self) -> [Option<f64>; 3] {
        let ratio = |part: usize, whole: usize| (whole > 0).then(|| part as f64 / whole as f64);
        [
            ratio(self.matched, self.predicted),
            ratio(self.matched, self.truth),
            ratio(2 * self.matched, self.predicted + self.truth),
        ]
    }
}
