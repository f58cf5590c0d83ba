//! What the Python module needs beyond `--json`. It comes in one wheel with this program, so none of it is a promise.

use super::options::{DeviceOptions, MaskOptions};
use super::terminal::Terminal;
use crate::api::{Session, members};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::infer::Pipes;
use crate::run::RunFolder;
use signal_hook::consts::SIGTERM;
use std::io;
use std::path::PathBuf;

/// The host reads the result and any failure from the JSON, and holds this process's input open while it lives.
pub fn is_hosted() -> bool {
    std::env::var_os("SUREFOOT_HOSTED").is_some()
}

/// A notebook's kernel that is killed then leaves a checkpoint, and no process.
pub fn end_with_the_host() {
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        signal_hook::low_level::raise(SIGTERM)
    });
}

pub fn usage_error(error: &clap::Error) -> Diagnostic {
    let text = error.to_string();
    Diagnostic::error(Code::Usage, text.lines().next().unwrap_or_default().trim_start_matches("error: "))
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep a model loaded, and predict the arrays that come through a pipe
    Serve {
        #[arg(long, required = true)]
        run: Vec<PathBuf>,
        #[arg(long)]
        requests: PathBuf,
        #[arg(long)]
        replies: PathBuf,
        #[arg(long)]
        tiles: bool,
        #[command(flatten)]
        masks: MaskOptions,
        #[command(flatten)]
        device: DeviceOptions,
    },
    /// Print a run's curves as HTML
    Curves {
        #[arg(long)]
        run: PathBuf,
    },
}

pub fn run(command: Command, session: Session, terminal: &Terminal) -> Result<()> {
    match command {
        Command::Serve { run, requests, replies, tiles, masks, device } => {
            device.apply(session).serve(&run, masks.options(), tiles, Pipes { requests, replies })
        }
        Command::Curves { run } => {
            let runs = members(&[run]).iter().map(|run| RunFolder::open(run)).collect::<Result<Vec<_>>>()?;
            terminal.document(&serde_json::json!({ "ok": true, "html": crate::report::curves(&runs)? }));
            Ok(())
        }
    }
}
