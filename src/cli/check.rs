use super::hosted::is_hosted;
use super::options::ConfigOptions;
use super::terminal::Terminal;
use crate::api::{CheckReport, CheckRequest, Session};
use crate::diagnostic::{Result, Severity};
use serde_json::json;
use std::path::PathBuf;
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// The data folder, as for --data
    #[arg(value_name = "DIR", conflicts_with = "data")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    options: ConfigOptions,
    /// Write a contact sheet of masks over images, suspects first
    #[arg(long, value_name = "FILE.png")]
    sheet: Option<PathBuf>,
    /// Write the masks as class indices into a new folder
    #[arg(long, value_name = "DIR")]
    write_masks: Option<PathBuf>,
}

pub fn run(mut args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    args.options.data = args.options.data.or(args.folder);
    let request = CheckRequest { config: args.options.source(), sheet: args.sheet, write_masks: args.write_masks };
    let report = session.check(request.clone()).inspect_err(|diagnostics| {
        terminal.document(&json!({ "ok": false, "samples": 0, "classes": [], "diagnostics": diagnostics }));
    })?;
    let CheckReport { samples, splits: [train, val, test], classes, diagnostics, sheet, masks_written } = report;
    if let Some((path, [shown, suspects])) = request.sheet.zip(sheet) {
        terminal.fact("sheet", format!("{}: {}, {suspects} of them suspects", path.display(), count(shown, "sample")));
    }
    if let Some((folder, masks)) = request.write_masks.zip(masks_written) {
        terminal.fact("masks", format!("{masks} written to {}", folder.display()));
    }
    let is_ok = diagnostics.first_error().is_none();
    let splits = json!({ "train": train, "val": val, "test": test });
    let listed = if is_hosted() { diagnostics.with_texts() } else { json!(diagnostics) };
    terminal.document(
        &json!({ "ok": is_ok, "samples": samples, "splits": splits, "classes": classes, "diagnostics": listed }),
    );
    if !is_ok {
        return Err(diagnostics);
    } else if is_hosted() {
        return Ok(());
    }
    terminal.report(&diagnostics);
    let warnings = diagnostics.0.iter().filter(|diagnostic| diagnostic.severity == Severity::Warning).count();
    terminal.lines(&[format!("The data can be trained on, with {}.", count(warnings, "warning"))]);
    Ok(())
}
