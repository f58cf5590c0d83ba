//! The weights' gradient: for each tap, the sum over pixels of the large map times the small one.
//!
//! A warp sums one tile over its share of the pixels, which come in runs along the small map's rows. Lane `4·g + t` has
//! channels `2g` and `2g + 1` of one of the large map's groups, and quad `t` of some of the small map's.

use super::Window;
use crate::Arithmetic;
use crate::buffers::{Extent, GROUP, Quad, quad_of};
use crate::tensor_core::{WARP, WARPS, multiply_add, scratch};
use cubecl::prelude::*;

pub const RUN: usize = 16;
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
    let mut value = Duo::<E>::new(E::new(0.0f32));
    if x >= padding && x - padding < row.width {
        value = map[row.start + (x - padding) * row.step + pair];
    }
    value
}

/// Each of a pair's channels, at four pixels.
#[cube]
fn read_four<E: Float>(
    map: &[Duo<E>],
    row: &Row,
    x: usize,
    pair: usize,
    #[comptime] stride: usize,
    #[comptime] padding: usize,
) -> (Quad<E>, Quad<E>) {
    let mut even = Quad::<E>::new(E::new(0.0f32));
    let mut odd = Quad::<E>::new(E::new(0.0f32));
    #[unroll]
    for p in 0..4usize {
        let value = read::<E>(map, row, x + p * stride, pair, padding);
        even.insert(p, value.extract(0usize));
        odd.insert(p, value.extract(1usize));
    }
    (even, odd)
}

/// Two values of each, from `first` on.
#[cube]
fn in_turns(a: Quad<f32>, b: Quad<f32>, #[comptime] first: usize) -> Quad<f32> {
    let second = comptime![first + 1];
    quad_of::<f32>(a.extract(first), b.extract(first), a.extract(second), b.extract(second))
}

/// `parts` is `[part, tap, large channels, small channels]`.
#[cube(launch)]
pub fn correlate<E: Float>(
    small: &[Duo<E>],
    large: &[Duo<E>],
    parts: &mut [Quad<f32>],
    of_small: Extent,
    of_large: Extent,
    runs_a_part: usize,
    #[comptime] window: Window,
    #[comptime] groups: usize,
    #[comptime] arithmetic: Arithmetic,
    #[define(E)] _stored: ElemType,
) {
    let side = comptime![window.side];
    let stride = comptime![window.stride];
    let padding = comptime![window.padding];
    let thread = UNIT_POS as usize;
    let g = thread % WARP / 4;
    let t = thread % 4;
    // The cubes that read the same pixels are neighbours, and share them in the cache.
    let tap = CUBE_POS % (side * side);
    let tile = CUBE_POS / (side * side);
    let large_group = tile % of_large.groups;
    let first_group = tile / of_large.groups % (of_small.groups / groups) * groups;
    let part = tile / of_large.groups / (of_small.groups / groups) * WARPS + thread / WARP;

    let mut sums = Array::<Quad<f32>>::new(comptime![2 * groups]);
    #[unroll]
    for index in 0..2 * groups {
        sums[index] = Quad::<f32>::new(0.0f32);
    }
    let mut shared = scratch(arithmetic);
    let runs_a_row = (of_small.width + RUN - 1) / RUN;
    for nth in 0..runs_a_part {
        let line = (part * runs_a_part + nth) / runs_a_row;
        let x = (part * runs_a_part + nth) % runs_a_row * RUN;
        let y = line % of_small.height * stride + tap / side;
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
            for p in x..(x + RUN).min(of_small.width) {
                let factors = read::<E>(large, &large_row, p * stride + tap % side, g, padding);
                #[unroll]
                for group in 0..groups {
                    let low = read::<E>(small, &small_row, p, 8 * group + 2 * t, 0usize);
                    let high = read::<E>(small, &small_row, p, 8 * group + 2 * t + 1, 0usize);
                    let values = quad_of::<E>(
                        low.extract(0usize),
                        low.extract(1usize),
                        high.extract(0usize),
                        high.extract(1usize),
                    );
                    #[unroll]
                    for half in 0..2usize {
                        sums[2 * group + half] +=
                            Quad::<f32>::cast_from(values) * Quad::<f32>::cast_from(factors.extract(half));
                    }
                }
            }
        } else {
            let (upper, lower) =
                read_four::<E>(large, &large_row, (x + 4 * t) * stride + tap % side, g, stride, padding);
            #[unroll]
            for group in 0..groups {
                let (even, odd) = read_four::<E>(small, &small_row, x + 4 * t, 8 * group + g, 1usize, 0usize);
                sums[2 * group] = multiply_add::<E>(&mut shared, upper, lower, even, sums[2 * group], arithmetic);
                sums[2 * group + 1] =
                    multiply_add::<E>(&mut shared, upper, lower, odd, sums[2 * group + 1], arithmetic);
            }
        }
    }

    let row = ((part * side * side + tap) * of_large.groups + large_group) * GROUP + 2 * g;
    #[unroll]
    for group in 0..groups {
        #[unroll]
        for half in 0..2usize {
            let at = ((row + half) * of_small.groups + first_group + group) * 4 + t;
            // A grid can have more cubes than were asked for.
            if at < parts.len() {
                if comptime![arithmetic == Arithmetic::F32] {
                    parts[at] = sums[2 * group + half];
                } else {
                    parts[at] = in_turns(sums[2 * group], sums[2 * group + 1], comptime![2 * half]);
                }
            }
        }
    }
}
