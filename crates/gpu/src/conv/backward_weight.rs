//! The weights' gradient: for each tap, the sum over pixels of the large map times the small one.
//!
//! A cube sums one row of taps for one tile of channels, and each of its warps takes some of the small map's rows, in
//! runs. Lane `4·g + t` has channels `2g` and `2g + 1` of one of the large map's groups, and quad `t` of some of the
//! small map's.

use super::Window;
use super::forward::zeros;
use crate::Arithmetic;
use crate::arguments::Extent;
use crate::buffers::{GROUP, Quad, quad_of};
use crate::launch::cubecl;
use crate::norm::read_features;
use crate::reduce::{Scratch, sum_in};
use crate::tensor_core::{WARP, WARPS, multiply_add, scratch};
use cubecl::prelude::*;

const RUN: usize = 16;
type Duo<E> = Vector<E, Const<2>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub window: Window,
    /// That map is raw.
    pub activates_small: bool,
    pub activates_large: bool,
    /// There is a second large map.
    pub joins: bool,
    pub activates_joined: bool,
    pub groups: usize,
    pub arithmetic: Arithmetic,
}

/// One row of a map.
#[derive(CubeType, Clone, Copy)]
struct Row {
    /// In pairs of channels, as are `step` and `first_pair`.
    start: usize,
    step: usize,
    first_pair: usize,
    /// 0 for a row outside the map.
    width: usize,
}

/// A pair of channels at `len` pixels from `x` on. Zero outside the row, which is padded on the left by `padding`.
#[cube]
fn read_span<E: Float>(
    map: &[Duo<E>],
    norm: &[Duo<f32>],
    row: &Row,
    x: usize,
    pair: usize,
    #[comptime] len: usize,
    #[comptime] padding: usize,
    #[comptime] activates: bool,
) -> Array<Duo<E>> {
    let channels = row.first_pair + pair;
    let mut span = Array::<Duo<E>>::new(len);
    #[unroll]
    for p in 0..len {
        // Left of the row, the column wraps round to a large number.
        let column = x + p - padding;
        let at = row.start + column * row.step + channels;
        span[p] = read_features::<E, Const<2>, Const<1>>(column < row.width, map, at, norm, channels, activates);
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

/// What a cube sums.
#[derive(CubeType, Clone, Copy)]
struct Tile {
    part: usize,
    rows_a_warp: usize,
    tap_y: usize,
    first_group: usize,
    /// In its own map, which has `large_groups`.
    large_group: usize,
    large_groups: usize,
}

/// `parts` is `[part, tap, large channels, small channels]`.
#[cube(launch)]
pub fn conv_backward_weight<E: Float>(
    small: &[Duo<E>],
    small_norm: &[Duo<f32>],
    large: &[Duo<E>],
    large_norm: &[Duo<f32>],
    joined: &[Duo<E>],
    joined_norm: &[Duo<f32>],
    parts: &mut [Quad<f32>],
    of_small: Extent,
    of_large: Extent,
    joined_groups: usize,
    rows_a_warp: usize,
    #[comptime] form: Form,
    #[define(E)] _stored: ElemType,
) {
    let side = comptime![form.window.side];
    let groups = comptime![form.groups];
    let arithmetic = comptime![form.arithmetic];
    let thread = UNIT_POS as usize;
    // The cubes that read the same pixels are neighbours, and share them in the cache.
    let tap_y = CUBE_POS % side;
    let all_groups = of_large.groups + joined_groups;
    let large_group = CUBE_POS / side % all_groups;
    let first_group = CUBE_POS / side / all_groups % (of_small.groups / groups) * groups;
    let part = CUBE_POS / side / all_groups / (of_small.groups / groups);

    // `[taps, groups, 2]`
    let mut sums = zeros(comptime![2 * groups * side]);
    let mut shared = scratch(arithmetic);
    if large_group < of_large.groups {
        let tile = Tile { part, rows_a_warp, tap_y, first_group, large_group, large_groups: of_large.groups };
        let activates = comptime![form.activates_large];
        add_rows::<E>(
            &mut shared,
            small,
            small_norm,
            large,
            large_norm,
            &of_small,
            &of_large,
            &tile,
            &mut sums,
            activates,
            form,
        );
    } else if comptime![form.joins] {
        let own_group = large_group - of_large.groups;
        let tile = Tile { part, rows_a_warp, tap_y, first_group, large_group: own_group, large_groups: joined_groups };
        let activates = comptime![form.activates_joined];
        add_rows::<E>(
            &mut shared,
            small,
            small_norm,
            joined,
            joined_norm,
            &of_small,
            &of_large,
            &tile,
            &mut sums,
            activates,
            form,
        );
    }

    #[unroll]
    for tile in 0..groups * side {
        let tap = (part * side + tap_y) * side + tile / groups;
        let row = (tap * all_groups + large_group) * GROUP + thread / 4 * 2;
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
fn add_rows<E: Float>(
    shared: &mut Scratch,
    small: &[Duo<E>],
    small_norm: &[Duo<f32>],
    large: &[Duo<E>],
    large_norm: &[Duo<f32>],
    of_small: &Extent,
    of_large: &Extent,
    tile: &Tile,
    sums: &mut Array<Quad<f32>>,
    #[comptime] activates: bool,
    #[comptime] form: Form,
) {
    let side = comptime![form.window.side];
    let stride = comptime![form.window.stride];
    let padding = comptime![form.window.padding];
    let thread = UNIT_POS as usize;
    let g = thread % WARP / 4;
    for nth in 0..tile.rows_a_warp {
        let line = (tile.part * tile.rows_a_warp + nth) * WARPS + thread / WARP;
        let y = line % of_small.height * stride + tile.tap_y;
        let inside = line * of_small.width < of_small.pixels && y >= padding && y - padding < of_large.height;
        let small_row = Row {
            start: line * of_small.width * of_small.groups * 8,
            step: of_small.groups * 8,
            first_pair: tile.first_group * 8,
            width: select(inside, of_small.width, 0usize),
        };
        let large_line = line / of_small.height * of_large.height + y.max(padding) - padding;
        let large_row = Row {
            start: large_line * of_large.width * tile.large_groups * 8,
            step: tile.large_groups * 8,
            first_pair: tile.large_group * 8,
            width: select(inside, of_large.width, 0usize),
        };
        if comptime![form.arithmetic == Arithmetic::F32] {
            for x in 0..of_small.width {
                let span = read_span::<E>(large, large_norm, &large_row, x * stride, g, side, padding, activates);
                add_pixel::<E>(small, small_norm, &small_row, x, &span, sums, form);
            }
        } else {
            for run in range_stepped(0usize, of_small.width, RUN) {
                let x = run + 4 * (thread % 4);
                let len = comptime![3 * stride + side];
                let span = read_span::<E>(large, large_norm, &large_row, x * stride, g, len, padding, activates);
                add_run::<E>(shared, small, small_norm, &small_row, x, &span, sums, form);
            }
        }
    }
}

/// `span` is the large map's under the window's row.
#[cube]
fn add_pixel<E: Float>(
    small: &[Duo<E>],
    norm: &[Duo<f32>],
    row: &Row,
    x: usize,
    span: &Array<Duo<E>>,
    sums: &mut Array<Quad<f32>>,
    #[comptime] form: Form,
) {
    let groups = comptime![form.groups];
    let activates = comptime![form.activates_small];
    let t = UNIT_POS as usize % 4;
    #[unroll]
    for group in 0..groups {
        let lows = read_span::<E>(small, norm, row, x, 8 * group + 2 * t, 1usize, 0usize, activates);
        let highs = read_span::<E>(small, norm, row, x, 8 * group + 2 * t + 1, 1usize, 0usize, activates);
        let low = lows[0];
        let high = highs[0];
        let values = quad_of::<E>(low.extract(0usize), low.extract(1usize), high.extract(0usize), high.extract(1usize));
        #[unroll]
        for tap in 0..comptime![form.window.side] {
            #[unroll]
            for half in 0..2usize {
                sums[2 * (tap * groups + group) + half] +=
                    Quad::<f32>::cast_from(values) * Quad::<f32>::cast_from(span[tap].extract(half));
            }
        }
    }
}

/// This lane brings the four pixels from `x` on.
#[cube]
fn add_run<E: Float>(
    shared: &mut Scratch,
    small: &[Duo<E>],
    norm: &[Duo<f32>],
    row: &Row,
    x: usize,
    span: &Array<Duo<E>>,
    sums: &mut Array<Quad<f32>>,
    #[comptime] form: Form,
) {
    let groups = comptime![form.groups];
    let stride = comptime![form.window.stride];
    let g = UNIT_POS as usize % WARP / 4;
    #[unroll]
    for group in 0..groups {
        let values =
            read_span::<E>(small, norm, row, x, 8 * group + g, 4usize, 0usize, comptime![form.activates_small]);
        #[unroll]
        for half in 0..2usize {
            let column = four_of::<E>(&values, 0usize, 1usize, half);
            #[unroll]
            for tap in 0..comptime![form.window.side] {
                let at = 2 * (tap * groups + group) + half;
                let upper = four_of::<E>(span, tap, stride, 0usize);
                let lower = four_of::<E>(span, tap, stride, 1usize);
                sums[at] = multiply_add::<E>(shared, upper, lower, column, sums[at], comptime![form.arithmetic]);
            }
        }
    }
}
