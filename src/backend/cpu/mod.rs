//! The fused layers: each is one kernel forward, and one node in Burn's graph.

pub mod plain;

mod bridge;

use super::graph::{Handover, Parent, Primitive, node};
use super::{Images, Update};
use crate::config::Size;
use crate::nn::feature_map::{ConvNorm, Statistics, unbiased};
use bridge::Values;
use burn::tensor::Tensor;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;
use surefoot_kernels::conv::Reach;
use surefoot_kernels::direct::Direct;
use surefoot_kernels::loss::Scored;
use surefoot_kernels::planes::Mix;
use surefoot_kernels::{Activation, Buffer, Features, Isa, Layout, adamw, conv, head, norm, pool, residual, upconv};

/// The tensor stores values before their activation, but stands in the graph for the values after it.
pub struct Map {
    tensor: Tensor<4>,
    stored: Stored,
}

/// A map without its place in the graph, which is what a backward pass keeps.
#[derive(Clone)]
struct Stored {
    values: Values,
    layout: Layout,
    activation: Arc<Activation>,
}

fn laid_out(buffer: Buffer, layout: Layout) -> Values {
    Values::from_buffer(buffer, [layout.batch, layout.height, layout.width, layout.stride() / layout.isa.packing()])
}

impl Stored {
    fn plain(buffer: Buffer, layout: Layout) -> Self {
        Self { values: laid_out(buffer, layout), layout, activation: Activation::identity(layout).into() }
    }

    fn features(&self) -> Features<'_> {
        Features::new(&self.values, self.layout, &self.activation)
    }
}

pub fn conv_norm_relu(inputs: Vec<Map>, reach: Reach, layer: ConvNorm) -> (Map, Statistics) {
    let weight = layer.weight.val();
    let gamma = layer.gamma.val();
    let beta = layer.beta.val();
    let fixed = layer.fixed();
    let (tensors, inputs): (Vec<_>, Vec<_>) = inputs.into_iter().map(|map| (map.tensor, map.stored)).unzip();
    let weights = Values::of(&weight);
    let [channels, _, side, _] = weight.dims();
    let group = layer.group.unwrap_or(1);
    let direct = ((side, layer.stride) != (3, 1)).then(|| Direct::new(inputs[0].layout, channels, side, layer.stride));
    let layout = direct.map_or(Layout { channels, ..inputs[0].layout }, |direct| direct.output_layout());
    let (raw, of_batch) = match direct {
        Some(direct) => direct.forward(inputs[0].features(), &weights),
        None => conv::forward(&Vec::from_iter(inputs.iter().map(Stored::features)), reach, &weights, channels),
    };
    let statistics = fixed.as_ref().map_or_else(
        || of_batch.pooled(group),
        |fixed| norm::Statistics {
            mean: Values::of(&fixed.mean).to_vec(),
            variance: Values::of(&fixed.variance).to_vec(),
        },
    );
    let activation = statistics.activation(&Values::of(&gamma), &Values::of(&beta), layout);
    let activation = if layer.relu { activation.rectified() } else { activation }.into();
    let stored = Stored { values: laid_out(raw, layout), layout, activation };
    if let Some(fixed) = fixed {
        return (Map { tensor: stored.values.clone().into_tensor(), stored }, fixed);
    }

    let vector = move |values| Values::from_vec(values, [channels]);
    let used = Statistics {
        mean: vector(statistics.mean.clone()).into_tensor(),
        variance: vector(statistics.variance.iter().map(|variance| variance * unbiased(layout.pixels())).collect())
            .into_tensor(),
    };
    let output = stored.clone();
    // Without a skip connection, a constant holds its place.
    let skip = tensors.get(1).map_or_else(|| Parent::new(&used.mean), Parent::new);
    let parents = [Parent::new(&tensors[0]), skip, Parent::new(&weight), Parent::new(&gamma), Parent::new(&beta)];
    let tensor = node(parents, stored.values.clone(), move |gradient, [needs_input, needs_skip, ..]| {
        let features = Vec::from_iter(inputs.iter().map(Stored::features));
        let normed = norm::Backward::new(output.features(), &statistics, group, &gradient);
        let of_raw = normed.raw_gradient();
        let needs_inputs = needs_input || needs_skip;
        let (grad_weight, of_inputs) = match direct {
            Some(direct) => (
                direct.weight_gradient(features[0], of_raw),
                needs_inputs.then(|| vec![direct.input_gradient(&weights, of_raw)]),
            ),
            None => (
                conv::weight_gradient(&features, reach, of_raw),
                needs_inputs.then(|| conv::input_gradients(&features, reach, &weights, of_raw)),
            ),
        };
        let mut of_inputs =
            of_inputs.into_iter().flatten().zip(&inputs).map(|(buffer, input)| laid_out(buffer, input.layout));
        let grad_weight = Values::from_vec(grad_weight, weights.shape());
        [of_inputs.next(), of_inputs.next(), Some(grad_weight), Some(vector(normed.gamma)), Some(vector(normed.beta))]
    });
    (Map { tensor, stored }, used)
}

impl Map {
    pub fn import(images: Images, padded: Size, isa: Isa) -> Self {
        let [batch, height, width, channels] = images.shape();
        let values = images.into_floats();
        let layout = Layout { batch, height: padded.height, width: padded.width, channels, isa };
        let stored = Stored::plain(layout.import(&values, [height, width]), layout);
        Self { tensor: stored.values.clone().into_tensor(), stored }
    }

    /// From `[batch, height, width, channels]`.
    pub fn from_tensor(tensor: Tensor<4>, isa: Isa) -> Self {
        let shape @ [batch, height, width, channels] = tensor.dims();
        let layout = Layout { batch, height, width, channels, isa };
        let stored = Stored::plain(layout.import(&Values::of(&tensor), [height, width]), layout);
        let tensor = node([Parent::new(&tensor)], stored.values.clone(), move |gradient, _| {
            [Some(Values::from_buffer(
                Features::new(&gradient, layout, &Activation::identity(layout)).unpadded(),
                shape,
            ))]
        });
        Self { tensor, stored }
    }

    /// `[batch, height, width, channels]`
    pub fn into_tensor(self) -> Tensor<4> {
        let layout @ Layout { batch, height, width, channels, .. } = self.stored.layout;
        let values = Values::from_buffer(self.stored.features().unpadded(), [batch, height, width, channels]);
        node([Parent::new(&self.tensor)], values, move |gradient, _| {
            [Some(laid_out(layout.import(&gradient, [height, width]), layout))]
        })
    }

    pub fn autodiff(self) -> Self {
        Self { tensor: self.tensor.autodiff(), ..self }
    }

    /// The pooled map, and this one as a skip connection.
    pub fn max_pool(self) -> [Self; 2] {
        let Self { tensor, stored: input } = self;
        let handover = Handover::new();
        let stored = Stored::plain(pool::forward(input.features()), pool::output_layout(input.layout));
        let skip = input.clone();
        let of_skip = handover.clone();
        let tensor = node([Parent::new(&tensor)], stored.values.clone(), move |gradient, _| {
            let mut total =
                of_skip.take().unwrap_or_else(|| laid_out(Buffer::zeroed(input.layout.stored_len()), input.layout));
            pool::backward(input.features(), &gradient, total.make_mut());
            [Some(total)]
        });
        let skip = Self { tensor: handover.second_reader(&tensor, skip.values.clone()), stored: skip };
        [Self { tensor, stored }, skip]
    }

    pub fn mix_planes(self, mix: Mix) -> Self {
        let from = self.stored.layout;
        let layout = Layout { batch: mix.planes(from.batch), ..from };
        let stored = Stored::plain(mix.apply(self.stored.features()), layout);
        let tensor = node([Parent::new(&self.tensor)], stored.values.clone(), move |gradient, _| {
            let identity = Activation::identity(layout);
            [Some(laid_out(mix.transposed().apply(Features::new(&gradient, layout, &identity)), from))]
        });
        Self { tensor, stored }
    }

    pub fn overlapping_pool(self) -> Self {
        let layout = self.stored.layout;
        let [output, winners] = residual::pool(self.stored.features());
        let stored = Stored::plain(output, residual::pooled_layout(layout));
        let tensor = node([Parent::new(&self.tensor)], stored.values.clone(), move |gradient, _| {
            [Some(laid_out(residual::pool_backward(layout, &winners, &gradient), layout))]
        });
        Self { tensor, stored }
    }

    pub fn fork(self) -> [Self; 2] {
        let Self { tensor, stored } = self;
        let handover = Handover::new();
        let layout = stored.layout;
        let of_second = handover.clone();
        let tensor = node([Parent::new(&tensor)], stored.values.clone(), move |gradient, _| {
            let (Some(other), identity) = (of_second.take(), Activation::identity(layout)) else {
                return [Some(gradient)];
            };
            [Some(laid_out(
                residual::add([&gradient, &other].map(|term| Features::new(term, layout, &identity))),
                layout,
            ))]
        });
        let second = Self { tensor: handover.second_reader(&tensor, stored.values.clone()), stored: stored.clone() };
        [Self { tensor, stored }, second]
    }

    pub fn add_relu(self, other: Self) -> Self {
        let layout = self.stored.layout;
        let sum = residual::add([self.stored.features(), other.stored.features()]);
        let stored = Stored {
            values: laid_out(sum, layout),
            layout,
            activation: Activation::identity(layout).rectified().into(),
        };
        let output = stored.clone();
        let tensor = node([&self.tensor, &other.tensor].map(Parent::new), stored.values.clone(), move |gradient, _| {
            let of_sum = laid_out(residual::rectify_backward(output.features(), &gradient), layout);
            [Some(of_sum.clone()), Some(of_sum)]
        });
        Self { tensor, stored }
    }

    pub fn conv_transpose2d(self, weight: Tensor<4>, bias: Tensor<1>) -> Self {
        let output = upconv::forward(self.stored.features(), &Values::of(&weight), &Values::of(&bias));
        let stored = Stored::plain(output, upconv::output_layout(self.stored.layout, bias.dims()[0]));
        Self { tensor: self.affine_node(weight, bias, stored.values.clone(), upconv::backward), stored }
    }

    pub fn conv1x1(self, weight: Tensor<4>, bias: Tensor<1>, Size { height, width }: Size) -> Tensor<4> {
        let logits = head::forward(self.stored.features(), &Values::of(&weight), &Values::of(&bias), [height, width]);
        let logits = Values::from_buffer(logits, [self.stored.layout.batch, height, width, bias.dims()[0]]);
        self.affine_node(weight, bias, logits, move |input, weights, gradient| {
            head::backward(input, weights, gradient, [height, width])
        })
    }

    fn affine_node(
        self,
        weight: Tensor<4>,
        bias: Tensor<1>,
        output: Values,
        backward: impl Fn(Features, &[f32], &[f32]) -> upconv::Gradients + Send + Sync + 'static,
    ) -> Tensor<4> {
        let Self { tensor, stored: input } = self;
        let weights = Values::of(&weight);
        let outputs = bias.dims();
        node([Parent::new(&tensor), Parent::new(&weight), Parent::new(&bias)], output, move |gradient, _| {
            let of = backward(input.features(), &weights, &gradient);
            [
                laid_out(of.input, input.layout),
                Values::from_vec(of.weights, weights.shape()),
                Values::from_vec(of.bias, outputs),
            ]
            .map(Some)
        })
    }
}

pub fn loss_sums(tensor: Tensor<4>, labels: Arc<[u8]>, class_weights: Vec<f32>, focal: f32) -> Tensor<2> {
    let logits = Values::of(&tensor);
    let batch = tensor.dims()[0];
    let sums = Scored { logits: &logits, labels: &labels, class_weights: &class_weights, focal, batch }.sums();
    node([Parent::new(&tensor)], Values::from_vec(sums, [batch, 1 + 2 * class_weights.len()]), move |gradient, _| {
        let scored = Scored { logits: &logits, labels: &labels, class_weights: &class_weights, focal, batch };
        [Some(Values::from_buffer(scored.backward(&gradient), logits.shape()))]
    })
}

pub fn join(len: usize, pieces: impl Iterator<Item = (Range<usize>, Tensor<1>)>) -> Tensor<1> {
    let mut pieces = Vec::from_iter(pieces.map(|(range, piece)| (range.start, Values::take(piece))));
    pieces.sort_by_key(|(start, _)| *start);
    let mut all = Buffer::dirty(len);
    let mut rest = &mut *all;
    let mut tasks = Vec::new();
    for (start, piece) in pieces.iter().rev() {
        let (before, own) = rest.split_at_mut(*start);
        let (own, gap) = own.split_at_mut(piece.len());
        gap.fill(0.0);
        tasks.extend(own.chunks_mut(1 << 15).zip(piece.chunks(1 << 15)));
        rest = before;
    }
    rest.fill(0.0);
    tasks.into_par_iter().for_each(|(to, from)| to.copy_from_slice(from));
    Values::from_buffer(all, [len]).into_tensor()
}

pub fn sum_of_squares(values: Tensor<1>) -> Tensor<1> {
    Values::from_vec(vec![adamw::sum_of_squares(&Values::take(values))], [1]).into_tensor()
}

pub fn adamw(groups: &[(Range<usize>, Update)], gradient: Tensor<1>, state: [Tensor<1>; 3]) -> [Tensor<1>; 3] {
    let gradient = Values::take(gradient);
    let mut state = state.map(Values::take);
    for (range, update) in groups {
        let [weights, mean, square] = state.each_mut().map(|all| &mut all.make_mut()[range.clone()]);
        update.apply(&gradient[range.clone()], weights, mean, square);
    }
    state.map(Values::into_tensor)
}

pub fn blend(average: Tensor<1>, values: Tensor<1>, share: f32) -> Tensor<1> {
    let mut average = Values::take(average);
    adamw::blend(average.make_mut(), &Values::take(values), share);
    average.into_tensor()
}
