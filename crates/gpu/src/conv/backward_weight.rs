//! The weights' gradient: for each tap, the sum over pixels of the large map times the small one.
//!
//! A cube sums one row of taps for one tile of channels, and each of its warps takes some of the small map's rows, in
//! runs. Lane `4·g + t` has channels `2g` and `2g + 1` of one of the large map's groups, and quad `t` of some of the
//! small map's.

use super::Window;
use crate::Arithmetic;
use crate::arguments::Extent;
use crate::buffers::{GROUP, Quad, quad_of, read_if};
use crate::launch::cubecl;
use crate::reduce::{Scratch, sum_in};
use crate::tensor_core::{WARP, WARPS, multiply_add, scratch};
use cubecl::prelude::*;

const RUN: usize = 16;
type Duo<E> = Vector<E, Const<2>>;

/// One row of a map.
#[derive(CubeType, Clone, Copy)]
struct Row {
    /// In pairs of channels, as is `step`.
    start: usize,
    step: usize,
    /// 0 for a row outside the map.
    width: usize,
}

/// Zero outside the row, which is padded on the left by `padding`.
#[cube]
fn read<E: Float>(map: &[Duo<E>], row: &Row, x: usize, pair: usize, #[comptime] padding: usize) -> Duo<E> {
    // Left of the row, the column wraps round to a large number.
    let column = x - padding;
    read_if::<E, Const<2>, Const<1>>(column < row.width, map, row.start + column * row.step + pair)
}

/// A pair of channels at `len` pixels from `x` on.
#[cube]
fn read_span<E: Float>(
    map: &[Duo<E>],
    row: &Row,
    x: usize,
    pair: usize,
    #[comptime] len: usize,
    #[comptime] padding: usize,
) -> Array<Duo<E>> {
    let mut span = Array::<Duo<E>>::new(len);
    #[unroll]
    for p in 0..len {
        span[p] = read::<E>(map, row, x + p, pair, padding);
    }
    span
}

/// One of the pair's channels, at four pixels.
#[cube]
fn four_of<E: Float>(
    span: &Array<Duo<E>>,
    first: usize,
    #[comptime] stride: usize,
    #[comptime] channel: usize,
) -> Quad<E> {
    quad_of::<E>(
        span[first].extract(channel),
        span[first + stride].extract(channel),
        span[first + 2 * stride].extract(channel),
        span[first + 3 * stride].extract(channel),
    )
}

/// Two values of each, from `first` on.
#[cube]
fn in_turns(a: Quad<f32>, b: Quad<f32>, #[comptime] first: usize) -> Quad<f32> {
    let second = comptime![first + 1];
    quad_of::<f32>(a.extract(first), b.extract(first), a.extract(second), b.extract(second))
}

/// `parts` is `[part, tap, large channels, small channels]`.
#[cube(launch)]
pub fn conv_backward_weight<E: Float>(
    small: &[Duo<E>],
    large: &[Duo<E>],
    parts: &mut [Quad<f32>],
    of_small: Extent,
    of_large: Extent,
    rows_a_warp: usize,
    #[comptime] window: Window,
    #[comptime] groups: usize,
    #[comptime] arithmetic: Arithmetic,
    #[define(E)] _stored: ElemType,
) {
    let side = comptime![window.side];
    let padding = comptime![window.padding];
    let thread = UNIT_POS as usize;
    // The cubes that read the same pixels are neighbours, and share them in the cache.
    let tap_y = CUBE_POS % side;
    let tile = CUBE_POS / side;
    let large_group = tile % of_large.groups;
    let first_group = tile / of_large.groups % (of_small.groups / groups) * groups;
    let part = tile / of_large.groups / (of_small.groups / groups);

    // `[taps, groups, 2]`
    let mut sums = Array::<Quad<f32>>::new(comptime![2 * groups * side]);
    #[unroll]
    for index in 0..2 * groups * side {
        sums[index] = Quad::<f32>::new(0.0f32);
    }
    let mut shared = scratch(arithmetic);
    for nth in 0..rows_a_warp {
        let line = (part * rows_a_warp + nth) * WARPS + thread / WARP;
        let y = line % of_small.height * comptime![window.stride] + tap_y;
        let inside = line * of_small.width < of_small.pixels && y >= padding && y - padding < of_large.height;
        let small_row = Row {
            start: (line * of_small.width * of_small.groups + first_group) * 8,
            step: of_small.groups * 8,
            width: select(inside, of_small.width, 0usize),
        };
        let large_line = line / of_small.height * of_large.height + y.max(padding) - padding;
        let large_row = Row {
            start: (large_line * of_large.width * of_large.groups + large_group) * 8,
            step: of_large.groups * 8,
            width: select(inside, of_large.width, 0usize),
        };
        if comptime![arithmetic == Arithmetic::F32] {
            for x in 0..of_small.width {
                add_pixel::<E>(small, large, &small_row, &large_row, x, &mut sums, window, groups);
            }
        } else {
            for run in range_stepped(0usize, of_small.width, RUN) {
                let x = run + 4 * (thread % 4);
                add_run::<E>(
                    &mut shared,
                    small,
                    large,
                    &small_row,
                    &large_row,
                    x,
                    &mut sums,
                    window,
                    groups,
                    arithmetic,
                );
            }
        }
    }

    #[unroll]
    for tile in 0..groups * side {
        let tap = (part * side + tap_y) * side + tile / groups;
        let row = (tap * of_large.groups + large_group) * GROUP + thread / 4 * 2;
        #[unroll]
        for half in 0..2usize {
            let own = if comptime![arithmetic == Arithmetic::F32] {
                sums[2 * tile + half]
            } else {
                in_turns(sums[2 * tile], sums[2 * tile + 1], comptime![2 * half])
            };
            let total = sum_in(&mut shared, own, comptime![WARPS * WARP], WARP);
            let at = ((row + half) * of_small.groups + first_group + tile % groups) * 4 + thread % 4;
            // A grid can have more cubes than were asked for.
            if thread < WARP && at < parts.len() {
                parts[at] = total;
            }
        }
    }
}

#[cube]
fn add_pixel<E: Float>(
    small: &[Duo<E>],
    large: &[Duo<E>],
    small_row: &Row,
    large_row: &Row,
    x: usize,
    sums: &mut Array<Quad<f32>>,
    #[comptime] window: Window,
    #[comptime] groups: usize,
) {
    let side = comptime![window.side];
    let g = UNIT_POS as usize % WARP / 4;
    let t = UNIT_POS as usize % 4;
    let factors = read_span::<E>(large, large_row, x * comptime![window.stride], g, side, comptime![window.padding]);
    #[unroll]
    for group in 0..groups {
        let low = read::<E>(small, small_row, x, 8 * group + 2 * t, 0usize);
        let high = read::<E>(small, small_row, x, 8 * group + 2 * t + 1, 0usize);
        let values = quad_of::<E>(low.extract(0usize), low.extract(1usize), high.extract(0usize), high.extract(1usize));
        #[unroll]
        for tap in 0..side {
            #[unroll]
            for half in 0..2usize {
                sums[2 * (tap * groups + group) + half] +=
                    Quad::<f32>::cast_from(values) * Quad::<f32>::cast_from(factors[tap].extract(half));
            }
        }
    }
}

/// This lane brings the four pixels from `x` on.
#[cube]
fn add_run<E: Float>(
    shared: &mut Scratch,
    small: &[Duo<E>],
    large: &[Duo<E>],
    small_row: &Row,
    large_row: &Row,
    x: usize,
    sums: &mut Array<Quad<f32>>,
    #[comptime] window: Window,
    #[comptime] groups: usize,
    #[comptime] arithmetic: Arithmetic,
) {
    let side = comptime![window.side];
    let stride = comptime![window.stride];
    let g = UNIT_POS as usize % WARP / 4;
    let span = read_span::<E>(large, large_row, x * stride, g, comptime![3 * stride + side], comptime![window.padding]);
    #[unroll]
    for group in 0..groups {
        let values = read_span::<E>(small, small_row, x, 8 * group + g, 4usize, 0usize);
        #[unroll]
        for half in 0..2usize {
            let column = four_of::<E>(&values, 0usize, 1usize, half);
            #[unroll]
            for tap in 0..side {
                let at = 2 * (tap * groups + group) + half;
                let upper = four_of::<E>(&span, tap, stride, 0usize);
                let lower = four_of::<E>(&span, tap, stride, 1usize);
                sums[at] = multiply_add::<E>(shared, upper, lower, column, sums[at], arithmetic);
            }
        }
    }
}
