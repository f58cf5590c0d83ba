//! What a ResNet needs besides convolutions: sums of maps, and overlapping pooling.

use crate::features::{Source, windows_over};
use crate::norm::Rectified;
use crate::simd::{Vector, dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Features, Layout};
use rayon::prelude::*;

/// Two maps of one layout, read as their sum.
#[derive(Clone, Copy)]
struct Sum<'a>([Features<'a>; 2]);

impl Source for Sum<'_> {
    fn layout(&self) -> Layout {
        self.0[0].layout()
    }

    #[inline(always)]
    unsafe fn read<S: Unit>(&self, simd: S, pixel: usize, channel: usize) -> Vector<S> {
        // SAFETY: the caller's promise, and `add` compared the layouts.
        unsafe { self.0[0].read(simd, pixel, channel) + self.0[1].read(simd, pixel, channel) }
    }
}

pub fn add(terms: [Features; 2]) -> Buffer {
    let [first, second] = terms.map(|term| term.layout()).map(|of| (of.pixels(), of.stride(), of.isa.name()));
    assert_eq!(first, second);
    Sum(terms).stored()
}

/// The gradient before `output`'s ReLU, given that after it.
pub fn rectify_backward(output: Features, gradient: &[f32]) -> Buffer {
    Rectified::new(output, gradient).stored()
}

pub fn pooled_layout(input: Layout) -> Layout {
    Layout { height: input.height.div_ceil(2), width: input.width.div_ceil(2), ..input }
}

/// 3×3 max-pooling of stride 2, padded by 1. Returns the output, and a map of the taps that won.
pub fn pool(input: Features) -> [Buffer; 2] {
    let layout = pooled_layout(input.layout());
    let [mut output, mut winners] = [(); 2].map(|()| Buffer::dirty(layout.stored_len()));
    let rows = (output.par_chunks_mut(layout.row_len()), winners.par_chunks_mut(layout.row_len()));
    rows.into_par_iter().enumerate().for_each(|(row, (output, winners))| {
        dispatch!(layout.isa, simd => pool_row(simd, input, row, output, winners));
    });
    [output, winners]
}

fn pool_row<S: Unit>(simd: S, input: Features, row: usize, output: &mut [f32], winners: &mut [f32]) {
    let from = input.layout();
    let to = pooled_layout(input.layout());
    let stride = input.layout().stride();
    let image = row / to.height;
    let y = row % to.height;
    let taps = |at: usize, len: usize| usize::from(at == 0)..3.min(len + 1 - 2 * at);
    vectorized!(simd, {
        for x in 0..to.width {
            for channel in (0..stride).step_by(S::LANES) {
                let mut top = Vector::splat(simd, f32::MIN);
                let mut winner = Vector::zero(simd);
                let mut total = Vector::zero(simd);
                for dy in taps(y, from.height) {
                    for dx in taps(x, from.width) {
                        let pixel = (image * from.height + 2 * y + dy - 1) * from.width + 2 * x + dx - 1;
                        // SAFETY: `taps` keeps the pixel within the input.
                        let value = unsafe { input.read(simd, pixel * stride, channel) };
                        // Of equal values the first wins, as in PyTorch.
                        winner = top.if_below(value, Vector::splat(simd, (3 * dy + dx) as f32), winner);
                        (top, total) = (top.if_below(value, value, top), total + value);
                    }
                }
                // SAFETY: the pixel is in both rows.
                unsafe {
                    // Adds zero, unless the window holds a NaN, which the comparisons would drop.
                    total.times_plus(0.0, top).narrow(output, x * stride + channel);
                    winner.narrow(winners, x * stride + channel);
                }
            }
        }
    });
}

pub fn pool_backward(input: Layout, winners: &[f32], gradient: &[f32]) -> Buffer {
    assert!([winners.len(), gradient.len()] == [pooled_layout(input).stored_len(); 2]);
    let mut of_input = Buffer::dirty(input.stored_len());
    of_input.par_chunks_mut(input.row_len()).enumerate().for_each(|(row, of_input)| {
        dispatch!(input.isa, simd => pool_backward_row(simd, input, row, [winners, gradient], of_input));
    });
    of_input
}

fn pool_backward_row<S: Unit>(
    simd: S,
    from: Layout,
    row: usize,
    [winners, gradient]: [&[f32]; 2],
    of_input: &mut [f32],
) {
    let to = pooled_layout(from);
    let stride = from.stride();
    vectorized!(simd, {
        let zero = Vector::zero(simd);
        let half = Vector::splat(simd, 0.5);
        for x in 0..from.width {
            for channel in (0..stride).step_by(S::LANES) {
                let mut total = zero;
                for (dy, out_y) in windows_over(row % from.height, 3, 2, to.height) {
                    for (dx, out_x) in windows_over(x, 3, 2, to.width) {
                        let at = ((row / from.height * to.height + out_y) * to.width + out_x) * stride + channel;
                        // SAFETY: the window is in the pooled layout, whose length both slices have.
                        let (winner, share) =
                            unsafe { (Vector::widen(simd, winners, at), Vector::widen(simd, gradient, at)) };
                        let miss = winner - Vector::splat(simd, (3 * dy + dx) as f32);
                        total = total + (miss * miss).if_below(half, share, zero);
                    }
                }
                // SAFETY: the pixel is in the row.
                unsafe { total.narrow(of_input, x * stride + channel) };
            }
        }
    });
}
