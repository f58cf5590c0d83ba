//! Between Burn's tensors and the kernels' slices, without copies, and into Burn's autodiff graph.

use burn::backend::autodiff::checkpoint::{base::Checkpointer, strategy::NoCheckpointing};
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::{Autodiff, Flex};
use burn::tensor::{AllocationProperty, Bytes, DType, Shape, Tensor};
use burn_std::{AccessError, AccessPolicy, AllocationController};
use std::mem::MaybeUninit;
use std::sync::Arc;
use surefoot_kernels::Buffer;

const ON_CPU: &str = "the fused engine makes all of its tensors on the CPU";

/// Contiguous `f32`s, shared with a tensor.
#[derive(Clone, Debug)]
pub struct Values(FlexTensor);

impl Values {
    pub fn of<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self::take(tensor.clone())
    }

    pub fn take<const D: usize>(tensor: Tensor<D>) -> Self {
        Self::contiguous(tensor.without_autodiff().try_into_primitive::<Flex>().expect(ON_CPU))
    }

    /// Gradients arrive with any strides.
    fn contiguous(tensor: FlexTensor) -> Self {
        Self(if tensor.layout().contiguous_offsets().is_some() { tensor } else { tensor.to_contiguous() })
    }

    pub fn from_buffer(buffer: Buffer, shape: impl Into<Shape>) -> Self {
        let len = size_of_val(&*buffer);
        // SAFETY: the controller's memory is `len` initialised bytes.
        let bytes = unsafe { Bytes::from_controller(Box::new(Pooled(buffer)), len) };
        Self(FlexTensor::new(bytes, Layout::contiguous(shape.into()), DType::F32))
    }

    pub fn from_vec(values: Vec<f32>, shape: impl Into<Shape>) -> Self {
        Self(FlexTensor::new(Bytes::from_elems(values), Layout::contiguous(shape.into()), DType::F32))
    }

    pub fn shape(&self) -> Shape {
        self.0.layout().shape().clone()
    }

    fn range(&self) -> std::ops::Range<usize> {
        let layout = self.0.layout();
        layout.start_offset()..layout.start_offset() + layout.num_elements()
    }

    /// Copies first, if anything else shares them.
    pub fn make_mut(&mut self) -> &mut [f32] {
        let range = self.range();
        &mut self.0.storage_mut()[range]
    }

    pub fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.0)
    }
}

impl std::ops::Deref for Values {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0.storage()[self.range()]
    }
}

/// Lets a tensor own a [`Buffer`], which returns to its pool when the tensor is dropped.
struct Pooled(Buffer);

impl AllocationController for Pooled {
    fn alloc_align(&self) -> usize {
        align_of::<u128>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    unsafe fn memory_mut(&mut self, _: AccessPolicy) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        // SAFETY: the same memory as bytes. The caller promises to write only initialised ones.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), size_of_val(&*self.0)) })
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: the same memory as bytes.
        Ok(unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), size_of_val(&*self.0)) })
    }
}

/// An input of a fused layer, as the graph knows it.
pub struct Parent(<Autodiff<Flex> as burn::backend::BackendTypes>::FloatTensorPrimitive, bool);

impl Parent {
    pub fn new<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self(tensor.clone().autodiff().try_into_primitive::<Autodiff<Flex>>().expect(ON_CPU), tensor.is_autodiff())
    }
}

/// From the output's gradient, and which parents need one, to the parents' gradients.
type Rule<const N: usize> = Arc<dyn Fn(Values, [bool; N]) -> [Option<Values>; N] + Send + Sync>;

#[derive(Clone)]
struct State<const N: usize>(Rule<N>);

impl<const N: usize> std::fmt::Debug for State<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a fused layer")
    }
}

#[derive(Debug)]
struct Fused;

impl<const N: usize> Backward<Flex, N> for Fused {
    type State = State<N>;

    fn backward(self, ops: Ops<State<N>, N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let of_output = Values::contiguous(gradients.consume::<Flex>(&ops.node));
        let of_parents = (ops.state.0)(of_output, ops.parents.each_ref().map(Option::is_some));
        for (parent, gradient) in ops.parents.into_iter().zip(of_parents) {
            if let (Some(parent), Some(gradient)) = (parent, gradient) {
                gradients.register::<Flex>(parent.id, gradient.0);
            }
        }
    }
}

/// Makes `output` a tensor that Burn differentiates by `rule`.
pub fn node<const N: usize, const D: usize>(
    parents: [Parent; N],
    output: Values,
    rule: impl Fn(Values, [bool; N]) -> [Option<Values>; N] + Send + Sync + 'static,
) -> Tensor<D> {
    if parents.iter().all(|Parent(_, is_autodiff)| !is_autodiff) {
        return output.into_tensor();
    }
    let prepared = Fused.prepare::<NoCheckpointing>(parents.each_ref().map(|parent| parent.0.node())).compute_bound();
    Tensor::from_primitive::<Autodiff<Flex>>(match prepared.stateful() {
        OpsKind::Tracked(prepared) => prepared.finish(State(Arc::new(rule)), output.0),
        OpsKind::UnTracked(prepared) => prepared.finish(output.0),
    })
}
