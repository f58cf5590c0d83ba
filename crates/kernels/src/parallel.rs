//! Dividing work, and joining its results in a fixed order.

use rayon::prelude::*;
use std::marker::PhantomData;
use std::ops::{DerefMut, Range};

/// The most partial sums kept for one result. It is a constant so that rounding is the same on every machine.
const MOST_PARTS: usize = 64;

/// `0..len` in pieces of `size`.
pub fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

/// `0..len` in the fewest pieces of at most `longest`, all about as long.
pub fn even_pieces(len: usize, longest: usize) -> impl Iterator<Item = Range<usize>> {
    pieces(len, len.div_ceil(len.div_ceil(longest)))
}

/// The size of the parts in which `len` items are summed.
pub fn part_size(len: usize, at_least: usize) -> usize {
    len.div_ceil(MOST_PARTS).max(at_least).max(1)
}

/// The element-wise sum of equally long parts.
pub fn sum_parts<Part: DerefMut<Target = [f32]> + Sync>(mut parts: Vec<Part>) -> Part {
    const CHUNK: usize = 4096;
    let mut total = parts.remove(0);
    total.par_chunks_mut(CHUNK).enumerate().for_each(|(index, total)| {
        for part in &parts {
            total.iter_mut().zip(&part[index * CHUNK..]).for_each(|(total, value)| *total += value);
        }
    });
    total
}

/// The sum of the rows of `rows`, in double precision.
pub fn sum_rows(rows: &[f32], width: usize) -> Vec<f64> {
    let mut total = vec![0.0; width];
    for row in rows.chunks_exact(width) {
        total.iter_mut().zip(row).for_each(|(total, &value)| *total += f64::from(value));
    }
    total
}

/// An output that several tasks write at once, in interleaved places that slices can't express.
#[derive(Clone, Copy)]
pub struct SharedOutput<'a> {
    start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it stands for a `&mut [f32]`, and each access is unsafe with the promise that no other task shares it.
unsafe impl Send for SharedOutput<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    pub fn new(values: &'a mut [f32]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn words(self) -> *mut [f32] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    /// # Safety
    /// Nothing else may touch `range` while the slice lives.
    pub unsafe fn slice(self, range: Range<usize>) -> &'a mut [f32] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
