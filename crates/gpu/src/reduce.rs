//! Sums over a cube's threads.

use crate::buffers::{Quad, THREADS};
use crate::launch::cubecl;
use cubecl::prelude::*;

/// Memory that a cube's threads share, with a quad for each at least. A kernel has one at most: CubeCL names several in a
/// random order, and a source that changes is compiled again.
pub(crate) type Scratch = Shared<[Quad<f32>]>;

/// The sum over the threads whose positions are equal modulo `apart`, a power of 2. Every thread must call it.
#[cube]
pub(crate) fn cube_sum(own: Quad<f32>, #[comptime] apart: usize) -> Quad<f32> {
    sum_in(&mut Scratch::new_slice(THREADS), own, THREADS, apart)
}

#[cube]
pub(crate) fn sum_in(
    sums: &mut Scratch,
    own: Quad<f32>,
    #[comptime] threads: usize,
    #[comptime] apart: usize,
) -> Quad<f32> {
    let thread = UNIT_POS as usize;
    sync_cube();
    sums[thread] = own;
    sync_cube();
    #[unroll]
    for round in 0..comptime![(threads / apart).ilog2() as usize] {
        let half = comptime![threads >> (round + 1)];
        if thread < half {
            sums[thread] = sums[thread] + sums[thread + half];
        }
        sync_cube();
    }
    sums[thread % apart]
}
