//! One training step. Nothing is changed until the guard has seen that the whole step is finite.

use crate::config::HeadKind;
use crate::diagnostic::Result;
use crate::loss::Loss;
use crate::model::{Architecture, Array, Arrays, Labels, Norm, Weights};
use crate::ops::{Engine, Images, Statistics, Update, download};
use burn::tensor::Tensor;
use std::collections::BTreeMap;

/// PyTorch's defaults.
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;
/// What stands before a weight's name in the names of its moments.
const MOMENTS: [&str; 2] = ["adamw.mean.", "adamw.square."];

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

/// Weights, with AdamW's memory of them.
pub struct Learner<H> {
    engine: Engine,
    loss: Loss<H>,
    weights: Weights<H>,
    moments: BTreeMap<String, [Tensor<1>; 2]>,
    updates: usize,
}

/// What a batch would change.
pub struct Lesson {
    loss: Tensor<1>,
    gradients: Vec<(String, Tensor<1>)>,
    /// In the order of the forward pass.
    statistics: Vec<(String, Statistics)>,
}

impl<H: HeadKind> Learner<H> {
    pub fn new(engine: &Engine, weights: Weights<H>, loss: Loss<H>) -> Self {
        let zeros = |(name, len)| (name, [(); 2].map(|()| engine.upload(vec![0.0; len], [len])));
        Self {
            engine: engine.clone(),
            loss,
            moments: weights.architecture().trained().map(zeros).collect(),
            weights,
            updates: 0,
        }
    }

    /// From [`Self::download`] and [`Self::updates`]. `None` if the arrays are another network's.
    pub fn restore(
        engine: &Engine,
        architecture: Architecture<H>,
        loss: Loss<H>,
        mut arrays: Arrays,
        updates: usize,
    ) -> Option<Self> {
        let mut moments = BTreeMap::new();
        for (name, len) in architecture.trained() {
            let [mean, square] = MOMENTS
                .map(|prefix| arrays.remove(&format!("{prefix}{name}")).filter(|array| array.values.len() == len));
            moments.insert(name, [mean?, square?].map(|array| engine.upload(array.values, [len])));
        }
        Some(Self {
            engine: engine.clone(),
            loss,
            weights: Weights::upload(architecture, arrays, engine)?,
            moments,
            updates,
        })
    }

    /// The weights and the moments.
    pub fn download(&self) -> Result<Arrays> {
        let mut arrays = self.weights.download()?;
        for (name, moments) in &self.moments {
            for (prefix, moment) in MOMENTS.iter().zip(moments) {
                arrays.insert(
                    format!("{prefix}{name}"),
                    Array { shape: moment.dims().into(), values: download(moment.clone())? },
                );
            }
        }
        Ok(arrays)
    }

    pub fn weights(&self) -> &Weights<H> {
        &self.weights
    }

    pub fn updates(&self) -> usize {
        self.updates
    }

    pub fn step(&mut self, images: Images, labels: &Labels<H>, settings: StepSettings) -> Result<Outcome> {
        self.step_in_parts(vec![(images, labels.clone())], settings)
    }

    /// One step from a batch whose parts go through the device in turn.
    pub fn step_in_parts(&mut self, parts: Vec<(Images, Labels<H>)>, settings: StepSettings) -> Result<Outcome> {
        let Some(lesson) = self.study(parts) else { return Ok(Outcome::NothingToLearn) };
        let Some([loss, norm]) = self.guard(&lesson)? else { return Ok(Outcome::NotFinite) };
        self.apply(lesson, norm, settings);
        Ok(Outcome::Learnt { loss })
    }

    /// The mean of the parts' lessons, weighted by their samples. `None` if every pixel is ignored.
    pub fn study(&self, mut parts: Vec<(Images, Labels<H>)>) -> Option<Lesson> {
        parts.retain(|(_, labels)| !labels.all_ignored());
        let pixels: usize = parts.iter().map(|(_, labels)| labels.values().len()).sum();
        let of_part = |(images, labels): (Images, Labels<H>)| {
            let ((model, tracked), mut statistics) = (self.weights.for_training(), Vec::new());
            let logits = model.forward(&self.engine, labels.head(), images, Norm::Batch(&mut statistics));
            let loss = self.loss.of(&self.engine, logits, &labels) * (labels.values().len() as f32 / pixels as f32);
            let mut all = loss.backward();
            let gradients =
                tracked.into_iter().filter_map(|(name, value)| Some((name, value.grad_remove(&mut all)?))).collect();
            Lesson { loss: loss.without_autodiff(), gradients, statistics }
        };
        parts.into_iter().map(of_part).reduce(Lesson::add)
    }

    /// The loss and the gradient's length, if all is finite. This is the step's only wait for the device.
    pub fn guard(&self, lesson: &Lesson) -> Result<Option<[f32; 2]>> {
        let squares = lesson.gradients.iter().map(|(_, gradient)| self.engine.sum_of_squares(gradient.clone()));
        // A mean that isn't finite makes its variance so too.
        let variances =
            Tensor::cat(lesson.statistics.iter().map(|(_, statistics)| statistics.variance.clone()).collect(), 0);
        let read = download(Tensor::cat(
            vec![lesson.loss.clone(), Tensor::cat(squares.collect(), 0).sum(), variances.sum()],
            0,
        ))?;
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
        for (name, gradient) in lesson.gradients {
            let Some([mean, square]) = self.moments.remove(&name) else { continue };
            self.weights.update(&name, |weights| {
                let [weights, mean, square] = self.engine.adamw(update, gradient, [weights, mean, square]);
                self.moments.insert(name.clone(), [mean, square]);
                weights
            });
        }
        lesson.statistics.into_iter().for_each(|(layer, statistics)| self.weights.absorb(&layer, statistics));
    }
}

impl Lesson {
    fn add(mut self, other: Self) -> Self {
        self.statistics.extend(other.statistics);
        let gradients =
            self.gradients.into_iter().zip(other.gradients).map(|((name, own), (_, other))| (name, own + other));
        Self { loss: self.loss + other.loss, gradients: gradients.collect(), statistics: self.statistics }
    }

    /// Its numbers with what they are, in the order in which they were computed.
    pub fn download(self) -> Result<Vec<(String, Vec<f32>)>> {
        let forward = self
            .statistics
            .into_iter()
            .map(|(layer, statistics)| (format!("the output of layer {layer}"), statistics.variance));
        let backward =
            self.gradients.into_iter().rev().map(|(name, gradient)| (format!("the gradient of {name}"), gradient));
        forward
            .chain([("the loss".into(), self.loss)])
            .chain(backward)
            .map(|(what, values)| Ok((what, download(values)?)))
            .collect()
    }
}
