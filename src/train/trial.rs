//! Timing the real training step, guards included, on generated pixels. It needs no data.

use super::{Outcome, StepSettings, Trainer};
use crate::config::{Head, HeadKind, LossPlan, Plan, Size};
use crate::data::{CheckedDataset, Normalisation, Values};
use crate::device::{ReadyDevice, Target, host};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::Loss;
use crate::model::{Architecture, Labels, ModelChoice};
use crate::nn::Images;
use crate::params::ParamStore;
use rand::Rng;
use serde::{Deserialize, Serialize};
use std::time::Instant;
use surefoot_core::random;

/// The first compiles, and the second still grows the allocator.
const WARM_UP: usize = 2;
const FEWEST_STEPS: usize = 3;
const MOST_STEPS: usize = 200;
const SETTINGS: StepSettings = StepSettings { rate: 1e-3, weight_decay: 1e-2, clip_norm: 12.0 };

/// All that decides a step's cost, but for the batch size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub architecture: Architecture<Head>,
    pub size: Size,
    pub dice: bool,
}

impl Workload {
    pub fn of(data: &CheckedDataset) -> Self {
        Self { architecture: Architecture::of(data), size: data.reading().size, dice: data.plan.loss.dice }
    }

    /// Without data: RGB, or one channel for volumes, and, where the plan is silent, 256×256 pixels and two classes.
    pub fn assumed(plan: &Plan) -> Self {
        let classes = plan.head.classes().or(plan.data.names.as_ref().map(Vec::len)).unwrap_or(2);
        let head = plan.head_for(classes).unwrap_or(Head::Binary);
        let patch = plan.volumes().map(|volumes| Size { height: volumes.patch[1], width: volumes.patch[2] });
        let size = patch.or(plan.data.patch).or(plan.data.size).unwrap_or(Size { height: 256, width: 256 });
        Self {
            architecture: Architecture::planned(plan, if patch.is_some() { 1 } else { 3 }, head),
            size,
            dice: plan.loss.dice,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// Each step after the warm-up, the fastest first.
    pub seconds: Vec<f64>,
    /// From `started` to the end of the first step.
    pub first_step_seconds: f64,
    /// The device's memory or, on the CPU, this process's.
    pub peak_bytes: Option<u64>,
}

/// Steps for about `seconds` after the warm-up. `alive` is called after each step.
pub fn time(
    workload: Workload,
    batch_size: usize,
    seconds: f64,
    device: &ReadyDevice,
    started: Instant,
    alive: &dyn Fn(),
) -> Result<Timing> {
    time_model(&ModelChoice::default(), workload, batch_size, seconds, device, started, alive)
}

/// As [`time`], for any model.
pub(crate) fn time_model(
    model: &ModelChoice,
    Workload { architecture, size, dice }: Workload,
    batch_size: usize,
    seconds: f64,
    device: &ReadyDevice,
    started: Instant,
    alive: &dyn Fn(),
) -> Result<Timing> {
    let engine = device.engine();
    let Architecture { head, channels, .. } = architecture;
    let loss = Loss::planned(head, &LossPlan { dice, ..LossPlan::default() }).expect("there are no class weights");
    let mut trainer = Trainer::new(ParamStore::initial(model.spec(architecture)?, 0, engine), loss);
    let mut pixels = vec![0; size.pixels() * channels];
    random::stream(0, "trial", [0, 0]).fill_bytes(&mut pixels);
    let labels = Vec::from_iter(
        pixels.iter().step_by(channels).map(|&value| (usize::from(value) * head.classes_a_plane() / 256) as u8),
    );
    let normalisation = Normalisation { mean: vec![127.5; channels], deviation: vec![74.0; channels] };
    let planes = batch_size * model.depth();
    let batch = || -> Result<_> {
        let images = Images::stored(Values::U8(pixels.repeat(planes)), size, &normalisation);
        let images = images.and_then(|images| images.in_volumes(model.depth())).expect("whole images");
        Ok(vec![(images, Labels::new(head, labels.repeat(planes * head.planes()), planes)?)])
    };

    // A step ends when its guard is read, so on a GPU too these are the times between finished steps.
    let mut ends = Vec::<f64>::new();
    let mut reserved = None;
    let mut is_enough_after = |outcome: Outcome| -> Result<bool> {
        if outcome.loss().is_none() {
            let error = Diagnostic::error(Code::WrongResults, "a timed step was not finite");
            return Err(error.help("run `surefoot doctor`").into());
        }
        if ends.len() < WARM_UP {
            reserved = reserved.max(engine.reserved_bytes());
        }
        ends.push(started.elapsed().as_secs_f64());
        alive();
        let more = ends.len().checked_sub(WARM_UP + FEWEST_STEPS);
        Ok(more.is_some_and(|more| more >= MOST_STEPS || ends[ends.len() - 1] - ends[WARM_UP - 1] >= seconds))
    };
    let mut is_done = false;
    #[cfg(feature = "gpu")]
    if let Some(mut recording) = super::recording::Recording::new(engine, &mut trainer, &batch()?, None) {
        recording.send(&batch()?, SETTINGS)?;
        while !is_done {
            recording.send(&batch()?, SETTINGS)?;
            is_done = is_enough_after(recording.outcome()?.expect("steps are pending"))?;
        }
    }
    let mut next = batch()?;
    while !is_done {
        let gradients = trainer.forward_backward(next)?;
        next = batch()?;
        engine.send(&next[0].0, next[0].1.values());
        is_done = is_enough_after(trainer.optimizer_step(gradients, SETTINGS)?)?;
    }
    let mut seconds = Vec::from_iter(ends[WARM_UP - 1..].array_windows().map(|[before, end]| end - before));
    seconds.sort_by(f64::total_cmp);
    let peak_bytes =
        if device.target() == Target::Cpu { host::peak_bytes() } else { reserved.max(engine.reserved_bytes()) };
    Ok(Timing { seconds, first_step_seconds: ends[0], peak_bytes })
}
