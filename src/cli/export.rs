use super::options::check_own;
use super::terminal::Terminal;
use std::path::PathBuf;
use surefoot::config::HeadKind;
use surefoot::diagnostic::Result;
use surefoot::infer::onnx::{self, INPUT, OPSET, OUTPUT};
use surefoot::run::{Finish, Model, ModelCard};

#[derive(clap::Args)]
pub struct Args {
    /// A run folder or a model.safetensors
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    /// [default: model.onnx, beside the model]
    #[arg(long, value_name = "FILE.onnx")]
    out: Option<PathBuf>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let model = Model::file(&args.run);
    let out = args.out.unwrap_or_else(|| model.with_extension("onnx"));
    check_own(&out, "onnx", onnx::PRODUCER)?;
    let ModelCard { architecture, framing, finish, .. } = onnx::export(&model, &out)?;
    let (channels, outputs) = (architecture.channels, architecture.head.outputs());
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
    if finish != Finish::default() {
        lines.push(format!("From those, `predict` makes masks with {finish}."));
    }
    terminal.result(
        &lines,
        &serde_json::json!({ "ok": true, "out": out.to_string_lossy(), "channels": channels, "outputs": outputs }),
    );
    Ok(())
}
