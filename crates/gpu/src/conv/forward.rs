//! A convolution as a matrix product whose rows are gathered from the source map.
//!
//! A warp computes 32 pixels. Lane `4·g + t` has pixels `g`, `g + 8`, `g + 16` and `g + 24`, and quad `t` of each group.

use super::Window;
use crate::Arithmetic;
use crate::arguments::Extent;
use crate::buffers::{GROUP, Quad, quad_at, quad_of};
use crate::launch::cubecl;
use crate::norm::{read_features, standard_and_slope};
use crate::reduce::{Scratch, sum_in};
use crate::tensor_core::{WARP, WARPS, multiply_add, scratch};
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    pub window: Window,
    pub upwards: bool,
    /// The grid's third axis is the tap of a 2×2 window, and the result is twice the size.
    pub phased: bool,
    /// The source is raw.
    pub activates: bool,
    /// The other map is a second source.
    pub joins: bool,
    pub activates_joined: bool,
    /// The last of the channels go to a second output.
    pub splits: bool,
    pub biased: bool,
    /// Also gives the output's moments.
    pub measures: bool,
    /// The output is the other map's gradient. Also gives those of its gamma and beta.
    pub sums_for_norm: bool,
    pub groups: usize,
    pub arithmetic: Arithmetic,
}

/// The source's row or column that a tap reads, or `len` if it reads none.
#[cube]
fn reach(at: usize, tap: usize, len: usize, #[comptime] form: Form) -> usize {
    let stride = comptime![form.window.stride];
    let padding = comptime![form.window.padding];
    let mut found = len;
    if comptime![form.upwards] {
        if at + padding >= tap && (at + padding - tap) % stride == 0 {
            found = (at + padding - tap) / stride;
        }
    } else if at * stride + tap >= padding {
        found = at * stride + tap - padding;
    }
    found
}

/// The grid is pixels × groups, and a cube takes every so many runs of pixels. `second_groups` are those of the second source
/// or output.
#[cube(launch)]
pub fn conv_forward<E: Float>(
    source: &[Quad<E>],
    source_norm: &[Quad<f32>],
    other: &[Quad<E>],
    other_norm: &[Quad<f32>],
    filters: &[Quad<E>],
    bias: &[f32],
    output: &mut [Quad<E>],
    second_output: &mut [Quad<E>],
    moments: &mut [Quad<f32>],
    from: Extent,
    to: Extent,
    second_groups: usize,
    #[comptime] form: Form,
    #[define(E)] _stored: ElemType,
) {
    let groups = comptime![form.groups];
    let thread = UNIT_POS as usize;
    let first_quad = 4 * CUBE_POS_Y as usize * groups + thread % 4;
    let all_read = if comptime![form.joins] { from.groups + second_groups } else { from.groups };
    let all_written = if comptime![form.splits] { to.groups + second_groups } else { to.groups };
    let mut shared = scratch(comptime![form.arithmetic]);
    let mut totals = zeros(comptime![2 * groups]);
    for run in range_stepped(CUBE_POS_X as usize * WARPS * WARP, to.pixels, CUBE_COUNT_X as usize * WARPS * WARP) {
        let first_pixel = run + thread / WARP * WARP + thread % WARP / 4;
        let mut sums = zeros(comptime![4 * groups]);
        let place = Place { first_pixel, first_read: 0usize, reads: from.groups, all_read, all_written };
        let activates = comptime![form.activates];
        add_products::<E>(&mut shared, source, source_norm, filters, &from, &to, &place, &mut sums, activates, form);
        if comptime![form.joins] {
            let place = Place { first_pixel, first_read: from.groups, reads: second_groups, all_read, all_written };
            let activates = comptime![form.activates_joined];
            add_products::<E>(&mut shared, other, other_norm, filters, &from, &to, &place, &mut sums, activates, form);
        }
        #[unroll]
        for group in 0..groups {
            let quad = first_quad + 4 * group;
            #[unroll]
            for p in 0..4usize {
                if first_pixel + 8 * p < to.pixels {
                    let pixel = stored_pixel(first_pixel + 8 * p, &to, comptime![form.phased]);
                    let at = pixel * to.groups * 4 + quad;
                    let mut value = sums[4 * group + p];
                    if comptime![form.biased] {
                        value += quad_at(bias, 4 * quad);
                    }
                    let stored = Quad::<E>::cast_from(value);
                    let is_first = if comptime![form.splits] { quad < 4 * to.groups } else { true.runtime() };
                    if is_first {
                        output[at] = stored;
                    } else {
                        second_output[pixel * second_groups * 4 + quad - 4 * to.groups] = stored;
                    }
                    if comptime![form.sums_for_norm] {
                        let (standard, slope) = standard_and_slope::<E>(other[at], stored, other_norm, quad, true);
                        totals[2 * group] += slope * standard;
                        totals[2 * group + 1] += slope;
                    } else {
                        totals[2 * group] += value;
                        totals[2 * group + 1] += value * value;
                    }
                }
            }
        }
    }
    if comptime![form.measures || form.sums_for_norm] {
        #[unroll]
        for index in 0..2 * groups {
            let total = sum_in(&mut shared, totals[index], comptime![WARPS * WARP], 4usize);
            if thread < 4 {
                moments[2 * (CUBE_POS_X as usize * to.groups * 4 + first_quad + 4 * (index / 2)) + index % 2] = total;
            }
        }
    }
}

#[cube]
pub fn zeros(#[comptime] len: usize) -> Array<Quad<f32>> {
    let mut quads = Array::<Quad<f32>>::new(len);
    #[unroll]
    for index in 0..len {
        quads[index] = Quad::<f32>::new(0.0f32);
    }
    quads
}

#[cube]
fn stored_pixel(pixel: usize, to: &Extent, #[comptime] phased: bool) -> usize {
    if phased {
        let tap = CUBE_POS_Z as usize;
        ((pixel / to.width * 2 + tap / 2) * to.width + pixel % to.width) * 2 + tap % 2
    } else {
        pixel
    }
}

/// A lane's first pixel, and where one source's groups stand among the filters'.
#[derive(CubeType, Clone, Copy)]
struct Place {
    first_pixel: usize,
    first_read: usize,
    reads: usize,
    all_read: usize,
    all_written: usize,
}

/// `sums` is `[groups, pixels]`.
#[cube]
fn add_products<E: Float>(
    shared: &mut Scratch,
    source: &[Quad<E>],
    norm: &[Quad<f32>],
    filters: &[Quad<E>],
    from: &Extent,
    to: &Extent,
    place: &Place,
    sums: &mut Array<Quad<f32>>,
    #[comptime] activates: bool,
    #[comptime] form: Form,
) {
    let groups = comptime![form.groups];
    let side = comptime![form.window.side];
    let unrolls = comptime![form.arithmetic == Arithmetic::Bf16];
    let g = UNIT_POS as usize % WARP / 4;
    let t = UNIT_POS as usize % 4;
    let first_group = CUBE_POS_Y as usize * groups;

    let mut images = Array::<usize>::new(4usize);
    let mut ys = Array::<usize>::new(4usize);
    let mut xs = Array::<usize>::new(4usize);
    #[unroll]
    for p in 0..4usize {
        // Threads past the end repeat the last pixel: a tensor core needs its whole warp.
        let pixel = (place.first_pixel + 8 * p).min(to.pixels - 1);
        images[p] = pixel / to.width / to.height;
        ys[p] = pixel / to.width % to.height;
        xs[p] = pixel % to.width;
    }

    let mut starts = Array::<usize>::new(4usize);
    for tap_y in 0..side {
        for read in 0..place.reads {
            // Tensor cores would otherwise wait for each load in turn.
            #[unroll(unrolls)]
            for tap_x in 0..side {
                #[unroll]
                for p in 0..4usize {
                    let y = reach(ys[p], tap_y, from.height, form);
                    let x = reach(xs[p], tap_x, from.width, form);
                    let start = ((images[p] * from.height + y) * from.width + x) * place.reads * 4;
                    starts[p] = select(y < from.height && x < from.width, start, source.len());
                }
                let tap = tap_y * side + tap_x + CUBE_POS_Z as usize;
                let filter =
                    ((tap * place.all_read + place.first_read + read) * place.all_written + first_group) * GROUP * 4;
                if comptime![form.arithmetic == Arithmetic::F32] {
                    for quad in 0..4usize {
                        let pixels = load::<E>(source, norm, &starts, 4 * read + quad, activates);
                        add_plainly::<E>(&pixels, filters, filter + GROUP * t + quad, sums, groups);
                    }
                } else {
                    let pixels = load::<E>(source, norm, &starts, 4 * read + t, activates);
                    // Chosen so that the columns that a lane gets from two products are one quad.
                    let column = g / 2 * 4 + g % 2;
                    add_on_cores::<E>(shared, &pixels, filters, filter + 4 * column + t, sums, form);
                }
            }
        }
    }
}

#[cube]
fn load<E: Float>(
    source: &[Quad<E>],
    norm: &[Quad<f32>],
    starts: &Array<usize>,
    quad: usize,
    #[comptime] activates: bool,
) -> Array<Quad<E>> {
    let mut pixels = Array::<Quad<E>>::new(4usize);
    #[unroll]
    for p in 0..4usize {
        pixels[p] = read_features::<E, Const<4>, Const<2>>(
            starts[p] < source.len(),
            source,
            starts[p] + quad,
            norm,
            quad,
            activates,
        );
    }
    pixels
}

#[cube]
fn add_plainly<E: Float>(
    pixels: &Array<Quad<E>>,
    filters: &[Quad<E>],
    first: usize,
    sums: &mut Array<Quad<f32>>,
    #[comptime] groups: usize,
) {
    #[unroll]
    for group in 0..groups {
        let at = first + group * GROUP * 4;
        let a = Quad::<f32>::cast_from(filters[at]);
        let b = Quad::<f32>::cast_from(filters[at + 4]);
        let c = Quad::<f32>::cast_from(filters[at + 8]);
        let d = Quad::<f32>::cast_from(filters[at + 12]);
        #[unroll]
        for term in 0..4usize {
            let weights = quad_of::<f32>(a.extract(term), b.extract(term), c.extract(term), d.extract(term));
            #[unroll]
            for p in 0..4usize {
                sums[4 * group + p] += weights * Quad::<f32>::cast_from(pixels[p].extract(term));
            }
        }
    }
}

#[cube]
fn add_on_cores<E: Float>(
    shared: &mut Scratch,
    pixels: &Array<Quad<E>>,
    filters: &[Quad<E>],
    first: usize,
    sums: &mut Array<Quad<f32>>,
    #[comptime] form: Form,
) {
    let arithmetic = comptime![form.arithmetic];
    #[unroll]
    for group in 0..comptime![form.groups] {
        let left = filters[first + group * GROUP * 4];
        let right = filters[first + group * GROUP * 4 + 8];
        #[unroll]
        for half in 0..2usize {
            let upper = sums[4 * group + 2 * half];
            let lower = sums[4 * group + 2 * half + 1];
            let a = pixels[2 * half];
            let b = pixels[2 * half + 1];
            let of_left = multiply_add::<E>(shared, a, b, left, halves(upper, lower, 0usize), arithmetic);
            let of_right = multiply_add::<E>(shared, a, b, right, halves(upper, lower, 2usize), arithmetic);
            sums[4 * group + 2 * half] = halves(of_left, of_right, 0usize);
            sums[4 * group + 2 * half + 1] = halves(of_left, of_right, 2usize);
        }
    }
}

/// Two values of each, from `first` on.
#[cube]
fn halves(a: Quad<f32>, b: Quad<f32>, #[comptime] first: usize) -> Quad<f32> {
    let second = comptime![first + 1];
    quad_of::<f32>(a.extract(first), a.extract(second), b.extract(first), b.extract(second))
}
