//! Classes that look alike and differ by their side, as the left and the right kidney do. A mirror makes one the other.

use super::{median_and_spread, quantile};
use crate::config::{Flip, Plan, setting};
use crate::data::labels::{IGNORE, LabelMap};
use crate::data::read::regions::Region;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic};
use std::collections::BTreeMap;

const FEWEST: usize = 4;
/// So many samples stand for the set.
const MOST: usize = 400;

/// A class's region in each sample that has it.
type Regions<'a> = BTreeMap<usize, &'a Region>;

fn median(regions: &Regions, of: impl Fn(&Region) -> f32) -> f32 {
    quantile(regions.values().map(|region| of(region)), 0.5)
}

/// `deviation` is the images' own.
fn are_alike([first, second]: [&Regions; 2], deviation: f32) -> bool {
    let areas = median(first, |own| own.share) / median(second, |own| own.share);
    let apart = |channel: usize| median(first, |own| own.colour[channel]) - median(second, |own| own.colour[channel]);
    (0.5..2.0).contains(&areas) && (0..3).all(|channel| apart(channel).abs() < 0.5 * deviation)
}

/// Whether the first class keeps to one side of the second along `axis`, and level with it along the other.
fn keep_sides([first, second]: [&Regions; 2], axis: usize) -> bool {
    let place = |regions: &Regions, axis: usize| {
        median_and_spread(&Vec::from_iter(regions.values().map(|own| own.centre[axis])))
    };
    let apart = |axis| place(second, axis)[0] - place(first, axis)[0];
    let together = first.iter().filter_map(|(nth, own)| Some(second.get(nth)?.centre[axis] - own.centre[axis]));
    let in_order = together.clone().filter(|gap| gap * apart(axis) > 0.0).count();
    let is_kept = match together.count() {
        ..FEWEST => apart(axis).abs() > 2.0 * (place(first, axis)[1] + place(second, axis)[1]),
        // Chance gives a few masks one order too.
        both => 20 * in_order >= 19 * both && (both >= 2 * FEWEST || apart(axis).abs() > 0.25),
    };
    is_kept && apart(axis).abs() > (2.0 * apart(1 - axis).abs()).max(0.05)
}

pub fn check(samples: &[Sample], map: &LabelMap, plan: &Plan) -> Option<Diagnostic> {
    let samples = Vec::from_iter(samples.iter().step_by(samples.len().div_ceil(MOST)));
    // Objects that can't be seen aren't confused by any mirror.
    let are_visible = quantile(samples.iter().filter_map(|sample| Some(sample.facts.fit?[0])), 0.5) > 0.2;
    let deviation = quantile(samples.iter().map(|sample| sample.facts.image.deviation), 0.5);
    let mut classes = BTreeMap::<_, Regions>::new();
    for (nth, sample) in samples.iter().enumerate().filter(|_| are_visible) {
        for region in &sample.facts.regions {
            if let Some(class) = map.label(&region.value).filter(|&class| class != 0 && class != IGNORE) {
                classes.entry(class).or_default().insert(nth, region);
            }
        }
    }
    classes.retain(|_, regions| regions.len() >= FEWEST);

    let augment = plan.augment;
    let turns = augment.turn || augment.rotate > 90.0;
    let is_mirrored = [turns || augment.flip != Flip::None, turns || augment.flip == Flip::Both];
    let pairs = classes.iter().flat_map(|first| classes.range(first.0 + 1..).map(move |second| [first, second]));
    let alike = Vec::from_iter(pairs.filter(|pair| are_alike(pair.map(|own| own.1), deviation)));
    let along = |axis: usize| Some((axis, alike.iter().find(|pair| keep_sides(pair.map(|own| own.1), axis))?));
    let (axis, pair) = (0..2).filter(|&axis| is_mirrored[axis]).find_map(along)?;

    let [first, second] = pair.map(|(&class, _)| &map.classes[usize::from(class)].name);
    let sides = ["left and right", if plan.volumes().is_some() { "front and back" } else { "above and below" }][axis];
    let flip = if axis == 0 || augment.flip == Flip::None { "none" } else { "horizontal" };
    let lines = [setting("augment.flip", flip), setting("augment.turn", false)];
    let lines = lines.into_iter().chain((augment.rotate > 90.0).then(|| setting("augment.rotate", 20)));
    let warning = Diagnostic::warning(Code::Sides, format!("{first} and {second} look alike, and differ by {sides}"))
        .files(pair[0].1.keys().take(1).map(|&nth| &samples[nth].pair.mask))
        .mark(plan.origin("augment.flip"), "mirrors them")
        .note("flips and turns put each where the other belongs, so the model can't learn which is which");
    Some(warning.fix("to keep the sides, set", lines))
}
