//! Operands of a product in the stored number type, two rows to a word in bf16.

use crate::Buffer;
use crate::gemm::{Left, Panels, Product, panel_width};
use crate::parallel::{SharedOutput, even_pieces};
use crate::simd::{Vector, vectorized};
use crate::unit::Unit;
use rayon::prelude::*;
use std::ops::Range;

/// Even, since two rows can share their words.
const ROWS_A_TASK: usize = 64;
/// Even too. Read down a column, they are a cache line.
const ROWS_A_TILE: usize = 16;
/// So many rows of a panel stay in the first cache.
const MOST_INNER: usize = 384;

/// Writes a matrix's `row`, whose words it may share with the row before.
pub fn pack_row<S: Unit>(simd: S, values: &[f32], words: &mut [f32], row: usize) {
    assert!(values.len() <= words.len() && values.len().is_multiple_of(S::LANES));
    vectorized!(simd, {
        for at in (0..values.len()).step_by(S::LANES) {
            // SAFETY: the assertion covers it.
            unsafe { Vector::load(simd, values, at).pack(words, at, row) };
        }
    });
}

/// Weights as the right operand of a product.
pub struct Matrix {
    words: Buffer,
    layout: Panels,
    /// Of words.
    rows: usize,
    columns: usize,
}

impl Matrix {
    /// Row `r` and column `c` get the weight at `rows[r] + columns[c]`, or zero if either is `None`.
    pub fn new<S: Unit>(simd: S, weights: &[f32], rows: &[Option<usize>], columns: &[Option<usize>]) -> Self {
        let words_down = rows.len().div_ceil(S::PACKING);
        let layout = Panels::packed::<S>(words_down, columns.len());
        let mut words = Buffer::dirty(layout.packed_len(columns.len()));
        let panels = words.par_chunks_mut(layout.packed_len(1)).zip(columns.par_chunks(panel_width::<S>()));
        panels.for_each(|(panel, columns)| {
            let tasks = panel.par_chunks_mut(layout.at(ROWS_A_TASK / S::PACKING, 0)).zip(rows.par_chunks(ROWS_A_TASK));
            tasks.for_each(|(words, rows)| {
                // Column by column, since neighbouring rows are as often neighbours among the weights.
                let mut values = vec![0.0; rows.len() * columns.len()];
                for (nth, column) in columns.iter().enumerate() {
                    let Some(column) = column else { continue };
                    for (values, row) in values.chunks_exact_mut(columns.len()).zip(rows) {
                        values[nth] = row.map_or(0.0, |row| weights[row + column]);
                    }
                }
                for (nth, values) in values.chunks_exact(columns.len()).enumerate() {
                    pack_row(simd, values, &mut words[layout.at(nth / S::PACKING, 0)..], nth);
                }
            });
        });
        Self { words, layout, rows: words_down, columns: columns.len() }
    }

    /// `fill` writes some rows into a tile, where they stand so many values apart. Columns are padded to whole vectors.
    pub fn of_rows<S: Unit>(
        simd: S,
        rows: usize,
        columns: usize,
        fill: impl Fn(Range<usize>, &mut [f32], usize) + Sync,
    ) -> Self {
        let columns = columns.next_multiple_of(S::LANES);
        let words_down = rows.div_ceil(S::PACKING);
        let layout = Panels::packed::<S>(words_down, columns);
        let mut words = Buffer::dirty(layout.packed_len(columns));
        let shared = SharedOutput::new(&mut words);
        // The rows of a tile must not compete for a cache set.
        let pitch = columns + ROWS_A_TILE;
        let tile = || Buffer::zeroed(ROWS_A_TILE * pitch);
        (0..rows.div_ceil(ROWS_A_TILE)).into_par_iter().with_min_len(2).for_each_init(tile, |tile, nth| {
            let own = nth * ROWS_A_TILE..rows.min((nth + 1) * ROWS_A_TILE);
            fill(own.clone(), tile, pitch);
            vectorized!(simd, {
                for first in (0..columns).step_by(panel_width::<S>()) {
                    let panel = layout.at(0, first);
                    for (row, values) in own.clone().zip(tile.chunks_exact(pitch)) {
                        let start = panel + layout.row_start(row / S::PACKING);
                        for at in (0..panel_width::<S>().min(columns - first)).step_by(S::LANES) {
                            // SAFETY: the layout holds this row and column, and no other task has the row.
                            unsafe { Vector::load(simd, values, first + at).pack(shared.words(), start + at, row) };
                        }
                    }
                }
            });
        });
        Self { words, layout, rows: words_down, columns }
    }

    /// As [`Self::multiply`], for a tall matrix. It may `accumulate` into `result`.
    pub fn multiply_in_blocks<S: Unit>(&self, simd: S, left: Left, result: &mut [f32], accumulate: bool) {
        let rows = result.len() / self.columns;
        for block in even_pieces(self.rows, MOST_INNER) {
            let accumulate = accumulate || block.start > 0;
            Product { rows, inner: block.len(), columns: self.columns, accumulate }.run(
                simd,
                Left { values: &left.values[block.start * left.inner_stride..], ..left },
                (&self.words[self.layout.at(block.start, 0)..], self.layout),
                (result, Panels::row_major::<S>(self.columns)),
            );
        }
    }

    /// Fills `result` with as many rows as it holds.
    pub fn multiply<S: Unit>(&self, simd: S, left: Left, result: &mut [f32]) {
        let product =
            Product { rows: result.len() / self.columns, inner: self.rows, columns: self.columns, accumulate: false };
        product.run(simd, left, (&self.words, self.layout), (result, Panels::row_major::<S>(self.columns)));
    }
}
