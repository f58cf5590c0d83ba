//! Executes PTX on the CPU, one warp at a time, and stops on what a card would let pass. README.md has its limits.

#![allow(clippy::needless_range_loop, reason = "a lane's number indexes several rows")]

mod access;
mod arithmetic;
mod atomic;
mod ffi;
mod kernel;
mod launch;
mod memory;
mod mma;
mod planted;
mod races;
mod regions;
mod registers;
mod signature;
mod syntax;
#[cfg(test)]
mod tests;
mod warp;

/// Why a kernel can't be loaded, or was stopped.
type Fault = String;
type Result<T> = std::result::Result<T, Fault>;
