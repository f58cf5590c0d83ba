//! Bilinear upsampling by a whole factor, as PyTorch's without `align_corners`.

use super::add_scaled;
use crate::Buffer;
use rayon::prelude::*;

#[derive(Clone, Copy)]
pub struct Upsample {
    /// The input's.
    pub shape: [usize; 4],
    pub factor: usize,
    /// The height and the width of the result, which may be cut short.
    pub size: [usize; 2],
}

/// Two neighbouring input positions, each with its weight.
type Taps = [(usize, f32); 2];

impl Upsample {
    /// For each output position along an axis.
    fn taps(self, axis: usize) -> Vec<Taps> {
        let last = self.shape[1 + axis] - 1;
        let taps = |at: usize| {
            let place = ((at as f32 + 0.5) / self.factor as f32 - 0.5).clamp(0.0, last as f32);
            [(place as usize, 1.0 - place.fract()), (last.min(place as usize + 1), place.fract())]
        };
        (0..self.size[axis]).map(taps).collect()
    }

    pub fn forward(self, input: &[f32]) -> Buffer {
        let [batch, height, width, channels] = self.shape;
        let [down, across] = [0, 1].map(|axis| self.taps(axis));
        let mut output = Buffer::dirty(batch * down.len() * across.len() * channels);
        output.par_chunks_mut(across.len() * channels).enumerate().for_each(|(row, output)| {
            let mut blended = vec![0.0; width * channels];
            for (y, weight) in down[row % down.len()] {
                add_scaled(&mut blended, &input[(row / down.len() * height + y) * width * channels..], weight);
            }
            for (pixel, &[(left, of_left), (right, of_right)]) in output.chunks_exact_mut(channels).zip(&across) {
                let neighbours = blended[left * channels..].iter().zip(&blended[right * channels..]);
                pixel.iter_mut().zip(neighbours).for_each(|(value, (a, b))| *value = of_left * a + of_right * b);
            }
        });
        output
    }

    pub fn backward(self, gradient: &[f32]) -> Buffer {
        let [batch, height, width, channels] = self.shape;
        let [down, across] = [0, 1].map(|axis| self.taps(axis));
        let row_len = across.len() * channels;
        let mut of_input = Buffer::dirty(batch * height * width * channels);
        of_input.par_chunks_mut(width * channels).enumerate().for_each(|(row, of_input)| {
            let own = row % height;
            let mut blended = vec![0.0; row_len];
            let nearby = down.iter().enumerate().skip(own.saturating_sub(1) * self.factor).take(3 * self.factor);
            for (y, taps) in nearby {
                for &(_, weight) in taps.iter().filter(|&&(source, _)| source == own) {
                    add_scaled(&mut blended, &gradient[(row / height * down.len() + y) * row_len..], weight);
                }
            }
            of_input.fill(0.0);
            for (pixel, &taps) in blended.chunks_exact(channels).zip(&across) {
                for (x, weight) in taps {
                    add_scaled(&mut of_input[x * channels..], pixel, weight);
                }
            }
        });
        of_input
    }
}
