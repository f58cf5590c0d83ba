//! How a feature map lies in memory, and how it is read.

use crate::simd::{Vector, dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Isa};
use rayon::prelude::*;

/// `[batch, height, width, stride]`. The channels past `channels` hold zero.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub isa: Isa,
}

impl Layout {
    /// The values stored for one pixel.
    pub fn stride(&self) -> usize {
        self.channels.next_multiple_of(self.isa.lanes())
    }

    pub fn pixels(&self) -> usize {
        self.batch * self.height * self.width
    }

    /// In words.
    pub fn stored_len(&self) -> usize {
        self.batch * self.height * self.row_len()
    }

    /// In words.
    pub(crate) fn row_len(&self) -> usize {
        self.width * self.stride() / self.isa.packing()
    }

    /// Lays out `[batch, height, width, channels]` values. What they don't cover, right and below, is zero.
    pub fn import(&self, values: &[f32], [height, width]: [usize; 2]) -> Buffer {
        assert!(height <= self.height && width <= self.width);
        assert_eq!(values.len(), self.batch * height * width * self.channels);
        let stride = self.stride();
        let mut stored = Buffer::dirty(self.stored_len());
        // Only the images' own values are ever written to it, so its padding stays zero.
        let padded = || Buffer::zeroed(self.width * stride);
        stored.par_chunks_mut(self.row_len()).enumerate().for_each_init(padded, |padded, (row, stored)| {
            let image = row / self.height;
            let y = row % self.height;
            if y >= height {
                return stored.fill(0.0);
            }
            let row = &values[(image * height + y) * width * self.channels..][..width * self.channels];
            if stride == self.channels {
                padded[..row.len()].copy_from_slice(row);
            } else {
                copy_channels(self.channels, (row, self.channels), (padded, stride));
            }
            dispatch!(self.isa, simd => narrow(simd, padded, stored));
        });
        stored
    }
}

/// The first `channels` of each pixel, between rows with so many values a pixel.
fn copy_channels(channels: usize, (from, from_stride): (&[f32], usize), (to, to_stride): (&mut [f32], usize)) {
    for channel in 0..channels {
        for (to, from) in to.chunks_exact_mut(to_stride).zip(from.chunks_exact(from_stride)) {
            to[channel] = from[channel];
        }
    }
}

pub(crate) fn narrow<S: Unit>(simd: S, values: &[f32], words: &mut [f32]) {
    assert_eq!(values.len(), S::PACKING * words.len());
    vectorized!(simd, {
        for (nth, values) in values.chunks_exact(S::LANES).enumerate() {
            // SAFETY: the words hold as many numbers as there are values.
            unsafe { Vector::load(simd, values, 0).narrow(words, nth * S::LANES) };
        }
    });
}

/// Room for some stored numbers as `f32`s. If they are that already, it goes unused.
pub(crate) struct Wide(Buffer);

impl Wide {
    pub fn new<S: Unit>(words: usize) -> Self {
        Self(Buffer::dirty(if S::PACKING == 1 { 0 } else { S::PACKING * words }))
    }

    pub fn read<'a, S: Unit>(&'a mut self, simd: S, words: &'a [f32]) -> &'a [f32] {
        if S::PACKING == 1 {
            return words;
        }
        let values = &mut self.0[..S::PACKING * words.len()];
        vectorized!(simd, {
            for (nth, values) in values.chunks_exact_mut(S::LANES).enumerate() {
                // SAFETY: the words hold as many numbers as there are values.
                unsafe { Vector::widen(simd, words, nth * S::LANES) }.store(values, 0);
            }
            values
        })
    }

    /// Stores what `fill` writes.
    pub fn write<S: Unit>(&mut self, simd: S, words: &mut [f32], fill: impl FnOnce(&mut [f32])) {
        if S::PACKING == 1 {
            return fill(words);
        }
        let values = &mut self.0[..S::PACKING * words.len()];
        fill(values);
        narrow(simd, values, words);
    }
}

/// What is still to be applied to stored values: `max(scale * value + shift, floor)` for each channel.
#[derive(Clone, Debug)]
pub struct Activation {
    pub(crate) scale: Vec<f32>,
    pub(crate) shift: Vec<f32>,
    pub(crate) floor: f32,
}

impl Activation {
    pub fn identity(layout: Layout) -> Self {
        Self { scale: vec![1.0; layout.stride()], shift: vec![0.0; layout.stride()], floor: f32::NEG_INFINITY }
    }

    /// Followed by ReLU.
    pub fn rectified(self) -> Self {
        Self { floor: 0.0, ..self }
    }
}

/// Values laid out by a [`Layout`], computed as they are read.
pub(crate) trait Source: Copy + Sync {
    fn layout(&self) -> Layout;

    /// The vector at `pixel + channel`, where `pixel` is the offset of a pixel's first value.
    ///
    /// # Safety
    /// The pixel must be in the layout, `channel` a multiple of the lanes below the stride, and `S` the layout's.
    unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> Vector<S>;

    /// Fills `to` with the pixels from `first_pixel` on.
    fn copy_to<S: Unit>(self, simd: S, first_pixel: usize, to: &mut [f32]) {
        let layout = self.layout();
        let stride = self.layout().stride();
        assert!(first_pixel * stride + to.len() <= S::PACKING * layout.stored_len() && stride.is_multiple_of(S::LANES));
        vectorized!(simd, {
            for (pixel, to) in (first_pixel..).zip(to.chunks_exact_mut(stride)) {
                for channel in (0..stride).step_by(S::LANES) {
                    // SAFETY: the assertion covers the pixels read, and `to` is one pixel long.
                    unsafe { self.read(simd, pixel * stride, channel).store_unchecked(to, channel) };
                }
            }
        });
    }

    /// All of the values, computed once.
    fn stored(self) -> Buffer {
        fn rows<S: Unit>(simd: S, source: impl Source, stored: &mut [f32]) {
            let layout = source.layout();
            let rows = stored.par_chunks_mut(layout.row_len()).enumerate();
            rows.for_each_init(
                || Wide::new::<S>(layout.row_len()),
                |wide, (row, stored)| {
                    wide.write(simd, stored, |values| source.copy_to(simd, row * layout.width, values));
                },
            );
        }
        let mut stored = Buffer::dirty(self.layout().stored_len());
        dispatch!(self.layout().isa, simd => rows(simd, self, &mut stored));
        stored
    }
}

/// A feature map: stored values, with the activation that readers apply.
#[derive(Clone, Copy)]
pub struct Features<'a> {
    values: &'a [f32],
    layout: Layout,
    scale: &'a [f32],
    shift: &'a [f32],
    floor: f32,
}

impl<'a> Features<'a> {
    pub fn new(values: &'a [f32], layout: Layout, activation: &'a Activation) -> Self {
        assert_eq!((values.len(), activation.scale.len()), (layout.stored_len(), layout.stride()));
        Self { values, layout, scale: &activation.scale, shift: &activation.shift, floor: activation.floor }
    }

    /// The activated values, `[batch, height, width, channels]`.
    pub fn export(&self) -> Vec<f32> {
        self.unpadded().to_vec()
    }

    /// As [`Self::export`], in memory that is reused.
    pub fn unpadded(&self) -> Buffer {
        let Layout { width, channels, isa, .. } = self.layout;
        let stride = self.layout.stride();
        let mut plain = Buffer::dirty(self.layout.pixels() * channels);
        let padded = || Buffer::dirty(width * stride);
        plain.par_chunks_mut(width * channels).enumerate().for_each_init(padded, |padded, (row, plain)| {
            if stride == channels {
                return dispatch!(isa, simd => self.copy_to(simd, row * width, plain));
            }
            dispatch!(isa, simd => self.copy_to(simd, row * width, padded));
            copy_channels(channels, (padded, stride), (plain, channels));
        });
        plain
    }

    /// A stored vector, and the same after the norm but before the floor.
    ///
    /// # Safety
    /// As for [`Source::read`].
    #[inline(always)]
    pub(crate) unsafe fn raw_and_normed<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> [Vector<S>; 2] {
        // SAFETY: the caller's promise, and `new` checked the lengths against the layout.
        unsafe {
            let raw = Vector::widen(simd, self.values, pixel + channel);
            let scale = Vector::load_unchecked(simd, self.scale, channel);
            [raw, raw.mul_add(scale, Vector::load_unchecked(simd, self.shift, channel))]
        }
    }

    pub(crate) fn floor(&self) -> f32 {
        self.floor
    }

    pub(crate) fn scale(&self) -> &'a [f32] {
        self.scale
    }
}

impl Source for Features<'_> {
    fn layout(&self) -> Layout {
        self.layout
    }

    #[inline(always)]
    unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> Vector<S> {
        // SAFETY: the caller's promise.
        let [_, normed] = unsafe { self.raw_and_normed(simd, pixel, channel) };
        let floor = Vector::splat(simd, self.floor);
        // Not `max`, which would turn a NaN into the floor.
        normed.if_below(floor, floor, normed)
    }
}

/// Along one axis, each window that covers position `at`: the tap that does, and the window's own position.
#[inline(always)]
pub(crate) fn windows_over(at: usize, side: usize, stride: usize, len: usize) -> impl Iterator<Item = (usize, usize)> {
    let reach = at + side / 2;
    ((reach + 1).saturating_sub(side).div_ceil(stride)..len.min(reach / stride + 1))
        .map(move |nth| (reach - nth * stride, nth))
}
