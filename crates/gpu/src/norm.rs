//! Batch or group norm, with or without ReLU: partial sums, then a pass that finishes them and uses them. Going forward,
//! the convolution gives the partial sums.
//!
//! A cube takes one group of channels, and every so many runs of 64 pixels.

use crate::arguments::Extent;
use crate::buffers::{Buffer, Gpu, Layout, Map, Quad, THREADS, cube, quad_at, store_quad};
use crate::launch::cubecl;
use crate::reduce::{Scratch, sum_in};
use cubecl::prelude::*;

const LANES: usize = THREADS / 4;

/// Two values for each channel: gamma and beta, or mean and variance.
pub type Pair = [Buffer; 2];

/// Parts of each channel's sum, and of its sum of squares: `[cubes, quads, 2]`.
pub struct Moments(pub(crate) Buffer);

#[derive(Clone, Copy)]
pub struct NormForm {
    /// The neighbouring channels that share their statistics. Of a single image, more than 1 is group norm.
    pub group: usize,
    pub relu: bool,
    pub epsilon: f32,
}

/// What the backward pass needs of a norm that used the batch's statistics.
pub struct Normed {
    raw: Map,
    form: NormForm,
    affine: Pair,
    /// `[quads, 2]`: the mean, and the inverse of the deviation.
    saved: Buffer,
}

#[cube]
fn own_quad() -> usize {
    4 * CUBE_POS_Y as usize + UNIT_POS as usize % 4
}

#[cube]
fn first_pixel() -> usize {
    LANES * CUBE_POS_X as usize + UNIT_POS as usize / 4
}

#[cube]
fn pixel_step() -> usize {
    LANES * CUBE_COUNT_X as usize
}

/// Whether this thread writes its quad's results.
#[cube]
fn leads() -> bool {
    CUBE_POS_X == 0 && UNIT_POS < 4
}

/// Over the threads that have this one's quad.
#[cube]
fn quad_sums(first: Quad<f32>, second: Quad<f32>) -> (Quad<f32>, Quad<f32>) {
    let mut shared = Scratch::new_slice(THREADS);
    let first = sum_in(&mut shared, first, THREADS, 4usize);
    (first, sum_in(&mut shared, second, THREADS, 4usize))
}

/// `parts` is `[cubes, quads, 2]`.
#[cube]
fn store_part(parts: &mut [Quad<f32>], of: &Extent, first: Quad<f32>, second: Quad<f32>) {
    let (first, second) = quad_sums(first, second);
    if UNIT_POS < 4 {
        let at = 2 * (CUBE_POS_X as usize * of.groups * 4 + own_quad());
        parts[at] = first;
        parts[at + 1] = second;
    }
}

#[cube]
fn totals(parts: &[Quad<f32>], of: &Extent) -> (Quad<f32>, Quad<f32>) {
    let mut first = Quad::<f32>::new(0.0f32);
    let mut second = Quad::<f32>::new(0.0f32);
    for part in range_stepped(UNIT_POS as usize / 4, parts.len() / (8 * of.groups), LANES) {
        let at = 2 * (part * of.groups * 4 + own_quad());
        first += parts[at];
        second += parts[at + 1];
    }
    quad_sums(first, second)
}

#[cube(launch)]
fn partial_sums<E: Float>(map: &[Quad<E>], parts: &mut [Quad<f32>], of: Extent, #[define(E)] _stored: ElemType) {
    let mut sum = Quad::<f32>::new(0.0f32);
    for pixel in range_stepped(first_pixel(), of.pixels, pixel_step()) {
        sum += Quad::<f32>::cast_from(map[pixel * of.groups * 4 + own_quad()]);
    }
    store_part(parts, &of, sum, sum);
}

#[cube(launch)]
fn finish_sums(parts: &[Quad<f32>], sums: &mut [f32], of: Extent) {
    let (sum, _same) = totals(parts, &of);
    if leads() {
        store_quad(sums, 4 * own_quad(), sum);
    }
}

#[cube(launch)]
fn finish_pairs(parts: &[Quad<f32>], pairs: &mut [Quad<f32>], of: Extent) {
    let (first, second) = totals(parts, &of);
    if leads() {
        pairs[2 * own_quad()] = first;
        pairs[2 * own_quad() + 1] = second;
    }
}

/// Gives each value of `[quads, 2, 4]` the mean of its group's, each times its channel's weight if there are weights.
#[cube(launch)]
fn pool_pairs(
    pairs: &[f32],
    weights: &[f32],
    pooled: &mut [f32],
    channels: usize,
    group: usize,
    #[comptime] weighted: bool,
) {
    if ABSOLUTE_POS < pooled.len() {
        let first = (ABSOLUTE_POS / 8 * 4 + ABSOLUTE_POS % 4) / group * group;
        let mut total = 0.0f32;
        for channel in first..(first + group).min(channels) {
            let mut value = pairs[channel / 4 * 8 + ABSOLUTE_POS / 4 % 2 * 4 + channel % 4];
            if weighted {
                value *= weights[channel];
            }
            total += value;
        }
        pooled[ABSOLUTE_POS] = total / group as f32;
    }
}

/// Unlike `max`, it keeps a NaN.
#[cube]
pub(crate) fn rectify(value: Quad<f32>) -> Quad<f32> {
    let zero = Quad::<f32>::new(0.0f32);
    select_many(value.less_than(&zero), zero, value)
}

/// With `of_batch`, `mean` and `variance` are written from `parts`; otherwise they are read.
#[cube(launch)]
fn normalise<E: Float>(
    raw: &[Quad<E>],
    parts: &[Quad<f32>],
    gamma: &[f32],
    beta: &[f32],
    mean: &mut [f32],
    variance: &mut [f32],
    saved: &mut [Quad<f32>],
    output: &mut [Quad<E>],
    of: Extent,
    epsilon: f32,
    #[comptime] of_batch: bool,
    #[comptime] relu: bool,
    #[define(E)] _stored: ElemType,
) {
    let channel = 4 * own_quad();
    let mut centre = Quad::<f32>::new(0.0f32);
    let mut spread = Quad::<f32>::new(0.0f32);
    if of_batch {
        let count = of.pixels as f32;
        let (sum, squares) = totals(parts, &of);
        centre += sum / Quad::<f32>::new(count);
        spread += rectify(squares / Quad::<f32>::new(count) - centre * centre);
        if leads() {
            store_quad(mean, channel, centre);
            store_quad(variance, channel, spread * Quad::<f32>::new(count / (count - 1.0f32).max(1.0f32)));
        }
    } else {
        centre += quad_at(&*mean, channel);
        spread += quad_at(&*variance, channel);
    }
    let inverse = Quad::<f32>::new(1.0f32) / (spread + Quad::<f32>::new(epsilon)).sqrt();
    if leads() {
        saved[2 * own_quad()] = centre;
        saved[2 * own_quad() + 1] = inverse;
    }
    let scale = quad_at(gamma, channel);
    let shift = quad_at(beta, channel);
    for pixel in range_stepped(first_pixel(), of.pixels, pixel_step()) {
        let at = pixel * of.groups * 4 + own_quad();
        let mut normed = (Quad::<f32>::cast_from(raw[at]) - centre) * inverse * scale + shift;
        if relu {
            normed = rectify(normed);
        }
        output[at] = Quad::<E>::cast_from(normed);
    }
}

/// The gradient where the ReLU, if there is one, let the value through.
#[cube]
pub(crate) fn passed(normed: Quad<f32>, gradient: Quad<f32>, #[comptime] relu: bool) -> Quad<f32> {
    let zero = Quad::<f32>::new(0.0f32);
    let mut slope = gradient;
    if relu {
        slope = select_many(zero.less_than(&normed), gradient, zero);
    }
    slope
}

#[cube(launch)]
fn gradient_sums<E: Float>(
    raw: &[Quad<E>],
    gradient: &[Quad<E>],
    gamma: &[f32],
    beta: &[f32],
    saved: &[Quad<f32>],
    parts: &mut [Quad<f32>],
    of: Extent,
    #[comptime] relu: bool,
    #[define(E)] _stored: ElemType,
) {
    let centre = saved[2 * own_quad()];
    let inverse = saved[2 * own_quad() + 1];
    let scale = quad_at(gamma, 4 * own_quad());
    let shift = quad_at(beta, 4 * own_quad());
    let mut of_gamma = Quad::<f32>::new(0.0f32);
    let mut of_beta = Quad::<f32>::new(0.0f32);
    for pixel in range_stepped(first_pixel(), of.pixels, pixel_step()) {
        let at = pixel * of.groups * 4 + own_quad();
        let standard = (Quad::<f32>::cast_from(raw[at]) - centre) * inverse;
        let slope = passed(standard * scale + shift, Quad::<f32>::cast_from(gradient[at]), relu);
        of_gamma += slope * standard;
        of_beta += slope;
    }
    store_part(parts, &of, of_gamma, of_beta);
}

#[cube(launch)]
fn raw_gradient<E: Float>(
    raw: &[Quad<E>],
    gradient: &[Quad<E>],
    gamma: &[f32],
    beta: &[f32],
    saved: &[Quad<f32>],
    parts: &[Quad<f32>],
    pooled: &[Quad<f32>],
    of_gamma: &mut [f32],
    of_beta: &mut [f32],
    of_raw: &mut [Quad<E>],
    of: Extent,
    #[comptime] relu: bool,
    #[comptime] grouped: bool,
    #[define(E)] _stored: ElemType,
) {
    let centre = saved[2 * own_quad()];
    let inverse = saved[2 * own_quad() + 1];
    let scale = quad_at(gamma, 4 * own_quad());
    let shift = quad_at(beta, 4 * own_quad());
    let (through_gamma, through_beta) = totals(parts, &of);
    if leads() {
        store_quad(of_gamma, 4 * own_quad(), through_gamma);
        store_quad(of_beta, 4 * own_quad(), through_beta);
    }
    let mut through_variance = through_gamma * scale;
    let mut through_mean = through_beta * scale;
    if grouped {
        through_variance = pooled[2 * own_quad()];
        through_mean = pooled[2 * own_quad() + 1];
    }
    let share = Quad::<f32>::new(1.0f32 / of.pixels as f32);
    for pixel in range_stepped(first_pixel(), of.pixels, pixel_step()) {
        let at = pixel * of.groups * 4 + own_quad();
        let standard = (Quad::<f32>::cast_from(raw[at]) - centre) * inverse;
        let slope = passed(standard * scale + shift, Quad::<f32>::cast_from(gradient[at]), relu);
        of_raw[at] =
            Quad::<E>::cast_from((slope * scale - (through_mean + standard * through_variance) * share) * inverse);
    }
}

fn cubes_along(layout: Layout) -> usize {
    layout.pixels().div_ceil(4 * LANES).min(320_usize.div_ceil(layout.groups()))
}

fn grid(layout: Layout) -> CubeCount {
    CubeCount::Static(cubes_along(layout) as u32, layout.groups() as u32, 1)
}

impl Gpu {
    /// Room for `cubes` pairs of values for each channel.
    pub(crate) fn pairs(&self, layout: Layout, cubes: usize) -> Buffer {
        self.floats(cubes * 2 * layout.shape()[3])
    }

    /// Writes each channel's sum.
    pub fn channel_sums(&self, Map { values, layout }: &Map, sums: &Buffer) {
        let parts = self.pairs(*layout, cubes_along(*layout));
        partial_sums::launch(
            &self.client,
            grid(*layout),
            cube(),
            values.arg(),
            parts.arg(),
            layout.arg(),
            self.stored(),
        );
        let grid = CubeCount::Static(1, layout.groups() as u32, 1);
        finish_sums::launch(&self.client, grid, cube(), parts.arg(), sums.arg(), layout.arg());
    }

    /// One part in place of many, in which each channel has the mean of its group.
    fn pooled(&self, parts: &Buffer, weights: Option<&Buffer>, layout: Layout, group: usize) -> Buffer {
        let ([pairs, pooled], grid) =
            ([(); 2].map(|()| self.pairs(layout, 1)), CubeCount::Static(1, layout.groups() as u32, 1));
        finish_pairs::launch(&self.client, grid, cube(), parts.arg(), pairs.arg(), layout.arg());
        let ([a, b, c], cubes) =
            ([&pairs, weights.unwrap_or(parts), &pooled].map(Buffer::arg), self.cubes_for(pooled.len()));
        pool_pairs::launch(&self.client, cubes, cube(), a, b, c, layout.channels, group, weights.is_some());
        pooled
    }

    /// Given the raw map's `moments`, it writes their mean and unbiased variance to `statistics`; otherwise it uses those.
    pub fn norm(
        &self,
        raw: Map,
        moments: Option<Moments>,
        affine: Pair,
        statistics: &Pair,
        form: NormForm,
    ) -> (Map, Normed) {
        let (layout, of_batch) = (raw.layout, moments.is_some());
        let parts = moments.map_or_else(
            || self.pairs(layout, 1),
            |Moments(parts)| if form.group > 1 { self.pooled(&parts, None, layout, form.group) } else { parts },
        );
        let (saved, output) = (self.pairs(layout, 1), self.map(layout));
        normalise::launch(
            &self.client,
            grid(layout),
            cube(),
            raw.values.arg(),
            parts.arg(),
            affine[0].arg(),
            affine[1].arg(),
            statistics[0].arg(),
            statistics[1].arg(),
            saved.arg(),
            output.values.arg(),
            layout.arg(),
            form.epsilon,
            of_batch,
            form.relu,
            self.stored(),
        );
        (output, Normed { raw, form, affine, saved })
    }

    /// Writes the gradients of gamma and beta, and returns that of the raw map.
    pub fn norm_backward(&self, Normed { raw, form, affine, saved }: &Normed, gradient: &Map, of_affine: &Pair) -> Map {
        let (layout, client) = (raw.layout, &self.client);
        let (parts, of_raw) = (self.pairs(layout, cubes_along(layout)), self.map(layout));
        let inputs = || [&raw.values, &gradient.values, &affine[0], &affine[1], saved, &parts].map(Buffer::arg);
        let [a, b, c, d, e, f] = inputs();
        gradient_sums::launch(client, grid(layout), cube(), a, b, c, d, e, f, layout.arg(), form.relu, self.stored());
        let grouped = form.group > 1;
        let pooled = if grouped { self.pooled(&parts, Some(&affine[0]), layout, form.group) } else { saved.clone() };
        let ([a, b, c, d, e, f], [g, h, i, j]) =
            (inputs(), [&pooled, &of_affine[0], &of_affine[1], &of_raw.values].map(Buffer::arg));
        let (cubes, of, stored) = (grid(layout), layout.arg(), self.stored());
        raw_gradient::launch(client, cubes, cube(), a, b, c, d, e, f, g, h, i, j, of, form.relu, grouped, stored);
        of_raw
    }
}
