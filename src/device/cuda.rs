//! What NVIDIA's driver has, and whether driver, card and NVRTC fit together.

#[doc(hidden)]
pub use crate::compat::cuda::*;

use super::Version;
use super::nvrtc::{self, Nvrtc};
use crate::diagnostic::{Code, Diagnostic, Result};
use serde::{Deserialize, Serialize};
use surefoot_core::words::{bytes, count, list};

/// Burn's kernels are C++17, which NVRTC 11 compiles only if asked. On Linux, crates/nvrtc-cache asks.
const OLDEST_CUDA: Version = if cfg!(target_os = "linux") { Version(11, 7) } else { Version(12, 0) };
/// What a context and the smallest model need.
const LEAST_FREE: u64 = 512 << 20;
const NEWER_DRIVER: &str = "ask for NVIDIA driver 570 or newer, which brings CUDA 12.8";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Driver {
    /// The newest CUDA that it runs.
    pub cuda: Version,
    pub cards: Vec<Gpu>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub capability: Version,
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The processes on it, if `nvidia-smi` tells.
    pub holders: Vec<String>,
}

/// All that a probe learns of the driver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Survey {
    #[serde(flatten)]
    pub driver: Driver,
    /// Each card's place on the PCI bus, by which Vulkan knows it too.
    pub addresses: Vec<Option<String>>,
    /// Why a card doesn't answer. It keeps its place among the driver's cards, with no memory.
    pub faults: Vec<Option<String>>,
}

impl Survey {
    /// Fails unless the card answers and has room.
    pub fn check_free(&self, index: usize) -> Result<()> {
        if let Some(Some(fault)) = self.faults.get(index) {
            let error = Diagnostic::error(Code::DeviceFault, format!("cuda:{index} doesn't answer: {fault}"));
            return Err(error
                .help("check `nvidia-smi` and `dmesg`, or choose another card with `--device cuda:N`")
                .into());
        }
        self.driver.card(index)?.check_room()
    }

    /// The number of the visible card at this PCI address.
    pub fn card_at(&self, address: &str) -> Option<usize> {
        self.addresses.iter().position(|own| own.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(address)))
    }
}

impl Gpu {
    /// Whether this CUDA can compile for it, going by its version alone.
    pub fn is_known_to(&self, cuda: Version) -> bool {
        let first = match self.capability {
            Version(10.., _) => Version(12, 8),
            Version(9, _) => Version(12, 0),
            Version(8, 7..) => Version(11, 8),
            _ => Version(11, 1),
        };
        cuda >= first && (cuda.0 < 13 || self.capability >= Version(7, 5))
    }

    pub fn has_bf16(&self) -> bool {
        self.capability >= Version(8, 0)
    }

    fn check_room(&self) -> Result<()> {
        if self.free_bytes >= LEAST_FREE {
            return Ok(());
        }
        let error = Diagnostic::error(Code::FullCard, format!("the {} is full", self.name)).note(self.memory());
        Err(error.help("wait for those processes or stop them, or choose another card with `--device cuda:N`").into())
    }

    pub fn memory(&self) -> String {
        let holders = if self.holders.is_empty() {
            String::new()
        } else {
            format!("; the rest is held by {}", list(&self.holders))
        };
        format!("{} of {} free{holders}", bytes(self.free_bytes), bytes(self.total_bytes))
    }
}

impl Driver {
    fn card(&self, index: usize) -> Result<&Gpu> {
        self.cards.get(index).ok_or_else(|| {
            let message = format!("there is no cuda:{index}: the driver sees {}", count(self.cards.len(), "card"));
            let error = Diagnostic::error(Code::NoDevice, message);
            error.help("cards are counted from 0, among those that CUDA_VISIBLE_DEVICES leaves").into()
        })
    }

    /// The card, with the best of `installed` that can compile for it and whose code this driver can run.
    pub fn fit<'a>(&'a self, index: usize, installed: &'a [Nvrtc]) -> Result<(&'a Gpu, &'a Nvrtc)> {
        self.fit_asking(index, installed, &|_| None)
    }

    /// As [`Self::fit`]. `capabilities` asks an NVRTC what it compiles for; without an answer, its version decides.
    pub(crate) fn fit_asking<'a>(
        &'a self,
        index: usize,
        installed: &'a [Nvrtc],
        capabilities: &dyn Fn(&Nvrtc) -> Option<Vec<Version>>,
    ) -> Result<(&'a Gpu, &'a Nvrtc)> {
        let card = self.card(index)?;
        if self.cuda < OLDEST_CUDA || !card.is_known_to(self.cuda.min(Version(12, 9))) {
            let message = format!("the NVIDIA driver is too old: it runs CUDA {} at most", self.cuda);
            let error = Diagnostic::error(Code::OldDriver, message)
                .note(format!("the kernels need CUDA {OLDEST_CUDA}, and the newest cards 12.8"));
            return Err(error
                .help(NEWER_DRIVER)
                .help("until then, `--device wgpu` reaches the same card through Vulkan")
                .into());
        }
        card.check_room()?;

        // The newest whose PTX the driver takes, and then the newest of the rest.
        let mut preferred = Vec::from_iter(installed);
        preferred.sort_by_key(|nvrtc| std::cmp::Reverse((nvrtc.version <= self.cuda, nvrtc.version)));
        let mut flaws = Vec::new();
        for nvrtc in preferred {
            match self.flaw(card, nvrtc, capabilities) {
                Some(flaw) => flaws.push((nvrtc.library.display(), flaw)),
                None => return Ok((card, nvrtc)),
            }
        }
        let install =
            format!("without root, and leaving Python's packages alone: {}", nvrtc::install_command(self.cuda));
        let error = if flaws.is_empty() {
            Diagnostic::error(Code::NoNvrtc, "NVRTC, which compiles the kernels, was not found")
                .note(
                    "looked in CUDA_PATH, the conda and Python environments, LD_LIBRARY_PATH and the system's toolkits",
                )
                .help(install)
        } else {
            Diagnostic::error(Code::NvrtcMismatch, "no NVRTC here fits the driver and the card")
                .findings(flaws)
                .help(install)
                .help(format!("or {NEWER_DRIVER}"))
        };
        Err(error.into())
    }

    fn flaw(&self, card: &Gpu, nvrtc: &Nvrtc, capabilities: &dyn Fn(&Nvrtc) -> Option<Vec<Version>>) -> Option<String> {
        let version = nvrtc.version;
        // A driver loads the cubin of any NVRTC of its major version. Only Linux has the library that hands that over.
        let newest = if cfg!(target_os = "linux") { Version(self.cuda.0, u32::MAX) } else { self.cuda };
        let knows_card = || match capabilities(nvrtc) {
            Some(known) => known.contains(&card.capability),
            None => card.is_known_to(version),
        };
        if version > newest {
            Some(format!("NVRTC {version} is newer than the driver, which runs CUDA {}", self.cuda))
        } else if version < OLDEST_CUDA {
            Some(format!("NVRTC {version} is older than {OLDEST_CUDA}"))
        } else if nvrtc.headers.is_none() {
            Some(format!("NVRTC {version} has no cuda_runtime.h near it"))
        } else if !knows_card() {
            Some(format!("NVRTC {version} can't compile for compute capability {}", card.capability))
        } else {
            None
        }
    }
}

/// From the PCI bus, so that it holds without a driver. Only Linux tells.
pub fn has_card() -> bool {
    let read =
        |device: &std::fs::DirEntry, field| std::fs::read_to_string(device.path().join(field)).unwrap_or_default();
    let mut devices = std::fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    devices.any(|device| read(&device, "vendor").starts_with("0x10de") && read(&device, "class").starts_with("0x03"))
}

pub fn probe() -> Result<Driver> {
    Ok(survey()?.driver)
}

/// The message of a probe that loaded a stub.
pub(crate) const ONLY_A_STUB: &str = "no NVIDIA driver was found, only a CUDA toolkit's stub of it";

#[cfg(feature = "cuda")]
pub use super::libcuda::open;
#[cfg(feature = "cuda")]
pub(crate) use super::libcuda::survey;

#[cfg(not(feature = "cuda"))]
pub(crate) fn survey() -> Result<Survey> {
    Err(Diagnostic::error(Code::NoDriver, "this build has no CUDA support")
        .help("build with the default features")
        .into())
}

#[cfg(not(feature = "cuda"))]
pub(super) fn open(_: usize) -> Option<burn::tensor::Device> {
    None
}
