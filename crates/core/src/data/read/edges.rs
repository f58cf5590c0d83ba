//! Where an image has edges and its mask has outlines, on a small square grid. In a true pair they lie on each other.

use super::fingerprint::{POSES, posed, thumbnail};
use super::image::Image;
use super::mask::Mask;
use crate::config::Size;
use serde::{Deserialize, Serialize};

const MOST_SIDE: usize = 96;
const LEAST_SIDE: usize = 16;
/// Of an image's channels, so many are looked at, evenly spread.
const MOST_CHANNELS: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edges {
    pub side: usize,
    /// The root of the gradient's length, in sixteenths of its deviation from its mean.
    strength: Box<[i8]>,
    /// The cells beside which the mask has another label.
    outline: Box<[u16]>,
}

fn strength(image: &Image, side: usize) -> Option<Box<[i8]>> {
    let mut lengths = vec![0.0_f32; side * side];
    for channel in (0..image.channels).step_by(image.channels.div_ceil(MOST_CHANNELS)) {
        let values = thumbnail(image, channel, side, 2);
        for (y, row) in lengths.chunks_exact_mut(side).enumerate() {
            let [above, own, below] =
                [y.saturating_sub(1), y, (y + 1).min(side - 1)].map(|y| &values[y * side..][..side]);
            for (x, length) in row.iter_mut().enumerate() {
                *length += (own[(x + 1).min(side - 1)] - own[x.saturating_sub(1)]).abs() + (below[x] - above[x]).abs();
            }
        }
    }
    lengths.iter_mut().for_each(|length| *length = length.sqrt());
    let mean = lengths.iter().sum::<f32>() / lengths.len() as f32;
    let deviation = (lengths.iter().map(|length| (length - mean).powi(2)).sum::<f32>() / lengths.len() as f32).sqrt();
    deviation.is_normal().then(|| lengths.iter().map(|length| (16.0 * (length - mean) / deviation) as i8).collect())
}

fn outline(mask: &Mask, side: usize) -> Box<[u16]> {
    let labels = if mask.is_soft() {
        mask.bright_values().into_iter().map(u8::from).collect()
    } else {
        Vec::from_iter(0..mask.values.len() as u8)
    };
    let labels = mask.to_labels(Size { height: side, width: side }, &labels);
    let inner = (1..side - 1).flat_map(|y| y * side + 1..(y + 1) * side - 1);
    let is_outline =
        |&cell: &usize| [cell - 1, cell + 1, cell - side, cell + side].iter().any(|&next| labels[next] != labels[cell]);
    inner.filter(is_outline).map(|cell| cell as u16).collect()
}

impl Edges {
    /// `None` if there is too little to compare.
    pub fn new(image: &Image, mask: &Mask) -> Option<Self> {
        let side = MOST_SIDE.min(image.size.height).min(image.size.width);
        let outline = (side >= LEAST_SIDE && image.size == mask.size).then(|| outline(mask, side))?;
        let is_telling = (side / 4..side * side * 3 / 4).contains(&outline.len());
        Some(Self { side, strength: is_telling.then(|| strength(image, side))??, outline })
    }

    /// In deviations: about 0 for cells that have nothing to do with the image.
    fn mean_strength(&self, cells: impl Iterator<Item = usize>) -> f32 {
        let (sum, count) = cells.fold((0, 0), |(sum, count), cell| (sum + i32::from(self.strength[cell]), count + 1));
        sum as f32 / (16 * count.max(1)) as f32
    }

    /// How well the mask fits after each flip or turn. The first is as it is stored.
    pub fn fit_by_pose(&self) -> [f32; POSES] {
        std::array::from_fn(|pose| {
            self.mean_strength(self.outline.iter().map(|&cell| posed(cell.into(), self.side, pose)))
        })
    }

    /// How well the mask fits once it is moved right and down by so many cells. What leaves the grid counts as no fit.
    pub fn fit_shifted(&self, [right, down]: [isize; 2]) -> f32 {
        let moved = |&cell: &u16| {
            let x = (usize::from(cell) % self.side).checked_add_signed(right).filter(|&x| x < self.side)?;
            let y = (usize::from(cell) / self.side).checked_add_signed(down).filter(|&y| y < self.side)?;
            Some(i32::from(self.strength[y * self.side + x]))
        };
        self.outline.iter().filter_map(moved).sum::<i32>() as f32 / (16 * self.outline.len()) as f32
    }

    /// How well `other`'s mask fits this image.
    pub fn fit_of(&self, other: &Self) -> f32 {
        let scaled = |along: usize| (2 * along + 1) * self.side / (2 * other.side);
        let cells = other.outline.iter().map(|&cell| usize::from(cell));
        self.mean_strength(cells.map(|cell| scaled(cell / other.side) * self.side + scaled(cell % other.side)))
    }
}
