//! The one-dimensional transforms of Winograd's F(4, 3), which gets 4 outputs of a 3-tap filter from 6 products.
//!
//! The interpolation points are 0, ±A, ±B and infinity. With A·B = 1 the constants stay near 1, which keeps the
//! rounding error small at no cost in operations.

use crate::simd::Vector;
use crate::unit::Unit;
use std::f32::consts::{FRAC_1_SQRT_2 as A, SQRT_2 as B};

/// The side of an output tile.
pub const TILE: usize = 4;
/// The side of an input patch, and of a transformed tile.
pub const PATCH: usize = 6;
pub const POINTS: usize = PATCH * PATCH;

const A2: f32 = 0.5;
const B2: f32 = 2.0;
/// The reciprocals of the Lagrange denominators at ±A and ±B.
const AT_A: f32 = 1.0 / (2.0 * A2 * (A2 - B2));
const AT_B: f32 = 1.0 / (2.0 * B2 * (B2 - A2));

#[inline(always)]
fn plus_minus<S: Unit>(even: Vector<S>, point: f32, odd: Vector<S>) -> [Vector<S>; 2] {
    [odd.times_plus(point, even), odd.times_plus(-point, even)]
}

#[inline(always)]
pub fn input<S: Unit>([d0, d1, d2, d3, d4, d5]: [Vector<S>; 6]) -> [Vector<S>; 6] {
    let [v1, v2] = plus_minus(d2.times_plus(-B2, d4), A, d1.times_plus(-B2, d3));
    let [v3, v4] = plus_minus(d2.times_plus(-A2, d4), B, d1.times_plus(-A2, d3));
    [d2.times_plus(-A2 - B2, d0 + d4), v1, v2, v3, v4, d3.times_plus(-A2 - B2, d1 + d5)]
}

#[inline(always)]
pub fn filter<S: Unit>([g0, g1, g2]: [Vector<S>; 3]) -> [Vector<S>; 6] {
    let [u1, u2] = plus_minus(g2.times_plus(A2, g0), A, g1);
    let [u3, u4] = plus_minus(g2.times_plus(B2, g0), B, g1);
    [g0, u1 * AT_A, u2 * AT_A, u3 * AT_B, u4 * AT_B, g2]
}

#[inline(always)]
pub fn output<S: Unit>([m0, m1, m2, m3, m4, m5]: [Vector<S>; 6]) -> [Vector<S>; 4] {
    let even_a = m1 + m2;
    let odd_a = (m1 - m2) * A;
    let even_b = m3 + m4;
    let odd_b = (m3 - m4) * B;
    [
        m0 + even_a + even_b,
        odd_a + odd_b,
        even_a.times_plus(A2, even_b + even_b),
        odd_a.times_plus(A2, odd_b.times_plus(B2, m5)),
    ]
}

/// The transpose of [`output`].
#[inline(always)]
pub fn output_gradient<S: Unit>([y0, y1, y2, y3]: [Vector<S>; 4]) -> [Vector<S>; 6] {
    let [z1, z2] = plus_minus(y2.times_plus(A2, y0), A, y3.times_plus(A2, y1));
    let [z3, z4] = plus_minus(y2.times_plus(B2, y0), B, y3.times_plus(B2, y1));
    [y0, z1, z2, z3, z4, y3]
}

/// The transpose of [`filter`].
#[inline(always)]
pub fn filter_gradient<S: Unit>([u0, u1, u2, u3, u4, u5]: [Vector<S>; 6]) -> [Vector<S>; 3] {
    let even_a = (u1 + u2) * AT_A;
    let even_b = (u3 + u4) * AT_B;
    [
        u0 + even_a + even_b,
        (u1 - u2).times_plus(A * AT_A, (u3 - u4) * (B * AT_B)),
        even_a.times_plus(A2, even_b.times_plus(B2, u5)),
    ]
}
