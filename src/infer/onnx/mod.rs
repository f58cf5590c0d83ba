//! A model as ONNX, from pixel values as stored to probabilities at the same size, with all preprocessing inside.

mod proto;

use crate::config::{HeadKind, Task};
use crate::config::{ImageOptions, NoData};
use crate::data::MaskStyle;
use crate::device::ReadyDevice;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{ModelSpec, Norm, Segmenter};
use crate::nn::{ConvNorm, Layers, NORM_EPSILON, Skip, Statistics, download};
use crate::params::Parameter;
use crate::run::{Model, ModelCard};
use prost::Message;
use proto::{Attribute, Entry, FLOAT, Graph, INT64, Node, OperatorSet, Tensor, ValueInfo};
use serde_json::json;
use std::cell::RefCell;
use std::path::Path;

pub const INPUT: &str = "image";
/// It stands at the start of the file.
pub const PRODUCER: &str = "surefoot";
pub const OUTPUT: &str = "probabilities";
/// The first with a `Resize` that averages as it shrinks.
pub const OPSET: i64 = 18;

/// A value in the graph that is being written.
#[derive(Clone)]
struct Wire<'a> {
    graph: &'a RefCell<Graph>,
    name: String,
}

fn values<const D: usize>(parameter: &Parameter<D>) -> Vec<f32> {
    download(parameter.val()).expect("the CPU's tensors can be read")
}

impl Wire<'_> {
    fn constant(&self, tensor: Tensor) -> Self {
        let name = format!("constant{}", self.graph.borrow().initializer.len());
        self.graph.borrow_mut().initializer.push(Tensor { name: name.clone(), ..tensor });
        Self { name, ..*self }
    }

    fn floats(&self, shape: &[usize], float_data: Vec<f32>) -> Self {
        self.constant(Tensor {
            dims: shape.iter().map(|&len| len as i64).collect(),
            data_type: FLOAT,
            float_data,
            ..Tensor::default()
        })
    }

    fn ints(&self, values: &[i64]) -> Self {
        self.constant(Tensor {
            dims: vec![values.len() as i64],
            data_type: INT64,
            int64_data: values.into(),
            ..Tensor::default()
        })
    }

    fn parameter<const D: usize>(&self, parameter: &Parameter<D>) -> Self {
        self.floats(&parameter.val().dims(), values(parameter))
    }

    /// The result of an operator whose first input is this.
    fn then(&self, operator: &str, others: &[&Self], attribute: Vec<Attribute>) -> Self {
        let name = format!("{}{}", operator.to_lowercase(), self.graph.borrow().node.len());
        let input = [self].iter().chain(others).map(|wire| wire.name.clone()).collect();
        self.graph.borrow_mut().node.push(Node {
            input,
            output: vec![name.clone()],
            op_type: operator.into(),
            attribute,
        });
        Self { name, ..*self }
    }

    /// `[height, width]`
    fn size(&self) -> Self {
        self.then("Shape", &[], vec![Attribute::int("start", 2)])
    }

    fn resized(&self, size: &Self, averaging: bool) -> Self {
        let absent = Self { name: String::new(), ..*self };
        let sizes = self.then("Shape", &[], vec![Attribute::int("end", 2)]).then(
            "Concat",
            &[size],
            vec![Attribute::int("axis", 0)],
        );
        let flags = ["antialias", "exclude_outside"].map(|name| Attribute::int(name, averaging.into()));
        self.then(
            "Resize",
            &[&absent, &absent, &sizes],
            flags.into_iter().chain([Attribute::text("mode", "linear")]).collect(),
        )
    }

    /// As decoding and [`ImageOptions::adjust`] do.
    fn adjusted(&self, options: &ImageOptions) -> Self {
        let number = |value| self.floats(&[], vec![value]);
        let mut x = self.clone();
        let is_marker = |marker: &NoData| match marker.0 {
            value if value.is_finite() => self.then("Equal", &[&number(value)], vec![]),
            _ => self.then("IsNaN", &[], vec![]).then("Or", &[&self.then("IsInf", &[], vec![])], vec![]),
        };
        if let Some(missing) =
            options.no_data.iter().map(is_marker).reduce(|any, next| any.then("Or", &[&next], vec![]))
        {
            let real = missing.then("Where", &[&number(f32::MAX), self], vec![]);
            let lowest = real.then("ReduceMin", &[&self.ints(&[1, 2, 3])], vec![]);
            let lowest =
                lowest.then("Equal", &[&number(f32::MAX)], vec![]).then("Where", &[&number(0.0), &lowest], vec![]);
            x = missing.then("Where", &[&lowest, self], vec![]);
        }
        if let Some([low, high]) = options.window {
            x = x.then("Clip", &[&number(low), &number(high)], vec![]);
        }
        if options.standardise {
            let mean = |of: &Self| of.then("ReduceMean", &[&self.ints(&[2, 3])], vec![]);
            let centred = x.then("Sub", &[&mean(&x)], vec![]);
            let deviation = mean(&centred.then("Mul", &[&centred], vec![])).then("Sqrt", &[], vec![]);
            let least = mean(&x).then("Abs", &[], vec![]).then("Mul", &[&number(1e-6)], vec![]);
            let deviation =
                deviation.then("Greater", &[&least], vec![]).then("Where", &[&deviation, &number(1.0)], vec![]);
            x = centred.then("Div", &[&deviation], vec![]);
        }
        x
    }

    /// Each image stretched to the range 0 to 1.
    fn rescaled(&self) -> Self {
        let [low, high] =
            ["ReduceMin", "ReduceMax"].map(|operator| self.then(operator, &[&self.ints(&[1, 2, 3])], vec![]));
        let span = high.then("Sub", &[&low], vec![]).then("Max", &[&self.floats(&[], vec![f32::MIN_POSITIVE])], vec![]);
        self.then("Sub", &[&low], vec![]).then("Div", &[&span], vec![])
    }

    /// Each group of each image's channels, to mean 0 and variance 1. The operator's own epsilon is ours.
    fn standardised(&self, groups: usize) -> Self {
        let [ones, zeros] = [1.0, 0.0].map(|value| self.floats(&[groups], vec![value; groups]));
        self.then("Reshape", &[&self.ints(&[0, groups as i64, -1])], vec![])
            .then("InstanceNormalization", &[&ones, &zeros], vec![])
            .then("Reshape", &[&self.then("Shape", &[], vec![])], vec![])
    }

    /// With zeros on the right and below, to multiples of `reduction`.
    fn padded(&self, reduction: usize) -> Self {
        let more = self.size().then("Neg", &[], vec![]).then("Mod", &[&self.ints(&[reduction as i64])], vec![]);
        self.then("Pad", &[&self.ints(&[0; 6]).then("Concat", &[&more], vec![Attribute::int("axis", 0)])], vec![])
    }
}

impl Layers for Wire<'_> {
    /// Still padded.
    type Logits = Self;

    /// Batch norm is folded into the convolution.
    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics) {
        let joined = skip
            .map_or_else(|| self.clone(), |Skip(skip)| self.then("Concat", &[&skip], vec![Attribute::int("axis", 1)]));
        let (shape @ [channels, _, side, _], mut weights) = (layer.weight.val().dims(), values(layer.weight));
        let [gamma, mut bias, mean, variance] = [layer.gamma, layer.beta, layer.mean, layer.variance].map(values);
        let window =
            vec![Attribute::ints("pads", &[side as i64 / 2; 4]), Attribute::ints("strides", &[layer.stride as i64; 2])];
        let normed = if let Some(group) = layer.group {
            let [gamma, beta] = [gamma, bias].map(|values| self.floats(&[channels, 1, 1], values));
            let raw = joined.then("Conv", &[&self.floats(&shape, weights)], window);
            raw.standardised(channels / group).then("Mul", &[&gamma], vec![]).then("Add", &[&beta], vec![])
        } else {
            for (channel, filters) in weights.chunks_exact_mut(shape[1..].iter().product()).enumerate() {
                let scale = gamma[channel] / (variance[channel] + NORM_EPSILON).sqrt();
                filters.iter_mut().for_each(|weight| *weight *= scale);
                bias[channel] -= mean[channel] * scale;
            }
            joined.then("Conv", &[&self.floats(&shape, weights), &self.floats(&[channels], bias)], window)
        };
        let output = if layer.relu { normed.then("Relu", &[], vec![]) } else { normed };
        (output, Statistics { mean: layer.mean.val(), variance: layer.variance.val() })
    }

    fn overlapping_pool(self) -> Self {
        let window = [("kernel_shape", &[3, 3][..]), ("strides", &[2, 2]), ("pads", &[1; 4])];
        self.then("MaxPool", &[], window.map(|(name, values)| Attribute::ints(name, values)).into())
    }

    fn fork(self) -> [Self; 2] {
        [self.clone(), self]
    }

    fn add_relu(self, other: Self) -> Self {
        self.then("Add", &[&other], vec![]).then("Relu", &[], vec![])
    }

    fn max_pool(self) -> (Self, Skip<Self>) {
        (
            self.then("MaxPool", &[], ["kernel_shape", "strides"].map(|name| Attribute::ints(name, &[2, 2])).into()),
            Skip(self),
        )
    }

    fn conv_transpose2d(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        self.then(
            "ConvTranspose",
            &[&self.parameter(weight), &self.parameter(bias)],
            vec![Attribute::ints("strides", &[2, 2])],
        )
    }

    fn conv1x1(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        self.then("Conv", &[&self.parameter(weight), &self.parameter(bias)], vec![])
    }
}

fn graph(Model { card, weights, .. }: &Model) -> Graph {
    let ModelCard { architecture, framing, normalisation, .. } = card;
    let graph = RefCell::new(Graph { name: "surefoot".into(), ..Graph::default() });
    let image = Wire { graph: &graph, name: INPUT.into() };
    let (network, _) = weights.bind_unet(None, None, &Default::default());
    let mut x = image.adjusted(weights.spec().image_options());
    if framing.rescale {
        x = x.rescaled();
    }
    if !framing.tiled {
        x = x.resized(&x.ints(&[framing.size.height as i64, framing.size.width as i64]), true);
    }
    let [mean, deviation] =
        [&normalisation.mean, &normalisation.deviation].map(|own| x.floats(&[own.len(), 1, 1], own.clone()));
    x = x.then("Sub", &[&mean], vec![]).then("Div", &[&deviation], vec![]);
    let padded = network.run(x.padded(network.size_multiple()), Norm::Running);
    let mut logits = padded.then("Slice", &[&x.ints(&[0, 0]), &x.size(), &x.ints(&[2, 3])], vec![]);
    if !framing.tiled {
        logits = logits.resized(&image.size(), false);
    }
    match architecture.head.task() {
        Task::Multiclass => logits.then("Softmax", &[], vec![Attribute::int("axis", 1)]),
        _ => logits.then("Sigmoid", &[], vec![]),
    };
    let mut graph = graph.into_inner();
    graph.node.last_mut().into_iter().for_each(|last| last.output = vec![OUTPUT.into()]);
    graph.input.push(ValueInfo::images(INPUT, architecture.channels));
    graph.output.push(ValueInfo::images(OUTPUT, architecture.head.outputs()));
    graph
}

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
    check_exportable(model.weights.spec())?;
    let card = &model.card;
    let classes = card.labels.classes.iter().zip(MaskStyle::of(&card.labels).values).enumerate().map(|(id, (class, value))| {
        json!({ "id": id, "name": class.name, "value": value.as_whole().map_or_else(|| json!(value.to_string()), Into::into) })
    });
    let metadata = [
        ("classes", classes.collect()),
        ("label_map", json!(card.labels)),
        ("framing", json!(card.framing)),
        ("finish", json!(card.finish)),
    ];
    let file = proto::Model {
        ir_version: 8,
        producer_name: PRODUCER.into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: graph(&model),
        opset_import: vec![OperatorSet { version: OPSET }],
        metadata_props: metadata.map(|(key, value)| Entry { key: key.into(), value: value.to_string() }).into(),
    };
    if file.encoded_len() > i32::MAX as usize {
        let error = Diagnostic::error(Code::Usage, "the model is larger than the 2 GiB that an ONNX file holds");
        return Err(error.help("train with smaller `model.widths`").into());
    }
    surefoot_core::files::write(out, file.encode_to_vec()).map_err(|cause| Diagnostic::cannot_write(out, cause))?;
    Ok(model.card)
}
