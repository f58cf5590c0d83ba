//! Between Burn's tensors and the kernels' slices, without copies.

use crate::backend::graph::Primitive;
use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Flex};
use burn::tensor::{AllocationProperty, Bytes, DType, Shape, Tensor};
use burn_std::{AccessError, AccessPolicy, AllocationController};
use std::mem::MaybeUninit;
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
        Self::from_raw(tensor.without_autodiff().try_into_primitive::<Flex>().expect(ON_CPU))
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
}

impl Primitive for Values {
    type Backend = Flex;

    /// Gradients arrive with any strides.
    fn from_raw(tensor: FlexTensor) -> Self {
        Self(if tensor.layout().contiguous_offsets().is_some() { tensor } else { tensor.to_contiguous() })
    }

    fn into_raw(self) -> FlexTensor {
        self.0
    }

    fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Flex>(self.0)
    }

    fn tracked<const D: usize>(tensor: Tensor<D>) -> FloatTensor<Autodiff<Flex>> {
        tensor.try_into_primitive::<Autodiff<Flex>>().expect(ON_CPU)
    }

    fn from_tracked<const D: usize>(tracked: FloatTensor<Autodiff<Flex>>) -> Tensor<D> {
        Tensor::from_primitive::<Autodiff<Flex>>(tracked)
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
