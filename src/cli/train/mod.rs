pub mod lines;

use super::options::{ConfigOptions, DeviceOptions};
use super::terminal::Terminal;
use crate::api::{CrossValidated, Folds, Session, TrainRequest, Trained};
use crate::diagnostic::Result;
use crate::metrics::Spread;
use crate::run::Start;
use serde_json::{Value, json};
use std::path::PathBuf;
use surefoot_core::words::shell_word;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ConfigOptions,
    /// The run folder [default: runs/ and the config's name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the run that the folder holds
    #[arg(long)]
    overwrite: bool,
    /// Do what is left of the run; with `--out` and no `--config`, under the run's own settings
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Cross-validate: a fold from 1 to `data.folds`, or `all` in turn. Each goes to fold-K in the run folder
    #[arg(long, value_name = "K", value_parser = |word: &str| if word == "all" { Ok(Folds::All) } else { word.parse().map(Folds::One) })]
    fold: Option<Folds>,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let start = match (args.resume, args.overwrite) {
        (true, _) => Start::Resume,
        (_, true) => Start::Overwrite,
        _ => Start::New,
    };
    let request = TrainRequest { config: args.options.source(), out: args.out, start };
    let session = args.device.apply(session);
    match args.fold {
        Some(folds) => conclude_folds(&session.cross_validate(request, folds)?, terminal),
        None => {
            let trained = session.train(request)?;
            lines::conclude(&trained, terminal);
            terminal.document(&document(&trained));
        }
    }
    Ok(())
}

fn document(trained: &Trained) -> Value {
    let mut document = json!(trained.summary);
    document["ok"] = true.into();
    document["run"] = trained.run.to_string_lossy().into();
    document["diagnostics"] = json!(trained.findings);
    document
}

fn conclude_folds(CrossValidated { folds, spread }: &CrossValidated, terminal: &Terminal) {
    let documents = Vec::from_iter(folds.iter().map(document));
    let (Some(first), &Some(Spread { mean, deviation: Some(deviation) })) = (&folds[0].summary.val, spread) else {
        return terminal.document(&documents[0]);
    };
    let scored = folds.iter().filter_map(|fold| fold.summary.val.as_ref()?.headline().1).count();
    let name = first.headline().0;
    let runs = String::from_iter(folds.iter().map(|fold| format!(" --run {}", shell_word(&fold.run))));
    let lines = [
        String::new(),
        format!(
            "Over {scored} folds, the validation {name} is {mean:.4}, with a standard deviation of {deviation:.4}."
        ),
        format!("As an ensemble: surefoot predict{runs} INPUT"),
    ];
    terminal.result(&lines, &json!({ "ok": true, "mean": mean, "deviation": deviation, "folds": documents }));
}
