//! The layers on plain `[batch, height, width, channels]` tensors.

use super::bridge::Values;
use crate::backend::Isa;
use crate::backend::graph::{Parent, node};
use crate::config::Size;
use crate::nn::Affine;
use burn::tensor::Tensor;
use surefoot_kernels::plain::{Depthwise, LayerNorm, Patches, Pointwise, Upsample};

fn parents<const D: usize>(input: &Tensor<4>, layer: &Affine<D>) -> [Parent<Values>; 3] {
    [Parent::new(input), Parent::new(&layer.weight.val()), Parent::new(&layer.bias.val())]
}

fn values<const D: usize>(layer: &Affine<D>) -> [Values; 2] {
    [Values::of(&layer.weight.val()), Values::of(&layer.bias.val())]
}

fn patches(x: Tensor<4>, side: usize) -> Tensor<4> {
    let shape @ [batch, height, width, channels] = x.dims();
    let patches = Patches { shape, side };
    let output = patches.gather(&Values::of(&x));
    let output = Values::from_buffer(output, [batch, height / side, width / side, channels * side * side]);
    node([Parent::new(&x)], output, move |gradient, _| [Some(Values::from_buffer(patches.scatter(&gradient), shape))])
}

pub fn patch_conv(isa: Isa, x: Tensor<4>, conv: &Affine) -> Tensor<4> {
    let [outputs, _, side, _] = conv.weight.val().dims();
    let x = if side == 1 { x } else { patches(x, side) };
    let [batch, height, width, _] = x.dims();
    let input = Values::of(&x);
    let [weights, bias] = values(conv);
    let output = Pointwise { isa, weights: &weights, bias: &bias, layer_scale: None }.forward(&input, None);
    let output = Values::from_buffer(output, [batch, height, width, outputs]);
    node(parents(&x, conv), output, move |gradient, [needs_input, ..]| {
        let layer = Pointwise { isa, weights: &weights, bias: &bias, layer_scale: None };
        let (of_weights, [of_bias, _]) = layer.gradients(&input, &gradient);
        [
            needs_input.then(|| Values::from_buffer(layer.input_gradient(&input, &gradient), input.shape())),
            Some(Values::from_buffer(of_weights, weights.shape())),
            Some(Values::from_vec(of_bias, bias.shape())),
        ]
    })
}

pub fn gelu_linear_add(isa: Isa, x: Tensor<4>, linear: &Affine, scale: Tensor<1>, residual: Tensor<4>) -> Tensor<4> {
    let [a, b, c] = parents(&x, linear);
    let parents = [a, b, c, Parent::new(&scale), Parent::new(&residual)];
    let [input, residual] = [x, residual].map(Values::take);
    let scale = Values::take(scale);
    let [weights, bias] = values(linear);
    let layer = Pointwise { isa, weights: &weights, bias: &bias, layer_scale: Some(&scale) };
    let output = Values::from_buffer(layer.forward(&input, Some(&residual)), residual.shape());
    node(parents, output, move |gradient, _| {
        let layer = Pointwise { isa, weights: &weights, bias: &bias, layer_scale: Some(&scale) };
        let (of_weights, [of_bias, of_scale]) = layer.gradients(&input, &gradient);
        [
            Values::from_buffer(layer.input_gradient(&input, &gradient), input.shape()),
            Values::from_buffer(of_weights, weights.shape()),
            Values::from_vec(of_bias, bias.shape()),
            Values::from_vec(of_scale, scale.shape()),
            gradient,
        ]
        .map(Some)
    })
}

pub fn depthwise_conv(isa: Isa, x: Tensor<4>, conv: &Affine<3>) -> Tensor<4> {
    let shape = x.dims();
    let input = Values::of(&x);
    let [weights, bias] = values(conv);
    let output = Depthwise { isa, shape, weights: &weights }.forward(&input, &bias);
    node(parents(&x, conv), Values::from_buffer(output, shape), move |gradient, _| {
        let (of_input, [of_weights, of_bias]) = Depthwise { isa, shape, weights: &weights }.backward(&input, &gradient);
        [
            Values::from_buffer(of_input, shape),
            Values::from_vec(of_weights, weights.shape()),
            Values::from_vec(of_bias, bias.shape()),
        ]
        .map(Some)
    })
}

pub fn layer_norm(isa: Isa, x: Tensor<4>, norm: &Affine<1>) -> Tensor<4> {
    let input = Values::of(&x);
    let [gamma, beta] = values(norm);
    let output = LayerNorm { isa, gamma: &gamma }.forward(&input, &beta);
    node(parents(&x, norm), Values::from_buffer(output, input.shape()), move |gradient, _| {
        let (of_input, of_affine) = LayerNorm { isa, gamma: &gamma }.backward(&input, &gradient);
        let [of_gamma, of_beta] = of_affine.map(|sums| Values::from_vec(sums, gamma.shape()));
        [Values::from_buffer(of_input, input.shape()), of_gamma, of_beta].map(Some)
    })
}

pub fn upsample(x: Tensor<4>, factor: usize, Size { height, width }: Size) -> Tensor<4> {
    let shape @ [batch, .., channels] = x.dims();
    let layer = Upsample { shape, factor, size: [height, width] };
    let output = Values::from_buffer(layer.forward(&Values::of(&x)), [batch, height, width, channels]);
    node([Parent::new(&x)], output, move |gradient, _| [Some(Values::from_buffer(layer.backward(&gradient), shape))])
}
