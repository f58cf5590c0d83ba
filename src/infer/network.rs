//! One model, run on images that are framed for it.

use super::Prediction;
use super::resize::Resized;
use super::tiles::Tiles;
use crate::config::{Flip, Head, HeadKind, Size, VolumeOptions};
use crate::data::{Grid, Image, Preprocess, Resampling, SampleCache, Values};
use crate::diagnostic::Result;
use crate::metrics::{self, Scores};
use crate::nn::Images;
use crate::params::ParamStore;
use crate::run::ModelCard;
use rayon::prelude::*;

pub struct Network<'a> {
    pub(super) card: &'a ModelCard,
    pub(super) weights: &'a ParamStore<Head>,
    /// Images or tiles at a time.
    pub(super) batch_size: usize,
    /// Average over the flips that training showed it.
    pub(super) flips: bool,
    pub(super) overlaps: bool,
    /// Set if a model of whole images takes them in tiles of about this stored size.
    pub(super) view: Option<Size>,
}

/// An image's logits, which come a row at a time.
pub(super) enum Rows<'a> {
    /// Not yet resized, so that this can be done on any thread.
    Whole(Vec<f32>, Size),
    Resized(Resized),
    Tiled(Box<Tiles<'a>>),
    /// On the model's grid, with the way from there, and the next row.
    Volume(Vec<f32>, Resampling, usize),
}

/// An image as a model takes it.
pub(super) struct Framed {
    pub image: Image,
    /// For a volume: the grid that it is on, and the one that its logits are wanted on.
    pub grids: Option<[Grid; 2]>,
}

impl Rows<'_> {
    pub fn add_next(&mut self, row: &mut [f32], size: Size) -> Result<()> {
        if let Self::Whole(logits, from) = self {
            *self = Self::Resized(Resized::new(std::mem::take(logits), *from, size));
        }
        match self {
            Self::Resized(rows) => rows.add_next(row),
            Self::Tiled(tiles) => tiles.add_next(row)?,
            Self::Volume(logits, resampling, next) => {
                resampling.add_row(logits, *next, row);
                *next += 1;
            }
            Self::Whole(..) => {}
        }
        Ok(())
    }
}

/// For each of `[batch, depth, height, width, channels]`, the value that a flip puts there.
fn flipped(len: usize, shape: [usize; 3], channels: usize, flip: [bool; 3]) -> impl Iterator<Item = usize> {
    let strides = [shape[1] * shape[2], shape[2], 1];
    (0..len / channels).flat_map(move |pixel| {
        let source = (0..3).filter(|&axis| flip[axis]).fold(pixel, |source, axis| {
            let at = pixel / strides[axis] % shape[axis];
            source - at * strides[axis] + (shape[axis] - 1 - at) * strides[axis]
        });
        source * channels..(source + 1) * channels
    })
}

impl<'a> Network<'a> {
    /// The quickest way: no flips, and tiles that overlap only to fit the image.
    pub fn new(card: &'a ModelCard, weights: &'a ParamStore<Head>, batch_size: usize) -> Self {
        Self { card, weights, batch_size: batch_size.max(1), flips: false, overlaps: false, view: None }
    }

    /// For an image of this size.
    pub(super) fn framing(&self, image: Size) -> Preprocess {
        let framing = self.card.framing;
        let Some(view) = self.view else { return framing };
        let side = |of: fn(Size) -> usize| (of(image) * of(framing.size)).div_ceil(of(view).max(1));
        Preprocess { size: Size { height: side(|size| size.height), width: side(|size| size.width) }, ..framing }
    }

    fn whole_from_tiles(&'a self, framed: Image) -> Result<Rows<'a>> {
        let size = framed.size;
        let mut tiles = Tiles::new(self, framed);
        let mut logits = vec![0.0; size.pixels() * self.outputs()];
        logits.chunks_exact_mut(size.width * self.outputs()).try_for_each(|row| tiles.add_next(row))?;
        Ok(Rows::Whole(logits, size))
    }

    pub(super) fn outputs(&self) -> usize {
        self.card.architecture.head.outputs()
    }

    pub(super) fn volumes(&self) -> Option<VolumeOptions> {
        self.weights.spec().image_options().volumes
    }

    /// Each way of flipping that is averaged with the image as it is.
    fn flips(&self) -> impl Iterator<Item = [bool; 3]> {
        let flip = if self.flips { self.card.flip } else { Flip::None };
        let axes = self
            .volumes()
            .map_or([false, flip == Flip::Both, flip != Flip::None], |volumes| volumes.flipped_axes(flip));
        let all = (1..8).map(|bits| [4, 2, 1].map(|bit| bits & bit != 0));
        all.filter(move |own| (0..3).all(|axis| axes[axis] || !own[axis]))
    }

    /// `[batch, depth, height, width, outputs]`
    pub(super) fn logits(&self, values: Values, size: Size, depth: usize) -> Result<Vec<f32>> {
        let forward = |values| {
            let images =
                Images::stored(values, size, &self.card.normalisation).and_then(|images| images.in_volumes(depth));
            let images = images.expect("the images were framed for this model");
            // Joined on the host, where that needs no kernel.
            let batches = if self.weights.takes_single_images() { images.each() } else { vec![images] };
            let mut logits = batches.into_iter().map(|images| self.weights.predict(images)?.download());
            let first = logits.next().expect("there is an image")?;
            logits.try_fold(first, |mut all, next| {
                all.extend(next?);
                Ok(all)
            })
        };
        let flips = Vec::from_iter(self.flips());
        if flips.is_empty() {
            return forward(values);
        }
        let shape = [depth, size.height, size.width];
        let mut mean = forward(values.clone())?;
        for &flip in &flips {
            let logits = forward(values.gather(flipped(values.count(), shape, self.card.framing.channels, flip)))?;
            for (sum, at) in mean.iter_mut().zip(flipped(logits.len(), shape, self.outputs(), flip)) {
                *sum += logits[at];
            }
        }
        for sum in &mut mean {
            *sum /= (1 + flips.len()) as f32;
        }
        Ok(mean)
    }

    /// Resized images go through the device now, and tiles as their rows are asked for.
    pub(super) fn rows(&'a self, framed: Vec<Framed>) -> Result<Vec<Rows<'a>>> {
        if let Some(options) = self.volumes() {
            let of_volume = |Framed { image, grids }| {
                let [own, wanted] = grids.expect("only volumes are framed for this model");
                Ok(Rows::Volume(self.volume_logits(&image, own.shape, options)?, Resampling::new(&own, &wanted), 0))
            };
            return framed.into_iter().map(of_volume).collect();
        }
        let framed = Vec::from_iter(framed.into_iter().map(|framed| framed.image));
        let size = self.card.framing.size;
        if self.view.is_some() {
            return framed.into_iter().map(|image| self.whole_from_tiles(image)).collect();
        } else if self.card.framing.tiled || framed.is_empty() {
            return Ok(framed.into_iter().map(|image| Rows::Tiled(Tiles::new(self, image).into())).collect());
        }
        let logits = self.logits(Values::concat(framed.into_iter().map(|image| image.values).collect()), size, 1)?;
        Ok(logits.chunks(size.pixels() * self.outputs()).map(|own| Rows::Whole(own.into(), size)).collect())
    }

    /// Gives `finish` each cached sample's prediction, at its size in the cache. `alive` is called after each batch.
    pub fn each_stored<T: Send>(
        &'a self,
        store: &SampleCache,
        samples: &[usize],
        alive: &mut dyn FnMut(),
        finish: impl Fn(usize, Prediction) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for samples in samples.chunks(if self.card.framing.tiled { 1 } else { self.batch_size }) {
            let framed =
                |&sample| Framed { image: store.image(sample), grids: store.grid(sample).map(|grid| [grid; 2]) };
            let rows = self.rows(samples.iter().map(framed).collect())?;
            let finish = |(rows, &sample)| {
                finish(
                    sample,
                    Prediction::plain(rows, store.size(sample), store.grid(sample), self.card.architecture.head),
                )
            };
            // A lone image stays on this thread, as tiles on a GPU must.
            results.extend(rows.into_par_iter().zip(samples).map(finish).collect::<Result<Vec<_>>>()?);
            alive();
        }
        Ok(results)
    }

    /// Scores the first `samples` of the cache, which is quick enough for every epoch.
    pub fn validate(&'a self, store: &SampleCache, samples: usize, alive: &mut dyn FnMut()) -> Result<Scores> {
        Ok(self.validate_with_loss(store, samples, alive)?.0)
    }

    /// With the mean of the images' cross-entropies.
    pub(crate) fn validate_with_loss(
        &'a self,
        store: &SampleCache,
        samples: usize,
        alive: &mut dyn FnMut(),
    ) -> Result<(Scores, f64)> {
        let classes = &self.card.labels.classes;
        let samples = Vec::from_iter(0..samples.min(store.names().len()));
        let scored = self.each_stored(store, &samples, alive, |sample, prediction| {
            let pixels = prediction.size.pixels();
            let truth = store.truth(sample);
            let (labels, loss) = prediction.labels_and_loss(&truth)?;
            Ok((metrics::count_planes(&labels, &truth, pixels, classes.len()), loss))
        })?;
        let (counts, losses): (Vec<_>, Vec<_>) = scored.into_iter().unzip();
        let loss = losses.iter().sum::<f64>() / losses.len() as f64;
        Ok((Scores::new(&counts, classes.iter().map(|class| class.name.as_str())), loss))
    }
}
