//! The fused layers: each is one kernel forward, and one node in Burn's graph.

mod bridge;

use super::graph::{Parent, Primitive, node};
use super::{ConvNorm, Images, Statistics, Update, unbiased};
use crate::config::Size;
use bridge::Values;
use burn::tensor::Tensor;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use surefoot_kernels::loss::Scored;
use surefoot_kernels::{Activation, Buffer, Features, Isa, Layout, adamw, conv, head, norm, pool, upconv};

/// The tensor stores values before their activation, but stands in the graph for the values after it.
pub struct Map {
    tensor: Tensor<4>,
    stored: Stored,
    /// Set for a skip connection. Its gradient goes here instead of to Burn, and the pooling adds its own to it.
    handover: Option<Arc<Mutex<Option<Buffer>>>>,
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

pub fn conv_norm_relu(inputs: Vec<Map>, layer: ConvNorm) -> (Map, Statistics) {
    let (weight, gamma, beta, fixed) = (layer.weight.val(), layer.gamma.val(), layer.beta.val(), layer.fixed());
    let handover = inputs.get(1).and_then(|skip| skip.handover.clone());
    let (tensors, inputs): (Vec<_>, Vec<_>) = inputs.into_iter().map(|map| (map.tensor, map.stored)).unzip();
    let (weights, channels) = (Values::of(&weight), weight.dims()[0]);
    let layout = Layout { channels, ..inputs[0].layout };
    let (raw, of_batch) = conv::forward(&Vec::from_iter(inputs.iter().map(Stored::features)), &weights, channels);
    let statistics = fixed.as_ref().map_or(of_batch, |fixed| norm::Statistics {
        mean: Values::of(&fixed.mean).to_vec(),
        variance: Values::of(&fixed.variance).to_vec(),
    });
    let activation = statistics.activation(&Values::of(&gamma), &Values::of(&beta), layout).into();
    let stored = Stored { values: laid_out(raw, layout), layout, activation };
    if let Some(fixed) = fixed {
        return (Map { tensor: stored.values.clone().into_tensor(), stored, handover: None }, fixed);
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
        let normed = norm::Backward::new(output.features(), &statistics, &gradient);
        let of_weights = conv::weight_gradient(&features, normed.raw_gradient());
        let of_inputs =
            (needs_input || needs_skip).then(|| conv::input_gradients(&features, &weights, normed.raw_gradient()));
        let mut of_inputs = of_inputs.into_iter().flatten();
        let of_input = of_inputs.next().map(|buffer| laid_out(buffer, inputs[0].layout));
        handover.iter().for_each(|place| *place.lock().unwrap_or_else(PoisonError::into_inner) = of_inputs.next());
        let of_weights = Values::from_vec(of_weights, weights.shape());
        [of_input, None, Some(of_weights), Some(vector(normed.gamma)), Some(vector(normed.beta))]
    });
    (Map { tensor, stored, handover: None }, used)
}

impl Map {
    pub fn import(images: Images, padded: Size, isa: Isa) -> Self {
        let ([batch, height, width, channels], values) = (images.shape(), images.into_floats());
        let layout = Layout { batch, height: padded.height, width: padded.width, channels, isa };
        let stored = Stored::plain(layout.import(&values, [height, width]), layout);
        Self { tensor: stored.values.clone().into_tensor(), stored, handover: None }
    }

    /// The pooled map, and this one as a skip connection.
    pub fn max_pool(self) -> [Self; 2] {
        let (Self { tensor, stored: input, .. }, handover) = (self, Arc::<Mutex<Option<Buffer>>>::default());
        let stored = Stored::plain(pool::forward(input.features()), pool::output_layout(input.layout));
        let (skip, of_skip) = (input.clone(), handover.clone());
        let tensor = node([Parent::new(&tensor)], stored.values.clone(), move |gradient, _| {
            let of_skip = of_skip.lock().unwrap_or_else(PoisonError::into_inner).take();
            let mut total = of_skip.unwrap_or_else(|| Buffer::zeroed(input.layout.stored_len()));
            pool::backward(input.features(), &gradient, &mut total);
            [Some(laid_out(total, input.layout))]
        });
        // In the graph the skip hangs on the pooling, so that its reader's backward pass comes first.
        [
            Self { tensor: tensor.clone(), stored, handover: None },
            Self { tensor, stored: skip, handover: Some(handover) },
        ]
    }

    pub fn enlarge(self, weight: Tensor<4>, bias: Tensor<1>) -> Self {
        let output = upconv::forward(self.stored.features(), &Values::of(&weight), &Values::of(&bias));
        let stored = Stored::plain(output, upconv::output_layout(self.stored.layout, bias.dims()[0]));
        Self { tensor: self.affine_node(weight, bias, stored.values.clone(), upconv::backward), stored, handover: None }
    }

    pub fn project(self, weight: Tensor<4>, bias: Tensor<1>, Size { height, width }: Size) -> Tensor<4> {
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
        let (Self { tensor, stored: input, .. }, weights, outputs) = (self, Values::of(&weight), bias.dims());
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

pub fn loss_sums(tensor: Tensor<4>, labels: Arc<[u8]>, class_weights: Vec<f32>) -> Tensor<2> {
    let (logits, batch) = (Values::of(&tensor), tensor.dims()[0]);
    let sums = Scored { logits: &logits, labels: &labels, class_weights: &class_weights, batch }.sums();
    node([Parent::new(&tensor)], Values::from_vec(sums, [batch, 1 + 2 * class_weights.len()]), move |gradient, _| {
        let scored = Scored { logits: &logits, labels: &labels, class_weights: &class_weights, batch };
        [Some(Values::from_buffer(scored.backward(&gradient), logits.shape()))]
    })
}

pub fn join(len: usize, pieces: impl Iterator<Item = (Range<usize>, Tensor<1>)>) -> Tensor<1> {
    let mut all = Buffer::zeroed(len);
    pieces.for_each(|(range, piece)| all[range].copy_from_slice(&Values::take(piece)));
    Values::from_buffer(all, [len]).into_tensor()
}

pub fn sum_of_squares(values: Tensor<1>) -> Tensor<1> {
    Values::from_vec(vec![adamw::sum_of_squares(&Values::take(values))], [1]).into_tensor()
}

pub fn adamw(update: Update, gradient: Tensor<1>, state: [Tensor<1>; 3]) -> [Tensor<1>; 3] {
    let mut state = state.map(Values::take);
    let [weights, mean, square] = state.each_mut().map(Values::make_mut);
    update.apply(&Values::take(gradient), weights, mean, square);
    state.map(Values::into_tensor)
}

pub fn blend(average: Tensor<1>, values: Tensor<1>, share: f32) -> Tensor<1> {
    let mut average = Values::take(average);
    adamw::blend(average.make_mut(), &Values::take(values), share);
    average.into_tensor()
}
