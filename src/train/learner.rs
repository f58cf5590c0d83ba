//! One training step. Nothing is changed until the guard has seen that the whole step is finite.

use crate::config::{HeadKind, NormKind};
use crate::diagnostic::Result;
use crate::loss::Loss;
use crate::model::{Architecture, Arrays, Labels, Norm, Weights};
use crate::ops::{Engine, Images, Update, download};
use burn::tensor::Tensor;

/// PyTorch's defaults.
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;
/// How far a batch moves the running statistics.
const MOMENTUM: f32 = 0.1;
/// What stands before a weight's name in the names of its moments.
const MOMENTS: [&str; 2] = ["adamw.mean.", "adamw.square."];
const AVERAGE: &str = "average.";

#[derive(Clone, Copy, Debug)]
pub struct StepSettings {
    pub rate: f64,
    pub weight_decay: f64,
    /// A gradient that is longer than this, over all weights, is scaled down to it.
    pub clip_norm: f64,
}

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

/// A batch in the parts that go through the device in turn.
pub type Parts<H> = Vec<(Images, Labels<H>)>;

/// Weights, with AdamW's memory of them.
pub struct Learner<H> {
    loss: Loss<H>,
    weights: Weights<H>,
    moments: [Tensor<1>; 2],
    /// The trained values' moving average, once [`Self::update_average`] has been called.
    average: Option<Tensor<1>>,
    updates: usize,
}

/// What a batch would change.
pub struct Lesson {
    loss: Tensor<1>,
    gradient: Tensor<1>,
    /// Of each part.
    statistics: Vec<Tensor<1>>,
}

impl<H: HeadKind> Learner<H> {
    pub fn new(weights: Weights<H>, loss: Loss<H>) -> Self {
        Self { loss, moments: [(); 2].map(|()| weights.trained.zeros_like()), weights, average: None, updates: 0 }
    }

    /// From [`Self::download`] and [`Self::updates`]. `None` if the arrays are another network's.
    pub fn restore(
        engine: &Engine,
        architecture: Architecture<H>,
        loss: Loss<H>,
        arrays: Arrays,
        updates: usize,
    ) -> Option<Self> {
        let (mut moments, own): (Arrays, _) = arrays
            .into_iter()
            .partition(|(name, _)| MOMENTS.iter().chain([&AVERAGE]).any(|prefix| name.starts_with(prefix)));
        let weights = Weights::upload(architecture, own, engine)?;
        let shelf = &weights.inventory().trained;
        let [mean, square, average] = [MOMENTS[0], MOMENTS[1], AVERAGE]
            .map(|prefix| Some(engine.upload(shelf.flatten(&mut moments, prefix)?, [shelf.length()])));
        Some(Self { loss, moments: [mean?, square?], average, weights, updates })
    }

    /// The weights, the moments and the average.
    pub fn download(&self) -> Result<Arrays> {
        let mut arrays = self.weights.download()?;
        for (prefix, moment) in MOMENTS.iter().zip(&self.moments).chain([&AVERAGE].into_iter().zip(&self.average)) {
            arrays.extend(self.weights.inventory().trained.cut(&download(moment.clone())?, prefix));
        }
        Ok(arrays)
    }

    pub fn weights(&self) -> &Weights<H> {
        &self.weights
    }

    /// After a step. The decay starts lower, so that the first weights are soon forgotten.
    pub fn update_average(&mut self, decay: f64) {
        let (share, latest) = ((1.0 - decay).max(9.0 / (10 + self.updates) as f64), self.weights.trained.clone());
        let average = self.average.take().unwrap_or_else(|| latest.clone());
        self.average = Some(self.weights.engine().blend(average, latest, share as f32));
    }

    /// The moving average if there is one, with norm statistics from `batches`; otherwise the latest weights.
    pub fn model(&self, batches: impl Iterator<Item = Images>) -> Weights<H> {
        let mut weights = self.weights.with_trained(self.average.as_ref().unwrap_or(&self.weights.trained).clone());
        weights.calibrate(batches.take_while(|_| self.average.is_some() && !self.has_group_norm()));
        weights
    }

    fn has_group_norm(&self) -> bool {
        self.weights.architecture().norm == NormKind::Group
    }

    pub fn updates(&self) -> usize {
        self.updates
    }

    pub fn step(&mut self, images: Images, labels: &Labels<H>, settings: StepSettings) -> Result<Outcome> {
        self.learn(self.study(vec![(images, labels.clone())]), settings)
    }

    /// The mean of the parts' lessons, weighted by their samples. `None` if every pixel is ignored.
    /// A GPU is still at work on it when this returns.
    pub fn study(&self, mut parts: Parts<H>) -> Option<Lesson> {
        if self.has_group_norm() && parts.iter().any(|(images, _)| images.batch() > 1) {
            parts = parts
                .into_iter()
                .flat_map(|(images, labels)| Vec::from_iter(images.each().into_iter().zip(labels.each())))
                .collect();
        }
        parts.retain(|(_, labels)| !labels.all_ignored());
        let (engine, pixels) = (self.weights.engine(), parts.iter().map(|part| part.1.values().len()).sum::<usize>());
        let of_part = |(images, labels): (Images, Labels<H>)| {
            let ((model, pass), mut statistics) = (self.weights.for_training(), Vec::new());
            let (size, share) = (images.size(), labels.values().len() as f32 / pixels as f32);
            let levels = model.forward_deeply(engine, labels.head(), images, Norm::Batch(&mut statistics));
            let loss = self.loss.of_levels(engine, levels, &labels, size, share);
            let [gradient, statistics] = pass.finish(&loss, statistics);
            Lesson { loss: loss.without_autodiff(), gradient, statistics: vec![statistics] }
        };
        parts.into_iter().map(of_part).reduce(|all, next| Lesson {
            loss: all.loss + next.loss,
            gradient: all.gradient + next.gradient,
            statistics: [all.statistics, next.statistics].concat(),
        })
    }

    /// Applies what [`Self::study`] gave, if it passes the guard.
    pub fn learn(&mut self, lesson: Option<Lesson>, settings: StepSettings) -> Result<Outcome> {
        let Some(lesson) = lesson else { return Ok(Outcome::NothingToLearn) };
        let Some([loss, norm]) = self.guard(&lesson)? else { return Ok(Outcome::NotFinite) };
        self.apply(lesson, norm, settings);
        Ok(Outcome::Learnt { loss })
    }

    /// The loss and the gradient's length, if all is finite. This is the step's only wait for the device.
    pub fn guard(&self, lesson: &Lesson) -> Result<Option<[f32; 2]>> {
        let [gradient, statistics] = [lesson.gradient.clone(), Tensor::cat(lesson.statistics.clone(), 0)]
            .map(|values| self.weights.engine().sum_of_squares(values));
        let read = download(Tensor::cat(vec![lesson.loss.clone(), gradient, statistics], 0))?;
        Ok(read.iter().all(|value| value.is_finite()).then(|| [read[0], read[1].sqrt()]))
    }

    fn apply(&mut self, lesson: Lesson, norm: f32, StepSettings { rate, weight_decay, clip_norm }: StepSettings) {
        self.updates += 1;
        let [first, second] = BETAS.map(|beta| 1.0 - beta.powf(self.updates as f64));
        let update = Update {
            clip: (clip_norm as f32 / norm).min(1.0),
            beta1: BETAS[0] as f32,
            beta2: BETAS[1] as f32,
            decay: (1.0 - rate * weight_decay) as f32,
            step: (rate * second.sqrt() / first) as f32,
            epsilon: (EPSILON * second.sqrt()) as f32,
        };
        // Handed over whole, so that the CPU can change them in place.
        let [mean, square] = &mut self.moments;
        let state =
            [&mut self.weights.trained, mean, square].map(|values| std::mem::replace(values, lesson.loss.clone()));
        let [trained, mean, square] = self.weights.engine().adamw(update, lesson.gradient, state);
        (self.weights.trained, self.moments) = (trained, [mean, square]);
        for of_batch in lesson.statistics {
            self.weights.statistics = self.weights.engine().blend(self.weights.statistics.clone(), of_batch, MOMENTUM);
        }
    }

    /// A lesson's numbers with what they are, in the order in which they were computed.
    pub fn explain(&self, lesson: Lesson) -> Result<Vec<(String, Vec<f32>)>> {
        let (inventory, mut numbers) = (self.weights.inventory(), Vec::new());
        for statistics in lesson.statistics {
            let arrays = inventory.statistics.cut(&download(statistics)?, "the output of layer ").into_iter();
            // A mean that isn't finite makes its variance so too.
            numbers.extend(
                arrays.filter_map(|(name, array)| Some((name.strip_suffix(".variance")?.into(), array.values))),
            );
        }
        numbers.push(("the loss".into(), download(lesson.loss)?));
        let gradients = inventory.trained.cut(&download(lesson.gradient)?, "the gradient of ");
        numbers.extend(gradients.into_iter().rev().map(|(name, array)| (name, array.values)));
        Ok(numbers)
    }
}
