//! Asks workers what the drivers have, and fits a device's parts together.

use crate::device::cuda::{Driver, ONLY_A_STUB, Survey};
use crate::device::nvrtc::{self, Nvrtc};
use crate::device::wgpu::{Adapter, Located};
use crate::device::{Kernels, Target, host};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::nn::Isa;
use crate::supervisor::Supervisor;
use crate::supervisor::child::Assignment;
use crate::supervisor::worker::{DeviceSpec, Job};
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
    /// Whether it works in the host's memory.
    pub shares_memory: bool,
    /// The fastest that it can run or, after the self-test, that passed.
    pub kernels: Kernels,
    /// The file that remembers a passed self-test, for this driver, card and build.
    pub record: PathBuf,
    pub(crate) environment: Vec<(&'static str, OsString)>,
}

impl Candidate {
    pub(crate) fn device_spec(&self, kernels: Kernels) -> DeviceSpec {
        DeviceSpec { target: self.target, kernels }
    }
}

pub(crate) struct FoundDriver {
    pub survey: Survey,
    /// LD_LIBRARY_PATH, without the stubs that would stand before the driver.
    search_path: Vec<PathBuf>,
}

fn is_stub(failure: &Diagnostics) -> bool {
    failure.0.iter().any(|error| error.message == ONLY_A_STUB)
}

impl Supervisor<'_> {
    /// If it fails with more to say, that is kept in the cache.
    pub(crate) fn ask<T: DeserializeOwned>(&self, job: Job, environment: &[(&'static str, OsString)]) -> Result<T> {
        let (mut log, path) = (Vec::new(), self.cache.join("device.log"));
        self.assign(Assignment { job, environment, on_event: &mut |_| (), log: &mut log }).map_err(|mut failure| {
            if !log.is_empty() && files::write(&path, log).is_ok() {
                for error in &mut failure.0 {
                    error.notes.push(format!("{} has the raw error", path.display()));
                }
            }
            failure
        })
    }

    pub fn driver(&self) -> Result<Driver> {
        Ok(self.find_driver()?.survey.driver)
    }

    /// Looks past a toolkit's stubs in LD_LIBRARY_PATH.
    pub(crate) fn find_driver(&self) -> Result<FoundDriver> {
        let mut search_path = nvrtc::library_path();
        let mut stub = None;
        loop {
            let variable = ("LD_LIBRARY_PATH", std::env::join_paths(&search_path).unwrap_or_default());
            let failure = match self.ask(Job::ProbeCuda, &[variable]) {
                Ok(survey) => return Ok(FoundDriver { survey, search_path }),
                Err(failure) => failure,
            };
            // In the order in which Burn tries them.
            let mut names = ["libcuda.so", "libcuda.so.1"].into_iter();
            let loaded = names.find_map(|name| search_path.iter().position(|folder| folder.join(name).exists()));
            match loaded {
                Some(index) if is_stub(&failure) => {
                    let folder = search_path.remove(index);
                    stub = Some(failure.0[0].clone().file(folder.display()));
                }
                _ if failure.with_code(Code::NoDriver).is_some() => return Err(stub.map_or(failure, Into::into)),
                _ => return Err(failure),
            }
        }
    }

    pub fn adapters(&self) -> Result<Vec<Adapter>> {
        Ok(self.located_adapters()?.into_iter().map(|located| located.adapter).collect())
    }

    pub(crate) fn located_adapters(&self) -> Result<Vec<Located>> {
        self.ask(Job::ProbeWgpu, &[])
    }

    /// Tells this program's file from another build's.
    fn build(&self) -> String {
        format!("{:?}", self.program.metadata().map(|program| (program.len(), program.modified().ok())).ok())
    }

    /// `identity` is whatever else a self-test's verdict depends on.
    fn described(&self, target: Target, name: &str, identity: &str) -> Candidate {
        let digest = xxh3_64(format!("{target} {name} {identity} {}", self.build()).as_bytes());
        Candidate {
            target,
            description: format!("{target} ({name})"),
            free_bytes: None,
            shares_memory: true,
            kernels: Kernels::F32,
            record: self.cache.join(format!("self-test-{digest:016x}")),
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
            Target::Cuda(index) => self.cuda_candidate(&self.find_driver()?, index),
            Target::Wgpu(index) => {
                let adapters = self.located_adapters()?;
                self.check_visible(&adapters, index)?;
                self.wgpu_candidate(&adapters, index)
            }
        }
    }

    pub(crate) fn cuda_candidate(&self, found: &FoundDriver, index: usize) -> Result<Candidate> {
        found.survey.check_free(index)?;
        let driver = &found.survey.driver;
        let installed = nvrtc::installed();
        let capabilities = |nvrtc: &Nvrtc| self.ask(Job::ProbeNvrtc(nvrtc.library.clone()), &[]).ok().flatten();
        let (card, nvrtc) = driver.fit_asking(index, &installed, &capabilities)?;

        let environment = nvrtc.environment_for(driver.cuda, found.search_path.clone(), &self.cache);
        let mut environment = environment.map_err(|cause| Diagnostic::cannot_write(&self.cache, cause))?;
        let sources = self.cache.join(format!("kernels-{:016x}", xxh3_64(self.build().as_bytes())));
        environment.push(("SUREFOOT_KERNEL_SOURCES", sources.into()));

        let release = std::fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
        let name = format!("{}, driver for CUDA {}, NVRTC {}", card.name, driver.cuda, nvrtc.version);
        Ok(Candidate {
            free_bytes: Some(card.free_bytes),
            shares_memory: false,
            kernels: if card.has_bf16() { Kernels::Bf16 } else { Kernels::F32 },
            environment,
            ..self.described(Target::Cuda(index), &name, &format!("{release} {nvrtc:?}"))
        })
    }

    pub(crate) fn wgpu_candidate(&self, adapters: &[Located], index: usize) -> Result<Candidate> {
        let target = Target::Wgpu(index);
        let Some(Located { adapter, .. }) = adapters.get(index) else {
            let names =
                adapters.iter().enumerate().map(|(index, found)| format!("wgpu:{index} ({})", found.adapter.name));
            let error = if adapters.is_empty() {
                Diagnostic::error(Code::NoDevice, "no Vulkan or Metal adapter was found")
                    .help("install the graphics card's Vulkan driver")
            } else {
                Diagnostic::error(Code::NoDevice, format!("there is no {target}"))
                    .help(format!("there is {}", list(names)))
            };
            return Err(error.into());
        };
        let name = format!("{}, {}", adapter.name, adapter.driver.trim());
        Ok(Candidate { shares_memory: !adapter.discrete, ..self.described(target, &name, "") })
    }

    /// Fails if the adapter is a card that CUDA_VISIBLE_DEVICES hides, which Vulkan takes no notice of.
    fn check_visible(&self, adapters: &[Located], index: usize) -> Result<()> {
        let is_nvidia = adapters.get(index).is_some_and(|located| located.is_nvidia);
        let Some(visible) = std::env::var("CUDA_VISIBLE_DEVICES").ok().filter(|_| is_nvidia) else { return Ok(()) };
        let driver = self.find_driver().ok();
        let is_visible = |located: &Located| {
            let mut known = driver.iter().zip(&located.pci_address);
            known.any(|(driver, address)| driver.survey.card_at(address).is_some())
        };
        if is_visible(&adapters[index]) {
            return Ok(());
        }
        let help = match adapters.iter().position(is_visible) {
            Some(other) => format!("`--device wgpu:{other}` is a card that it leaves"),
            None => "if the card is yours to use, run `unset CUDA_VISIBLE_DEVICES`".into(),
        };
        let message = format!("wgpu:{index} is not among the cards that CUDA_VISIBLE_DEVICES=\"{visible}\" leaves");
        Err(Diagnostic::error(Code::HiddenCard, message).help(help).into())
    }
}
