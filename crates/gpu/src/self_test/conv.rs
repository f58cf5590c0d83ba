//! Each window, in each way that a network uses it.

use super::host::{HostMap, Link, links, whole_numbers};
use super::{Result, Tester};
use crate::buffers::{GROUP, Layout};
use crate::conv::{Filters, Window};

/// The weights also cover so many channels of a map that is joined in front.
const JOINED: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Use {
    Forward,
    ForwardWithBias,
    ForwardWithMoments,
    AddedForwardWithMoments,
    Transposed,
    TransposedWithBias,
    WeightGradient,
}

struct Case {
    window: Window,
    small: HostMap,
    large: HostMap,
    /// `[small channels, joined and large channels, taps]`
    weights: Vec<f32>,
    /// As [`Filters::spread_over`] takes it.
    cubes: usize,
}

impl Case {
    /// The maps have several cubes' worth of pixels, odd sides, and channels that don't fill their last group.
    fn new(side: usize, stride: usize, tile: usize) -> Self {
        let padding = if side == stride { 0 } else { side / 2 };
        // Three groups go one at a time.
        let channels = if tile == 1 { 3 } else { tile } * GROUP - 3;
        let small = Layout { batch: 2, height: 5, width: 27, channels };
        // A wide window reads only images.
        let channels = if side > 3 { 3 } else { tile * GROUP - 5 };
        let large = Layout { height: stride * small.height, width: stride * small.width, channels, ..small };
        Self::of_maps(Window { side, stride, padding }, small, large, 2)
    }

    fn of_maps(window: Window, small: Layout, large: Layout, cubes: usize) -> Self {
        let weights = whole_numbers(small.channels * (JOINED + large.channels) * window.side * window.side, 3);
        let small = HostMap::of_whole_numbers(small, 1);
        Self { window, small, large: HostMap::of_whole_numbers(large, 2), weights, cubes }
    }

    fn links(&self) -> Vec<Link> {
        links(self.window, self.small.layout, self.large.layout)
    }

    /// The weights that link one small channel to each large one, at a tap.
    fn indices(&self, small_channel: usize, tap: usize) -> impl Iterator<Item = usize> + use<> {
        let taps = self.window.side * self.window.side;
        let first = small_channel * (JOINED + self.large.layout.channels) + JOINED;
        (first * taps + tap..).step_by(taps)
    }

    fn forward(&self) -> HostMap {
        let mut output = HostMap::zeros(self.small.layout);
        for link in self.links() {
            for (channel, sum) in output.at_mut(link.small).iter_mut().enumerate() {
                let terms = self.large.at(link.large).iter().zip(self.indices(channel, link.tap));
                *sum += terms.map(|(value, index)| value * self.weights[index]).sum::<f32>();
            }
        }
        output
    }

    fn transposed(&self) -> HostMap {
        let mut output = HostMap::zeros(self.large.layout);
        for link in self.links() {
            for (channel, value) in self.small.at(link.small).iter().enumerate() {
                for (sum, index) in output.at_mut(link.large).iter_mut().zip(self.indices(channel, link.tap)) {
                    *sum += value * self.weights[index];
                }
            }
        }
        output
    }

    /// Zero for the joined map's weights.
    fn weight_gradient(&self) -> Vec<f32> {
        let mut gradient = vec![0.0; self.weights.len()];
        for link in self.links() {
            for (channel, small) in self.small.at(link.small).iter().enumerate() {
                for (large, index) in self.large.at(link.large).iter().zip(self.indices(channel, link.tap)) {
                    gradient[index] += small * large;
                }
            }
        }
        gradient
    }
}

impl Tester<'_> {
    pub(super) fn unet_convolutions(&mut self, tile: usize) -> Result {
        use Use::*;
        let of_block = [Forward, ForwardWithMoments, AddedForwardWithMoments, Transposed, WeightGradient];
        self.convolution(&Case::new(3, 1, tile), &of_block)?;
        self.convolution(&Case::new(2, 2, tile), &[TransposedWithBias, Forward, WeightGradient])?;
        self.convolution(&Case::new(1, 1, tile), &[ForwardWithBias, Transposed, WeightGradient])?;
        // A gradient in many parts is added up by another kernel.
        let tall = Layout { batch: 1, height: 41, width: 3, channels: 5 };
        self.convolution(&Case::of_maps(Window { side: 1, stride: 1, padding: 0 }, tall, tall, 16), &[WeightGradient])
    }

    pub(super) fn resnet_convolutions(&mut self, tile: usize) -> Result {
        use Use::*;
        self.convolution(&Case::new(7, 2, tile), &[ForwardWithMoments, WeightGradient])?;
        self.convolution(&Case::new(3, 2, tile), &[ForwardWithMoments, Transposed, WeightGradient])?;
        self.convolution(&Case::new(1, 2, tile), &[ForwardWithMoments, Transposed, WeightGradient])?;
        self.convolution(&Case::new(1, 1, tile), &[ForwardWithMoments])
    }

    fn convolution(&mut self, case: &Case, uses: &[Use]) -> Result {
        let small = self.upload(&case.small);
        let large = self.upload(&case.large);
        let weights = self.upload_floats(&case.weights);
        let layouts = [small.layout, large.layout];
        let filters = Filters::new(self.gpu, &weights, case.window, layouts, JOINED).spread_over(case.cubes);
        let forward = case.forward();
        for &usage in uses {
            let Window { side, stride, .. } = case.window;
            let channels = small.layout.channels;
            let what = &format!("the {side}×{side} convolution of stride {stride} and {channels} channels ({usage:?})");
            match usage {
                Use::Forward => self.expect_map(what, &filters.down(&large, None, None), &forward)?,
                Use::ForwardWithBias => {
                    let bias = whole_numbers(small.layout.channels, 4);
                    let found = filters.down(&large, Some(&self.upload_floats(&bias)), None);
                    self.expect_map(what, &found, &forward.map(|value, channel| value + bias[channel]))?;
                }
                Use::ForwardWithMoments => self.measured(what, filters.down_measured(&large, None), &forward)?,
                Use::AddedForwardWithMoments => {
                    let found = filters.down_measured(&large, Some(self.upload(&case.small)));
                    self.measured(what, found, &forward.zip(&case.small, |value, before| value + before))?;
                }
                Use::Transposed => self.expect_map(what, &filters.up(&small, None), &case.transposed())?,
                Use::TransposedWithBias => {
                    let bias = whole_numbers(large.layout.channels, 4);
                    let found = filters.up(&small, Some(&self.upload_floats(&bias)));
                    self.expect_map(what, &found, &case.transposed().map(|value, channel| value + bias[channel]))?;
                }
                Use::WeightGradient => {
                    let found = self.upload_floats(&vec![0.0; case.weights.len()]);
                    filters.gradient(&small, &large, &found);
                    self.expect_floats(what, &found, &case.weight_gradient())?;
                }
            }
        }
        Ok(())
    }

    fn measured(&mut self, what: &str, (map, moments): (crate::Map, crate::Moments), expected: &HostMap) -> Result {
        self.expect_map(what, &map, expected)?;
        let expected = expected.moments();
        let mut totals = vec![0.0; expected.len()];
        for (index, part) in self.download(&moments.0, 4)?.into_iter().enumerate() {
            totals[index % expected.len()] += part;
        }
        // Apart, because the sums of squares dwarf the sums.
        for nth in 0..2 {
            let half = |pairs: &[f32]| Vec::from_iter(pairs.chunks(4).skip(nth).step_by(2).flatten().copied());
            self.compare(what, &half(&totals), &half(&expected), 0.0)?;
        }
        Ok(())
    }
}
