//! Bilinear upsampling by a whole factor, as PyTorch's without `align_corners`. The result may be cut short.

use crate::arguments::Extent;
use crate::buffers::{Buffer, Gpu, Layout, cube};
use crate::launch::cubecl;
use cubecl::prelude::*;

/// What position `small` of an axis of `len` gives to position `large` of the result.
#[cube]
fn share(small: usize, large: usize, len: usize, factor: usize) -> f32 {
    let place = ((large as f32 + 0.5f32) / factor as f32 - 0.5f32).max(0.0f32).min((len - 1) as f32);
    (1.0f32 - (place - small as f32).abs()).max(0.0f32)
}

/// The positions of the other map that are linked to `at`, from the first to before the second.
#[cube]
fn linked(at: usize, other_len: usize, factor: usize, #[comptime] upwards: bool) -> (usize, usize) {
    let reach = factor / 2;
    if upwards {
        let first = (at.max(reach) - reach) / factor;
        (first, (first + 2).min(other_len))
    } else {
        ((at * factor).max(reach) - reach, ((at + 1) * factor + reach).min(other_len))
    }
}

/// Going down, it gathers the gradient.
#[cube(launch)]
fn bilinear(
    source: &[f32],
    result: &mut [f32],
    from: Extent,
    to: Extent,
    channels: usize,
    factor: usize,
    #[comptime] upwards: bool,
) {
    if ABSOLUTE_POS < result.len() {
        let pixel = ABSOLUTE_POS / channels;
        let image = pixel / to.width / to.height;
        let own_y = pixel / to.width % to.height;
        let own_x = pixel % to.width;
        let (top, bottom) = linked(own_y, from.height, factor, upwards);
        let (left, right) = linked(own_x, from.width, factor, upwards);
        let mut sum = 0.0f32;
        for y in top..bottom {
            for x in left..right {
                let weight = if upwards {
                    share(y, own_y, from.height, factor) * share(x, own_x, from.width, factor)
                } else {
                    share(own_y, y, to.height, factor) * share(own_x, x, to.width, factor)
                };
                sum +=
                    weight * source[((image * from.height + y) * from.width + x) * channels + ABSOLUTE_POS % channels];
            }
        }
        result[ABSOLUTE_POS] = sum;
    }
}

impl Gpu {
    /// `factor` is even.
    pub fn upsample(&self, input: &Buffer, [small, large]: [Layout; 2], factor: usize) -> Buffer {
        self.bilinear(input, [small, large], factor, true)
    }

    pub fn upsample_backward(&self, gradient: &Buffer, [small, large]: [Layout; 2], factor: usize) -> Buffer {
        self.bilinear(gradient, [large, small], factor, false)
    }

    fn bilinear(&self, source: &Buffer, [from, to]: [Layout; 2], factor: usize, upwards: bool) -> Buffer {
        let result = self.floats(to.pixels() * to.channels);
        let cubes = self.cubes_for(result.len());
        let [a, b] = [source, &result].map(Buffer::arg);
        bilinear::launch(&self.client, cubes, cube(), a, b, from.arg(), to.arg(), to.channels, factor, upwards);
        result
    }
}
