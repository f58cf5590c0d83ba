//! Trains on the CPU from Rust: `cargo run --release --example train [CONFIG [RUN_FOLDER]]`

use std::path::Path;
use surefoot::config::{Draft, Plan};
use surefoot::data::{default_cache, inspect};
use surefoot::device::ReadyDevice;
use surefoot::diagnostic::Result;
use surefoot::run::{Claim, Start};
use surefoot::train::{Event, Options, train};

fn run(config: &Path, folder: &Path) -> Result<()> {
    let plan = Plan::new(Draft::find(config)?)?;
    let data = inspect(plan, &default_cache(), &()).into_checked()?;
    surefoot::fetch::encoder(&data, &())?;
    let claim = Claim::new(folder, Start::Resume, &data)?;
    let summary = train(&data, &ReadyDevice::cpu(), &claim.run, &Options::default(), &(), &mut |event| {
        if let Event::Epoch(record) = event {
            println!("epoch {}: loss {:.4}", record.epoch, record.loss.unwrap_or(f64::NAN));
        }
    })?;
    if let Some((name, Some(score))) = summary.val.map(|scores| scores.headline()) {
        println!("{name} {score:.4}, in {}", claim.run.model_path().display());
    }
    Ok(())
}

fn main() {
    let argument = |nth, default: &str| std::env::args_os().nth(nth).unwrap_or_else(|| default.into());
    if let Err(diagnostics) = run(argument(1, "demo.toml").as_ref(), argument(2, "runs/example").as_ref()) {
        eprintln!("{diagnostics}");
        std::process::exit(1);
    }
}
