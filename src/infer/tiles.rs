//! Logits for a large image from overlapping tiles, a row at a time. Only one band of tiles is held.

use super::Network;
use crate::config::Size;
use crate::data::{Image, Values};
use crate::diagnostic::Result;

/// Where a tile starts along one axis, and how much each of its positions counts.
pub(super) type Placed = (usize, Vec<f32>);

/// Spread evenly, at most `step` apart. The weights are Gaussian, because a tile's edges lack context, and they add up to
/// 1 at each position.
pub(super) fn place(len: usize, tile: usize, step: usize) -> Vec<Placed> {
    let gaps = (len - tile).div_ceil(step);
    let starts = (0..=gaps).map(|nth| (len - tile) * nth / gaps.max(1));
    let bell = Vec::from_iter((0..tile).map(|at| (-32.0 * ((at as f32 + 0.5) / tile as f32 - 0.5).powi(2)).exp()));
    let mut totals = vec![0.0; len];
    for start in starts.clone() {
        totals[start..].iter_mut().zip(&bell).for_each(|(total, weight)| *total += weight);
    }
    starts
        .map(|start| (start, bell.iter().zip(&totals[start..]).map(|(weight, total)| weight / total).collect()))
        .collect()
}

pub struct Tiles<'a> {
    network: &'a Network<'a>,
    image: Image,
    tile: Size,
    bands: std::iter::Peekable<std::vec::IntoIter<Placed>>,
    columns: Vec<Placed>,
    /// A tile's height of rows, used as a ring.
    sums: Vec<f32>,
    y: usize,
}

impl<'a> Tiles<'a> {
    pub fn new(network: &'a Network<'a>, image: Image) -> Self {
        let Size { height, width } = image.size;
        let patch = network.card.framing.size;
        let tile = Size { height: patch.height.min(height), width: patch.width.min(width) };
        let step = |side: usize| if network.overlaps { side.div_ceil(2) } else { side };
        Self {
            bands: place(height, tile.height, step(tile.height)).into_iter().peekable(),
            columns: place(width, tile.width, step(tile.width)),
            sums: vec![0.0; tile.height * width * network.outputs()],
            y: 0,
            network,
            image,
            tile,
        }
    }

    pub fn add_next(&mut self, row: &mut [f32]) -> Result<()> {
        while let Some(band) = self.bands.next_if(|(top, _)| *top == self.y) {
            self.add_band(&band)?;
        }
        let own = &mut self.sums[self.y % self.tile.height * row.len()..];
        for (sum, own) in row.iter_mut().zip(own) {
            *sum += std::mem::take(own);
        }
        self.y += 1;
        Ok(())
    }

    fn add_band(&mut self, (top, down): &Placed) -> Result<()> {
        let tile = self.tile;
        let outputs = self.network.outputs();
        for columns in self.columns.chunks(self.network.batch_size) {
            let crops = columns.iter().map(|(left, _)| self.image.crop([*top, *left], tile));
            let logits = self.network.logits(Values::concat(crops.collect()), tile, 1)?;
            for ((left, across), logits) in columns.iter().zip(logits.chunks_exact(tile.pixels() * outputs)) {
                for (y, (logits, down)) in (*top..).zip(logits.chunks_exact(tile.width * outputs).zip(down)) {
                    let sums = &mut self.sums[(y % tile.height * self.image.size.width + left) * outputs..];
                    let weights = across.iter().flat_map(|across| std::iter::repeat_n(across * down, outputs));
                    for ((sum, logit), weight) in sums.iter_mut().zip(logits).zip(weights) {
                        *sum += logit * weight;
                    }
                }
            }
        }
        Ok(())
    }
}
