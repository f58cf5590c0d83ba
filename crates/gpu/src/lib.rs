//! The GPU forms of Surefoot's layers, for CUDA and wgpu: buffers in, buffers out.
//!
//! Feature maps are channels-last, with channels padded with zeros to a multiple of 16, and stored as f32 or bf16. All
//! arithmetic outside the tensor cores is f32. Sizes are arguments, never constants, so a new shape compiles nothing.
//! A layer stores its raw output, and its readers apply the norm and ReLU as they load ([`Features`]).
//! Each kernel guards its own indices, because CubeCL's checked mode adds no checks on CUDA. No sum uses atomics.

#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::needless_range_loop, reason = "kernel code")]

mod adamw;
mod arguments;
mod buffers;
mod conv;
mod flat;
mod guard;
mod launch;
mod loss;
mod norm;
mod plain;
mod planes;
mod pool;
mod recording;
mod reduce;
mod residual;
mod self_test;
#[cfg(feature = "cuda")]
mod sources;
mod tensor_core;
mod transfer;

pub use adamw::{Coefficients, Gate, Update};
pub use buffers::{ALIGNMENT, Arithmetic, Buffer, Features, Gpu, Layout, Map};
pub use conv::{FilterBank, FilterShape, Filters, Window, widest_tile};
pub use loss::{Overlap, Scored};
pub use norm::{Moments, NormForm, Normed, Pair};
pub use recording::{Graph, Reading};
pub use self_test::{Failure, Scope};
