//! Whether the images can be treated as one kind.

use super::offer_to_exclude;
use crate::config::{Plan, setting};
use crate::data::read::survey::{ImageFacts, Sample};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count, list};
use std::collections::BTreeMap;

/// Returns the number of channels that every image is read with.
pub fn check(samples: &[Sample], plan: &Plan, diagnostics: &mut Diagnostics) -> usize {
    diagnostics.extend(constant(samples, plan));
    diagnostics.extend(dropped_band(samples, plan));
    diagnostics.extend(mixed_channels(samples, plan));
    samples.iter().map(|sample| sample.facts.image.channels).max().unwrap_or(1)
}

fn by_kind<K: Ord>(samples: &[Sample], kind: impl Fn(&ImageFacts) -> K) -> Vec<(K, Vec<&Sample>)> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for sample in samples {
        kinds.entry(kind(&sample.facts.image)).or_default().push(sample);
    }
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

fn dropped_band(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let holders = Vec::from_iter(samples.iter().filter(|sample| sample.facts.image.dropped.band));
    let band = if holders.first()?.facts.image.channels == 3 { "fourth" } else { "second" };
    let message = format!(
        "the {band} band of {} is tagged as alpha, but varies as a measurement does",
        count(holders.len(), "image")
    );
    let mut warning = Diagnostic::warning(Code::MixedChannels, message)
        .files(holders.iter().map(|sample| &sample.pair.image))
        .note("it is dropped; GDAL and tifffile give that tag to any such band, infrared too");
    if samples.iter().all(|sample| sample.facts.image.had_alpha) {
        warning = warning.fix("to keep it, set", [setting("data.alpha", "channel")]);
    }
    plan.origin("data.alpha").is_none().then(|| warning.fix("if it is opacity, set", [setting("data.alpha", "drop")]))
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
        return (kinds.len() > 1 || kinds[0].0.1).then_some(remark);
    }
    let error = Diagnostic::error(Code::MixedChannels, format!("the images differ in their channels: {counts}"))
        .findings(misfits.iter().map(|sample| (&sample.pair.image, count(sample.facts.image.channels, "channel"))));
    Some(offer_to_exclude(error, "save them all with the same channels; or, to leave these out, set", misfits, plan))
}
