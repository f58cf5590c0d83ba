//! Whether the images' values are on one scale, and are all measurements.

use super::{median_and_spread, offer_to_exclude, quantile};
use crate::config::{NoData, Plan};
use crate::data::read::pair::Split;
use crate::data::read::survey::{Depth, ImageFacts, Sample};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count, list};

const STANDARDISE: &str = "data.standardise = true";

pub fn check(samples: &[Sample], plan: &Plan, diagnostics: &mut Diagnostics) {
    let options = plan.image_options();
    let markers = no_data(samples, plan);
    // A marker makes any range look wrong, and no scaling cures it.
    let is_comparable =
        !plan.data.rescale && !options.standardise && samples.iter().all(|sample| sample.facts.image.marker.is_none());
    diagnostics.extend(markers);
    if is_comparable {
        diagnostics
            .extend(two_scales(samples).or_else(|| splits_on_other_scales(samples)).or_else(|| own_scales(samples)));
    }
    diagnostics.extend(exchanged_channels(samples, plan));
}

fn no_data(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let options = plan.image_options();
    let is_clipped = |value: f32| options.window.is_some_and(|[low, high]| value < low || value > high);
    let marker =
        |image: &ImageFacts| image.marker.filter(|&value| !is_clipped(value)).or(image.dropped.no_data).map(NoData);
    let holders = samples.iter().filter_map(|sample| Some((sample, marker(&sample.facts.image)?)));
    let holders = Vec::from_iter(holders.filter(|(_, marker)| !options.no_data.contains(marker)));
    let mut values = Vec::new();
    for (_, marker) in &holders {
        if !values.contains(marker) {
            values.push(*marker);
        }
        // Markers are few. These are bright spots, or the like.
        if values.len() > 3 {
            return None;
        }
    }
    let is_stated = holders.first()?.0.facts.image.dropped.no_data.is_some();
    let them = list(values.iter().map(|marker| marker.0));
    let start = format!("{} {}", count(holders.len(), "image"), agree(holders.len(), "holds", "hold"));
    let (message, note) = if is_stated {
        (
            format!("{start} {them}, which the header calls the no-data value"),
            "such pixels are read as the image's lowest real value, and their labels still count",
        )
    } else {
        (
            format!("{start} {them}, which seems to be a no-data value"),
            "it lies far from all the others, so it would set the normalisation and squeeze them flat",
        )
    };
    let line = NoData::setting(&[options.no_data.clone(), values].concat());
    let warning = Diagnostic::warning(Code::NoDataValue, message)
        .files(holders.iter().map(|(sample, _)| &sample.pair.image))
        .note(note);
    Some(warning.fix("to read it as the image's lowest real value, here and in `predict`, set", [line]))
}

fn two_scales(samples: &[Sample]) -> Option<Diagnostic> {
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
            .fix("save them all on one scale; or, to normalise each image by itself, set", [STANDARDISE]),
    )
}

/// As MRI has, whose values have no unit.
fn own_scales(samples: &[Sample]) -> Option<Diagnostic> {
    let images =
        samples.iter().filter(|sample| sample.facts.image.depth != Depth::Eight && sample.facts.image.deviation > 0.0);
    let level = |sample: &Sample| sample.facts.image.means[1].abs() + sample.facts.image.deviation;
    let [low, high] = [0.1, 0.9].map(|share| quantile(images.clone().map(level), share));
    let ends =
        [images.clone().find(|sample| level(sample) == low)?, images.clone().find(|sample| level(sample) == high)?];
    (high > 10.0 * low).then(|| {
        Diagnostic::warning(Code::MixedRanges, format!("the images' scales differ {:.0}-fold", high / low))
            .findings(ends.map(|sample| {
                (&sample.pair.image, format!("{} to {}", sample.facts.image.range[0], sample.facts.image.range[1]))
            }))
            .note("one normalisation for all leaves the dim ones nearly flat")
            .fix("if the values have no unit, as in MRI, normalise each image by itself", [STANDARDISE])
    })
}

/// The training split's values of `measure`, beside those of each other split that is large enough to tell.
fn by_split(
    samples: &[Sample],
    measure: fn(&ImageFacts) -> Option<f32>,
) -> impl Iterator<Item = (&Sample, [Vec<f32>; 2])> {
    const FEWEST: usize = 4;
    let of = move |split| samples.iter().filter(move |sample| sample.pair.split == Some(split));
    [Split::Val, Split::Test].into_iter().filter_map(move |split| {
        let values = [Split::Train, split]
            .map(|split| Vec::from_iter(of(split).filter_map(|sample| measure(&sample.facts.image))));
        Some((of(split).next()?, values)).filter(|(_, values)| values.iter().all(|own| own.len() >= FEWEST))
    })
}

fn splits_on_other_scales(samples: &[Sample]) -> Option<Diagnostic> {
    by_split(samples, |image| Some(image.deviation)).find_map(|(example, sides)| {
        let [train, own] = sides.map(|values| [0.1, 0.5, 0.9].map(|share| quantile(values.clone(), share)));
        let ratio = own[1] / train[1];
        ((own[0] > train[2] && ratio > 3.0) || (own[2] < train[0] && ratio < 1.0 / 3.0)).then(|| {
            let split = example.pair.split.map_or("", Split::name);
            Diagnostic::warning(
                Code::SplitsDiffer,
                format!("the {split} split's images seem to be on another scale than the training images"),
            )
            .file(&example.pair.image)
            .note(format!("their values typically spread by {:.3}, against {:.3}", own[1], train[1]))
            .fix("save them all on one scale; or, to normalise each image by itself, set", [STANDARDISE])
        })
    })
}

/// From -1 for a blue image to 1 for a red one.
fn redness(image: &ImageFacts) -> Option<f32> {
    let [red, _, blue] = image.means;
    (image.channels == 3 && red > 0.0 && blue > 0.0).then(|| (red - blue) / (red + blue))
}

fn exchanged_channels(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    const LEAST: f32 = 0.03;
    const CAUSE: &str = "OpenCV holds colours as BGR, and other libraries as RGB";
    let of_split = by_split(samples, redness).find(|(_, [train, own])| {
        let [[usual, spread], [theirs, _]] = [train, own].map(|values| median_and_spread(values));
        let leans = |values: &[f32], way: f32| {
            10 * values.iter().filter(|value| **value * way > 0.0).count() >= 8 * values.len()
        };
        usual.abs() > LEAST.max(spread / 2.0)
            && leans(train, usual)
            && leans(own, -usual)
            && (usual + theirs).abs() < usual.abs() / 2.0 + spread / 2.0
    });
    if let Some((example, _)) = of_split {
        let message = format!(
            "the {} split's images seem to have red and blue exchanged",
            example.pair.split.map_or("", Split::name)
        );
        return Some(
            Diagnostic::warning(Code::SplitsDiffer, message)
                .file(&example.pair.image)
                .note(CAUSE)
                .help("if so, save each as image[..., ::-1]"),
        );
    }
    let values = Vec::from_iter(samples.iter().filter_map(|sample| redness(&sample.facts.image)));
    let [usual, spread] = median_and_spread(&values);
    let is_mirrored = |own: f32| (own + usual).abs() < 3.0 * spread.max(0.1 * usual.abs());
    let odd = Vec::from_iter(samples.iter().filter(|sample| redness(&sample.facts.image).is_some_and(is_mirrored)));
    (values.len() >= 10 && usual.abs() > LEAST.max(4.0 * spread) && !odd.is_empty()).then(|| {
        let message = format!(
            "{} {} to have red and blue exchanged",
            count(odd.len(), "image"),
            agree(odd.len(), "seems", "seem")
        );
        let warning = Diagnostic::warning(Code::SplitsDiffer, message)
            .files(odd.iter().map(|sample| &sample.pair.image))
            .note(CAUSE);
        offer_to_exclude(warning, "save each as image[..., ::-1]; or, to leave them out, set", odd, plan)
    })
}
