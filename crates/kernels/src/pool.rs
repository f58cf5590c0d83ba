//! 2×2 max-pooling of a map with even sides.

use crate::features::Source;
use crate::simd::{Vector, dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Features, Layout};
use rayon::prelude::*;

pub fn output_layout(input: Layout) -> Layout {
    assert!(input.height.is_multiple_of(2) && input.width.is_multiple_of(2));
    Layout { height: input.height / 2, width: input.width / 2, ..input }
}

pub fn forward(input: Features) -> Buffer {
    let layout = output_layout(input.layout());
    let mut output = Buffer::dirty(layout.stored_len());
    output.par_chunks_mut(layout.row_len()).enumerate().for_each(|(row, output)| {
        dispatch!(layout.isa, simd => forward_row(simd, input, row, output));
    });
    output
}

/// Adds the input's gradient to `total`, which may already hold that of a skip connection.
pub fn backward(input: Features, gradient: &[f32], total: &mut [f32]) {
    let layout = output_layout(input.layout());
    assert_eq!((gradient.len(), total.len()), (layout.stored_len(), input.layout().stored_len()));
    let rows = total.par_chunks_mut(4 * layout.row_len()).zip(gradient.par_chunks(layout.row_len()));
    rows.enumerate().for_each(|(row, (total, gradient))| {
        dispatch!(layout.isa, simd => backward_row(simd, input, row, gradient, total));
    });
}

/// The offsets of the window of output column `x`, within its two rows.
#[inline(always)]
fn corners(x: usize, stride: usize, row_len: usize) -> [usize; 4] {
    let left = 2 * x * stride;
    [left, left + stride, left + row_len, left + row_len + stride]
}

/// # Safety
/// As for [`Source::read`], for each corner.
#[inline(always)]
unsafe fn window<S: Unit>(
    simd: S,
    input: &Features,
    top: usize,
    corners: [usize; 4],
    channel: usize,
) -> [Vector<S>; 4] {
    let mut window = [Vector::zero(simd); 4];
    for (value, corner) in window.iter_mut().zip(corners) {
        // SAFETY: the caller's promise.
        *value = unsafe { input.read(simd, top + corner, channel) };
    }
    window
}

fn forward_row<S: Unit>(simd: S, input: Features, row: usize, output: &mut [f32]) {
    let stride = input.layout().stride();
    let row_len = input.layout().width * input.layout().stride();
    vectorized!(simd, {
        for x in 0..S::PACKING * output.len() / stride {
            for channel in (0..stride).step_by(S::LANES) {
                // SAFETY: each output pixel has a whole window, because the sides are even.
                let [a, b, c, d] =
                    unsafe { window(simd, &input, 2 * row * row_len, corners(x, stride, row_len), channel) };
                let upper = a.if_below(b, b, a);
                let lower = c.if_below(d, d, c);
                // Adds zero, unless the window holds a NaN, which the comparisons would drop.
                let top = (a + b + c + d).times_plus(0.0, upper.if_below(lower, lower, upper));
                // SAFETY: the pixel is in the row.
                unsafe { top.narrow(output, x * stride + channel) };
            }
        }
    });
}

fn backward_row<S: Unit>(simd: S, input: Features, row: usize, gradient: &[f32], total: &mut [f32]) {
    let stride = input.layout().stride();
    let row_len = input.layout().width * input.layout().stride();
    vectorized!(simd, {
        let zero = Vector::zero(simd);
        for x in 0..S::PACKING * gradient.len() / stride {
            let corners = corners(x, stride, row_len);
            for channel in (0..stride).step_by(S::LANES) {
                // SAFETY: each output pixel has a whole window, because the sides are even.
                let [a, b, c, d] = unsafe { window(simd, &input, 2 * row * row_len, corners, channel) };
                let upper = a.if_below(b, b, a);
                let lower = c.if_below(d, d, c);
                // SAFETY: the pixel is in the row.
                let all = unsafe { Vector::widen(simd, gradient, x * stride + channel) };
                // Of equal values the first wins, as in PyTorch.
                let above = upper.if_below(lower, zero, all);
                let below = upper.if_below(lower, all, zero);
                let shares = [
                    a.if_below(b, zero, above),
                    a.if_below(b, above, zero),
                    c.if_below(d, zero, below),
                    c.if_below(d, below, zero),
                ];
                for (share, corner) in shares.into_iter().zip(corners) {
                    // SAFETY: `total` holds the window's two rows.
                    unsafe { (share + Vector::widen(simd, total, corner + channel)).narrow(total, corner + channel) };
                }
            }
        }
    });
}
