//! Where a request's settings come from.

use super::{Event, Session};
use crate::config::typed::Config;
use crate::config::{Draft, HeadKind, Plan};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use std::path::{Path, PathBuf};

/// `--config`, `--data` and `--set`. Each overrides those before it.
#[derive(Clone, Debug, Default)]
pub struct ConfigSource {
    /// Looked for in the working folder, in configs/, then among the presets.
    pub file: Option<PathBuf>,
    pub data: Option<PathBuf>,
    /// Each is `key = value`.
    pub settings: Vec<String>,
}

impl ConfigSource {
    pub fn file(file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..Self::default() }
    }

    /// With the defaults.
    pub fn data(folder: impl Into<PathBuf>) -> Self {
        Self { data: Some(folder.into()), ..Self::default() }
    }

    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// Whether it says where any data is.
    pub(super) fn names_data(&self) -> bool {
        let is_root = |line: &String| ["data.root", "data.synthetic"].iter().any(|key| line.starts_with(key));
        self.file.is_some() || self.data.is_some() || self.settings.iter().any(is_root)
    }

    /// In runs/, after the config or else the data.
    pub(crate) fn run_folder(&self, ending: &str) -> PathBuf {
        let named_after = self.file.as_deref().or(self.data.as_deref());
        let mut name = named_after.and_then(Path::file_stem).unwrap_or("run".as_ref()).to_owned();
        name.push(ending);
        Path::new("runs").join(name)
    }
}

impl<H: HeadKind> TryFrom<Config<H>> for ConfigSource {
    type Error = Diagnostics;

    fn try_from(config: Config<H>) -> Result<Self> {
        Ok(Self { settings: config.settings()?, ..Self::default() })
    }
}

impl Session {
    pub(crate) fn plan(&self, source: &ConfigSource) -> Result<Plan> {
        if !source.names_data() {
            let help = if Path::new("surefoot.toml").exists() {
                "for the config that is here, pass `--config surefoot.toml`"
            } else {
                "to try Surefoot, pass `--config demo.toml`"
            };
            return Err(Diagnostic::error(Code::Usage, "pass `--config FILE` or `--data DIR`").help(help).into());
        }
        self.plan_over(Draft::default(), source)
    }

    /// The source's file, if it has one, takes the place of `base`.
    pub(super) fn plan_over(&self, base: Draft, source: &ConfigSource) -> Result<Plan> {
        let mut draft = match &source.file {
            Some(file) => Draft::find(file)?,
            None => base,
        };
        if let Some(source) = draft.source() {
            self.emit(Event::Config { source: source.into() });
        }
        if let Some(root) = &source.data {
            draft.set_root(root);
        }
        for setting in &source.settings {
            draft.set(setting);
        }
        Plan::new(draft)
    }
}
