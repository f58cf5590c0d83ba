//! The flags that several commands share.

use crate::api::{ConfigSource, PATIENCE, Session};
use crate::device::Request;
use crate::infer;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct ConfigOptions {
    /// A config: looked for here, in configs/, then among the presets (demo, isic2017, camvid and their variants)
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data folder, in place of `data.root`
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Change one setting, as in train.epochs=10; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigOptions {
    pub fn source(&self) -> ConfigSource {
        ConfigSource { file: self.config.clone(), data: self.data.clone(), settings: self.set.clone() }
    }
}

/// How models make masks.
#[derive(clap::Args)]
pub struct MaskOptions {
    /// Average over the flips that training used
    #[arg(long)]
    flips: bool,
    /// The probability above which a pixel is foreground, for two classes [default: the model's own, or 0.5]
    #[arg(long, value_name = "P")]
    threshold: Option<f64>,
    /// Keep only the largest component of each class
    #[arg(long)]
    largest: bool,
    /// Fill the background that an object encloses
    #[arg(long)]
    fill_holes: bool,
    /// Leave out the threshold and the post-processing that the model chose on validation data
    #[arg(long)]
    untuned: bool,
}

impl MaskOptions {
    pub fn options(&self) -> infer::Options {
        let &Self { flips, threshold, largest, fill_holes, untuned } = self;
        infer::Options { flips, threshold, largest, fill_holes, untuned }
    }
}

#[derive(clap::Args)]
pub struct DeviceOptions {
    /// auto, cpu, cuda[:N] or wgpu[:N]
    #[arg(long = "device", value_name = "DEVICE", default_value = "auto")]
    request: Request,
    /// How long a driver or a step may be silent before it counts as hung; compiling gets 15 times as long
    #[arg(long, value_name = "SECONDS", default_value_t = PATIENCE.as_secs() as u32, value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
}

impl DeviceOptions {
    pub fn apply(&self, session: Session) -> Session {
        session.with_device(self.request).with_patience(Duration::from_secs(self.patience.into()))
    }
}
