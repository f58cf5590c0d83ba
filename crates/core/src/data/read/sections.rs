//! A volume as a picture: an axial, a coronal and a sagittal plane through one voxel, at one scale, as radiologists see them.

use super::image::Image;
use super::raster::Values;
use super::volume::Grid;
use super::volume::grid::{Vector, scaled};
use super::volume::resample::Resampling;
use crate::config::Size;

/// For each, the upright axis that runs down the picture, whether it does so in reverse, and the one that runs across.
const PLANES: [(usize, bool, usize); 3] = [(1, false, 2), (0, true, 2), (0, true, 1)];

pub struct Sections {
    pub size: Size,
    /// The voxel that each pixel shows.
    voxels: Vec<Option<usize>>,
}

impl Sections {
    /// Through the middle of what `is_object`, or else of the volume. Each plane gets a square of this `side`.
    pub fn new(grid: &Grid, is_object: impl Fn(usize) -> bool, side: usize) -> Self {
        let objects = || (0..grid.voxels()).filter(|&voxel| is_object(voxel));
        let middle =
            objects().nth(objects().count() / 2).map_or(grid.shape.map(|len| len / 2), |voxel| grid.index_of(voxel));
        let upright = grid.upright();
        let through = upright.index(grid.position(middle.map(|at| at as f64)));
        let spacing = upright.spacing();
        let pixel = (0..3).map(|axis| upright.shape[axis] as f64 * spacing[axis]).fold(0.0, f64::max) / side as f64;

        let planes = PLANES.map(|(down, is_reversed, across)| {
            let mut corner: Vector = through;
            let mut steps = [upright.steps[3 - down - across]; 3];
            for (step, axis, sign) in [(1, down, if is_reversed { -1.0 } else { 1.0 }), (2, across, 1.0)] {
                let voxels = sign * pixel / spacing[axis];
                corner[axis] = ((upright.shape[axis] - 1) as f64 - voxels * (side - 1) as f64) / 2.0;
                steps[step] = scaled(upright.steps[axis], voxels);
            }
            let plane = Grid { shape: [1, side, side], steps, origin: upright.position(corner) };
            Vec::from_iter(Resampling::new(grid, &plane).nearest())
        });
        // The axial plane stands above the coronal, and the sagittal beside that.
        let voxel = |y: usize, x: usize| match [y / side, x / side] {
            [0, 1] => None,
            [row, column] => planes[row + column][y % side * side + x % side],
        };
        let voxels = (0..2 * side).flat_map(|y| (0..2 * side).map(move |x| (y, x))).map(|(y, x)| voxel(y, x));
        Self { size: Size { height: 2 * side, width: 2 * side }, voxels: voxels.collect() }
    }

    /// Of the first channel, without its few most extreme values, which would leave the rest one grey.
    pub fn image(&self, volume: &Image) -> Image {
        let value = |voxel: usize| volume.values.get(voxel * volume.channels);
        let mut shown = Vec::from_iter(self.voxels.iter().flatten().copied().map(value));
        shown.sort_by(f32::total_cmp);
        let [low, high] = [5, 995].map(|per_mille| shown.get(shown.len() * per_mille / 1000).copied().unwrap_or(0.0));
        let values = self.voxels.iter().map(|voxel| voxel.map_or(low, value).max(low).min(high));
        Image { size: self.size, channels: 1, values: Values::F32(values.collect()), had_alpha: false, orientation: 1 }
    }

    pub fn labels(&self, volume: &[u8]) -> Vec<u8> {
        self.voxels.iter().map(|voxel| voxel.map_or(0, |voxel| volume[voxel])).collect()
    }
}
