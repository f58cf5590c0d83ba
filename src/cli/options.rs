//! The flags that several commands share.

use super::terminal::Terminal;
use std::path::PathBuf;
use surefoot::config::{Draft, Plan, Root};
use surefoot::data::{Inspection, Split, default_cache, inspect};
use surefoot::device::{ReadyDevice, Request};
use surefoot::diagnostic::Result;
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct ConfigOptions {
    /// A config: looked for here, in configs/, then among the presets (demo, isic2017, camvid)
    #[arg(long, value_name = "FILE", required_unless_present = "data")]
    pub config: Option<PathBuf>,
    /// The data folder, in place of `data.root`
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Change one setting, as in train.epochs=10; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigOptions {
    pub fn plan(&self, terminal: &Terminal) -> Result<Plan> {
        let mut draft = self.config.as_deref().map(Draft::find).transpose()?.unwrap_or_default();
        draft.source().into_iter().for_each(|source| terminal.fact("config", source));
        self.data.iter().for_each(|root| draft.set_root(root));
        self.set.iter().for_each(|assignment| draft.set(assignment));
        Plan::new(draft)
    }
}

/// Checks the plan's data, and says what it is.
pub fn inspect_data(plan: Plan, terminal: &Terminal) -> Inspection {
    match &plan.data.root {
        Root::Folder(root) => {
            terminal.fact("data", std::path::absolute(root).as_ref().unwrap_or(root).to_string_lossy())
        }
        Root::Synthetic(_) => terminal.fact("data", "synthetic"),
    }
    let inspection = inspect(plan, &default_cache(), terminal);
    if let Some(example) = inspection.samples.first() {
        let splits = Split::ALL.map(|split| format!("{} {split}", inspection.split(split).count()));
        terminal.fact("pairs", format!("{}: {}", count(inspection.samples.len(), "sample"), splits.join(", ")));
        let mask = example.pair.mask.to_string();
        let mask = mask.strip_prefix(&*inspection.root.join("").to_string_lossy()).unwrap_or(&mask);
        terminal.fact("", format!("paired by name, as {} with {mask}", example.pair.name));
    }
    inspection
}

#[derive(clap::Args)]
pub struct DeviceOption {
    /// auto, cpu, cuda[:N] or wgpu[:N]
    #[arg(long, default_value = "auto")]
    device: Request,
}

impl DeviceOption {
    pub fn choose(&self, terminal: &Terminal) -> Result<ReadyDevice> {
        let device = ReadyDevice::choose(self.device)?;
        terminal.fact("device", device.description());
        terminal.report(device.warnings());
        Ok(device)
    }
}
