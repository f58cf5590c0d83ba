//! The network. It is built anew from [`super::Weights`] for each pass, and never changes them.

use super::blocks::{Affine, DoubleConv, Norm, Shape};
use super::inventory::Source;
use super::resnet::{self, ResNet};
use super::{Architecture, Logits};
use crate::config::{HeadKind, NormKind, Size};
use crate::ops::{Engine, Images, Layers};
use burn::module::Module;
use burn::tensor::Tensor;

/// The coarsest level that deep supervision scores: an eighth of the size.
const LAST_SUPERVISED: usize = 3;

#[derive(Module, Debug)]
pub struct UNet {
    /// The way down is this, or else `down`.
    encoder: Option<ResNet>,
    down: Vec<DoubleConv>,
    up: Vec<Up>,
    head: Affine,
    /// Group norm's kernels take one image at a time.
    singly: bool,
}

#[derive(Module, Debug)]
struct Up {
    enlarge: Affine,
    merge: DoubleConv,
    /// For deep supervision.
    head: Option<Affine>,
}

impl UNet {
    pub(super) fn new<H: HeadKind>(architecture: &Architecture<H>, source: &mut impl Source) -> Self {
        let &Architecture { channels, ref widths, head, encoder, norm, deep_supervision } = architecture;
        let shape = |inputs, outputs| Shape { norm, ..Shape::new(inputs, outputs) };
        // What the way down gives at each level. A ResNet has nothing at the finest.
        let given = encoder.map_or_else(|| widths.clone(), |encoder| [&[0], &resnet::channels(encoder)[..]].concat());
        let down = [&channels].into_iter().chain(widths).zip(widths).enumerate().filter(|_| encoder.is_none());
        let down = down
            .map(|(level, (&inputs, &width))| DoubleConv::new(&format!("down.{level}"), shape(inputs, width), source))
            .collect();
        let (encoder, coarsest) = (encoder.map(|encoder| ResNet::new(encoder, channels, source)), given.len() - 1);
        let up = (0..coarsest).rev().map(|level| {
            let (width, below) =
                (widths[level], if level + 1 == coarsest { given[coarsest] } else { widths[level + 1] });
            Up {
                enlarge: Affine::new(&format!("up.{level}.enlarge"), [below, width, 2, 2], width, source),
                merge: DoubleConv::new(&format!("up.{level}.merge"), shape(width + given[level], width), source),
                head: (deep_supervision && (1..=LAST_SUPERVISED).contains(&level)).then(|| {
                    Affine::new(&format!("up.{level}.head"), [head.outputs(), width, 1, 1], head.outputs(), source)
                }),
            }
        });
        Self {
            encoder,
            down,
            up: up.collect(),
            head: Affine::new("head", [head.outputs(), widths[0], 1, 1], head.outputs(), source),
            singly: norm == NormKind::Group,
        }
    }

    /// Any size will do: the images are padded to what the pooling needs, and the logits cut back.
    ///
    /// # Panics
    /// If a network with group norm is to train on several images at once. [`crate::train::Learner`] parts them.
    pub fn forward<H: HeadKind>(&self, engine: &Engine, head: H, images: Images, norm: Norm) -> Logits<H> {
        let padded = self.padded(images.size());
        let logits = if self.singly && images.batch() > 1 {
            assert!(matches!(norm, Norm::Running), "group norm trains on one image at a time");
            let of_image = |image| self.apply(engine.features(image, padded), Norm::Running);
            Tensor::cat(images.each().into_iter().map(of_image).collect(), 0)
        } else {
            self.apply(engine.features(images, padded), norm)
        };
        Logits::new(head, logits).expect("the model was built for this head")
    }

    /// For training: the logits of each level that has a head, with how much coarser than the images it is.
    pub(crate) fn forward_deeply<H: HeadKind>(
        &self,
        engine: &Engine,
        head: H,
        images: Images,
        norm: Norm,
    ) -> Vec<(usize, Logits<H>)> {
        let (padded, mut levels) = (self.padded(images.size()), Vec::new());
        let finest =
            self.apply_and_branch(engine.features(images, padded), norm, |x, step, Affine { weight, bias }| {
                let [onward, branch] = x.fork();
                levels.push((step, branch.coarser(step).project(weight, bias)));
                onward
            });
        let typed = |(step, logits)| (step, Logits::new(head, logits).expect("the model was built for this head"));
        levels.into_iter().chain([(1, finest)]).map(typed).collect()
    }

    fn padded(&self, size: Size) -> Size {
        let reduction = self.reduction();
        Size { height: size.height.next_multiple_of(reduction), width: size.width.next_multiple_of(reduction) }
    }

    /// What the sides of a padded image must be multiples of.
    pub fn reduction(&self) -> usize {
        1 << self.up.len()
    }

    pub fn apply<L: Layers>(&self, padded: L, norm: Norm) -> L::Logits {
        self.apply_and_branch(padded, norm, |x, _, _| x)
    }

    /// Each coarser map that has a head goes through `branch`, with its step in pixels.
    fn apply_and_branch<L: Layers>(
        &self,
        padded: L,
        mut norm: Norm,
        mut branch: impl FnMut(L, usize, &Affine) -> L,
    ) -> L::Logits {
        let mut skips = Vec::new();
        let mut x = match &self.encoder {
            Some(encoder) => encoder.forward(padded, &mut skips, &mut norm),
            None => self.down[0].forward(padded, None, &mut norm),
        };
        for down in self.down.iter().skip(1) {
            let (pooled, skip) = x.max_pool(); // h/2, w/2
            skips.push(skip);
            x = down.forward(pooled, None, &mut norm);
        }
        for (Up { enlarge, merge, head }, level) in self.up.iter().zip((0..self.up.len()).rev()) {
            x = x.enlarge(&enlarge.weight, &enlarge.bias); // 2h, 2w
            x = merge.forward(x, skips.pop(), &mut norm);
            if let Some(head) = head {
                x = branch(x, 1 << level, head);
            }
        }
        x.project(&self.head.weight, &self.head.bias)
    }
}
