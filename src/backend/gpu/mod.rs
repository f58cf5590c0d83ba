//! The fused layers on a GPU: each is a few launches, and one node in Burn's graph.

mod bridge;

pub use bridge::FusedGpu;

use super::graph::{Handover, Parent, Primitive, node};
use super::inputs::Pixels;
use super::{Images, Masks, Objective, Update};
use crate::config::Size;
use crate::nn::{ConvNorm, Statistics};
use crate::params::Parameter;
use bridge::{Values, buffer};
use burn::tensor::Tensor;
use std::ops::Range;
use surefoot_gpu::{Buffer, Filters, Layout, NormForm, Overlap, Scored, Window};
use surefoot_kernels::loss::LEAST_ONE_MINUS_P;
use surefoot_kernels::norm::EPSILON;

const _: () = assert!(crate::params::ALIGNMENT.is_multiple_of(surefoot_gpu::ALIGNMENT));

pub struct Map {
    card: FusedGpu,
    tensor: Tensor<4>,
    stored: surefoot_gpu::Map,
}

impl FusedGpu {
    pub fn send_images<'a>(&self, images: &'a Images) -> &'a Buffer {
        images.sent.0.get_or_init(|| match &images.pixels {
            Pixels::Normalised(values) => self.gpu.upload(bytemuck::cast_slice(values)),
            Pixels::Bytes(bytes, _) => self.gpu.upload(bytes),
        })
    }

    pub fn send_masks<'a>(&self, masks: &'a Masks) -> &'a Buffer {
        masks.sent.0.get_or_init(|| self.gpu.upload(masks))
    }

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
        Map { card: self.clone(), tensor: self.map(&stored).into_tensor(), stored }
    }

    pub fn view(&self, flat: &Tensor<1>, range: Range<usize>) -> Tensor<1> {
        self.floats(&buffer(flat).view(range.clone()), [range.len()]).into_tensor()
    }

    /// Where the kernels write what they find for a parameter.
    fn place<const D: usize>(&self, parameter: &Parameter<D>) -> Buffer {
        parameter.place.as_ref().map_or_else(|| self.gpu.floats(parameter.val().shape().num_elements()), buffer)
    }

    fn scored(&self, logits: &Tensor<4>, masks: &Masks, objective: Objective) -> Scored {
        let [batch, height, width, outputs] = logits.dims();
        Scored::new(
            &self.gpu,
            buffer(logits),
            self.send_masks(masks).clone(),
            self.gpu.upload(bytemuck::cast_slice(objective.class_weights)),
            [objective.focal, LEAST_ONE_MINUS_P],
            [batch, height * width, outputs],
        )
    }

    pub fn loss_sums(&self, logits: &Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<2> {
        let shape = [logits.dims()[0], 1 + 2 * objective.class_weights.len()];
        self.floats(&self.scored(logits, masks, objective).sums(None), shape).into_tensor()
    }

    pub fn loss(&self, logits: Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<1> {
        let (card, shape) = (self.clone(), logits.dims());
        let scored = self.scored(&logits, masks, objective);
        let counts = self.gpu.upload(bytemuck::cast_slice(objective.counts));
        let overlap = objective.smoothing.map(|smoothing| Overlap { smoothing, tversky_beta: objective.tversky_beta });
        let [loss, slopes] = scored.loss(&scored.sums(objective.other_sums), &counts, objective.entropy_share, overlap);
        node([Parent::new(&logits)], self.floats(&loss, [1]), move |gradient: Values, _| {
            [Some(card.floats(&scored.backward(&slopes, &gradient.buffer()), shape))]
        })
    }

    pub fn zeros(&self, len: usize) -> Tensor<1> {
        self.floats(&self.gpu.zeros(len), [len]).into_tensor()
    }

    pub fn weighted_sum(&self, [first, second]: [Tensor<1>; 2], weights: [f32; 2]) -> Tensor<1> {
        self.floats(&self.gpu.weighted_sum([&buffer(&first), &buffer(&second)], weights), first.dims()).into_tensor()
    }

    pub fn sum_of_squares(&self, values: &Tensor<1>) -> Tensor<1> {
        self.floats(&self.gpu.sum_of_squares(&buffer(values)), [1]).into_tensor()
    }

    pub fn adamw(&self, update: Update, gradient: &Tensor<1>, state: &[Tensor<1>; 3]) -> [Tensor<1>; 3] {
        let Update { clip, beta1, beta2, decay, step, epsilon } = update;
        let update = surefoot_gpu::Update { clip, beta1, beta2, decay, step, epsilon };
        let next = self.gpu.adamw(update, &buffer(gradient), &state.each_ref().map(buffer));
        next.map(|values| self.floats(&values, gradient.dims()).into_tensor())
    }
}

pub fn conv_norm_relu(inputs: Vec<Map>, layer: ConvNorm) -> (Map, Statistics) {
    let (card, weight) = (inputs[0].card.clone(), layer.weight.val());
    let (tensors, inputs): (Vec<_>, Vec<_>) = inputs.into_iter().map(|map| (map.tensor, map.stored)).unzip();
    let (shape @ [channels, _, side, _], mut first) = (weight.dims(), 0);
    let (window, from) = (Window { side, stride: layer.stride, padding: side / 2 }, inputs[0].layout);
    let layout = Layout {
        channels,
        height: from.height.div_ceil(layer.stride),
        width: from.width.div_ceil(layer.stride),
        ..from
    };
    // A skip connection is a second convolution, added to the first.
    let filters = Vec::from_iter(inputs.iter().map(|input| {
        first += input.layout.channels;
        Filters::new(&card.gpu, &buffer(&weight), window, [layout, input.layout], first - input.layout.channels)
    }));
    let last = inputs.len() - 1;
    let before =
        filters[..last].iter().zip(&inputs).fold(None, |raw, (filters, input)| Some(filters.down(input, None, raw)));
    let (raw, moments) = filters[last].down_measured(&inputs[last], before);
    let running = [layer.mean, layer.variance];
    let statistics = running.map(|running| if layer.of_batch { card.place(running) } else { buffer(&running.val()) });
    let affine = [layer.gamma, layer.beta].map(|parameter| buffer(&parameter.val()));
    let form = NormForm { group: layer.group.unwrap_or(1), relu: layer.relu, epsilon: EPSILON };
    let (stored, normed) = card.gpu.norm(raw, layer.of_batch.then_some(moments), affine, &statistics, form);
    let [mean, variance] = statistics.map(|values| card.floats(&values, [channels]).into_tensor());
    if !layer.of_batch {
        return (Map { tensor: card.map(&stored).into_tensor(), card, stored }, Statistics { mean, variance });
    }

    // Without a skip connection, a constant holds its place.
    let skip = tensors.get(1).map_or_else(|| Parent::new(&mean), Parent::new);
    let [gamma, beta] = [layer.gamma, layer.beta].map(|parameter| Parent::new(&parameter.val()));
    let (grad_weight, of_affine) = (card.place(layer.weight), [layer.gamma, layer.beta].map(|value| card.place(value)));
    let own = card.clone();
    let rule = move |gradient: Values, [needs_input, needs_skip, ..]: [bool; 5]| {
        let of_raw = own.gpu.norm_backward(&normed, &gradient.map(layout), &of_affine);
        filters.iter().zip(&inputs).for_each(|(filters, input)| filters.gradient(&of_raw, input, &grad_weight));
        let of_input = |nth: usize| own.map(&filters[nth].up(&of_raw, None));
        let [of_gamma, of_beta] = of_affine.each_ref().map(|values| Some(own.floats(values, [channels])));
        let grad_weight = Some(own.floats(&grad_weight, shape));
        [needs_input.then(|| of_input(0)), needs_skip.then(|| of_input(1)), grad_weight, of_gamma, of_beta]
    };
    let tensor = node([Parent::new(&tensors[0]), skip, Parent::new(&weight), gamma, beta], card.map(&stored), rule);
    (Map { card, tensor, stored }, Statistics { mean, variance })
}

impl Map {
    /// From `[batch, height, width, channels]`.
    pub fn from_tensor(tensor: Tensor<4>, card: &FusedGpu) -> Self {
        let shape @ [batch, height, width, channels] = tensor.dims();
        let layout = Layout { batch, height, width, channels };
        let stored = card.gpu.import(&buffer(&tensor), None, [height, width], layout);
        let own = card.clone();
        let tensor = node([Parent::new(&tensor)], card.map(&stored), move |gradient: Values, _| {
            [Some(own.floats(&own.gpu.export(&gradient.map(layout), [height, width]), shape))]
        });
        Self { card: card.clone(), tensor, stored }
    }

    /// `[batch, height, width, channels]`
    pub fn into_tensor(self) -> Tensor<4> {
        let Self { card, tensor, stored } = self;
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
        let Self { card, tensor, stored: input } = self;
        let output = card.gpu.max_pool(&input);
        let handover = Handover::<Values>::new();
        let backward = {
            let (card, input, output, handover) = (card.clone(), input.clone(), output.clone(), handover.clone());
            move |gradient: Values, _| {
                let gradient = gradient.map(output.layout);
                let of_skip = handover.take().map(|values| values.map(input.layout));
                [Some(card.map(&card.gpu.max_pool_backward(&input, &output, &gradient, of_skip.as_ref())))]
            }
        };
        let pooled = node([Parent::new(&tensor)], card.map(&output), backward);
        let skip = handover.second_reader(&pooled, card.map(&input));
        [Self { card: card.clone(), tensor: pooled, stored: output }, Self { card, tensor: skip, stored: input }]
    }

    pub fn fork(self) -> [Self; 2] {
        let Self { card, tensor, stored } = self;
        let layout = stored.layout;
        let handover = Handover::<Values>::new();
        let backward = {
            let (card, handover) = (card.clone(), handover.clone());
            move |gradient: Values, _| match handover.take() {
                Some(other) => [Some(card.map(&card.gpu.add(&gradient.map(layout), &other.map(layout))))],
                None => [Some(gradient)],
            }
        };
        let first = node([Parent::new(&tensor)], card.map(&stored), backward);
        let second = handover.second_reader(&first, card.map(&stored));
        [first, second].map(|tensor| Self { card: card.clone(), tensor, stored: stored.clone() })
    }

    pub fn overlapping_pool(self) -> Self {
        let Self { card, tensor, stored: input } = self;
        let (own, layout, [stored, winners]) = (card.clone(), input.layout, card.gpu.overlapping_pool(&input));
        let tensor = node([Parent::new(&tensor)], card.map(&stored), move |gradient: Values, _| {
            [Some(own.map(&own.gpu.overlapping_pool_backward(layout, &winners, &gradient.map(winners.layout))))]
        });
        Self { card, tensor, stored }
    }

    pub fn add_relu(self, other: Self) -> Self {
        let (card, stored) = (self.card, other.card.gpu.add_relu(&self.stored, &other.stored));
        let (own, output) = (card.clone(), stored.clone());
        let parents = [&self.tensor, &other.tensor].map(Parent::new);
        let tensor = node(parents, card.map(&stored), move |gradient: Values, _| {
            let of_sum = own.gpu.relu_backward(&output, &gradient.map(output.layout));
            [(); 2].map(|()| Some(own.map(&of_sum)))
        });
        Self { card, tensor, stored }
    }

    pub fn conv_transpose2d(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        let (card, input) = (self.card.clone(), self.stored.clone());
        let (from, channels) = (input.layout, bias.val().dims()[0]);
        let layout = Layout { height: 2 * from.height, width: 2 * from.width, channels, ..from };
        let window = Window { side: 2, stride: 2, padding: 0 };
        let filters = Filters::new(&card.gpu, &buffer(&weight.val()), window, [from, layout], 0);
        let stored = filters.up(&input, Some(&buffer(&bias.val())));
        let tensor = self.affine_node(weight, bias, card.map(&stored), move |gradient, grad_weight| {
            let gradient = gradient.map(layout);
            filters.gradient(&input, &gradient, grad_weight);
            [filters.down(&gradient, None, None), gradient]
        });
        Self { card, tensor, stored }
    }

    pub fn conv1x1(self, weight: &Parameter<4>, bias: &Parameter<1>, Size { height, width }: Size) -> Tensor<4> {
        let (card, input) = (self.card.clone(), self.stored.clone());
        let layout = Layout { channels: bias.val().dims()[0], ..input.layout };
        let window = Window { side: 1, stride: 1, padding: 0 };
        let filters = Filters::new(&card.gpu, &buffer(&weight.val()), window, [layout, input.layout], 0);
        let logits = card.gpu.export(&filters.down(&input, Some(&buffer(&bias.val())), None), [height, width]);
        let logits = card.floats(&logits, [layout.batch, height, width, layout.channels]);
        self.affine_node(weight, bias, logits, move |gradient, grad_weight| {
            let gradient = card.gpu.import(&gradient.buffer(), None, [height, width], layout);
            filters.gradient(&gradient, &input, grad_weight);
            [filters.up(&gradient, None), gradient]
        })
    }

    /// `backward` writes the weights' gradient, and returns the input's and the output's as maps.
    fn affine_node(
        self,
        weight: &Parameter<4>,
        bias: &Parameter<1>,
        output: Values,
        backward: impl Fn(Values, &Buffer) -> [surefoot_gpu::Map; 2] + Send + Sync + 'static,
    ) -> Tensor<4> {
        let Self { card, tensor, .. } = self;
        let (grad_weight, of_bias, weight, bias) = (card.place(weight), card.place(bias), weight.val(), bias.val());
        let shapes = (weight.dims(), bias.dims());
        node([Parent::new(&tensor), Parent::new(&weight), Parent::new(&bias)], output, move |gradient, _| {
            let [of_input, of_output] = backward(gradient, &grad_weight);
            card.gpu.channel_sums(&of_output, &of_bias);
            [card.map(&of_input), card.floats(&grad_weight, shapes.0), card.floats(&of_bias, shapes.1)].map(Some)
        })
    }
}
