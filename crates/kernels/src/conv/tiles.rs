//! Moving tiles between feature maps and the transformed domain.

use super::winograd::{self, PATCH, POINTS, TILE};
use crate::features::Source;
use crate::parallel::SharedOutput;
use crate::planes::Shifted;
use crate::simd::{Vector, vectorized};
use crate::unit::Unit;
use crate::{Buffer, Layout};
use std::ops::Range;

/// `f32`s in a cache line.
const LINE: usize = 16;

/// Tiles are numbered along rows, then down, then through the batch.
pub fn count(layout: Layout) -> usize {
    layout.batch * layout.height.div_ceil(TILE) * layout.width.div_ceil(TILE)
}

/// Tiles side by side.
#[derive(Clone, Copy)]
struct Run {
    image: usize,
    top: usize,
    left: usize,
    tiles: usize,
    /// The first tile's row in the transformed matrices.
    row: usize,
}

fn runs(layout: Layout, tiles: Range<usize>, longest: usize) -> impl Iterator<Item = Run> {
    assert!(tiles.end <= count(layout));
    let down = layout.height.div_ceil(TILE);
    let across = layout.width.div_ceil(TILE);
    let mut next = tiles.start;
    std::iter::from_fn(move || {
        let band = next / across;
        let column = next % across;
        let run = Run {
            image: band / down,
            top: band % down * TILE,
            left: column * TILE,
            tiles: (across - column).min(tiles.end - next).min(longest),
            row: next - tiles.start,
        };
        next += run.tiles;
        (run.tiles > 0).then_some(run)
    })
}

/// The product's inner dimension, along which neighbouring numbers share a word.
#[derive(Clone, Copy, PartialEq)]
pub enum Inner {
    Channels,
    Tiles,
}

/// A `[tiles, channels]` matrix for each of the 36 points. Its strides count words.
pub struct Transformed {
    values: Buffer,
    tiles: usize,
    channels: usize,
    inner: Inner,
    pub row_stride: usize,
    point_stride: usize,
    /// A run after the vertical transform: `[columns, channels / lanes, 6, lanes]`.
    halfway: Buffer,
}

impl Transformed {
    /// Sized for the first-level cache.
    const HALFWAY: usize = 4096;

    pub fn new<S: Unit>(tiles: usize, channels: usize, inner: Inner) -> Self {
        let (rows, words) =
            if inner == Inner::Tiles { (tiles.div_ceil(S::PACKING), channels) } else { (tiles, channels / S::PACKING) };
        // Odd numbers of cache lines, so that neither rows nor points compete for a cache set.
        let row_stride = if words.is_multiple_of(4 * LINE) { words + LINE } else { words };
        let point_stride = ((rows * row_stride).div_ceil(LINE) | 1) * LINE;
        let halfway = Buffer::dirty(Self::HALFWAY.max((4 * TILE + 2) * PATCH * channels));
        Self { values: Buffer::dirty(POINTS * point_stride), tiles, channels, inner, row_stride, point_stride, halfway }
    }

    pub fn point(&self, point: usize) -> &[f32] {
        &self.values[point * self.point_stride..][..self.point_stride]
    }

    pub fn point_mut(&mut self, point: usize) -> &mut [f32] {
        &mut self.values[point * self.point_stride..][..self.point_stride]
    }

    /// Transforms the 6×6 input patches of `tiles`. `channels` of the source go to the columns from `column` on.
    pub fn load_inputs<S: Unit>(
        &mut self,
        simd: S,
        source: Shifted<impl Source>,
        tiles: Range<usize>,
        channels: Range<usize>,
        column: usize,
    ) {
        self.load::<S, PATCH, Inputs>(simd, source, tiles, channels, column);
    }

    /// Transforms the 4×4 output gradients of `tiles`.
    pub fn load_gradients<S: Unit>(&mut self, simd: S, source: impl Source, tiles: Range<usize>) {
        self.load::<S, TILE, Gradients>(simd, Shifted::new(source, 0, 1), tiles, 0..source.layout().stride(), 0);
    }

    /// Columns are transformed first, once for a whole run, because neighbouring patches share two of them.
    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    fn load<S: Unit, const SIDE: usize, T: Transform<SIDE>>(
        &mut self,
        simd: S,
        source: Shifted<impl Source>,
        tiles: Range<usize>,
        channels: Range<usize>,
        column: usize,
    ) {
        let layout = source.layout();
        let lanes = S::LANES;
        let stride = layout.stride();
        let halo = (SIDE - TILE) / 2;
        assert!([lanes, S::PACKING] == [layout.isa.lanes(), layout.isa.packing()]);
        assert!(channels.start.is_multiple_of(lanes) && channels.end <= stride);
        assert!(channels.len().is_multiple_of(lanes) && column + channels.len() <= self.channels);
        assert!(tiles.len() <= self.tiles);
        let first_channel = channels.start;
        let vectors = channels.len() / lanes;
        let column_len = PATCH * channels.len();
        let inner = self.inner;
        let row_stride = self.row_stride;
        let point_stride = self.point_stride;
        let (values, halfway) = (&mut *self.values, &mut *self.halfway);

        for run in runs(layout, tiles, (halfway.len() / column_len - 2) / TILE) {
            let plane = source.plane(run.image);
            let mut rows = [None; SIDE];
            for (i, row) in rows.iter_mut().enumerate() {
                let y = (run.top + i).wrapping_sub(halo);
                *row = plane
                    .filter(|_| y < layout.height)
                    .map(|plane| (plane * layout.height + y) * layout.width * stride);
            }
            let columns = &mut halfway[..(run.tiles * TILE + 2 * halo) * column_len];
            vectorized!(simd, {
                for (i, to) in columns.chunks_exact_mut(column_len).enumerate() {
                    let x = (run.left + i).wrapping_sub(halo);
                    if x >= layout.width {
                        to.fill(0.0);
                        continue;
                    }
                    for v in 0..vectors {
                        let mut line = [Vector::zero(simd); SIDE];
                        for i in 0..SIDE {
                            if let Some(row) = rows[i] {
                                // SAFETY: the row, the column and the channels were all checked against the layout.
                                line[i] = unsafe { source.read(simd, row + x * stride, first_channel + v * lanes) };
                            }
                        }
                        let line = T::apply(line);
                        for i in 0..PATCH {
                            // SAFETY: `to` holds `PATCH` vectors for each `v`.
                            unsafe { line[i].store_unchecked(to, (v * PATCH + i) * lanes) };
                        }
                    }
                }
            });
            let (values, halfway) = (&mut *values, &*halfway);
            vectorized!(simd, {
                for i in 0..PATCH {
                    for tile in 0..run.tiles {
                        for v in 0..vectors {
                            let from = tile * TILE * column_len + (v * PATCH + i) * lanes;
                            let to = i * PATCH * point_stride;
                            let row = run.row + tile;
                            let column = column + v * lanes;
                            let mut line = [Vector::zero(simd); SIDE];
                            for j in 0..SIDE {
                                // SAFETY: the tile's `SIDE` columns are among those just written.
                                line[j] = unsafe { Vector::load_unchecked(simd, halfway, from + j * column_len) };
                            }
                            let line = T::apply(line);
                            for j in 0..PATCH {
                                // SAFETY: the tiles and columns were checked against this matrix's size.
                                unsafe {
                                    if S::PACKING == 1 || inner == Inner::Channels {
                                        line[j].narrow(
                                            values,
                                            S::PACKING * (to + j * point_stride + row * row_stride) + column,
                                        );
                                    } else {
                                        line[j].pack(
                                            values,
                                            to + j * point_stride + row / S::PACKING * row_stride + column,
                                            row,
                                        );
                                    }
                                }
                            }
                        }
                    }
                }
            });
        }
    }

    /// Of a matrix of `f32`s, transforms the columns from `column` on back into `channels` of `output`.
    /// Adds the values' sums and sums of squares to `moments`, which has one entry for each of `channels`.
    ///
    /// # Safety
    /// `output` must be laid out by `layout`, and no other task may touch these tiles' `channels`.
    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    pub unsafe fn store_outputs<S: Unit>(
        &self,
        simd: S,
        (output, layout): (SharedOutput, Layout),
        tiles: Range<usize>,
        channels: Range<usize>,
        column: usize,
        mut moments: Option<[&mut [f32]; 2]>,
    ) {
        let lanes = S::LANES;
        let stride = layout.stride();
        assert!([lanes, S::PACKING] == [layout.isa.lanes(), layout.isa.packing()]);
        assert!(channels.len().is_multiple_of(lanes) && channels.end <= stride);
        assert!(tiles.len() <= self.tiles && column + channels.len() <= self.channels);
        let values = &*self.values;
        let row_stride = self.row_stride;
        let point_stride = self.point_stride;
        vectorized!(simd, {
            for run in runs(layout, tiles, usize::MAX) {
                let height = layout.height - run.top;
                for tile in 0..run.tiles {
                    let left = run.left + tile * TILE;
                    let width = layout.width - left;
                    let corner =
                        ((run.image * layout.height + run.top) * layout.width + left) * stride + channels.start;
                    for channel in (0..channels.len()).step_by(lanes) {
                        let from = (run.row + tile) * row_stride + column + channel;
                        let mut halfway = [[Vector::zero(simd); PATCH]; TILE];
                        for j in 0..PATCH {
                            let mut line = [Vector::zero(simd); PATCH];
                            for i in 0..PATCH {
                                let at = from + (i * PATCH + j) * point_stride;
                                // SAFETY: the tiles and columns were checked against this matrix's size.
                                line[i] = unsafe { Vector::load_unchecked(simd, values, at) };
                            }
                            let line = winograd::output(line);
                            for i in 0..TILE {
                                halfway[i][j] = line[i];
                            }
                        }
                        let mut sum = Vector::zero(simd);
                        let mut squares = Vector::zero(simd);
                        for i in 0..TILE.min(height) {
                            let line = winograd::output(halfway[i]);
                            for j in 0..TILE {
                                if j < width {
                                    // SAFETY: the pixel is inside the layout, and ours by the caller's promise.
                                    unsafe {
                                        line[j]
                                            .narrow(output.words(), corner + (i * layout.width + j) * stride + channel)
                                    };
                                    sum = sum + line[j];
                                    squares = line[j].mul_add(line[j], squares);
                                }
                            }
                        }
                        if let Some([all_sums, all_squares]) = &mut moments {
                            sum.add_to(all_sums, channel);
                            squares.add_to(all_squares, channel);
                        }
                    }
                }
            }
        });
    }
}

/// A trait instead of a closure, which would not be compiled for the instruction set.
trait Transform<const SIDE: usize> {
    fn apply<S: Unit>(line: [Vector<S>; SIDE]) -> [Vector<S>; PATCH];
}

struct Inputs;
struct Gradients;

impl Transform<PATCH> for Inputs {
    #[inline(always)]
    fn apply<S: Unit>(line: [Vector<S>; PATCH]) -> [Vector<S>; PATCH] {
        winograd::input(line)
    }
}

impl Transform<TILE> for Gradients {
    #[inline(always)]
    fn apply<S: Unit>(line: [Vector<S>; TILE]) -> [Vector<S>; PATCH] {
        winograd::output_gradient(line)
    }
}
