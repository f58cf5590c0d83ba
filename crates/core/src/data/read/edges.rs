//! Where an image has edges and its mask has outlines, on a small square grid. In a true pair they lie on each other.
//! A volume's grid has several planes, one below the other.

use super::fingerprint::{POSES, posed, thumbnail};
use super::image::Image;
use super::mask::Mask;
use super::volume::Grid;
use super::volume::resample::Resampling;
use crate::config::Size;
use serde::{Deserialize, Serialize};

const MOST_SIDE: usize = 96;
const LEAST_SIDE: usize = 16;
/// The cube of it can still be counted in 16 bits.
const MOST_VOLUME_SIDE: usize = 40;
/// Of an image's channels, so many are looked at, evenly spread.
const MOST_CHANNELS: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edges {
    pub side: usize,
    /// 1 for a picture.
    pub planes: usize,
    /// The root of the gradient's length, in sixteenths of its deviation from its mean.
    strength: Box<[i8]>,
    /// The cells beside which the mask has another label.
    outline: Box<[u16]>,
}

/// `thumbnail` gives one channel on the grid.
fn strength(image: &Image, planes: usize, side: usize, thumbnail: impl Fn(usize) -> Vec<f32>) -> Option<Box<[i8]>> {
    let mut lengths = vec![0.0_f32; planes * side * side];
    for channel in (0..image.channels).step_by(image.channels.div_ceil(MOST_CHANNELS)) {
        let values = thumbnail(channel);
        for (nth, row) in lengths.chunks_exact_mut(side).enumerate() {
            let plane = nth / side;
            let y = nth % side;
            let row_at = |plane: usize, y: usize| &values[(plane * side + y) * side..][..side];
            let [above, own, below] = [y.saturating_sub(1), y, (y + 1).min(side - 1)].map(|y| row_at(plane, y));
            let [before, after] = [plane.saturating_sub(1), (plane + 1).min(planes - 1)].map(|plane| row_at(plane, y));
            for (x, length) in row.iter_mut().enumerate() {
                let across = own[(x + 1).min(side - 1)] - own[x.saturating_sub(1)];
                *length += across.abs() + (below[x] - above[x]).abs() + (after[x] - before[x]).abs();
            }
        }
    }
    for length in &mut lengths {
        *length = length.sqrt();
    }
    let mean = lengths.iter().sum::<f32>() / lengths.len() as f32;
    let deviation = (lengths.iter().map(|length| (length - mean).powi(2)).sum::<f32>() / lengths.len() as f32).sqrt();
    deviation.is_normal().then(|| lengths.iter().map(|length| (16.0 * (length - mean) / deviation) as i8).collect())
}

fn labels(mask: &Mask, size: Size) -> Vec<u8> {
    let labels = if mask.is_soft() {
        mask.bright_values().into_iter().map(u8::from).collect()
    } else {
        Vec::from_iter(0..mask.values.len() as u8)
    };
    mask.to_labels(size, &labels)
}

/// Within each plane. `None` if it is too short or too long to tell anything.
fn outline(labels: &[u8], side: usize) -> Option<Box<[u16]>> {
    let is_inner = |row: &usize| (1..side - 1).contains(&(row % side));
    let inner = (0..labels.len() / side).filter(is_inner).flat_map(|row| row * side + 1..(row + 1) * side - 1);
    let is_outline =
        |&cell: &usize| [cell - 1, cell + 1, cell - side, cell + side].iter().any(|&next| labels[next] != labels[cell]);
    let outline: Box<[_]> = inner.filter(is_outline).map(|cell| cell as u16).collect();
    (side / 4..labels.len() * 3 / 4).contains(&outline.len()).then_some(outline)
}

impl Edges {
    /// `None` if there is too little to compare.
    pub fn new(image: &Image, mask: &Mask, volume: Option<Grid>) -> Option<Self> {
        if image.size != mask.size {
            return None;
        } else if let Some(grid) = volume.filter(|grid| grid.shape[0] > 1) {
            return Self::of_volume(image, mask, &grid);
        }
        let side = Some(MOST_SIDE.min(image.size.height).min(image.size.width)).filter(|&side| side >= LEAST_SIDE)?;
        let outline = outline(&labels(mask, Size { height: side, width: side }), side)?;
        let strength = strength(image, 1, side, |channel| thumbnail(image, channel, side, 2))?;
        Some(Self { side, planes: 1, strength, outline })
    }

    fn of_volume(image: &Image, mask: &Mask, grid: &Grid) -> Option<Self> {
        let [planes, rows, columns] = grid.shape.map(|len| len.min(MOST_VOLUME_SIDE));
        let side = Some(rows.max(columns)).filter(|&side| side >= LEAST_SIDE)?;
        let voxels = Vec::from_iter(Resampling::new(grid, &grid.divided([planes, side, side])).nearest().flatten());
        let labels = labels(mask, mask.size);
        let outline = outline(&Vec::from_iter(voxels.iter().map(|&voxel| labels[voxel])), side)?;
        let thumbnail =
            |channel| voxels.iter().map(|voxel| image.values.get(voxel * image.channels + channel)).collect();
        Some(Self { side, planes, strength: strength(image, planes, side, thumbnail)?, outline })
    }

    /// Where a cell lies after a flip or turn. In a volume, reversing the planes takes the place of transposing.
    fn posed(&self, cell: usize, pose: usize) -> usize {
        if self.planes == 1 {
            return posed(cell, self.side, pose);
        }
        let area = self.side * self.side;
        let plane = if pose & 4 == 0 { cell / area } else { self.planes - 1 - cell / area };
        plane * area + posed(cell % area, self.side, pose & 3)
    }

    /// In deviations: about 0 for cells that have nothing to do with the image.
    fn mean_strength(&self, cells: impl Iterator<Item = usize>) -> f32 {
        let (sum, count) = cells.fold((0, 0), |(sum, count), cell| (sum + i32::from(self.strength[cell]), count + 1));
        sum as f32 / (16 * count.max(1)) as f32
    }

    /// How well the mask fits after each flip or turn. The first is as it is stored.
    pub fn fit_by_pose(&self) -> [f32; POSES] {
        std::array::from_fn(|pose| self.mean_strength(self.outline.iter().map(|&cell| self.posed(cell.into(), pose))))
    }

    /// How well the mask fits once it is moved right and down by so many cells. What leaves the grid counts as no fit.
    pub fn fit_shifted(&self, [right, down]: [isize; 2]) -> f32 {
        let moved = |&cell: &u16| {
            let [plane, y, x] = self.index(cell);
            let x = x.checked_add_signed(right).filter(|&x| x < self.side)?;
            let y = y.checked_add_signed(down).filter(|&y| y < self.side)?;
            Some(i32::from(self.strength[(plane * self.side + y) * self.side + x]))
        };
        self.outline.iter().filter_map(moved).sum::<i32>() as f32 / (16 * self.outline.len()) as f32
    }

    /// How well `other`'s mask fits this image.
    pub fn fit_of(&self, other: &Self) -> f32 {
        let scaled = |along: usize, own: usize, theirs: usize| (2 * along + 1) * own / (2 * theirs);
        let cell = |[plane, y, x]: [usize; 3]| {
            let [y, x] = [y, x].map(|along| scaled(along, self.side, other.side));
            (scaled(plane, self.planes, other.planes) * self.side + y) * self.side + x
        };
        self.mean_strength(other.outline.iter().map(|&own| cell(other.index(own))))
    }

    fn index(&self, cell: u16) -> [usize; 3] {
        let row = usize::from(cell) / self.side;
        [row / self.side, row % self.side, usize::from(cell) % self.side]
    }
}
