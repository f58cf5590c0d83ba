//! The layers on plain `[batch, height, width, channels]` tensors. Dense convolutions go through the UNet's kernels.

use super::Map;
use super::bridge::{FusedGpu, Values, buffer};
use crate::backend::graph::{Handover, Parent, node};
use crate::config::Size;
use crate::nn::Affine;
use crate::params::Parameter;
use burn::tensor::Tensor;
use surefoot_gpu::{Buffer, Layout};
use surefoot_kernels::plain::EPSILON;

fn layout(x: &Tensor<4>) -> Layout {
    let [batch, height, width, channels] = x.dims();
    Layout { batch, height, width, channels }
}

impl FusedGpu {
    pub fn fork(&self, x: Tensor<4>) -> [Tensor<4>; 2] {
        let card = self.clone();
        let shape = x.dims();
        let handover = Handover::<Values>::new();
        let of_second = handover.clone();
        let first = node([Parent::new(&x)], Values::of(&x), move |gradient: Values, _| match of_second.take() {
            Some(other) => [Some(card.floats(&card.gpu.add_floats(&gradient.buffer(), &other.buffer()), shape))],
            None => [Some(gradient)],
        });
        let second = handover.second_reader(&first, Values::of(&x));
        [first, second]
    }

    pub fn patch_conv(&self, x: Tensor<4>, conv: &Affine) -> Tensor<4> {
        let Layout { height, width, .. } = layout(&x);
        let side = conv.weight.val().dims()[2];
        let size = Size { height: height / side, width: width / side };
        Map::from_tensor(x, self).patch_conv(&conv.weight, &conv.bias, size)
    }

    pub fn depthwise_conv(&self, x: Tensor<4>, conv: &Affine<3>) -> Tensor<4> {
        let layout = layout(&x);
        let [input, weights] = [buffer(&x), buffer(&conv.weight.val())];
        let output = self.gpu.depthwise(&input, layout, &weights, &buffer(&conv.bias.val()));
        let gpu = self.gpu.clone();
        self.same_size_node(&x, conv, &output, move |gradient, of_affine| {
            gpu.depthwise_backward(&input, layout, &weights, gradient, of_affine)
        })
    }

    pub fn layer_norm(&self, x: Tensor<4>, norm: &Affine<1>) -> Tensor<4> {
        let input = buffer(&x);
        let affine = [&norm.weight, &norm.bias].map(|parameter| buffer(&parameter.val()));
        let [output, moments] = self.gpu.layer_norm(&input, &affine, EPSILON);
        let gpu = self.gpu.clone();
        self.same_size_node(&x, norm, &output, move |gradient, of_affine| {
            gpu.layer_norm_backward([&input, &affine[0], &moments], gradient, of_affine)
        })
    }

    pub fn gelu(&self, x: Tensor<4>) -> Tensor<4> {
        let card = self.clone();
        let shape = x.dims();
        let input = buffer(&x);
        node([Parent::new(&x)], self.floats(&self.gpu.gelu(&input), shape), move |gradient: Values, _| {
            [Some(card.floats(&card.gpu.gelu_backward(&input, &gradient.buffer()), shape))]
        })
    }

    pub fn scale_add(&self, x: Tensor<4>, scale: &Parameter<1>, residual: Tensor<4>) -> Tensor<4> {
        let card = self.clone();
        let shape = x.dims();
        let parents = [Parent::new(&x), Parent::new(&scale.val()), Parent::new(&residual)];
        let of_scale = self.place(scale);
        let [input, scale] = [buffer(&x), buffer(&scale.val())];
        let output = self.gpu.layer_scale(&input, &scale, Some(&buffer(&residual)));
        node(parents, self.floats(&output, shape), move |gradient: Values, _| {
            let gradient = gradient.buffer();
            let of_input = card.gpu.layer_scale_backward(&input, &scale, &gradient, &of_scale);
            [card.floats(&of_input, shape), card.floats(&of_scale, [shape[3]]), card.floats(&gradient, shape)].map(Some)
        })
    }

    pub fn upsample(&self, x: Tensor<4>, factor: usize, Size { height, width }: Size) -> Tensor<4> {
        let card = self.clone();
        let shape = x.dims();
        let layouts = [layout(&x), Layout { height, width, ..layout(&x) }];
        let output = self.gpu.upsample(&buffer(&x), layouts, factor);
        node(
            [Parent::new(&x)],
            self.floats(&output, [shape[0], height, width, shape[3]]),
            move |gradient: Values, _| {
                [Some(card.floats(&card.gpu.upsample_backward(&gradient.buffer(), layouts, factor), shape))]
            },
        )
    }

    /// `backward` returns the input's gradient, and writes the layer's own.
    fn same_size_node<const D: usize>(
        &self,
        x: &Tensor<4>,
        layer: &Affine<D>,
        output: &Buffer,
        backward: impl Fn(&Buffer, &[Buffer; 2]) -> Buffer + Send + Sync + 'static,
    ) -> Tensor<4> {
        let card = self.clone();
        let shape = x.dims();
        let of_affine = [self.place(&layer.weight), self.place(&layer.bias)];
        let weight_shape = layer.weight.val().dims();
        let parents = [Parent::new(x), Parent::new(&layer.weight.val()), Parent::new(&layer.bias.val())];
        node(parents, self.floats(output, shape), move |gradient: Values, _| {
            let of_input = backward(&gradient.buffer(), &of_affine);
            let [of_weight, of_bias] = &of_affine;
            [card.floats(&of_input, shape), card.floats(of_weight, weight_shape), card.floats(of_bias, [shape[3]])]
                .map(Some)
        })
    }
}
