//! One test binary, because each one links all of Burn.

mod commands;
mod compile_fail;
mod layers;
mod losses;
mod metrics;
mod public_data;
mod stored;
mod support;
