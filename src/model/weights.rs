//! A model's numbers as plain named values, so that saving, restoring and updating them are copies.

use super::{Architecture, UNet};
use crate::config::HeadKind;
use crate::diagnostic::Result;
use crate::ops::{Engine, Statistics, download};
use burn::module::{Param, ParamId};
use burn::tensor::{Device, Tensor};
use rand::RngExt;
use std::collections::BTreeMap;
use surefoot_core::random;

/// On the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub type Arrays = BTreeMap<String, Array>;

/// How a value starts.
#[derive(Clone, Copy)]
pub(super) enum Fill {
    /// Uniform within ±1/√fan_in, as in PyTorch.
    Random {
        fan_in: usize,
    },
    Constant(f32),
    /// A constant that the optimiser leaves alone.
    Statistic(f32),
}

/// Supplies a network's values as it is built.
pub(super) trait Source {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], fill: Fill) -> Param<Tensor<D>>;
}

/// Only notes what is asked for.
#[derive(Default)]
struct Inventory(BTreeMap<String, (Vec<usize>, Fill)>);

impl Source for Inventory {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], fill: Fill) -> Param<Tensor<D>> {
        self.0.insert(name, (shape.into(), fill));
        Param::initialized(ParamId::new(), Tensor::zeros([1; D], &Device::flex()))
    }
}

impl<H: HeadKind> Architecture<H> {
    fn inventory(&self) -> BTreeMap<String, (Vec<usize>, Fill)> {
        let mut inventory = Inventory::default();
        UNet::new(self, &mut inventory);
        inventory.0
    }

    /// Each trained value's name and length.
    pub fn trained(&self) -> impl Iterator<Item = (String, usize)> + use<H> {
        let trained = self.inventory().into_iter().filter(|(_, (_, fill))| !matches!(fill, Fill::Statistic(_)));
        trained.map(|(name, (shape, _))| (name, shape.iter().product()))
    }

    pub fn parameters(&self) -> usize {
        self.trained().map(|(_, len)| len).sum()
    }

    /// Drawn on the host from the seed and each value's name, so that every device starts alike.
    pub fn initial(&self, seed: u64) -> Arrays {
        let draw = |(name, (shape, fill)): (String, (Vec<usize>, Fill))| {
            let mut random = random::stream(seed, &name, [0, 0]);
            let value = |_| match fill {
                Fill::Random { fan_in } => random.random_range(-1.0..1.0) / (fan_in as f32).sqrt(),
                Fill::Constant(value) | Fill::Statistic(value) => value,
            };
            let values = (0..shape.iter().product()).map(value).collect();
            (name, Array { shape, values })
        };
        self.inventory().into_iter().map(draw).collect()
    }

    /// Whether `arrays` are exactly this network's.
    pub fn fits(&self, arrays: &Arrays) -> bool {
        let is_valid = !self.widths.is_empty()
            && self.widths.iter().chain([&self.channels]).all(|width| (1..=1 << 16).contains(width));
        let shapes = arrays.iter().map(|(name, array)| (name, &array.shape));
        is_valid && self.inventory().iter().map(|(name, (shape, _))| (name, shape)).eq(shapes)
    }
}

/// On a device, each value flat.
#[derive(Clone)]
pub struct Weights<H> {
    architecture: Architecture<H>,
    values: BTreeMap<String, Tensor<1>>,
}

/// The trained values of one forward pass, through which its gradients are found.
pub type Tracked = Vec<(String, Tensor<1>)>;

struct Binder<'a> {
    values: &'a BTreeMap<String, Tensor<1>>,
    tracked: Option<Tracked>,
}

impl Source for Binder<'_> {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], fill: Fill) -> Param<Tensor<D>> {
        let mut value = self.values[&name].clone();
        if let Some(tracked) = self.tracked.as_mut().filter(|_| !matches!(fill, Fill::Statistic(_))) {
            value = value.autodiff().require_grad();
            tracked.push((name, value.clone()));
        }
        Param::initialized(ParamId::new(), value.reshape(shape))
    }
}

impl<H: HeadKind> Weights<H> {
    /// `None` if the arrays are another network's.
    pub fn upload(architecture: Architecture<H>, arrays: Arrays, engine: &Engine) -> Option<Self> {
        let upload = |(name, Array { values, .. }): (String, Array)| {
            let len = values.len();
            (name, engine.upload(values, [len]))
        };
        architecture.fits(&arrays).then(|| Self { architecture, values: arrays.into_iter().map(upload).collect() })
    }

    pub fn initial(architecture: Architecture<H>, seed: u64, engine: &Engine) -> Self {
        let arrays = architecture.initial(seed);
        Self::upload(architecture, arrays, engine).expect("the arrays were made for this architecture")
    }

    pub fn download(&self) -> Result<Arrays> {
        let array = |(name, (shape, _)): (String, (Vec<usize>, Fill))| {
            let values = download(self.values[&name].clone())?;
            Ok((name, Array { shape, values }))
        };
        self.architecture.inventory().into_iter().map(array).collect()
    }

    pub fn architecture(&self) -> &Architecture<H> {
        &self.architecture
    }

    pub fn for_inference(&self) -> UNet {
        UNet::new(&self.architecture, &mut Binder { values: &self.values, tracked: None })
    }

    pub fn for_training(&self) -> (UNet, Tracked) {
        let mut binder = Binder { values: &self.values, tracked: Some(vec![]) };
        (UNet::new(&self.architecture, &mut binder), binder.tracked.unwrap_or_default())
    }

    /// Hands a value over whole, so that it can be changed in place.
    pub(crate) fn update(&mut self, name: &str, change: impl FnOnce(Tensor<1>) -> Tensor<1>) {
        if let Some((name, value)) = self.values.remove_entry(name) {
            self.values.insert(name, change(value));
        }
    }

    /// Moves a layer's running statistics towards a batch's.
    pub(crate) fn absorb(&mut self, layer: &str, Statistics { mean, variance }: Statistics) {
        const MOMENTUM: f32 = 0.1;
        for (statistic, of_batch) in [("mean", mean), ("variance", variance)] {
            self.update(&format!("{layer}.{statistic}"), |running| running * (1.0 - MOMENTUM) + of_batch * MOMENTUM);
        }
    }
}
