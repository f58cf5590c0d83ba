//! Each object of a mask as one polygon on its pixels' corners. A slit of no width leads to each hole and back.

use crate::config::Size;
use crate::metrics::objects::{Objects, Run};
use std::collections::{HashMap, HashSet};

/// `[x, y]`
pub type Corner = [i64; 2];

/// In pixels. A diagonal staircase is 0.71 from its line.
const TOLERANCE: f64 = 0.75;
/// A ring of so few steps keeps every corner, or else it might collapse.
const SMALL: usize = 24;
/// Steps that are simplified at a time, which keeps the time linear.
const STRETCH: usize = 1024;

/// Every corner around from the top of `run`'s left edge, with the object on the right hand.
fn ring(labels: &[u8], size: Size, run: &Run) -> Vec<Corner> {
    let class = labels[run.y * size.width + run.start];
    let is_inside = |[x, y]: Corner| {
        (0..size.width as i64).contains(&x)
            && (0..size.height as i64).contains(&y)
            && labels[y as usize * size.width + x as usize] == class
    };
    let start = ([run.start as i64, run.y as i64], [0, -1]);
    let mut ring = Vec::new();
    let (mut at, mut heading) = start;
    loop {
        ring.push(at);
        let right = [-heading[1], heading[0]];
        let ahead = |side: i64| is_inside([0, 1].map(|axis| at[axis] + (heading[axis] + side * right[axis] - 1) / 2));
        heading = match (ahead(-1), ahead(1)) {
            (true, _) => right.map(|along| -along),
            (false, true) => heading,
            (false, false) => right,
        };
        at = [at[0] + heading[0], at[1] + heading[1]];
        if (at, heading) == start {
            ring.push(at);
            return ring;
        }
    }
}

/// By Douglas and Peucker's method. It adds all that stay but the last.
fn simplify(path: &[Corner], tolerance: f64, polygon: &mut Vec<Corner>) {
    let [first, inner @ .., last] = path else { return };
    let distance = |corner: &Corner| {
        let [[x, y], [dx, dy]] = [corner, last].map(|to| [0, 1].map(|axis| (to[axis] - first[axis]) as f64));
        let along = ((x * dx + y * dy) / (dx * dx + dy * dy).max(1.0)).clamp(0.0, 1.0);
        (x - along * dx).hypot(y - along * dy)
    };
    match inner.iter().map(distance).zip(1..).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((farthest, at)) if farthest > tolerance => {
            simplify(&path[..=at], tolerance, polygon);
            simplify(&path[at..], tolerance, polygon);
        }
        _ => polygon.push(*first),
    }
}

/// Gives the ring that starts at a run's left edge, unless it has given that ring before.
fn tracer(labels: &[u8], size: Size) -> impl FnMut(&Run) -> Option<Vec<Corner>> {
    let mut traced = HashSet::new();
    move |run| {
        let ring = (!traced.contains(&[run.start as i64, run.y as i64])).then(|| ring(labels, size, run))?;
        traced.extend(ring.array_windows().filter(|[from, to]| to[1] < from[1]).map(|[_, to]| *to));
        Some(ring)
    }
}

/// One object's exact outline, and then its holes, each closed. `runs` are in reading order.
pub fn rings(labels: &[u8], size: Size, runs: &[&Run]) -> Vec<Vec<Corner>> {
    let turns = |ring: Vec<Corner>| {
        let is_turn = |[before, _, after]: &&[Corner; 3]| before[0] != after[0] && before[1] != after[1];
        let inner = ring.array_windows().filter(is_turn).map(|[_, corner, _]| *corner);
        [ring[0]].into_iter().chain(inner).chain([ring[0]]).collect()
    };
    runs.iter().copied().filter_map(tracer(labels, size)).map(turns).collect()
}

/// `runs` are one object's, in reading order.
fn polygon(labels: &[u8], size: Size, runs: &[&Run]) -> Vec<Corner> {
    let mut trace = tracer(labels, size);
    let outer = trace(runs[0]).unwrap_or_default();
    // From the right, so that the run which borders a hole ends on a ring that is already joined.
    let mut from_right = runs.to_vec();
    from_right.sort_by_key(|run| std::cmp::Reverse(run.start));
    let mut holes: HashMap<Corner, Vec<Corner>> =
        from_right.iter().filter_map(|run| Some(([run.end as i64, run.y as i64], trace(run)?))).collect();

    let mut polygon = Vec::new();
    let mut open = vec![(outer, 0)];
    while let Some((ring, from)) = open.pop() {
        let has_slit = |&at: &usize| ring[at + 1][1] > ring[at][1] && holes.contains_key(&ring[at]);
        let last = (ring.len() - 1).min(from + STRETCH);
        let slit = (from..last).find(has_slit);
        let to = slit.unwrap_or(last);
        simplify(&ring[from..=to], if ring.len() <= SMALL { 0.01 } else { TOLERANCE }, &mut polygon);
        let end = ring[to];
        let is_done = to + 1 == ring.len();
        if slit.is_some() || (is_done && !open.is_empty()) {
            polygon.push(end);
        }
        open.extend((!is_done).then_some((ring, to)));
        open.extend(slit.and_then(|_| holes.remove(&end)).map(|hole| (hole, 0)));
    }
    polygon
}

/// One for each of `objects`, which are those of `labels`.
pub fn polygons(labels: &[u8], size: Size, objects: &Objects) -> Vec<Vec<Corner>> {
    objects.runs_of_each().iter().map(|runs| polygon(labels, size, runs)).collect()
}
