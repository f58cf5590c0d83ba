//! Random changes to a training sample: where its pixels are, and how they look.

mod colour_jitter;
mod volume_warp;
mod warp;

pub use colour_jitter::ColourJitter;
pub use volume_warp::VolumeWarp;
pub use warp::Warp;

use crate::random::Random;
use rand::RngExt;

struct Dice<'a> {
    random: &'a mut Random,
    chance: f64,
}

impl Dice<'_> {
    /// `most`, or 0 if this sample is spared.
    fn allow(&mut self, most: f64) -> f32 {
        if self.random.random_bool(self.chance) { most as f32 } else { 0.0 }
    }

    fn within(&mut self, most: f32) -> f32 {
        most * self.random.random_range(-1.0..1.0)
    }

    /// As likely to be halved as doubled.
    fn factor(&mut self, most: f32) -> f32 {
        self.within(most.ln_1p()).exp()
    }

    fn maybe(&mut self, most: f64, draw: fn(&mut Self, f32) -> f32) -> f32 {
        let most = self.allow(most);
        draw(self, most)
    }
}
