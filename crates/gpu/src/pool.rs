//! 2×2 max-pooling of a map with even sides. The threads are laid over the pooled map as the norm's are.

use crate::arguments::Extent;
use crate::buffers::{Buffer, Features, Gpu, Layout, Map, Quad, cube};
use crate::launch::cubecl;
use crate::norm::{
    Moments, cubes_along, first_pixel, grid, own_quad, pixel_step, read_features, standard_and_slope, store_part,
};
use cubecl::prelude::*;

/// Where the `nth` corner of a pooled pixel's window is in the input.
#[cube]
fn corner(pooled: &Extent, pixel: usize, #[comptime] nth: usize) -> usize {
    let row = 2 * (pixel / pooled.width) + nth / 2;
    (2 * (row * pooled.width + pixel % pooled.width) + nth % 2) * pooled.groups * 4 + own_quad()
}

#[cube]
fn value_at<E: Float>(input: &[Quad<E>], norm: &[Quad<f32>], at: usize, #[comptime] activates: bool) -> Quad<f32> {
    Quad::<f32>::cast_from(read_features::<E, Const<4>, Const<2>>(true, input, at, norm, own_quad(), activates))
}

#[cube(launch)]
fn forward<E: Float>(
    input: &[Quad<E>],
    norm: &[Quad<f32>],
    output: &mut [Quad<E>],
    pooled: Extent,
    #[comptime] activates: bool,
    #[define(E)] _stored: ElemType,
) {
    for pixel in range_stepped(first_pixel(), pooled.pixels, pixel_step()) {
        let mut top = value_at::<E>(input, norm, corner(&pooled, pixel, 0usize), activates);
        #[unroll]
        for nth in 1..4usize {
            let value = value_at::<E>(input, norm, corner(&pooled, pixel, nth), activates);
            top = select_many(top.less_than(&value).or(value.is_nan()), value, top);
        }
        output[pixel * pooled.groups * 4 + own_quad()] = Quad::<E>::cast_from(top);
    }
}

#[cube(launch)]
fn backward<E: Float>(
    input: &[Quad<E>],
    norm: &[Quad<f32>],
    output: &[Quad<E>],
    gradient: &[Quad<E>],
    of_skip: &[Quad<E>],
    of_input: &mut [Quad<E>],
    parts: &mut [Quad<f32>],
    pooled: Extent,
    #[comptime] activates: bool,
    #[comptime] adds_skip: bool,
    #[define(E)] _stored: ElemType,
) {
    let zero = Quad::<f32>::new(0.0f32);
    let mut of_gamma = Quad::<f32>::new(0.0f32);
    let mut of_beta = Quad::<f32>::new(0.0f32);
    for pixel in range_stepped(first_pixel(), pooled.pixels, pixel_step()) {
        let top = Quad::<f32>::cast_from(output[pixel * pooled.groups * 4 + own_quad()]);
        // Of equal values the first takes it all, as in PyTorch.
        let mut left = Quad::<f32>::cast_from(gradient[pixel * pooled.groups * 4 + own_quad()]);
        #[unroll]
        for nth in 0..4usize {
            let at = corner(&pooled, pixel, nth);
            let loses = value_at::<E>(input, norm, at, activates).less_than(&top);
            let mut total = select_many(loses, zero, left);
            if adds_skip {
                total += Quad::<f32>::cast_from(of_skip[at]);
            }
            let stored = Quad::<E>::cast_from(total);
            of_input[at] = stored;
            left = select_many(loses, left, zero);
            if activates {
                let (standard, slope) = standard_and_slope::<E>(input[at], stored, norm, own_quad(), true);
                of_gamma += slope * standard;
                of_beta += slope;
            }
        }
    }
    if activates {
        store_part(parts, &pooled, of_gamma, of_beta);
    }
}

impl Gpu {
    pub fn max_pool(&self, input: &Features) -> Map {
        let layout = input.layout();
        assert!(layout.height.is_multiple_of(2) && layout.width.is_multiple_of(2));
        let pooled = Layout { height: layout.height / 2, width: layout.width / 2, ..layout };
        let output = self.map(pooled);
        let [values, norm] = input.args();
        let (to, of) = (output.values.arg(), pooled.arg());
        forward::launch(&self.client, grid(pooled), cube(), values, norm, to, of, input.is_raw(), self.stored());
        output
    }

    /// The input's gradient, with the sums that its norm needs. `of_skip` is the gradient from its other reader.
    pub fn max_pool_backward(
        &self,
        input: &Features,
        output: &Map,
        gradient: &Map,
        of_skip: Option<&Map>,
    ) -> (Map, Option<Moments>) {
        let pooled = output.layout;
        let of_input = self.map(input.layout());
        let parts = self.pairs(pooled, cubes_along(pooled));
        let [a, b] = input.args();
        let skip = of_skip.unwrap_or(gradient);
        let [c, d, e, f, g] =
            [&output.values, &gradient.values, &skip.values, &of_input.values, &parts].map(Buffer::arg);
        let (activates, adds_skip, stored) = (input.is_raw(), of_skip.is_some(), self.stored());
        backward::launch(
            &self.client,
            grid(pooled),
            cube(),
            a,
            b,
            c,
            d,
            e,
            f,
            g,
            pooled.arg(),
            activates,
            adds_skip,
            stored,
        );
        (of_input, activates.then_some(Moments(parts)))
    }
}
