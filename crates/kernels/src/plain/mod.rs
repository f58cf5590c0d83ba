//! A ConvNeXt's layers, on plain `[batch, height, width, channels]` values in `f32`, with no padding.

mod depthwise;
mod gelu;
mod layer_norm;
mod patches;
mod pointwise;
mod upsample;

pub use depthwise::Depthwise;
pub use layer_norm::{EPSILON, LayerNorm};
pub use patches::Patches;
pub use pointwise::Pointwise;
pub use upsample::Upsample;

/// Independent sums, which the compiler keeps in a vector's lanes.
const SUMS: usize = 8;

/// The sum of `term` over the pairs of two rows.
#[inline(always)]
fn sum_of(first: &[f32], second: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let (first, first_rest) = first.as_chunks::<SUMS>();
    let (second, second_rest) = second.as_chunks::<SUMS>();
    let mut sums = [0.0; SUMS];
    for (first, second) in first.iter().zip(second) {
        for lane in 0..SUMS {
            sums[lane] += term(first[lane], second[lane]);
        }
    }
    let rest = first_rest.iter().zip(second_rest).map(|(&a, &b)| term(a, b));
    sums.into_iter().chain(rest).sum()
}

#[inline(always)]
fn add_scaled(total: &mut [f32], values: &[f32], factor: f32) {
    total.iter_mut().zip(values).for_each(|(total, value)| *total += factor * value);
}
