//! Transfers, sums and pooling.

use super::host::{HostFeatures, HostMap, Link, links, whole_numbers};
use super::{Result, Tester};
use crate::Window;
use crate::buffers::Layout;

const LAYOUT: Layout = Layout { batch: 2, height: 10, width: 14, channels: 19 };

/// The pooled map, and the input's gradient. Of equal values the first wins.
fn pooled(input: &HostMap, window: Window, gradient: &HostMap) -> [HostMap; 2] {
    let mut output = HostMap::zeros(gradient.layout);
    let mut of_input = HostMap::zeros(input.layout);
    for links in links(window, gradient.layout, input.layout).chunk_by(|a, b| a.small == b.small) {
        for channel in 0..input.layout.channels {
            let value = |link: &Link| input.at(link.large)[channel];
            let winner = links.iter().fold(&links[0], |best, link| if value(link) > value(best) { link } else { best });
            output.at_mut(winner.small)[channel] = value(winner);
            of_input.at_mut(winner.large)[channel] += gradient.at(winner.small)[channel];
        }
    }
    [output, of_input]
}

impl Tester<'_> {
    pub(super) fn transfers(&mut self) -> Result {
        let [height, width] = [LAYOUT.height - 1, LAYOUT.width - 3];
        let channels = LAYOUT.channels;
        let plain = whole_numbers(LAYOUT.batch * height * width * channels, 1);
        let padded = HostMap::from_fn(LAYOUT, |pixel, channel| {
            let image = pixel / LAYOUT.width / LAYOUT.height;
            let y = pixel / LAYOUT.width % LAYOUT.height;
            let x = pixel % LAYOUT.width;
            if y < height && x < width { plain[((image * height + y) * width + x) * channels + channel] } else { 0.0 }
        });
        let found = self.gpu.import(&self.upload_floats(&plain), None, [height, width], LAYOUT);
        self.expect_map("the import of numbers", &found, &padded)?;

        let means = Vec::from_iter((0..channels).map(|channel| 120.0 + channel as f32));
        let deviations = Vec::from_iter((0..channels).map(|channel| 4.0 + (channel % 9) as f32));
        let scales = means.iter().zip(&deviations).cycle();
        let bytes = plain.iter().zip(scales).map(|(value, (mean, deviation))| (mean + deviation * value) as u8);
        let bytes = self.gpu.upload(&Vec::from_iter(bytes));
        let scaling = self.upload_floats(&[means, deviations].concat());
        let found = self.gpu.import(&bytes, Some(&scaling), [height, width], LAYOUT);
        self.expect_map("the import of images", &found, &padded)?;

        let found = self.gpu.export(&self.upload(&padded), [height, width]);
        self.expect_floats("the export of a map", &found, &plain)
    }

    pub(super) fn sums(&mut self) -> Result {
        let [first, second] = [1, 2].map(|seed| HostMap::of_whole_numbers(LAYOUT, seed));
        let found = self.gpu.add(&self.upload(&first), &self.upload(&second));
        self.expect_map("the sum of two maps", &found, &first.zip(&second, |a, b| a + b))?;

        let found = self.gpu.floats(LAYOUT.channels);
        self.gpu.channel_sums(&self.upload(&first), &found);
        self.expect_floats("the gradient of a bias", &found, &first.channel_sums())
    }

    pub(super) fn planes(&mut self) -> Result {
        const DEPTH: usize = 4;
        let layout = Layout { batch: 2 * DEPTH, height: 3, width: 5, ..LAYOUT };
        let (area, channels) = (layout.height * layout.width, layout.channels);
        let tripled = Layout { channels: 3 * channels, ..layout };
        let input = HostMap::of_whole_numbers(layout, 1);
        let gradient = HostMap::of_whole_numbers(tripled, 2);
        let moved = |pixel: usize, by: isize| {
            let plane = (pixel / area % DEPTH).checked_add_signed(by).filter(|&plane| plane < DEPTH)?;
            Some((pixel / area / DEPTH * DEPTH + plane) * area + pixel % area)
        };

        let expected = HostMap::from_fn(tripled, |pixel, column| {
            moved(pixel, (column / channels) as isize - 1).map_or(0.0, |source| input.at(source)[column % channels])
        });
        self.expect_map("a plane's neighbours", &self.gpu.neighbours(&self.upload(&input), DEPTH), &expected)?;

        let expected = HostMap::from_fn(layout, |pixel, channel| {
            (0..3).filter_map(|tap| Some(gradient.at(moved(pixel, 1 - tap as isize)?)[tap * channels + channel])).sum()
        });
        let found = self.gpu.neighbours_backward(&self.upload(&gradient), DEPTH);
        self.expect_map("the gradient of a plane's neighbours", &found, &expected)?;

        let expected = HostMap::from_fn(layout, |pixel, channel| {
            let first = pixel / area / 2 * 2 * area + pixel % area;
            0.5 * (input.at(first)[channel] + input.at(first + area)[channel])
        });
        self.expect_map("the mean of two planes", &self.gpu.mix_planes(&self.upload(&input), 2, 2, 0.5), &expected)
    }

    pub(super) fn add_relu(&mut self) -> Result {
        let [first, second, gradient] = [1, 2, 3].map(|seed| HostMap::of_whole_numbers(LAYOUT, seed));
        let output = first.zip(&second, |a, b| (a + b).max(0.0));
        let found = self.gpu.add_relu(&self.upload(&first), &self.upload(&second));
        self.expect_map("a residual sum", &found, &output)?;

        let found = self.gpu.relu_backward(&self.upload(&output), &self.upload(&gradient));
        let expected = gradient.zip(&output, |slope, value| if value > 0.0 { slope } else { 0.0 });
        self.expect_map("the gradient of a residual sum", &found, &expected)
    }

    pub(super) fn max_pool(&mut self) -> Result {
        let [raw, of_skip] = [1, 2].map(|seed| HostMap::of_whole_numbers(LAYOUT, seed));
        let input = HostFeatures { raw, is_raw: true };
        let halved = Layout { height: LAYOUT.height / 2, width: LAYOUT.width / 2, ..LAYOUT };
        let gradient = HostMap::of_whole_numbers(halved, 3);
        let [output, of_input] = pooled(&input.activated(), Window { side: 2, stride: 2, padding: 0 }, &gradient);
        let expected = of_input.zip(&of_skip, |a, b| a + b);

        let features = self.upload_features(&input);
        self.expect_map("max-pooling", &self.gpu.max_pool(&features), &output)?;
        let [output, gradient, of_skip] = [&output, &gradient, &of_skip].map(|map| self.upload(map));
        let (found, sums) = self.gpu.max_pool_backward(&features, &output, &gradient, Some(&of_skip));
        self.expect_map("the gradient of max-pooling", &found, &expected)?;
        self.expect_sums("the norm's sums in max-pooling", sums, &input.norm_sums(&expected))
    }

    pub(super) fn overlapping_pool(&mut self) -> Result {
        let input = HostMap::of_whole_numbers(Layout { height: 9, ..LAYOUT }, 1);
        let gradient = HostMap::of_whole_numbers(Layout { height: 5, width: LAYOUT.width / 2, ..LAYOUT }, 2);
        let [output, of_input] = pooled(&input, Window { side: 3, stride: 2, padding: 1 }, &gradient);

        let [found, winners] = self.gpu.overlapping_pool(&self.upload(&input));
        self.expect_map("3×3 max-pooling", &found, &output)?;
        let found = self.gpu.overlapping_pool_backward(input.layout, &winners, &self.upload(&gradient));
        self.expect_map("the gradient of 3×3 max-pooling", &found, &of_input)
    }
}
