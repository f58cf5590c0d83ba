//! The active Python environment, read from its files: no Python is run.

use super::Version;
use super::cuda::Driver;
use super::nvrtc::matching;
use crate::diagnostic::{Code, Diagnostic};
use serde::Serialize;
use std::env;
use std::path::PathBuf;

/// The active environments, the innermost first, then the Python on the PATH, pip's `--user` folder, and the
/// environment that pip put this program in.
pub(super) fn prefixes() -> Vec<PathBuf> {
    let on_path =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).find(|folder| folder.join("python3").exists());
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(env::var_os).map(PathBuf::from);
    let on_path =
        on_path.and_then(|bin| Some(bin.parent()?.to_owned())).filter(|prefix| prefix != std::path::Path::new("/usr"));
    let own = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.parent()?.to_owned()))
        .filter(|prefix| prefix != std::path::Path::new("/usr"));
    active.chain(on_path).chain(env::home_dir().map(|home| home.join(".local"))).chain(own).collect()
}

pub(super) fn site_packages() -> Vec<PathBuf> {
    prefixes()
        .iter()
        .flat_map(|prefix| matching(prefix, "lib/python3*/*-packages").chain(matching(prefix, "Lib/site-packages")))
        .collect()
}

#[derive(Debug, Serialize)]
pub struct PyTorch {
    pub version: String,
    /// Absent in a build for the CPU.
    pub cuda: Option<Version>,
    pub path: PathBuf,
}

impl PyTorch {
    pub fn find() -> Option<Self> {
        site_packages().into_iter().find_map(|site| {
            let text = std::fs::read_to_string(site.join("torch/version.py")).ok()?;
            let value = |name: &str| {
                let mut assignments = text.lines().filter_map(|line| line.split_once('='));
                assignments
                    .find(|(target, _)| target.split(':').next().map(str::trim) == Some(name))
                    .map(|(_, value)| value.trim().trim_matches(['\'', '"']))
            };
            Some(Self {
                version: value("__version__")?.into(),
                cuda: value("cuda").and_then(Version::parse),
                path: site.join("torch"),
            })
        })
    }

    /// Why it can't use the cards, if it can't. Its kernels come compiled, so a driver of the same major version does.
    pub fn misfit(&self, driver: &Driver) -> Option<Diagnostic> {
        let cause = match self.cuda {
            None => "is built for the CPU only".into(),
            Some(cuda) if cuda.0 > driver.cuda.0 => {
                format!("is built for CUDA {cuda}, and the driver runs CUDA {} at most", driver.cuda)
            }
            Some(cuda) => {
                // Code for one card also runs on the later ones of its generation.
                let generation = |card: &super::cuda::Card| super::cuda::Card {
                    capability: if card.capability.0 == 8 { Version(8, 0) } else { card.capability },
                    ..card.clone()
                };
                let card =
                    driver.cards.iter().find(|card| !generation(card).is_known_to(cuda.max(Version(cuda.0, 1))))?;
                format!(
                    "is built for CUDA {cuda}, which has no code for the {} (compute capability {})",
                    card.name, card.capability
                )
            }
        };
        let warning = Diagnostic::warning(Code::PyTorchBuild, format!("PyTorch {} {cause}", self.version))
            .file(self.path.display());
        Some(
            warning
                .note("Surefoot doesn't use PyTorch")
                .help(format!("install a PyTorch built for CUDA {}.x", driver.cuda.0)),
        )
    }
}
