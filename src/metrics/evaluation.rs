//! Scores over many images, with 95% intervals from resampling the images.

use super::measure::{METRICS, Sums, Values, from_sums, overall};
use super::surface::percentile;
use super::{Measured, Metric};
use rand::RngExt;
use rayon::prelude::*;
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use surefoot_core::random;

pub const RESAMPLES: usize = 1000;
const UNCLEAR: &str = "no clear difference";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    /// There is none for a single image.
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    pub fn show(self, metric: Metric) -> String {
        let interval = self.interval.map(|[low, high]| format!(" [{}, {}]", metric.show(low), metric.show(high)));
        metric.show(self.value) + &interval.unwrap_or_default()
    }
}

/// `statistics` of the sum of `rows`, and of the sums of resampled rows. The seed is fixed, so that results repeat.
fn bootstrap(rows: &[Vec<f64>], statistics: impl Fn(&[f64]) -> Vec<Option<f64>> + Sync) -> Vec<Option<Estimate>> {
    let of = |chosen: &mut dyn Iterator<Item = usize>| {
        let mut total = vec![0.0; rows[0].len()];
        for row in chosen {
            total.iter_mut().zip(&rows[row]).for_each(|(total, value)| *total += value);
        }
        statistics(&total)
    };
    let resample = |nth: usize| {
        let mut random = random::stream(0, "bootstrap", [nth as u64, 0]);
        of(&mut rows.iter().map(|_| random.random_range(0..rows.len())))
    };
    let resampled: Vec<_> = (0..if rows.len() > 1 { RESAMPLES } else { 0 }).into_par_iter().map(resample).collect();
    let estimate = |(nth, value): (usize, Option<f64>)| {
        let mut values = Vec::from_iter(resampled.iter().filter_map(|statistics| statistics[nth]));
        Some(Estimate {
            value: value?,
            interval: (!values.is_empty()).then(|| [0.025, 0.975].map(|share| percentile(&mut values, share))),
        })
    };
    of(&mut (0..rows.len())).into_iter().enumerate().map(estimate).collect()
}

/// What adds up to a mean that leaves out the missing values.
fn sum_and_count(value: Option<f64>) -> [f64; 2] {
    [value.unwrap_or(0.0), value.map_or(0.0, |_| 1.0)]
}

fn means(sums_and_counts: &[f64]) -> impl Iterator<Item = Option<f64>> {
    sums_and_counts.as_chunks().0.iter().map(|&[sum, count]: &[f64; 2]| (count > 0.0).then(|| sum / count))
}

/// The scores of one class, or overall, in the order of [`Metric::ALL`].
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub name: String,
    /// Over the images that have the score.
    pub mean: Vec<Option<Estimate>>,
    /// With all images' pixels counted together. HD95 and the thresholded Jaccard have no such form.
    pub pooled: Vec<Option<Estimate>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    pub images: usize,
    /// With nothing to find and nothing found.
    pub empty_images: usize,
    /// With a class that is only in the truth, or only in the prediction.
    pub one_sided_images: usize,
    pub classes: Vec<Line>,
    pub overall: Line,
}

impl Evaluation {
    /// `None` if there is no image.
    pub fn new(images: &[Measured], names: &[String]) -> Option<Self> {
        let row = |image: &Measured| {
            let values = image.values().into_iter().flatten().flat_map(sum_and_count);
            values.chain(image.sums().into_iter().flatten()).collect()
        };
        let len = (names.len() + 1) * METRICS;
        let statistics = |total: &[f64]| {
            let sums: &[Sums] = total[2 * len..].as_chunks().0;
            let pooled: Vec<Values> = sums.iter().copied().map(from_sums).collect();
            means(&total[..2 * len]).chain(pooled.concat()).chain(overall(&pooled, sums)).collect()
        };
        let estimates = images.first().map(|_| bootstrap(&Vec::from_iter(images.iter().map(row)), statistics))?;
        let line = |nth: usize, name: &str| {
            let [mean, pooled] = [0, len].map(|start| estimates[start + nth * METRICS..][..METRICS].to_vec());
            Line { name: name.into(), mean, pooled }
        };
        Some(Self {
            images: images.len(),
            empty_images: images.iter().filter(|image| image.overall(Metric::Dice).is_none()).count(),
            one_sided_images: images.iter().filter(|image| image.is_one_sided()).count(),
            classes: names.iter().enumerate().map(|(nth, name)| line(nth, name)).collect(),
            overall: line(names.len(), "overall"),
        })
    }

    /// As [`super::Scores::headline`].
    pub fn headline(&self) -> Option<Estimate> {
        if self.classes.len() == 2 {
            self.overall.mean[Metric::Dice as usize]
        } else {
            let known = Vec::from_iter(self.classes[1..].iter().filter_map(|class| class.mean[Metric::Dice as usize]));
            let value = known.iter().map(|own| own.value).sum::<f64>() / known.len() as f64;
            (!known.is_empty()).then_some(Estimate { value, interval: None })
        }
    }

    /// How the scores treat what is empty or ignored, with the number of images that this touches.
    pub fn rules(&self) -> [String; 3] {
        let images = |number| surefoot_core::words::count(number, "image");
        [
            format!(
                "A class in neither truth nor prediction has only specificity and accuracy; that leaves {} without a Dice.",
                images(self.empty_images)
            ),
            format!(
                "A class in only one of them scores 0, and its HD95 is the image's diagonal; that touches {}.",
                images(self.one_sided_images)
            ),
            format!(
                "Ignored pixels count in no score, but their border is an outline of both masks. Brackets are 95% intervals, from {RESAMPLES} resamples of the images."
            ),
        ]
    }

    pub fn json(&self) -> Value {
        let named = |estimates: &[Option<Estimate>]| {
            let pairs =
                || Metric::ALL.iter().zip(estimates).map(|(metric, estimate)| (metric.key().to_owned(), *estimate));
            let intervals =
                Map::from_iter(pairs().map(|(key, estimate)| (key, json!(estimate.and_then(|one| one.interval)))));
            let values = pairs().map(|(key, estimate)| (key, json!(estimate.map(|one| one.value))));
            Map::from_iter(values.chain([("intervals".into(), intervals.into())]))
        };
        let of_line = |line: &Line, more: Value| {
            let more = more.as_object().cloned().unwrap_or_default();
            Value::from_iter(
                named(&line.mean).into_iter().chain([("pooled".into(), named(&line.pooled).into())]).chain(more),
            )
        };
        let classes =
            self.classes.iter().enumerate().map(|(id, line)| of_line(line, json!({ "id": id, "name": line.name })));
        let Self { images, empty_images, one_sided_images, .. } = self;
        let more = json!({
            "images": images, "empty_images": empty_images, "one_sided_images": one_sided_images, "classes": Vec::from_iter(classes),
        });
        of_line(&self.overall, more)
    }
}

/// One overall score of the first minus that of the second, image by image.
#[derive(Clone, Debug)]
pub struct Difference {
    pub metric: Metric,
    pub mean: Estimate,
    /// The images on which the first is higher, equal and lower.
    pub signs: [usize; 3],
}

impl Difference {
    pub fn json(&self) -> Value {
        let [higher, equal, lower] = self.signs;
        json!({ "difference": self.mean.value, "interval": self.mean.interval, "higher": higher, "equal": equal, "lower": lower })
    }

    /// Which is better, if the interval leaves out 0.
    pub fn verdict(&self) -> &'static str {
        self.choose(["the first is better", "the second is better"]).unwrap_or(UNCLEAR)
    }

    /// As [`Self::verdict`], by the names of the first and the second.
    pub fn verdict_on(&self, names: [&str; 2]) -> String {
        self.choose(names).map_or_else(|| UNCLEAR.into(), |name| format!("{name} is better"))
    }

    fn choose<T>(&self, [first, second]: [T; 2]) -> Option<T> {
        let [low, high] = self.mean.interval?;
        let is_first = (low > 0.0) != (self.metric == Metric::Hd95);
        (low > 0.0 || high < 0.0).then_some(if is_first { first } else { second })
    }
}

/// An image on which the first has the lower Dice.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Worse {
    pub image: String,
    pub dice: f64,
    pub against: f64,
}

/// From the largest loss. Finding nothing where there is nothing counts as perfect.
pub fn worse(first: &[Measured], second: &[Measured]) -> Vec<Worse> {
    let dice = |image: &Measured| image.overall(Metric::Dice).unwrap_or(1.0);
    let theirs = HashMap::<_, _>::from_iter(second.iter().map(|image| (&image.name, dice(image))));
    let pair = |image: &Measured| {
        Some(Worse { image: image.name.clone(), dice: dice(image), against: *theirs.get(&image.name)? })
    };
    let mut worse = Vec::from_iter(first.iter().filter_map(pair).filter(|own| own.dice < own.against));
    worse.sort_by(|a, b| (a.dice - a.against).total_cmp(&(b.dice - b.against)));
    worse
}

/// Over the images that both have, with the same truth. Finding nothing where there is nothing has no score, but against
/// a false finding it counts as perfect.
pub fn compare(first: &[Measured], second: &[Measured]) -> Vec<Difference> {
    let by_name = HashMap::<_, _>::from_iter(second.iter().map(|image| (&image.name, image)));
    let pairs = first.iter().filter_map(|image| Some([image, *by_name.get(&image.name)?]));
    let pairs = pairs.filter(|[first, second]| {
        first.counts.iter().map(|class| class.truth).eq(second.counts.iter().map(|class| class.truth))
    });
    let pairs = Vec::from_iter(pairs.map(|pair| pair.map(|image| image.values()[image.counts.len()])));
    let of_metric = |metric: Metric| {
        let perfect = if metric == Metric::Hd95 { 0.0 } else { 1.0 };
        let scored =
            pairs.iter().map(|pair| pair.map(|values| values[metric as usize])).filter(|pair| *pair != [None; 2]);
        let apart = Vec::from_iter(scored.map(|[first, second]| first.unwrap_or(perfect) - second.unwrap_or(perfect)));
        let rows = Vec::from_iter(apart.iter().map(|&value| sum_and_count(Some(value)).to_vec()));
        let mean = rows.first().and_then(|_| bootstrap(&rows, |total| means(total).collect())[0])?;
        let signs = [f64::gt, f64::eq, f64::lt].map(|is| apart.iter().filter(|value| is(value, &0.0)).count());
        Some(Difference { metric, mean, signs })
    };
    Metric::ALL.into_iter().filter_map(of_metric).collect()
}
