use super::Session;
use crate::device::cuda::Driver;
use crate::device::host::{self, Memory};
use crate::device::nvrtc::{self, Nvrtc};
use crate::device::python::PyTorch;
use crate::device::wgpu::Adapter;
use crate::device::{Kernels, Request, Target};
use crate::diagnostic::{Diagnostics, Result};
use crate::nn::Isa;
use std::path::{Path, PathBuf};

#[non_exhaustive]
pub struct MachineReport {
    pub simd: &'static str,
    pub threads: usize,
    pub memory: Option<Memory>,
    /// In the working folder.
    pub free_disk_bytes: Option<u64>,
    pub cache: PathBuf,
    pub free_cache_bytes: Option<u64>,
    pub driver: Result<Driver>,
    pub cuda_visible_devices: Option<String>,
    pub nvrtc: Vec<Nvrtc>,
    pub adapters: Vec<Adapter>,
    pub pytorch: Option<PyTorch>,
    /// Whether that PyTorch can use the cards.
    pub pytorch_fits: bool,
    /// Absent if no device got as far as the test.
    pub self_test: Option<SelfTestReport>,
    /// The device can be trained on unless one of these is an error.
    pub diagnostics: Diagnostics,
}

#[non_exhaustive]
pub struct SelfTestReport {
    pub target: Target,
    pub description: String,
    /// The fastest kernels that passed, with their largest relative error.
    pub passed: Option<(Kernels, f32)>,
    /// The file that remembers a pass.
    pub record: PathBuf,
}

impl Session {
    /// Examines the machine, and tests the device.
    pub fn doctor(&self) -> MachineReport {
        let supervisor = self.supervisor();
        let driver = supervisor.driver();
        let pytorch = PyTorch::find();
        let misfit = pytorch.as_ref().zip(driver.as_ref().ok()).and_then(|(pytorch, driver)| pytorch.misfit(driver));
        let mut report = MachineReport {
            simd: Isa::best().name(),
            threads: rayon::current_num_threads(),
            memory: host::memory(),
            free_disk_bytes: host::disk(Path::new(".")),
            cache: self.cache.clone(),
            free_cache_bytes: host::disk(&self.cache),
            cuda_visible_devices: std::env::var("CUDA_VISIBLE_DEVICES").ok(),
            nvrtc: nvrtc::installed(),
            adapters: supervisor.adapters().unwrap_or_default(),
            pytorch_fits: driver.is_ok() && misfit.is_none(),
            self_test: None,
            diagnostics: Diagnostics(misfit.into_iter().collect()),
            driver,
            pytorch,
        };
        if let Err(failure) = self.test_device(&mut report) {
            report.diagnostics.extend(failure.0);
        }
        report
    }

    fn test_device(&self, report: &mut MachineReport) -> Result<()> {
        let supervisor = self.supervisor();
        let target = match self.device {
            Request::Named(target) => target,
            Request::Auto => {
                let device = supervisor.choose(Request::Auto)?;
                report.diagnostics.extend(device.warnings.0.clone());
                device.target
            }
        };
        let candidate = supervisor.candidate(target)?;
        // Never from the record: whoever runs this doubts the machine.
        let verdict = supervisor.self_test(&candidate);
        let passed = verdict.as_ref().ok().map(|verdict| (verdict.kernels, verdict.error));
        report.self_test =
            Some(SelfTestReport { target, description: candidate.description, passed, record: candidate.record });
        let warnings = verdict?.warnings();
        if self.device != Request::Auto {
            report.diagnostics.extend(warnings.0);
        }
        Ok(())
    }
}
