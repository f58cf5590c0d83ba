//! Operands of a product in the stored number type, two rows to a word in bf16.

use crate::Buffer;
use crate::gemm::{Left, Panels, Product, panel_width};
use crate::simd::{Vector, vectorized};
use crate::unit::Unit;
use rayon::prelude::*;

/// Even, since two rows can share their words.
const ROWS_A_TASK: usize = 64;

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

    /// Fills `result` with as many rows as it holds.
    pub fn multiply<S: Unit>(&self, simd: S, left: Left, result: &mut [f32]) {
        let product =
            Product { rows: result.len() / self.columns, inner: self.rows, columns: self.columns, accumulate: false };
        product.run(simd, left, (&self.words, self.layout), (result, Panels::row_major::<S>(self.columns)));
    }
}
