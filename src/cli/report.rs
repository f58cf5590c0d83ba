use super::options::DeviceOptions;
use super::terminal::Terminal;
use crate::api::Session;
use crate::diagnostic::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Run folders; the others are compared with the first
    #[arg(long, value_name = "DIR", required = true, num_args = 1..)]
    run: Vec<PathBuf>,
    /// [default: report.html in the run folder, or comparison.html here]
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    /// Where the runs' data is now, if it has moved
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let (out, warnings) = args.device.apply(session).report(&args.run, args.out, args.data.as_deref())?;
    terminal.report(&warnings);
    let document = serde_json::json!({ "ok": true, "out": out.to_string_lossy(), "diagnostics": warnings });
    terminal.result(&[format!("Wrote {}.", out.display())], &document);
    Ok(())
}
