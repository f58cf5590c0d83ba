//! Whether the images can be treated as one kind.

use super::offer_to_exclude;
use crate::config::{Plan, setting};
use crate::data::read::survey::{Depth, ImageFacts, Sample};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count, list};
use std::collections::BTreeMap;

/// Returns the number of channels that every image is read with.
pub fn check(samples: &[Sample], plan: &Plan, diagnostics: &mut Diagnostics) -> usize {
    diagnostics.extend(constant(samples, plan));
    diagnostics.extend(mixed_ranges(samples).filter(|_| !plan.data.rescale));
    diagnostics.extend(mixed_channels(samples, plan));
    samples.iter().map(|sample| sample.facts.image.channels).max().unwrap_or(1)
}

fn by_kind<K: Ord>(samples: &[Sample], kind: impl Fn(&ImageFacts) -> K) -> Vec<(K, Vec<&Sample>)> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    samples.iter().for_each(|sample| kinds.entry(kind(&sample.facts.image)).or_default().push(sample));
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|(_, samples)| std::cmp::Reverse(samples.len()));
    kinds
}

fn constant(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let constant: Vec<_> = samples.iter().filter(|sample| sample.facts.image.is_constant()).collect();
    let message =
        format!("{} {} one value throughout", count(constant.len(), "image"), agree(constant.len(), "has", "have"));
    let findings = constant.iter().map(|sample| (&sample.pair.image, format!("all {}", sample.facts.image.range[0])));
    match constant.len() {
        0 => None,
        all if all == samples.len() => {
            Some(Diagnostic::error(Code::ConstantImage, message).findings(findings).help("export the images again"))
        }
        _ => {
            let warning = Diagnostic::warning(Code::ConstantImage, message)
                .findings(findings)
                .note("they do no numerical harm, but teach nothing");
            Some(offer_to_exclude(warning, "to leave them out, set", constant.iter().copied(), plan))
        }
    }
}

fn mixed_ranges(samples: &[Sample]) -> Option<Diagnostic> {
    let reach = |image: &ImageFacts| image.range[0].abs().max(image.range[1].abs());
    let varied = || samples.iter().filter(|sample| !sample.facts.image.is_constant());
    let split = |low: &dyn Fn(&ImageFacts) -> bool, high: &dyn Fn(&ImageFacts) -> bool| {
        let sides = [low, high].map(|side| varied().filter(|sample| side(&sample.facts.image)).collect::<Vec<_>>());
        sides.iter().all(|side| !side.is_empty()).then_some(sides)
    };
    // A dark 8-bit image is only dark. Floats that stay so small were scaled to 0–1, or standardised.
    let is_scaled = |image: &ImageFacts| {
        image.depth == Depth::Wide && reach(image) <= if image.range[0] < 0.0 { 10.0 } else { 1.001 }
    };
    let [low, high] = split(&is_scaled, &|image| reach(image) > 32.0)
        .or_else(|| split(&|image| image.depth == Depth::Eight, &|image| reach(image) > 512.0))?;
    let span = |side: &[&Sample]| {
        let ends = || side.iter().flat_map(|sample| sample.facts.image.range);
        format!(
            "{} with values from {} to {}",
            count(side.len(), "image"),
            ends().fold(f32::MAX, f32::min),
            ends().fold(f32::MIN, f32::max)
        )
    };
    let message = format!("the images are on two scales: {}, and {}", span(&low), span(&high));
    let (fewer, more) = if low.len() < high.len() { (low, high) } else { (high, low) };
    let finding = |sample: &&Sample| {
        (sample.pair.image.to_string(), format!("{} to {}", sample.facts.image.range[0], sample.facts.image.range[1]))
    };
    Some(
        Diagnostic::error(Code::MixedRanges, message)
            .findings(more[..1].iter().chain(&fewer).map(finding))
            .note("a model trained on one scale sees the other as black or as white")
            .fix(
                "save them all on one scale; or, to stretch each image to its own range, set",
                [setting("data.rescale", true)],
            ),
    )
}

fn mixed_channels(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let kinds = by_kind(samples, |image| (image.channels, image.had_alpha));
    let name = |&(channels, alpha): &(usize, bool)| match (channels, alpha) {
        (1, false) => "grey".into(),
        (1, true) => "grey with alpha".into(),
        (3, false) => "RGB".into(),
        (3, true) => "RGBA".into(),
        _ => format!("with {channels} channels"),
    };
    let counts = list(kinds.iter().map(|(kind, samples)| format!("{} {}", samples.len(), name(kind))));
    let usual = kinds.first()?.0.0;
    let is_plain = |channels| channels == 1 || channels == 3;
    let misfits =
        kinds.iter().filter(|((channels, _), _)| *channels != usual && !(is_plain(*channels) && is_plain(usual)));
    let misfits: Vec<_> = misfits.flat_map(|(_, samples)| samples.iter().copied()).collect();
    if misfits.is_empty() {
        let as_what = if kinds.iter().any(|(kind, _)| kind.0 == 3) { "RGB" } else { "grey" };
        let remark = Diagnostic::remark(
            Code::MixedChannels,
            format!("the images are {counts}; all are read as {as_what}, without alpha"),
        );
        return (kinds.len() > 1).then_some(remark);
    }
    let error = Diagnostic::error(Code::MixedChannels, format!("the images differ in their channels: {counts}"))
        .findings(misfits.iter().map(|sample| (&sample.pair.image, count(sample.facts.image.channels, "channel"))));
    Some(offer_to_exclude(error, "save them all with the same channels; or, to leave these out, set", misfits, plan))
}
