//! From images as files store them to labels at their own size, by one model or by several together.

use super::network::Framed;
use super::{Network, Prediction, ensemble_checksum, weights_checksum};
use crate::config::{HeadKind, ImageOptions};
use crate::data::{Grid, Image, Progress, Provenance, check_resampled};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::run::{Model, ModelCard, Postprocess};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use surefoot_core::words::count;

/// How masks are made, beyond what the models say themselves.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Average over the flips that training used.
    pub flips: bool,
    /// The probability above which a pixel is foreground, for two classes. By default, the models' own.
    pub threshold: Option<f64>,
    /// Keep only each class's largest component.
    pub largest: bool,
    pub fill_holes: bool,
    /// Leave out what the models chose on validation data.
    pub untuned: bool,
}

impl Options {
    /// These, with what the models chose: the mean of their thresholds, and the tidying that all of them have.
    pub fn finish(&self, cards: &[&ModelCard]) -> Postprocess {
        let own =
            Vec::from_iter(cards.iter().map(|card| if self.untuned { Postprocess::default() } else { card.finish }));
        let mean = own.iter().map(|own| own.threshold.unwrap_or(0.5)).sum::<f64>() / own.len() as f64;
        Postprocess {
            threshold: self
                .threshold
                .or(own.iter().any(|own| own.threshold.is_some()).then_some((1e3 * mean).round() / 1e3)),
            largest: self.largest || own.iter().all(|own| own.largest),
            fill_holes: self.fill_holes || own.iter().all(|own| own.fill_holes),
        }
    }

    /// Fails unless the models can predict together, with these options.
    pub fn check(&self, cards: &[&ModelCard]) -> Result<()> {
        let usage = |message: &str, help: &str| Err(Diagnostic::error(Code::Usage, message).help(help).into());
        let meaning = |card: &ModelCard| {
            let values = Vec::from_iter(card.labels.classes.iter().map(|class| class.values.clone()));
            (card.architecture.head, values, card.intake.clone())
        };
        match cards {
            [] => usage("there is no model", "pass `--run DIR`"),
            [first, others @ ..] if others.iter().any(|other| meaning(other) != meaning(first)) => usage(
                "these models differ in their classes, their heads or how they read files",
                "an ensemble needs runs with the same `data.labels` and `model.num_classes`",
            ),
            [first, ..] if self.threshold.is_some() && first.architecture.head.classes_a_plane() > 2 => {
                usage("a threshold needs two classes: of more, the likeliest wins", "leave out `--threshold`")
            }
            _ if self.threshold.is_some_and(|threshold| !(threshold > 0.0 && threshold < 1.0)) => {
                usage("a threshold is a probability", "pass a number between 0 and 1, such as `--threshold 0.4`")
            }
            _ => Ok(()),
        }
    }
}

/// Makes masks with one model, or with the mean of several.
pub struct Predictor<'a> {
    networks: Vec<Network<'a>>,
    finish: Postprocess,
}

impl<'a> Predictor<'a> {
    /// `batch_size` images or tiles go through the device at a time. No result depends on it.
    pub fn new(models: &'a [Model], options: Options, batch_size: usize) -> Result<Self> {
        let cards = Vec::from_iter(models.iter().map(|model| &model.card));
        options.check(&cards)?;
        let images = models[0].weights.spec().image_options();
        if models.iter().any(|model| !model.weights.spec().image_options().decodes_like(images)) {
            let error = Diagnostic::error(Code::Usage, "these models differ in how they read files");
            return Err(error
                .help("an ensemble needs the same `data.channels`, `data.alpha` and `data.no_data`, and all or none on volumes")
                .into());
        }
        let network = |model| Network { flips: options.flips, ..Self::plain(model, batch_size).networks.remove(0) };
        Ok(Self { networks: models.iter().map(network).collect(), finish: options.finish(&cards) })
    }

    /// One model, as it is stored.
    pub fn plain(model: &'a Model, batch_size: usize) -> Self {
        let network = Network { overlaps: true, ..Network::new(&model.card, &model.weights, batch_size) };
        Self { networks: vec![network], finish: model.card.finish }
    }

    /// Takes images in tiles that are as large as the training images were, instead of shrinking them whole.
    pub fn in_tiles(mut self) -> Self {
        for network in self.networks.iter_mut().filter(|network| !network.card.framing.tiled) {
            let provenance = network.weights.spec().provenance();
            network.view = Some(provenance.map_or(network.card.framing.size, |own| own.median_size));
        }
        self
    }

    /// The first model's. The others have the same classes.
    pub fn card(&self) -> &'a ModelCard {
        self.networks[0].card
    }

    /// The first model's. The others decode alike.
    pub(crate) fn image_options(&self) -> &'a ImageOptions {
        self.networks[0].weights.spec().image_options()
    }

    /// With whether the model shrinks images whole.
    pub(super) fn experience(&self) -> impl Iterator<Item = (&'a ModelCard, Option<&'a Provenance>, bool)> {
        self.networks.iter().map(|network| {
            (network.card, network.weights.spec().provenance(), !network.card.framing.tiled && network.view.is_none())
        })
    }

    /// The same for the same weights.
    pub(super) fn identity(&self) -> Result<u64> {
        let each = self.networks.iter().map(|network| Ok(weights_checksum(&network.weights.download()?)));
        Ok(ensemble_checksum(each.collect::<Result<_>>()?))
    }

    /// The image for each model.
    fn frame(&self, image: Image, grid: Option<Grid>, file: impl Display) -> Result<Vec<Framed>> {
        let (size, channels) = (image.size, image.channels);
        if grid.is_some() != self.image_options().volumes.is_some() {
            let [trained, given] = if grid.is_some() { ["pictures", "volumes"] } else { ["volumes", "pictures"] };
            let error =
                Diagnostic::error(Code::Volumes, format!("the model was trained on {trained}, and these are {given}"));
            return Err(error.file(file).help(format!("give it {trained}, or train a model on {given}")).into());
        }
        let framed = |(network, image): (&Network, Image)| {
            let image = network
                .framing(size)
                .exactly(network.weights.spec().image_options().adjust(image))
                .ok_or_else(|| {
                    let message = format!(
                        "the model takes {}, and these images have {channels}",
                        count(network.card.framing.channels, "channel")
                    );
                    Diagnostic::error(Code::MixedChannels, message)
                        .file(&file)
                        .help("convert them as the training images were")
                })?;
            let Some((grid, options)) = grid.zip(network.volumes()) else { return Ok(Framed { image, grids: None }) };
            let own = check_resampled(&grid, image.channels, options, &file)?;
            Ok(Framed { image: image.resampled(&grid, &own), grids: Some([own, grid]) })
        };
        let copies = std::iter::repeat_n(image, self.networks.len());
        self.networks.iter().zip(copies).map(framed).collect()
    }

    /// Loads, predicts and finishes each item, a batch at a time. A fault in an item's data fails that item alone.
    /// `load` also names the file, for messages.
    pub fn each<I: Sync, F: Display, T: Send>(
        &'a self,
        items: &[I],
        progress: &dyn Progress,
        load: impl Fn(&I) -> Result<(Image, F)> + Sync,
        finish: impl Fn(&I, Prediction) -> Result<T> + Sync,
    ) -> Result<Vec<Result<T>>> {
        self.each_placed(items, progress, |item| load(item).map(|(image, file)| (image, None, file)), finish)
    }

    /// As [`Self::each`], where `load` also gives a volume's grid.
    pub fn each_placed<I: Sync, F: Display, T: Send>(
        &'a self,
        items: &[I],
        progress: &dyn Progress,
        load: impl Fn(&I) -> Result<(Image, Option<Grid>, F)> + Sync,
        finish: impl Fn(&I, Prediction) -> Result<T> + Sync,
    ) -> Result<Vec<Result<T>>> {
        // Tiles make their own batches, and on this thread, where a lone item stays.
        let is_tiled = self.networks.iter().any(|network| network.card.framing.tiled || network.view.is_some());
        let head = self.card().architecture.head;
        let mut results = Vec::with_capacity(items.len());
        for items in items.chunks(if is_tiled { 1 } else { self.networks[0].batch_size }) {
            let framed = items.par_iter().map(|item| {
                let (image, grid, file) = load(item)?;
                Ok(((image.size, grid), self.frame(image, grid, file)?))
            });
            let mut framed: Vec<Result<_>> = framed.collect();
            let mut rows = Vec::new();
            for network in &self.networks {
                let images = framed.iter_mut().flatten().map(|(_, images)| images.remove(0));
                rows.push(network.rows(images.collect())?.into_iter());
            }
            let predictions = Vec::from_iter(framed.into_iter().map(|framed| {
                let (size, grid) = framed?.0;
                Ok(Prediction {
                    size,
                    grid,
                    head,
                    rows: rows.iter_mut().filter_map(Iterator::next).collect(),
                    finish: self.finish,
                })
            }));
            let finished = predictions.into_par_iter().zip(items).map(|(prediction, item): (Result<_>, _)| {
                let result = prediction.and_then(|prediction| finish(item, prediction));
                // Only now, so that the count tells which item a worker died of.
                if result.as_ref().err().is_none_or(Diagnostics::is_about_data) {
                    progress.advance();
                }
                result
            });
            for result in finished.collect::<Vec<_>>() {
                match result {
                    Err(failure) if !failure.is_about_data() => return Err(failure),
                    result => results.push(result),
                }
            }
        }
        Ok(results)
    }
}
