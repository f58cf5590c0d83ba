//! Every score of one image.

use super::objects::Matches;
use super::surface::{self, Surface};
use super::{Counts, count_planes, first_scored, volume_surface};
use crate::config::Size;
use crate::data::{Grid, IGNORE, Sample};
use serde::{Deserialize, Serialize};

/// ISIC 2018 counts a Jaccard index below this as 0.
const ISIC_THRESHOLD: f64 = 0.65;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Dice,
    Iou,
    ThresholdedJaccard,
    Sensitivity,
    Specificity,
    Accuracy,
    Hd95,
    Nsd,
}

pub(super) const METRICS: usize = 8;
/// In the order of [`Metric::ALL`]. `None` where there was nothing to score.
pub(super) type Values = [Option<f64>; METRICS];

impl Metric {
    pub const ALL: [Self; METRICS] = {
        use Metric::*;
        [Dice, Iou, ThresholdedJaccard, Sensitivity, Specificity, Accuracy, Hd95, Nsd]
    };

    /// In JSON and CSV.
    pub fn key(self) -> &'static str {
        ["dice", "iou", "thresholded_jaccard", "sensitivity", "specificity", "accuracy", "hd95", "nsd"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["Dice", "IoU", "thresholded Jaccard", "sensitivity", "specificity", "accuracy", "HD95, pixels", "NSD"]
            [self as usize]
    }

    pub fn name_in(self, unit: Unit) -> &'static str {
        if (self, unit) == (Self::Hd95, Unit::Millimetres) { "HD95, mm" } else { self.name() }
    }

    pub fn show(self, value: f64) -> String {
        if self == Self::Hd95 { format!("{value:.1}") } else { format!("{value:.4}") }
    }
}

/// Of distances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Pixels,
    Millimetres,
}

impl Unit {
    pub fn of(images: &[Measured]) -> Self {
        if images.iter().any(|image| image.voxel_millilitres.is_some()) { Self::Millimetres } else { Self::Pixels }
    }

    pub fn name(self) -> &'static str {
        ["pixels", "mm"][self as usize]
    }
}

/// One class's volume.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Millilitres {
    pub predicted: f64,
    pub truth: f64,
}

impl Millilitres {
    /// Each class's mean over the volumes. Empty for pictures.
    pub fn means(images: &[Measured]) -> Vec<Self> {
        let mut means = Vec::from_iter(images.iter().take(1).flat_map(Measured::millilitres).map(|_| Self::default()));
        for image in images {
            for (mean, own) in means.iter_mut().zip(image.millilitres()) {
                mean.predicted += own.predicted / images.len() as f64;
                mean.truth += own.truth / images.len() as f64;
            }
        }
        means
    }
}

/// One class's counts, which add up over images: overlap, predicted, truth, all pixels, near the other outline, outline.
pub(super) type Sums = [f64; 6];

/// The scores that come from counts alone.
pub(super) fn from_sums([overlap, predicted, truth, pixels, near, outline]: Sums) -> Values {
    let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
    let union = predicted + truth - overlap;
    let dice = ratio(2.0 * overlap, predicted + truth);
    let [sensitivity, specificity] = [ratio(overlap, truth), ratio(pixels - union, pixels - truth)];
    [
        dice,
        ratio(overlap, union),
        None,
        sensitivity,
        specificity,
        ratio(pixels - union + overlap, pixels),
        None,
        ratio(near, outline),
    ]
}

/// The mean over the scored classes; but unless classes overlap, accuracy is the share of pixels that have the right class.
pub(super) fn overall(values: &[Values], sums: &[Sums]) -> Values {
    let mut all: Values = std::array::from_fn(|metric| {
        let known = Vec::from_iter(values[first_scored(values.len())..].iter().filter_map(|class| class[metric]));
        (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64)
    });
    let [overlap, predicted, truth] = [0, 1, 2].map(|nth| sums.iter().map(|class| class[nth]).sum::<f64>());
    let pixels = sums[0][3];
    if predicted.max(truth) <= pixels {
        all[Metric::Accuracy as usize] = (pixels > 0.0).then(|| overlap / pixels);
    }
    all
}

/// What one image's scores are made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub name: String,
    pub counts: Vec<Counts>,
    surfaces: Vec<Option<Surface>>,
    pub(super) objects: Matches,
    /// That aren't ignored.
    pixels: u64,
    /// Set for a volume, whose distances are in millimetres.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    voxel_millilitres: Option<f64>,
}

impl Measured {
    /// The labels are a head's planes. An outline's pixel is near the other outline if it is within `tolerance` pixels of it.
    pub fn new(name: String, predicted: Vec<u8>, truth: &[u8], size: Size, classes: usize, tolerance: f64) -> Self {
        Self::with_grid(name, predicted, truth, size, None, classes, tolerance)
    }

    /// As [`Self::new`]. If the sample is a volume, the `tolerance` is in millimetres.
    pub fn of_sample(
        Sample { pair, facts }: &Sample,
        predicted: Vec<u8>,
        truth: &[u8],
        classes: usize,
        tolerance: f64,
    ) -> Self {
        Self::with_grid(pair.name.clone(), predicted, truth, facts.mask.size, facts.place.volume(), classes, tolerance)
    }

    fn with_grid(
        name: String,
        mut predicted: Vec<u8>,
        truth: &[u8],
        size: Size,
        volume: Option<Grid>,
        classes: usize,
        tolerance: f64,
    ) -> Self {
        let shape = volume.map_or([1, size.height, size.width], |grid| grid.shape);
        for (label, _) in predicted.iter_mut().zip(truth).filter(|(_, truth)| **truth == IGNORE) {
            *label = IGNORE;
        }
        let pixels = size.pixels();
        let planes = || predicted.chunks(pixels).zip(truth.chunks(pixels));
        let of_plane = |(predicted, truth): (&[u8], &[u8]), classes| match &volume {
            Some(grid) => volume_surface::compare(predicted, truth, grid, classes, tolerance),
            None => surface::compare(predicted, truth, size, classes, tolerance),
        };
        let surfaces = match truth.len() / pixels {
            1 => of_plane((&predicted, truth), classes),
            _ => [None].into_iter().chain(planes().map(|pair| of_plane(pair, 2)[1])).collect(),
        };
        Self {
            name,
            counts: count_planes(&predicted, truth, pixels, classes),
            surfaces,
            objects: Matches::sum(planes().map(|(predicted, truth)| Matches::new(predicted, truth, shape))),
            voxel_millilitres: volume.map(|grid| grid.voxel_volume() / 1e3),
            pixels: truth[..pixels].iter().filter(|&&label| usize::from(label) < classes).count() as u64,
        }
    }

    /// Of each class. Empty for a picture.
    pub fn millilitres(&self) -> Vec<Millilitres> {
        let of_class = |counts: &Counts| {
            let each = self.voxel_millilitres?;
            Some(Millilitres { predicted: each * counts.predicted as f64, truth: each * counts.truth as f64 })
        };
        self.counts.iter().filter_map(of_class).collect()
    }

    pub(super) fn sums(&self) -> Vec<Sums> {
        let pixels = self.pixels;
        let of_class = |(counts, surface): (&Counts, &Option<Surface>)| {
            let (near, outline) = surface.map_or((0, 0), |surface| (surface.near, surface.outline));
            [counts.overlap, counts.predicted, counts.truth, pixels, near, outline].map(|count| count as f64)
        };
        self.counts.iter().zip(&self.surfaces).map(of_class).collect()
    }

    /// Of each class, and then overall, each in the order of [`Metric::ALL`].
    pub fn values(&self) -> Vec<[Option<f64>; METRICS]> {
        let sums = self.sums();
        let mut values = Vec::from_iter(sums.iter().zip(&self.surfaces).map(|(&sums, surface)| {
            let mut values = from_sums(sums);
            let iou = values[Metric::Iou as usize];
            values[Metric::ThresholdedJaccard as usize] = iou.map(|iou| if iou < ISIC_THRESHOLD { 0.0 } else { iou });
            values[Metric::Hd95 as usize] = surface.map(|surface| surface.hd95);
            values
        }));
        values.push(overall(&values, &sums));
        values
    }

    pub fn overall(&self, metric: Metric) -> Option<f64> {
        self.values()[self.counts.len()][metric as usize]
    }

    /// Whether it has a class that the truth has and the prediction lacks, or the reverse.
    pub(super) fn is_one_sided(&self) -> bool {
        self.counts[first_scored(self.counts.len())..].iter().any(|class| (class.predicted == 0) != (class.truth == 0))
    }
}
