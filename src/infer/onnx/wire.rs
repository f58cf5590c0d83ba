//! The UNet's layers, as ONNX's operators.

use super::OPSET;
use super::proto::{Attribute, FLOAT, Graph, INT64, Node, Tensor};
use crate::nn::{ConvNorm, Layers, NORM_EPSILON, Skip, Statistics, download};
use crate::params::Parameter;
use std::cell::RefCell;

/// A value in the graph that is being written.
#[derive(Clone)]
pub struct Wire<'a> {
    pub graph: &'a RefCell<Graph>,
    pub opset: i64,
    pub name: String,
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

    pub fn floats(&self, shape: &[usize], float_data: Vec<f32>) -> Self {
        self.constant(Tensor {
            dims: shape.iter().map(|&len| len as i64).collect(),
            data_type: FLOAT,
            float_data,
            ..Tensor::default()
        })
    }

    pub fn ints(&self, values: &[i64]) -> Self {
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
    pub fn then(&self, operator: &str, others: &[&Self], attribute: Vec<Attribute>) -> Self {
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

    pub fn reduced(&self, operator: &str, axes: &[i64]) -> Self {
        match self.opset {
            OPSET.. => self.then(operator, &[&self.ints(axes)], vec![]),
            _ => self.then(operator, &[], vec![Attribute::ints("axes", axes)]),
        }
    }

    /// Each group of each image's channels, to mean 0 and variance 1. The operator's own epsilon is ours.
    fn standardised(&self, groups: usize, channels: usize) -> Self {
        let [ones, zeros] = [1.0, 0.0].map(|value| self.floats(&[groups], vec![value; groups]));
        self.then("Reshape", &[&self.ints(&[0, groups as i64, -1, 0])], vec![])
            .then("InstanceNormalization", &[&ones, &zeros], vec![])
            .then("Reshape", &[&self.ints(&[0, channels as i64, -1, 0])], vec![])
    }

    /// Makes the last value one of the graph's outputs.
    pub fn named(self, name: &str) {
        self.graph.borrow_mut().node.last_mut().into_iter().for_each(|last| last.output = vec![name.into()]);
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
        let window = vec![
            Attribute::ints("kernel_shape", &[side as i64; 2]),
            Attribute::ints("pads", &[side as i64 / 2; 4]),
            Attribute::ints("strides", &[layer.stride as i64; 2]),
        ];
        let normed = if let Some(group) = layer.group {
            let [gamma, beta] = [gamma, bias].map(|values| self.floats(&[1, channels, 1, 1], values));
            let raw = joined.then("Conv", &[&self.floats(&shape, weights)], window);
            raw.standardised(channels / group, channels).then("Mul", &[&gamma], vec![]).then("Add", &[&beta], vec![])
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
            ["kernel_shape", "strides"].map(|name| Attribute::ints(name, &[2, 2])).into(),
        )
    }

    fn conv1x1(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        self.then(
            "Conv",
            &[&self.parameter(weight), &self.parameter(bias)],
            vec![Attribute::ints("kernel_shape", &[1, 1])],
        )
    }
}
