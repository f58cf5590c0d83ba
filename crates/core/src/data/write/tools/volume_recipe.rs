//! The schedule and the augmentation that `init` gives volumes.

use super::recipe::Choice;
use crate::config::{Plan, Size, setting};

/// More data needs more steps, but fewer passes over it: this many for the root of the number of volumes.
const STEPS: f64 = 300.0;
const GPU_STEPS: f64 = 2000.0;
/// Validation takes whole volumes, so a shorter epoch would spend most of its time there.
const FEWEST_STEPS_AN_EPOCH: usize = 100;
/// Up to so many voxels, a 3D batch has four patches, and else two.
const SMALL_PATCH: usize = 1 << 17;

/// `stored` is the median volume, as one tall image.
pub fn derive(plan: &Plan, volumes: usize, stored: Size, is_gpu: bool) -> Vec<Choice> {
    let depth = plan.image_options().depth();
    let voxels = depth * plan.data.patch.map_or(1, Size::pixels);
    let batch_size = match depth {
        1 => 16,
        _ if voxels <= SMALL_PATCH => 4,
        _ => 2,
    };
    let patches =
        (FEWEST_STEPS_AN_EPOCH * batch_size).div_ceil(volumes).max(stored.pixels().div_ceil(voxels)).min(10_000);
    let steps = if is_gpu { GPU_STEPS } else { STEPS } * (volumes as f64).sqrt();
    let epochs = (steps as usize / (patches * volumes).div_ceil(batch_size)).max(10);

    let lines = [
        (format!("data.patches = {patches}"), "From each volume in an epoch."),
        (format!("train.batch_size = {batch_size}"), "Lower it if memory is short."),
        (format!("train.epochs = {epochs}"), "Chosen from the number of training volumes."),
        (setting("train.learning_rate", if plan.backbone().is_some() { 0.001 } else { 0.004 }), ""),
        (setting("train.average", 0.99), "The model is a moving average of the weights."),
        (
            setting("train.tune_masks", true),
            "Choose the threshold and the post-processing of masks on the validation split.",
        ),
    ];
    // CT's values have a meaning, so they are varied less.
    let look = if plan.image_options().window.is_some() { 0.1 } else { 0.25 };
    let amounts =
        [("rotate", 15.0), ("scale", 0.15), ("shift", 0.1), ("brightness", look), ("contrast", look), ("gamma", look)];
    let amounts = amounts.map(|(name, amount)| (setting(&format!("augment.{name}"), amount), ""));
    lines.into_iter().chain(amounts).map(|(line, why)| (line, why.into())).collect()
}
