//! The operations that the 3D UNet needs besides the UNet's. A volume's planes stand where the batch does.

use super::feature_map::Form;
use super::{ConvNorm, FeatureMap, Layers, Skip, Statistics};
use crate::backend::{cpu, portable};
use surefoot_kernels::conv::Reach;
use surefoot_kernels::planes::Mix;

/// As for [`Layers`], there are two implementations: [`FeatureMap`] runs them, and the exporter records them.
pub(crate) trait VolumeLayers: Layers {
    /// 3×3×3, over volumes of `depth` planes. Among the weights' inputs, this map and then the `skip` each stand three
    /// times: for the plane before, the plane itself and the plane after.
    fn conv3d_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm, depth: usize) -> (Self, Statistics);

    /// The mean of each pair of planes.
    fn halve_planes(self) -> Self;

    /// Each plane twice.
    fn double_planes(self) -> Self;
}

impl FeatureMap {
    fn mix_planes(self, mix: Mix) -> Self {
        let form = match self.0 {
            Form::Portable(map) => Form::Portable(portable::mix_planes(map, mix)),
            Form::Cpu(map) => Form::Cpu(map.mix_planes(mix)),
            #[cfg(feature = "gpu")]
            Form::Gpu(map) => Form::Gpu(map.mix_planes(mix).into()),
        };
        Self(form, self.1)
    }
}

impl VolumeLayers for FeatureMap {
    fn conv3d_norm_relu(self, skip: Option<Skip<Self>>, layer: ConvNorm, depth: usize) -> (Self, Statistics) {
        let size = self.1;
        // The CPU's kernels read the neighbours where they lie. The others need them side by side.
        let mut in_place = Vec::new();
        let mut gathered = Vec::new();
        for map in [self].into_iter().chain(skip.map(|Skip(skip)| skip)) {
            match map.0 {
                Form::Cpu(map) => in_place.push(map),
                Form::Portable(map) => gathered.push(Form::Portable(portable::neighbours(map, depth))),
                #[cfg(feature = "gpu")]
                Form::Gpu(map) => gathered.push(Form::Gpu(map.neighbours(depth).into())),
            }
        }
        let mut gathered = gathered.into_iter().map(|form| Self(form, size));
        if let Some(map) = gathered.next() {
            return map.conv_norm_relu(gathered.next().map(Skip), layer);
        }
        let (map, statistics) = cpu::conv_norm_relu(in_place, Reach::Neighbours(depth), layer);
        (Self(Form::Cpu(map), size), statistics)
    }

    fn halve_planes(self) -> Self {
        self.mix_planes(Mix::HALVE)
    }

    fn double_planes(self) -> Self {
        self.mix_planes(Mix::DOUBLE)
    }
}
