//! Batch or group norm. The kernel that writes a map or its gradient gives partial sums, which are finished here. The norm
//! itself is applied by the map's readers.
//!
//! A cube takes one group of channels, and every so many runs of 64 pixels.

use crate::arguments::Extent;
use crate::buffers::{Buffer, Features, Gpu, Layout, Map, Quad, THREADS, cube, quad_at, read_if, store_quad};
use crate::launch::cubecl;
use crate::reduce::{Scratch, sum_in};
use cubecl::prelude::*;

const LANES: usize = THREADS / 4;

/// Two values for each channel: gamma and beta, or mean and variance.
pub type Pair = [Buffer; 2];

/// Parts of two sums for each channel, `[cubes, quads, 2]`: of a map and of its squares, or the gradients of gamma and beta.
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
    gamma: Buffer,
    /// As in [`Features`].
    table: Buffer,
}

#[cube]
pub(crate) fn own_quad() -> usize {
    4 * CUBE_POS_Y as usize + UNIT_POS as usize % 4
}

#[cube]
pub(crate) fn first_pixel() -> usize {
    LANES * CUBE_POS_X as usize + UNIT_POS as usize / 4
}

#[cube]
pub(crate) fn pixel_step() -> usize {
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
pub(crate) fn store_part(parts: &mut [Quad<f32>], of: &Extent, first: Quad<f32>, second: Quad<f32>) {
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
pub(crate) fn rectify<N: Size>(value: Vector<f32, N>) -> Vector<f32, N> {
    let zero = Vector::<f32, N>::new(0.0f32);
    select_many(value.less_than(&zero), zero, value)
}

/// `channels` counts vectors.
#[cube]
fn normed<N: Size>(raw: Vector<f32, N>, norm: &[Vector<f32, N>], channels: usize) -> Vector<f32, N> {
    fma(raw, norm[channels], norm[norm.len() / 4 + channels])
}

/// As [`read_if`], after the norm and ReLU if it `activates`.
#[cube]
pub(crate) fn read_features<E: Float, N: Size, Words: Size>(
    wanted: bool,
    values: &[Vector<E, N>],
    at: usize,
    norm: &[Vector<f32, N>],
    channels: usize,
    #[comptime] activates: bool,
) -> Vector<E, N> {
    let mut value = read_if::<E, N, Words>(wanted, values, at);
    if activates {
        let activated = rectify::<N>(normed::<N>(Vector::<f32, N>::cast_from(value), norm, channels));
        value = Vector::<E, N>::cast_from(activated * Vector::<f32, N>::new(f32::cast_from(wanted)));
    }
    value
}

/// With `of_batch`, `mean` and `variance` are written from `parts`; otherwise they are read.
#[cube(launch)]
fn finish_norm(
    parts: &[Quad<f32>],
    gamma: &[f32],
    beta: &[f32],
    mean: &mut [f32],
    variance: &mut [f32],
    norm: &mut [Quad<f32>],
    of: Extent,
    epsilon: f32,
    #[comptime] of_batch: bool,
) {
    let channel = 4 * own_quad();
    let mut centre = Quad::<f32>::new(0.0f32);
    let mut spread = Quad::<f32>::new(0.0f32);
    if of_batch {
        let count = of.pixels as f32;
        let (sum, squares) = totals(parts, &of);
        centre += sum / Quad::<f32>::new(count);
        spread += rectify::<Const<4>>(squares / Quad::<f32>::new(count) - centre * centre);
        if leads() {
            store_quad(mean, channel, centre);
            store_quad(variance, channel, spread * Quad::<f32>::new(count / (count - 1.0f32).max(1.0f32)));
        }
    } else {
        centre += quad_at(&*mean, channel);
        spread += quad_at(&*variance, channel);
    }
    if leads() {
        let inverse = Quad::<f32>::new(1.0f32) / (spread + Quad::<f32>::new(epsilon)).sqrt();
        let scale = quad_at(gamma, channel) * inverse;
        let quads = 4 * of.groups;
        norm[own_quad()] = scale;
        norm[quads + own_quad()] = quad_at(beta, channel) - centre * scale;
        norm[2 * quads + own_quad()] = centre;
        norm[3 * quads + own_quad()] = inverse;
    }
}

#[cube(launch)]
fn normalise<E: Float>(
    raw: &[Quad<E>],
    norm: &[Quad<f32>],
    output: &mut [Quad<E>],
    #[comptime] relu: bool,
    #[define(E)] _stored: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let quad = ABSOLUTE_POS % (norm.len() / 4);
        let mut value = normed::<Const<4>>(Quad::<f32>::cast_from(raw[ABSOLUTE_POS]), norm, quad);
        if relu {
            value = rectify::<Const<4>>(value);
        }
        output[ABSOLUTE_POS] = Quad::<E>::cast_from(value);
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

/// The standardised value, and the gradient before the ReLU.
#[cube]
pub(crate) fn standard_and_slope<E: Float>(
    raw: Quad<E>,
    gradient: Quad<E>,
    norm: &[Quad<f32>],
    quad: usize,
    #[comptime] relu: bool,
) -> (Quad<f32>, Quad<f32>) {
    let value = Quad::<f32>::cast_from(raw);
    let quads = norm.len() / 4;
    let standard = (value - norm[2 * quads + quad]) * norm[3 * quads + quad];
    (standard, passed(normed::<Const<4>>(value, norm, quad), Quad::<f32>::cast_from(gradient), relu))
}

#[cube(launch)]
fn gradient_sums<E: Float>(
    raw: &[Quad<E>],
    gradient: &[Quad<E>],
    norm: &[Quad<f32>],
    parts: &mut [Quad<f32>],
    of: Extent,
    #[comptime] relu: bool,
    #[define(E)] _stored: ElemType,
) {
    let mut of_gamma = Quad::<f32>::new(0.0f32);
    let mut of_beta = Quad::<f32>::new(0.0f32);
    for pixel in range_stepped(first_pixel(), of.pixels, pixel_step()) {
        let at = pixel * of.groups * 4 + own_quad();
        let (standard, slope) = standard_and_slope::<E>(raw[at], gradient[at], norm, own_quad(), relu);
        of_gamma += slope * standard;
        of_beta += slope;
    }
    store_part(parts, &of, of_gamma, of_beta);
}

#[cube(launch)]
fn raw_gradient<E: Float>(
    raw: &[Quad<E>],
    gradient: &[Quad<E>],
    norm: &[Quad<f32>],
    gamma: &[f32],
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
    let inverse = norm[3 * (norm.len() / 4) + own_quad()];
    let scale = quad_at(gamma, 4 * own_quad());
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
        let (standard, slope) = standard_and_slope::<E>(raw[at], gradient[at], norm, own_quad(), relu);
        of_raw[at] =
            Quad::<E>::cast_from((slope * scale - (through_mean + standard * through_variance) * share) * inverse);
    }
}

pub(crate) fn cubes_along(layout: Layout) -> usize {
    layout.pixels().div_ceil(4 * LANES).min(320_usize.div_ceil(layout.groups()))
}

pub(crate) fn grid(layout: Layout) -> CubeCount {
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
        [gamma, beta]: Pair,
        [mean, variance]: &Pair,
        form: NormForm,
    ) -> (Features, Normed) {
        let layout = raw.layout;
        let of_batch = moments.is_some();
        let parts = match moments {
            Some(Moments(parts)) if form.group > 1 => self.pooled(&parts, None, layout, form.group),
            Some(Moments(parts)) => parts,
            None => self.unused(),
        };
        let table = self.floats(4 * layout.shape()[3]);
        let cubes = CubeCount::Static(1, layout.groups() as u32, 1);
        let [a, b, c, d, e, f] = [&parts, &gamma, &beta, mean, variance, &table].map(Buffer::arg);
        finish_norm::launch(&self.client, cubes, cube(), a, b, c, d, e, f, layout.arg(), form.epsilon, of_batch);
        let output = match form.relu {
            true => Features { raw: raw.clone(), norm: Some(table.clone()) },
            false => self.normalise(&raw, &table, false).into(),
        };
        (output, Normed { raw, form, gamma, table })
    }

    fn normalise(&self, raw: &Map, table: &Buffer, relu: bool) -> Map {
        let output = self.map(raw.layout);
        let [a, b, c] = [&raw.values, table, &output.values].map(Buffer::arg);
        normalise::launch(&self.client, self.cubes_for(raw.layout.quads()), cube(), a, b, c, relu, self.stored());
        output
    }

    /// For a reader that can't apply the norm itself.
    pub fn activated(&self, features: &Features) -> Map {
        match &features.norm {
            Some(table) => self.normalise(&features.raw, table, true),
            None => features.raw.clone(),
        }
    }

    /// Writes the gradients of gamma and beta, and returns that of the raw map. `sums` are those that came with `gradient`.
    pub fn norm_backward(&self, normed: &Normed, gradient: &Map, sums: Option<Moments>, of_affine: &Pair) -> Map {
        let Normed { raw, form, gamma, table } = normed;
        let layout = raw.layout;
        let inputs = || [&raw.values, &gradient.values, table].map(Buffer::arg);
        let Moments(parts) = sums.unwrap_or_else(|| {
            let parts = self.pairs(layout, cubes_along(layout));
            let [a, b, c] = inputs();
            let of = layout.arg();
            gradient_sums::launch(
                &self.client,
                grid(layout),
                cube(),
                a,
                b,
                c,
                parts.arg(),
                of,
                form.relu,
                self.stored(),
            );
            Moments(parts)
        });
        let grouped = form.group > 1;
        let pooled = if grouped { self.pooled(&parts, Some(gamma), layout, form.group) } else { table.clone() };
        let of_raw = self.map(layout);
        let [a, b, c] = inputs();
        let [d, e, f, g, h, i] =
            [gamma, &parts, &pooled, &of_affine[0], &of_affine[1], &of_raw.values].map(Buffer::arg);
        let (cubes, of, stored) = (grid(layout), layout.arg(), self.stored());
        raw_gradient::launch(&self.client, cubes, cube(), a, b, c, d, e, f, g, h, i, of, form.relu, grouped, stored);
        of_raw
    }
}
