//! The layers, and what their backward passes hand to each other.

use super::bridge::{FusedGpu, Values, buffer};
use crate::backend::Images;
use crate::backend::graph::{Handover, Parent, Primitive, node};
use crate::backend::inputs::Pixels;
use crate::config::Size;
use crate::nn::{ConvNorm, Statistics};
use crate::params::Parameter;
use burn::tensor::Tensor;
use surefoot_gpu::{Buffer, Features, FilterBank, FilterShape, Filters, Gpu, Layout, Moments, NormForm, Window};
use surefoot_kernels::norm::EPSILON;
use surefoot_kernels::planes::Mix;

/// The tensor stores values before their norm, but stands in the graph for the values after it.
pub struct Map {
    card: FusedGpu,
    tensor: Tensor<4>,
    features: Features,
    /// Set if the next layer is the only reader. That then sums the gradient for the norm as it writes it.
    sums: Option<Handover<Moments>>,
}

/// A layer's filters, and where their gradient goes.
struct Weights {
    filters: Filters,
    /// Set unless they were packed with the whole network's.
    own_bank: Option<FilterBank>,
    gradient: Buffer,
}

impl Weights {
    fn write_gradient(&self, small: &Features, large: &[Features]) {
        self.filters.gradient(small, large);
        if let Some(bank) = &self.own_bank {
            bank.unpack(&self.gradient);
        }
    }
}

impl FusedGpu {
    pub fn import(&self, images: &Images, padded: Size) -> Map {
        let [batch, height, width, channels] = images.shape();
        let scaling = match &images.pixels {
            Pixels::Bytes(_, by) => {
                Some(self.gpu.upload(bytemuck::cast_slice(&[&by.mean[..], &by.deviation].concat())))
            }
            Pixels::Normalised(_) => None,
        };
        let layout = Layout { batch, height: padded.height, width: padded.width, channels };
        let stored = self.gpu.import(self.send_images(images), scaling.as_ref(), [height, width], layout);
        self.shared(self.map(&stored).into_tensor(), stored)
    }

    /// A map that expects no sums from its readers.
    fn shared(&self, tensor: Tensor<4>, features: impl Into<Features>) -> Map {
        Map { card: self.clone(), tensor, features: features.into(), sums: None }
    }

    /// Where the kernels write what they find for a parameter.
    pub(super) fn place<const D: usize>(&self, parameter: &Parameter<D>) -> Buffer {
        parameter.place.as_ref().map_or_else(|| self.gpu.floats(parameter.val().shape().num_elements()), buffer)
    }

    fn weights(&self, weight: &Parameter<4>, window: Window, small: Layout, large: Vec<Layout>) -> Weights {
        let (bank, layer) = weight.packed.0.clone().unwrap_or_else(|| {
            let channels = [0, 1].map(|nth| large.get(nth).map_or(0, |own| own.channels));
            let shape = FilterShape { start: 0, small: small.channels, large: channels, taps: window.side.pow(2) };
            (FilterBank::pack(&self.gpu, &buffer(&weight.val()), vec![shape]), 0)
        });
        Weights {
            filters: Filters::new(&bank, layer, window, small, large),
            own_bank: weight.packed.0.is_none().then_some(bank),
            gradient: self.place(weight),
        }
    }
}

pub fn conv_norm_relu(mut maps: Vec<Map>, layer: ConvNorm) -> (Map, Statistics) {
    let weight = layer.weight.val();
    let shape @ [channels, _, side, _] = weight.dims();
    // Each way of reading is one more kernel to compile and test, so only the UNet's own apply the norm on load.
    if (side, layer.stride) != (3, 1) || maps.len() > 1 {
        maps[0].activate();
    }
    let card = maps[0].card.clone();
    let input_sums = maps[0].sums.clone();
    let (tensors, inputs): (Vec<_>, Vec<_>) = maps.into_iter().map(|map| (map.tensor, map.features)).unzip();
    let from = inputs[0].layout();
    let [height, width] = [from.height, from.width].map(|len| len.div_ceil(layer.stride));
    let layout = Layout { channels, height, width, ..from };
    let window = Window { side, stride: layer.stride, padding: side / 2 };
    let weights = card.weights(layer.weight, window, layout, inputs.iter().map(Features::layout).collect());
    let (raw, moments) = weights.filters.down_measured(&inputs);

    let running = [layer.mean, layer.variance];
    let statistics = running.map(|running| if layer.of_batch { card.place(running) } else { buffer(&running.val()) });
    let affine = [layer.gamma, layer.beta].map(|parameter| buffer(&parameter.val()));
    let form = NormForm { group: layer.group.unwrap_or(1), relu: layer.relu, epsilon: EPSILON };
    let (features, normed) = card.gpu.norm(raw, layer.of_batch.then_some(moments), affine, &statistics, form);
    let [mean, variance] = statistics.map(|values| card.floats(&values, [channels]).into_tensor());
    if !layer.of_batch {
        return (card.shared(card.map(&features.raw).into_tensor(), features), Statistics { mean, variance });
    }

    // Without a skip connection, a constant holds its place.
    let skip = tensors.get(1).map_or_else(|| Parent::new(&mean), Parent::new);
    let [gamma, beta] = [layer.gamma, layer.beta].map(|parameter| Parent::new(&parameter.val()));
    let of_affine = [layer.gamma, layer.beta].map(|parameter| card.place(parameter));
    let sums = Handover::new();
    let rule = {
        let card = card.clone();
        let sums = sums.clone();
        move |gradient: Values, [needs_input, needs_skip, ..]: [bool; 5]| {
            let of_raw = card.gpu.norm_backward(&normed, &gradient.map(layout), sums.take(), &of_affine);
            weights.write_gradient(&of_raw.clone().into(), &inputs);
            let mut of_inputs = Vec::new();
            if needs_input || needs_skip {
                let gradients = weights.filters.gradient_up(&of_raw, input_sums.as_ref().map(|_| &inputs[0]));
                of_inputs = hand_over(gradients, &input_sums);
            }
            let [of_input, of_skip] = [0, 1].map(|nth| of_inputs.get(nth).map(|map| card.map(map)));
            let [of_gamma, of_beta] = of_affine.each_ref().map(|values| Some(card.floats(values, [channels])));
            [of_input, of_skip, Some(card.floats(&weights.gradient, shape)), of_gamma, of_beta]
        }
    };
    let parents = [Parent::new(&tensors[0]), skip, Parent::new(&weight), gamma, beta];
    let tensor = node(parents, card.map(&features.raw), rule);
    (Map { card, tensor, features, sums: Some(sums) }, Statistics { mean, variance })
}

/// Returns the gradient, and leaves its sums with the layer that wants them.
fn hand_over<G>((gradient, sums): (G, Option<Moments>), to: &Option<Handover<Moments>>) -> G {
    if let Some(to) = to {
        to.give(sums);
    }
    gradient
}

impl Map {
    /// Stores the values after their norm, for a reader that can't apply it.
    fn activate(&mut self) -> surefoot_gpu::Map {
        let stored = self.card.gpu.activated(&self.features);
        self.features = stored.clone().into();
        self.sums = None;
        stored
    }

    /// From `[batch, height, width, channels]`.
    pub fn from_tensor(tensor: Tensor<4>, card: &FusedGpu) -> Self {
        let shape @ [batch, height, width, channels] = tensor.dims();
        let layout = Layout { batch, height, width, channels };
        let stored = card.gpu.import(&buffer(&tensor), None, [height, width], layout);
        let own = card.clone();
        let tensor = node([Parent::new(&tensor)], card.map(&stored), move |gradient: Values, _| {
            [Some(own.floats(&own.gpu.export(&gradient.map(layout), [height, width]), shape))]
        });
        card.shared(tensor, stored)
    }

    /// `[batch, height, width, channels]`
    pub fn into_tensor(mut self) -> Tensor<4> {
        let stored = self.activate();
        let Self { card, tensor, .. } = self;
        let layout @ Layout { batch, height, width, channels } = stored.layout;
        let values = card.floats(&card.gpu.export(&stored, [height, width]), [batch, height, width, channels]);
        node([Parent::new(&tensor)], values, move |gradient: Values, _| {
            [Some(card.map(&card.gpu.import(&gradient.buffer(), None, [height, width], layout)))]
        })
    }

    pub fn autodiff(self) -> Self {
        Self { tensor: self.tensor.autodiff(), ..self }
    }

    /// The pooled map, and this one as a skip connection.
    pub fn max_pool(self) -> [Self; 2] {
        let Self { card, tensor, features: input, sums } = self;
        let output = card.gpu.max_pool(&input);
        let handover = Handover::<Values>::new();
        let backward = {
            let card = card.clone();
            let input = input.clone();
            let output = output.clone();
            let handover = handover.clone();
            move |gradient: Values, _| {
                let gradient = gradient.map(output.layout);
                let of_skip = handover.take().map(|values| values.map(input.layout()));
                let of_input = card.gpu.max_pool_backward(&input, &output, &gradient, of_skip.as_ref());
                [Some(card.map(&hand_over(of_input, &sums)))]
            }
        };
        let pooled = node([Parent::new(&tensor)], card.map(&output), backward);
        let skip = handover.second_reader(&pooled, card.map(&input.raw));
        [card.shared(pooled, output), card.shared(skip, input)]
    }

    pub fn fork(self) -> [Self; 2] {
        let Self { card, tensor, features, .. } = self;
        let layout = features.layout();
        let handover = Handover::<Values>::new();
        let backward = {
            let card = card.clone();
            let handover = handover.clone();
            move |gradient: Values, _| match handover.take() {
                Some(other) => [Some(card.map(&card.gpu.add(&gradient.map(layout), &other.map(layout))))],
                None => [Some(gradient)],
            }
        };
        let first = node([Parent::new(&tensor)], card.map(&features.raw), backward);
        let second = handover.second_reader(&first, card.map(&features.raw));
        [first, second].map(|tensor| card.shared(tensor, features.clone()))
    }

    pub fn neighbours(self, depth: usize) -> Self {
        self.across_planes(
            |gpu, input| gpu.neighbours(input, depth),
            move |gpu, gradient| gpu.neighbours_backward(gradient, depth),
        )
    }

    pub fn mix_planes(self, Mix { group, repeat, scale }: Mix) -> Self {
        self.across_planes(
            |gpu, input| gpu.mix_planes(input, group, repeat, scale),
            move |gpu, gradient| gpu.mix_planes(gradient, repeat, group, scale),
        )
    }

    /// A linear operation without parameters.
    fn across_planes(
        mut self,
        forward: impl FnOnce(&Gpu, &surefoot_gpu::Map) -> surefoot_gpu::Map,
        backward: impl Fn(&Gpu, &surefoot_gpu::Map) -> surefoot_gpu::Map + Send + Sync + 'static,
    ) -> Self {
        let input = self.activate();
        let Self { card, tensor, .. } = self;
        let stored = forward(&card.gpu, &input);
        let own = card.clone();
        let layout = stored.layout;
        let tensor = node([Parent::new(&tensor)], card.map(&stored), move |gradient: Values, _| {
            [Some(own.map(&backward(&own.gpu, &gradient.map(layout))))]
        });
        card.shared(tensor, stored)
    }

    pub fn overlapping_pool(mut self) -> Self {
        let input = self.activate();
        let Self { card, tensor, .. } = self;
        let own = card.clone();
        let layout = input.layout;
        let [stored, winners] = card.gpu.overlapping_pool(&input);
        let tensor = node([Parent::new(&tensor)], card.map(&stored), move |gradient: Values, _| {
            [Some(own.map(&own.gpu.overlapping_pool_backward(layout, &winners, &gradient.map(winners.layout))))]
        });
        card.shared(tensor, stored)
    }

    pub fn add_relu(mut self, mut other: Self) -> Self {
        let card = self.card.clone();
        let stored = card.gpu.add_relu(&self.activate(), &other.activate());
        let own = card.clone();
        let output = stored.clone();
        let parents = [&self.tensor, &other.tensor].map(Parent::new);
        let tensor = node(parents, card.map(&stored), move |gradient: Values, _| {
            let of_sum = own.gpu.relu_backward(&output, &gradient.map(output.layout));
            [(); 2].map(|()| Some(own.map(&of_sum)))
        });
        card.shared(tensor, stored)
    }

    pub fn conv_transpose2d(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        let card = self.card.clone();
        let input = self.features.clone();
        let sums = self.sums.clone();
        let from = input.layout();
        let layout = Layout { height: 2 * from.height, width: 2 * from.width, channels: bias.val().dims()[0], ..from };
        let weights = card.weights(weight, Window { side: 2, stride: 2, padding: 0 }, from, vec![layout]);
        let stored = weights.filters.up(&input, &buffer(&bias.val()));
        let tensor =
            self.affine_node(weight, bias, weights, card.map(&stored), move |gradient, weights, needs_input| {
                let gradient = gradient.map(layout);
                weights.write_gradient(&input, &[gradient.clone().into()]);
                let of_input =
                    needs_input.then(|| weights.filters.gradient_down(&gradient, sums.as_ref().map(|_| &input)));
                (of_input.map(|of_input| hand_over(of_input, &sums).remove(0)), gradient)
            });
        card.shared(tensor, stored)
    }

    /// A convolution whose stride is its side, as plain values that are cut to `size`.
    pub fn patch_conv(self, weight: &Parameter<4>, bias: &Parameter<1>, Size { height, width }: Size) -> Tensor<4> {
        let card = self.card.clone();
        let input = self.features.clone();
        let sums = self.sums.clone();
        let [channels, _, side, _] = weight.val().dims();
        let from = input.layout();
        let layout = Layout { height: from.height / side, width: from.width / side, channels, ..from };
        let weights = card.weights(weight, Window { side, stride: side, padding: 0 }, layout, vec![from]);
        let output = card.gpu.export(&weights.filters.down(&input, &buffer(&bias.val())), [height, width]);
        let output = card.floats(&output, [layout.batch, height, width, channels]);
        self.affine_node(weight, bias, weights, output, move |gradient, weights, needs_input| {
            let gradient = card.gpu.import(&gradient.buffer(), None, [height, width], layout);
            weights.write_gradient(&gradient.clone().into(), std::slice::from_ref(&input));
            let of_input = needs_input.then(|| weights.filters.gradient_up(&gradient, sums.as_ref().map(|_| &input)));
            (of_input.map(|of_input| hand_over(of_input, &sums).remove(0)), gradient)
        })
    }

    /// `backward` writes the weights' gradient. It returns the input's, if told that it is needed, and the output's as a map.
    fn affine_node(
        self,
        weight: &Parameter<4>,
        bias: &Parameter<1>,
        weights: Weights,
        output: Values,
        backward: impl Fn(Values, &Weights, bool) -> (Option<surefoot_gpu::Map>, surefoot_gpu::Map) + Send + Sync + 'static,
    ) -> Tensor<4> {
        let Self { card, tensor, .. } = self;
        let of_bias = card.place(bias);
        let weight = weight.val();
        let bias = bias.val();
        let shapes = (weight.dims(), bias.dims());
        let parents = [Parent::new(&tensor), Parent::new(&weight), Parent::new(&bias)];
        node(parents, output, move |gradient, [needs_input, ..]| {
            let (of_input, of_output) = backward(gradient, &weights, needs_input);
            card.gpu.channel_sums(&of_output, &of_bias);
            [
                of_input.map(|map| card.map(&map)),
                Some(card.floats(&weights.gradient, shapes.0)),
                Some(card.floats(&of_bias, shapes.1)),
            ]
        })
    }
}
