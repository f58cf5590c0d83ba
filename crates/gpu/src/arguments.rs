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

/// Which of the weights a [`crate::Filters`] has, inside a kernel.
#[derive(CubeLaunch, CubeType, Clone, Copy)]
pub(crate) struct Selection {
    pub small: usize,
    pub large: usize,
    pub first: usize,
    pub all_large: usize,
    pub taps: usize,
}

#[derive(CubeLaunch, CubeType, Clone, Copy)]
pub(crate) struct Counts {
    pub pixels: usize,
    pub outputs: usize,
    pub classes: usize,
    pub focal: f32,
    pub least_one_minus_p: f32,
}

/// One step's coefficients, as the CPU's kernel has them.
#[derive(CubeLaunch, CubeType, Clone, Copy)]
pub struct Update {
    pub clip: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub decay: f32,
    pub step: f32,
    pub epsilon: f32,
}
