//! Choosing a device: probe it, fit its parts together, and have it pass the self-test.

use super::Supervisor;
use super::child::Assignment;
use super::worker::{Job, Seat};
use crate::device::cuda::{self, Driver};
use crate::device::wgpu::Adapter;
use crate::device::{Kernels, Request, Target, host, nvrtc};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::ops::Isa;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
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
    /// Whether it works in the host's memory.
    pub shares_memory: bool,
    /// The fastest that it can run or, after the self-test, that passed.
    pub kernels: Kernels,
    /// The file that remembers a passed self-test, for this driver, card and build.
    pub record: PathBuf,
    pub(super) environment: Vec<(&'static str, OsString)>,
}

impl Candidate {
    pub(super) fn seat(&self, kernels: Kernels) -> Seat {
        Seat { target: self.target, kernels }
    }
}

/// A passed self-test.
#[derive(Serialize, Deserialize)]
pub struct Verdict {
    /// The fastest that passed.
    pub kernels: Kernels,
    /// Their largest relative error.
    pub error: f32,
    /// How the faster ones failed.
    failure: Option<Diagnostics>,
}

impl Verdict {
    pub fn warnings(&self) -> Diagnostics {
        let (instead, failed) = match self.kernels {
            Kernels::Unfused => ("Burn's slower, unfused layers", "the fused ones"),
            _ => ("f32", "bf16"),
        };
        let warning = |failure: &Diagnostic| {
            let message = format!("using {instead}, because {failed} failed the self-test: {}", failure.message);
            Diagnostic { severity: Severity::Warning, message, help: vec![], ..failure.clone() }
                .help("after a change to the driver or NVRTC, `surefoot doctor` tests again")
        };
        Diagnostics(self.failure.iter().flat_map(|failure| &failure.0).map(warning).collect())
    }
}

/// A lack of memory or a Ctrl-C says nothing against the kernels, and must not be remembered.
fn is_about_kernels(failure: &Diagnostics) -> bool {
    [Code::Memory, Code::Interrupted].iter().all(|&code| failure.with_code(code).is_none())
}

/// A device that can be trained on.
pub struct Chosen {
    device: Candidate,
    /// Why a machine without an NVIDIA card has this one.
    pub reason: Option<String>,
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
    pub(super) fn ask<T: DeserializeOwned>(&self, job: Job, environment: &[(&'static str, OsString)]) -> Result<T> {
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
        let description = format!("{target} ({name})");
        Candidate {
            target,
            description,
            free_bytes: None,
            shares_memory: true,
            kernels: Kernels::F32,
            record,
            environment: vec![],
        }
    }

    pub fn candidate(&self, target: Target) -> Result<Candidate> {
        match target {
            Target::Cpu => {
                let facts = [Isa::best().name().into(), count(rayon::current_num_threads(), "thread")];
                let name = Vec::from_iter(host::processor().into_iter().chain(facts)).join(", ");
                let kernels = Isa::bf16().map_or(Kernels::F32, |_| Kernels::Bf16);
                Ok(Candidate { kernels, ..self.described(target, &name, "") })
            }
            Target::Cuda(index) => {
                let (driver, installed) = (self.driver()?, nvrtc::installed());
                let (card, nvrtc) = driver.fit(index, &installed)?;
                let release = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
                let name = format!("{}, driver for CUDA {}, NVRTC {}", card.name, driver.cuda, nvrtc.version);
                let environment =
                    nvrtc.environment(&self.cache).map_err(|cause| Diagnostic::cannot_write(&self.cache, cause))?;
                Ok(Candidate {
                    free_bytes: Some(card.free_bytes),
                    shares_memory: false,
                    kernels: if card.has_bf16() { Kernels::Bf16 } else { Kernels::F32 },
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
                let name = format!("{}, {}", adapter.name, adapter.driver.trim());
                Ok(Candidate { shares_memory: !adapter.discrete, ..self.described(target, &name, "") })
            }
        }
    }

    /// Tries the fused kernels in f32, then in bf16 if those pass, or Burn's own if they don't. A pass is remembered.
    pub fn self_test(&self, device: &Candidate) -> Result<Verdict> {
        let test = |kernels| self.ask::<f32>(Job::SelfTest(device.seat(kernels)), &device.environment);
        let passed = |kernels, error, failure: Option<Diagnostics>| Verdict { kernels, error, failure };
        self.progress.start(&format!("testing {}", device.target), 1);
        let verdict = match test(Kernels::F32) {
            Ok(error) if device.kernels == Kernels::Bf16 => match test(Kernels::Bf16) {
                Ok(error) => Ok(passed(Kernels::Bf16, error, None)),
                Err(failure) if is_about_kernels(&failure) => Ok(passed(Kernels::F32, error, Some(failure))),
                Err(failure) => Err(failure),
            },
            Ok(error) => Ok(passed(Kernels::F32, error, None)),
            Err(failure) if device.target != Target::Cpu && is_about_kernels(&failure) => {
                test(Kernels::Unfused).map(|error| passed(Kernels::Unfused, error, Some(failure)))
            }
            Err(failure) => Err(failure),
        };
        self.progress.finish();
        // Without the record, the test only runs again.
        let _ = match &verdict {
            Ok(verdict) => files::write(&device.record, serde_json::json!(verdict).to_string()),
            Err(_) => std::fs::remove_file(&device.record),
        };
        verdict
    }

    fn tested(&self, target: Target) -> Result<Chosen> {
        let device = self.candidate(target)?;
        let recorded = std::fs::read(&device.record).ok().and_then(|text| serde_json::from_slice(&text).ok());
        // The CPU is tested only by `doctor`.
        let recorded = recorded.or((target == Target::Cpu).then_some(Verdict {
            kernels: device.kernels,
            error: 0.0,
            failure: None,
        }));
        let verdict = recorded.map_or_else(|| self.self_test(&device), Ok)?;
        Ok(Chosen {
            reason: None,
            warnings: verdict.warnings(),
            device: Candidate { kernels: verdict.kernels, ..device },
        })
    }

    /// A device that has passed its self-test.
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
                chosen.reason = Some(failure.message);
            } else {
                let message = format!("using {}, because {}", chosen.target, failure.message);
                chosen.warnings.push(Diagnostic { severity: Severity::Warning, message, ..failure });
            }
        }
        Ok(chosen)
    }
}
