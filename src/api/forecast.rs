//! How long a run will take, from its first steps.

use super::budget::SCORING_SHARE;
use crate::config::PRESETS;
use crate::data::{CheckedDataset, Split};
use crate::device::Target;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long steps are watched.
const WATCHED: Duration = Duration::from_secs(2);

pub struct Forecast {
    last_step: usize,
    /// An epoch's time over that of its steps.
    with_validation: f64,
    /// The first step warms up, so the clock starts at the second.
    is_warm: bool,
    start: Option<(usize, Instant)>,
}

impl Forecast {
    pub fn new(data: &CheckedDataset, last_step: usize) -> Self {
        let [train, val] = [Split::Train, Split::Val].map(|split| data.split(split).count() as f64);
        Self { last_step, with_validation: 1.0 + SCORING_SHARE * val / train, is_warm: false, start: None }
    }

    /// As `step` begins: the time that is left, once it can be told.
    pub fn at(&mut self, step: usize) -> Option<Duration> {
        if !std::mem::replace(&mut self.is_warm, true) {
            return None;
        }
        let (first, started) = *self.start.get_or_insert((step, Instant::now()));
        if step <= first || started.elapsed() < WATCHED {
            return None;
        }
        let steps_left = (self.last_step + 1 - step) as f64;
        Some(started.elapsed().mul_f64(self.with_validation * steps_left / (step - first) as f64))
    }
}

/// On the CPU, the preset NAME-cpu.toml for the config NAME.toml, if there is one.
pub fn lighter_preset(config: Option<&Path>, target: Target) -> Option<&'static str> {
    let wanted = format!("{}-cpu.toml", config?.file_stem()?.to_str()?);
    PRESETS.iter().map(|&(name, _)| name).find(|&name| name == wanted && target == Target::Cpu)
}
