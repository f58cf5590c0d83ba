use super::terminal::Terminal;
use crate::api::{Disagreement, ExportRequest, Exported, Session};
use crate::config::{HeadKind, Size};
use crate::diagnostic::Result;
use crate::infer::onnx::{FIXED_OPSET, INPUT, MASK, OPSET, OUTPUT};
use crate::run::{ModelCard, Postprocess};
use std::path::PathBuf;
use surefoot_core::words::count;

const LONGEST_SIDE: usize = 16_384;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, a folder of folds or a model.safetensors; repeat it for an ensemble
    #[arg(long, value_name = "DIR", required = true)]
    run: Vec<PathBuf>,
    /// [default: model.onnx, beside the model]
    #[arg(long, value_name = "FILE.onnx")]
    out: Option<PathBuf>,
    /// Write a static graph for images of this size, height first, as OpenCV and TensorRT need
    #[arg(long, value_name = "HxW", value_parser = size)]
    size: Option<Size>,
}

fn size(text: &str) -> std::result::Result<Size, String> {
    let side = |side: &str| side.parse().ok().filter(|side| (1..=LONGEST_SIDE).contains(side));
    let (height, width) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    let size = side(height).zip(side(width)).map(|(height, width)| Size { height, width });
    size.ok_or_else(|| format!("expected a height and a width from 1 to {LONGEST_SIDE}, as in 480x640"))
}

pub fn run(Args { run, out, size }: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let Exported { file: out, card: ModelCard { architecture, framing, .. }, finish, disagreement, volumes } =
        session.export(ExportRequest { runs: run, out, size })?;
    let channels = architecture.channels;
    let outputs = architecture.head.outputs();
    let free = if volumes.is_some() { (OPSET, "1", "D×H×W".into()) } else { (OPSET, "N", "H×W".into()) };
    let (opset, batch, sides) = size.map_or(free, |size| (FIXED_OPSET, "1", format!("{}×{}", size.height, size.width)));
    let threshold = finish.threshold.map(|threshold| format!(", at a threshold of {threshold}")).unwrap_or_default();
    let mut lines = vec![
        format!("Wrote {}, in opset {opset}.", out.display()),
        format!(
            "It takes `{INPUT}`, float32 {batch}×{channels}×{sides} pixel values as stored, and gives `{OUTPUT}`, {batch}×{outputs}×{sides}."
        ),
        format!("It also gives `{MASK}`, with the values that `predict` writes{threshold}."),
    ];
    if let Some(volumes) = volumes {
        let [planes, rows, columns] = volumes.axis_names();
        let spacing = volumes.model_spacing();
        let (axes, spacing) = if volumes.is_3d() { ("D, H and W", &spacing[..]) } else { ("H and W", &spacing[1..]) };
        lines.push(format!("Turn each volume so that D runs to the {planes}, H to the {rows} and W to the {columns}."));
        lines.push(format!(
            "Resample {axes} to {spacing:?} mm. It takes a volume whole, where `predict` takes patches."
        ));
    } else if framing.tiled {
        lines.push(format!("It takes an image whole, where `predict` takes tiles of {}.", framing.size));
    }
    let tidying = Postprocess { threshold: None, ..finish };
    if tidying != Postprocess::default() {
        lines.push(format!("It leaves out `predict`'s post-processing: {tidying}."));
    }
    lines.extend(match disagreement {
        Some(Disagreement { images, pixels }) => Some(format!(
            "On {}, masks made by its steps differ from `predict`'s in {:.3}% of the pixels.",
            count(images, "validation image"),
            100.0 * pixels
        )),
        None if volumes.is_some() => None,
        None => Some("Its masks weren't compared with `predict`'s, which needs the run's validation images.".into()),
    });
    let document = serde_json::json!({
        "ok": true, "out": out.to_string_lossy(), "channels": channels, "outputs": outputs, "disagreement": disagreement,
    });
    terminal.result(&lines, &document);
    Ok(())
}
