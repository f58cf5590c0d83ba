use super::options::{DeviceOptions, MaskOptions};
use super::terminal::Terminal;
use crate::api::{PredictRequest, Session};
use crate::data::CONFIDENCE;
use crate::diagnostic::Result;
use crate::infer::{Extras, Outputs};
use std::path::PathBuf;
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, a folder of folds or a model.safetensors; repeat it for an ensemble
    #[arg(long, value_name = "DIR", required = true)]
    run: Vec<PathBuf>,
    /// Images or volumes, or folders of them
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
    /// Also write polygons that LabelMe opens, in labelme/
    #[arg(long)]
    labelme: bool,
    /// Also write polygons as coco.json
    #[arg(long)]
    coco: bool,
    /// Also write a GeoTIFF's objects as GeoJSON, in geojson/
    #[arg(long)]
    geojson: bool,
    /// Also write objects.csv, with each connected object's size and place
    #[arg(long)]
    objects: bool,
    /// Write masks without a palette, which OpenCV would read as colours
    #[arg(long)]
    plain: bool,
    /// Take images in tiles as large as the training images, instead of shrinking them whole
    #[arg(long)]
    tiles: bool,
    /// Leave out the images whose results are there already
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Replace earlier results
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    masks: MaskOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let Args {
        run,
        inputs,
        out,
        overlays,
        probabilities,
        labelme,
        coco,
        geojson,
        objects,
        plain,
        tiles,
        resume,
        overwrite,
        masks,
        device,
    } = args;
    let extras = Extras { tiles, plain, labelme, coco, objects, resume, geojson };
    let outputs = Outputs { folder: out.clone(), overlays, probabilities, overwrite };
    let predicted = device.apply(session).predict(PredictRequest {
        runs: run,
        inputs,
        outputs,
        options: masks.options(),
        extras,
    })?;
    let mut document = serde_json::json!(predicted);
    document["ok"] = predicted.diagnostics.first_error().is_none().into();
    document["out"] = out.to_string_lossy().into();
    let lines = [
        format!("Wrote {} to {}, as {}.", count(predicted.masks, "mask"), out.display(), predicted.style),
        format!("{} has each class's area.", predicted.areas.display()),
        format!("{} lists the images from the least confident.", out.join(CONFIDENCE).display()),
    ];
    terminal.result(&lines, &document);
    terminal.report_unless_error(predicted.diagnostics)
}
