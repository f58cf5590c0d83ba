use super::terminal::Terminal;
use crate::api::{Exported, Session};
use crate::config::HeadKind;
use crate::diagnostic::Result;
use crate::infer::onnx::{INPUT, OPSET, OUTPUT};
use crate::run::{ModelCard, Postprocess};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder or a model.safetensors
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    /// [default: model.onnx, beside the model]
    #[arg(long, value_name = "FILE.onnx")]
    out: Option<PathBuf>,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let Exported { file: out, card: ModelCard { architecture, framing, finish, .. } } =
        session.export(&args.run, args.out)?;
    let channels = architecture.channels;
    let outputs = architecture.head.outputs();
    let mut lines = vec![
        format!("Wrote {}, in opset {OPSET}.", out.display()),
        format!(
            "It takes `{INPUT}`, float32 N×{channels}×H×W pixel values as stored, and gives `{OUTPUT}`, N×{outputs}×H×W."
        ),
    ];
    if framing.tiled {
        lines.push(format!(
            "It takes an image whole, so past {} pixels it differs a little from `predict`, which takes tiles.",
            framing.size
        ));
    }
    if finish != Postprocess::default() {
        lines.push(format!("From those, `predict` makes masks with {finish}."));
    }
    terminal.result(
        &lines,
        &serde_json::json!({ "ok": true, "out": out.to_string_lossy(), "channels": channels, "outputs": outputs }),
    );
    Ok(())
}
