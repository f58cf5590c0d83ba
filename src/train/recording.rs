//! A training step as a CUDA graph, which one call replays.
//!
//! The guard decides on the card, and the host hears of each step only after it has sent the next. A step that isn't finite
//! changes nothing, and nor does any that was sent after it. Results equal those of plain steps, bit for bit.

use super::optimizer::{AdamW, Group};
use super::trainer::{ema_share, verdict};
use super::{Outcome, Parts, StepSettings, Trainer};
use crate::backend::device_fault;
use crate::backend::gpu::{FusedGpu, buffer, device_update};
use crate::config::HeadKind;
use crate::diagnostic::Result;
use crate::loss;
use crate::model::Labels;
use crate::nn::{Engine, Images};
use crate::params::MOMENTUM;
use std::collections::{BTreeMap, VecDeque};
use surefoot_gpu::{Buffer, Coefficients, Gate, Graph, Reading, Update};

pub(crate) struct Recording<'a, H> {
    card: &'a FusedGpu,
    trainer: &'a mut Trainer<H>,
    ema_decay: Option<f64>,
    graph: Graph,
    images: Images,
    /// By the step of each level that is scored.
    labels: BTreeMap<usize, Labels<H>>,
    /// The guard and the averages read the first.
    groups: Vec<(Group, Coefficients)>,
    _gate: Gate,
    guard: Buffer,
    /// Of the steps that were sent and not yet heard of.
    pending: VecDeque<Reading<'a>>,
}

impl<H: HeadKind> Trainer<H> {
    /// A registered model or loss may do anything on the host, and group norm takes a batch in parts.
    pub(crate) fn is_recordable(&self) -> bool {
        self.weights.engine().card().is_some_and(|card| card.gpu.can_record())
            && self.weights.spec().registered_name().is_none()
            && self.criterion.as_builtin().is_some()
            && !self.weights.takes_single_images()
    }
}

impl<'a, H: HeadKind> Recording<'a, H> {
    /// For batches like `example`, which it doesn't learn from. `engine` is the trainer's, and any average must have begun.
    /// `None` if this step can't be recorded.
    pub fn new(
        engine: &'a Engine,
        trainer: &'a mut Trainer<H>,
        example: &Parts<H>,
        ema_decay: Option<f64>,
    ) -> Option<Self> {
        let card = engine.card().filter(|_| trainer.is_recordable())?;
        let gpu = &card.gpu;
        let criterion = trainer.criterion.as_builtin()?;
        let [(images, finest)] = &example[..] else { return None };
        let images = images.unsent();
        card.send_images(&images);

        // Copies, since they are changed in place, and lost if the recording fails.
        let mut weights = trainer.weights.clone();
        weights.trained = card.copy(&weights.trained);
        weights.statistics = card.copy(&weights.statistics);
        let moments = trainer.optimizer.moments.each_ref().map(|moment| card.copy(moment));
        let ema = ema_decay.and(trainer.ema.as_ref()).map(|ema| card.copy(ema));
        let state = [&weights.trained, &moments[0], &moments[1]].map(buffer);

        let groups =
            Vec::from_iter(trainer.groups().into_iter().map(|group| (group, gpu.coefficients(Update::default()))));
        let coefficients = &groups[0].1;
        let gate = gpu.open_gate(1.0);
        gpu.set_gate(&gate, false);
        let mut labels = BTreeMap::new();
        let step = || -> Result<Buffer> {
            let pass = weights.forward_training(images.clone(), 0, true)?;
            let loss = loss::of_levels(pass.levels, finest, images.size(), 1.0, |step, logits, of_level| {
                let recorded = labels.entry(step).or_insert_with(|| of_level.unsent());
                card.send_counts(recorded.values(), criterion.objective(recorded.counts()));
                criterion.of(engine, logits, recorded)
            });
            let gradient = buffer(&pass.backward.gradient(&loss)?);
            let statistics = buffer(&pass.statistics);
            let guard = gpu.guard([&buffer(&loss), &gradient, &statistics], coefficients, &gate);
            for (group, own) in &groups {
                gpu.adamw(group.range.clone(), &gradient, &state, own, &gate);
            }
            gpu.blend(&buffer(&weights.statistics), &statistics, 0, coefficients, &gate);
            if let Some(ema) = &ema {
                gpu.blend(&buffer(ema), &state[0], 1, coefficients, &gate);
            }
            Ok(guard)
        };
        let (graph, guard) = gpu.record(step)?;
        let guard = guard.ok()?;
        gpu.set_gate(&gate, true);

        trainer.weights = weights;
        trainer.optimizer.moments = moments;
        trainer.ema = ema.or(trainer.ema.take());
        Some(Self {
            card,
            trainer,
            ema_decay,
            graph,
            images,
            labels,
            groups,
            _gate: gate,
            guard,
            pending: VecDeque::new(),
        })
    }

    pub fn fits(&self, parts: &Parts<H>) -> bool {
        matches!(&parts[..], [(images, labels)] if images.shape() == self.images.shape() && !labels.all_ignored())
    }

    /// Steps that were sent and not yet heard of.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Starts a step on a batch that [fits](Self::fits), without waiting for those before it.
    pub fn send(&mut self, parts: &Parts<H>, settings: StepSettings) -> Result<()> {
        let (images, labels) = &parts[0];
        let gpu = &self.card.gpu;
        let criterion = self.trainer.criterion.as_builtin().expect("no other is recorded");
        self.card.replace_images(&self.images, images);
        for (&step, recorded) in &self.labels {
            let next = labels.coarser(images.size(), step);
            self.card.replace_masks(recorded.values(), next.values(), criterion.objective(next.counts()));
        }
        let nth = self.trainer.updates() + self.pending.len() + 1;
        let of_average = self.ema_decay.map_or(0.0, |decay| ema_share(decay, nth));
        let shares = [self.trainer.statistics_share * MOMENTUM, of_average];
        for (group, coefficients) in &self.groups {
            let update = Update {
                clip_norm: settings.clip_norm as f32,
                shares,
                ..device_update(AdamW::update(nth, settings, group))
            };
            gpu.set_coefficients(coefficients, update);
        }
        self.graph.replay().map_err(device_fault)?;
        self.pending.push_back(gpu.start_reading(&self.guard));
        Ok(())
    }

    /// Waits for the earliest pending step. After one that isn't finite, this recording does nothing more.
    pub fn outcome(&mut self) -> Result<Option<Outcome>> {
        let Some(reading) = self.pending.pop_front() else { return Ok(None) };
        let Some([loss, _]) = verdict(&reading.wait().map_err(device_fault)?) else {
            return Ok(Some(Outcome::NotFinite));
        };
        self.trainer.optimizer.updates += 1;
        Ok(Some(Outcome::Learnt { loss }))
    }
}

impl<H> Drop for Recording<'_, H> {
    fn drop(&mut self) {
        // The card may still be writing to a read's host memory.
        for reading in self.pending.drain(..) {
            drop(reading.wait());
        }
    }
}
