//! A model's numbers on a device, as two flat tensors, so that saving, restoring and updating them are copies.

use super::inventory::{Fill, Source};
use super::{Architecture, Arrays, Inventory, Norm, UNet};
use crate::config::HeadKind;
use crate::diagnostic::Result;
use crate::ops::{Engine, Findings, Images, Parameter, Statistics, download};
use burn::tensor::Tensor;
use std::ops::Range;

pub struct Weights<H> {
    architecture: Architecture<H>,
    engine: Engine,
    inventory: Inventory,
    pub(crate) trained: Tensor<1>,
    /// Batch norm's running means and variances.
    pub(crate) statistics: Tensor<1>,
}

/// Gives a trained value's gradient, once the backward pass has run.
type Leaf = Box<dyn FnOnce(&mut burn::tensor::Gradients) -> Option<Tensor<1>>>;

/// One forward and backward pass.
pub struct Pass<'a> {
    inventory: &'a Inventory,
    gradient: Findings,
    statistics: Findings,
    leaves: Vec<(Range<usize>, Leaf)>,
}

impl Pass<'_> {
    /// The gradient of `loss` and the layers' statistics, laid out as the weights are.
    pub fn finish(self, loss: &Tensor<1>, statistics: Vec<(String, Statistics)>) -> [Tensor<1>; 2] {
        let mut all = loss.backward();
        let gradients = self.leaves.into_iter().filter_map(|(range, leaf)| Some((range, leaf(&mut all)?)));
        [self.gradient.join(gradients), joined(self.statistics, self.inventory, statistics)]
    }
}

fn joined(findings: Findings, inventory: &Inventory, statistics: Vec<(String, Statistics)>) -> Tensor<1> {
    findings.join(statistics.into_iter().flat_map(|(layer, Statistics { mean, variance })| {
        [("mean", mean), ("variance", variance)]
            .map(|(name, values)| (inventory.statistics.range(&format!("{layer}.{name}")), values))
    }))
}

struct Binder<'a, H> {
    weights: &'a Weights<H>,
    /// Set if the layers measure the batch.
    statistics: Option<&'a Findings>,
    /// Set if a backward pass follows. Burn keeps a graph, with all its maps, until one does.
    gradient: Option<&'a Findings>,
    leaves: Vec<(Range<usize>, Leaf)>,
}

impl<H> Source for Binder<'_, H> {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], fill: Fill) -> Parameter<D> {
        let (Weights { engine, inventory, trained, statistics, .. }, is_trained) =
            (self.weights, !matches!(fill, Fill::Statistic(_)));
        let (shelf, flat) =
            if is_trained { (&inventory.trained, trained) } else { (&inventory.statistics, statistics) };
        let range = shelf.range(&name);
        let value = engine.view(flat, range.clone()).reshape(shape);
        match if is_trained { self.gradient } else { self.statistics } {
            None => value.into(),
            Some(statistics) if !is_trained => statistics.parameter(value, range),
            Some(gradient) => {
                let value = value.autodiff().require_grad();
                let (leaf, len) = (value.clone(), range.len());
                self.leaves.push((range.clone(), Box::new(move |all| Some(leaf.grad_remove(all)?.reshape([len])))));
                gradient.parameter(value, range)
            }
        }
    }
}

impl<H: HeadKind> Weights<H> {
    /// `None` if the arrays are another network's.
    pub fn upload(architecture: Architecture<H>, mut arrays: Arrays, engine: &Engine) -> Option<Self> {
        let inventory = architecture.fits(&arrays).then(|| architecture.inventory())?;
        let [trained, statistics] = [&inventory.trained, &inventory.statistics]
            .map(|shelf| Some(engine.upload(shelf.flatten(&mut arrays, "")?, [shelf.length()])));
        Some(Self { architecture, engine: engine.clone(), inventory, trained: trained?, statistics: statistics? })
    }

    pub fn initial(architecture: Architecture<H>, seed: u64, engine: &Engine) -> Self {
        let arrays = architecture.initial(seed);
        Self::upload(architecture, arrays, engine).expect("the arrays were made for this architecture")
    }

    pub fn download(&self) -> Result<Arrays> {
        let trained = self.inventory.trained.cut(&download(self.trained.clone())?, "");
        Ok(trained.into_iter().chain(self.inventory.statistics.cut(&download(self.statistics.clone())?, "")).collect())
    }

    pub fn architecture(&self) -> &Architecture<H> {
        &self.architecture
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// This network with other trained values.
    pub(crate) fn with_trained(&self, trained: Tensor<1>) -> Self {
        let (architecture, engine) = (self.architecture.clone(), self.engine.clone());
        Self { inventory: architecture.inventory(), architecture, engine, trained, statistics: self.statistics.clone() }
    }

    /// Makes batch norm's statistics the mean of those of `batches`, as these weights see them.
    pub(crate) fn calibrate(&mut self, batches: impl Iterator<Item = Images>) {
        for (seen, images) in batches.enumerate() {
            let (found, mut statistics) = (self.engine.findings(self.inventory.statistics.length()), Vec::new());
            let (model, _) = self.bind(Some(&found), None);
            model.forward(&self.engine, self.architecture.head, images, Norm::Batch(&mut statistics));
            let of_batch = joined(found, &self.inventory, statistics);
            self.statistics = self.engine.blend(self.statistics.clone(), of_batch, 1.0 / (seen + 1) as f32);
        }
    }

    pub fn for_inference(&self) -> UNet {
        self.bind(None, None).0
    }

    pub fn for_training(&self) -> (UNet, Pass<'_>) {
        let inventory = &self.inventory;
        let [gradient, statistics] =
            [&inventory.trained, &inventory.statistics].map(|shelf| self.engine.findings(shelf.length()));
        let (model, leaves) = self.bind(Some(&statistics), Some(&gradient));
        (model, Pass { inventory, gradient, statistics, leaves })
    }

    fn bind(&self, statistics: Option<&Findings>, gradient: Option<&Findings>) -> (UNet, Vec<(Range<usize>, Leaf)>) {
        let mut binder = Binder { weights: self, statistics, gradient, leaves: vec![] };
        (UNet::new(&self.architecture, &mut binder), binder.leaves)
    }
}
