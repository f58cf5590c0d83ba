//! The settings that `init` derives from the data check.

use crate::config::{Size, setting};
use crate::data::audit::check::median_size;
use crate::data::{DatasetSpec, Inspection, Split};

/// The thinnest class is kept about this many pixels thick, if the images have that many.
const THICKNESS: f64 = 6.0;
/// Where the objects allow it, images are shrunk to this many pixels, all of which the default UNet sees at once.
const ENOUGH_PIXELS: f64 = 192.0 * 256.0;
/// Past this, patches take the place of whole images.
const MOST_PIXELS: f64 = 512.0 * 512.0;
const PATCH: usize = 256;
const MOST_PATCHES: usize = 16;

/// Mild enough for any kind of picture.
const ALWAYS: [(&str, f64); 9] = [
    ("augment.rotate", 15.0),
    ("augment.scale", 0.3),
    ("augment.shift", 0.1),
    ("augment.brightness", 0.25),
    ("augment.contrast", 0.25),
    ("augment.gamma", 0.25),
    ("augment.colour", 0.2),
    ("train.learning_rate", 0.002),
    ("train.average", 0.99),
];

/// Lines for a config.
pub fn derive(inspection: &Inspection, reading: &DatasetSpec) -> Vec<String> {
    let mut lines = Vec::from_iter(ALWAYS.map(|(key, value)| setting(key, value)));
    let stored = median_size(&inspection.samples);
    let patches = match whole_size(stored, reading.finest).filter(|&size| inspection.plan.too_small(size).is_none()) {
        None if stored.pixels() as f64 > MOST_PIXELS => {
            let patches = stored.pixels().div_ceil(PATCH * PATCH).min(MOST_PATCHES);
            lines.extend([format!("data.patch = {PATCH}"), format!("data.patches = {patches}")]);
            patches
        }
        size => {
            lines.push(size.unwrap_or(reading.size).setting("data.size"));
            1
        }
    };

    let samples = patches * inspection.split(Split::Train).count().max(1);
    let batch_size = if samples < 64 { 4 } else { 8 };
    // More data needs more steps, but fewer passes over it.
    let steps = 200.0 * (samples as f64).sqrt();
    let epochs = (steps / samples.div_ceil(batch_size) as f64).clamp(10.0, 300.0) as usize / 5 * 5;
    lines.extend([format!("train.batch_size = {batch_size}"), format!("train.epochs = {epochs}")]);
    lines.push(setting("train.tune_masks", true));

    let total = reading.pixels.iter().sum::<u64>();
    let has_rare_class = reading.pixels.iter().any(|&pixels| pixels > 0 && 50 * pixels < total);
    lines.extend(has_rare_class.then(|| setting("loss.class_weights", "auto")));
    lines
}

/// `None` if the objects are too thin for the image to be shrunk enough.
fn whole_size(stored: Size, finest: Option<f64>) -> Option<Size> {
    let pixels = stored.pixels() as f64;
    let scale = (ENOUGH_PIXELS / pixels).sqrt().max(finest.map_or(0.0, |finest| THICKNESS / finest)).min(1.0);
    let side =
        |side: usize| if scale < 0.9 { (side as f64 * scale / 16.0).round().max(1.0) as usize * 16 } else { side };
    (pixels * scale * scale <= MOST_PIXELS).then(|| Size { height: side(stored.height), width: side(stored.width) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_follows_the_thinnest_objects() {
        let of = |height, width, finest| {
            whole_size(Size { height, width }, Some(finest)).map(|size| [size.height, size.width])
        };
        assert_eq!(of(3000, 4000, 400.0), Some([192, 256]));
        assert_eq!(of(960, 1280, 16.0), Some([368, 480]));
        assert_eq!(of(584, 565, 3.0), None);
        assert_eq!(of(100, 90, 30.0), Some([100, 90]));
    }
}
