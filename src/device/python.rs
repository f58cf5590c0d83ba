//! The active Python environment, read from its files: no Python is run.

use super::Version;
use super::cuda::Driver;
use super::nvrtc::matching;
use crate::diagnostic::{Code, Diagnostic};
use serde::Serialize;
use std::env;
use std::path::{Path, PathBuf};

/// The folder above the `python3` on the PATH. Under pyenv, that is pyenv's root.
fn prefix_on_path() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let bin = env::split_paths(&path).find(|folder| folder.join("python3").exists())?;
    Some(bin.canonicalize().ok()?.parent()?.into())
}

/// The active environments, the innermost first, then pip's `--user` folder, the Python on the PATH, and the
/// environment that pip put this program in.
fn all_prefixes() -> impl Iterator<Item = PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(env::var_os).map(PathBuf::from);
    let user = env::home_dir().map(|home| home.join(".local"));
    let own = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    active.chain(user).chain(prefix_on_path()).chain(own)
}

/// Those that may hold a toolkit of their own. The system's is looked for with the others.
pub(super) fn prefixes() -> Vec<PathBuf> {
    all_prefixes().filter(|prefix| prefix != Path::new("/usr")).collect()
}

pub(super) fn site_packages() -> Vec<PathBuf> {
    // Debian's pip installs under `local`.
    let patterns = ["local/lib/python3*/*-packages", "lib/python3*/*-packages", "Lib/site-packages"];
    all_prefixes().flat_map(|prefix| patterns.into_iter().flat_map(move |pattern| matching(&prefix, pattern))).collect()
}

/// PYTHONPATH, and each of pyenv's versions: an NVRTC serves whichever Python it was installed for.
pub(super) fn other_site_packages() -> Vec<PathBuf> {
    let named = env::var_os("PYENV_ROOT").map(PathBuf::from);
    let roots = named.into_iter().chain(prefix_on_path()).chain(env::home_dir().map(|home| home.join(".pyenv")));
    let of_pyenv = roots.flat_map(|root| matching(&root, "versions/*/lib/python3*/site-packages"));
    let path = env::var_os("PYTHONPATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(of_pyenv).collect()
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
                let generation = |card: &super::cuda::Gpu| super::cuda::Gpu {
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
