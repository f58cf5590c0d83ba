use super::options::{ConfigOptions, inspect_data};
use super::terminal::Terminal;
use serde_json::json;
use std::path::PathBuf;
use surefoot::data::tools::{clean_masks, pytorch, sheet};
use surefoot::data::{Inspection, Split};
use surefoot::diagnostic::{Diagnostics, Result, Severity};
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

pub fn run(mut args: Args, terminal: &Terminal) -> Result<()> {
    args.options.data = args.options.data.or(args.folder.take());
    let mut document = json!({ "samples": 0, "classes": [] });
    let result = check(args, terminal, &mut document);
    let (Ok(diagnostics) | Err(diagnostics)) = &result;
    (document["ok"], document["diagnostics"]) = (result.is_ok().into(), json!(diagnostics));
    terminal.document(&document);
    let diagnostics = result?;
    terminal.report(&diagnostics);
    let warnings = diagnostics.0.iter().filter(|diagnostic| diagnostic.severity == Severity::Warning).count();
    terminal.result(&[format!("The data can be trained on, with {}.", count(warnings, "warning"))], &document);
    Ok(())
}

fn check(args: Args, terminal: &Terminal, document: &mut serde_json::Value) -> Result<Diagnostics> {
    let mut inspection = inspect_data(args.options.plan(terminal)?, terminal);
    *document = describe(&inspection);
    if args.options.config.is_none() {
        inspection.diagnostics.extend(pytorch::pitfalls(&inspection));
    }
    if let Some(path) = args.sheet.filter(|_| inspection.samples.len() + inspection.faulty.len() > 0) {
        match sheet::write(&inspection, &path) {
            Ok([shown, suspects]) => terminal
                .fact("sheet", format!("{}: {}, {suspects} of them suspects", path.display(), count(shown, "sample"))),
            Err(failure) => inspection.diagnostics.extend(failure.0),
        }
    }
    let data = inspection.into_checked()?;
    if let Some(folder) = args.write_masks {
        terminal.fact("masks", format!("{} written to {}", clean_masks::write(&data, &folder)?, folder.display()));
    }
    Ok(data.diagnostics.clone())
}

fn describe(inspection: &Inspection) -> serde_json::Value {
    let classes = inspection.reading.iter().flat_map(|reading| reading.labels.classes.iter().zip(&reading.pixels));
    let classes: Vec<_> = classes
        .enumerate()
        .map(|(id, (class, pixels))| json!({ "id": id, "name": class.name, "pixels": pixels }))
        .collect();
    let [train, val, test] = Split::ALL.map(|split| inspection.split(split).count());
    json!({ "samples": inspection.samples.len(), "splits": { "train": train, "val": val, "test": test }, "classes": classes })
}
