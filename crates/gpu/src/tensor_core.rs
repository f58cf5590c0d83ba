//! One warp's 16×16 by 16×8 product, with PTX's `mma.m16n8k16`. Unlike `wmma`, that needs no header that NVIDIA's
//! runtime wheel lacks.
//!
//! Lane `4·g + t` brings four terms of rows `g` and `g + 8` of the left matrix, and the same four of column `g` of the
//! right one. It gets columns `2t` and `2t + 1` of row `g`, then of row `g + 8`. Which four terms a `t` stands for
//! doesn't matter to a sum, so kernels load neighbours, and need no shared memory.

use crate::Arithmetic;
use crate::buffers::{Quad, quad_of};
use crate::launch::cubecl;
use crate::reduce::Scratch;
use cubecl::prelude::*;

/// The threads of a convolution's cube.
pub(crate) const WARP: usize = 32;
pub(crate) const WARPS: usize = 4;

/// For a convolution's cube.
#[cube]
pub(crate) fn scratch(#[comptime] arithmetic: Arithmetic) -> Scratch {
    Scratch::new_slice(comptime![WARPS * WARP * if arithmetic == Arithmetic::EmulatedCores { 3 } else { 1 }])
}

#[cube]
pub(crate) fn multiply_add<E: Float>(
    scratch: &mut Scratch,
    upper: Quad<E>,
    lower: Quad<E>,
    column: Quad<E>,
    sums: Quad<f32>,
    #[comptime] arithmetic: Arithmetic,
) -> Quad<f32> {
    if comptime![arithmetic == Arithmetic::Bf16] {
        on_cores::<E>(upper, lower, column, sums)
    } else {
        sums + emulated(
            scratch,
            Quad::<f32>::cast_from(upper),
            Quad::<f32>::cast_from(lower),
            Quad::<f32>::cast_from(column),
        )
    }
}

#[cube]
fn half_of<E: Float>(quad: Quad<E>, #[comptime] half: usize) -> Vector<E, Const<2>> {
    let mut pair = Vector::<E, Const<2>>::new(quad.extract(comptime![2 * half]));
    pair.insert(1usize, quad.extract(comptime![2 * half + 1]));
    pair
}

#[cube]
fn on_cores<E: Float>(upper: Quad<E>, lower: Quad<E>, column: Quad<E>, sums: Quad<f32>) -> Quad<f32> {
    let mut left = Array::<Vector<E, Const<2>>>::new(4usize);
    let mut right = Array::<Vector<E, Const<2>>>::new(2usize);
    let mut before = Array::<Vector<f32, Const<2>>>::new(2usize);
    #[unroll]
    for half in 0..2usize {
        left[2 * half] = half_of::<E>(upper, half);
        left[2 * half + 1] = half_of::<E>(lower, half);
        right[half] = half_of::<E>(column, half);
        before[half] = half_of::<f32>(sums, half);
    }
    let after = cmma::MmaDefinition::<E, E, f32>::new(16usize, 8usize, 16usize).execute(&left, &right, &before);
    quad_of::<f32>(
        after[0].extract(0usize),
        after[0].extract(1usize),
        after[1].extract(0usize),
        after[1].extract(1usize),
    )
}

#[cube]
fn emulated(brought: &mut Scratch, upper: Quad<f32>, lower: Quad<f32>, column: Quad<f32>) -> Quad<f32> {
    let thread = UNIT_POS as usize;
    sync_cube();
    brought[3 * thread] = upper;
    brought[3 * thread + 1] = lower;
    brought[3 * thread + 2] = column;
    sync_cube();
    let mut sums = Quad::<f32>::new(0.0f32);
    for t in 0..4usize {
        let row = 3 * (thread / 4 * 4 + t);
        let first = 3 * (thread / WARP * WARP + thread % 4 * 8 + t) + 2;
        let second = first + 12;
        sums += quad_of::<f32>(
            dot(brought[row], brought[first]),
            dot(brought[row], brought[second]),
            dot(brought[row + 1], brought[first]),
            dot(brought[row + 1], brought[second]),
        );
    }
    sums
}

#[cube]
fn dot(a: Quad<f32>, b: Quad<f32>) -> f32 {
    let terms = a * b;
    terms.extract(0usize) + terms.extract(1usize) + terms.extract(2usize) + terms.extract(3usize)
}
