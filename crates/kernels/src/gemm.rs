//! The one matrix product behind every layer, for operands that are already in a cache.

use crate::simd::{Vector, vectorized};
use crate::unit::Unit;

/// The left operand. It is read one number at a time, so any strides will do.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub values: &'a [f32],
    pub row_stride: usize,
    pub inner_stride: usize,
}

impl<'a> Left<'a> {
    pub fn rows(values: &'a [f32], stride: usize) -> Self {
        Self { values, row_stride: stride, inner_stride: 1 }
    }

    pub fn transposed(values: &'a [f32], stride: usize) -> Self {
        Self { values, row_stride: 1, inner_stride: stride }
    }
}

/// The layout of the right operand or the result: panels of [`panel_width`] columns, side by side.
#[derive(Clone, Copy)]
pub struct Panels {
    row_stride: usize,
    panel_stride: usize,
    width: usize,
}

impl Panels {
    pub fn row_major<S: Unit>(stride: usize) -> Self {
        Self { row_stride: stride, panel_stride: panel_width::<S>(), width: panel_width::<S>() }
    }

    /// Each panel in one piece, which is the order in which the product reads it.
    pub fn packed<S: Unit>(rows: usize, columns: usize) -> Self {
        let row_stride = panel_width::<S>().min(columns);
        Self { row_stride, panel_stride: rows * row_stride, width: panel_width::<S>() }
    }

    /// The length of a packed matrix.
    pub fn packed_len(self, columns: usize) -> usize {
        columns.div_ceil(self.width) * self.panel_stride
    }

    /// Within a panel.
    #[inline(always)]
    pub fn row_start(self, row: usize) -> usize {
        row * self.row_stride
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> usize {
        column / self.width * self.panel_stride + row * self.row_stride + column % self.width
    }
}

/// A right operand, packed from a function of row and column.
pub struct Packed {
    values: Vec<f32>,
    layout: Panels,
}

impl Packed {
    pub fn new<S: Unit>(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let layout = Panels::packed::<S>(rows, columns);
        let mut values = vec![0.0; layout.packed_len(columns)];
        for row in 0..rows {
            for column in 0..columns {
                values[layout.at(row, column)] = value(row, column);
            }
        }
        Self { values, layout }
    }

    pub fn operand(&self) -> (&[f32], Panels) {
        (&self.values, self.layout)
    }
}

const fn has_32_registers<S: Unit>() -> bool {
    S::LANES == 16 || <S::Simd as pulp::Simd>::REGISTER_COUNT >= 32
}

/// The columns that one pass over the left operand computes.
pub const fn panel_width<S: Unit>() -> usize {
    S::LANES * if has_32_registers::<S>() { 4 } else { 2 }
}

/// `[rows, inner] × [inner, columns]`, where `columns` is a multiple of the lanes. `inner` counts words.
#[derive(Clone, Copy)]
pub struct Product {
    pub rows: usize,
    pub inner: usize,
    pub columns: usize,
    /// Add to the result instead of replacing it.
    pub accumulate: bool,
}

impl Product {
    pub fn run<S: Unit>(self, simd: S, left: Left, right: (&[f32], Panels), result: (&mut [f32], Panels)) {
        let Self { rows, inner, columns, .. } = self;
        assert!(rows > 0 && inner > 0 && columns > 0 && columns.is_multiple_of(S::LANES));
        assert!((rows - 1) * left.row_stride + (inner - 1) * left.inner_stride < left.values.len());
        let width = panel_width::<S>();
        vectorized!(simd, {
            for panel in 0..columns.div_ceil(width) {
                let mut column = 0;
                let end = width.min(columns - panel * width);
                let right_panel = &right.0[panel * right.1.panel_stride..][..(inner - 1) * right.1.row_stride + end];
                let result_panel =
                    &mut result.0[panel * result.1.panel_stride..][..(rows - 1) * result.1.row_stride + end];
                while column < end {
                    let strip = Strip {
                        product: self,
                        left,
                        right: &right_panel[column..],
                        right_stride: right.1.row_stride,
                        result: &mut result_panel[column..],
                        result_stride: result.1.row_stride,
                    };
                    // SAFETY: `left` was checked above, and the slicing shows that `end - column` columns fit.
                    column += unsafe {
                        match (end - column) / S::LANES {
                            4 if has_32_registers::<S>() => strip.run::<S, 6, 4>(simd),
                            2.. if has_32_registers::<S>() => strip.run::<S, 8, 2>(simd),
                            2.. => strip.run::<S, 6, 2>(simd),
                            _ => strip.run::<S, 8, 1>(simd),
                        }
                    };
                }
            }
        });
    }
}

/// All rows of a few columns.
struct Strip<'a> {
    product: Product,
    left: Left<'a>,
    right: &'a [f32],
    right_stride: usize,
    result: &'a mut [f32],
    result_stride: usize,
}

impl Strip<'_> {
    /// Returns the number of columns done.
    ///
    /// # Safety
    /// The operands must hold all of the product's rows, `VECTORS` wide.
    #[inline(always)]
    unsafe fn run<S: Unit, const ROWS: usize, const VECTORS: usize>(mut self, simd: S) -> usize {
        let mut row = 0;
        while row < self.product.rows {
            // SAFETY: each arm takes no more rows than are left.
            row += unsafe {
                match self.product.rows - row {
                    // Two blocks of 4 keep the multipliers busy; 6 and 2 don't.
                    left if left >= ROWS && (ROWS != 6 || left != 8) => self.block::<S, ROWS, VECTORS>(simd, row),
                    4.. => self.block::<S, 4, VECTORS>(simd, row),
                    3 => self.block::<S, 3, VECTORS>(simd, row),
                    _ => self.block::<S, 1, VECTORS>(simd, row),
                }
            };
        }
        VECTORS * S::LANES
    }

    /// Computes one block in registers, and returns its number of rows.
    ///
    /// # Safety
    /// As for `run`, and `ROWS` rows must be left from `first`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
    unsafe fn block<S: Unit, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, first: usize) -> usize {
        let Left { values: left, row_stride, inner_stride } = self.left;
        let mut sums = [[Vector::zero(simd); VECTORS]; ROWS];
        // SAFETY: every index is within the rows, inner length and columns that the caller vouches for.
        unsafe {
            let mut left = left.as_ptr().add(first * row_stride);
            for inner in 0..self.product.inner {
                let mut right = [Vector::zero(simd); VECTORS];
                for v in 0..VECTORS {
                    right[v] = Vector::load_unchecked(simd, self.right, inner * self.right_stride + v * S::LANES);
                }
                for r in 0..ROWS {
                    let factor = Vector::splat(simd, *left.add(r * row_stride));
                    for v in 0..VECTORS {
                        sums[r][v] = factor.dot(right[v], sums[r][v]);
                    }
                }
                left = left.wrapping_add(inner_stride);
            }
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    let at = (first + r) * self.result_stride + v * S::LANES;
                    if self.product.accumulate {
                        sums[r][v] = sums[r][v] + Vector::load_unchecked(simd, self.result, at);
                    }
                    sums[r][v].store_unchecked(self.result, at);
                }
            }
        }
        ROWS
    }
}
