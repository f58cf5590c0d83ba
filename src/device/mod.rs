//! Choosing a device. Burn panics on one that isn't there, so each is probed first.

mod cuda;
mod wgpu;

use crate::config::{Plan, Precision, setting};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::ops::{Engine, Isa};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Auto,
    Cpu,
    Cuda(usize),
    Wgpu(usize),
}

impl FromStr for Request {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (kind, index) = text.split_once(':').map_or((text, Some(0)), |(kind, index)| (kind, index.parse().ok()));
        match (kind, index) {
            _ if text == "auto" => Ok(Self::Auto),
            _ if text == "cpu" => Ok(Self::Cpu),
            ("cuda", Some(index)) => Ok(Self::Cuda(index)),
            ("wgpu", Some(index)) => Ok(Self::Wgpu(index)),
            _ => Err("expected auto, cpu, cuda, cuda:N, wgpu or wgpu:N"),
        }
    }
}

/// A device that answered its probe.
pub struct ReadyDevice {
    engine: Engine,
    id: String,
    description: String,
    warnings: Diagnostics,
}

/// Why a device can't be used.
struct Unusable {
    cause: String,
    fix: String,
    /// Whether the user has the hardware, and so would expect it to be used.
    is_present: bool,
}

impl Unusable {
    fn into_diagnostic(self, severity: Severity, message: String) -> Diagnostic {
        Diagnostic::new(severity, Code::NoDevice, message).note(self.cause).help(self.fix)
    }
}

impl ReadyDevice {
    /// A device asked for by name never falls back to another.
    pub fn choose(request: Request) -> Result<Self> {
        let named = |found: std::result::Result<Self, Unusable>, kind: &str| {
            found.map_err(|why| {
                why.into_diagnostic(Severity::Error, format!("{kind} can't be used"))
                    .help("`--device cpu` works everywhere")
                    .into()
            })
        };
        match request {
            Request::Cpu => Ok(Self::cpu()),
            Request::Cuda(index) => named(cuda::probe(index), "CUDA"),
            Request::Wgpu(index) => named(wgpu::probe(index, true), "wgpu"),
            Request::Auto => Ok(cuda::probe(0).unwrap_or_else(Self::without_cuda)),
        }
    }

    fn without_cuda(why: Unusable) -> Self {
        let mut device = wgpu::probe(0, false).unwrap_or_else(|_| Self::cpu());
        if why.is_present {
            let message = format!("there is an NVIDIA card, but CUDA can't use it; using {} instead", device.id);
            device.warnings.push(why.into_diagnostic(Severity::Warning, message));
        } else {
            let others = if device.is_cpu() { ", and there is no other GPU" } else { "" };
            device.description += &format!(", chosen because {}{others}", why.cause);
        }
        device
    }

    fn new(engine: Engine, id: String, name: &str) -> Self {
        Self { engine, description: format!("{id} ({name})"), id, warnings: Diagnostics::default() }
    }

    fn cpu() -> Self {
        let (isa, threads) = (Isa::best(), surefoot_core::words::count(rayon::current_num_threads(), "thread"));
        Self::new(Engine::fused_cpu(isa), "cpu".into(), &format!("{}, {threads}", isa.name()))
    }

    /// Fails if the plan asks for a precision that the device can't train in.
    pub fn check_precision(&self, plan: &Plan) -> Result<()> {
        if plan.train.precision != Precision::Bf16 {
            return Ok(());
        }
        let error = Diagnostic::error(Code::Precision, format!("this release has no bf16 kernels for {}", self.id));
        Err(error
            .mark(plan.origin("train.precision"), "asked for here")
            .fix("train in f32", [setting("train.precision", "auto")])
            .into())
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// As `--device` spells it.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is_cpu(&self) -> bool {
        self.id == "cpu"
    }

    pub fn description(&self) -> &str {
        &self.description
    }

    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }
}
