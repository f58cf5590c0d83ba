//! The learning rate: a linear warm-up, then half a cosine.

use crate::config::TrainPlan;

/// Where the rate ends, as a share of its peak.
const FLOOR: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    peak: f64,
    warmup: usize,
    steps: usize,
}

/// The peak rate after so many rollbacks. Each divides it by 10, but from no higher than any run could bear.
pub fn peak(plan: &TrainPlan, rollbacks: u32) -> f64 {
    if rollbacks == 0 { plan.learning_rate } else { plan.learning_rate.min(0.1) / 10_f64.powi(rollbacks as i32) }
}

impl Schedule {
    pub fn new(plan: &TrainPlan, steps: usize, rollbacks: u32) -> Self {
        Self { peak: peak(plan, rollbacks), warmup: (plan.warmup * steps as f64) as usize, steps }
    }

    /// Steps are counted from 0.
    pub fn at(self, step: usize) -> f64 {
        let Some(since) = step.checked_sub(self.warmup) else {
            return self.peak * (step + 1) as f64 / (self.warmup + 1) as f64;
        };
        let wave = (std::f64::consts::PI * since as f64 / (self.steps - self.warmup) as f64).cos();
        self.peak * (FLOOR + (1.0 - FLOOR) * (1.0 + wave) / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_to_its_peak_and_falls_to_its_floor() {
        let schedule = Schedule { peak: 2.0, warmup: 3, steps: 103 };
        for (step, rate) in [(0, 0.5), (2, 1.5), (3, 2.0), (53, 1.01), (103, 0.02)] {
            assert!((schedule.at(step) - rate).abs() < 1e-12, "step {step}");
        }
    }
}
