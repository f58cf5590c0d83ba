//! Batch and group norm, forward and backward.

use super::host::{HostMap, whole_numbers};
use super::{Result, Tester};
use crate::buffers::Layout;
use crate::norm::{Moments, NormForm};

const EPSILON: f32 = 1e-5;
/// Two cubes of pixels, and two groups of channels.
const LAYOUT: Layout = Layout { batch: 1, height: 19, width: 23, channels: 20 };

/// For each channel, the mean over its group of `group` channels.
fn group_means(map: &HostMap, group: usize) -> Vec<f32> {
    let count = (group * map.layout.pixels()) as f32;
    let sums = map.channel_sums();
    sums.chunks(group).flat_map(|sums| vec![sums.iter().sum::<f32>() / count; group]).collect()
}

impl Tester<'_> {
    /// `group` is as in [`NormForm`].
    pub(super) fn norm(&mut self, group: usize, relu: bool) -> Result {
        let what =
            &format!("{} norm{}", if group > 1 { "group" } else { "batch" }, if relu { " with ReLU" } else { "" });
        let raw = HostMap::of_whole_numbers(LAYOUT, 1).map(|value, channel| value + (channel % 3) as f32);
        let gamma = Vec::from_iter(whole_numbers(LAYOUT.channels, 2).iter().map(|value| 0.55 + value / 8.0));
        let beta = Vec::from_iter(whole_numbers(LAYOUT.channels, 3).iter().map(|value| 0.03 + value / 16.0));

        let mean = group_means(&raw, group);
        let variance = group_means(&raw.map(|value, channel| (value - mean[channel]).powi(2)), group);
        let inverse = Vec::from_iter(variance.iter().map(|variance| (variance + EPSILON).sqrt().recip()));
        let standard = raw.map(|value, channel| (value - mean[channel]) * inverse[channel]);
        let normed = standard.map(|value, channel| value * gamma[channel] + beta[channel]);
        let output = normed.map(|value, _| if relu { value.max(0.0) } else { value });

        let form = NormForm { group, relu, epsilon: EPSILON };
        let affine = [&gamma, &beta].map(|values| self.upload_floats(values));
        let given = [&mean, &variance].map(|values| self.upload_floats(values));
        let (found, _) = self.gpu.norm(self.upload(&raw), None, affine.clone(), &given, form);
        self.expect_map(&format!("{what} of stored statistics"), &self.gpu.activated(&found), &output)?;

        // In two parts, as two cubes of a convolution would give them.
        let parts = [0.25, 0.75].map(|share| Vec::from_iter(raw.moments().iter().map(|total| share * total)));
        let moments = Moments(self.upload_floats(&parts.concat()));
        let measured = [(); 2].map(|()| self.gpu.floats(LAYOUT.channels));
        let (found, saved) = self.gpu.norm(self.upload(&raw), Some(moments), affine, &measured, form);
        let count = LAYOUT.pixels() as f32;
        let unbiased = Vec::from_iter(variance.iter().map(|variance| variance * count / (count - 1.0)));
        self.expect_map(what, &self.gpu.activated(&found), &output)?;
        self.expect_floats(&format!("the mean of {what}"), &measured[0], &mean)?;
        self.expect_floats(&format!("the variance of {what}"), &measured[1], &unbiased)?;

        let gradient = HostMap::of_whole_numbers(LAYOUT, 4);
        let passed = gradient.zip(&normed, |slope, value| if relu && value <= 0.0 { 0.0 } else { slope });
        let of_standard = passed.map(|slope, channel| slope * gamma[channel]);
        let through_mean = group_means(&of_standard, group);
        let through_variance = group_means(&of_standard.zip(&standard, |slope, value| slope * value), group);
        let of_raw = HostMap::from_fn(LAYOUT, |pixel, channel| {
            let shared = through_mean[channel] + standard.at(pixel)[channel] * through_variance[channel];
            (of_standard.at(pixel)[channel] - shared) * inverse[channel]
        });
        let of_gamma = passed.zip(&standard, |slope, value| slope * value).channel_sums();

        let of_affine = [(); 2].map(|()| self.gpu.floats(LAYOUT.channels));
        let found = self.gpu.norm_backward(&saved, &self.upload(&gradient), None, &of_affine);
        let what = &format!("the gradient of {what}");
        self.expect_map(what, &found, &of_raw)?;
        self.expect_floats(what, &of_affine[0], &of_gamma)?;
        self.expect_floats(what, &of_affine[1], &passed.channel_sums())
    }
}
