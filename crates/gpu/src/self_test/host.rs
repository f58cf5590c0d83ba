//! Maps on the host, laid out and padded as on the device.

use crate::buffers::Layout;

/// From −8 to 8, with no pattern that a misplaced index could keep.
pub fn whole_numbers(len: usize, seed: u64) -> Vec<f32> {
    let number = |index: usize| {
        let spread = (index as u64 + (seed << 32) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed >> 40) % 17) as f32 - 8.0
    };
    (0..len).map(number).collect()
}

#[derive(Clone)]
pub struct HostMap {
    pub layout: Layout,
    pub values: Vec<f32>,
}

impl HostMap {
    /// From a pixel's number and a channel.
    pub fn from_fn(layout: Layout, value: impl Fn(usize, usize) -> f32) -> Self {
        let stride = layout.shape()[3];
        let padded = |index: usize| match index % stride {
            channel if channel < layout.channels => value(index / stride, channel),
            _ => 0.0,
        };
        Self { layout, values: (0..layout.pixels() * stride).map(padded).collect() }
    }

    pub fn zeros(layout: Layout) -> Self {
        Self::from_fn(layout, |_, _| 0.0)
    }

    pub fn of_whole_numbers(layout: Layout, seed: u64) -> Self {
        let numbers = whole_numbers(layout.pixels() * layout.channels, seed);
        Self::from_fn(layout, |pixel, channel| numbers[pixel * layout.channels + channel])
    }

    /// One pixel's channels.
    pub fn at(&self, pixel: usize) -> &[f32] {
        &self.values[pixel * self.layout.shape()[3]..][..self.layout.channels]
    }

    pub fn at_mut(&mut self, pixel: usize) -> &mut [f32] {
        &mut self.values[pixel * self.layout.shape()[3]..][..self.layout.channels]
    }

    pub fn map(&self, value: impl Fn(f32, usize) -> f32) -> Self {
        Self::from_fn(self.layout, |pixel, channel| value(self.at(pixel)[channel], channel))
    }

    pub fn zip(&self, other: &Self, value: impl Fn(f32, f32) -> f32) -> Self {
        Self::from_fn(self.layout, |pixel, channel| value(self.at(pixel)[channel], other.at(pixel)[channel]))
    }

    pub fn channel_sums(&self) -> Vec<f32> {
        let pixels = 0..self.layout.pixels();
        let sum = |channel: usize| pixels.clone().map(|pixel| f64::from(self.at(pixel)[channel])).sum::<f64>() as f32;
        (0..self.layout.channels).map(sum).collect()
    }

    /// Each channel's sum and its sum of squares, as `[quads, 2, 4]`.
    pub fn moments(&self) -> Vec<f32> {
        paired_sums([self, &self.map(|value, _| value * value)])
    }
}

/// A pixel of a small map, and one that its window covers in the large map.
pub struct Link {
    pub small: usize,
    pub large: usize,
    pub tap: usize,
}

/// In the order of the small map's pixels, and then of the taps.
pub fn links(window: crate::Window, small: Layout, large: Layout) -> Vec<Link> {
    let reach = |at: usize, tap: usize, len: usize| {
        (at * window.stride + tap).checked_sub(window.padding).filter(|&found| found < len)
    };
    let mut links = Vec::new();
    for pixel in 0..small.pixels() {
        let image = pixel / small.width / small.height;
        for tap in 0..window.side * window.side {
            let y = reach(pixel / small.width % small.height, tap / window.side, large.height);
            let x = reach(pixel % small.width, tap % window.side, large.width);
            if let Some((y, x)) = y.zip(x) {
                links.push(Link { small: pixel, large: (image * large.height + y) * large.width + x, tap });
            }
        }
    }
    links
}

/// A map with a norm and ReLU still to be applied. The results are whole numbers too, and never 0 before the ReLU.
pub struct HostFeatures {
    pub raw: HostMap,
    pub is_raw: bool,
}

impl HostFeatures {
    /// A channel's scale, shift, mean and inverse deviation.
    fn norm(channel: usize) -> [f32; 4] {
        let scale = if channel % 5 == 3 { -2.0 } else { 2.0 };
        [scale, (channel % 7) as f32 * 2.0 - 5.0, (channel % 3) as f32, 1.0 + (channel % 2) as f32]
    }

    pub fn table(&self) -> Vec<f32> {
        let layout = Layout { batch: 1, height: 4, width: 1, ..self.raw.layout };
        HostMap::from_fn(layout, |row, channel| Self::norm(channel)[row]).values
    }

    /// As readers see it.
    pub fn activated(&self) -> HostMap {
        self.raw.map(|value, channel| match Self::norm(channel) {
            [scale, shift, ..] if self.is_raw => (scale * value + shift).max(0.0),
            _ => value,
        })
    }

    /// The gradients of gamma and beta, as `[quads, 2, 4]`.
    pub fn norm_sums(&self, gradient: &HostMap) -> Vec<f32> {
        let slope = gradient.zip(&self.activated(), |slope, value| if value > 0.0 { slope } else { 0.0 });
        let standard = self.raw.map(|value, channel| (value - Self::norm(channel)[2]) * Self::norm(channel)[3]);
        paired_sums([&slope.zip(&standard, |slope, value| slope * value), &slope])
    }
}

/// Each one's sums over the pixels, as `[quads, 2, 4]`.
fn paired_sums(maps: [&HostMap; 2]) -> Vec<f32> {
    let mut pairs = vec![0.0; 2 * maps[0].layout.shape()[3]];
    for (nth, map) in maps.into_iter().enumerate() {
        for (channel, sum) in map.channel_sums().into_iter().enumerate() {
            pairs[channel / 4 * 8 + 4 * nth + channel % 4] = sum;
        }
    }
    pairs
}
