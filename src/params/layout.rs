//! A network's parameters: their names and shapes, how they start, and where each lies in a flat tensor.

use super::{ALIGNMENT, Parameter};
use burn::tensor::{Device, Tensor};
use rand::RngExt;
use std::collections::BTreeMap;
use std::ops::Range;
use surefoot_core::random;

/// What the names of a pretrained encoder's values begin with. They come before the decoder's.
pub(crate) const ENCODER: &str = "encoder.";

/// On the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub type Arrays = BTreeMap<String, Array>;

/// How a parameter starts.
#[derive(Clone, Copy)]
pub(crate) enum Init {
    /// Uniform within ±1/√fan_in, as in PyTorch.
    Random {
        fan_in: usize,
    },
    Constant(f32),
    /// A constant that the optimiser leaves alone.
    Statistic(f32),
}

/// Supplies the parameters of Surefoot's own networks as they are built.
pub(crate) trait Source {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], init: Init) -> Parameter<D>;

    /// A convolution's weights, the last `_joined` of whose inputs come from a skip connection.
    fn take_joined(&mut self, name: String, shape: [usize; 4], _joined: usize, init: Init) -> Parameter<4> {
        self.take(name, shape, init)
    }
}

pub(crate) struct Item {
    pub name: String,
    pub shape: Vec<usize>,
    pub range: Range<usize>,
    /// As in [`Source::take_joined`].
    pub joined: usize,
}

impl Item {
    fn is_encoders(&self) -> bool {
        self.name.starts_with(ENCODER)
    }
}

/// The parameters of one flat tensor.
#[derive(Default)]
pub struct FlatLayout {
    pub(crate) items: Vec<Item>,
}

impl FlatLayout {
    fn end(&self) -> usize {
        self.items.last().map_or(0, |item| item.range.end.next_multiple_of(ALIGNMENT))
    }

    /// Of the flat tensor, which is never empty.
    pub fn length(&self) -> usize {
        self.end().max(ALIGNMENT)
    }

    fn next_range(&self, shape: &[usize]) -> Range<usize> {
        self.end()..self.end() + shape.iter().product::<usize>()
    }

    /// Returns its place.
    pub(crate) fn push(&mut self, name: String, shape: Vec<usize>) -> Range<usize> {
        let range = self.next_range(&shape);
        self.items.push(Item { name, shape, range: range.clone(), joined: 0 });
        range
    }

    /// Of just these items, which move together.
    fn of<'a>(items: impl Iterator<Item = &'a Item>) -> Self {
        let mut layout = Self::default();
        for Item { name, shape, joined, .. } in items {
            let range = layout.next_range(shape);
            layout.items.push(Item { name: name.clone(), shape: shape.clone(), range, joined: *joined });
        }
        layout
    }

    pub(crate) fn find(&self, name: &str) -> Option<Range<usize>> {
        self.items.iter().find(|item| item.name == name).map(|item| item.range.clone())
    }

    pub(crate) fn range(&self, name: &str) -> Range<usize> {
        self.find(name).expect("the network named this parameter")
    }

    /// 0 without an encoder.
    pub(crate) fn decoder_start(&self) -> usize {
        self.items.iter().find(|item| !item.is_encoders()).map_or(0, |item| item.range.start)
    }

    /// Takes the arrays whose names are `prefix` and a parameter's name. `None` if one is missing, or has another length.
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
pub struct ParamLayout {
    pub trained: FlatLayout,
    /// Running statistics, and a registered model's frozen parameters.
    pub statistics: FlatLayout,
}

impl ParamLayout {
    fn items(&self) -> impl Iterator<Item = &Item> {
        self.trained.items.iter().chain(&self.statistics.items)
    }

    /// The decoder's layout, and all of the encoder's values.
    pub(crate) fn without_encoder(&self) -> (Self, FlatLayout) {
        let of_decoder = |all: &FlatLayout| FlatLayout::of(all.items.iter().filter(|item| !item.is_encoders()));
        let decoder = Self { trained: of_decoder(&self.trained), statistics: of_decoder(&self.statistics) };
        (decoder, FlatLayout::of(self.items().filter(|item| item.is_encoders())))
    }

    /// How many numbers are trained.
    pub(crate) fn parameters(&self) -> usize {
        self.trained.items.iter().map(|item| item.range.len()).sum()
    }

    /// Those of `arrays` that stand here.
    pub(crate) fn select(&self, mut arrays: Arrays) -> Arrays {
        self.items().filter_map(|item| arrays.remove_entry(&item.name)).collect()
    }

    /// Whether `arrays` are exactly these parameters.
    pub(crate) fn fits(&self, arrays: &Arrays) -> bool {
        let has = |item: &Item| arrays.get(&item.name).is_some_and(|array| array.shape == item.shape);
        self.items().count() == arrays.len() && self.items().all(has)
    }
}

fn placeholder<const D: usize>() -> Parameter<D> {
    Tensor::zeros([1; D], &Device::flex()).into()
}

/// Only notes what is asked for.
impl Source for ParamLayout {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], init: Init) -> Parameter<D> {
        let flat = if let Init::Statistic(_) = init { &mut self.statistics } else { &mut self.trained };
        flat.push(name, shape.into());
        placeholder()
    }

    fn take_joined(&mut self, name: String, shape: [usize; 4], joined: usize, _: Init) -> Parameter<4> {
        let range = self.trained.next_range(&shape);
        self.trained.items.push(Item { name, shape: shape.into(), range, joined });
        placeholder()
    }
}

/// Draws each parameter on the host from the seed and its name, so that every device starts alike.
pub(crate) struct Initial {
    pub seed: u64,
    pub arrays: Arrays,
}

impl Source for Initial {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], init: Init) -> Parameter<D> {
        let mut random = random::stream(self.seed, &name, [0, 0]);
        let value = |_| match init {
            Init::Random { fan_in } => random.random_range(-1.0..1.0) / (fan_in as f32).sqrt(),
            Init::Constant(value) | Init::Statistic(value) => value,
        };
        let values = (0..shape.iter().product::<usize>()).map(value).collect();
        self.arrays.insert(name, Array { shape: shape.into(), values });
        placeholder()
    }
}
