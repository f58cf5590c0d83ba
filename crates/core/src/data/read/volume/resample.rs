//! Values on one grid, read at the positions of another's voxels.

use super::grid::{Grid, Vector, between};
use rayon::prelude::*;
use std::array::from_fn;

/// The eight voxels around an index, with their weights. Past the edge, the last voxel repeats.
#[inline(always)]
fn around(shape: [usize; 3], at: [f32; 3]) -> [(usize, f32); 8] {
    let strides = [shape[1] * shape[2], shape[2], 1];
    let ends: [[(usize, f32); 2]; 3] = from_fn(|axis| {
        let inside = at[axis].clamp(0.0, (shape[axis] - 1) as f32);
        let before = (inside as usize).min(shape[axis] - 1);
        let share = inside - before as f32;
        [(before * strides[axis], 1.0 - share), ((before + 1).min(shape[axis] - 1) * strides[axis], share)]
    });
    from_fn(|corner| {
        let [plane, row, column] = [ends[0][corner >> 2], ends[1][corner >> 1 & 1], ends[2][corner & 1]];
        (plane.0 + row.0 + column.0, plane.1 * row.1 * column.1)
    })
}

/// Adds the trilinear blend of each channel to `voxel`.
#[inline(always)]
pub fn add_blend(values: &[f32], shape: [usize; 3], at: [f32; 3], voxel: &mut [f32]) {
    let (corners, channels) = (around(shape, at), voxel.len());
    for (channel, sum) in voxel.iter_mut().enumerate() {
        *sum += corners.iter().map(|&(nth, weight)| weight * values[nth * channels + channel]).sum::<f32>();
    }
}

/// The label with the most weight around an index. Its outlines are smoother than the nearest voxel's.
#[inline(always)]
pub fn likeliest_label(labels: &[u8], shape: [usize; 3], at: [f32; 3]) -> u8 {
    let corners = around(shape, at).map(|(nth, weight)| (labels[nth], weight));
    if corners.iter().all(|(label, _)| *label == corners[0].0) {
        return corners[0].0;
    }
    let weight = |label: u8| corners.iter().filter(|own| own.0 == label).map(|own| own.1).sum::<f32>();
    corners
        .map(|(label, _)| (label, weight(label)))
        .into_iter()
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map_or(0, |best| best.0)
}

/// From the values on one grid to those on another.
pub struct Resampling {
    from: [usize; 3],
    /// The target, with the source's indices as its positions.
    to: Grid,
}

impl Resampling {
    pub fn new(from: &Grid, to: &Grid) -> Self {
        let origin = from.index(to.origin);
        let step = |axis: usize| between(origin, from.index(to.position(from_fn(|own| f64::from(own == axis)))));
        Self { from: from.shape, to: Grid { shape: to.shape, steps: from_fn(step), origin } }
    }

    /// Rows are counted through all planes.
    fn indices(&self, row: usize) -> impl Iterator<Item = Vector> + use<> {
        let [_, rows, columns] = self.to.shape;
        let (start, step) = (self.to.position([(row / rows) as f64, (row % rows) as f64, 0.0]), self.to.steps[2]);
        (0..columns).map(move |column| from_fn(|axis| start[axis] + column as f64 * step[axis]))
    }

    /// For each voxel of the target, the source's that covers its centre.
    pub fn nearest(&self) -> impl Iterator<Item = Option<usize>> {
        /// A centre that lies on a face goes to the later voxel, however it was rounded.
        const HALF: f64 = 0.5 + 1e-4;
        (0..self.to.size().height).flat_map(|row| self.indices(row)).map(|at| {
            (0..3).try_fold(0, |nth, axis| {
                let along = at[axis] + HALF;
                (along >= 0.0 && along < self.from[axis] as f64).then(|| nth * self.from[axis] + along as usize)
            })
        })
    }

    /// Adds one row of the target, `[columns, channels]`, to `sums`.
    pub fn add_row(&self, values: &[f32], row: usize, sums: &mut [f32]) {
        let channels = sums.len() / self.to.shape[2];
        for (at, voxel) in self.indices(row).zip(sums.chunks_exact_mut(channels)) {
            add_blend(values, self.from, at.map(|along| along as f32), voxel);
        }
    }

    pub fn values(&self, values: &[f32], channels: usize) -> Vec<f32> {
        let mut result = vec![0.0; self.to.voxels() * channels];
        let rows = result.par_chunks_mut(self.to.shape[2] * channels).enumerate();
        rows.for_each(|(row, sums)| self.add_row(values, row, sums));
        result
    }

    pub fn labels(&self, labels: &[u8]) -> Vec<u8> {
        let label = |at: Vector| likeliest_label(labels, self.from, at.map(|along| along as f32));
        (0..self.to.size().height).into_par_iter().flat_map_iter(|row| self.indices(row).map(label)).collect()
    }
}
