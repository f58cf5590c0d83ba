//! A volume's planes stand where the batch does. These are the operations across them.

use crate::arguments::Extent;
use crate::buffers::{GROUP, Gpu, Layout, Map, Quad, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

/// A thread has one value.
#[cube(launch)]
fn neighbours<E: Float>(
    input: &[E],
    output: &mut [E],
    from: Extent,
    to: Extent,
    channels: usize,
    depth: usize,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let area = from.height * from.width;
        let pixel = ABSOLUTE_POS / (to.groups * GROUP);
        let column = ABSOLUTE_POS % (to.groups * GROUP);
        let tap = column / channels;
        // One more than the plane, which may be −1.
        let plane = pixel / area % depth + tap;
        let mut value = 0.0f32;
        if tap < 3 && plane > 0 && plane <= depth {
            value = f32::cast_from(input[(pixel + tap * area - area) * from.groups * GROUP + column % channels]);
        }
        output[ABSOLUTE_POS] = E::cast_from(value);
    }
}

#[cube(launch)]
fn neighbours_backward<E: Float>(
    gradient: &[E],
    of_input: &mut [E],
    from: Extent,
    to: Extent,
    channels: usize,
    depth: usize,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < of_input.len() {
        let area = from.height * from.width;
        let pixel = ABSOLUTE_POS / (from.groups * GROUP);
        let channel = ABSOLUTE_POS % (from.groups * GROUP);
        let mut total = 0.0f32;
        for tap in 0..3usize {
            // One more than the plane that read this one at that tap.
            let reader = pixel / area % depth + 2 - tap;
            if channel < channels && reader > 0 && reader <= depth {
                total += f32::cast_from(
                    gradient[(pixel + area - tap * area) * to.groups * GROUP + tap * channels + channel],
                );
            }
        }
        of_input[ABSOLUTE_POS] = E::cast_from(total);
    }
}

/// A thread has one quad.
#[cube(launch)]
fn mix<E: Float>(
    input: &[Quad<E>],
    output: &mut [Quad<E>],
    plane_len: usize,
    group: usize,
    repeat: usize,
    scale: f32,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let first = ABSOLUTE_POS / plane_len / repeat * group;
        let mut total = Quad::<f32>::new(0.0f32);
        for plane in first..first + group {
            total += Quad::<f32>::cast_from(input[plane * plane_len + ABSOLUTE_POS % plane_len]);
        }
        output[ABSOLUTE_POS] = Quad::<E>::cast_from(total * Quad::<f32>::new(scale));
    }
}

impl Gpu {
    /// Each plane's channels, between those of the plane before it and the plane after it. A volume has `depth` planes.
    pub fn neighbours(&self, input: &Map, depth: usize) -> Map {
        let from = input.layout;
        assert!(from.batch.is_multiple_of(depth));
        let output = self.map(Layout { channels: 3 * from.channels, ..from });
        let [a, b] = [input, &output].map(|map| map.values.arg());
        let cubes = self.cubes_for(output.values.len());
        neighbours::launch(
            &self.client,
            cubes,
            cube(),
            a,
            b,
            from.arg(),
            output.layout.arg(),
            from.channels,
            depth,
            self.stored(),
        );
        output
    }

    pub fn neighbours_backward(&self, gradient: &Map, depth: usize) -> Map {
        let to = gradient.layout;
        let from = Layout { channels: to.channels / 3, ..to };
        let of_input = self.map(from);
        let [a, b] = [gradient, &of_input].map(|map| map.values.arg());
        let cubes = self.cubes_for(of_input.values.len());
        neighbours_backward::launch(
            &self.client,
            cubes,
            cube(),
            a,
            b,
            from.arg(),
            to.arg(),
            from.channels,
            depth,
            self.stored(),
        );
        of_input
    }

    /// Each plane of the result is `scale` times the sum of `group` neighbouring planes, and stands `repeat` times.
    pub fn mix_planes(&self, input: &Map, group: usize, repeat: usize, scale: f32) -> Map {
        let from = input.layout;
        assert!(from.batch.is_multiple_of(group));
        let output = self.map(Layout { batch: from.batch / group * repeat, ..from });
        let [a, b] = [input, &output].map(|map| map.values.arg());
        let cubes = self.cubes_for(output.layout.quads());
        mix::launch(&self.client, cubes, cube(), a, b, from.quads() / from.batch, group, repeat, scale, self.stored());
        output
    }
}
