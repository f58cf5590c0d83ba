//! The structs that kernels take. Their derived code needs CubeCL's own launcher, so they can't stand beside the kernels.

use cubecl::prelude::*;
use cubecl_upstream as cubecl;

/// A [`crate::Layout`] inside a kernel.
#[derive(CubeLaunch, CubeType, Clone, Copy)]
pub(crate) struct Extent {
    pub pixels: usize,
    pub height: usize,
    pub width: usize,
    pub groups: usize,
}

#[derive(CubeLaunch, CubeType, Clone, Copy)]
pub(crate) struct Counts {
    pub pixels: usize,
    pub outputs: usize,
    pub classes: usize,
    pub focal: f32,
    pub least_one_minus_p: f32,
}
