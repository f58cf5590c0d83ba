use crate::backend;
use crate::nn;
use crate::params::GradBuffer;
use burn::tensor::Tensor;

#[cfg(feature = "gpu")]
pub use crate::nn::Arithmetic;
pub use crate::nn::{
    ConvNorm, Engine, FeatureMap, Images, Isa, Masks, NORM_EPSILON, Skip, Statistics, Update, download,
};
pub use crate::params::{ALIGNMENT, Parameter};

#[deprecated = "use `params::GradBuffer`"]
pub type Findings = GradBuffer;

#[deprecated = "use `loss::Loss`"]
#[derive(Clone, Copy)]
pub struct Objective<'a> {
    pub class_weights: &'a [f32],
    pub counts: &'a [f32],
    pub entropy_share: f32,
    pub smoothing: Option<f32>,
    pub misses: f32,
    pub focal: f32,
}

#[doc(hidden)]
impl Engine {
    #[deprecated = "use `Trainer::forward_backward`"]
    pub fn findings(&self, len: usize) -> GradBuffer {
        GradBuffer::in_place(self, len)
    }

    #[deprecated = "use `loss::Loss::of`"]
    pub fn loss(&self, logits: Tensor<4>, masks: &Masks, objective: Objective) -> Tensor<1> {
        let Objective { class_weights, counts, entropy_share, smoothing, misses, focal } = objective;
        let objective = backend::Objective {
            class_weights,
            counts,
            entropy_share,
            smoothing,
            tversky_beta: misses,
            focal,
            dice_groups: None,
            other_sums: None,
        };
        self.fused_loss(logits, masks, objective)
    }
}

#[deprecated = "use `nn::Layers`"]
pub trait Layers: Sized {
    type Logits;

    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics);
    fn max_pool(self) -> (Self, Skip<Self>);
    fn overlapping_pool(self) -> Self;
    fn fork(self) -> [Self; 2];
    fn add_relu(self, other: Self) -> Self;
    fn enlarge(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self;
    fn project(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self::Logits;
}

impl Layers for FeatureMap {
    type Logits = Tensor<4>;

    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics) {
        nn::Layers::conv_norm_relu(self, skip, layer)
    }

    fn max_pool(self) -> (Self, Skip<Self>) {
        nn::Layers::max_pool(self)
    }

    fn overlapping_pool(self) -> Self {
        nn::Layers::overlapping_pool(self)
    }

    fn fork(self) -> [Self; 2] {
        nn::Layers::fork(self)
    }

    fn add_relu(self, other: Self) -> Self {
        nn::Layers::add_relu(self, other)
    }

    fn enlarge(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        nn::Layers::conv_transpose2d(self, weight, bias)
    }

    fn project(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Tensor<4> {
        nn::Layers::conv1x1(self, weight, bias)
    }
}

/// An implementation of 0.1's trait, as one of today's.
pub(super) struct Renamed<L>(pub L);

impl<L: Layers> nn::Layers for Renamed<L> {
    type Logits = L::Logits;

    fn conv_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics) {
        let (output, statistics) = self.0.conv_norm_relu(skip.map(|Skip(skip)| Skip(skip.0)), layer);
        (Self(output), statistics)
    }

    fn max_pool(self) -> (Self, Skip<Self>) {
        let (pooled, Skip(skip)) = self.0.max_pool();
        (Self(pooled), Skip(Self(skip)))
    }

    fn overlapping_pool(self) -> Self {
        Self(self.0.overlapping_pool())
    }

    fn fork(self) -> [Self; 2] {
        self.0.fork().map(Self)
    }

    fn add_relu(self, other: Self) -> Self {
        Self(self.0.add_relu(other.0))
    }

    fn conv_transpose2d(self, weight: &Parameter<4>, bias: &Parameter<1>) -> Self {
        Self(self.0.enlarge(weight, bias))
    }

    fn conv1x1(self, weight: &Parameter<4>, bias: &Parameter<1>) -> L::Logits {
        self.0.project(weight, bias)
    }
}
