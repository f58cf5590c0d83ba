//! Square patches that don't overlap, as pixels. A convolution whose stride is its side is then a 1×1 one.

use crate::Buffer;
use rayon::prelude::*;

/// A patch is `[channels, side, side]`, as a filter is. The sides of `shape` are multiples of `side`.
#[derive(Clone, Copy)]
pub struct Patches {
    pub shape: [usize; 4],
    pub side: usize,
}

impl Patches {
    pub fn gather(self, pixels: &[f32]) -> Buffer {
        self.rearranged(pixels, |in_pixels, in_patches| [in_pixels, in_patches])
    }

    /// The reverse of [`Self::gather`].
    pub fn scatter(self, patches: &[f32]) -> Buffer {
        self.rearranged(patches, |in_pixels, in_patches| [in_patches, in_pixels])
    }

    /// `direction` picks a value's old and new place within a row of patches.
    fn rearranged(self, values: &[f32], direction: impl Fn(usize, usize) -> [usize; 2] + Sync) -> Buffer {
        let Self { shape: [_, _, width, channels], side } = self;
        let band = side * width * channels;
        let mut moved = Buffer::dirty(values.len());
        moved.par_chunks_mut(band).zip(values.par_chunks(band)).for_each(|(moved, values)| {
            for patch in 0..width / side {
                for dy in 0..side {
                    for dx in 0..side {
                        for channel in 0..channels {
                            let in_pixels = (dy * width + patch * side + dx) * channels + channel;
                            let in_patches = ((patch * channels + channel) * side + dy) * side + dx;
                            let [from, to] = direction(in_pixels, in_patches);
                            moved[to] = values[from];
                        }
                    }
                }
            }
        });
        moved
    }
}
