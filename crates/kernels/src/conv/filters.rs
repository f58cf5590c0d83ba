//! Moving 3×3 filters between their stored form and the transformed domain.

use super::winograd::{self, PATCH, POINTS};
use crate::Buffer;
use crate::gemm::{Panels, panel_width};
use crate::parallel::{SharedOutput, pieces};
use crate::simd::{MOST_LANES, Vector, vectorized};
use crate::unit::Unit;
use rayon::prelude::*;

pub const TAPS: usize = 9;
/// Even, since two rows can share their words.
const ROWS_A_TASK: usize = 32;

/// A packed `[rows, columns]` matrix for each of the 36 points.
pub struct Filters {
    values: Buffer,
    layout: Panels,
    point_stride: usize,
    /// Of words.
    pub rows: usize,
    pub columns: usize,
}

impl Filters {
    pub fn dirty<S: Unit>(rows: usize, columns: usize) -> Self {
        let layout = Panels::packed::<S>(rows, columns);
        // An odd number of cache lines, so that the points don't compete for a cache set.
        let point_stride = (layout.packed_len(columns).div_ceil(16) | 1) * 16;
        Self { values: Buffer::dirty(POINTS * point_stride), layout, point_stride, rows, columns }
    }

    /// Row `r` and column `c` get the filter at `rows[r] + columns[c]` in `weights`, or zero if either is `None`.
    /// `turned` turns each filter half round.
    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    pub fn new<S: Unit>(
        simd: S,
        weights: &[f32],
        rows: &[Option<usize>],
        columns: &[Option<usize>],
        turned: bool,
    ) -> Self {
        let mut filters = Self::dirty::<S>(rows.len().div_ceil(S::PACKING), columns.len());
        let (layout, point_stride) = (filters.layout, filters.point_stride);
        let output = SharedOutput::new(&mut filters.values);
        let panels = pieces(columns.len(), panel_width::<S>());
        let tasks = panels.flat_map(|panel| pieces(rows.len(), ROWS_A_TASK).map(move |own| (panel.clone(), own)));
        Vec::from_iter(tasks).into_par_iter().for_each(|(panel, own_rows)| {
            vectorized!(simd, {
                for (r, row) in own_rows.clone().zip(&rows[own_rows]) {
                    for first in panel.clone().step_by(S::LANES) {
                        let mut taps = [[0.0; MOST_LANES]; TAPS];
                        for (lane, column) in columns[first..][..S::LANES].iter().enumerate() {
                            if let (Some(row), Some(column)) = (row, column) {
                                let filter = &weights[row + column..][..TAPS];
                                for tap in 0..TAPS {
                                    taps[tap][lane] = filter[tap];
                                }
                            }
                        }
                        let mut filter = [Vector::zero(simd); TAPS];
                        for tap in 0..TAPS {
                            filter[tap] = Vector::load(simd, &taps[if turned { TAPS - 1 - tap } else { tap }], 0);
                        }
                        let mut halfway = [[Vector::zero(simd); PATCH]; 3];
                        for j in 0..3 {
                            halfway[j] = winograd::filter([filter[j], filter[3 + j], filter[6 + j]]);
                        }
                        let at = layout.at(r / S::PACKING, first);
                        for i in 0..PATCH {
                            let line = winograd::filter([halfway[0][i], halfway[1][i], halfway[2][i]]);
                            for j in 0..PATCH {
                                // SAFETY: the row and column are in the matrix, and each task has its own rows of a panel.
                                unsafe { line[j].pack(output.words(), (i * PATCH + j) * point_stride + at, r) };
                            }
                        }
                    }
                }
            });
        });
        filters
    }

    /// One point's matrix from `column` on, which must start a panel.
    pub fn point(&self, point: usize, column: usize) -> (&[f32], Panels) {
        (&self.values[point * self.point_stride + self.layout.at(0, column)..], self.layout)
    }

    pub fn point_mut(&mut self, point: usize) -> (&mut [f32], Panels) {
        (&mut self.values[point * self.point_stride..][..self.point_stride], self.layout)
    }

    /// Takes these as gradients, and writes the gradients of the taps as `[rows, 9, columns]`.
    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    pub fn store_gradients<S: Unit>(&self, simd: S, taps: &mut [f32]) {
        let values = &*self.values;
        vectorized!(simd, {
            for panel in pieces(self.columns, panel_width::<S>()) {
                for row in 0..self.rows {
                    for column in panel.clone().step_by(S::LANES) {
                        let at = self.layout.at(row, column);
                        let mut halfway = [[Vector::zero(simd); PATCH]; 3];
                        for j in 0..PATCH {
                            let mut line = [Vector::zero(simd); PATCH];
                            for i in 0..PATCH {
                                line[i] = Vector::load(simd, values, (i * PATCH + j) * self.point_stride + at);
                            }
                            [halfway[0][j], halfway[1][j], halfway[2][j]] = winograd::filter_gradient(line);
                        }
                        for i in 0..3 {
                            let line = winograd::filter_gradient(halfway[i]);
                            for j in 0..3 {
                                line[j].store(taps, (row * TAPS + i * 3 + j) * self.columns + column);
                            }
                        }
                    }
                }
            }
        });
    }
}
