//! The 3D UNet. Within a plane it is the UNet. Across planes it pools by the mean, and enlarges by repeating.

use super::blocks::{Conv, Norm, Shape};
use super::{Architecture, ForwardPass, Logits};
use crate::config::{HeadKind, LevelDepth, VolumeOptions};
use crate::nn::{Affine, FeatureMap, Skip, VolumeLayers};
use crate::params::layout::Source;

pub(crate) struct UNet3d {
    /// From the finest.
    down: Vec<Block>,
    /// From the coarsest.
    up: Vec<(Affine, Block)>,
    head: Affine,
}

/// Two convolutions with their norms.
struct Block {
    convs: [Conv; 2],
    level: LevelDepth,
}

impl Block {
    fn new(
        name: &str,
        Shape { inputs, joined, outputs, .. }: Shape,
        level: LevelDepth,
        source: &mut impl Source,
    ) -> Self {
        let planes = if level.is_deep { 3 } else { 1 };
        let first = Shape { joined: planes * joined, ..Shape::new(planes * inputs, outputs) };
        let shapes = [("first", first), ("second", Shape::new(planes * outputs, outputs))];
        Self { convs: shapes.map(|(nth, shape)| Conv::new(format!("{name}.{nth}"), shape, source)), level }
    }

    fn forward<L: VolumeLayers>(&self, x: L, mut skip: Option<Skip<L>>, depth: usize, norm: &mut Norm) -> L {
        self.convs.iter().fold(x, |x, conv| match self.level.is_deep {
            true => conv.apply(norm, |layer| x.conv3d_norm_relu(skip.take(), layer, depth)),
            false => conv.forward(x, skip.take(), norm),
        })
    }
}

impl UNet3d {
    pub fn new<H: HeadKind>(architecture: &Architecture<H>, volumes: VolumeOptions, source: &mut impl Source) -> Self {
        let Architecture { channels, widths, head, .. } = architecture;
        let levels = volumes.levels(widths.len());
        let mut down = Vec::new();
        for (nth, (&inputs, &width)) in [channels].into_iter().chain(widths).zip(widths).enumerate() {
            down.push(Block::new(&format!("down.{nth}"), Shape::new(inputs, width), levels[nth], source));
        }
        let mut up = Vec::new();
        for (nth, &[width, inputs]) in widths.array_windows().enumerate().rev() {
            let up_conv = Affine::new(&format!("up.{nth}.enlarge"), [inputs, width, 2, 2], width, source);
            let merged = Shape { joined: width, ..Shape::new(2 * width, width) };
            up.push((up_conv, Block::new(&format!("up.{nth}.merge"), merged, levels[nth], source)));
        }
        Self { down, up, head: Affine::new("head", [head.outputs(), widths[0], 1, 1], head.outputs(), source) }
    }

    pub fn size_multiple(&self) -> usize {
        1 << self.up.len()
    }

    /// The logits, on any implementation of the layers. Each volume has `depth` planes.
    pub fn run<L: VolumeLayers>(&self, padded: L, mut depth: usize, mut norm: Norm) -> L::Logits {
        let mut skips = Vec::new();
        let mut x = self.down[0].forward(padded, None, depth, &mut norm);
        for [before, block] in self.down.array_windows() {
            let skip;
            (x, skip) = x.max_pool();
            skips.push(skip);
            if before.level.halves_planes {
                x = x.halve_planes();
                depth /= 2;
            }
            x = block.forward(x, None, depth, &mut norm);
        }
        for (up_conv, merge) in &self.up {
            x = x.conv_transpose2d(&up_conv.weight, &up_conv.bias);
            if merge.level.halves_planes {
                x = x.double_planes();
                depth *= 2;
            }
            x = merge.forward(x, skips.pop(), depth, &mut norm);
        }
        x.conv1x1(&self.head.weight, &self.head.bias)
    }

    pub fn forward(&self, images: FeatureMap, pass: &mut ForwardPass) -> Vec<Logits> {
        let depth = pass.depth;
        let norm = if pass.is_training() { Norm::Batch(&mut pass.batch_statistics) } else { Norm::Running };
        vec![Logits::of_any_head(self.run(images, depth, norm))]
    }
}
