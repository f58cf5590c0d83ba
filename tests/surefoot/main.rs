//! One test binary, because each one links all of Burn.

mod commands;
mod compile_fail;
#[cfg(all(target_os = "linux", feature = "cuda"))]
mod cuda;
mod layers;
#[cfg(target_os = "linux")]
mod long_runs;
mod losses;
mod metrics;
mod public_data;
mod stored;
mod support;
#[cfg(feature = "wgpu")]
mod vulkan;
