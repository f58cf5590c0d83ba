//! A config for a data folder, and for this machine.

use super::{ConfigSource, Session};
use crate::config::{Backbone, Plan};
use crate::data::DatasetSpec;
use crate::data::tools::init::{Machine, Proposal, propose_for};
use crate::device::Target;
use crate::diagnostic::Result;
use crate::fetch;
use crate::model::Architecture;
use crate::preflight::{Bench, Coverage, TestedDevice};
use crate::run::PublishedWeights;
use crate::train::trial::Workload;
use std::cell::OnceCell;
use std::path::Path;

/// The device is tested only once the data has passed.
struct ThisMachine<'a> {
    session: &'a Session,
    device: OnceCell<Result<TestedDevice>>,
}

impl ThisMachine<'_> {
    fn device(&self) -> Result<&TestedDevice> {
        self.device.get_or_init(|| self.session.choose_device(Coverage::ALL)).as_ref().map_err(Clone::clone)
    }
}

impl Machine for ThisMachine<'_> {
    fn is_gpu(&self) -> bool {
        self.device().is_ok_and(|device| device.target != Target::Cpu)
    }

    fn has_weights(&self, backbone: Backbone) -> bool {
        fetch::weights(&PublishedWeights::in_cache(backbone, &self.session.cache), self.session).is_ok()
    }

    fn step_seconds(&self, plan: &Plan, reading: &DatasetSpec) -> Result<Option<f64>> {
        let workload = Workload {
            architecture: Architecture::planned(plan, reading.channels, reading.head),
            size: plan.data.patch.or(plan.data.size).unwrap_or(reading.size),
            dice: plan.loss.dice,
        };
        let supervisor = self.session.supervisor();
        let bench = Bench { workload, ..Bench::without_data(&supervisor, self.device()?, plan)? };
        Ok(bench.row(plan.train.batch_size)?.step_seconds)
    }
}

impl Session {
    /// Proposes a config around `settings`, and writes nothing. It names the folder as `written`.
    pub fn init(&self, folder: &Path, written: &Path, settings: &[String]) -> Result<Proposal> {
        let machine = ThisMachine { session: self, device: OnceCell::new() };
        let source = ConfigSource { settings: settings.into(), ..ConfigSource::data(folder) };
        let inherited = self.inheritance(&self.plan(&source)?)?.map(|own| own.settings);
        let settings = [settings, &inherited.unwrap_or_default()].concat();
        propose_for(folder, written, &settings, &machine, &self.cache, self)
    }
}
