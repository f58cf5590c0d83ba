//! The positions of an array's voxels.

use crate::config::{Size, VolumeOptions};
use crate::data::read::fault::Fault;
use crate::limits;
use serde::{Deserialize, Serialize};
use std::array::from_fn;

/// In a patient it is in millimetres, towards the left, the back and the head, as in DICOM.
pub type Vector = [f64; 3];

/// In voxels. Grids whose corners are this close differ only by how their headers were rounded.
const ROUNDING: f64 = 0.25;
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

pub fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

pub fn cross(a: Vector, b: Vector) -> Vector {
    from_fn(|axis| a[(axis + 1) % 3] * b[(axis + 2) % 3] - a[(axis + 2) % 3] * b[(axis + 1) % 3])
}

pub fn scaled(vector: Vector, factor: f64) -> Vector {
    vector.map(|along| along * factor)
}

pub fn between(from: Vector, to: Vector) -> Vector {
    from_fn(|axis| to[axis] - from[axis])
}

pub fn length(vector: Vector) -> f64 {
    dot(vector, vector).sqrt()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grid {
    /// Planes, rows and columns.
    pub shape: [usize; 3],
    /// From a voxel to the next, along each of those axes.
    pub steps: [Vector; 3],
    /// The centre of the first voxel.
    pub origin: Vector,
}

impl Grid {
    /// From a header. Fails if it is past the limit, or places no voxel.
    pub(crate) fn new(shape: [usize; 3], steps: [Vector; 3], origin: Vector) -> Result<Self, Fault> {
        let grid = Self { shape, steps, origin };
        let volume = grid.spacing().iter().product::<f64>();
        if shape.contains(&0) {
            Err(Fault::unreadable("it has no voxels"))
        } else if grid.voxels() > limits::PIXELS {
            let cause = format!("{} voxels are past the limit of {}", sides(shape), limits::PIXELS);
            Err(Fault::unsupported(cause, "crop the volume and its mask, or cut them into pieces"))
        } else if volume.is_normal() && grid.voxel_volume() > 0.01 * volume && length(origin).is_finite() {
            Ok(grid)
        } else {
            Err(Fault::geometry(
                "its header has a spacing of 0, parallel axes or a position that is no number",
                "export it again from the source, which knows the spacing",
            ))
        }
    }

    /// With its axes along the world's, and its first voxel at 0.
    pub(crate) fn aligned(shape: [usize; 3], [planes, rows, columns]: [f64; 3]) -> Result<Self, Fault> {
        Self::new(shape, [[0.0, 0.0, planes], [0.0, rows, 0.0], [columns, 0.0, 0.0]], [0.0; 3])
    }

    pub fn voxels(&self) -> usize {
        self.shape.iter().fold(1, |all, &side| all.saturating_mul(side))
    }

    /// Of the image that holds the planes one below the other.
    pub fn size(&self) -> Size {
        Size { height: self.shape[0].saturating_mul(self.shape[1]), width: self.shape[2] }
    }

    pub fn spacing(&self) -> [f64; 3] {
        self.steps.map(length)
    }

    pub fn voxel_volume(&self) -> f64 {
        dot(self.steps[0], cross(self.steps[1], self.steps[2])).abs()
    }

    pub fn position(&self, index: Vector) -> Vector {
        from_fn(|axis| self.origin[axis] + dot(index, self.steps.map(|step| step[axis])))
    }

    /// The reverse of [`Self::position`].
    pub fn index(&self, position: Vector) -> Vector {
        let offset = between(self.origin, position);
        from_fn(|axis| {
            let normal = cross(self.steps[(axis + 1) % 3], self.steps[(axis + 2) % 3]);
            dot(offset, normal) / dot(self.steps[axis], normal)
        })
    }

    /// Of the nth voxel as it is stored.
    pub fn index_of(&self, nth: usize) -> [usize; 3] {
        let [_, rows, columns] = self.shape;
        [nth / columns / rows, nth / columns % rows, nth % columns]
    }

    /// The indices of the eight corner voxels.
    pub(crate) fn corners(&self) -> [Vector; 8] {
        from_fn(|corner| from_fn(|axis| (corner >> axis & 1) as f64 * (self.shape[axis] - 1) as f64))
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let stays = |corner: &Vector| length(between(*corner, other.index(self.position(*corner)))) <= ROUNDING;
        self.shape == other.shape && self.corners().iter().all(stays)
    }

    /// The same voxels, in any order of the axes and in any direction.
    pub(crate) fn has_same_voxels(&self, other: &Self) -> bool {
        self.upright().is_same(&other.upright())
    }

    pub(crate) fn plane(&self, plane: usize) -> Self {
        Self { shape: [1, self.shape[1], self.shape[2]], origin: self.position([plane as f64, 0.0, 0.0]), ..*self }
    }

    pub fn with_shape(&self, shape: [usize; 3]) -> Self {
        Self { shape, ..*self }
    }

    fn reordered(&self, order: [usize; 3]) -> Self {
        Self { shape: order.map(|axis| self.shape[axis]), steps: order.map(|axis| self.steps[axis]), ..*self }
    }

    /// The same voxels, with the axes that run most nearly to the head, to the back and to the left, in that order.
    pub fn upright(&self) -> Self {
        let lean = |order: &[usize; 3]| {
            (0..3).map(|nth| self.steps[order[nth]][2 - nth].abs() / length(self.steps[order[nth]])).sum::<f64>()
        };
        let order =
            ORDERS.into_iter().fold(ORDERS[0], |best, next| if lean(&next) > lean(&best) { next } else { best });
        let grid = self.reordered(order);
        let is_reversed = |axis: usize| grid.steps[axis][2 - axis] < 0.0;
        Self {
            origin: grid.position(from_fn(|axis| if is_reversed(axis) { (grid.shape[axis] - 1) as f64 } else { 0.0 })),
            steps: from_fn(|axis| scaled(grid.steps[axis], if is_reversed(axis) { -1.0 } else { 1.0 })),
            ..grid
        }
    }

    /// The same box, divided into other voxels.
    pub(crate) fn divided(&self, shape: [usize; 3]) -> Self {
        let ratio: Vector = from_fn(|axis| self.shape[axis] as f64 / shape[axis] as f64);
        Self {
            shape,
            steps: from_fn(|axis| scaled(self.steps[axis], ratio[axis])),
            origin: self.position(ratio.map(|ratio| (ratio - 1.0) / 2.0)),
        }
    }

    /// The grid on which a model sees this volume. A model of slices takes them as they are. It may be past the limit.
    pub fn for_model(&self, options: VolumeOptions) -> Self {
        let grid = self.upright().reordered(options.axes());
        let [own, wanted] = [grid.spacing(), options.model_spacing()];
        grid.divided(from_fn(|axis| match axis {
            0 if !options.is_3d() => grid.shape[0],
            _ => ((grid.shape[axis] as f64 * own[axis] / wanted[axis]).round() as usize).max(1),
        }))
    }
}

/// The columns first, as viewers show them.
pub fn sides<T: std::fmt::Display>([planes, rows, columns]: [T; 3]) -> String {
    format!("{columns}×{rows}×{planes}")
}

/// To three significant digits.
pub fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

impl std::fmt::Display for Grid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} voxels of {} mm", sides(self.shape), sides(self.spacing().map(rounded)))
    }
}
