//! Whether the masks lie on their images. An outline should follow the image's edges, and do so better than it would after a
//! flip, after a shift, or on another image.

use super::{median_and_spread, offer_to_exclude, quantile};
use crate::config::{Plan, setting};
use crate::data::discover::pairing::numbered;
use crate::data::read::edges::Edges;
use crate::data::read::fingerprint::POSES;
use crate::data::read::pair::{MaskSource, Split};
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count};
use rayon::prelude::*;
use std::collections::HashMap;

/// What each pose does to a mask, and how NumPy does it.
const TRANSFORMS: [(&str, &str); POSES] = [
    ("as they are", "mask"),
    ("flipped left to right", "mask[:, ::-1]"),
    ("flipped upside down", "mask[::-1]"),
    ("rotated by 180°", "mask[::-1, ::-1]"),
    ("transposed", "mask.T"),
    ("rotated by 90° clockwise", "np.rot90(mask, -1)"),
    ("rotated by 90° anticlockwise", "np.rot90(mask)"),
    ("flipped about the other diagonal", "mask[::-1, ::-1].T"),
];
/// The same for a volume, whose axes count as nibabel's do.
const REVERSALS: [(&str, &str); POSES] = [
    ("as they are", "mask"),
    ("flipped along the first axis", "np.flip(mask, 0)"),
    ("flipped along the second axis", "np.flip(mask, 1)"),
    ("flipped along the first two axes", "np.flip(mask, (0, 1))"),
    ("flipped along the third axis", "np.flip(mask, 2)"),
    ("flipped along the first and the third axis", "np.flip(mask, (0, 2))"),
    ("flipped along the last two axes", "np.flip(mask, (1, 2))"),
    ("flipped along all axes", "np.flip(mask)"),
];

fn transform(sample: &Sample, pose: usize) -> (&'static str, &'static str) {
    if sample.facts.place.volume().is_some_and(|grid| grid.shape[0] > 1) { REVERSALS[pose] } else { TRANSFORMS[pose] }
}

const FEWEST: usize = 5;
/// An alternative must win by this many standard errors, and by this many deviations of the edges' strength.
const LEAST_T: f32 = 4.0;
const LEAST_GAIN: f32 = 0.15;
/// The best of hundreds of shifts wins by chance more easily.
const LEAST_SHIFT_T: f32 = 6.0;
const FEWEST_SHIFTED: usize = 10;
/// In cells, each way.
const MOST_SHIFT: isize = 12;

/// Of paired differences.
#[derive(Clone, Copy)]
struct Gain {
    mean: f32,
    t: f32,
    count: usize,
}

impl Gain {
    fn new(differences: impl Iterator<Item = f32>) -> Self {
        let differences = Vec::from_iter(differences);
        let count = differences.len();
        let mean = differences.iter().sum::<f32>() / count.max(1) as f32;
        let variance =
            differences.iter().map(|own| (own - mean).powi(2)).sum::<f32>() / count.saturating_sub(1).max(1) as f32;
        Self { mean, t: mean / (variance / count.max(1) as f32).sqrt().max(1e-6), count }
    }

    /// A few pairs win by chance more easily.
    fn is_clear(self) -> bool {
        self.count >= FEWEST && self.mean >= LEAST_GAIN && self.t >= LEAST_T * (1.0 + 3.0 / self.count as f32)
    }
}

/// What the pixels say of the pairing.
#[derive(Clone, Copy, PartialEq)]
pub enum Pairing {
    Right,
    OffByOne,
    Unknown,
}

type Traced<'a> = (&'a Sample, &'a Edges);

pub fn check(samples: &[Sample], plan: &Plan, diagnostics: &mut Diagnostics) -> Pairing {
    let all = Vec::from_iter(samples);
    let traced = traced(&all);
    if let Some(warning) = off_by_one(&traced, plan) {
        // Unless the names have said so.
        diagnostics
            .extend(diagnostics.with_code(Code::Unpaired).filter(|said| said.is_error()).is_none().then_some(warning));
        return Pairing::OffByOne;
    }
    let against_others = against_others(&traced);
    let of_set = misplaced(&all, "the masks").or_else(|| unrelated(&all, against_others));
    let of_split = |split: Split| {
        let own = Vec::from_iter(samples.iter().filter(|sample| sample.pair.split == Some(split)));
        (own.len() < all.len()).then(|| misplaced(&own, &format!("the masks of the {split} split")))?
    };
    let found = of_set.or_else(|| Split::ALL.into_iter().find_map(of_split)).or_else(|| strays(&all, plan));
    diagnostics.extend(found);
    if against_others.is_clear() { Pairing::Right } else { Pairing::Unknown }
}

fn traced<'a>(samples: &[&'a Sample]) -> Vec<Traced<'a>> {
    samples.iter().filter_map(|&sample| Some((sample, sample.facts.edges.as_ref()?))).collect()
}

fn warning(message: String, samples: &[&Sample]) -> Diagnostic {
    Diagnostic::warning(Code::Misfit, message)
        .files(samples.iter().take(3).map(|sample| &sample.pair.mask))
        .note("their outlines were compared with the images' edges; `check --sheet sheet.png` shows them together")
}

/// By the flip or the shift that gains the most.
fn misplaced(samples: &[&Sample], whose: &str) -> Option<Diagnostic> {
    let found = [turned(samples, whose), shifted(samples, whose)].into_iter().flatten();
    found.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, warning)| warning)
}

fn turned(samples: &[&Sample], whose: &str) -> Option<(f32, Diagnostic)> {
    let gain = |pose: usize| {
        (pose, Gain::new(samples.iter().filter_map(|sample| sample.facts.fit).map(|fit| fit[pose] - fit[0])))
    };
    let (pose, gain) =
        (1..POSES).map(gain).filter(|(_, gain)| gain.is_clear()).max_by(|a, b| a.1.mean.total_cmp(&b.1.mean))?;
    let (how, line) = transform(samples[0], pose);
    let mut warning = warning(format!("{whose} fit their images better when {how}"), samples);
    if pose == 4
        && matches!(&samples[0].pair.mask, MaskSource::Drawn(path, _) if path.extension().is_some_and(|own| own == "csv"))
    {
        warning = warning.fix("if the run lengths go along the rows, set", [setting("data.runs", "rows")]);
    }
    Some((gain.mean, warning.help(format!("if so, save each as {line}"))))
}

fn shifted(samples: &[&Sample], whose: &str) -> Option<(f32, Diagnostic)> {
    /// The best of so many shifts is looked for on at most this many pairs, and then tested on all.
    const MOST_SEARCHED: usize = 24;
    let traced = traced(samples);
    let searched = Vec::from_iter(traced.iter().step_by(traced.len().div_ceil(MOST_SEARCHED).max(1)));
    let total = |shift| searched.iter().map(|(_, edges)| edges.fit_shifted(shift)).sum::<f32>();
    let shifts = Vec::from_iter(
        (-MOST_SHIFT..=MOST_SHIFT).flat_map(|down| (-MOST_SHIFT..=MOST_SHIFT).map(move |right| [right, down])),
    );
    let (_, shift) = shifts.into_par_iter().map(|shift| (total(shift), shift)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let gain = Gain::new(traced.iter().map(|(_, edges)| edges.fit_shifted(shift) - edges.fit_shifted([0, 0])));
    // One cell is within what drawing and resizing do.
    let is_slight = shift.iter().all(|along| along.abs() < 2);
    if is_slight || !gain.is_clear() || gain.t < LEAST_SHIFT_T || gain.count < FEWEST_SHIFTED {
        return None;
    }
    let (sample, edges) = traced[traced.len() / 2];
    let size = sample.facts.image.size;
    let rows = sample.facts.place.volume().map_or(size.height, |grid| grid.shape[1]);
    let [right, down] =
        [(shift[0], size.width), (shift[1], rows)].map(|(cells, len)| cells * len as isize / edges.side as isize);
    let way = |pixels: isize, [back, forth]: [&str; 2]| {
        (pixels != 0)
            .then(|| format!("{} {}", count(pixels.unsigned_abs(), "pixel"), if pixels < 0 { back } else { forth }))
    };
    let ways =
        Vec::from_iter([way(right, ["left", "right"]), way(down, ["up", "down"])].into_iter().flatten()).join(" and ");
    let warning = warning(format!("{whose} fit their images better when shifted about {ways}"), samples);
    Some((gain.mean, warning.help("look for a crop or a border that only the images, or only the masks, went through")))
}

/// Each image with the mask of the one before it or after it, by its number or its place in a stack.
fn off_by_one(traced: &[Traced], plan: &Plan) -> Option<Diagnostic> {
    let key = |sample: &Sample, step: i64| {
        numbered(&sample.pair.name).map(|(before, number, after)| (format!("{before}*{after}"), number + step))
    };
    let by_number =
        HashMap::<_, _>::from_iter(traced.iter().filter_map(|(sample, edges)| Some((key(sample, 0)?, *edges))));
    let gain = |step| {
        let of_pair = |(sample, own): &Traced| Some(own.fit_of(by_number.get(&key(sample, step)?)?) - own.fit_of(own));
        (step, Gain::new(traced.iter().filter_map(of_pair)))
    };
    let (step, _) = [1, -1]
        .map(gain)
        .into_iter()
        .filter(|(_, gain)| gain.is_clear())
        .max_by(|a, b| a.1.mean.total_cmp(&b.1.mean))?;
    let which = if step == 1 { "next" } else { "previous" };
    let samples = Vec::from_iter(traced.iter().map(|(sample, _)| *sample));
    let warning =
        warning(format!("the masks seem to be numbered off by one: each image fits the {which} mask better"), &samples);
    if samples[0].pair.image.index().is_some() || !matches!(samples[0].pair.mask, MaskSource::Pixels(_)) {
        return Some(warning.help("save images and masks again from one list of names"));
    }
    let lines = [setting("data.mask_offset", plan.mask_options().offset + step), setting("data.skip_unpaired", true)];
    Some(warning.fix("if so, set", lines))
}

/// How much better a mask fits its own image than distant ones' masks do.
fn against_others(traced: &[Traced]) -> Gain {
    const OTHERS: usize = 8;
    let steps = Vec::from_iter((1..=OTHERS).map(|nth| nth * traced.len() / (OTHERS + 1)).filter(|&step| step > 0));
    Gain::new(traced.iter().enumerate().map(|(nth, (_, own))| {
        let others = steps.iter().map(|step| own.fit_of(traced[(nth + step) % traced.len()].1));
        own.fit_of(own) - others.sum::<f32>() / steps.len().max(1) as f32
    }))
}

fn unrelated(samples: &[&Sample], gain: Gain) -> Option<Diagnostic> {
    /// Fewer can't show that there is no fit.
    const FEWEST: usize = 24;
    // If the masks are all alike, as in aligned scans, another's fits as well as their own: but then both fit.
    let own = Gain::new(samples.iter().filter_map(|sample| Some(sample.facts.fit?[0])));
    let fits_anyway = own.mean > 1.0;
    (gain.count >= FEWEST && gain.t < 2.0 && gain.mean < LEAST_GAIN && !fits_anyway).then(|| {
        warning("the masks fit their images no better than other images' masks do".into(), samples).help(
            "if they don't belong together, pair them again: renaming two folders' files by their order does this",
        )
    })
}

/// Single masks, in a set whose others fit so well that theirs can't be chance.
fn strays(samples: &[&Sample], plan: &Plan) -> Option<Diagnostic> {
    const FEWEST: usize = 10;
    let fits = Vec::from_iter(samples.iter().filter_map(|&sample| Some((sample, sample.facts.fit?))));
    let [usual, spread] = median_and_spread(&Vec::from_iter(fits.iter().map(|(_, fit)| fit[0])));
    let chance = quantile(fits.iter().flat_map(|(_, fit)| fit[1..].to_vec()), 0.5);
    let halfway = (usual + chance) / 2.0;
    let finding = |(sample, fit): &(&'_ Sample, [f32; POSES])| {
        let pose = (1..POSES).max_by(|&a, &b| fit[a].total_cmp(&fit[b]))?;
        if fit[0] < halfway && fit[pose] > (usual - 2.0 * spread).max(fit[0] + 1.5) {
            return Some((sample.pair.mask.to_string(), format!("fits when {}", transform(sample, pose).0)));
        }
        (fit[0] < halfway.min(usual - 6.0 * spread))
            .then(|| (sample.pair.mask.to_string(), "follows no edges".to_owned()))
    };
    let (strays, findings): (Vec<_>, Vec<_>) = fits.iter().filter_map(|own| Some((own.0, finding(own)?))).unzip();
    (fits.len() >= FEWEST && usual - chance > 0.8 && !strays.is_empty()).then(|| {
        let number = strays.len();
        let message = format!("{} {} to fit", count(number, "mask"), agree(number, "doesn't seem", "don't seem"));
        let warning =
            warning(format!("{message} {}, as the others do", agree(number, "its image", "their images")), &[]);
        offer_to_exclude(warning.findings(findings), "correct them; or, to leave them out, set", strays, plan)
    })
}
