//! Gathers what a pass gives for each parameter into one flat tensor.

use super::packed::Packed;
use crate::backend::{Engine, Kind, cpu};
use burn::module::{Module, Param, ParamId};
use burn::tensor::Tensor;
use std::ops::Range;

/// Each value starts at a multiple of this, as GPUs ask of a view. The gaps hold zeros.
pub const ALIGNMENT: usize = 64;

/// One of a layer's values.
#[derive(Module, Debug)]
pub struct Parameter<const D: usize> {
    value: Param<Tensor<D>>,
    /// Where a GPU's kernels write what a pass finds for it: a gradient, or the batch's statistic.
    pub(crate) place: Option<Tensor<1>>,
    #[module(skip)]
    pub(crate) packed: Packed,
}

impl<const D: usize> Parameter<D> {
    pub fn val(&self) -> Tensor<D> {
        self.value.val()
    }
}

impl<const D: usize> From<Tensor<D>> for Parameter<D> {
    fn from(value: Tensor<D>) -> Self {
        Self { value: Param::initialized(ParamId::new(), value), place: None, packed: Packed::default() }
    }
}

/// One pass's gradients, or its batch statistics, laid out as the parameters are.
pub struct GradBuffer {
    engine: Engine,
    len: usize,
    /// Set if the kernels write it piece by piece.
    whole: Option<Tensor<1>>,
}

impl Engine {
    /// Shares `flat`'s memory where the device can. The range must be aligned.
    pub fn view(&self, flat: &Tensor<1>, range: Range<usize>) -> Tensor<1> {
        match &self.kind {
            #[cfg(feature = "gpu")]
            Kind::Gpu(card) => card.view(flat, range),
            _ => flat.clone().narrow(0, range.start, range.len()),
        }
    }
}

impl GradBuffer {
    /// For Surefoot's own networks, whose GPU kernels write straight into it.
    pub(crate) fn in_place(engine: &Engine, len: usize) -> Self {
        let is_gpu = !matches!(engine.kind, Kind::Portable | Kind::Cpu(_));
        Self { whole: is_gpu.then(|| engine.zeros(len)), ..Self::gathering(engine, len) }
    }

    /// For any layers.
    pub(crate) fn gathering(engine: &Engine, len: usize) -> Self {
        Self { engine: engine.clone(), len, whole: None }
    }

    /// Whether [`Self::join`] needs the pieces.
    pub(crate) fn gathers(&self) -> bool {
        self.whole.is_none()
    }

    /// `value` stands at `range` in its flat tensor.
    pub fn parameter<const D: usize>(&self, value: Tensor<D>, range: Range<usize>) -> Parameter<D> {
        Parameter { place: self.whole.as_ref().map(|whole| self.engine.view(whole, range)), ..value.into() }
    }

    /// `pieces` are what the pass gave for the parameters made here.
    pub fn join(self, pieces: impl Iterator<Item = (Range<usize>, Tensor<1>)>) -> Tensor<1> {
        match (self.whole, &self.engine.kind) {
            (Some(whole), _) => whole,
            (None, Kind::Cpu(_)) => cpu::join(self.len, pieces),
            (None, _) => {
                let zeros = self.engine.zeros(self.len);
                pieces.fold(zeros, |all, (range, piece)| all.slice_assign([range], piece))
            }
        }
    }
}
