//! Choosing a device: probe it, fit its parts together, and have it pass the self-test.

use super::Supervisor;
use super::child::Assignment;
use super::worker::Job;
use crate::device::cuda::{self, Driver};
use crate::device::wgpu::Adapter;
use crate::device::{Request, Target, nvrtc};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::ops::Isa;
use serde::de::DeserializeOwned;
use std::ffi::OsString;
use std::path::PathBuf;
use surefoot_core::files;
use surefoot_core::words::{count, list};
use xxhash_rust::xxh3::xxh3_64;

/// A device whose parts fit together. It hasn't computed anything yet.
pub struct Candidate {
    pub target: Target,
    pub description: String,
    /// Known for a CUDA card.
    pub free_bytes: Option<u64>,
    /// The file that remembers a passed self-test, for this driver, card and build.
    pub record: PathBuf,
    pub(super) environment: Vec<(&'static str, OsString)>,
}

/// A device that can be trained on.
pub struct Chosen {
    device: Candidate,
    /// Why a better one wasn't taken.
    pub warnings: Diagnostics,
}

impl std::ops::Deref for Chosen {
    type Target = Candidate;

    fn deref(&self) -> &Candidate {
        &self.device
    }
}

impl Supervisor<'_> {
    /// If it fails with more to say, that is kept in the cache.
    fn ask<T: DeserializeOwned>(&self, job: Job, environment: &[(&'static str, OsString)]) -> Result<T> {
        let (mut log, path) = (Vec::new(), self.cache.join("device.log"));
        self.assign(Assignment { job, environment, on_event: &mut |_| (), log: &mut log }).map_err(|mut failure| {
            if !log.is_empty() && files::write(&path, log).is_ok() {
                failure
                    .0
                    .iter_mut()
                    .for_each(|error| error.notes.push(format!("{} has the raw error", path.display())));
            }
            failure
        })
    }

    pub fn driver(&self) -> Result<Driver> {
        self.ask(Job::ProbeCuda, &[])
    }

    pub fn adapters(&self) -> Result<Vec<Adapter>> {
        self.ask(Job::ProbeWgpu, &[])
    }

    /// `identity` is whatever else a self-test's verdict depends on.
    fn described(&self, target: Target, name: &str, identity: &str) -> Candidate {
        let build = self.program.metadata().map(|program| (program.len(), program.modified().ok())).ok();
        let record = self
            .cache
            .join(format!("self-test-{:016x}", xxh3_64(format!("{target} {name} {identity} {build:?}").as_bytes())));
        Candidate { target, description: format!("{target} ({name})"), free_bytes: None, record, environment: vec![] }
    }

    pub fn candidate(&self, target: Target) -> Result<Candidate> {
        match target {
            Target::Cpu => Ok(self.described(
                target,
                &format!("{}, {}", Isa::best().name(), count(rayon::current_num_threads(), "thread")),
                "",
            )),
            Target::Cuda(index) => {
                let (driver, installed) = (self.driver()?, nvrtc::installed());
                let (card, nvrtc) = driver.fit(index, &installed)?;
                let release = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
                let name = format!("{}, driver for CUDA {}, NVRTC {}", card.name, driver.cuda, nvrtc.version);
                let environment =
                    nvrtc.environment(&self.cache).map_err(|cause| Diagnostic::cannot_write(&self.cache, cause))?;
                Ok(Candidate {
                    free_bytes: Some(card.free_bytes),
                    environment,
                    ..self.described(target, &name, &format!("{release} {nvrtc:?}"))
                })
            }
            Target::Wgpu(index) => {
                let adapters = self.adapters()?;
                let adapter = adapters.get(index).ok_or_else(|| {
                    let names =
                        adapters.iter().enumerate().map(|(index, adapter)| format!("wgpu:{index} ({})", adapter.name));
                    match adapters.len() {
                        0 => Diagnostic::error(Code::NoDevice, "no Vulkan or Metal adapter was found")
                            .help("install the graphics card's Vulkan driver"),
                        _ => Diagnostic::error(Code::NoDevice, format!("there is no {target}"))
                            .help(format!("there is {}", list(names))),
                    }
                })?;
                Ok(self.described(target, &adapter.name, &adapter.driver))
            }
        }
    }

    /// Returns the largest relative error, and remembers a pass.
    pub fn self_test(&self, device: &Candidate) -> Result<f32> {
        self.progress.start(&format!("testing {}", device.target), 1);
        let result = self.ask(Job::SelfTest(device.target), &device.environment);
        self.progress.finish();
        // Without the record, the test only runs again.
        let _ = if result.is_ok() {
            files::write(&device.record, &device.description)
        } else {
            std::fs::remove_file(&device.record)
        };
        result
    }

    fn tested(&self, target: Target) -> Result<Chosen> {
        let device = self.candidate(target)?;
        if target != Target::Cpu && !device.record.exists() {
            self.self_test(&device)?;
        }
        Ok(Chosen { device, warnings: Diagnostics::default() })
    }

    pub fn choose(&self, request: Request) -> Result<Chosen> {
        let Request::Named(target) = request else { return self.choose_best() };
        self.tested(target).map_err(|failure| {
            Diagnostics(failure.0.into_iter().map(|error| error.help("`--device cpu` works everywhere")).collect())
        })
    }

    /// The first that works of the CUDA cards, the roomiest first; a GPU through wgpu; and the CPU.
    fn choose_best(&self) -> Result<Chosen> {
        let (mut failures, driver) = (Vec::new(), self.driver());
        let mut cards: Vec<_> = driver.iter().flat_map(|driver| driver.cards.iter().enumerate()).collect();
        cards.sort_by_key(|(_, card)| std::cmp::Reverse(card.free_bytes >> 30));
        let cuda = cards.first().map(|&(index, _)| Target::Cuda(index));
        failures.extend(driver.err().into_iter().flat_map(|failure| failure.0));
        let mut attempt =
            |result: Result<Option<Chosen>>| result.map_err(|failure| failures.extend(failure.0)).ok().flatten();
        let through_wgpu = || {
            let has_gpu = self.adapters()?.first().is_some_and(|adapter| !adapter.software);
            has_gpu.then(|| self.tested(Target::Wgpu(0))).transpose()
        };
        let gpu = attempt(cuda.map(|target| self.tested(target)).transpose()).or_else(|| attempt(through_wgpu()));
        let mut chosen = gpu.map_or_else(|| self.tested(Target::Cpu), Ok)?;
        for failure in failures {
            if failure.code == Code::NoDriver && !cuda::has_card() {
                chosen.device.description += &format!(", chosen because {}", failure.message);
            } else {
                let message = format!("using {}, because {}", chosen.target, failure.message);
                chosen.warnings.push(Diagnostic { severity: Severity::Warning, message, ..failure });
            }
        }
        Ok(chosen)
    }
}
