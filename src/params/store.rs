//! A model's parameters on a device, and the passes that use them. A pass never changes them.

use super::layout::{Init, Source};
use super::module::{AnySegmenter, Binding};
use super::packed::PackedFilters;
use super::{Arrays, FlatLayout, GradBuffer, MOMENTUM, ParamLayout, Parameter};
use crate::config::{HeadKind, NormKind};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Architecture, BuiltIn, ForwardPass, Level, Logits, ModelSpec, Segmenter, UNet};
use crate::nn::{Engine, Images, Statistics, download};
use burn::tensor::{Gradients, Tensor};
use std::ops::Range;
use std::sync::Arc;
use surefoot_core::words::list;

#[derive(Clone)]
pub struct ParamStore<H> {
    spec: ModelSpec<H>,
    engine: Engine,
    layout: Arc<ParamLayout>,
    /// Set for a registered model.
    module: Option<Arc<dyn AnySegmenter>>,
    /// A frozen encoder's values, which `layout` then lacks.
    frozen: Option<(Arc<FlatLayout>, Tensor<1>)>,
    pub(crate) trained: Tensor<1>,
    pub(crate) statistics: Tensor<1>,
}

type TakeGradient = Box<dyn FnOnce(&mut Gradients) -> Option<Tensor<1>>>;

/// A trained parameter in one pass's graph.
pub(crate) struct Leaf {
    pub range: Range<usize>,
    pub take_gradient: TakeGradient,
}

impl Leaf {
    pub fn new<const D: usize>(range: Range<usize>, tensor: Tensor<D>) -> Self {
        let len = range.len();
        Self { range, take_gradient: Box::new(move |all| Some(tensor.grad_remove(all)?.reshape([len]))) }
    }
}

/// A forward pass in training mode.
pub(crate) struct TrainingPass<H> {
    /// The finest first.
    pub levels: Vec<Level<H>>,
    /// For [`ParamStore::commit_statistics`].
    pub statistics: Tensor<1>,
    pub backward: Backward,
}

pub(crate) struct Backward {
    layout: Arc<ParamLayout>,
    buffer: GradBuffer,
    leaves: Vec<Leaf>,
    filters: PackedFilters,
}

impl Backward {
    /// The gradient of `loss`, laid out as the trained parameters are. Fails if any of them gets none.
    pub fn gradient(self, loss: &Tensor<1>) -> Result<Tensor<1>> {
        if !loss.is_autodiff() {
            return Err(no_gradient(self.layout.trained.items.iter().map(|item| &item.name)).into());
        }
        let mut all = loss.backward();
        let mut pieces = Vec::new();
        let mut missing = Vec::new();
        for Leaf { range, take_gradient } in self.leaves.into_iter().filter(|_| self.buffer.gathers()) {
            match take_gradient(&mut all) {
                Some(gradient) => pieces.push((range, gradient)),
                None => missing.extend(self.layout.trained.items.iter().find(|item| item.range == range)),
            }
        }
        if !missing.is_empty() {
            return Err(no_gradient(missing.iter().map(|item| &item.name)).into());
        }
        let gradient = self.buffer.join(pieces.into_iter());
        self.filters.write_gradients(&gradient);
        Ok(gradient)
    }
}

fn no_gradient<'a>(names: impl Iterator<Item = &'a String>) -> Diagnostic {
    Diagnostic::error(Code::Model, format!("the loss has no gradient for {}", list(names)))
        .note("training would leave these parameters as they started")
        .help("use their layers in `forward` without `detach`, or freeze them with `no_grad()`")
}

impl<H: HeadKind> ParamStore<H> {
    /// `None` if the arrays are another network's.
    pub fn upload(spec: impl Into<ModelSpec<H>>, mut arrays: Arrays, engine: &Engine) -> Option<Self> {
        let spec = spec.into();
        let mut layout = spec.fits(&arrays).then(|| spec.layout())?;
        let mut upload = |flat: &FlatLayout| Some(engine.upload(flat.flatten(&mut arrays, "")?, [flat.length()]));
        let mut frozen = None;
        if spec.freezes_encoder() {
            let (decoder, encoder) = layout.without_encoder();
            layout = decoder.into();
            let values = upload(&encoder)?;
            frozen = Some((encoder.into(), values));
        }
        let trained = upload(&layout.trained)?;
        let statistics = upload(&layout.statistics)?;
        let module = spec.build(0).map(|mut module| {
            module.move_to(engine.device());
            module.into()
        });
        Some(Self { spec, engine: engine.clone(), layout, module, frozen, trained, statistics })
    }

    pub fn initial(spec: impl Into<ModelSpec<H>>, seed: u64, engine: &Engine) -> Self {
        let spec = spec.into();
        let arrays = spec.initial(seed);
        Self::upload(spec, arrays, engine).expect("the arrays were made for this architecture")
    }

    pub fn download(&self) -> Result<Arrays> {
        let own = [(&self.layout.trained, &self.trained), (&self.layout.statistics, &self.statistics)];
        let mut arrays = Arrays::new();
        for (layout, values) in own.into_iter().chain(self.frozen.iter().map(|(layout, values)| (&**layout, values))) {
            arrays.extend(layout.cut(&download(values.clone())?, ""));
        }
        Ok(arrays)
    }

    pub fn spec(&self) -> &ModelSpec<H> {
        &self.spec
    }

    pub fn architecture(&self) -> &Architecture<H> {
        &self.spec.architecture
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn layout(&self) -> &ParamLayout {
        &self.layout
    }

    /// Whether images must go through one at a time, as group norm's kernels ask.
    pub(crate) fn takes_single_images(&self) -> bool {
        self.architecture().norm == NormKind::Group
    }

    /// Images of any size will do: they are padded to what the model needs, and the logits are cut back.
    pub fn predict(&self, images: Images) -> Result<Logits<H>> {
        self.check_depth(&images)?;
        let head = self.architecture().head;
        if self.takes_single_images() && images.batch() > 1 {
            let each = images.each().into_iter().map(|image| Ok(self.predict(image)?.into_tensor()));
            let all = Tensor::cat(each.collect::<Result<_>>()?, 0);
            return Ok(Logits::new(head, all).expect("each image's logits were checked"));
        }
        let mut pass = ForwardPass::new(&self.engine, &images, self.architecture().head.erased(), false);
        let logits = match &self.module {
            Some(module) => {
                let features = pass.padded(images, module.size_multiple());
                module.forward(self.binding(false), features, &mut pass).logits
            }
            None => self.bind(None, None, &self.packed_filters()).0.forward(images, &mut pass),
        };
        Ok(pass.check(head, logits)?.swap_remove(0).logits)
    }

    /// With batch statistics, and with dropout drawn from `seed`. If it `needs_gradient`, Burn keeps the graph, with all
    /// its maps, until the backward pass.
    pub(crate) fn forward_training(&self, images: Images, seed: u64, needs_gradient: bool) -> Result<TrainingPass<H>> {
        self.check_depth(&images)?;
        let mut pass = ForwardPass::new(&self.engine, &images, self.architecture().head.erased(), true);
        let [trained_len, statistics_len] = [&self.layout.trained, &self.layout.statistics].map(|flat| flat.length());
        let (logits, statistics, buffer, leaves, filters);
        if let Some(module) = &self.module {
            self.engine.device().seed(seed);
            let features = pass.padded(images, module.size_multiple());
            let outputs = module.forward(self.binding(needs_gradient), features, &mut pass);
            statistics = GradBuffer::gathering(&self.engine, statistics_len).join(outputs.statistics.into_iter());
            buffer = GradBuffer::gathering(&self.engine, trained_len);
            logits = outputs.logits;
            leaves = outputs.leaves;
            filters = PackedFilters::default();
        } else {
            let measured = GradBuffer::in_place(&self.engine, statistics_len);
            let make = if needs_gradient { GradBuffer::in_place } else { GradBuffer::gathering };
            buffer = make(&self.engine, trained_len);
            filters = self.packed_filters();
            let (network, own_leaves) = self.bind(Some(&measured), needs_gradient.then_some(&buffer), &filters);
            logits = network.forward(images, &mut pass);
            statistics = self.layout.join_statistics(measured, std::mem::take(&mut pass.batch_statistics));
            leaves = own_leaves;
        }
        let levels = pass.check(self.architecture().head, logits)?;
        Ok(TrainingPass {
            levels,
            statistics,
            backward: Backward { layout: self.layout.clone(), buffer, leaves, filters },
        })
    }

    /// What a volume's planes, rows and columns are padded to multiples of.
    pub(crate) fn multiples(&self) -> [usize; 3] {
        let in_plane = self.built_in().map_or(1, |network| network.size_multiple());
        [self.spec.depth_multiple(), in_plane, in_plane]
    }

    fn check_depth(&self, images: &Images) -> Result<()> {
        let multiple = self.spec.depth_multiple();
        if images.depth().is_multiple_of(multiple) {
            return Ok(());
        }
        let message =
            format!("the 3D UNet takes volumes of a multiple of {multiple} planes, not of {}", images.depth());
        Err(Diagnostic::error(Code::Model, message)
            .help("pad them, and give their depth to `Images::in_volumes`")
            .into())
    }

    fn packed_filters(&self) -> PackedFilters {
        PackedFilters::new(&self.engine, &self.layout.trained, &self.trained)
    }

    fn binding(&self, needs_gradient: bool) -> Binding<'_> {
        Binding { trained: &self.trained, statistics: &self.statistics, needs_gradient }
    }

    /// Takes in the statistics of a batch's parts. A built-in network gives each part's own. A module has already blended them with
    /// the running ones, at its own momentum. A `share` below 1 lowers either momentum.
    pub(crate) fn commit_statistics(&mut self, of_parts: Vec<Tensor<1>>, share: f32) {
        let before = self.statistics.clone();
        for (nth, of_part) in of_parts.into_iter().enumerate() {
            self.statistics = match self.module {
                None => self.engine.blend(self.statistics.clone(), of_part, share * MOMENTUM),
                Some(_) if share < 1.0 => self.statistics.clone() + (of_part - before.clone()) * share,
                Some(_) if nth == 0 => of_part,
                Some(_) => self.statistics.clone() + (of_part - before.clone()),
            };
        }
    }

    /// Measures batch norm's statistics anew on `batches`: their mean for a built-in network, and their moving average for a module.
    pub(crate) fn update_batch_norm(&mut self, batches: impl Iterator<Item = Images>) -> Result<()> {
        for (seen, images) in batches.enumerate() {
            let of_batch = self.forward_training(images, seen as u64, false)?.statistics;
            self.statistics = match self.module {
                None => self.engine.blend(self.statistics.clone(), of_batch, 1.0 / (seen + 1) as f32),
                Some(_) => of_batch,
            };
        }
        Ok(())
    }

    /// For prediction on other implementations of its layers. `None` for any other model.
    pub fn unet(&self) -> Option<UNet> {
        if let BuiltIn::UNet(unet) = self.built_in()? { Some(unet) } else { None }
    }

    /// What each stage of a ConvNeXt makes of the images, as `[batch, height, width, channels]`. `None` for any other model.
    pub fn convnext_features(&self, images: Images) -> Option<Vec<Tensor<4>>> {
        let BuiltIn::ConvNeXt(network) = self.built_in()? else { return None };
        let mut pass = ForwardPass::new(&self.engine, &images, self.architecture().head.erased(), false);
        let padded = pass.padded(images, network.size_multiple());
        Some(network.encode(&pass, padded))
    }

    /// For prediction. `None` for a registered model.
    pub(crate) fn built_in(&self) -> Option<BuiltIn> {
        self.module.is_none().then(|| self.bind(None, None, &PackedFilters::default()).0)
    }

    /// The network over these parameters. Its layers measure the batch if there are `statistics`.
    pub(crate) fn bind(
        &self,
        statistics: Option<&GradBuffer>,
        gradient: Option<&GradBuffer>,
        filters: &PackedFilters,
    ) -> (BuiltIn, Vec<Leaf>) {
        let mut binder = Binder { store: self, statistics, gradient, filters, leaves: vec![] };
        (BuiltIn::new(&self.spec, &mut binder), binder.leaves)
    }
}

impl ParamLayout {
    /// A built-in network's batch statistics, which its layers gave by name.
    pub(crate) fn join_statistics(&self, buffer: GradBuffer, layers: Vec<(String, Statistics)>) -> Tensor<1> {
        buffer.join(layers.into_iter().flat_map(|(layer, Statistics { mean, variance })| {
            [("mean", mean), ("variance", variance)]
                .map(|(name, values)| (self.statistics.range(&format!("{layer}.{name}")), values))
        }))
    }
}

struct Binder<'a, H> {
    store: &'a ParamStore<H>,
    statistics: Option<&'a GradBuffer>,
    gradient: Option<&'a GradBuffer>,
    filters: &'a PackedFilters,
    leaves: Vec<Leaf>,
}

impl<H> Source for Binder<'_, H> {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], init: Init) -> Parameter<D> {
        let ParamStore { engine, layout, trained, statistics, frozen, .. } = self.store;
        if let Some((values, range)) = frozen.as_ref().and_then(|(layout, values)| Some((values, layout.find(&name)?)))
        {
            return engine.view(values, range).reshape(shape).into();
        }
        if let Init::Statistic(_) = init {
            let range = layout.statistics.range(&name);
            let value = engine.view(statistics, range.clone()).reshape(shape);
            return match self.statistics {
                Some(measured) => measured.parameter(value, range),
                None => value.into(),
            };
        }
        let range = layout.trained.range(&name);
        let value = engine.view(trained, range.clone()).reshape(shape);
        let mut parameter = match self.gradient {
            Some(gradient) => {
                let leaf = value.autodiff().require_grad();
                self.leaves.push(Leaf::new(range.clone(), leaf.clone()));
                gradient.parameter(leaf, range.clone())
            }
            None => value.into(),
        };
        parameter.packed = self.filters.layer(range.start);
        parameter
    }
}
