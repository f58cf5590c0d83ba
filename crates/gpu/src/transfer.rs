//! Between padded maps and plain `[batch, height, width, channels]` values, which may cover only a map's top left.

use crate::arguments::Extent;
use crate::buffers::{Buffer, GROUP, Gpu, Layout, Map, Quad, byte_at, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

/// `scaling` is each channel's mean, then each one's deviation. Without it, `words` are `f32`s.
#[cube(launch)]
fn import<E: Float>(
    words: &[u32],
    scaling: &[f32],
    map: &mut [Quad<E>],
    of: Extent,
    height: usize,
    width: usize,
    channels: usize,
    #[comptime] bytes: bool,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < map.len() {
        let pixel = ABSOLUTE_POS / (of.groups * 4);
        let y = pixel / of.width % of.height;
        let x = pixel % of.width;
        let mut quad = Quad::<f32>::new(0.0f32);
        #[unroll]
        for lane in 0..4usize {
            let channel = ABSOLUTE_POS % (of.groups * 4) * 4 + lane;
            if y < height && x < width && channel < channels {
                let at = ((pixel / of.width / of.height * height + y) * width + x) * channels + channel;
                if bytes {
                    quad.insert(lane, (byte_at(words, at) as f32 - scaling[channel]) / scaling[channels + channel]);
                } else {
                    quad.insert(lane, f32::reinterpret(words[at]));
                }
            }
        }
        map[ABSOLUTE_POS] = Quad::<E>::cast_from(quad);
    }
}

#[cube(launch)]
fn export<E: Float>(
    map: &[E],
    values: &mut [f32],
    of: Extent,
    height: usize,
    width: usize,
    channels: usize,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < values.len() {
        let line = ABSOLUTE_POS / channels / width;
        let pixel = (line / height * of.height + line % height) * of.width + ABSOLUTE_POS / channels % width;
        values[ABSOLUTE_POS] = f32::cast_from(map[pixel * of.groups * GROUP + ABSOLUTE_POS % channels]);
    }
}

impl Gpu {
    /// From `f32`s or, given each channel's mean and then each one's deviation, from bytes.
    pub fn import(
        &self,
        values: &Buffer,
        scaling: Option<&Buffer>,
        [height, width]: [usize; 2],
        layout: Layout,
    ) -> Map {
        let map = self.map(layout);
        import::launch(
            &self.client,
            self.cubes_for(layout.quads()),
            cube(),
            values.arg(),
            scaling.unwrap_or(values).arg(),
            map.values.arg(),
            layout.arg(),
            height,
            width,
            layout.channels,
            scaling.is_some(),
            self.stored(),
        );
        map
    }

    pub fn export(&self, Map { values, layout }: &Map, [height, width]: [usize; 2]) -> Buffer {
        let plain = self.floats(layout.batch * height * width * layout.channels);
        let (cubes, of, channels) = (self.cubes_for(plain.len()), layout.arg(), layout.channels);
        export::launch(
            &self.client,
            cubes,
            cube(),
            values.arg(),
            plain.arg(),
            of,
            height,
            width,
            channels,
            self.stored(),
        );
        plain
    }
}
