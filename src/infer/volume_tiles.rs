//! Logits for a whole volume, from overlapping patches.

use super::Network;
use super::tiles::{Placed, place};
use crate::config::{Size, VolumeOptions};
use crate::data::{Image, Values};
use crate::diagnostic::Result;
use std::array::from_fn;

type Tile<'a> = [&'a Placed; 3];

impl Network<'_> {
    /// An axis that is little longer than the patch is taken whole, which spares nearly half of the work.
    fn tile(&self, shape: [usize; 3], patch: [usize; 3]) -> [usize; 3] {
        let multiples = self.weights.multiples();
        from_fn(|axis| match 2 * shape[axis] <= 3 * patch[axis] {
            true => shape[axis].next_multiple_of(multiples[axis]),
            false => patch[axis],
        })
    }

    /// `[planes, rows, columns, outputs]`, of a volume that is on the model's grid.
    pub(super) fn volume_logits(&self, volume: &Image, shape: [usize; 3], options: VolumeOptions) -> Result<Vec<f32>> {
        let tile = self.tile(shape, options.patch);
        let step = |side: usize| if self.overlaps { side.div_ceil(2) } else { side };
        let [planes, rows, columns]: [_; 3] =
            from_fn(|axis| place(shape[axis].max(tile[axis]), tile[axis], step(tile[axis])));
        let mut tiles: Vec<Tile> = Vec::new();
        for (plane, row) in planes.iter().flat_map(|plane| rows.iter().map(move |row| (plane, row))) {
            tiles.extend(columns.iter().map(|column| [plane, row, column]));
        }

        let outputs = self.outputs();
        let size = Size { height: tile[1], width: tile[2] };
        let mut sums = vec![0.0; volume.size.pixels() * outputs];
        for tiles in tiles.chunks(if options.is_3d() { 1 } else { self.batch_size }) {
            let values = Values::concat(tiles.iter().map(|own| cut(volume, shape, own)).collect());
            let logits = self.logits(values, size, tile[0])?;
            for (own, logits) in tiles.iter().zip(logits.chunks_exact(logits.len() / tiles.len())) {
                for ((index, weight), logits) in voxels(own).zip(logits.chunks_exact(outputs)) {
                    if (0..3).all(|axis| index[axis] < shape[axis]) {
                        let sums = &mut sums[nth(index, shape) * outputs..];
                        for (sum, logit) in sums.iter_mut().zip(logits) {
                            *sum += weight * logit;
                        }
                    }
                }
            }
        }
        Ok(sums)
    }
}

fn nth([plane, row, column]: [usize; 3], shape: [usize; 3]) -> usize {
    (plane * shape[1] + row) * shape[2] + column
}

/// Each one's index in the volume, and how much it counts.
fn voxels<'a>(&[planes, rows, columns]: &Tile<'a>) -> impl Iterator<Item = ([usize; 3], f32)> + use<'a> {
    let along = |(start, weights): &'a Placed| (*start..).zip(weights);
    along(planes).flat_map(move |(z, deep)| {
        along(rows).flat_map(move |(y, down)| along(columns).map(move |(x, across)| ([z, y, x], deep * down * across)))
    })
}

/// Past the volume's edge the last voxel repeats, as in training.
fn cut(volume: &Image, shape: [usize; 3], tile: &Tile) -> Values {
    let inside = voxels(tile).map(|(index, _)| nth(from_fn(|axis| index[axis].min(shape[axis] - 1)), shape));
    volume.values.gather(inside.flat_map(|voxel| voxel * volume.channels..(voxel + 1) * volume.channels))
}
