//! A batch on the host. A GPU gets it as it is stored, and ahead of need if [`super::Engine::send`] is called.

use crate::config::Size;
use crate::data::{Normalisation, Values};
use rayon::prelude::*;
use std::sync::Arc;

/// A copy on the GPU, once there is one.
#[derive(Clone, Default)]
pub(super) struct Sent(#[cfg(feature = "gpu")] pub Arc<std::sync::OnceLock<surefoot_gpu::Buffer>>);

#[derive(Clone)]
pub(super) enum Pixels {
    Normalised(Vec<f32>),
    Bytes(Vec<u8>, Normalisation),
}

/// `[batch, height, width, channels]`
#[derive(Clone)]
pub struct Images {
    pub(super) pixels: Pixels,
    shape: [usize; 4],
    /// So many of the batch in a row are one volume's planes.
    depth: usize,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(super) sent: Sent,
}

impl Images {
    /// From normalised values. `None` if they aren't a whole number of images.
    pub fn new(values: Vec<f32>, size: Size, channels: usize) -> Option<Self> {
        Self::shaped(values.len(), Pixels::Normalised(values), size, channels)
    }

    /// From values as files store them. `None` if they aren't a whole number of images.
    pub fn stored(values: Values, size: Size, normalisation: &Normalisation) -> Option<Self> {
        let channels = normalisation.mean.len();
        match values {
            Values::U8(bytes) => Self::shaped(bytes.len(), Pixels::Bytes(bytes, normalisation.clone()), size, channels),
            values => {
                let mut values = values.into_floats();
                normalisation.apply(&mut values);
                Self::new(values, size, channels)
            }
        }
    }

    fn shaped(len: usize, pixels: Pixels, size: Size, channels: usize) -> Option<Self> {
        let batch = len.checked_div(size.pixels() * channels)?;
        let shape = [batch, size.height, size.width, channels];
        (batch > 0 && len == shape.iter().product::<usize>()).then(|| Self {
            pixels,
            shape,
            depth: 1,
            sent: Sent::default(),
        })
    }

    /// As volumes of `depth` planes each. `None` if they aren't a whole number of those.
    pub fn in_volumes(self, depth: usize) -> Option<Self> {
        (depth > 0 && self.batch().is_multiple_of(depth)).then_some(Self { depth, ..self })
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    pub fn size(&self) -> Size {
        Size { height: self.shape[1], width: self.shape[2] }
    }

    pub fn batch(&self) -> usize {
        self.shape[0]
    }

    /// Each image as a batch of its own.
    pub fn each(self) -> Vec<Self> {
        let [batch, height, width, channels] = self.shape;
        if batch == 1 {
            return vec![self];
        }
        let len = height * width * channels;
        let shape = [1, height, width, channels];
        let pixels = |nth: usize| match &self.pixels {
            Pixels::Normalised(values) => Pixels::Normalised(values[nth * len..][..len].into()),
            Pixels::Bytes(bytes, by) => Pixels::Bytes(bytes[nth * len..][..len].into(), by.clone()),
        };
        (0..batch).map(|nth| Self { pixels: pixels(nth), shape, depth: 1, sent: Sent::default() }).collect()
    }

    /// Without its copy on the GPU.
    #[cfg(feature = "gpu")]
    pub(crate) fn unsent(&self) -> Self {
        Self { sent: Sent::default(), ..self.clone() }
    }

    pub(crate) fn shape(&self) -> [usize; 4] {
        self.shape
    }

    pub(super) fn into_floats(self) -> Vec<f32> {
        let chunk = 8192 * self.shape[3];
        match self.pixels {
            Pixels::Normalised(values) => values,
            Pixels::Bytes(bytes, normalisation) => {
                let mut values = vec![0.0; bytes.len()];
                values.par_chunks_mut(chunk).zip(bytes.par_chunks(chunk)).for_each(|(values, bytes)| {
                    for (value, &byte) in values.iter_mut().zip(bytes) {
                        *value = byte.into();
                    }
                    normalisation.apply(values);
                });
                values
            }
        }
    }
}

/// `[batch, height, width]`: a byte for each pixel.
#[derive(Clone)]
pub struct Masks {
    pub(super) labels: Arc<[u8]>,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(super) sent: Sent,
    /// Set by a recorded step, whose loss then takes its counts from there.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(super) counts: Sent,
}

impl From<Vec<u8>> for Masks {
    fn from(labels: Vec<u8>) -> Self {
        Self { labels: labels.into(), sent: Sent::default(), counts: Sent::default() }
    }
}

impl std::ops::Deref for Masks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.labels
    }
}
