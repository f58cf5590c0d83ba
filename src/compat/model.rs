use super::ops::{Layers, Renamed};
use crate::config::{HeadKind, Size};
use crate::model::{BuiltIn, Logits, Norm, Segmenter, UNet};
use crate::nn::{Engine, Images, Statistics};
use crate::params::store::Leaf;
use crate::params::{FlatLayout, GradBuffer, ParamLayout, ParamStore};
use burn::tensor::Tensor;

const ONLY_UNETS: &str = "this is for the models that 0.1 had";

#[deprecated = "use `params::ParamStore`"]
pub type Weights<H> = ParamStore<H>;
#[deprecated = "use `params::ParamLayout`"]
pub type Inventory = ParamLayout;
#[deprecated = "use `params::FlatLayout`"]
pub type Shelf = FlatLayout;

#[deprecated = "use `Trainer::forward_backward`"]
pub struct Pass<'a> {
    layout: &'a ParamLayout,
    gradient: GradBuffer,
    statistics: GradBuffer,
    leaves: Vec<Leaf>,
}

impl Pass<'_> {
    pub fn finish(self, loss: &Tensor<1>, statistics: Vec<(String, Statistics)>) -> [Tensor<1>; 2] {
        let mut all = loss.backward();
        let gradients = self.leaves.into_iter().filter_map(|leaf| Some((leaf.range, (leaf.take_gradient)(&mut all)?)));
        [self.gradient.join(gradients), self.layout.join_statistics(self.statistics, statistics)]
    }
}

#[doc(hidden)]
impl<H: HeadKind> ParamStore<H> {
    #[deprecated = "use `layout`"]
    pub fn inventory(&self) -> &ParamLayout {
        self.layout()
    }

    #[deprecated = "use `predict`"]
    pub fn for_inference(&self) -> UNet {
        self.unet().expect(ONLY_UNETS)
    }

    #[deprecated = "use `Trainer::forward_backward`"]
    pub fn for_training(&self) -> (UNet, Pass<'_>) {
        let layout = self.layout();
        let gradient = GradBuffer::in_place(self.engine(), layout.trained.length());
        let statistics = GradBuffer::in_place(self.engine(), layout.statistics.length());
        let (BuiltIn::UNet(unet), leaves) = self.bind(Some(&statistics), Some(&gradient), &Default::default()) else {
            panic!("{ONLY_UNETS}")
        };
        (unet, Pass { layout, gradient, statistics, leaves })
    }
}

#[doc(hidden)]
impl UNet {
    #[deprecated = "use `ParamStore::predict`"]
    pub fn forward<H: HeadKind>(&self, engine: &Engine, head: H, images: Images, norm: Norm) -> Logits<H> {
        let Size { height, width } = images.size();
        let multiple = self.size_multiple();
        let padded = Size { height: height.next_multiple_of(multiple), width: width.next_multiple_of(multiple) };
        let logits = if self.has_group_norm && images.batch() > 1 {
            assert!(matches!(norm, Norm::Running), "group norm trains on one image at a time");
            let of_image = |image| self.run(engine.features(image, padded), Norm::Running);
            Tensor::cat(images.each().into_iter().map(of_image).collect(), 0)
        } else {
            self.run(engine.features(images, padded), norm)
        };
        Logits::new(head, logits).expect("the model was built for this head")
    }

    #[deprecated = "use `Segmenter::size_multiple`"]
    pub fn reduction(&self) -> usize {
        self.size_multiple()
    }

    #[deprecated = "use `run`"]
    pub fn apply<L: Layers>(&self, padded: L, norm: Norm) -> L::Logits {
        self.run(Renamed(padded), norm)
    }
}
