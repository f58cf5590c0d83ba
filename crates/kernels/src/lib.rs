//! The CPU forms of Surefoot's layers: slices in, slices out.
//!
//! Feature maps are channels-last, with channels padded to a whole number of vectors ([`Layout`]). A layer stores its
//! raw output, and whoever reads it applies the norm and ReLU ([`Activation`]). A gradient is always with respect to
//! the activated values.
//!
//! In bf16, maps, their gradients and the operands of the normed convolutions are rounded to it. All else stays `f32`.
//!
//! Sums are taken in an order that depends on shapes alone, so results don't depend on the number of threads.

pub mod adamw;
pub mod conv;
pub mod direct;
pub mod head;
pub mod loss;
pub mod norm;
pub mod plain;
pub mod planes;
pub mod pool;
pub mod residual;
pub mod upconv;

mod buffer;
mod features;
mod gemm;
mod matrix;
mod parallel;
mod simd;
#[cfg(test)]
mod tests;
mod unit;

pub use buffer::Buffer;
pub use features::{Activation, Features, Layout};
pub use simd::Isa;
