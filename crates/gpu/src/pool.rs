//! 2×2 max-pooling of a map with even sides. A thread has one quad of one window.

use crate::arguments::Extent;
use crate::buffers::{Gpu, Layout, Map, Quad, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

/// Where the window's `nth` corner is in the input.
#[cube]
fn corner(pooled: &Extent, #[comptime] nth: usize) -> usize {
    let quads = pooled.groups * 4;
    let pixel = ABSOLUTE_POS / quads;
    let row = 2 * (pixel / pooled.width) + nth / 2;
    (2 * (row * pooled.width + pixel % pooled.width) + nth % 2) * quads + ABSOLUTE_POS % quads
}

#[cube(launch)]
fn forward<E: Float>(input: &[Quad<E>], output: &mut [Quad<E>], pooled: Extent, #[define(E)] _stored: ElemType) {
    if ABSOLUTE_POS < output.len() {
        let mut top = Quad::<f32>::cast_from(input[corner(&pooled, 0usize)]);
        #[unroll]
        for nth in 1..4usize {
            let value = Quad::<f32>::cast_from(input[corner(&pooled, nth)]);
            top = select_many(top.less_than(&value).or(value.is_nan()), value, top);
        }
        output[ABSOLUTE_POS] = Quad::<E>::cast_from(top);
    }
}

#[cube(launch)]
fn backward<E: Float>(
    input: &[Quad<E>],
    output: &[Quad<E>],
    gradient: &[Quad<E>],
    of_skip: &[Quad<E>],
    of_input: &mut [Quad<E>],
    pooled: Extent,
    #[comptime] adds_skip: bool,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let top = Quad::<f32>::cast_from(output[ABSOLUTE_POS]);
        let zero = Quad::<f32>::new(0.0f32);
        // Of equal values the first takes it all, as in PyTorch.
        let mut left = Quad::<f32>::cast_from(gradient[ABSOLUTE_POS]);
        #[unroll]
        for nth in 0..4usize {
            let at = corner(&pooled, nth);
            let loses = Quad::<f32>::cast_from(input[at]).less_than(&top);
            let mut total = select_many(loses, zero, left);
            if adds_skip {
                total += Quad::<f32>::cast_from(of_skip[at]);
            }
            of_input[at] = Quad::<E>::cast_from(total);
            left = select_many(loses, left, zero);
        }
    }
}

impl Gpu {
    pub fn max_pool(&self, Map { values, layout }: &Map) -> Map {
        assert!(layout.height.is_multiple_of(2) && layout.width.is_multiple_of(2));
        let output = self.map(Layout { height: layout.height / 2, width: layout.width / 2, ..*layout });
        let (cubes, pooled) = (self.cubes_for(output.layout.quads()), output.layout.arg());
        forward::launch(&self.client, cubes, cube(), values.arg(), output.values.arg(), pooled, self.stored());
        output
    }

    /// `of_skip` is the gradient that the input got from its other reader.
    pub fn max_pool_backward(&self, input: &Map, output: &Map, gradient: &Map, of_skip: Option<&Map>) -> Map {
        let of_input = self.map(input.layout);
        backward::launch(
            &self.client,
            self.cubes_for(output.layout.quads()),
            cube(),
            input.values.arg(),
            output.values.arg(),
            gradient.values.arg(),
            of_skip.unwrap_or(input).values.arg(),
            of_input.values.arg(),
            output.layout.arg(),
            of_skip.is_some(),
            self.stored(),
        );
        of_input
    }
}
