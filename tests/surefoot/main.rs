//! One test binary, because each one links all of Burn.

mod api;
mod bench;
mod cache;
mod commands;
mod compile_fail;
mod convnext;
mod corrections;
#[cfg(all(target_os = "linux", feature = "cuda"))]
mod cuda;
mod custom_models;
mod deep_supervision;
mod download;
mod encoders;
mod eval;
mod experiments;
mod fine_tuning;
mod hard_sets;
mod layers;
#[cfg(target_os = "linux")]
mod long_runs;
mod losses;
mod manual;
mod metrics;
mod multilabel;
mod outputs;
mod predict;
mod probabilities;
mod public_data;
mod readers;
mod recipes;
mod report;
#[expect(dead_code, reason = "the core's tests use the rest")]
#[path = "../../crates/core/tests/core/scans.rs"]
mod scans;
mod server;
#[cfg(all(target_os = "linux", feature = "cuda"))]
mod simulated;
mod stored;
mod support;
mod sweep;
mod volumes;
#[cfg(feature = "wgpu")]
mod vulkan;
