//! Scores, from each image's own counts, so that none depends on the batch size. [`Scores`] are the two that every
//! epoch gets, and an [`Evaluation`] has all of them, with intervals.
//!
//! Ignored pixels count nowhere. A class that is in neither the truth nor the prediction has no score, and is left out
//! of means; a false finding on an empty mask scores 0. Of two classes only the foreground is scored; of more, all are.

mod evaluation;
mod findings;
mod measure;
pub(crate) mod objects;
mod surface;
mod volume_surface;

pub use evaluation::{Difference, Estimate, Evaluation, Line, RESAMPLES, Worse, compare, worse};
pub(crate) use findings::never_predicted;
pub use findings::{Detection, Findings};
pub use measure::{Measured, Metric, Millilitres, Unit};
pub use objects::Matches;

use crate::data::flattened;
use serde::{Deserialize, Serialize};

/// One class's pixels.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    overlap: u64,
    predicted: u64,
    truth: u64,
}

impl Counts {
    pub(crate) fn predicted(self) -> usize {
        self.predicted as usize
    }

    fn overlap(self) -> Option<Overlap> {
        let overlap = self.overlap as f64;
        let both = (self.predicted + self.truth) as f64;
        (both > 0.0).then(|| Overlap { dice: Some(2.0 * overlap / both), iou: Some(overlap / (both - overlap)) })
    }
}

/// One image's counts, by class. A prediction that is no class is a miss.
pub fn count(predicted: &[u8], truth: &[u8], classes: usize) -> Vec<Counts> {
    let mut counts = vec![Counts::default(); classes];
    for (&predicted, &truth) in predicted.iter().zip(truth).filter(|(_, truth)| usize::from(**truth) < classes) {
        if let Some(class) = counts.get_mut(usize::from(predicted)) {
            class.predicted += 1;
        }
        counts[usize::from(truth)].truth += 1;
        counts[usize::from(truth)].overlap += u64::from(predicted == truth);
    }
    counts
}

/// As [`count`], for planes of so many pixels. With several, the background is where no label is.
pub(crate) fn count_planes(predicted: &[u8], truth: &[u8], pixels: usize, classes: usize) -> Vec<Counts> {
    if truth.len() == pixels {
        return count(predicted, truth, classes);
    }
    let background = count(&flattened(predicted, pixels), &flattened(truth, pixels), classes)[0];
    let labels =
        predicted.chunks(pixels).zip(truth.chunks(pixels)).map(|(predicted, truth)| count(predicted, truth, 2)[1]);
    [background].into_iter().chain(labels).collect()
}

pub fn first_scored(classes: usize) -> usize {
    usize::from(classes == 2)
}

/// `None` where there was nothing to score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    pub dice: Option<f64>,
    pub iou: Option<f64>,
}

fn mean(scores: impl Iterator<Item = Overlap>) -> Option<Overlap> {
    let scores: Vec<_> = scores.filter_map(|score| score.dice.zip(score.iou)).collect();
    let (dice, iou) = scores.iter().fold((0.0, 0.0), |sums, score| (sums.0 + score.0, sums.1 + score.1));
    (!scores.is_empty())
        .then(|| Overlap { dice: Some(dice / scores.len() as f64), iou: Some(iou / scores.len() as f64) })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassScores {
    pub id: usize,
    pub name: String,
    /// The mean over the images where the class is present or predicted.
    #[serde(flatten)]
    pub mean: Overlap,
    pub pooled: Overlap,
}

/// As JSON it also has [`Self::foreground`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Scores {
    pub images: usize,
    /// Images with nothing to find and nothing found, which the means leave out.
    pub empty_images: usize,
    /// The mean over images of each image's mean over classes.
    #[serde(flatten)]
    pub mean: Overlap,
    /// The mean over classes, with all images' pixels counted together. Its IoU is what papers call mIoU.
    pub pooled: Overlap,
    pub classes: Vec<ClassScores>,
    /// Set if every pixel was given this one class, although the truth has others.
    pub only_prediction: Option<usize>,
}

impl Serialize for Scores {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = Self::serialize(self, serde_json::value::Serializer).map_err(serde::ser::Error::custom)?;
        fields["foreground"] = serde_json::json!(self.foreground());
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Scores {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)
    }
}

impl Scores {
    pub fn new<'a>(images: &[Vec<Counts>], names: impl Iterator<Item = &'a str>) -> Self {
        let of_class = |(id, name): (usize, &str)| {
            let add = |all: Counts, one: Counts| Counts {
                overlap: all.overlap + one.overlap,
                predicted: all.predicted + one.predicted,
                truth: all.truth + one.truth,
            };
            let counts = images.iter().map(|image| image[id]);
            let pooled = counts.clone().fold(Counts::default(), add).overlap().unwrap_or_default();
            ClassScores {
                id,
                name: name.into(),
                mean: mean(counts.filter_map(Counts::overlap)).unwrap_or_default(),
                pooled,
            }
        };
        let classes: Vec<_> = names.enumerate().map(of_class).collect();
        let first = first_scored(classes.len());
        let by_image: Vec<_> = images
            .iter()
            .filter_map(|image| mean(image[first..].iter().filter_map(|counts| counts.overlap())))
            .collect();
        let predicted: Vec<_> =
            (0..classes.len()).filter(|&id| images.iter().any(|image| image[id].predicted > 0)).collect();
        let is_wrong = |id: &usize| images.iter().any(|image| image[*id].overlap < image[*id].predicted);
        Self {
            only_prediction: predicted.first().copied().filter(|id| predicted.len() == 1 && is_wrong(id)),
            images: images.len(),
            empty_images: images.len() - by_image.len(),
            mean: mean(by_image.into_iter()).unwrap_or_default(),
            pooled: mean(classes[first..].iter().map(|class| class.pooled)).unwrap_or_default(),
            classes,
        }
    }

    /// The mean over the classes but the background, of each one's mean over images.
    pub fn foreground(&self) -> Overlap {
        mean(self.classes.iter().skip(1).map(|class| class.mean)).unwrap_or_default()
    }

    /// The score that picks the best model, with its name.
    pub fn headline(&self) -> (&'static str, Option<f64>) {
        (if self.classes.len() == 2 { "mean Dice" } else { "foreground Dice" }, self.foreground().dice)
    }
}

/// Of one score over several runs.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub mean: f64,
    /// The sample's standard deviation, which one run doesn't have.
    pub deviation: Option<f64>,
}

impl Spread {
    pub fn of(scores: &[f64]) -> Option<Self> {
        let mean = scores.iter().sum::<f64>() / scores.len() as f64;
        let squares = scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>();
        (!scores.is_empty())
            .then(|| Self { mean, deviation: (scores.len() > 1).then(|| (squares / (scores.len() - 1) as f64).sqrt()) })
    }
}
