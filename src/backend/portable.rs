//! The layers in Burn's own operations. Feature maps are `[batch, channels, height, width]`, and a ConvNeXt's plain
//! tensors are channels-last.

use super::{Engine, Images, Objective, Update};
use crate::config::Size;
use crate::nn::Affine;
use crate::nn::feature_map::{ConvNorm, Statistics, unbiased};
use burn::tensor::activation::{gelu, relu};
use burn::tensor::module::{batch_norm, batch_norm_train, conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, ConvTransposeOptions, MaxPoolOptions};
use burn::tensor::{Tensor, s};
use std::ops::Range;
use surefoot_kernels::loss::LEAST_ONE_MINUS_P;
use surefoot_kernels::norm::EPSILON;
use surefoot_kernels::planes::Mix;

pub fn import(engine: &Engine, images: Images, padded: Size) -> Tensor<4> {
    let shape @ [batch, .., channels] = images.shape();
    let size = images.size();
    let mut images = engine.upload(images.into_floats(), shape);
    if padded != size {
        let zeros = Tensor::zeros([batch, padded.height, padded.width, channels], &engine.device);
        images = zeros.slice_assign(s![.., ..size.height, ..size.width, ..], images);
    }
    images.permute([0, 3, 1, 2])
}

pub fn conv_norm_relu(input: Tensor<4>, layer: ConvNorm) -> (Tensor<4>, Statistics) {
    let weight = layer.weight.val();
    let gamma = layer.gamma.val();
    let beta = layer.beta.val();
    let options = ConvOptions::new([layer.stride; 2], [weight.dims()[2] / 2; 2], [1, 1], 1);
    let raw = conv2d(input, weight, None, options);
    let pixels = raw.shape().num_elements() / raw.dims()[1];
    let measured = |mean: Tensor<1>, variance: Tensor<1>| Statistics {
        mean: mean.without_autodiff(),
        variance: variance.without_autodiff() * unbiased(pixels),
    };
    let (normed, statistics) = match (layer.fixed(), layer.group) {
        (Some(fixed), _) => {
            (batch_norm(raw, gamma, beta, fixed.mean.clone(), fixed.variance.clone(), EPSILON.into()), fixed)
        }
        (None, None) => {
            let normed = batch_norm_train(raw, gamma, beta, EPSILON.into());
            (normed.output, measured(normed.mean, normed.variance))
        }
        (None, Some(group)) => {
            let shape @ [_, channels, ..] = raw.dims();
            let groups = raw.reshape([channels / group, group * pixels]);
            let mean = groups.clone().mean_dim(1);
            let centred = groups - mean.clone();
            let variance = centred.clone().square().mean_dim(1);
            let standard = (centred / (variance.clone() + EPSILON).sqrt()).reshape(shape);
            let [gamma, beta] = [gamma, beta].map(|values| values.reshape([1, channels, 1, 1]));
            let [mean, variance] = [mean, variance].map(|values| values.repeat_dim(1, group).reshape([channels]));
            (standard * gamma + beta, measured(mean, variance))
        }
    };
    (if layer.relu { relu(normed) } else { normed }, statistics)
}

/// Each plane's channels, between those of the plane before it and the plane after it.
pub fn neighbours(input: Tensor<4>, depth: usize) -> Tensor<4> {
    let [planes, channels, height, width] = input.dims();
    let volumes = input.reshape([planes / depth, depth, channels, height * width]);
    let end = volumes.clone().narrow(1, 0, 1).zeros_like();
    let padded = Tensor::cat(vec![end.clone(), volumes, end], 1);
    Tensor::cat((0..3).map(|tap| padded.clone().narrow(1, tap, depth)).collect(), 2).reshape([
        planes,
        3 * channels,
        height,
        width,
    ])
}

pub fn mix_planes(input: Tensor<4>, mix: Mix) -> Tensor<4> {
    let [planes, channels, height, width] = input.dims();
    let sums = input.reshape([planes / mix.group, mix.group, channels * height * width]).sum_dim(1) * mix.scale;
    Tensor::cat(vec![sums; mix.repeat], 1).reshape([mix.planes(planes), channels, height, width])
}

pub fn overlapping_pool(input: Tensor<4>) -> Tensor<4> {
    max_pool2d(input, MaxPoolOptions::new([3, 3]).with_stride([2, 2]).with_padding([1, 1]))
}

pub fn max_pool(input: Tensor<4>) -> Tensor<4> {
    max_pool2d(input, MaxPoolOptions::new([2, 2]))
}

pub fn conv_transpose2d(input: Tensor<4>, weight: Tensor<4>, bias: Tensor<1>) -> Tensor<4> {
    burn::tensor::module::conv_transpose2d(
        input,
        weight,
        Some(bias),
        ConvTransposeOptions::new([2, 2], [0, 0], [0, 0], [1, 1], 1),
    )
}

pub fn conv1x1(input: Tensor<4>, weight: Tensor<4>, bias: Tensor<1>, size: Size) -> Tensor<4> {
    let logits = conv2d(input, weight, Some(bias), ConvOptions::new([1, 1], [0, 0], [1, 1], 1));
    let is_padded = logits.dims()[2..] != [size.height, size.width];
    if is_padded { logits.slice(s![.., .., ..size.height, ..size.width]) } else { logits }.permute([0, 2, 3, 1])
}

fn channels_last_conv(x: Tensor<4>, weight: Tensor<4>, bias: Tensor<1>, options: ConvOptions<2>) -> Tensor<4> {
    conv2d(x.permute([0, 3, 1, 2]), weight, Some(bias), options).permute([0, 2, 3, 1])
}

pub fn patch_conv(x: Tensor<4>, conv: &Affine) -> Tensor<4> {
    let side = conv.weight.val().dims()[2];
    channels_last_conv(x, conv.weight.val(), conv.bias.val(), ConvOptions::new([side; 2], [0, 0], [1, 1], 1))
}

pub fn depthwise_conv(x: Tensor<4>, conv: &Affine<3>) -> Tensor<4> {
    let [channels, side, _] = conv.weight.val().dims();
    let options = ConvOptions::new([1, 1], [side / 2; 2], [1, 1], channels);
    channels_last_conv(x, conv.weight.val().reshape([channels, 1, side, side]), conv.bias.val(), options)
}

pub fn layer_norm(x: Tensor<4>, norm: &Affine<1>) -> Tensor<4> {
    let centred = x.clone() - x.mean_dim(3);
    let deviation = (centred.clone().square().mean_dim(3) + surefoot_kernels::plain::EPSILON).sqrt();
    centred / deviation * norm.weight.val().unsqueeze() + norm.bias.val().unsqueeze()
}

pub fn gelu_linear_add(x: Tensor<4>, linear: &Affine, scale: Tensor<1>, residual: Tensor<4>) -> Tensor<4> {
    residual + patch_conv(gelu(x), linear) * scale.unsqueeze()
}

/// From its neighbours' slices, because the backward pass of Burn's own panics on a GPU.
pub fn upsample(engine: &Engine, x: Tensor<4>, factor: usize, size: Size) -> Tensor<4> {
    // Of `[outer, len, 1, inner]`.
    let along = |x: Tensor<4>| {
        let len = x.dims()[1];
        let edged = Tensor::cat(vec![x.clone().narrow(1, 0, 1), x.clone(), x.narrow(1, len - 1, 1)], 1);
        let of_neighbour = |nth: usize| {
            let distance = |phase: usize| ((phase as f32 + 0.5) / factor as f32 + 0.5 - nth as f32).abs();
            let weights = (0..factor).map(|phase| (1.0 - distance(phase)).max(0.0)).collect();
            edged.clone().narrow(1, nth, len) * engine.upload(weights, [1, 1, factor, 1])
        };
        of_neighbour(0) + of_neighbour(1) + of_neighbour(2)
    };
    let [batch, height, width, channels] = x.dims();
    let tall = along(x.reshape([batch, height, 1, width * channels]));
    let wide = along(tall.reshape([batch * height * factor, width, 1, channels]));
    wide.reshape([batch, height * factor, width * factor, channels]).slice(s![.., ..size.height, ..size.width])
}

/// For each image, `[cross-entropy, overlap of each class…, probability of each class…]`, summed over the pixels that have
/// a class. Labels are compared with each class, never used as indices: GPUs don't check those.
pub fn loss_sums(engine: &Engine, logits: Tensor<4>, labels: &[u8], objective: Objective) -> Tensor<2> {
    let [batch, height, width, outputs] = logits.dims();
    let mut logits = logits.permute([0, 3, 1, 2]).reshape([batch, outputs, height * width]);
    if outputs == 1 {
        logits = Tensor::cat(vec![logits.zeros_like(), logits], 1);
    }
    let shifted = logits.clone() - logits.detach().max_dim(1);
    sums_of_logarithms(engine, shifted.clone() - shifted.exp().sum_dim(1).log(), labels, objective)
}

/// As [`loss_sums`], from `[batch, classes, pixels]`.
pub fn sums_of_logarithms(
    engine: &Engine,
    log_probabilities: Tensor<3>,
    labels: &[u8],
    objective: Objective,
) -> Tensor<2> {
    let Objective { class_weights, focal, .. } = objective;
    let shape @ [batch, classes, pixels] = log_probabilities.dims();
    let probabilities = log_probabilities.clone().exp();

    let labels = engine.upload(labels.iter().copied().map(f32::from).collect(), [batch, 1, pixels]);
    let ids = engine.upload((0..classes).map(|id| id as f32).collect(), [1, classes, 1]);
    let counted = labels.clone().lower_elem(classes as f32).float();
    let truth = labels.expand(shape).equal(ids.expand(shape)).float();
    let weights = engine.upload(class_weights.to_vec(), [1, classes, 1]);

    let focused = if focal > 0.0 {
        log_probabilities * (-probabilities.clone() + 1.0).clamp_min(LEAST_ONE_MINUS_P).powf_scalar(focal)
    } else {
        log_probabilities
    };
    let entropy = -((focused * truth.clone()).sum_dim(2) * weights).sum_dim(1);
    let overlap = (probabilities.clone() * truth).sum_dim(2);
    let predicted = (probabilities * counted).sum_dim(2);
    Tensor::cat(vec![entropy, overlap, predicted], 1).reshape([batch, 1 + 2 * classes])
}

/// From [`loss_sums`].
pub fn loss(engine: &Engine, sums: Tensor<2>, outputs: usize, objective: Objective) -> Tensor<1> {
    let sums = match objective.other_sums {
        Some(others) => {
            let width = sums.dims()[1];
            Tensor::cat(vec![sums, engine.upload(others.to_vec(), [others.len() / width, width])], 0)
        }
        None => sums,
    };
    let batch = sums.dims()[0];
    let classes = objective.class_weights.len();
    let entropy = sums.clone().narrow(1, 0, 1).sum() * objective.entropy_share;
    let Some(smoothing) = objective.smoothing else { return entropy };
    let overlap = sums.clone().narrow(1, 1, classes);
    let truth = engine.upload(objective.counts.to_vec(), [batch, classes]);
    let sizes = sums.narrow(1, 1 + classes, classes) * (2.0 - 2.0 * objective.tversky_beta)
        + truth * (2.0 * objective.tversky_beta);
    let [overlap, sizes] = [overlap, sizes].map(|sums| match (outputs, objective.dice_groups) {
        (1, None) => sums.narrow(1, 1, 1),
        (1, Some(groups)) => sums.narrow(1, 1, 1).reshape([batch / groups, groups]).sum_dim(0),
        _ => sums.sum_dim(0),
    });
    entropy + 1.0 - ((overlap * 2.0 + smoothing) / (sizes + smoothing)).mean()
}

pub fn adamw(groups: &[(Range<usize>, Update)], gradient: Tensor<1>, state: [Tensor<1>; 3]) -> [Tensor<1>; 3] {
    let of_group = |(range, update): &(Range<usize>, Update)| {
        let own = |all: &Tensor<1>| all.clone().narrow(0, range.start, range.len());
        let [weights, mean, square] = state.each_ref().map(own);
        let gradient = own(&gradient) * update.clip;
        let mean = mean * update.beta1 + gradient.clone() * (1.0 - update.beta1);
        let square = square * update.beta2 + gradient.square() * (1.0 - update.beta2);
        let weights = weights * update.decay - mean.clone() * update.step / (square.clone().sqrt() + update.epsilon);
        [weights, mean, square]
    };
    let updated = Vec::from_iter(groups.iter().map(of_group));
    [0, 1, 2].map(|nth| Tensor::cat(updated.iter().map(|group| group[nth].clone()).collect(), 0))
}
