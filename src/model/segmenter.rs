//! What the trainer asks of a model.

use super::{Logits, Probabilities};
use crate::config::{Head, HeadKind, Size};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::nn::{Engine, FeatureMap, Images, Statistics};
use burn::module::Module;
use burn::tensor::{Tensor, s};
use surefoot_core::words::count;

/// A Burn module that segments images. It may be made of Burn's layers, those of [`crate::nn`], or both.
pub trait Segmenter: Module + 'static {
    /// Logits, the finest first, as [`ForwardPass::logits`] makes them. Any coarser ones are for deep supervision: each is
    /// smaller by a power of 2, and weighs that much less in the loss. The images are normalised and padded.
    fn forward(&self, images: FeatureMap, pass: &mut ForwardPass) -> Vec<Logits>;

    /// What the sides of the images are padded to multiples of.
    fn size_multiple(&self) -> usize;
}

/// One batch's way through a model.
pub struct ForwardPass {
    pub(crate) engine: Engine,
    /// Of the images, before they were padded.
    pub(crate) size: Size,
    padded_size: Size,
    batch: usize,
    /// The planes of each volume.
    pub(crate) depth: usize,
    head: Head,
    is_training: bool,
    /// Those of the UNet's layers, by name.
    pub(crate) batch_statistics: Vec<(String, Statistics)>,
    fault: Option<Diagnostics>,
}

/// Logits that fit the head and the images.
pub(crate) struct Level<H> {
    /// How many of the images' pixels one of these spans, along each side.
    pub step: usize,
    pub logits: Logits<H>,
}

fn coarser(size: Size, step: usize) -> Size {
    Size { height: size.height.div_ceil(step), width: size.width.div_ceil(step) }
}

/// The power of 2 by which `small` is smaller.
fn step_between(large: Size, small: Size) -> Option<usize> {
    (0..16).map(|power| 1 << power).find(|&step| coarser(large, step) == small)
}

impl ForwardPass {
    pub(crate) fn new(engine: &Engine, images: &Images, head: Head, is_training: bool) -> Self {
        let size = images.size();
        let batch = images.batch();
        Self {
            engine: engine.clone(),
            size,
            padded_size: size,
            batch,
            depth: images.depth(),
            head,
            is_training,
            batch_statistics: vec![],
            fault: None,
        }
    }

    pub(crate) fn padded(&mut self, images: Images, multiple: usize) -> FeatureMap {
        let Size { height, width } = self.size;
        self.padded_size = Size { height: height.next_multiple_of(multiple), width: width.next_multiple_of(multiple) };
        self.engine.features(images, self.padded_size)
    }

    pub fn is_training(&self) -> bool {
        self.is_training
    }

    /// From a model's raw outputs, `[batch, outputs, height, width]`. What lies over the images' padding is cut off.
    pub fn logits(&mut self, outputs: Tensor<4>) -> Logits {
        Logits::of_any_head(self.cropped(outputs))
    }

    /// As [`Self::logits`], for a model that ends in a sigmoid or a softmax. Its outputs are checked as
    /// [`Probabilities::from_tensor`] checks them, but a NaN is left for the training loop to recover from.
    pub fn logits_of_probabilities(&mut self, probabilities: Tensor<4>) -> Logits {
        let unchecked = Logits::of_any_head(self.cropped(probabilities));
        let head = if unchecked.head().outputs() == self.head.outputs() { self.head } else { unchecked.head() };
        match Probabilities::from_tensor(head, unchecked.tensor()) {
            Ok(probabilities) => return probabilities.logits(),
            Err(fault) if fault.with_code(Code::Diverged).is_some() => {}
            Err(fault) => self.fault = Some(fault),
        }
        unchecked
    }

    /// `[batch, height, width, outputs]`
    fn cropped(&mut self, outputs: Tensor<4>) -> Tensor<4> {
        let [.., height, width] = outputs.dims();
        let own = Size { height, width };
        let kept = step_between(self.padded_size, own).map_or(own, |step| coarser(self.size, step));
        let outputs = if kept == own { outputs } else { outputs.slice(s![.., .., ..kept.height, ..kept.width]) };
        outputs.permute([0, 2, 3, 1])
    }

    /// Fails unless what the model returned fits the head and the images.
    pub(crate) fn check<H: HeadKind>(self, head: H, levels: Vec<Logits<Head>>) -> Result<Vec<Level<H>>> {
        let error = |message: String| Diagnostic::error(Code::Model, message);
        if let Some(fault) = self.fault {
            return Err(fault);
        } else if levels.is_empty() {
            return Err(error("the model returns no logits".into()).help("return `vec![pass.logits(outputs)]`").into());
        }
        let check = |(nth, logits): (usize, Logits)| {
            let tensor = logits.into_tensor();
            let [batch, height, width, outputs] = tensor.dims();
            let size = Size { height, width };
            let step = step_between(self.size, size).filter(|&step| batch == self.batch && (nth > 0 || step == 1));
            let logits = Logits::new(head, tensor).ok_or_else(|| {
                error(format!("the model gives {}, and the head takes {}", count(outputs, "output"), head.outputs()))
                    .help("give its last layer `architecture.head.outputs()` channels, on the second axis")
            })?;
            let step = step.ok_or_else(|| {
                error(format!("the model gives {} of {size} pixels", count(batch, "map")))
                    .note(format!("it was given {} of {}", count(self.batch, "image"), self.padded_size))
                    .help("pad its convolutions so that they keep the size, and let `size_multiple` cover its strides")
            })?;
            Ok(Level { step, logits })
        };
        levels.into_iter().enumerate().map(check).collect()
    }
}
