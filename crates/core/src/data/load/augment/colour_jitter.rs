//! Blur, colour, brightness, contrast, gamma and noise. Values stay within the range that they had.

use super::Dice;
use crate::config::{Augment, Size};
use crate::random::Random;
use rand::Rng;

pub struct ColourJitter {
    blur: f32,
    saturation: f32,
    /// Of each channel: the brightness, with a tint.
    gains: Vec<f32>,
    contrast: f32,
    gamma: f32,
    noise: f32,
}

impl ColourJitter {
    /// `None` if nothing changes.
    pub fn random(augment: &Augment, channels: usize, random: &mut Random) -> Option<Self> {
        let mut dice = Dice { random, chance: augment.chance };
        let [blur, noise] = [augment.blur, augment.noise].map(|most| dice.maybe(most, Dice::within).abs());
        let [brightness, contrast, gamma] =
            [augment.brightness, augment.contrast, augment.gamma].map(|most| dice.maybe(most, Dice::factor));
        let colour = dice.allow(if channels > 1 { augment.colour } else { 0.0 });
        let saturation = dice.factor(colour);
        let gains = (0..channels).map(|_| brightness * dice.factor(colour / 4.0)).collect();
        let changes = [blur, noise, colour] != [0.0; 3] || [brightness, contrast, gamma] != [1.0; 3];
        changes.then_some(Self { blur, saturation, gains, contrast, gamma, noise })
    }

    /// `values` are planes of `[height, width, channels]`, from `low` to `high`.
    pub fn apply(&self, values: &mut [f32], size: Size, [low, high]: [f32; 2], random: &mut Random) {
        let channels = self.gains.len();
        let span = (high - low).max(f32::MIN_POSITIVE);
        for value in values.iter_mut() {
            *value = (*value - low) / span;
        }
        if self.blur > 0.0 {
            for row in values.chunks_exact_mut(size.width * channels) {
                blur(row, channels, self.blur);
            }
            for plane in values.chunks_exact_mut(size.pixels() * channels) {
                blur(plane, size.width * channels, self.blur);
            }
        }
        // A known number of channels lets the common case be unrolled.
        match self.gains[..] {
            [red, green, blue] => self.recolour(values, &[red, green, blue]),
            _ => self.recolour(values, &self.gains),
        }
        if self.gamma != 1.0 {
            raise(values, self.gamma);
        }
        if self.noise > 0.0 {
            // The sum of four random bytes is close enough to normal, with this mean and deviation.
            let mut normal = || (random.next_u32().to_le_bytes().map(f32::from).iter().sum::<f32>() - 510.0) / 147.8;
            for value in values.iter_mut() {
                *value = (*value + self.noise * normal()).clamp(0.0, 1.0);
            }
        }
        for value in values.iter_mut() {
            *value = low + *value * span;
        }
    }

    #[inline(always)]
    fn recolour(&self, values: &mut [f32], gains: &[f32]) {
        let sums = values.chunks(64).map(|chunk| f64::from(chunk.iter().sum::<f32>()));
        let mean = (sums.sum::<f64>() / values.len() as f64) as f32;
        for pixel in values.chunks_exact_mut(gains.len()) {
            let grey = pixel.iter().sum::<f32>() / gains.len() as f32;
            for (value, gain) in pixel.iter_mut().zip(gains) {
                *value =
                    (gain * (mean + self.contrast * (grey + self.saturation * (*value - grey) - mean))).clamp(0.0, 1.0);
            }
        }
    }
}

/// Values from 0 to 1, along straight pieces of the curve. `powf` for each would take longer than the warp.
fn raise(values: &mut [f32], power: f32) {
    const PIECES: usize = 1024;
    let knots: [f32; PIECES + 2] = std::array::from_fn(|knot| (knot as f32 / PIECES as f32).powf(power));
    for value in values {
        let place = *value * PIECES as f32;
        let knot = (place as u32).min(PIECES as u32);
        let [from, to] = [knots[knot as usize], knots[knot as usize + 1]];
        *value = from + (place - knot as f32) * (to - from);
    }
}

/// Gaussian, across pieces of `step` values. The first and the last piece stand in for what is beyond them.
fn blur(values: &mut [f32], step: usize, deviation: f32) {
    let reach = (2.5 * deviation).ceil() as usize;
    let weights =
        Vec::from_iter((0..=2 * reach).map(|at| (-0.5 * ((at as f32 - reach as f32) / deviation).powi(2)).exp()));
    let total = weights.iter().sum::<f32>();
    let padded = [&values[..step].repeat(reach), &*values, &values[values.len() - step..].repeat(reach)].concat();
    values.fill(0.0);
    for (at, weight) in weights.iter().map(|weight| weight / total).enumerate() {
        for (value, source) in values.iter_mut().zip(&padded[at * step..]) {
            *value += weight * source;
        }
    }
}
