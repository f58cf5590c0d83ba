//! Between Burn's tensors and the GPU kernels' buffers, without copies.

use crate::backend::graph::Primitive;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Cube};
use burn::tensor::{DType, Device, Shape, Tensor};
use burn_cubecl::CubeDevice;
use burn_cubecl::tensor::CubeTensor;
use surefoot_gpu::{Arithmetic, Buffer, Gpu, Layout, Map};

const ON_GPU: &str = "the GPU's engine makes all of its tensors there";

/// A contiguous tensor.
pub struct Values(CubeTensor);

impl Values {
    pub fn of<const D: usize>(tensor: &Tensor<D>) -> Self {
        Self::from_raw(tensor.clone().without_autodiff().try_into_primitive::<Cube>().expect(ON_GPU))
    }

    pub fn buffer(self) -> Buffer {
        Buffer::new(self.0.handle, self.0.meta.num_elements(), self.0.dtype.size())
    }

    pub fn map(self, layout: Layout) -> Map {
        Map { values: self.buffer(), layout }
    }
}

pub fn buffer<const D: usize>(tensor: &Tensor<D>) -> Buffer {
    Values::of(tensor).buffer()
}

impl Primitive for Values {
    type Backend = Cube;

    /// Burn pads the rows of its own tensors.
    fn from_raw(tensor: CubeTensor) -> Self {
        Self(burn_cubecl::kernel::into_contiguous(tensor))
    }

    fn into_raw(self) -> CubeTensor {
        self.0
    }

    fn into_tensor<const D: usize>(self) -> Tensor<D> {
        Tensor::from_primitive::<Cube>(self.0)
    }

    fn tracked<const D: usize>(tensor: Tensor<D>) -> FloatTensor<Autodiff<Cube>> {
        tensor.try_into_primitive::<Autodiff<Cube>>().expect(ON_GPU)
    }

    fn from_tracked<const D: usize>(tracked: FloatTensor<Autodiff<Cube>>) -> Tensor<D> {
        Tensor::from_primitive::<Autodiff<Cube>>(tracked)
    }
}

/// A GPU, as both Burn and the kernels know it.
#[derive(Clone)]
pub struct FusedGpu {
    pub gpu: Gpu,
    device: CubeDevice,
}

impl FusedGpu {
    pub fn new(device: &Device, arithmetic: Arithmetic) -> Self {
        let Values(CubeTensor { client, device, .. }) = Values::of(&Tensor::<1>::empty([1], device));
        Self { gpu: Gpu { client, arithmetic }, device }
    }

    fn values(&self, buffer: &Buffer, shape: Shape, dtype: DType) -> Values {
        Values(CubeTensor::new_contiguous(
            self.gpu.client.clone(),
            self.device.clone(),
            shape,
            buffer.handle.clone(),
            dtype,
        ))
    }

    pub fn copy(&self, tensor: &Tensor<1>) -> Tensor<1> {
        self.floats(&self.gpu.copy(&buffer(tensor)), tensor.dims()).into_tensor()
    }

    /// To be changed in place: a copy, if anything else shares its memory.
    pub fn unshared(&self, tensor: Tensor<1>) -> Buffer {
        let values = Values::from_raw(tensor.without_autodiff().try_into_primitive::<Cube>().expect(ON_GPU));
        if values.0.can_mut() { values.buffer() } else { self.gpu.copy(&values.buffer()) }
    }

    pub fn floats(&self, buffer: &Buffer, shape: impl Into<Shape>) -> Values {
        self.values(buffer, shape.into(), DType::F32)
    }

    pub fn map(&self, map: &Map) -> Values {
        let dtype = if self.gpu.arithmetic == Arithmetic::Bf16 { DType::BF16 } else { DType::F32 };
        self.values(&map.values, map.layout.shape().into(), dtype)
    }
}
