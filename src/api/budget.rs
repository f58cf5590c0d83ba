//! `train.minutes` as a number of steps, worked out once and stored with the run.

use super::Session;
use crate::config::Plan;
use crate::data::{CheckedDataset, Epoch, SampleCache, Split};
use crate::device::Target;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::ModelSpec;
use crate::preflight::{Bench, TestedDevice};
use crate::run::RunFolder;
use crate::train::BATCH_NORM_BATCHES;
use std::time::Instant;

/// Scoring an image takes about this share of the time that training on it does.
pub(super) const SCORING_SHARE: f64 = 1.0 / 3.0;
/// Of a checkpoint and a model file, to a usual disk.
const SECONDS_A_PARAMETER: f64 = 5e-8;
/// Of starting the workers, and of the report's pictures.
const FIXED_SECONDS: f64 = 1.5;

impl Session {
    /// The lines that fix the schedule, if it is given in minutes or steps. A run that has `begun` keeps its own.
    pub(super) fn schedule(
        &self,
        data: &CheckedDataset,
        device: &TestedDevice,
        begun: Option<&RunFolder>,
        started: Instant,
    ) -> Result<Option<Vec<String>>> {
        let mut recipe = data.plan.recipe().clone();
        if recipe.minutes.is_none() && recipe.steps.is_none() {
            return Ok(None);
        }
        let steps_an_epoch = Epoch::training(&SampleCache::open(data, Split::Train, self)?, &data.plan, 1).steps();
        let stored = begun.map(|run| Plan::new(run.settings()?)).transpose()?;
        let stored = stored.filter(|plan| plan.recipe().steps.is_some()).map(|plan| plan.recipe().clone());
        if let Some(own) = stored.as_ref().filter(|own| recipe.steps.is_none() && own.minutes != recipe.minutes) {
            let error = Diagnostic::error(Code::CannotResume, "a run's minutes became steps when it began")
                .mark(data.plan.origin("train.minutes"), "changed since");
            return Err(error
                .fix(
                    "to change its length, give the steps",
                    own.steps.map(|steps| format!("train.steps = {}", 2 * steps)),
                )
                .into());
        }
        let stored = stored.and_then(|own| own.steps);
        let steps = match (recipe.steps.or(stored), recipe.minutes) {
            (None, Some(minutes)) => self.steps_within(60.0 * minutes, started, data, device, steps_an_epoch)?,
            (steps, _) => steps.unwrap_or(1),
        };
        recipe.steps = Some(steps);
        let epochs = format!("train.epochs = {}", steps.div_ceil(steps_an_epoch).min(1_000_000));
        Ok(Some([epochs].into_iter().chain(recipe.budget_settings()).collect()))
    }

    fn steps_within(
        &self,
        seconds: f64,
        started: Instant,
        data: &CheckedDataset,
        device: &TestedDevice,
        steps_an_epoch: usize,
    ) -> Result<usize> {
        let supervisor = self.supervisor();
        let bench = Bench { seconds: (seconds / 100.0).clamp(0.5, 5.0), ..Bench::on_data(&supervisor, device, data)? };
        let batch = data.plan.train.batch_size;
        let mut timed = batch.min(bench.samples.unwrap_or(batch));
        let sample = loop {
            match bench.row(timed)?.step_seconds {
                Some(step) => break step / timed as f64,
                // Training then says what one sample needs.
                None if timed == 1 => return Ok(1),
                None => timed /= 2,
            }
        };
        let loading = bench.loading.map_or(0.0, f64::recip);
        // The loader works beside a GPU, and takes its share of a CPU's cores.
        let loaded = match device.target {
            Target::Cpu => {
                sample + loading * rayon::current_num_threads().div_ceil(4) as f64 / rayon::current_num_threads() as f64
            }
            _ => sample.max(loading),
        };

        let framing = data.framing();
        let scoring = |split| {
            let tiles = data.split(split).map(|sample| match sample.facts.place.volume().zip(data.plan.volumes()) {
                Some((grid, volumes)) => grid.for_model(volumes).voxels().div_ceil(volumes.patch.iter().product()),
                None => {
                    let size = framing.size_for(sample.facts.image.size);
                    size.height.div_ceil(framing.size.height) * size.width.div_ceil(framing.size.width)
                }
            });
            SCORING_SHARE * sample * tiles.sum::<usize>() as f64
        };
        let averaged = data.plan.train.average.map_or(0, |_| BATCH_NORM_BATCHES.min(steps_an_epoch) * batch);
        let saving = SECONDS_A_PARAMETER * ModelSpec::of(data)?.parameters() as f64;
        let after_epoch = scoring(Split::Val) + SCORING_SHARE * sample * averaged as f64 + saving;
        let step = loaded * bench.samples.unwrap_or(batch) as f64 / steps_an_epoch as f64;
        // The report's tiles overlap, and tuning takes two passes.
        let passes = if framing.tiled { 3.0 } else { 1.0 } + if data.plan.train.tune_masks { 2.0 } else { 0.0 };
        let at_end = after_epoch / 2.0 + passes * scoring(Split::Val) + scoring(Split::Train) + FIXED_SECONDS;
        let left = seconds - started.elapsed().as_secs_f64() - at_end;
        Ok(((left / (step + after_epoch / steps_an_epoch as f64)) as usize).clamp(1, 1_000_000_000))
    }
}
