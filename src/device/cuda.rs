//! What NVIDIA's driver has, and whether driver, card and NVRTC fit together.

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
    pub cards: Vec<Card>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub capability: Version,
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The processes on it, if `nvidia-smi` tells.
    pub holders: Vec<String>,
}

impl Card {
    /// Whether this CUDA can compile for it.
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
    /// The card, with the newest of `installed` that can compile for it and that this driver can run.
    pub fn fit<'a>(&'a self, index: usize, installed: &'a [Nvrtc]) -> Result<(&'a Card, &'a Nvrtc)> {
        let card = self.cards.get(index).ok_or_else(|| {
            let error = Diagnostic::error(
                Code::NoDevice,
                format!("there is no cuda:{index}: the driver sees {}", count(self.cards.len(), "card")),
            );
            error.help("cards are counted from 0, among those that CUDA_VISIBLE_DEVICES leaves")
        })?;
        if self.cuda < OLDEST_CUDA || !card.is_known_to(self.cuda.min(Version(12, 9))) {
            let message = format!("the NVIDIA driver is too old: it runs CUDA {} at most", self.cuda);
            let error = Diagnostic::error(Code::OldDriver, message)
                .note(format!("the kernels need CUDA {OLDEST_CUDA}, and the newest cards 12.8"));
            return Err(error
                .help(NEWER_DRIVER)
                .help("until then, `--device wgpu` reaches the same card through Vulkan")
                .into());
        }
        if card.free_bytes < LEAST_FREE {
            let error = Diagnostic::error(Code::FullCard, format!("the {} is full", card.name)).note(card.memory());
            return Err(error
                .help("wait for those processes or stop them, or choose another card with `--device cuda:N`")
                .into());
        }
        let fits = |nvrtc: &&Nvrtc| {
            (OLDEST_CUDA..=self.cuda).contains(&nvrtc.version)
                && card.is_known_to(nvrtc.version)
                && nvrtc.headers.is_some()
        };
        let nvrtc = installed
            .iter()
            .filter(fits)
            .max_by_key(|nvrtc| nvrtc.version)
            .ok_or_else(|| self.no_nvrtc(card, installed))?;
        Ok((card, nvrtc))
    }

    fn no_nvrtc(&self, card: &Card, installed: &[Nvrtc]) -> Diagnostic {
        let flaw = |nvrtc: &Nvrtc| match nvrtc.version {
            version if version > self.cuda => {
                format!("NVRTC {version} is newer than the driver, which runs CUDA {}", self.cuda)
            }
            version if version < OLDEST_CUDA => format!("NVRTC {version} is older than {OLDEST_CUDA}"),
            version if !card.is_known_to(version) => {
                format!("NVRTC {version} can't compile for compute capability {}", card.capability)
            }
            version => format!("NVRTC {version} has no cuda_runtime.h near it"),
        };
        let install = format!("in the active Python environment, without root: {}", nvrtc::install_command(self.cuda));
        match installed {
            [] => Diagnostic::error(Code::NoNvrtc, "NVRTC, which compiles the kernels, was not found")
                .note(
                    "looked in CUDA_PATH, the conda and Python environments, LD_LIBRARY_PATH and the system's toolkits",
                )
                .help(install),
            _ => Diagnostic::error(Code::NvrtcMismatch, "no NVRTC here fits the driver and the card")
                .findings(installed.iter().map(|nvrtc| (nvrtc.library.display(), flaw(nvrtc))))
                .help(install)
                .help(format!("or {NEWER_DRIVER}")),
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

#[cfg(feature = "cuda")]
pub use with_driver::{open, probe};

#[cfg(not(feature = "cuda"))]
pub fn probe() -> Result<Driver> {
    Err(Diagnostic::error(Code::NoDriver, "this build has no CUDA support")
        .help("build with the default features")
        .into())
}

#[cfg(not(feature = "cuda"))]
pub(super) fn open(_: usize) -> Option<burn::tensor::Device> {
    None
}

#[cfg(feature = "cuda")]
mod with_driver {
    use super::*;
    use cudarc::driver::result::{self as driver, DriverError, device, primary_ctx};
    use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

    pub fn open(index: usize) -> Option<burn::tensor::Device> {
        Some(burn::tensor::Device::cuda(index))
    }

    pub fn probe() -> Result<Driver> {
        // SAFETY: this only tries to load NVIDIA's library, as Burn would.
        if !unsafe { sys::is_culib_present() } {
            let error = Diagnostic::error(Code::NoDriver, "no NVIDIA driver was found");
            return Err(error.help("install NVIDIA's driver; in a container, start it with `--gpus all`").into());
        }
        let mut version = 0;
        // SAFETY: it writes one integer.
        let ready = unsafe { sys::cuDriverGetVersion(&mut version) }.result().and_then(|()| driver::init());
        let cards = ready.and_then(|()| device::get_count()).and_then(|cards| (0..cards).map(card).collect());
        Ok(Driver { cuda: Version(version as u32 / 1000, version as u32 % 1000 / 10), cards: cards.map_err(explain)? })
    }

    fn explain(error: DriverError) -> Diagnostic {
        match (error.0, std::env::var("CUDA_VISIBLE_DEVICES")) {
            (CUresult::CUDA_ERROR_NO_DEVICE, Ok(visible)) => {
                Diagnostic::error(Code::HiddenCard, format!("CUDA_VISIBLE_DEVICES=\"{visible}\" hides every card"))
                    .help("run `unset CUDA_VISIBLE_DEVICES`; under Slurm, ask for a card with `--gres=gpu:1`")
            }
            (CUresult::CUDA_ERROR_NO_DEVICE, _) => {
                Diagnostic::error(Code::HiddenCard, "the NVIDIA driver sees no card")
                    .help("check `nvidia-smi`; a container needs `--gpus all`, and a Slurm job `--gres=gpu:1`")
            }
            (code, _) => Diagnostic::error(Code::DeviceFault, format!("the NVIDIA driver fails with {code:?}"))
                .help("check `nvidia-smi`; after a driver update, restart the machine"),
        }
    }

    fn card(ordinal: i32) -> std::result::Result<Card, DriverError> {
        let card = device::get(ordinal)?;
        let mut address = [0_u8; 32];
        // SAFETY: `card` came from the driver, the context is released after its one use, and `address` is that long.
        let (major, minor, total, free) = unsafe {
            let memory = primary_ctx::retain(card).and_then(|context| {
                let memory = driver::ctx::set_current(context).and_then(|()| driver::mem_get_info());
                primary_ctx::release(card).and(memory)
            });
            let free = match memory {
                Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE)) => 0,
                memory => memory?.0,
            };
            sys::cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 32, card).result()?;
            let major = device::get_attribute(card, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            (
                major,
                device::get_attribute(card, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                device::total_mem(card)?,
                free,
            )
        };
        let holders = holders(String::from_utf8_lossy(&address).trim_end_matches('\0'));
        Ok(Card {
            name: device::get_name(card)?,
            capability: Version(major as u32, minor as u32),
            total_bytes: total as u64,
            free_bytes: free as u64,
            holders,
        })
    }

    fn holders(address: &str) -> Vec<String> {
        let query = ["--query-compute-apps=pid,used_memory,process_name", "--format=csv,noheader", "-i", address];
        let output = std::process::Command::new("nvidia-smi")
            .args(query)
            .output()
            .map(|output| output.stdout)
            .unwrap_or_default();
        let describe = |line: &str| match line.splitn(3, ", ").collect::<Vec<_>>()[..] {
            [pid, memory, name] if pid != std::process::id().to_string() => {
                Some(format!("{name} (process {pid}, {memory})"))
            }
            _ => None,
        };
        String::from_utf8_lossy(&output).lines().filter_map(describe).collect()
    }
}
