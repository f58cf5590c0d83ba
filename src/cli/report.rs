use super::options::{DeviceOptions, check_own};
use super::terminal::Terminal;
use std::path::{Path, PathBuf};
use surefoot::diagnostic::{Diagnostic, Diagnostics, Result, Severity};
use surefoot::report::{self, Review};
use surefoot::run::RunFolder;
use surefoot::supervisor::{Chosen, Ensemble, Supervisor};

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

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let runs = args.run.iter().map(|run| RunFolder::open(run)).collect::<Result<Vec<_>>>()?;
    let out =
        args.out.unwrap_or_else(|| if let [run] = &runs[..] { run.report_path() } else { "comparison.html".into() });
    check_own(&out, "html", report::TITLE)?;
    let (unreviewed, mut warnings) =
        (Vec::from_iter(runs.iter().filter(|run| needs_review(run))), Diagnostics::default());
    if !unreviewed.is_empty() {
        let supervisor = args.device.supervisor(terminal)?;
        let models = unreviewed.iter().map(|run| run.model_path()).collect();
        let needed = Ensemble { models, options: Default::default() }.coverage();
        let device = args.device.choose(&supervisor, needed, terminal)?;
        unreviewed
            .into_iter()
            .for_each(|run| warnings.extend(review(&supervisor, &device, run, args.data.as_deref()).0));
    }
    report::write(&Vec::from_iter(&runs), &out)?;
    terminal.report(&warnings);
    let document = serde_json::json!({ "ok": true, "out": out.to_string_lossy(), "diagnostics": warnings });
    terminal.result(&[format!("Wrote {}.", out.display())], &document);
    Ok(())
}

pub fn needs_review(run: &RunFolder) -> bool {
    run.model_path().exists() && Review::of(run).is_none()
}

/// A report is of use without the pictures too, so a failure only warns.
pub fn review(supervisor: &Supervisor, device: &Chosen, run: &RunFolder, root: Option<&Path>) -> Diagnostics {
    supervisor
        .review(device, run, root)
        .err()
        .map(|failure| only_warning(failure, "the report has no pictures or intervals"))
        .unwrap_or_default()
}

pub fn only_warning(failure: Diagnostics, outcome: &str) -> Diagnostics {
    let soften = |error: Diagnostic| Diagnostic {
        severity: Severity::Warning,
        message: format!("{outcome}: {}", error.message),
        ..error
    };
    Diagnostics(failure.0.into_iter().filter(Diagnostic::is_error).map(soften).collect())
}
