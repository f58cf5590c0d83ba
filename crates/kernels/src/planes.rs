//! A volume's planes stand where the batch does. These are the operations across them.

use crate::features::{Source, Wide};
use crate::simd::{Vector, dispatch};
use crate::unit::Unit;
use crate::{Buffer, Features, Layout};
use rayon::prelude::*;

/// Each plane of the result is `scale` times the sum of `group` neighbouring planes, and stands `repeat` times.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    pub group: usize,
    pub repeat: usize,
    pub scale: f32,
}

impl Mix {
    pub const HALVE: Self = Self { group: 2, repeat: 1, scale: 0.5 };
    pub const DOUBLE: Self = Self { group: 1, repeat: 2, scale: 1.0 };

    /// What it does to a gradient.
    pub fn transposed(self) -> Self {
        Self { group: self.repeat, repeat: self.group, ..self }
    }

    pub fn planes(self, before: usize) -> usize {
        assert!(before.is_multiple_of(self.group));
        before / self.group * self.repeat
    }

    pub fn apply(self, input: Features) -> Buffer {
        let layout = Layout { batch: self.planes(input.layout().batch), ..input.layout() };
        let mut output = Buffer::dirty(layout.stored_len());
        dispatch!(layout.isa, simd => self.rows(simd, input, &mut output));
        output
    }

    fn rows<S: Unit>(self, simd: S, input: Features, output: &mut [f32]) {
        let layout @ Layout { height, width, .. } = input.layout();
        let scratch = || (Wide::new::<S>(layout.row_len()), Buffer::dirty(width * layout.stride()));
        output.par_chunks_mut(layout.row_len()).enumerate().for_each_init(scratch, |(wide, term), (row, output)| {
            let first = row / height / self.repeat * self.group;
            wide.write(simd, output, |sums| {
                sums.fill(0.0);
                for plane in first..first + self.group {
                    input.copy_to(simd, (plane * height + row % height) * width, term);
                    sums.iter_mut().zip(&**term).for_each(|(sum, term)| *sum += self.scale * term);
                }
            });
        });
    }
}

/// A map in which each plane shows a neighbour of its own. Past a volume's ends there are zeros.
#[derive(Clone, Copy)]
pub(crate) struct Shifted<T> {
    map: T,
    by: isize,
    /// The planes of each volume.
    depth: usize,
}

impl<T: Source> Shifted<T> {
    pub fn new(map: T, by: isize, depth: usize) -> Self {
        assert!(map.layout().batch.is_multiple_of(depth));
        Self { map, by, depth }
    }

    /// The plane of the map that stands at `plane`.
    pub fn plane(&self, plane: usize) -> Option<usize> {
        let within = (plane % self.depth).checked_add_signed(self.by).filter(|&within| within < self.depth)?;
        Some(plane - plane % self.depth + within)
    }

    pub fn layout(&self) -> Layout {
        self.map.layout()
    }

    /// # Safety
    /// As for [`Source::read`]. `pixel` is in the map's own plane.
    #[inline(always)]
    pub unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> Vector<S> {
        // SAFETY: the caller's promise.
        unsafe { self.map.read(simd, pixel, channel) }
    }
}
