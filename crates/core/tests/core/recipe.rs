//! Which encoder `init` chooses.

use crate::support::*;
use image::{GrayImage, Luma, Rgb, RgbImage};
use surefoot_core::config::{Backbone, Plan};
use surefoot_core::data::DatasetSpec;
use surefoot_core::data::tools::init::{Machine, propose_for};
use surefoot_core::diagnostic::Result;

/// A CPU on which a step of 128×128 pixels takes a second for the largest ConvNeXt, and a quarter for any other.
struct Cpu {
    has_convnexts: bool,
}

impl Machine for Cpu {
    fn has_weights(&self, backbone: Backbone) -> bool {
        self.has_convnexts || backbone.resnet().is_some()
    }

    fn step_seconds(&self, plan: &Plan, _: &DatasetSpec) -> Result<Option<f64>> {
        let is_tiny = plan.backbone().is_some_and(|backbone| backbone.name() == "convnext-tiny");
        let pixels = plan.data.size.or(plan.data.patch).unwrap().pixels() as f64;
        Ok(Some(pixels / (128.0 * 128.0) * if is_tiny { 1.0 } else { 0.25 }))
    }
}

fn bars(thickness: u32) -> Project {
    let project = Project::empty();
    for nth in 0..8 {
        let is_bar = |x: u32, y: u32| (20 + 13 * nth..20 + 13 * nth + thickness).contains(&y) && (20..200).contains(&x);
        let grain = |x: u32, y: u32| ((x * x + 7 * y * y + 31 * nth) % 40) as u8;
        let image =
            RgbImage::from_fn(224, 224, |x, y| Rgb([grain(x, y) + 150 * u8::from(is_bar(x, y)), 90, grain(y, x)]));
        project.save(&format!("images/{nth}.png"), image);
        project.save(&format!("masks/{nth}.png"), GrayImage::from_fn(224, 224, |x, y| Luma([is_bar(x, y).into()])));
    }
    project
}

#[test]
fn the_encoder_follows_the_objects_the_time_and_the_weights_at_hand() {
    let cases = [
        (60, "seed=1", true, ["encoder = \"convnext-tiny\"", "size = [224, 224]"]),
        (60, "train.minutes=12", true, ["encoder = \"convnext-tiny\"", "size = [160, 160]"]),
        (60, "train.minutes=2", true, ["encoder = \"convnext-atto\"", "size = [128, 128]"]),
        (60, "train.minutes=1", true, ["encoder = \"resnet18\"", "needs more time"]),
        (60, "seed=1", false, ["encoder = \"resnet18\"", "\"convnext-tiny\" would have been chosen"]),
        (3, "seed=1", true, ["encoder = \"resnet18\"", "too coarse"]),
    ];
    for (thickness, setting, has_convnexts, phrases) in cases {
        let project = bars(thickness);
        let data = project.path("");
        let cache = tempfile::tempdir().unwrap();
        let proposal = propose_for(&data, &data, &[setting.into()], &Cpu { has_convnexts }, cache.path(), &()).unwrap();
        assert!(phrases.iter().all(|phrase| proposal.config.contains(phrase)), "{phrases:?}\n{}", proposal.config);
    }
}
