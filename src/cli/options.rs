//! The flags that several commands share.

use super::terminal::Terminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use surefoot::config::{Draft, Plan, Root};
use surefoot::data::{Inspection, Split, default_cache, inspect};
use surefoot::device::Request;
use surefoot::diagnostic::{Code, Diagnostic, Result};
use surefoot::infer;
use surefoot::run::{Finish, Model, ModelCard};
use surefoot::supervisor::{Chosen, Coverage, Ensemble, Supervisor};
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct ConfigOptions {
    /// A config: looked for here, in configs/, then among the presets (demo, isic2017, camvid and their variants)
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The data folder, in place of `data.root`
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Change one setting, as in train.epochs=10; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfigOptions {
    pub fn plan(&self, terminal: &Terminal) -> Result<Plan> {
        if self.config.is_none() && self.data.is_none() {
            let help = match Path::new("surefoot.toml").exists() {
                true => "for the config that is here, pass `--config surefoot.toml`",
                false => "to try Surefoot, pass `--config demo.toml`",
            };
            return Err(Diagnostic::error(Code::Usage, "pass `--config FILE` or `--data DIR`").help(help).into());
        }
        self.applied_to(Draft::default(), terminal)
    }

    /// In runs/, after the config or else the data.
    pub fn run_folder(&self, ending: &str) -> PathBuf {
        let mut name = self
            .config
            .as_deref()
            .or(self.data.as_deref())
            .and_then(Path::file_stem)
            .unwrap_or("run".as_ref())
            .to_owned();
        name.push(ending);
        Path::new("runs").join(name)
    }

    /// `--config` takes the place of `draft`.
    pub fn applied_to(&self, draft: Draft, terminal: &Terminal) -> Result<Plan> {
        let mut draft = self.config.as_deref().map_or(Ok(draft), Draft::find)?;
        draft.source().into_iter().for_each(|source| terminal.fact("config", source));
        self.data.iter().for_each(|root| draft.set_root(root));
        self.set.iter().for_each(|assignment| draft.set(assignment));
        Plan::new(draft)
    }
}

/// How models make masks.
#[derive(clap::Args)]
pub struct MaskOptions {
    /// Average over the flips that training used
    #[arg(long)]
    flips: bool,
    /// The probability above which a pixel is foreground, for two classes [default: the model's own, or 0.5]
    #[arg(long, value_name = "P")]
    threshold: Option<f64>,
    /// Keep only the largest component of each class
    #[arg(long)]
    largest: bool,
    /// Fill the background that an object encloses
    #[arg(long)]
    fill_holes: bool,
    /// Leave out the threshold and the tidying that the model chose on validation data
    #[arg(long)]
    untuned: bool,
}

impl MaskOptions {
    /// The first model's card, once it is known that they can predict together. It says how the masks will be finished.
    pub fn checked(&self, runs: &[PathBuf], terminal: &Terminal) -> Result<ModelCard> {
        let ensemble = self.ensemble(runs);
        let mut cards = ensemble.cards()?;
        let finish = ensemble.options.finish(&Vec::from_iter(&cards));
        if finish != Finish::default() {
            terminal.fact("masks", finish.to_string());
        }
        Ok(cards.remove(0))
    }

    /// `runs` are run folders or model files.
    pub fn ensemble(&self, runs: &[PathBuf]) -> Ensemble {
        let &Self { flips, threshold, largest, fill_holes, untuned } = self;
        Ensemble {
            models: runs.iter().map(|run| Model::file(run)).collect(),
            options: infer::Options { flips, threshold, largest, fill_holes, untuned },
        }
    }
}

/// Fails unless `path` has the ending, so that a slip of the hand can't replace another kind of file.
pub fn check_ending(path: &Path, ending: &str) -> Result<()> {
    if path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending)) {
        return Ok(());
    }
    let error = Diagnostic::error(Code::Usage, format!("the file to write must end in .{ending}")).file(path.display());
    Err(error.help(format!("name a file such as {}", path.with_extension(ending).display())).into())
}

/// Fails if `path` holds a file without the `mark` that Surefoot gives its own.
pub fn check_own(path: &Path, ending: &str, mark: &str) -> Result<()> {
    check_ending(path, ending)?;
    if !path.exists() || surefoot_core::files::starts_with_mark(path, mark) {
        return Ok(());
    }
    let error = Diagnostic::error(Code::OutputExists, "this file exists, and Surefoot didn't write it");
    Err(error.file(path.display()).help(format!("name another with `--out FILE.{ending}`")).into())
}

/// Checks the plan's data, and says what it is.
pub fn inspect_data(plan: Plan, terminal: &Terminal) -> Inspection {
    match &plan.data.root {
        Root::Folder(root) => {
            terminal.fact("data", std::path::absolute(root).as_ref().unwrap_or(root).to_string_lossy())
        }
        Root::Synthetic(_) => terminal.fact("data", "synthetic"),
    }
    let inspection = inspect(plan, &default_cache(), terminal);
    if let Some(example) = inspection.samples.first() {
        let splits = Split::ALL.map(|split| format!("{} {split}", inspection.split(split).count()));
        terminal.fact("pairs", format!("{}: {}", count(inspection.samples.len(), "sample"), splits.join(", ")));
        let mask = example.pair.mask.to_string();
        let mask = mask.strip_prefix(&*inspection.root.join("").to_string_lossy()).unwrap_or(&mask);
        terminal.fact("", format!("paired by name, as {} with {mask}", example.pair.name));
    }
    inspection
}

pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn this_program() -> Result<PathBuf> {
    Ok(std::env::current_exe()
        .map_err(|cause| Diagnostic::error(Code::Killed, format!("can't find this program: {cause}")))?)
}

pub fn supervisor(patience: Duration, terminal: &Terminal) -> Result<Supervisor<'_>> {
    // On Linux, this very program, even if it is rebuilt or removed during the run.
    let program = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists()).map_or_else(this_program, Ok)?;
    Ok(Supervisor { program, cache: default_cache(), patience, stop: Arc::default(), progress: terminal })
}

#[derive(clap::Args)]
pub struct DeviceOptions {
    /// auto, cpu, cuda[:N] or wgpu[:N]
    #[arg(long = "device", value_name = "DEVICE", default_value = "auto")]
    pub request: Request,
    /// How long a driver or a step may be silent before it counts as hung; compiling gets 15 times as long
    #[arg(long, value_name = "SECONDS", default_value_t = PATIENCE.as_secs() as u32, value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
}

impl DeviceOptions {
    pub fn supervisor<'a>(&self, terminal: &'a Terminal) -> Result<Supervisor<'a>> {
        supervisor(Duration::from_secs(self.patience.into()), terminal)
    }

    pub fn choose(&self, supervisor: &Supervisor, needed: Coverage, terminal: &Terminal) -> Result<Chosen> {
        let device = supervisor.choose_for(self.request, needed)?;
        let reason = device.reason.as_ref().map(|reason| format!(", chosen because {reason}"));
        terminal.fact("device", device.description.clone() + &reason.unwrap_or_default());
        terminal.report(&device.warnings);
        Ok(device)
    }
}
