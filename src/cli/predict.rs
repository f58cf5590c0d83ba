use super::options::{DeviceOptions, MaskOptions};
use super::terminal::Terminal;
use crate::api::{PredictRequest, Session};
use crate::diagnostic::Result;
use crate::infer::Outputs;
use std::path::PathBuf;
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder or a model.safetensors; repeat it for an ensemble
    #[arg(long, value_name = "DIR", required = true)]
    run: Vec<PathBuf>,
    /// Image files, or folders of them
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The folder for the masks
    #[arg(long, value_name = "DIR", default_value = "predictions")]
    out: PathBuf,
    /// Also write each mask over its image, in overlays/
    #[arg(long)]
    overlays: bool,
    /// Also write the probabilities as .npy, in probabilities/
    #[arg(long)]
    probabilities: bool,
    /// Replace earlier results
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    masks: MaskOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let Args { run, inputs, out, overlays, probabilities, overwrite, masks, device } = args;
    let outputs = Outputs { folder: out.clone(), overlays, probabilities, overwrite };
    let predicted =
        device.apply(session).predict(PredictRequest { runs: run, inputs, outputs, options: masks.options() })?;
    let mut document = serde_json::json!(predicted);
    document["ok"] = predicted.diagnostics.first_error().is_none().into();
    document["out"] = out.to_string_lossy().into();
    let lines = [
        format!("Wrote {} to {}, as {}.", count(predicted.masks, "mask"), out.display(), predicted.style),
        format!("{} has each class's area.", predicted.areas.display()),
    ];
    terminal.result(&lines, &document);
    terminal.report_unless_error(predicted.diagnostics)
}
