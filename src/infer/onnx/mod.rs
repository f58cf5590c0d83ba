//! Models as ONNX, from pixel values as stored to probabilities and a mask at the same size, with all preprocessing inside.

mod graph;
mod proto;
mod wire;

use super::Options;
use crate::config::Size;
use crate::data::MaskStyle;
use crate::device::ReadyDevice;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::ModelSpec;
use crate::run::{Model, ModelCard};
use prost::Message;
use proto::{Entry, OperatorSet};
use serde_json::json;
use std::path::Path;

pub const INPUT: &str = "image";
/// It stands at the start of the file.
pub const PRODUCER: &str = "surefoot";
pub const OUTPUT: &str = "probabilities";
pub const MASK: &str = "mask";
/// The first with a `Resize` that averages as it shrinks.
pub const OPSET: i64 = 18;
/// Of a file for one size, which older runtimes open too.
pub const FIXED_OPSET: i64 = 13;

/// Fails for a registered model. Its `forward` is code, which only runs on tensors, so no graph can be recorded from it.
fn check_exportable(spec: &ModelSpec) -> Result<()> {
    let Some(module) = spec.build(0) else { return Ok(()) };
    let layers = module.into_survey().layers;
    let is_stock = |kind: &str| !["ConvNormRelu", "UpConv"].contains(&kind);
    let mut error = Diagnostic::error(Code::Model, format!("`{spec}` can't be exported to ONNX"));
    if let Some((name, kind)) = layers.iter().find(|(_, kind)| is_stock(kind)).or(layers.first()) {
        error = error
            .note(format!("its layer `{name}` is a {kind} in a registered model, which the exporter can't record"));
    }
    Err(error
        .help("use `predict`, or load the weights elsewhere: the model file is safetensors, named by field")
        .into())
}

/// Reads a model file, and writes it as ONNX.
pub fn export(model: &Path, out: &Path) -> Result<ModelCard> {
    let model = Model::load(model, ReadyDevice::cpu().engine())?;
    write(std::slice::from_ref(&model), None, out)?;
    Ok(model.card)
}

/// `models` are on the CPU, and can predict together. With a `size`, the file takes one image of just that size.
pub(crate) fn write(models: &[Model], size: Option<Size>, out: &Path) -> Result<()> {
    models.iter().try_for_each(|model| check_exportable(model.weights.spec()))?;
    let volumes = models[0].weights.spec().image_options().volumes;
    let spacing = |model: &Model| model.weights.spec().image_options().volumes.map(|own| own.spacing);
    if volumes.is_some() && size.is_some() {
        return Err(Diagnostic::error(Code::Usage, "a model of volumes has no graph of one size")
            .help("leave out `--size`")
            .into());
    } else if models.iter().any(|model| spacing(model) != spacing(&models[0])) {
        let error =
            Diagnostic::error(Code::Usage, "these models differ in their spacing, and the graph doesn't resample");
        return Err(error.help("export each by itself").into());
    }
    let card = &models[0].card;
    let finish = Options::default().finish(&Vec::from_iter(models.iter().map(|model| &model.card)));
    let opset = if size.is_some() { FIXED_OPSET } else { OPSET };
    let classes = card.labels.classes.iter().zip(MaskStyle::of(&card.labels).values).enumerate().map(|(id, (class, value))| {
        json!({ "id": id, "name": class.name, "value": value.as_whole().map_or_else(|| json!(value.to_string()), Into::into) })
    });
    let metadata = [
        ("classes", classes.collect()),
        ("label_map", json!(card.labels)),
        ("framing", json!(card.framing)),
        ("finish", json!(finish)),
    ];
    let of_volumes =
        volumes.map(|own| ("volumes", json!({ "axes": own.axis_names(), "spacing": own.model_spacing() })));
    let file = proto::Model {
        ir_version: 8,
        producer_name: PRODUCER.into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: graph::graph(models, finish.threshold, size, opset),
        opset_import: vec![OperatorSet { version: opset }],
        metadata_props: metadata
            .into_iter()
            .chain(of_volumes)
            .map(|(key, value)| Entry { key: key.into(), value: value.to_string() })
            .collect(),
    };
    if file.encoded_len() > i32::MAX as usize {
        let error = Diagnostic::error(Code::Usage, "the model is larger than the 2 GiB that an ONNX file holds");
        return Err(error.help("train with smaller `model.widths`").into());
    }
    Ok(surefoot_core::files::write(out, file.encode_to_vec()).map_err(|cause| Diagnostic::cannot_write(out, cause))?)
}
