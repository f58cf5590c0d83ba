//! Sums over a cube's threads.

use crate::buffers::Quad;
use cubecl::prelude::*;

/// The sum over the threads whose positions are equal modulo `apart`, a power of 2. Every thread must call it.
#[cube]
pub(crate) fn cube_sum(own: Quad<f32>, #[comptime] threads: usize, #[comptime] apart: usize) -> Quad<f32> {
    let mut sums = Shared::<[Quad<f32>]>::new_slice(threads);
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
