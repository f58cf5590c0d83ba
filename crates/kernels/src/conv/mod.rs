//! The 3×3 convolution (stride 1, zero padding, no bias) and both of its gradients.
//!
//! All three use Winograd's F(4×4, 3×3), which needs a quarter of the direct form's multiplications. A task takes a
//! block of tiles through the input transform, 36 matrix products and the output transform while it is in the cache.
//! Several inputs are read as if joined along their channels. Weights are `[outputs, inputs, 3, 3]`.
//!
//! A 3×3×3 convolution is the same over three neighbouring planes, so each input stands three times among the weights' inputs.

mod filters;
mod tiles;
mod winograd;

use crate::features::Source;
use crate::gemm::{Left, Panels, Product, panel_width};
use crate::norm::{RawGradient, Statistics};
use crate::parallel::{SharedOutput, part_size, pieces, sum_parts, sum_rows};
use crate::planes::Shifted;
use crate::simd::dispatch;
use crate::unit::Unit;
use crate::{Buffer, Features, Layout};
use filters::{Filters, TAPS};
use rayon::prelude::*;
use std::ops::Range;
use tiles::{Inner, Transformed};
use winograd::POINTS;

/// How far a convolution reaches across the batch.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    Plane,
    /// The batch is volumes of so many planes.
    Neighbours(usize),
}

impl Reach {
    /// Each map once for each of the planes that a filter covers. A `sign` of -1 takes those in reverse.
    fn sources<T: Source>(self, maps: &[T], sign: isize) -> Vec<Shifted<T>> {
        let (shifts, depth) = match self {
            Self::Plane => (0..=0, 1),
            Self::Neighbours(depth) => (-1..=1, depth),
        };
        maps.iter().flat_map(|&map| shifts.clone().map(move |by| Shifted::new(map, sign * by, depth))).collect()
    }
}

/// The raw output, and its statistics over the batch.
pub fn forward(inputs: &[Features], reach: Reach, weights: &[f32], channels: usize) -> (Buffer, Statistics) {
    let layout = Layout { channels, ..inputs[0].layout() };
    let sources = reach.sources(inputs, 1);
    let joined = Joined::of(&sources);
    let output = Joined(vec![layout]);
    assert_eq!(weights.len(), channels * joined.channels() * TAPS);
    let rows = &joined.offsets(TAPS)[..joined.used_columns()];
    let columns = output.offsets(joined.channels() * TAPS);
    let (mut outputs, moments) = dispatch!(layout.isa, simd => {
    convolve(simd, &sources, &Filters::new(simd, weights, rows, &columns, false), &output, true)
    });
    (outputs.remove(0), Statistics::from_moments(&sum_rows(&moments, 2 * layout.stride()), layout))
}

/// The gradient of each input: the output's gradient, convolved with the filters turned half round.
///
/// # Panics
/// If it reaches the neighbours, and the inputs differ in their channels.
pub fn input_gradients(inputs: &[Features], reach: Reach, weights: &[f32], gradient: RawGradient) -> Vec<Buffer> {
    let layout = gradient.layout();
    let sources = reach.sources(&[gradient], -1);
    let joined = Joined(inputs.iter().map(Source::layout).collect());
    let planes = sources.len();
    let each = inputs[0].layout().channels * TAPS;
    assert!(planes == 1 || joined.0.iter().all(|own| own.channels * TAPS == each));

    let of_outputs = Joined(vec![layout]).offsets(planes * joined.channels() * TAPS);
    let rows = (0..planes).flat_map(|plane| of_outputs.iter().map(move |output| Some((*output)? + plane * each)));
    let rows = Vec::from_iter(rows.take(Joined::of(&sources).used_columns()));
    let spread = |offset: usize| offset / each * planes * each + offset % each;
    let columns = Vec::from_iter(joined.offsets(TAPS).into_iter().map(|offset| offset.map(spread)));
    dispatch!(layout.isa, simd => {
    convolve(simd, &sources, &Filters::new(simd, weights, &rows, &columns, true), &joined, false).0
    })
}

pub fn weight_gradient(inputs: &[Features], reach: Reach, gradient: RawGradient) -> Vec<f32> {
    let layout = gradient.layout();
    let sources = reach.sources(inputs, 1);
    let joined = Joined::of(&sources);
    let taps = dispatch!(layout.isa, simd => correlate(simd, &sources, &joined, gradient));

    const OUTPUTS_A_TASK: usize = 16;
    let filter_len = joined.channels() * TAPS;
    let stride = layout.stride();
    let offsets = joined.offsets(TAPS);
    let mut weights = vec![0.0; layout.channels * filter_len];
    weights.par_chunks_mut(OUTPUTS_A_TASK * filter_len).enumerate().for_each(|(task, weights)| {
        for (offset, taps) in offsets.iter().zip(taps.chunks_exact(TAPS * stride)) {
            let Some(offset) = offset else { continue };
            for (output, filters) in (task * OUTPUTS_A_TASK..).zip(weights.chunks_exact_mut(filter_len)) {
                for (tap, weight) in filters[*offset..][..TAPS].iter_mut().enumerate() {
                    *weight = taps[tap * stride + output];
                }
            }
        }
    });
    weights
}

/// Feature maps of one size, side by side as the columns of a matrix, each with its padding.
struct Joined(Vec<Layout>);

/// The part of one map that falls in a range of columns.
struct Share {
    map: usize,
    channels: Range<usize>,
    /// Counted from the start of the range.
    column: usize,
}

impl Joined {
    fn of(sources: &[Shifted<impl Source>]) -> Self {
        let size = |layout: Layout| (layout.batch, layout.height, layout.width, layout.isa.name());
        assert!(sources.iter().all(|source| size(source.layout()) == size(sources[0].layout())));
        Self(sources.iter().map(Shifted::layout).collect())
    }

    fn channels(&self) -> usize {
        self.0.iter().map(|layout| layout.channels).sum()
    }

    fn columns(&self) -> usize {
        self.0.iter().map(Layout::stride).sum()
    }

    /// Without the last map's padding.
    fn used_columns(&self) -> usize {
        self.columns() - self.0.last().map_or(0, |layout| layout.stride() - layout.channels)
    }

    /// For each column, its channel's number times `step`, or `None` for padding.
    fn offsets(&self, step: usize) -> Vec<Option<usize>> {
        let mut offsets = (0..).step_by(step);
        let used = self.0.iter().flat_map(|layout| (0..layout.stride()).map(|column| column < layout.channels));
        used.map(|used| if used { offsets.next() } else { None }).collect()
    }

    fn shares(&self, columns: Range<usize>) -> impl Iterator<Item = Share> {
        let mut end = 0;
        self.0.iter().enumerate().filter_map(move |(map, layout)| {
            let start = end;
            end += layout.stride();
            let first = columns.start.max(start);
            let last = columns.end.min(end);
            (first < last).then(|| Share { map, channels: first - start..last - start, column: first - columns.start })
        })
    }
}

/// Narrow layers take small blocks, which stay in the cache. Wide ones take large blocks, to read their filters less
/// often. Blocks are even in size, and whole multiples of the matrix product's rows.
fn block_size(tiles: usize, channels: usize) -> usize {
    let most = if channels <= 96 { 24 } else { 48 };
    tiles.div_ceil(tiles.div_ceil(most)).next_multiple_of(if tiles > 8 * most { 6 } else { 2 })
}

/// Tiles and columns.
type Task = (Range<usize>, Range<usize>);

/// Pairs each part of the tiles with groups of columns: one group, or as many as it takes to keep all threads busy.
/// A column's arithmetic is the same in any group.
fn tasks(tiles: usize, part: usize, columns: usize, unit: usize) -> (Vec<Task>, usize) {
    let parts = tiles.div_ceil(part);
    let threads = rayon::current_num_threads();
    let groups = if parts.is_multiple_of(threads) { 1 } else { (2 * threads).div_ceil(parts).min(threads) };
    let group = columns.div_ceil(groups).next_multiple_of(unit).min(columns);
    let tasks = pieces(tiles, part).flat_map(|tiles| pieces(columns, group).map(move |group| (tiles.clone(), group)));
    (tasks.collect(), group)
}

/// Returns the outputs and, if asked, each block's sums and sums of squares: `[blocks, 2, columns]`.
fn convolve<S: Unit>(
    simd: S,
    sources: &[Shifted<impl Source>],
    filters: &Filters,
    outputs: &Joined,
    with_moments: bool,
) -> (Vec<Buffer>, Vec<f32>) {
    let inputs = Joined::of(sources);
    let tiles = tiles::count(outputs.0[0]);
    let width = outputs.columns();
    let block = block_size(tiles, inputs.columns() + width);
    let (tasks, group) = tasks(tiles, block, width, panel_width::<S>());
    let mut buffers: Vec<_> = outputs.0.iter().map(|layout| Buffer::dirty(layout.stored_len())).collect();
    let shared: Vec<_> = buffers.iter_mut().map(|buffer| SharedOutput::new(buffer)).collect();
    let mut moments = vec![0.0; if with_moments { tiles.div_ceil(block) * 2 * width } else { 0 }];
    let shared_moments = SharedOutput::new(&mut moments);

    let scratch = || {
        (
            Transformed::new::<S>(block, inputs.columns(), Inner::Channels),
            Transformed::new::<S::Simd>(block, group, Inner::Channels),
        )
    };
    tasks.into_par_iter().for_each_init(scratch, |(patches, products), (tiles, columns)| {
        for Share { map, channels, column } in inputs.shares(0..inputs.columns()) {
            patches.load_inputs(simd, sources[map], tiles.clone(), channels, column);
        }
        let product = Product { rows: tiles.len(), inner: filters.rows, columns: columns.len(), accumulate: false };
        let layout = Panels::row_major::<S>(products.row_stride);
        for point in 0..POINTS {
            let left = Left::rows(patches.point(point), patches.row_stride);
            product.run(simd, left, filters.point(point, columns.start), (products.point_mut(point), layout));
        }
        for Share { map, channels, column } in outputs.shares(columns.clone()) {
            let sums = tiles.start / block * 2 * width + columns.start + column;
            // SAFETY: no other task has this block and these columns, and the buffer was made for this layout.
            unsafe {
                let moments =
                    with_moments.then(|| [sums, sums + width].map(|at| shared_moments.slice(at..at + channels.len())));
                products.store_outputs(simd, (shared[map], outputs.0[map]), tiles.clone(), channels, column, moments);
            }
        }
    });
    (buffers, moments)
}

/// The gradient of the taps, as `[input columns, 9, output columns]`.
fn correlate<S: Unit>(simd: S, sources: &[Shifted<Features>], inputs: &Joined, gradient: RawGradient) -> Buffer {
    let layout = gradient.layout();
    let tiles = tiles::count(layout);
    let width = layout.stride();
    // The tiles are the inner dimension here, and a short one leaves the product bound by its stores.
    let block = 2 * block_size(tiles.div_ceil(2), inputs.columns() + width);
    let part = part_size(tiles, 256).next_multiple_of(block);
    let (tasks, group) = tasks(tiles, part, inputs.columns(), S::LANES);
    let used = inputs.used_columns();
    let row_len = TAPS * width;
    let mut parts: Vec<_> = pieces(tiles, part).map(|_| Buffer::dirty(used * row_len)).collect();
    let shared: Vec<_> = parts.iter_mut().map(|part| SharedOutput::new(part)).collect();

    let scratch = || [group, width].map(|channels| Transformed::new::<S>(block, channels, Inner::Tiles));
    tasks.into_par_iter().for_each_init(scratch, |[patches, gradients], (tiles, columns)| {
        let rows = columns.start..columns.end.min(used);
        let mut sums = Filters::dirty::<S>(rows.len(), width);
        for first in tiles.clone().step_by(block) {
            let block = first..tiles.end.min(first + block);
            for Share { map, channels, column } in inputs.shares(columns.clone()) {
                patches.load_inputs(simd, sources[map], block.clone(), channels, column);
            }
            gradients.load_gradients(simd, gradient, block.clone());
            let product = Product {
                rows: rows.len(),
                inner: block.len().div_ceil(S::PACKING),
                columns: width,
                accumulate: first > tiles.start,
            };
            let layout = Panels::row_major::<S>(gradients.row_stride);
            for point in 0..POINTS {
                let left = Left::transposed(patches.point(point), patches.row_stride);
                product.run(simd, left, (gradients.point(point), layout), sums.point_mut(point));
            }
        }
        // SAFETY: no other task has this part and these rows.
        let taps = unsafe { shared[tiles.start / part].slice(rows.start * row_len..rows.end * row_len) };
        sums.store_gradients(simd, taps);
    });
    sum_parts(parts)
}
