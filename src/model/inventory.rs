//! A network's values: their names and shapes, how they start, and where each lies in a flat tensor.

use super::{Architecture, UNet};
use crate::config::{Encoder, HeadKind};
use crate::ops::{ALIGNMENT, Parameter};
use burn::tensor::{Device, Tensor};
use rand::RngExt;
use std::collections::BTreeMap;
use std::ops::Range;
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
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], fill: Fill) -> Parameter<D>;
}

struct Item {
    name: String,
    shape: Vec<usize>,
    fill: Fill,
    range: Range<usize>,
}

/// The values of one flat tensor, in the order of the forward pass.
#[derive(Default)]
pub struct Shelf {
    items: Vec<Item>,
}

impl Shelf {
    /// Of the flat tensor.
    pub fn length(&self) -> usize {
        self.items.last().map_or(0, |item| item.range.end.next_multiple_of(ALIGNMENT))
    }

    pub(super) fn range(&self, name: &str) -> Range<usize> {
        self.items.iter().find(|item| item.name == name).expect("the network named this value").range.clone()
    }

    /// Takes the arrays whose names are `prefix` and a value's name. `None` if one is missing, or has another length.
    pub fn flatten(&self, arrays: &mut Arrays, prefix: &str) -> Option<Vec<f32>> {
        let mut flat = vec![0.0; self.length()];
        for Item { name, range, .. } in &self.items {
            let array = arrays.remove(&format!("{prefix}{name}")).filter(|array| array.values.len() == range.len())?;
            flat[range.clone()].copy_from_slice(&array.values);
        }
        Some(flat)
    }

    /// The reverse of [`Self::flatten`].
    pub fn cut(&self, flat: &[f32], prefix: &str) -> Vec<(String, Array)> {
        let array = |item: &Item| Array { shape: item.shape.clone(), values: flat[item.range.clone()].into() };
        self.items.iter().map(|item| (format!("{prefix}{}", item.name), array(item))).collect()
    }
}

#[derive(Default)]
pub struct Inventory {
    pub trained: Shelf,
    pub statistics: Shelf,
}

impl Inventory {
    fn items(&self) -> impl Iterator<Item = &Item> {
        self.trained.items.iter().chain(&self.statistics.items)
    }
}

/// Only notes what is asked for.
impl Source for Inventory {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], fill: Fill) -> Parameter<D> {
        let shelf = if let Fill::Statistic(_) = fill { &mut self.statistics } else { &mut self.trained };
        let range = shelf.length()..shelf.length() + shape.iter().product::<usize>();
        shelf.items.push(Item { name, shape: shape.into(), fill, range });
        Tensor::zeros([1; D], &Device::flex()).into()
    }
}

impl<H: HeadKind> Architecture<H> {
    pub(super) fn inventory(&self) -> Inventory {
        let mut inventory = Inventory::default();
        UNet::new(self, &mut inventory);
        inventory
    }

    pub fn parameters(&self) -> usize {
        self.inventory().trained.items.iter().map(|item| item.range.len()).sum()
    }

    /// Drawn on the host from the seed and each value's name, so that every device starts alike.
    pub fn initial(&self, seed: u64) -> Arrays {
        let draw = |Item { name, shape, fill, range }: &Item| {
            let mut random = random::stream(seed, name, [0, 0]);
            let value = |_| match *fill {
                Fill::Random { fan_in } => random.random_range(-1.0..1.0) / (fan_in as f32).sqrt(),
                Fill::Constant(value) | Fill::Statistic(value) => value,
            };
            (name.clone(), Array { shape: shape.clone(), values: range.clone().map(value).collect() })
        };
        self.inventory().items().map(draw).collect()
    }

    /// Those of `arrays` that this network has.
    pub(crate) fn select(&self, mut arrays: Arrays) -> Arrays {
        self.inventory().items().filter_map(|item| arrays.remove_entry(&item.name)).collect()
    }

    /// Whether `arrays` are exactly this network's.
    pub fn fits(&self, arrays: &Arrays) -> bool {
        let is_valid = (1..=16).contains(&self.widths.len())
            && (self.encoder.is_none() || self.widths.len() == Encoder::HALVINGS)
            && self.widths.iter().chain([&self.channels]).all(|width| (1..=1 << 16).contains(width));
        let has = |item: &Item| arrays.get(&item.name).is_some_and(|array| array.shape == item.shape);
        is_valid && {
            let inventory = self.inventory();
            inventory.items().count() == arrays.len() && inventory.items().all(has)
        }
    }
}
