//! One training step. Nothing is changed until the guard has seen that the whole step is finite.

use super::optimizer::{AdamW, Group, StepSettings};
use crate::config::HeadKind;
use crate::diagnostic::Result;
use crate::loss::{self, Criterion, Loss, SplitBatch};
use crate::model::{Labels, Level, ModelSpec};
use crate::nn::{Engine, Images, download};
use crate::params::{Arrays, ParamStore};
use burn::tensor::Tensor;
use rand::Rng;
use surefoot_core::random;

/// What stands before a weight's name in the names of its moments, and of its moving average.
const MOMENTS: [&str; 2] = ["adamw.mean.", "adamw.square."];
const EMA: &str = "average.";
const LOWEST_USUAL_RATE: f64 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Learnt {
        loss: f32,
    },
    /// Every pixel was ignored.
    NothingToLearn,
    /// The loss, a gradient or a norm statistic was NaN or infinite.
    NotFinite,
}

impl Outcome {
    pub fn loss(self) -> Option<f32> {
        if let Self::Learnt { loss } = self { Some(loss) } else { None }
    }
}

/// The decay starts lower, so that the first weights are soon forgotten.
pub(super) fn ema_share(decay: f64, updates: usize) -> f32 {
    (1.0 - decay).max(9.0 / (10 + updates) as f64) as f32
}

/// The loss and the gradient's length, if all that [`Engine::guard`] gave is finite.
pub(super) fn verdict(guard: &[f32]) -> Option<[f32; 2]> {
    guard.iter().all(|value| value.is_finite()).then(|| [guard[0], guard[1].sqrt()])
}

/// A batch as the micro-batches that go through the device in turn.
pub type Parts<H> = Vec<(Images, Labels<H>)>;

/// A model's parameters, with their loss and their optimiser.
pub struct Trainer<H> {
    pub(super) criterion: Box<dyn Criterion<H>>,
    pub(super) weights: ParamStore<H>,
    pub(super) optimizer: AdamW,
    /// The trained parameters' moving average, once [`Self::update_ema`] has been called.
    pub(super) ema: Option<Tensor<1>>,
    seed: u64,
    encoder_rate_share: f64,
    /// Of how far batch norm's statistics would move.
    pub(super) statistics_share: f32,
}

/// What a batch would change.
pub struct StepGradients {
    loss: Tensor<1>,
    gradient: Tensor<1>,
    /// Of each part.
    statistics: Vec<Tensor<1>>,
}

impl StepGradients {
    fn add(mut self, next: Self, engine: &Engine) -> Self {
        self.statistics.extend(next.statistics);
        Self {
            loss: engine.add(self.loss, next.loss),
            gradient: engine.add(self.gradient, next.gradient),
            statistics: self.statistics,
        }
    }
}

impl<H: HeadKind> Trainer<H> {
    pub fn new(weights: ParamStore<H>, criterion: impl Criterion<H> + 'static) -> Self {
        let optimizer = AdamW::new(weights.engine(), weights.layout().trained.length());
        Self::with_state(weights, Box::new(criterion), optimizer, None)
    }

    fn with_state(
        weights: ParamStore<H>,
        criterion: Box<dyn Criterion<H>>,
        optimizer: AdamW,
        ema: Option<Tensor<1>>,
    ) -> Self {
        Self { criterion, optimizer, weights, ema, seed: 0, encoder_rate_share: 1.0, statistics_share: 1.0 }
    }

    /// Dropout is a function of this seed and the number of updates.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// A built-in encoder then learns at this share of each step's rate.
    pub fn with_encoder_rate_share(self, encoder_rate_share: f64) -> Self {
        Self { encoder_rate_share, ..self }
    }

    /// For a model that has learnt before. At a rate that leaves its weights as they are, its norm statistics stay too.
    pub(super) fn fine_tuning_at(self, peak_rate: f64) -> Self {
        Self { statistics_share: (peak_rate / LOWEST_USUAL_RATE).min(1.0) as f32, ..self }
    }

    pub(super) fn groups(&self) -> Vec<Group> {
        let layout = &self.weights.layout().trained;
        let split = if self.encoder_rate_share == 1.0 { 0 } else { layout.decoder_start() };
        let encoder = Group { range: 0..split, rate_share: self.encoder_rate_share };
        let rest = Group { range: split..layout.length(), rate_share: 1.0 };
        [encoder, rest].into_iter().filter(|group| !group.range.is_empty()).collect()
    }

    /// From [`Self::download`] and [`Self::updates`]. `None` if the arrays are another network's.
    pub fn restore(
        engine: &Engine,
        spec: impl Into<ModelSpec<H>>,
        criterion: impl Criterion<H> + 'static,
        arrays: Arrays,
        updates: usize,
    ) -> Option<Self> {
        let spec = spec.into();
        let own = spec.layout().select(arrays.clone());
        let is_known = |name: &String| {
            own.contains_key(name) || MOMENTS.iter().chain([&EMA]).any(|prefix| name.starts_with(prefix))
        };
        let mut rest = arrays.keys().all(is_known).then_some(arrays)?;
        let weights = ParamStore::upload(spec, own, engine)?;
        let layout = &weights.layout().trained;
        let mut upload = |prefix| Some(engine.upload(layout.flatten(&mut rest, prefix)?, [layout.length()]));
        let optimizer = AdamW { moments: [upload(MOMENTS[0])?, upload(MOMENTS[1])?], updates };
        let ema = upload(EMA);
        Some(Self::with_state(weights, Box::new(criterion), optimizer, ema))
    }

    /// The weights, the moments and the average.
    pub fn download(&self) -> Result<Arrays> {
        let mut arrays = self.weights.download()?;
        let moments = MOMENTS.into_iter().zip(&self.optimizer.moments);
        for (prefix, values) in moments.chain(self.ema.iter().map(|ema| (EMA, ema))) {
            arrays.extend(self.weights.layout().trained.cut(&download(values.clone())?, prefix));
        }
        Ok(arrays)
    }

    pub fn weights(&self) -> &ParamStore<H> {
        &self.weights
    }

    pub fn updates(&self) -> usize {
        self.optimizer.updates
    }

    /// After a step.
    pub fn update_ema(&mut self, decay: f64) {
        let share = ema_share(decay, self.updates());
        let latest = self.weights.trained.clone();
        let ema = self.ema.take().unwrap_or_else(|| latest.clone());
        self.ema = Some(self.weights.engine().blend(ema, latest, share));
    }

    /// The moving average if there is one, with norm statistics from `batches`; otherwise the latest weights.
    pub fn averaged(&self, batches: impl Iterator<Item = Images>) -> Result<ParamStore<H>> {
        let mut weights = self.weights.clone();
        if let Some(ema) = &self.ema {
            weights.trained = ema.clone();
            if !weights.takes_single_images() {
                weights.update_batch_norm(batches)?;
            }
            if self.statistics_share < 1.0 {
                let running = self.weights.statistics.clone();
                weights.statistics = self.weights.engine().blend(running, weights.statistics, self.statistics_share);
            }
        }
        Ok(weights)
    }

    pub fn step(&mut self, images: Images, labels: &Labels<H>, settings: StepSettings) -> Result<Outcome> {
        self.optimizer_step(self.forward_backward(vec![(images, labels.clone())])?, settings)
    }

    /// `None` if every pixel is ignored. A GPU is still at work on it when this returns.
    pub fn forward_backward(&self, mut parts: Parts<H>) -> Result<Option<StepGradients>> {
        if parts.iter().all(|(_, labels)| labels.all_ignored()) {
            return Ok(None);
        }
        if self.weights.takes_single_images() {
            let singly =
                |(images, labels): (Images, Labels<H>)| Vec::from_iter(images.each().into_iter().zip(labels.each()));
            parts =
                parts.into_iter().flat_map(|part| if part.0.batch() > 1 { singly(part) } else { vec![part] }).collect();
        } else if let Some(loss) = self.criterion.as_builtin().filter(|_| parts.len() > 1) {
            return self.of_split_batch(loss, parts).map(Some);
        }
        self.mean_of_parts(parts).map(Some)
    }

    /// Each part is a batch of its own.
    fn mean_of_parts(&self, mut parts: Parts<H>) -> Result<StepGradients> {
        parts.retain(|(_, labels)| !labels.all_ignored());
        let engine = self.weights.engine();
        let pixels: usize = parts.iter().map(|(_, labels)| labels.values().len()).sum();
        let (images, labels): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let size = images[0].size();
        self.sum_over_parts(images, |part, levels| {
            let share = labels[part].values().len() as f32 / pixels as f32;
            let of_level = |_, logits, labels: &Labels<H>| self.criterion.loss(engine, logits, labels);
            loss::of_levels(levels, &labels[part], size, share, of_level)
        })
    }

    /// As if the parts went through together, but for batch norm's statistics.
    fn of_split_batch(&self, loss: &Loss<H>, parts: Parts<H>) -> Result<StepGradients> {
        let engine = self.weights.engine();
        let (images, labels): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let count = images.len();
        let mut batch = SplitBatch::new(loss, labels, images[0].size());
        if batch.is_pooled() {
            for (part, images) in images.iter().enumerate() {
                let pass = self.weights.forward_training(images.clone(), self.dropout_seed(part), false)?;
                batch.measure(engine, part, pass.levels)?;
            }
        }
        let mut total = self.sum_over_parts(images, |part, levels| batch.loss_of(engine, part, levels))?;
        if batch.is_pooled() {
            total.loss = total.loss * (count as f32).recip();
        }
        Ok(total)
    }

    fn sum_over_parts(
        &self,
        images: Vec<Images>,
        mut loss_of: impl FnMut(usize, Vec<Level<H>>) -> Tensor<1>,
    ) -> Result<StepGradients> {
        let mut total: Option<StepGradients> = None;
        for (part, images) in images.into_iter().enumerate() {
            let pass = self.weights.forward_training(images, self.dropout_seed(part), true)?;
            let loss = loss_of(part, pass.levels);
            let gradient = pass.backward.gradient(&loss)?;
            let of_part = StepGradients { loss: loss.without_autodiff(), gradient, statistics: vec![pass.statistics] };
            total = Some(match total {
                Some(total) => total.add(of_part, self.weights.engine()),
                None => of_part,
            });
        }
        Ok(total.expect("a batch has a part"))
    }

    fn dropout_seed(&self, part: usize) -> u64 {
        random::stream(self.seed, "dropout", [self.updates() as u64, part as u64]).next_u64()
    }

    /// Applies what [`Self::forward_backward`] gave, if it passes the guard.
    pub fn optimizer_step(&mut self, gradients: Option<StepGradients>, settings: StepSettings) -> Result<Outcome> {
        let Some(gradients) = gradients else { return Ok(Outcome::NothingToLearn) };
        let Some([loss, norm]) = self.guard(&gradients)? else { return Ok(Outcome::NotFinite) };
        let engine = self.weights.engine().clone();
        let groups = self.groups();
        self.optimizer.step(&engine, &mut self.weights.trained, gradients.gradient, norm, settings, &groups);
        self.weights.commit_statistics(gradients.statistics, self.statistics_share);
        Ok(Outcome::Learnt { loss })
    }

    /// The loss and the gradient's length, if all is finite. This is the step's only wait for the device.
    pub fn guard(&self, gradients: &StepGradients) -> Result<Option<[f32; 2]>> {
        let engine = self.weights.engine();
        let all_statistics =
            gradients.statistics.iter().cloned().reduce(|sum, next| engine.add(sum, next)).expect("a batch has a part");
        let results = [gradients.loss.clone(), gradients.gradient.clone(), all_statistics];
        Ok(verdict(&download(engine.guard(results))?))
    }

    /// A step's numbers with what they are, in the order in which they were computed.
    pub fn explain(&self, gradients: StepGradients) -> Result<Vec<(String, Vec<f32>)>> {
        let layout = self.weights.layout();
        let mut numbers = Vec::new();
        for statistics in gradients.statistics {
            for (name, array) in layout.statistics.cut(&download(statistics)?, "the output of layer ") {
                // A mean that isn't finite makes its variance so too.
                let layer = [".variance", ".running_var"].into_iter().find_map(|ending| name.strip_suffix(ending));
                numbers.extend(layer.map(|layer| (layer.into(), array.values)));
            }
        }
        numbers.push(("the loss".into(), download(gradients.loss)?));
        let of_parameters = layout.trained.cut(&download(gradients.gradient)?, "the gradient of ");
        numbers.extend(of_parameters.into_iter().rev().map(|(name, array)| (name, array.values)));
        Ok(numbers)
    }
}
