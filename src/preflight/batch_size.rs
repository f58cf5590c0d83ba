//! Speed and memory by batch size. Each size runs in a worker of its own, so one that doesn't fit ends nothing.

use super::TestedDevice;
use crate::config::Plan;
use crate::data::{CheckedDataset, Epoch, SampleCache, Split};
use crate::device::{Kernels, Target, host};
use crate::diagnostic::{Code, Result};
use crate::model::ModelChoice;
use crate::report::bench::{Row, Status};
use crate::supervisor::Supervisor;
use crate::supervisor::worker::Job;
use crate::train::memory::Footprint;
use crate::train::trial::{Timing, Workload};
use std::time::Instant;

const LARGEST: usize = 32_768;
/// In seconds. A CPU gains nothing from a batch that takes so long, and would need hours to run out of memory.
const LONGEST_CPU_STEP: f64 = 10.0;
/// Below this, batch norm's statistics are noisy.
const FEWEST_FOR_NORM: usize = 4;
/// Of the best throughput: near enough, and a smaller batch takes more steps.
const NEAR_BEST: f64 = 0.9;
/// Of the free memory: validation and other programs need the rest.
const ROOMY: f64 = 0.85;
/// An epoch should have at least so many steps.
const FEWEST_STEPS: usize = 10;

/// One workload on one device.
#[derive(Clone)]
pub struct Bench<'a> {
    pub supervisor: &'a Supervisor<'a>,
    pub device: &'a TestedDevice,
    pub kernels: Kernels,
    pub workload: Workload,
    pub model: ModelChoice,
    /// How long each size is timed, after its warm-up.
    pub seconds: f64,
    /// The samples of an epoch, if the data is at hand.
    pub samples: Option<usize>,
    /// How many the loader prepares in a second.
    pub loading: Option<f64>,
}

impl<'a> Bench<'a> {
    pub fn without_data(supervisor: &'a Supervisor, device: &'a TestedDevice, plan: &Plan) -> Result<Self> {
        let kernels = device.training_kernels(plan)?;
        let model = ModelChoice::of(plan);
        Ok(Self {
            supervisor,
            device,
            kernels,
            workload: Workload::assumed(plan),
            model,
            seconds: 1.0,
            samples: None,
            loading: None,
        })
    }

    /// Also times the loader, alone, for up to a second.
    pub fn on_data(supervisor: &'a Supervisor, device: &'a TestedDevice, data: &CheckedDataset) -> Result<Self> {
        let store = SampleCache::open(data, Split::Train, supervisor.progress)?;
        let epoch = Epoch::training(&store, &data.plan, 1).for_gpu(device.target != Target::Cpu);
        let started = Instant::now();
        let sizes = |batches: &mut dyn Iterator<Item = usize>| {
            let times = batches.scan(0, |all, size| {
                *all += size;
                Some((*all as f64, started.elapsed().as_secs_f64()))
            });
            times
                .enumerate()
                .take_while(|(nth, (_, seconds))| *nth == 0 || *seconds < 1.0)
                .last()
                .map(|(_, (all, seconds))| all / seconds)
        };
        let loading = epoch.run(|batches| sizes(&mut batches.map(|batch| batch.samples.len())));
        Ok(Self {
            workload: Workload::of(data),
            samples: Some(epoch.samples()),
            loading,
            ..Self::without_data(supervisor, device, &data.plan)?
        })
    }

    /// Whether the host has room. That can't be tried: the machine would swap, or kill some process.
    fn host_has_room(&self, batch: usize) -> bool {
        let Ok(spec) = self.model.spec(self.workload.architecture.clone()) else { return true };
        let needed =
            Footprint::of_model(&spec, self.workload.size, self.device.target, self.kernels).loading(batch).of(batch);
        let generated =
            3 * batch * self.model.depth() * self.workload.size.pixels() * (self.workload.architecture.channels + 1);
        let needed = if self.device.shares_memory { needed } else { generated as u64 };
        host::memory().is_none_or(|memory| needed <= memory.free_bytes)
    }

    fn time(&self, batch_size: usize, seconds: f64) -> Result<Option<Timing>> {
        if !self.host_has_room(batch_size) {
            return Ok(None);
        }
        let job = Job::Time {
            device_spec: self.device.device_spec(self.kernels),
            model: self.model.clone(),
            workload: self.workload.clone(),
            batch_size,
            seconds,
        };
        match self.supervisor.ask(job, &self.device.environment) {
            Err(failure) if failure.with_code(Code::Memory).is_some() => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn row(&self, batch_size: usize) -> Result<Row> {
        let precision = self.kernels.to_string();
        let size = self.workload.size;
        let row = Row { precision, height: size.height, width: size.width, batch_size, ..Row::default() };
        let Some(Timing { seconds, first_step_seconds, peak_bytes }) = self.time(batch_size, self.seconds)? else {
            return Ok(row);
        };
        let [low, median, high] = [1, 2, 3].map(|quarter| seconds[((seconds.len() - 1) * quarter + quarter / 2) / 4]);
        let rate = batch_size as f64 / median;
        Ok(Row {
            status: Status::Ok,
            step_seconds: Some(median),
            step_seconds_q1: Some(low),
            step_seconds_q3: Some(high),
            images_per_second: Some(rate),
            peak_bytes,
            epoch_seconds: self
                .samples
                .map(|samples| samples as f64 / self.loading.map_or(rate, |loading| rate.min(loading))),
            first_step_seconds: Some(first_step_seconds),
            loading_keeps_up: self.loading.map(|loading| loading >= rate),
            ..row
        })
    }

    /// Doubles until memory runs out, then finds the largest that fits. `each` hears of a row once it is known.
    pub fn sweep(&self, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut timed = |batch| self.row(batch).and_then(|row| each(row.clone()).map(|()| row.step_seconds));
        let mut fails = 1;
        while let Some(seconds) = timed(fails)? {
            if fails == LARGEST || (self.device.target == Target::Cpu && seconds > LONGEST_CPU_STEP) {
                return Ok(());
            }
            fails *= 2;
        }
        let (doubled, mut fits) = (fails / 2, fails / 2);
        // To within 2%: each try takes a worker's start.
        while fails - fits > (fits / 50).max(1) {
            let middle = fits.midpoint(fails);
            let has_room =
                if self.device.shares_memory { self.host_has_room(middle) } else { self.time(middle, 0.0)?.is_some() };
            *(if has_room { &mut fits } else { &mut fails }) = middle;
        }
        // What is free changes from moment to moment.
        while fits > doubled && timed(fits)?.is_none() {
            fits -= fits.div_ceil(20);
        }
        Ok(())
    }

    /// Only as many rows as it takes to recommend a size: it stops once doubling gains little.
    pub fn probe(&self) -> Result<Vec<Row>> {
        let mut rows = vec![self.row(FEWEST_FOR_NORM)?];
        loop {
            let last = &rows[rows.len() - 1];
            let gains = |before: &Row| before.images_per_second < last.images_per_second.map(|rate| NEAR_BEST * rate);
            let next = match (last.status, rows.iter().rev().nth(1)) {
                (Status::OutOfMemory, _) if rows[0].status == Status::OutOfMemory => last.batch_size / 2,
                (Status::Ok, before) if rows[0].status == Status::Ok && before.is_none_or(gains) => 2 * last.batch_size,
                _ => 0,
            };
            if !(1..=self.most_useful()).contains(&next) {
                return Ok(rows);
            }
            rows.push(self.row(next)?);
        }
    }

    fn most_useful(&self) -> usize {
        self.samples.map_or(LARGEST, |samples| (samples / FEWEST_STEPS).max(FEWEST_FOR_NORM))
    }

    /// A row, and why. `None` if nothing fitted.
    pub fn recommend<'r>(&self, rows: &'r [Row]) -> Option<(&'r Row, String)> {
        let free = self.device.room().0.unwrap_or(u64::MAX) as f64;
        let mut left = Vec::from_iter(rows.iter().filter(|row| row.status == Status::Ok));
        let mut reasons = Vec::new();
        left.sort_by_key(|row| row.batch_size);
        let rate = |row: &Row| row.images_per_second.unwrap_or(0.0);
        let best = left.iter().map(|row| rate(row)).fold(0.0, f64::max);
        // A rule that would leave nothing gives way.
        let mut keep = |wanted: &dyn Fn(&Row) -> bool, reason: &'static str| {
            if left.iter().any(|row| wanted(row)) && !left.iter().all(|row| wanted(row)) {
                left.retain(|row| wanted(row));
                reasons.push(reason);
            }
        };
        keep(&|row| row.peak_bytes.is_none_or(|peak| peak as f64 <= ROOMY * free), "leave some memory free");
        keep(&|row| row.batch_size <= self.most_useful(), "give an epoch at least 10 steps");
        keep(&|row| row.batch_size >= FEWEST_FOR_NORM, "give batch norm at least 4 images");
        let top = left.iter().map(|row| rate(row)).fold(0.0, f64::max);
        let chosen = left.into_iter().find(|row| rate(row) >= NEAR_BEST * top)?;
        let among = if reasons.is_empty() {
            String::new()
        } else {
            format!("of the sizes that {}, ", surefoot_core::words::list(reasons))
        };
        let share = 100.0 * rate(chosen) / best;
        Some((
            chosen,
            format!("{among}it is the smallest within 10% of the fastest, with {share:.0}% of the best throughput"),
        ))
    }
}
