//! Logits, probabilities and labels are different types, so an activation can't be applied twice or left out.

use crate::config::{HeadKind, Size};
use crate::data::IGNORE;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::ops::{Masks, download};
use burn::tensor::Tensor;

/// A model's raw outputs, on its device: `[batch, height, width, outputs]`.
pub struct Logits<H> {
    head: H,
    tensor: Tensor<4>,
}

impl<H: HeadKind> Logits<H> {
    /// `None` unless the last axis has the head's outputs.
    pub fn new(head: H, tensor: Tensor<4>) -> Option<Self> {
        (tensor.dims()[3] == head.outputs()).then_some(Self { head, tensor })
    }

    pub(crate) fn into_tensor(self) -> Tensor<4> {
        self.tensor
    }

    /// Fails if any is NaN or infinite.
    pub fn download(self) -> Result<Vec<f32>> {
        let values = download(self.tensor)?;
        if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(values);
        }
        let error = Diagnostic::error(Code::Diverged, "the model gives NaN or infinite outputs");
        Err(error.help("train again with a lower `train.learning_rate`").into())
    }

    /// For users of the library; prediction streams rows instead. Checked first and clamped second, so that the clamp can't hide a NaN.
    pub fn probabilities(self) -> Result<Probabilities<H>> {
        let head = self.head;
        let mut values = self.download()?;
        values.chunks_exact_mut(head.outputs()).for_each(activate);
        Ok(Probabilities { head, values })
    }
}

/// Turns one pixel's finite logits into probabilities strictly between 0 and 1.
pub fn activate(pixel: &mut [f32]) {
    // A lone output competes with a logit of 0.
    let rival = if pixel.len() == 1 { 0.0 } else { f32::NEG_INFINITY };
    let top = pixel.iter().copied().fold(rival, f32::max);
    pixel.iter_mut().for_each(|value| *value = (*value - top).exp());
    let total = pixel.iter().sum::<f32>() + (rival - top).exp();
    pixel.iter_mut().for_each(|value| *value = (*value / total).clamp(f32::EPSILON, 1.0 - f32::EPSILON));
}

/// On the host: `[batch, height, width, outputs]`, each strictly between 0 and 1.
pub struct Probabilities<H> {
    head: H,
    values: Vec<f32>,
}

impl<H: HeadKind> Probabilities<H> {
    pub fn head(&self) -> H {
        self.head
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }
}

/// `[batch, height, width]`, each one of the head's classes or [`IGNORE`].
#[derive(Clone)]
pub struct Labels<H> {
    head: H,
    values: Masks,
    /// `[batch, classes]`
    counts: Vec<f32>,
}

impl<H: HeadKind> Labels<H> {
    pub fn new(head: H, values: Vec<u8>, batch: usize) -> Result<Self> {
        let pixels = values.len().checked_div(batch).filter(|&pixels| pixels > 0 && pixels * batch == values.len());
        let pixels = pixels.ok_or_else(|| {
            Diagnostic::error(Code::ArrayShape, format!("{} labels are not {batch} masks", values.len()))
        })?;
        let mut counts = Vec::new();
        for mask in values.chunks_exact(pixels) {
            // Several tables, so that a run of one label doesn't wait on one counter.
            let mut tables = [[0_u32; 256]; 4];
            mask.iter().enumerate().for_each(|(pixel, &label)| tables[pixel % 4][usize::from(label)] += 1);
            let histogram: [u32; 256] = std::array::from_fn(|label| tables.iter().map(|table| table[label]).sum());
            if let Some(label) = (head.classes()..IGNORE.into()).find(|&label| histogram[label] > 0) {
                return Err(Diagnostic::error(Code::UnknownLabel, format!("label {label} has no class")).into());
            }
            counts.extend(histogram[..head.classes()].iter().map(|&count| count as f32));
        }
        Ok(Self { head, values: values.into(), counts })
    }

    pub fn head(&self) -> H {
        self.head
    }

    pub fn values(&self) -> &Masks {
        &self.values
    }

    /// Each class's pixels in each mask: `[batch, classes]`.
    pub fn counts(&self) -> &[f32] {
        &self.counts
    }

    /// Each mask as a batch of its own.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        let counts = self.counts.chunks_exact(self.head.classes());
        let masks = self.values.chunks_exact(self.values.len() / counts.len());
        masks.zip(counts).map(|(mask, counts)| Self {
            head: self.head,
            values: mask.to_vec().into(),
            counts: counts.into(),
        })
    }

    /// The label in the middle of each square of `step` pixels a side. `size` is that of these masks.
    pub(crate) fn coarser(&self, size: Size, step: usize) -> Self {
        let middles = |len: usize| (0..len).step_by(step).map(move |start| (start + step / 2).min(len - 1));
        let masks = self.values.chunks_exact(size.pixels());
        let (batch, mut values) = (masks.len(), Vec::new());
        for row in masks.flat_map(|mask| middles(size.height).map(move |y| &mask[y * size.width..])) {
            values.extend(middles(size.width).map(|x| row[x]));
        }
        Self::new(self.head, values, batch).expect("these labels were checked")
    }

    pub fn all_ignored(&self) -> bool {
        self.counts.iter().all(|&count| count == 0.0)
    }
}
