//! Using a model: labels from images, and scores from labels.

mod labels;

use crate::config::{Head, HeadKind, Size};
use crate::data::{CheckedDataset, Epoch, Progress, Sample};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::metrics::{self, Counts, Scores};
use crate::model::{Norm, Weights};
use crate::ops::{Engine, Images};
use crate::run::{Model, ModelCard};
use rayon::prelude::*;

/// `[batch, height, width, outputs]` for normalised images at the training size.
fn logits(card: &ModelCard, weights: &Weights<Head>, engine: &Engine, images: Vec<f32>) -> Result<Vec<f32>> {
    let images =
        Images::new(images, card.framing.size, card.framing.channels).expect("the images were framed for this model");
    weights.for_inference().forward(engine, card.architecture.head, images, Norm::Running).download()
}

impl ModelCard {
    fn count(&self, logits: &[f32], truth: &[u8], size: Size) -> Vec<Counts> {
        metrics::count(&labels::at_size(logits, self.framing.size, size), truth, self.architecture.head.classes())
    }

    fn logits_an_image(&self) -> usize {
        self.framing.size.pixels() * self.architecture.head.outputs()
    }

    fn scores(&self, counts: &[Vec<Counts>]) -> Scores {
        Scores::new(counts, self.labels.classes.iter().map(|class| class.name.as_str()))
    }
}

/// Scores cached samples at the training size, which is quick enough for every epoch.
/// `alive` is called after each batch.
pub fn validate(
    card: &ModelCard,
    weights: &Weights<Head>,
    engine: &Engine,
    batches: &Epoch,
    alive: &mut dyn FnMut(),
) -> Result<Scores> {
    let (mut counts, size) = (Vec::new(), card.framing.size);
    batches.run(|mut batches| {
        batches.try_for_each(|batch| {
            let logits = logits(card, weights, engine, batch.images)?;
            let images = logits.par_chunks(card.logits_an_image()).zip(batch.labels.par_chunks(size.pixels()));
            counts.par_extend(images.map(|(logits, truth)| card.count(logits, truth, size)));
            alive();
            Result::Ok(())
        })
    })?;
    Ok(card.scores(&counts))
}

/// Scores samples at their masks' stored size, read as the model's card says.
pub fn evaluate(
    model: &Model,
    engine: &Engine,
    data: &CheckedDataset,
    samples: &[&Sample],
    batch_size: usize,
    progress: &dyn Progress,
) -> Result<Scores> {
    let Model { card, weights, .. } = model;
    let (stored, wanted) = (data.reading().channels, card.framing.channels);
    if stored != wanted && (stored, wanted) != (1, 3) {
        let error = Diagnostic::error(
            Code::MixedChannels,
            format!("the model takes {wanted} channels, and the images have {stored}"),
        );
        return Err(error.file(data.root.display()).help("score it on images like those it was trained on").into());
    }
    let load = |sample: &&Sample| {
        let image = data.load_image(sample, card.framing)?;
        let mut values: Vec<_> = (0..card.framing.size.pixels() * wanted).map(|index| image.get(index)).collect();
        card.normalisation.apply(&mut values);
        Ok(values)
    };
    let mut counts = Vec::new();
    progress.start("scoring", samples.len());
    for batch in samples.chunks(batch_size.max(1)) {
        let images = batch.par_iter().map(load).collect::<Result<Vec<_>>>()?.concat();
        let logits = logits(card, weights, engine, images)?;
        let scored = logits.par_chunks(card.logits_an_image()).zip(batch).map(|(logits, sample)| {
            let size = sample.facts.mask.size;
            progress.advance();
            Ok(card.count(logits, &data.load_labels(sample, &card.labels, size)?, size))
        });
        counts.extend(scored.collect::<Result<Vec<_>>>()?);
    }
    progress.finish();
    Ok(card.scores(&counts))
}
