//! Distances between the surfaces of a predicted volume and its truth, in millimetres.

use super::surface::Surface;
use crate::data::Grid;
use rayon::prelude::*;
use std::array::from_fn;

type Voxel = [usize; 3];

/// Each class's voxels that share a face with another label, or with the volume's edge. A lone plane has no top or bottom.
fn surfaces(labels: &[u8], grid: &Grid, classes: usize) -> Vec<Vec<Voxel>> {
    let shape = grid.shape;
    let strides = [shape[1] * shape[2], shape[2], 1];
    let mut surfaces = vec![Vec::new(); classes];
    for (nth, &label) in labels.iter().enumerate().filter(|(_, label)| usize::from(**label) < classes) {
        let index = grid.index_of(nth);
        let is_exposed = |axis: usize| {
            let is_at_edge = index[axis] == 0 || index[axis] + 1 == shape[axis];
            is_at_edge || labels[nth - strides[axis]] != label || labels[nth + strides[axis]] != label
        };
        if (0..3).any(|axis| shape[axis] > 1 && is_exposed(axis)) {
            surfaces[usize::from(label)].push(index);
        }
    }
    surfaces
}

/// Each of `squares` becomes the least of all of them plus their squared distances from it, by the lower envelope of their
/// parabolas (Felzenszwalb and Huttenlocher). `lowest` is only room.
fn spread(squares: &mut [f32], spacing: f64, lowest: &mut Vec<[f64; 3]>) {
    lowest.clear();
    for (nth, &height) in squares.iter().enumerate().filter(|(_, height)| height.is_finite()) {
        let x = nth as f64 * spacing;
        let height = f64::from(height);
        let crossing =
            |[other, its_height, _]: [f64; 3]| (height - its_height + x * x - other * other) / (2.0 * (x - other));
        while lowest.pop_if(|last| crossing(*last) <= last[2]).is_some() {}
        lowest.push([x, height, lowest.last().map_or(f64::NEG_INFINITY, |&last| crossing(last))]);
    }
    let mut parabolas = &lowest[..];
    for (nth, square) in squares.iter_mut().enumerate().filter(|_| !lowest.is_empty()) {
        let x = nth as f64 * spacing;
        while parabolas.get(1).is_some_and(|next| next[2] <= x) {
            parabolas = &parabolas[1..];
        }
        *square = ((x - parabolas[0][0]).powi(2) + parabolas[0][1]) as f32;
    }
}

/// From each voxel of `from` to the nearest of `to`, within the box around both.
fn distances(from: &[Voxel], to: &[Voxel], spacing: [f64; 3]) -> Vec<f64> {
    let along = |axis: usize| from.iter().chain(to).map(move |voxel| voxel[axis]);
    let corner: Voxel = from_fn(|axis| along(axis).min().unwrap_or(0));
    let shape: Voxel = from_fn(|axis| along(axis).max().unwrap_or(0) + 1 - corner[axis]);
    let nth = |voxel: &Voxel| (0..3).fold(0, |nth, axis| nth * shape[axis] + voxel[axis] - corner[axis]);
    let mut squares = vec![f32::INFINITY; shape.iter().product()];
    for voxel in to {
        squares[nth(voxel)] = 0.0;
    }

    for (axis, stride) in [(2, 1), (1, shape[2]), (0, shape[1] * shape[2])] {
        squares.par_chunks_mut(shape[axis] * stride).for_each_init(
            <(Vec<_>, Vec<_>)>::default,
            |(line, lowest), block| {
                for start in 0..stride {
                    line.clear();
                    line.extend(block[start..].iter().step_by(stride));
                    spread(line, spacing[axis], lowest);
                    for (square, own) in block[start..].iter_mut().step_by(stride).zip(&*line) {
                        *square = *own;
                    }
                }
            },
        );
    }
    from.iter().map(|voxel| f64::from(squares[nth(voxel)]).sqrt()).collect()
}

/// Of each class.
pub fn compare(predicted: &[u8], truth: &[u8], grid: &Grid, classes: usize, tolerance: f64) -> Vec<Option<Surface>> {
    let spacing = grid.spacing();
    let diagonal = (0..3).map(|axis| (grid.shape[axis] as f64 * spacing[axis]).powi(2)).sum::<f64>().sqrt();
    let [predicted, truth] = [predicted, truth].map(|labels| surfaces(labels, grid, classes));
    let of_class = |(predicted, truth): (&Vec<Voxel>, &Vec<Voxel>)| {
        Surface::between(predicted, truth, |from, to| distances(from, to, spacing), diagonal, tolerance)
    };
    predicted.iter().zip(&truth).map(of_class).collect()
}
