//! Any Burn module over the two flat tensors. It is kept as a template, whose parameters are replaced for each pass.

use super::store::Leaf;
use super::{Array, Arrays, ParamLayout};
use crate::model::{ForwardPass, Logits, Segmenter};
use crate::nn::{Engine, FeatureMap, download};
use burn::module::{ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::tensor::{Device, Tensor};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// Where a parameter lies.
#[derive(Clone)]
struct Slot {
    is_trained: bool,
    range: Range<usize>,
}

/// What a walk over a module finds. A parameter's name is its path, as `down.0.weight`.
#[derive(Default)]
pub(crate) struct Survey {
    pub layout: ParamLayout,
    /// The values that the module was built with.
    pub arrays: Arrays,
    /// The name and the type of each layer that has parameters.
    pub layers: Vec<(String, String)>,
    slots: HashMap<ParamId, Slot>,
    /// Each field on the way here, with the type that holds it.
    path: Vec<(String, String)>,
}

impl ModuleVisitor for Survey {
    fn enter_module(&mut self, name: &str, container_type: &str) {
        let kind = container_type.rsplit(':').next().unwrap_or(container_type);
        self.path.push((name.into(), kind.into()));
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        // Layers may share a parameter.
        if self.slots.contains_key(&param.id) {
            return;
        }
        let fields = Vec::from_iter(self.path.iter().map(|(field, _)| field.as_str()));
        let name = fields.join(".");
        let value = param.val();
        let is_trained = value.is_require_grad();
        let flat = if is_trained { &mut self.layout.trained } else { &mut self.layout.statistics };
        let shape = value.dims().to_vec();
        self.slots.insert(param.id, Slot { is_trained, range: flat.push(name.clone(), shape.clone()) });
        if let Some((_, kind)) = self.path.last() {
            self.layers.push((fields[..fields.len() - 1].join("."), kind.clone()));
        }
        let values = download(value.without_autodiff()).expect("the CPU's tensors can be read");
        self.arrays.insert(name, Array { shape, values });
    }
}

/// The flat tensors for one pass.
pub(crate) struct Binding<'a> {
    pub trained: &'a Tensor<1>,
    pub statistics: &'a Tensor<1>,
    /// Set if a backward pass follows.
    pub needs_gradient: bool,
}

/// What one pass of a module gives.
pub(crate) struct Outputs {
    pub logits: Vec<Logits>,
    pub leaves: Vec<Leaf>,
    /// As the pass has left them. Empty in prediction.
    pub statistics: Vec<(Range<usize>, Tensor<1>)>,
}

/// A [`Segmenter`] of any type. `Module` itself can't be a trait object.
pub(crate) trait AnySegmenter: Send + Sync {
    fn into_survey(self: Box<Self>) -> Survey;
    fn size_multiple(&self) -> usize;
    fn move_to(&mut self, device: &Device);
    fn forward(&self, binding: Binding, images: FeatureMap, pass: &mut ForwardPass) -> Outputs;
}

pub(crate) struct Template<M> {
    /// A module need not be `Sync`.
    module: Mutex<M>,
    survey: Survey,
}

impl<M: Segmenter> Template<M> {
    /// `module` must be on an autodiff device, where a parameter knows whether it is trained.
    pub fn new(module: M) -> Self {
        let mut survey = Survey::default();
        module.visit(&mut survey);
        Self { module: module.valid().into(), survey }
    }

    /// With running statistics of its own. A clone would share them, and a step that isn't finite would spoil them.
    fn fresh(&self) -> M {
        self.module.lock().unwrap_or_else(PoisonError::into_inner).valid()
    }
}

impl<M: Segmenter> AnySegmenter for Template<M> {
    fn into_survey(self: Box<Self>) -> Survey {
        self.survey
    }

    fn size_multiple(&self) -> usize {
        self.fresh().size_multiple().max(1)
    }

    fn move_to(&mut self, device: &Device) {
        self.module = self.fresh().to_device(device).into();
    }

    fn forward(&self, binding: Binding, images: FeatureMap, pass: &mut ForwardPass) -> Outputs {
        let is_training = pass.is_training();
        let slots = &self.survey.slots;
        let mut binder =
            Binder { engine: pass.engine.clone(), slots, binding, is_training, bound: HashMap::new(), leaves: vec![] };
        let module = if is_training { self.fresh().train() } else { self.fresh() }.map(&mut binder);
        let logits = module.forward(if is_training { images.autodiff() } else { images }, pass);

        let mut collector = Collector { slots, statistics: vec![] };
        if is_training {
            // `valid` brings the running statistics up to date.
            module.valid().visit(&mut collector);
        }
        Outputs { logits, leaves: binder.leaves, statistics: collector.statistics }
    }
}

struct Binder<'a> {
    engine: Engine,
    slots: &'a HashMap<ParamId, Slot>,
    binding: Binding<'a>,
    is_training: bool,
    /// Flat, so that layers which share a parameter get the same leaf.
    bound: HashMap<ParamId, Tensor<1>>,
    leaves: Vec<Leaf>,
}

impl ModuleMapper for Binder<'_> {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let value = self.bound.entry(param.id).or_insert_with(|| {
            let Slot { is_trained, range } = self.slots[&param.id].clone();
            let flat = if is_trained { self.binding.trained } else { self.binding.statistics };
            let value = self.engine.view(flat, range.clone());
            let value = if self.is_training { value.autodiff() } else { value };
            if !(is_trained && self.binding.needs_gradient) {
                return value;
            }
            let leaf = value.require_grad();
            self.leaves.push(Leaf::new(range, leaf.clone()));
            leaf
        });
        Param::initialized(param.id, value.clone().reshape(param.lazy_shape()))
    }
}

struct Collector<'a> {
    slots: &'a HashMap<ParamId, Slot>,
    statistics: Vec<(Range<usize>, Tensor<1>)>,
}

impl ModuleVisitor for Collector<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if let Slot { is_trained: false, range } = &self.slots[&param.id] {
            self.statistics.push((range.clone(), param.val().reshape([range.len()])));
        }
    }
}
