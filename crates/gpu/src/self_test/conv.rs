//! Each window, in each way that a network uses it.

use super::host::{HostFeatures, HostMap, Link, links, whole_numbers};
use super::{Result, Tester};
use crate::buffers::{Features, GROUP, Layout, Map};
use crate::conv::{FilterBank, FilterShape, Filters, Window};
use crate::norm::Moments;

/// The weights of another layer, which stands before the tested one in its bank.
const OTHER_LAYER: FilterShape = FilterShape { start: 0, small: 2, large: [3, 0], taps: 1 };
const START: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Use {
    ForwardWithBias,
    ForwardWithMoments,
    InputGradient,
    InputGradientWithSums,
    TransposedWithBias,
    TransposedInputGradient,
    TransposedInputGradientWithSums,
    WeightGradient,
}

/// Which of a layer's inputs are there, and which are raw.
#[derive(Clone, Copy)]
enum Inputs {
    Plain,
    Raw,
    Joined {
        is_raw: bool,
    },
    /// Of a transposed convolution.
    RawSmall,
}

struct Case {
    window: Window,
    small: HostFeatures,
    large: Vec<HostFeatures>,
    /// From `START` on, `[small channels, large channels, taps]`.
    weights: Vec<f32>,
    /// As [`Filters::spread_over`] takes it.
    cubes: usize,
}

impl Case {
    /// The maps have several cubes' worth of pixels, odd sides, and channels that don't fill their last group.
    fn new(side: usize, stride: usize, tile: usize, inputs: Inputs) -> Self {
        let padding = if side == stride { 0 } else { side / 2 };
        // Three groups go one at a time.
        let channels = if tile == 1 { 3 } else { tile } * GROUP - 3;
        let small = Layout { batch: 2, height: 5, width: 27, channels };
        // A wide window reads only images.
        let channels = if side > 3 { 3 } else { tile * GROUP - 5 };
        let large = Layout { height: stride * small.height, width: stride * small.width, channels, ..small };
        let features = |layout, seed, is_raw| HostFeatures { raw: HostMap::of_whole_numbers(layout, seed), is_raw };
        let mut all = vec![features(large, 2, matches!(inputs, Inputs::Raw))];
        if let Inputs::Joined { is_raw } = inputs {
            all.push(features(Layout { channels: 2 * tile * GROUP - 2, ..large }, 5, is_raw));
        }
        let channels: usize = all.iter().map(|own| own.raw.layout.channels).sum();
        Self {
            window: Window { side, stride, padding },
            weights: whole_numbers(START + small.channels * channels * side * side, 3),
            small: features(small, 1, matches!(inputs, Inputs::RawSmall)),
            large: all,
            cubes: 2,
        }
    }

    fn shape(&self) -> FilterShape {
        let large = [0, 1].map(|nth| self.large.get(nth).map_or(0, |own| own.raw.layout.channels));
        FilterShape { start: START, small: self.small.raw.layout.channels, large, taps: self.window.side.pow(2) }
    }

    /// Gives `visit` each link of the `nth` large map, with a small channel, a large one, and their weight's place.
    fn each_term(&self, nth: usize, mut visit: impl FnMut(&Link, usize, usize, usize)) {
        let FilterShape { start, small, large, taps } = self.shape();
        for link in links(self.window, self.small.raw.layout, self.large[nth].raw.layout) {
            for of_small in 0..small {
                let first = of_small * (large[0] + large[1]) + nth * large[0];
                (0..large[nth]).for_each(|own| visit(&link, of_small, own, start + (first + own) * taps + link.tap));
            }
        }
    }

    fn down(&self) -> HostMap {
        let mut output = HostMap::zeros(self.small.raw.layout);
        for (nth, input) in self.large.iter().map(HostFeatures::activated).enumerate() {
            self.each_term(nth, |link, small, large, weight| {
                output.at_mut(link.small)[small] += input.at(link.large)[large] * self.weights[weight];
            });
        }
        output
    }

    fn up(&self, nth: usize, input: &HostMap) -> HostMap {
        let mut output = HostMap::zeros(self.large[nth].raw.layout);
        self.each_term(nth, |link, small, large, weight| {
            output.at_mut(link.large)[large] += input.at(link.small)[small] * self.weights[weight];
        });
        output
    }

    fn weight_gradient(&self) -> Vec<f32> {
        let mut gradient = vec![0.0; self.weights.len()];
        let of_small = self.small.activated();
        for (nth, of_large) in self.large.iter().map(HostFeatures::activated).enumerate() {
            self.each_term(nth, |link, small, large, weight| {
                gradient[weight] += of_small.at(link.small)[small] * of_large.at(link.large)[large];
            });
        }
        gradient
    }
}

impl Tester<'_> {
    pub(super) fn unet_convolutions(&mut self, tile: usize) -> Result {
        use Use::*;
        let case = |side, stride, inputs| Case::new(side, stride, tile, inputs);
        self.convolution(&case(3, 1, Inputs::Plain), &[ForwardWithMoments, InputGradient, WeightGradient])?;
        self.convolution(&case(3, 1, Inputs::Raw), &[ForwardWithMoments, InputGradientWithSums, WeightGradient])?;
        let joined = Inputs::Joined { is_raw: true };
        self.convolution(&case(3, 1, joined), &[ForwardWithMoments, InputGradient, WeightGradient])?;
        let of_up = [TransposedWithBias, TransposedInputGradient, TransposedInputGradientWithSums, WeightGradient];
        self.convolution(&case(2, 2, Inputs::RawSmall), &of_up)?;
        // A gradient in several parts.
        self.convolution(&Case { cubes: 64, ..case(1, 1, Inputs::Raw) }, &[WeightGradient])?;
        self.convolution(
            &case(1, 1, Inputs::Raw),
            &[ForwardWithBias, InputGradient, InputGradientWithSums, WeightGradient],
        )
    }

    pub(super) fn resnet_convolutions(&mut self, tile: usize) -> Result {
        use Use::*;
        let case = |side, stride| Case::new(side, stride, tile, Inputs::Plain);
        self.convolution(&case(7, 2), &[ForwardWithMoments, WeightGradient])?;
        self.convolution(&case(3, 2), &[ForwardWithMoments, InputGradient, WeightGradient])?;
        self.convolution(&case(1, 2), &[ForwardWithMoments, InputGradient, WeightGradient])?;
        self.convolution(&case(1, 1), &[ForwardWithMoments, WeightGradient])?;
        self.convolution(&case(2, 2), &[TransposedWithBias, WeightGradient])
    }

    pub(super) fn convnext_convolutions(&mut self, tile: usize) -> Result {
        use Use::*;
        let case = |side| Case::new(side, side, tile, Inputs::Plain);
        self.convolution(&case(4), &[ForwardWithBias, WeightGradient])?;
        self.convolution(&case(2), &[ForwardWithBias, InputGradient, WeightGradient])?;
        self.convolution(&case(1), &[ForwardWithBias, WeightGradient])
    }

    /// An encoder's skip connection has no norm left to apply.
    pub(super) fn convolution_beside_encoder(&mut self, tile: usize) -> Result {
        let case = Case::new(3, 1, tile, Inputs::Joined { is_raw: false });
        self.convolution(&case, &[Use::ForwardWithMoments, Use::WeightGradient])
    }

    fn convolution(&mut self, case: &Case, uses: &[Use]) -> Result {
        let small = self.upload_features(&case.small);
        let large = Vec::from_iter(case.large.iter().map(|own| self.upload_features(own)));
        let bank = FilterBank::pack(self.gpu, &self.upload_floats(&case.weights), vec![OTHER_LAYER, case.shape()]);
        let filters = Filters::spread_over(
            case.cubes,
            &bank,
            1,
            case.window,
            small.layout(),
            large.iter().map(Features::layout).collect(),
        );
        for &usage in uses {
            let Window { side, stride, .. } = case.window;
            let channels = small.layout().channels;
            let what = &format!("the {side}×{side} convolution of stride {stride} and {channels} channels ({usage:?})");
            match usage {
                Use::ForwardWithBias => {
                    let bias = whole_numbers(channels, 4);
                    let found = filters.down(&large[0], &self.upload_floats(&bias));
                    self.expect_map(what, &found, &case.down().map(|value, channel| value + bias[channel]))?;
                }
                Use::ForwardWithMoments => {
                    let (found, moments) = filters.down_measured(&large);
                    let expected = case.down();
                    self.expect_map(what, &found, &expected)?;
                    self.expect_sums(what, Some(moments), &expected.moments())?;
                }
                Use::InputGradient | Use::InputGradientWithSums => {
                    let input = matches!(usage, Use::InputGradientWithSums).then_some(&large[0]);
                    let expected = Vec::from_iter((0..large.len()).map(|nth| case.up(nth, &case.small.raw)));
                    self.expect_gradients(what, filters.gradient_up(&small.raw, input), &expected, &case.large[0])?;
                }
                Use::TransposedWithBias => {
                    let bias = whole_numbers(large[0].layout().channels, 4);
                    let found = filters.up(&small, &self.upload_floats(&bias));
                    let expected = case.up(0, &case.small.activated());
                    self.expect_map(what, &found, &expected.map(|value, channel| value + bias[channel]))?;
                }
                Use::TransposedInputGradient | Use::TransposedInputGradientWithSums => {
                    let input = matches!(usage, Use::TransposedInputGradientWithSums).then_some(&small);
                    self.expect_gradients(
                        what,
                        filters.gradient_down(&large[0].raw, input),
                        &[case.down()],
                        &case.small,
                    )?;
                }
                Use::WeightGradient => {
                    let found = self.upload_floats(&vec![0.0; case.weights.len()]);
                    filters.gradient(&small, &large);
                    bank.unpack(&found);
                    self.expect_floats(what, &found, &case.weight_gradient())?;
                }
            }
        }
        Ok(())
    }

    fn expect_gradients(
        &mut self,
        what: &str,
        (found, sums): (Vec<Map>, Option<Moments>),
        expected: &[HostMap],
        input: &HostFeatures,
    ) -> Result {
        found.iter().zip(expected).try_for_each(|(found, expected)| self.expect_map(what, found, expected))?;
        if sums.is_some() {
            let stored = self.download_map(&found[0])?;
            self.expect_sums(what, sums, &input.norm_sums(&stored))?;
        }
        Ok(())
    }
}
