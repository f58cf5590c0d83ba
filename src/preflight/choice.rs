//! Choosing a device, which must pass the self-test.

use super::probe::Candidate;
use super::self_test::Coverage;
use crate::device::cuda::{self, Survey};
use crate::device::{Kernels, Request, Target};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::supervisor::Supervisor;
use crate::supervisor::worker::Job;
use serde::{Deserialize, Serialize};
use surefoot_core::files;

/// A passed self-test.
#[derive(Serialize, Deserialize)]
pub struct Verdict {
    /// The fastest that passed.
    pub kernels: Kernels,
    /// Their largest relative error.
    pub error: f32,
    /// How the faster ones failed.
    failure: Option<Diagnostics>,
    #[serde(default)]
    coverage: Coverage,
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
pub struct TestedDevice {
    device: Candidate,
    /// Why a machine without an NVIDIA card has this one.
    pub reason: Option<String>,
    /// Why a better one wasn't taken.
    pub warnings: Diagnostics,
}

impl std::ops::Deref for TestedDevice {
    type Target = Candidate;

    fn deref(&self) -> &Candidate {
        &self.device
    }
}

impl Supervisor<'_> {
    /// Tries the fused kernels in f32, then in bf16 if those pass, or Burn's own if they don't. A pass is remembered.
    pub fn self_test(&self, device: &Candidate) -> Result<Verdict> {
        self.self_test_of(device, Coverage::ALL)
    }

    fn self_test_of(&self, device: &Candidate, coverage: Coverage) -> Result<Verdict> {
        let test = |kernels| {
            let job = Job::SelfTest(device.device_spec(kernels), coverage);
            self.ask::<f32>(job, &device.environment)
        };
        let passed = |kernels, error, failure: Option<Diagnostics>| Verdict { kernels, error, failure, coverage };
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

    fn tested(&self, device: Candidate, needed: Coverage) -> Result<TestedDevice> {
        // The CPU is tested only by `doctor`.
        let trusted = Verdict { kernels: device.kernels, error: 0.0, failure: None, coverage: Coverage::ALL };
        let recorded = std::fs::read(&device.record).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let verdict = match recorded.or((device.target == Target::Cpu).then_some(trusted)) {
            Some(verdict) if verdict.coverage.union(needed) == verdict.coverage => verdict,
            Some(verdict) => self.self_test_of(&device, verdict.coverage.union(needed))?,
            None => self.self_test_of(&device, needed)?,
        };
        let warnings = verdict.warnings();
        Ok(TestedDevice { reason: None, warnings, device: Candidate { kernels: verdict.kernels, ..device } })
    }

    /// A device on which all kernels have passed the self-test.
    pub fn choose(&self, request: Request) -> Result<TestedDevice> {
        self.choose_for(request, Coverage::ALL)
    }

    /// A device on which the `needed` kernels have passed the self-test.
    pub fn choose_for(&self, request: Request, needed: Coverage) -> Result<TestedDevice> {
        let Request::Named(target) = request else { return self.choose_best(needed) };
        self.candidate(target).and_then(|device| self.tested(device, needed)).map_err(|failure| {
            Diagnostics(failure.0.into_iter().map(|error| error.help("`--device cpu` works everywhere")).collect())
        })
    }

    /// The first that works of the CUDA cards, the roomiest first; a GPU through wgpu; and the CPU.
    fn choose_best(&self, needed: Coverage) -> Result<TestedDevice> {
        let mut failures = Diagnostics::default();
        let driver = unless_failed(self.find_driver(), &mut failures)?;
        let mut gpu = None;
        if let Some(driver) = &driver {
            let mut cards = Vec::from_iter(driver.survey.driver.cards.iter().enumerate());
            cards.sort_by_key(|(_, card)| std::cmp::Reverse(card.free_bytes >> 30));
            for (index, _) in cards {
                let tested = self.cuda_candidate(driver, index).and_then(|device| self.tested(device, needed));
                gpu = unless_failed(tested, &mut failures)?;
                if gpu.is_some() {
                    break;
                }
            }
        }
        if gpu.is_none() {
            let tested = self.through_wgpu(driver.as_ref().map(|driver| &driver.survey), needed);
            gpu = unless_failed(tested, &mut failures)?.flatten();
        }
        let mut chosen = match gpu {
            Some(gpu) => gpu,
            None => self.tested(self.candidate(Target::Cpu)?, needed)?,
        };
        // Several cards often fail for one cause.
        failures.0.dedup_by(|next, last| next.message == last.message && next.notes == last.notes);
        for failure in failures.0 {
            if failure.code == Code::NoDriver && !cuda::has_card() {
                chosen.reason = Some(failure.message);
            } else {
                let message = format!("using {}, because {}", chosen.target, failure.message);
                chosen.warnings.push(Diagnostic { severity: Severity::Warning, message, ..failure });
            }
        }
        Ok(chosen)
    }

    /// Vulkan lists every card, so where any is hidden, full or broken, only one that CUDA shows to be free will do.
    fn through_wgpu(&self, survey: Option<&Survey>, needed: Coverage) -> Result<Option<TestedDevice>> {
        let is_free = |card: usize| survey.is_some_and(|survey| survey.check_free(card).is_ok());
        let cards = survey.map_or(0, |survey| survey.driver.cards.len());
        let any_will_do = std::env::var_os("CUDA_VISIBLE_DEVICES").is_none() && (0..cards).all(is_free);
        let adapters = self.located_adapters()?;
        let index = adapters.iter().position(|located| {
            let card = survey.zip(located.pci_address.as_ref()).and_then(|(survey, address)| survey.card_at(address));
            !located.adapter.software && (any_will_do || card.is_some_and(is_free))
        });
        index.map(|index| self.tested(self.wgpu_candidate(&adapters, index)?, needed)).transpose()
    }
}

/// Notes a device's failure, so that the next can be tried. A Ctrl-C ends the search.
fn unless_failed<T>(result: Result<T>, failures: &mut Diagnostics) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(failure) if failure.with_code(Code::Interrupted).is_some() => Err(failure),
        Err(failure) => {
            failures.extend(failure.0);
            Ok(None)
        }
    }
}
