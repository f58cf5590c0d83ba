//! On a GPU, a pass packs all of a built-in network's filters at its start, and adds up their gradients at its end.

use super::FlatLayout;
use crate::backend::Engine;
#[cfg(feature = "gpu")]
use crate::backend::gpu::buffer;
use burn::tensor::Tensor;
#[cfg(feature = "gpu")]
use surefoot_gpu::{FilterBank, FilterShape};

/// Empty on other devices.
#[derive(Default)]
pub(crate) struct PackedFilters(#[cfg(feature = "gpu")] Option<FilterBank>);

/// One layer's place among them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Packed(#[cfg(feature = "gpu")] pub Option<(FilterBank, usize)>);

#[cfg(feature = "gpu")]
impl PackedFilters {
    pub fn new(engine: &Engine, layout: &FlatLayout, weights: &Tensor<1>) -> Self {
        let shape = |item: &super::layout::Item| {
            let [small, large, height, width] = item.shape[..] else { return None };
            Some(FilterShape {
                start: item.range.start,
                small,
                large: [large - item.joined, item.joined],
                taps: height * width,
            })
        };
        Self(
            engine.card().map(|card| {
                FilterBank::pack(&card.gpu, &buffer(weights), layout.items.iter().filter_map(shape).collect())
            }),
        )
    }

    /// Of the parameter that starts there.
    pub fn layer(&self, start: usize) -> Packed {
        Packed(self.0.as_ref().and_then(|bank| Some((bank.clone(), bank.layer_at(start)?))))
    }

    pub fn write_gradients(&self, gradient: &Tensor<1>) {
        if let Some(bank) = &self.0 {
            bank.unpack(&buffer(gradient));
        }
    }
}

#[cfg(not(feature = "gpu"))]
impl PackedFilters {
    pub fn new(_: &Engine, _: &FlatLayout, _: &Tensor<1>) -> Self {
        Self()
    }

    pub fn layer(&self, _: usize) -> Packed {
        Packed()
    }

    pub fn write_gradients(&self, _: &Tensor<1>) {}
}
