//! Puts a fused layer into Burn's autodiff graph as one node.

use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::NoCheckpointing};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend};
use burn::tensor::Tensor;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

/// A backend's tensor, as an engine's kernels take it.
pub trait Primitive: Sized + Send + Sync + 'static {
    type Backend: Backend;

    fn from_raw(raw: FloatTensor<Self::Backend>) -> Self;
    fn into_raw(self) -> FloatTensor<Self::Backend>;
    fn into_tensor<const D: usize>(self) -> Tensor<D>;
    fn tracked<const D: usize>(tensor: Tensor<D>) -> FloatTensor<Autodiff<Self::Backend>>;
    fn from_tracked<const D: usize>(tracked: FloatTensor<Autodiff<Self::Backend>>) -> Tensor<D>;
}

/// An input of a fused layer, as the graph knows it, and whether it is in a graph at all.
pub struct Parent<P: Primitive>(FloatTensor<Autodiff<P::Backend>>, bool);

impl<P: Primitive> Parent<P> {
    pub fn new<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self(P::tracked(tensor.clone().autodiff()), tensor.is_autodiff())
    }
}

/// From the output's gradient, and which parents need one, to the parents' gradients.
type Rule<P, const N: usize> = Arc<dyn Fn(P, [bool; N]) -> [Option<P>; N] + Send + Sync>;

struct State<P, const N: usize>(Rule<P, N>);

impl<P, const N: usize> Clone for State<P, N> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Fused<P>(PhantomData<P>);

impl<P, const N: usize> std::fmt::Debug for State<P, N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a backward rule")
    }
}

impl<P> std::fmt::Debug for Fused<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a fused layer")
    }
}

impl<P: Primitive, const N: usize> Backward<P::Backend, N> for Fused<P> {
    type State = State<P, N>;

    fn backward(self, ops: Ops<Self::State, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let of_output = P::from_raw(gradients.consume::<P::Backend>(&ops.node));
        let of_parents = (ops.state.0)(of_output, ops.parents.each_ref().map(Option::is_some));
        for (parent, gradient) in ops.parents.into_iter().zip(of_parents) {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<P::Backend>(parent.id, gradient.into_raw());
            }
        }
    }
}

/// Makes `output` a tensor that Burn differentiates by `rule`.
pub fn node<P: Primitive, const N: usize, const D: usize>(
    parents: [Parent<P>; N],
    output: P,
    rule: impl Fn(P, [bool; N]) -> [Option<P>; N] + Send + Sync + 'static,
) -> Tensor<D> {
    if parents.iter().all(|Parent(_, is_autodiff)| !is_autodiff) {
        return output.into_tensor();
    }
    let nodes = parents.each_ref().map(|parent| parent.0.node());
    P::from_tracked(match Fused::<P>(PhantomData).prepare::<NoCheckpointing>(nodes).compute_bound().stateful() {
        OpsKind::Tracked(prepared) => prepared.finish(State(Arc::new(rule)), output.into_raw()),
        OpsKind::UnTracked(prepared) => prepared.finish(output.into_raw()),
    })
}

/// Where one layer's backward pass leaves something for an earlier layer's, such as the gradient of a map's second reader.
pub struct Handover<P>(Arc<Mutex<Option<P>>>);

impl<P> Clone for Handover<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P> Handover<P> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn give(&self, value: Option<P>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = value;
    }

    pub fn take(&self) -> Option<P> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<P: Primitive> Handover<P> {
    /// `values` for that reader. In the graph they hang on `taker`, so that their backward pass comes first.
    pub fn second_reader(&self, taker: &Tensor<4>, values: P) -> Tensor<4> {
        let place = self.clone();
        node([Parent::new(taker)], values, move |gradient, _| {
            place.give(Some(gradient));
            [None]
        })
    }
}
