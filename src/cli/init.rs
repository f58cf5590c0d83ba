use super::options::DeviceOptions;
use super::terminal::Terminal;
use crate::api::Session;
use crate::data::tools::init::Proposal;
use crate::diagnostic::{Code, Diagnostic, Result};
use std::path::{Path, PathBuf};
use surefoot_core::files;
use surefoot_core::words::shell_word;

#[derive(clap::Args)]
pub struct Args {
    /// The data folder
    folder: PathBuf,
    /// The config to write; it must not exist
    #[arg(long, value_name = "FILE", default_value = "surefoot.toml")]
    out: PathBuf,
    /// How long training may take; the size and the model are chosen to fit
    #[arg(long, value_name = "N")]
    minutes: Option<f64>,
    /// Give one setting yourself, as in data.ignore=255; can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(Args { folder, out, minutes, mut set, device }: Args, session: Session, terminal: &Terminal) -> Result<()> {
    if out.exists() {
        let error = Diagnostic::error(Code::OutputExists, "the config already exists").file(out.display());
        return Err(error.help("name another with `--out FILE`").into());
    }
    // A relative path is read from beside the config.
    let is_beside = out.parent().is_none_or(|parent| parent == Path::new(""));
    let written =
        if is_beside { folder.clone() } else { std::path::absolute(&folder).unwrap_or_else(|_| folder.clone()) };
    set.extend(minutes.map(|minutes| format!("train.minutes = {minutes}")));
    let Proposal { config, guesses, inspection } = device.apply(session).init(&folder, &written, &set)?;
    if inspection.samples.is_empty() {
        return Err(inspection.diagnostics);
    }
    files::write(&out, config).map_err(|cause| Diagnostic::cannot_write(&out, cause))?;
    terminal.say(format!("Wrote {}.", out.display()));
    for guess in &guesses {
        terminal.say(format!("Guessed the answer to {}, {}", guess.code.id(), guess.message));
        for line in &guess.help[0].settings {
            terminal.say(format!("  {line}"));
        }
    }
    let data = inspection.into_checked()?;
    terminal.report(&data.diagnostics);
    let advice = if guesses.is_empty() { "Train with" } else { "Check the lines marked GUESSED, then train with" };
    let document = serde_json::json!({ "ok": true, "config": out.to_string_lossy(), "guesses": guesses, "diagnostics": data.diagnostics });
    terminal.result(&[format!("{advice}: surefoot train --config {}", shell_word(&out))], &document);
    Ok(())
}
