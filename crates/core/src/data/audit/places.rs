//! What the headers of volumes and maps give away: spacing, units, and masks on other grids.

use super::{offer_to_exclude, quantile};
use crate::config::Plan;
use crate::data::read::survey::Sample;
use crate::data::read::volume::Grid;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count, percent};

/// In millimetres, from micro-CT to the thickest slices.
const PLAUSIBLE: std::ops::RangeInclusive<f64> = 0.005..=30.0;
/// Air is -1000 in Hounsfield units.
const AIR: f32 = -900.0;

/// `said` is what the layout says of it.
pub fn are_ct(samples: &[Sample], said: Option<bool>) -> bool {
    let is_ct = |sample: &&Sample| {
        sample
            .facts
            .place
            .scan()
            .is_some_and(|scan| scan.is_ct || (sample.facts.image.channels == 1 && has_air(sample)))
    };
    said.unwrap_or(2 * samples.iter().filter(is_ct).count() > samples.len())
}

/// A scanner fills the corners with down to -3024, and MRI's negative values are no lower than its positive ones are high.
fn has_air(sample: &Sample) -> bool {
    let [low, high] = sample.facts.image.range;
    (-4096.0..AIR).contains(&low) && high < 32_768.0 && sample.facts.image.means[0] < 200.0
}

pub fn check(samples: &[Sample], is_ct: bool, plan: &Plan, diagnostics: &mut Diagnostics) {
    let found = [
        spacing(samples, plan),
        is_ct.then(|| not_hounsfield(samples, plan)).flatten(),
        two_positions(samples),
        cut_off(samples, plan),
        resampled(samples),
        unscored(samples),
    ];
    diagnostics.extend(found.into_iter().flatten());
}

fn holders(samples: &[Sample], has: impl Fn(&Sample) -> bool) -> Option<Vec<&Sample>> {
    Some(Vec::from_iter(samples.iter().filter(|sample| has(sample)))).filter(|holders| !holders.is_empty())
}

fn finest(grid: &Grid) -> f32 {
    let spacing = grid.spacing();
    spacing.into_iter().fold(spacing[2], f64::min) as f32
}

fn spacing(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let scans = || samples.iter().filter_map(|sample| sample.facts.place.scan());
    let usual = quantile(scans().map(|scan| finest(&scan.grid)), 0.5);
    // What a script writes when it has dropped the header.
    let is_default = |grid: &Grid| grid.spacing() == [1.0; 3] && grid.origin == [0.0; 3];
    let are_defaults_rare = 2 * scans().filter(|scan| scan.grid.spacing() == [1.0; 3]).count() < scans().count();
    let odd = holders(samples, |sample| {
        sample.facts.place.scan().is_some_and(|scan| {
            (scan.has_position && !scan.grid.spacing().iter().all(|own| PLAUSIBLE.contains(own)))
                || !(0.2..=5.0).contains(&(finest(&scan.grid) / usual))
                || (are_defaults_rare && is_default(&scan.grid))
        })
    })?;
    let message = format!("the spacing of {} is implausible", count(odd.len(), "volume"));
    let warning = Diagnostic::warning(Code::Spacing, message)
        .findings(odd.iter().filter_map(|sample| Some((&sample.pair.image, sample.facts.place.volume()?))))
        .note("a header in metres, or one that a script has replaced, gives this")
        .note("each volume is resampled by its spacing, and distances are scored in it");
    Some(if odd.len() == samples.len() {
        warning.help("write the true spacing, in millimetres, into the images' and the masks' headers")
    } else {
        offer_to_exclude(warning, "correct their headers; or, to leave them out, set", odd, plan)
    })
}

fn not_hounsfield(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    // A small crop of a liver has no air, but few have no fat either.
    let odd = holders(samples, |sample| {
        let [low, high] = sample.facts.image.range;
        sample.facts.place.scan().is_some() && (low >= 0.0 || high - low < 50.0)
    })?;
    let message =
        format!("{} of CT {} not in Hounsfield units", count(odd.len(), "volume"), agree(odd.len(), "is", "are"));
    let range = |sample: &Sample| format!("{} to {}", sample.facts.image.range[0], sample.facts.image.range[1]);
    let warning = Diagnostic::warning(Code::Hounsfield, message)
        .findings(odd.iter().map(|sample| (&sample.pair.image, range(sample))))
        .note(
            "air is -1000 and water is 0; an export that drops the intercept, or applies a window, gives other values",
        );
    Some(if odd.len() == samples.len() {
        warning.help("export them again in Hounsfield units, or else prepare each new scan in just the same way")
    } else {
        offer_to_exclude(warning, "export them again in Hounsfield units; or, to leave them out, set", odd, plan)
    })
}

fn two_positions(samples: &[Sample]) -> Option<Diagnostic> {
    let odd = holders(samples, |sample| sample.facts.place.scan().is_some_and(|scan| scan.has_two_positions))?;
    let message = format!("the qform and the sform of {} disagree", count(odd.len(), "image"));
    let warning = Diagnostic::warning(Code::Geometry, message)
        .files(odd.iter().map(|sample| &sample.pair.image))
        .note("the sform is used, as in nibabel; other programs may show the same file elsewhere, or mirrored");
    Some(warning.help("if the sform is right, save each with image.set_qform(image.get_sform())"))
}

fn cut_off(samples: &[Sample], plan: &Plan) -> Option<Diagnostic> {
    let odd = holders(samples, |sample| sample.facts.mask.doubts.cut_off > 0.02)?;
    let message = format!("the labels of {} reach outside the image", count(odd.len(), "mask"));
    let share = |sample: &Sample| percent((1e4 * sample.facts.mask.doubts.cut_off) as u64, 10_000);
    let warning = Diagnostic::warning(Code::Misplaced, message)
        .findings(odd.iter().map(|sample| (&sample.pair.mask, format!("{} of them", share(sample)))))
        .note("that is right if the image was cropped after it was labelled; `check --sheet sheet.png` shows them together");
    Some(offer_to_exclude(warning, "if they don't belong together, set", odd, plan))
}

fn resampled(samples: &[Sample]) -> Option<Diagnostic> {
    let odd = holders(samples, |sample| sample.facts.mask.doubts.is_resampled)?;
    let message =
        format!("{} {} another grid than the image", count(odd.len(), "mask"), agree(odd.len(), "has", "have"));
    let remark = Diagnostic::remark(Code::Misplaced, message).files(odd.iter().map(|sample| &sample.pair.mask));
    Some(remark.note("each of the image's pixels takes the label at its own position"))
}

fn unscored(samples: &[Sample]) -> Option<Diagnostic> {
    let odd = holders(samples, |sample| sample.facts.unscored > 0)?;
    let message = format!(
        "{} {} pixels without data or without labels",
        count(odd.len(), "map"),
        agree(odd.len(), "has", "have")
    );
    let share = |sample: &Sample| percent(sample.facts.unscored, sample.facts.image.size.pixels() as u64);
    let remark = Diagnostic::remark(Code::NoDataValue, message)
        .findings(odd.iter().map(|sample| (&sample.pair.image, share(sample))));
    Some(remark.note("they count in no loss and no score"))
}
