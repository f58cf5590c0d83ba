//! A 7×7 convolution of each channel alone, which keeps the size. A task copies some channels of one image into a padded plane.

use crate::parallel::{SharedOutput, sum_rows};
use crate::simd::{Vector, dispatch, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Isa};
use rayon::prelude::*;

const SIDE: usize = 7;
const TAPS: usize = SIDE * SIDE;
/// The channels of a task: a cache line's worth.
const GROUP: usize = 16;
/// The pixels of a row that are summed in registers at once.
const RUN: usize = 8;

/// A group's taps, and then its bias.
type Filters = [f32; (TAPS + 1) * GROUP];

#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    pub isa: Isa,
    pub shape: [usize; 4],
    /// `[channels, 7, 7]`
    pub weights: &'a [f32],
}

/// Some channels of one image.
#[derive(Clone, Copy)]
struct Task {
    image: usize,
    first_channel: usize,
    channels: usize,
}

#[inline(always)]
fn copy_group(from: &[f32], to: &mut [f32], channels: usize) {
    // A constant length needs no call.
    if channels == GROUP {
        to[..GROUP].copy_from_slice(&from[..GROUP]);
    } else {
        to[..channels].copy_from_slice(&from[..channels]);
    }
}

impl Depthwise<'_> {
    pub fn forward(self, input: &[f32], bias: &[f32]) -> Buffer {
        let mut output = Buffer::dirty(input.len());
        let shared = SharedOutput::new(&mut output);
        (0..self.shape[0] * self.groups()).into_par_iter().for_each_init(
            || self.plane(),
            |plane, nth| {
                let task = self.task(nth);
                let mut filters = self.filters(task, |tap| tap);
                copy_group(&bias[task.first_channel..], &mut filters[TAPS * GROUP..], task.channels);
                self.load(input, task, plane);
                dispatch!(self.isa, simd => self.convolve(simd, plane, &filters, task, shared));
            },
        );
        output
    }

    /// The input's gradient, then those of the weights and of the bias.
    pub fn backward(self, input: &[f32], gradient: &[f32]) -> (Buffer, [Vec<f32>; 2]) {
        let mut of_input = Buffer::dirty(input.len());
        let shared = SharedOutput::new(&mut of_input);
        let tasks = (0..self.shape[0] * self.groups()).into_par_iter().map_init(
            || [self.plane(), self.plane()],
            |[values, slopes], nth| {
                let task = self.task(nth);
                self.load(input, task, values);
                self.load(gradient, task, slopes);
                let mirrored = self.filters(task, |tap| TAPS - 1 - tap);
                dispatch!(self.isa, simd => {
                    self.convolve(simd, slopes, &mirrored, task, shared);
                    self.correlate(simd, values, slopes)
                })
            },
        );
        let of_filters: Vec<Filters> = tasks.collect();
        let sums = sum_rows(of_filters.as_flattened(), self.groups() * (TAPS + 1) * GROUP);
        let sum =
            |channel: usize, tap: usize| sums[(channel / GROUP * (TAPS + 1) + tap) * GROUP + channel % GROUP] as f32;
        let of_weights = (0..self.weights.len()).map(|at| sum(at / TAPS, at % TAPS)).collect();
        let of_bias = (0..self.shape[3]).map(|channel| sum(channel, TAPS)).collect();
        (of_input, [of_weights, of_bias])
    }

    fn groups(self) -> usize {
        self.shape[3].div_ceil(GROUP)
    }

    fn task(self, nth: usize) -> Task {
        let first_channel = nth % self.groups() * GROUP;
        Task { image: nth / self.groups(), first_channel, channels: GROUP.min(self.shape[3] - first_channel) }
    }

    /// Where a task's part of a pixel starts.
    #[inline(always)]
    fn at(self, task: Task, y: usize, x: usize) -> usize {
        let [_, height, width, channels] = self.shape;
        ((task.image * height + y) * width + x) * channels + task.first_channel
    }

    /// The pixels of a plane's row.
    #[inline(always)]
    fn pitch(self) -> usize {
        self.shape[2].next_multiple_of(RUN) + SIDE - 1
    }

    /// Its border stays zero.
    fn plane(self) -> Buffer {
        Buffer::zeroed((self.shape[1] + SIDE - 1) * self.pitch() * GROUP)
    }

    fn filters(self, task: Task, order: impl Fn(usize) -> usize) -> Filters {
        let mut filters = [0.0; (TAPS + 1) * GROUP];
        for (lane, weights) in self.weights.chunks_exact(TAPS).skip(task.first_channel).take(GROUP).enumerate() {
            (0..TAPS).for_each(|tap| filters[tap * GROUP + lane] = weights[order(tap)]);
        }
        filters
    }

    fn load(self, values: &[f32], task: Task, plane: &mut [f32]) {
        for y in 0..self.shape[1] {
            let row = &mut plane[((y + SIDE / 2) * self.pitch() + SIDE / 2) * GROUP..];
            for x in 0..self.shape[2] {
                copy_group(&values[self.at(task, y, x)..], &mut row[x * GROUP..], task.channels);
            }
        }
    }

    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    fn convolve<S: Unit>(self, simd: S, plane: &[f32], filters: &Filters, task: Task, output: SharedOutput) {
        let [_, height, width, _] = self.shape;
        vectorized!(simd, {
            let mut run = [0.0; RUN * GROUP];
            for y in 0..height {
                for first in (0..width).step_by(RUN) {
                    for lane in (0..GROUP).step_by(S::LANES) {
                        let mut sums = [Vector::load(simd, filters, TAPS * GROUP + lane); RUN];
                        for dy in 0..SIDE {
                            let start = ((y + dy) * self.pitch() + first) * GROUP + lane;
                            let row = &plane[start..][..(RUN + SIDE - 2) * GROUP + S::LANES];
                            let taps = &filters[dy * SIDE * GROUP + lane..][..(SIDE - 1) * GROUP + S::LANES];
                            for dx in 0..SIDE {
                                let weight = Vector::load(simd, taps, dx * GROUP);
                                for x in 0..RUN {
                                    sums[x] = Vector::load(simd, row, (x + dx) * GROUP).mul_add(weight, sums[x]);
                                }
                            }
                        }
                        for x in 0..RUN {
                            sums[x].store(&mut run, x * GROUP + lane);
                        }
                    }
                    for x in 0..RUN.min(width - first) {
                        let at = self.at(task, y, first + x);
                        // SAFETY: no other task has these channels of this image.
                        let own = unsafe { output.slice(at..at + task.channels) };
                        copy_group(&run[x * GROUP..], own, task.channels);
                    }
                }
            }
        });
    }

    /// The gradient of a task's filters.
    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    fn correlate<S: Unit>(self, simd: S, values: &[f32], slopes: &[f32]) -> Filters {
        let [_, height, width, _] = self.shape;
        vectorized!(simd, {
            let mut of_filters = [0.0; (TAPS + 1) * GROUP];
            for y in 0..height {
                for lane in (0..GROUP).step_by(S::LANES) {
                    let slopes = &slopes[((y + SIDE / 2) * self.pitch() + SIDE / 2) * GROUP + lane..];
                    for dy in 0..SIDE {
                        let row = &values[(y + dy) * self.pitch() * GROUP + lane..];
                        let mut sums = [Vector::zero(simd); SIDE];
                        for x in 0..width {
                            let slope = Vector::load(simd, slopes, x * GROUP);
                            let window = &row[x * GROUP..][..(SIDE - 1) * GROUP + S::LANES];
                            for dx in 0..SIDE {
                                sums[dx] = Vector::load(simd, window, dx * GROUP).mul_add(slope, sums[dx]);
                            }
                        }
                        for dx in 0..SIDE {
                            sums[dx].add_to(&mut of_filters, (dy * SIDE + dx) * GROUP + lane);
                        }
                    }
                    let mut total = Vector::zero(simd);
                    for x in 0..width {
                        total = total + Vector::load(simd, slopes, x * GROUP);
                    }
                    total.add_to(&mut of_filters, TAPS * GROUP + lane);
                }
            }
            of_filters
        })
    }
}
