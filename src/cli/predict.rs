use super::options::{DeviceOptions, MaskOptions};
use super::terminal::Terminal;
use std::path::PathBuf;
use surefoot::diagnostic::Result;
use surefoot::infer::Outputs;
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

pub fn run(
    Args { run, inputs, out, overlays, probabilities, overwrite, masks, device }: Args,
    terminal: &Terminal,
) -> Result<()> {
    let (ensemble, supervisor) = (masks.ensemble(&run), device.supervisor(terminal)?);
    masks.checked(&run, terminal)?;
    let outputs = Outputs { folder: out.clone(), overlays, probabilities, overwrite };
    let device = device.choose(&supervisor, ensemble.coverage(), terminal)?;
    let predicted = supervisor.predict(&device, &ensemble, inputs, outputs)?;
    let mut document = serde_json::json!(predicted);
    (document["ok"], document["out"]) =
        (predicted.diagnostics.first_error().is_none().into(), out.to_string_lossy().into());
    let lines = [
        format!("Wrote {} to {}, as {}.", count(predicted.masks, "mask"), out.display(), predicted.style),
        format!("{} has each class's area.", predicted.areas.display()),
    ];
    terminal.result(&lines, &document);
    predicted.diagnostics.clone().unless_error(()).map(|()| terminal.report(&predicted.diagnostics))
}
