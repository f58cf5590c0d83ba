//! review.json: what a run's model does on its data, kept so that a report needs neither the data nor a device.

use crate::config::{HeadKind, Size};
use crate::data::picture::{COLOURS, Picture, shown};
use crate::data::{
    CheckedDataset, Epoch, Grid, IGNORE, Image, LabelMap, Progress, Sample, SampleCache, Split, flattened,
};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::infer::{Network, Predictor, TOLERANCE};
use crate::metrics::{Measured, Metric, Scores};
use crate::run::{Model, REVIEW, RunFolder};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use std::sync::{Mutex, PoisonError};

/// A review of another version is made again.
const VERSION: u32 = 2;
/// Of a picture. Even noise then keeps a report under 5 MB.
const SIDE: usize = 240;
const EACH_RANK: usize = 3;
const SUSPECTS: usize = 6;
const AUGMENTED: usize = 8;
const MOST_CONFUSED: usize = 24;
pub(super) const ERRORS: [(&str, [u8; 3]); 3] =
    [("false negative", COLOURS[0]), ("false positive", COLOURS[1]), ("wrong class", COLOURS[4])];

/// Pictures are JPEG files in base64.
#[derive(Serialize, Deserialize)]
pub(crate) struct Example {
    pub name: String,
    pub caption: String,
    /// The truth, the prediction and the errors.
    pub pictures: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Review {
    version: u32,
    /// The digest of the model file.
    model: Option<String>,
    /// The validation split, at the masks' stored size.
    pub(super) measured: Vec<Measured>,
    /// Pixels, by true and then by predicted class. Empty if there are too many classes to show.
    pub(super) confusion: Vec<Vec<u64>>,
    pub(super) ranked: Vec<(String, Vec<Example>)>,
    pub(super) suspects: Vec<Example>,
    pub(super) augmented: Vec<String>,
}

fn model_digest(run: &RunFolder) -> Option<String> {
    Some(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&std::fs::read(run.model_path()).ok()?)))
}

fn encoded(picture: Picture) -> Result<String> {
    Ok(BASE64_STANDARD.encode(picture.jpeg().map_err(|cause| Diagnostic::error(Code::Bug, cause.to_string()))?))
}

fn pictures(image: &Image, volume: Option<Grid>, truth: &[u8], predicted: &[u8]) -> Result<Vec<String>> {
    let [truth, predicted] = [truth, predicted].map(|labels| flattened(labels, image.size.pixels()));
    let (picture, [truth, predicted]) = shown(image, volume, [&truth, &predicted], SIDE);
    let errors = picture.clone().marked(|pixel| match (truth[pixel], predicted[pixel]) {
        (truth, predicted) if truth == predicted || truth == IGNORE => None,
        (_, 0) => Some(ERRORS[0].1),
        (0, _) => Some(ERRORS[1].1),
        _ => Some(ERRORS[2].1),
    });
    [picture.clone().painted(&truth), picture.painted(&predicted), errors].into_iter().map(encoded).collect()
}

impl Example {
    /// Without a caption.
    pub fn new(data: &CheckedDataset, sample: &Sample, truth: &[u8], predicted: &[u8]) -> Result<Self> {
        let pictures = pictures(&data.load_image(sample)?, sample.facts.place.volume(), truth, predicted)?;
        Ok(Self { name: sample.pair.name.clone(), caption: String::new(), pictures })
    }
}

impl Review {
    pub fn new(
        run: &RunFolder,
        data: &CheckedDataset,
        model: &Model,
        batch_size: usize,
        progress: &dyn Progress,
    ) -> Result<Self> {
        run.check_same_data(data)?;
        let samples = Vec::from_iter(data.split(Split::Val));
        let predictor = Predictor::plain(model, batch_size);
        let classes = model.card.labels.classes.len();
        let listed = if classes <= MOST_CONFUSED && model.card.architecture.head.planes() == 1 { classes } else { 0 };
        let confusion = Mutex::new(vec![vec![0; listed]; listed]);
        let measured = predictor.against_truth(data, &samples, progress, |sample, predicted, truth| {
            let mut all = confusion.lock().unwrap_or_else(PoisonError::into_inner);
            let pairs = truth.iter().zip(&predicted).filter(|(truth, _)| usize::from(**truth) < listed);
            for (&truth, &predicted) in pairs {
                all[usize::from(truth)][usize::from(predicted)] += 1;
            }
            drop(all);
            Ok(Measured::of_sample(sample, predicted, truth, classes, TOLERANCE))
        })?;
        let store = SampleCache::open(data, Split::Train, progress)?;
        Ok(Self {
            version: VERSION,
            model: model_digest(run),
            confusion: confusion.into_inner().unwrap_or_else(PoisonError::into_inner),
            ranked: ranked(&predictor, data, &samples, &measured)?,
            suspects: suspects(&Network::new(&model.card, &model.weights, batch_size), data, &store, progress)?,
            augmented: augmented(data, &store)?,
            measured,
        })
    }

    pub(crate) fn measured(&self) -> &[Measured] {
        &self.measured
    }

    /// `None` without a validation split.
    pub(crate) fn scores(&self, labels: &LabelMap) -> Option<Scores> {
        let counts = Vec::from_iter(self.measured.iter().map(|image| image.counts.clone()));
        (!counts.is_empty()).then(|| Scores::new(&counts, labels.classes.iter().map(|class| class.name.as_str())))
    }

    pub fn save(&self, run: &RunFolder) -> Result<()> {
        run.write(REVIEW, serde_json::json!(self).to_string())
    }

    /// `None` unless the run has a review of the model that it holds now.
    pub fn of(run: &RunFolder) -> Option<Self> {
        run.read_json(REVIEW).filter(|review: &Self| review.version == VERSION && review.model == model_digest(run))
    }
}

/// The worst, median and best by Dice, with no image twice.
fn ranked<'a>(
    predictor: &'a Predictor<'a>,
    data: &CheckedDataset,
    samples: &[&Sample],
    measured: &[Measured],
) -> Result<Vec<(String, Vec<Example>)>> {
    let mut order = Vec::from_iter(
        samples.iter().zip(measured).filter_map(|(&sample, image)| Some((sample, image.overall(Metric::Dice)?))),
    );
    order.sort_by(|a, b| a.1.total_cmp(&b.1));
    let all = order.len();
    let each = (order.len() / 3).clamp(1, EACH_RANK);
    let starts = [("Worst", 0), ("Median", all.saturating_sub(each) / 2), ("Best", all.saturating_sub(each))];
    let wanted = |&(rank, _): &(&str, usize)| all >= 3 || (all > 0 && rank == "Worst") || (all == 2 && rank == "Best");
    let of_rank = |(rank, start): (&str, usize)| {
        let (samples, scores): (Vec<_>, Vec<_>) = order[start..start + each].iter().copied().unzip();
        let drawn = predictor.against_truth(data, &samples, &(), |sample, predicted, truth| {
            Example::new(data, sample, truth, &predicted)
        })?;
        let captioned = |(example, dice): (Example, f64)| Example { caption: format!("Dice {dice:.3}"), ..example };
        Ok((rank.into(), drawn.into_iter().zip(scores).map(captioned).collect()))
    };
    starts.into_iter().filter(wanted).map(of_rank).collect()
}

/// The training images on which the model most disagrees with what it was taught.
fn suspects<'a>(
    network: &'a Network<'a>,
    data: &CheckedDataset,
    store: &SampleCache,
    progress: &dyn Progress,
) -> Result<Vec<Example>> {
    let samples = Vec::from_iter(data.split(Split::Train));
    let mut order = Vec::from_iter(0..store.names().len());
    progress.start("looking for label mistakes", order.len());
    let losses = network.each_stored(store, &order, &mut || (), |sample, prediction| {
        progress.advance();
        Ok(prediction.labels_and_loss(&store.truth(sample))?.1)
    })?;
    progress.finish();
    order.sort_by(|&a, &b| losses[b].total_cmp(&losses[a]));
    order.truncate(SUSPECTS);
    network.each_stored(store, &order, &mut || (), |sample, prediction| {
        let pictures = pictures(&store.image(sample), store.grid(sample), &store.truth(sample), &prediction.labels()?)?;
        Ok(Example {
            name: samples[sample].pair.name.clone(),
            caption: format!("cross-entropy {:.3}", losses[sample]),
            pictures,
        })
    })
}

fn augmented(data: &CheckedDataset, store: &SampleCache) -> Result<Vec<String>> {
    let framing = store.framing();
    let epoch = Epoch::training(store, &data.plan, 1);
    let depth = data.plan.image_options().depth();
    let size = Size { height: depth * framing.size.height, ..framing.size };
    epoch.run(|batches| {
        let draw = |sample: crate::data::Batch| {
            let grid =
                store.grid(sample.samples[0]).map(|grid| grid.with_shape([depth, framing.size.height, size.width]));
            let planes = sample.labels.chunks(sample.labels.len() / depth);
            let labels = Vec::from_iter(planes.flat_map(|plane| flattened(plane, framing.size.pixels())));
            let image =
                Image { size, channels: framing.channels, values: sample.images, had_alpha: false, orientation: 1 };
            let (picture, [labels]) = shown(&image, grid, [&labels], SIDE);
            encoded(picture.painted(&labels))
        };
        batches.flat_map(|batch| batch.split(1)).take(AUGMENTED).map(draw).collect()
    })
}
