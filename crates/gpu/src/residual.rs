//! What a ResNet needs besides convolutions: a rectified sum, and overlapping pooling. A thread has one quad.

use crate::arguments::Extent;
use crate::buffers::{Gpu, Layout, Map, Quad, cube};
use crate::launch::cubecl;
use crate::norm::{passed, rectify};
use cubecl::prelude::*;

#[cube(launch)]
fn add<E: Float>(
    first: &[Quad<E>],
    second: &[Quad<E>],
    sum: &mut [Quad<E>],
    #[comptime] relu: bool,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < sum.len() {
        let mut total = Quad::<f32>::cast_from(first[ABSOLUTE_POS]) + Quad::<f32>::cast_from(second[ABSOLUTE_POS]);
        if relu {
            total = rectify::<Const<4>>(total);
        }
        sum[ABSOLUTE_POS] = Quad::<E>::cast_from(total);
    }
}

#[cube(launch)]
fn relu_backward<E: Float>(
    output: &[Quad<E>],
    gradient: &[Quad<E>],
    of_input: &mut [Quad<E>],
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let slope =
            passed(Quad::<f32>::cast_from(output[ABSOLUTE_POS]), Quad::<f32>::cast_from(gradient[ABSOLUTE_POS]), true);
        of_input[ABSOLUTE_POS] = Quad::<E>::cast_from(slope);
    }
}

#[cube(launch)]
fn pool<E: Float>(
    input: &[Quad<E>],
    output: &mut [Quad<E>],
    winners: &mut [Quad<E>],
    from: Extent,
    to: Extent,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let quads = to.groups * 4;
        let pixel = ABSOLUTE_POS / quads;
        let mut top = Quad::<f32>::new(-3.0e38f32);
        let mut winner = Quad::<f32>::new(0.0f32);
        for tap in 0..9usize {
            // One more than the row and the column, which may be −1.
            let y = 2 * (pixel / to.width % to.height) + tap / 3;
            let x = 2 * (pixel % to.width) + tap % 3;
            if y > 0 && y <= from.height && x > 0 && x <= from.width {
                let source = (pixel / to.width / to.height * from.height + y - 1) * from.width + x - 1;
                let value = Quad::<f32>::cast_from(input[source * quads + ABSOLUTE_POS % quads]);
                // Of equal values the first wins, as in PyTorch.
                let wins = top.less_than(&value).or(value.is_nan());
                winner = select_many(wins, Quad::<f32>::new(tap as f32), winner);
                top = select_many(wins, value, top);
            }
        }
        output[ABSOLUTE_POS] = Quad::<E>::cast_from(top);
        winners[ABSOLUTE_POS] = Quad::<E>::cast_from(winner);
    }
}

#[cube(launch)]
fn pool_backward<E: Float>(
    winners: &[Quad<E>],
    gradient: &[Quad<E>],
    of_input: &mut [Quad<E>],
    from: Extent,
    to: Extent,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < of_input.len() {
        let quads = to.groups * 4;
        let pixel = ABSOLUTE_POS / quads;
        let y = pixel / from.width % from.height;
        let x = pixel % from.width;
        let mut total = Quad::<f32>::new(0.0f32);
        for window_y in y / 2..((y + 1) / 2 + 1).min(to.height) {
            for window_x in x / 2..((x + 1) / 2 + 1).min(to.width) {
                let window = (pixel / from.width / from.height * to.height + window_y) * to.width + window_x;
                let at = window * quads + ABSOLUTE_POS % quads;
                let tap = 3 * (y + 1 - 2 * window_y) + x + 1 - 2 * window_x;
                let won = Quad::<f32>::cast_from(winners[at]).equal(&Quad::<f32>::new(tap as f32));
                total += select_many(won, Quad::<f32>::cast_from(gradient[at]), Quad::<f32>::new(0.0f32));
            }
        }
        of_input[ABSOLUTE_POS] = Quad::<E>::cast_from(total);
    }
}

impl Gpu {
    pub fn add(&self, first: &Map, second: &Map) -> Map {
        self.sum(first, second, false)
    }

    pub fn add_relu(&self, first: &Map, second: &Map) -> Map {
        self.sum(first, second, true)
    }

    fn sum(&self, first: &Map, second: &Map, relu: bool) -> Map {
        assert_eq!(first.layout, second.layout);
        let sum = self.map(first.layout);
        let cubes = self.cubes_for(first.layout.quads());
        let [a, b, c] = [first, second, &sum].map(|map| map.values.arg());
        add::launch(&self.client, cubes, cube(), a, b, c, relu, self.stored());
        sum
    }

    pub fn relu_backward(&self, output: &Map, gradient: &Map) -> Map {
        let (of_input, cubes) = (self.map(output.layout), self.cubes_for(output.layout.quads()));
        let [a, b, c] = [output, gradient, &of_input].map(|map| map.values.arg());
        relu_backward::launch(&self.client, cubes, cube(), a, b, c, self.stored());
        of_input
    }

    /// 3×3 max-pooling of stride 2, padded by 1. Returns the output, and a map of the taps that won.
    pub fn overlapping_pool(&self, input: &Map) -> [Map; 2] {
        let from = input.layout;
        let to = Layout { height: from.height.div_ceil(2), width: from.width.div_ceil(2), ..from };
        let results = [(); 2].map(|()| self.map(to));
        let [a, b, c] = [input, &results[0], &results[1]].map(|map| map.values.arg());
        pool::launch(&self.client, self.cubes_for(to.quads()), cube(), a, b, c, from.arg(), to.arg(), self.stored());
        results
    }

    pub fn overlapping_pool_backward(&self, input: Layout, winners: &Map, gradient: &Map) -> Map {
        let (of_input, cubes) = (self.map(input), self.cubes_for(input.quads()));
        let [a, b, c] = [winners, gradient, &of_input].map(|map| map.values.arg());
        pool_backward::launch(&self.client, cubes, cube(), a, b, c, input.arg(), winners.layout.arg(), self.stored());
        of_input
    }
}
