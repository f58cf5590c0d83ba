//! The networks' layers, as ONNX's operators.

use super::OPSET;
use super::proto::{Attribute, FLOAT, Graph, INT64, Node, Tensor};
use crate::nn::{Affine, ConvNorm, Layers, NORM_EPSILON, Operators, Skip, Statistics, VolumeLayers, download};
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

    /// Bilinear. `by` is the operator's inputs for the scales and for the sizes, of which the first may be absent.
    pub fn bilinear(&self, by: &[Option<&Self>], flags: Vec<Attribute>) -> Self {
        let absent = Self { name: String::new(), ..*self };
        let inputs = Vec::from_iter([&absent].into_iter().chain(by.iter().map(|input| input.unwrap_or(&absent))));
        // The second is the default, but OpenCV needs it said.
        let mode = [Attribute::text("mode", "linear"), Attribute::text("coordinate_transformation_mode", "half_pixel")];
        self.then("Resize", &inputs, flags.into_iter().chain(mode).collect())
    }

    /// A slice of the first axis.
    pub fn planes(&self, [start, end]: [i64; 2], step: i64) -> Self {
        self.then("Slice", &[start, end, 0, step].map(|number| self.ints(&[number])).each_ref(), vec![])
    }

    /// With one number.
    fn with_scalar(&self, operator: &str, number: f32) -> Self {
        self.then(operator, &[&self.floats(&[1], vec![number])], vec![])
    }

    /// With a number for each channel.
    fn per_channel(&self, operator: &str, numbers: &Parameter<1>) -> Self {
        self.then(operator, &[&self.floats(&[1, numbers.val().dims()[0], 1, 1], values(numbers))], vec![])
    }

    /// Makes the last value one of the graph's outputs.
    pub fn named(self, name: &str) {
        if let Some(last) = self.graph.borrow_mut().node.last_mut() {
            last.output = vec![name.into()];
        }
    }
}

impl Layers for Wire<'_> {
    /// Still padded.
    type Logits = Self;

    /// Batch norm is folded into the convolution.
    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics) {
        let joined = skip
            .map_or_else(|| self.clone(), |Skip(skip)| self.then("Concat", &[&skip], vec![Attribute::int("axis", 1)]));
        let shape @ [channels, _, side, _] = layer.weight.val().dims();
        let mut weights = values(layer.weight);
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
                for weight in filters.iter_mut() {
                    *weight *= scale;
                }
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
        let side = weight.val().dims()[2] as i64;
        let window = ["kernel_shape", "strides"].map(|name| Attribute::ints(name, &[side; 2]));
        self.then("Conv", &[&self.parameter(weight), &self.parameter(bias)], window.into())
    }
}

/// The graph takes one volume, so its planes are the whole batch.
impl VolumeLayers for Wire<'_> {
    fn conv3d_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm, _: usize) -> (Self, Statistics) {
        let neighbours = |x: Self| {
            let padded = x.then("Pad", &[&x.ints(&[1, 0, 0, 0, 1, 0, 0, 0])], vec![]);
            let [before, after] = [[0, -2], [2, i64::MAX]].map(|range| padded.planes(range, 1));
            before.then("Concat", &[&x, &after], vec![Attribute::int("axis", 1)])
        };
        neighbours(self).conv_norm_relu(skip.map(|Skip(skip)| Skip(neighbours(skip))), layer)
    }

    fn halve_planes(self) -> Self {
        let [even, odd] = [0, 1].map(|start| self.planes([start, i64::MAX], 2));
        even.then("Add", &[&odd], vec![]).with_scalar("Mul", 0.5)
    }

    fn double_planes(self) -> Self {
        let plane = self.then("Shape", &[], vec![Attribute::int("start", 1)]);
        let shape = self.ints(&[-1]).then("Concat", &[&plane], vec![Attribute::int("axis", 0)]);
        self.then("Concat", &[&self], vec![Attribute::int("axis", 1)]).then("Reshape", &[&shape], vec![])
    }
}

/// Any wire stands for its graph.
impl Operators for Wire<'_> {
    type Map = Self;
    type Tensor = Self;

    fn tensor_of(&self, map: Self) -> Self {
        map
    }

    fn map_of(&self, x: Self) -> Self {
        x
    }

    fn fork(&self, x: Self) -> [Self; 2] {
        Layers::fork(x)
    }

    fn patch_conv(&self, x: Self, conv: &Affine) -> Self {
        x.conv1x1(&conv.weight, &conv.bias)
    }

    fn depthwise_conv(&self, x: Self, conv: &Affine<3>) -> Self {
        let [channels, side, _] = conv.weight.val().dims();
        let window = vec![
            Attribute::ints("kernel_shape", &[side as i64; 2]),
            Attribute::ints("pads", &[side as i64 / 2; 4]),
            Attribute::int("group", channels as i64),
        ];
        let weights = self.floats(&[channels, 1, side, side], values(&conv.weight));
        x.then("Conv", &[&weights, &self.parameter(&conv.bias)], window)
    }

    fn layer_norm(&self, x: Self, norm: &Affine<1>) -> Self {
        let centred = x.then("Sub", &[&x.reduced("ReduceMean", &[1])], vec![]);
        let variance = centred.then("Mul", &[&centred], vec![]).reduced("ReduceMean", &[1]);
        let deviation = variance.with_scalar("Add", surefoot_kernels::plain::EPSILON).then("Sqrt", &[], vec![]);
        centred.then("Div", &[&deviation], vec![]).per_channel("Mul", &norm.weight).per_channel("Add", &norm.bias)
    }

    fn gelu_linear_add(&self, x: Self, linear: &Affine, scale: &Parameter<1>, residual: Self) -> Self {
        let erf = x.with_scalar("Mul", std::f32::consts::FRAC_1_SQRT_2).then("Erf", &[], vec![]);
        let gelu = x.then("Mul", &[&erf.with_scalar("Add", 1.0)], vec![]).with_scalar("Mul", 0.5);
        self.patch_conv(gelu, linear).per_channel("Mul", scale).then("Add", &[&residual], vec![])
    }

    fn upsample(&self, x: Self, factor: usize) -> Self {
        x.bilinear(&[Some(&self.floats(&[4], vec![1.0, 1.0, factor as f32, factor as f32]))], vec![])
    }
}
