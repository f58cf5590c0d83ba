//! The targets of a loss, checked against the head.

use crate::config::{HeadKind, Size};
use crate::data::IGNORE;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::nn::{Masks, download};
use burn::tensor::Tensor;

/// `[batch, the head's planes, height, width]`, each one of a plane's classes or [`IGNORE`].
#[derive(Clone)]
pub struct Labels<H> {
    head: H,
    values: Masks,
    /// `[batch, planes, classes]`
    counts: Vec<f32>,
}

impl<H: HeadKind> Labels<H> {
    pub fn new(head: H, values: Vec<u8>, batch: usize) -> Result<Self> {
        let planes = batch * head.planes();
        let classes = head.classes_a_plane();
        let pixels = values.len().checked_div(planes).filter(|&pixels| pixels > 0 && pixels * planes == values.len());
        let pixels = pixels.ok_or_else(|| {
            Diagnostic::error(Code::ArrayShape, format!("{} labels are not {batch} masks", values.len()))
        })?;
        let mut counts = Vec::new();
        for mask in values.chunks_exact(pixels) {
            // Several tables, so that a run of one label doesn't wait on one counter.
            let mut tables = [[0_u32; 256]; 4];
            for (pixel, &label) in mask.iter().enumerate() {
                tables[pixel % 4][usize::from(label)] += 1;
            }
            let histogram: [u32; 256] = std::array::from_fn(|label| tables.iter().map(|table| table[label]).sum());
            if let Some(label) = (classes..IGNORE.into()).find(|&label| histogram[label] > 0) {
                return Err(Diagnostic::error(Code::UnknownLabel, format!("label {label} has no class")).into());
            }
            counts.extend(histogram[..classes].iter().map(|&count| count as f32));
        }
        Ok(Self { head, values: values.into(), counts })
    }

    /// From `[batch × planes, height, width]`. Fails, giving the value and its place, unless each is a class's number or `ignore`.
    pub fn from_tensor(head: H, targets: Tensor<3>, ignore: Option<f32>) -> Result<Self> {
        let [batch, height, width] = targets.dims();
        let last = head.classes_a_plane() - 1;
        let label = |(index, value): (usize, f32)| {
            if Some(value) == ignore {
                return Ok(IGNORE);
            } else if value.fract() == 0.0 && (0.0..=last as f32).contains(&value) {
                return Ok(value as u8);
            }
            let cause = match value {
                _ if !value.is_finite() => "a mask that was divided by its own maximum is NaN where it is empty",
                255.0 => "255 is usually the foreground of a 0/255 mask: divide by 255, or pass it as `ignore`",
                _ if value.fract() != 0.0 => {
                    "a mask that was scaled, or resized by other than nearest neighbour, has such values"
                }
                _ => "the head has too few classes, or this value marks pixels to pass as `ignore`",
            };
            let place =
                format!("image {}, row {}, column {}", index / width / height, index / width % height, index % width);
            let message = format!("the target {value} is not a class from 0 to {last}");
            Err(Diagnostic::error(Code::UnknownLabel, message).file(place).help(cause).into())
        };
        let values = download(targets.without_autodiff())?.into_iter().enumerate().map(label).collect::<Result<_>>()?;
        Self::new(head, values, batch / head.planes())
    }

    pub fn head(&self) -> H {
        self.head
    }

    pub fn values(&self) -> &Masks {
        &self.values
    }

    /// Each class's pixels in each plane: `[batch, planes, classes]`.
    pub fn counts(&self) -> &[f32] {
        &self.counts
    }

    /// Each mask as a batch of its own.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        let counts = self.counts.chunks_exact(self.head.planes() * self.head.classes_a_plane());
        let masks = self.values.chunks_exact(self.values.len() / counts.len());
        masks.zip(counts).map(|(mask, counts)| Self {
            head: self.head,
            values: mask.to_vec().into(),
            counts: counts.into(),
        })
    }

    /// The label in the middle of each square of `step` pixels a side. `size` is that of these masks.
    pub(crate) fn coarser(&self, size: Size, step: usize) -> Self {
        if step == 1 {
            return self.clone();
        }
        let middles = |len: usize| (0..len).step_by(step).map(move |start| (start + step / 2).min(len - 1));
        let masks = self.values.chunks_exact(size.pixels());
        let batch = masks.len() / self.head.planes();
        let mut values = Vec::new();
        for row in masks.flat_map(|mask| middles(size.height).map(move |y| &mask[y * size.width..])) {
            values.extend(middles(size.width).map(|x| row[x]));
        }
        Self::new(self.head, values, batch).expect("these labels were checked")
    }

    /// Without their copy on the GPU.
    #[cfg(feature = "gpu")]
    pub(crate) fn unsent(&self) -> Self {
        Self { values: self.values.to_vec().into(), ..self.clone() }
    }

    pub fn all_ignored(&self) -> bool {
        self.counts.iter().all(|&count| count == 0.0)
    }
}
