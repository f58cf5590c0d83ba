//! What the machine has, and which of it can be used. Burn panics on a device that isn't there, and a broken driver can
//! hang, so [`cuda::probe`] and [`wgpu::probe`] are run first, in a process of their own.

pub mod cuda;
pub mod host;
pub mod nvrtc;
pub mod python;
pub mod wgpu;

#[cfg(feature = "cuda")]
mod libcuda;

use crate::diagnostic::{Code, Diagnostic, Result};
use crate::nn::{Engine, Isa};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Cpu,
    Cuda(usize),
    /// Numbered as [`wgpu::probe`] lists them.
    Wgpu(usize),
}

/// As `--device` spells it.
impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Wgpu(index) => write!(f, "wgpu:{index}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Auto,
    /// Never falls back to another.
    Named(Target),
}

impl FromStr for Request {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (kind, index) = text.split_once(':').map_or((text, Some(0)), |(kind, index)| (kind, index.parse().ok()));
        match (kind, index) {
            _ if text == "auto" => Ok(Self::Auto),
            _ if text == "cpu" => Ok(Self::Named(Target::Cpu)),
            ("cuda", Some(index)) => Ok(Self::Named(Target::Cuda(index))),
            ("wgpu", Some(index)) => Ok(Self::Named(Target::Wgpu(index))),
            _ => Err("expected auto, cpu, cuda, cuda:N, wgpu or wgpu:N"),
        }
    }
}

/// Which of the layers' forms a device runs, the slowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernels {
    /// Burn's own operations, in f32.
    Unfused,
    F32,
    /// On tensor cores or with AVX-512 BF16, with f32 weights.
    Bf16,
}

impl Display for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["unfused f32", "f32", "bf16"][*self as usize])
    }
}

/// A device that this process can compute on.
pub struct ReadyDevice {
    engine: Engine,
    target: Target,
}

impl ReadyDevice {
    /// In f32, with the best instructions that it has.
    pub fn cpu() -> Self {
        Self { engine: Engine::fused_cpu(Isa::best()), target: Target::Cpu }
    }

    /// Only for a target that passed its probe, in a process with the environment that the probe asked for.
    pub(crate) fn open(target: Target, kernels: Kernels) -> Result<Self> {
        let device = match target {
            Target::Cpu => {
                let isa = Isa::bf16().filter(|_| kernels == Kernels::Bf16).unwrap_or_else(Isa::best);
                return Ok(Self { engine: Engine::fused_cpu(isa), target });
            }
            Target::Cuda(index) => cuda::open(index),
            Target::Wgpu(index) => wgpu::open(index),
        };
        let device = device.ok_or_else(|| {
            Diagnostic::error(Code::NoDevice, format!("{target} has gone")).help("run `surefoot doctor`")
        })?;
        let engine = match kernels {
            #[cfg(feature = "gpu")]
            Kernels::F32 => Engine::fused_gpu(device, crate::nn::Arithmetic::F32),
            #[cfg(feature = "gpu")]
            Kernels::Bf16 => Engine::fused_gpu(device, crate::nn::Arithmetic::Bf16),
            _ => Engine::portable(device),
        };
        Ok(Self { engine, target })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn target(&self) -> Target {
        self.target
    }
}

/// Of CUDA, or a card's compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version(pub u32, pub u32);

impl Version {
    /// From the start of `12.8.93`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.').map(|part| part.parse().ok());
        Some(Self(parts.next()??, parts.next()??))
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a version")
    }
}
