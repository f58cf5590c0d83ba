//! Recognising a picture after it was re-encoded, resized, flipped or turned.

use super::image::Image;
use super::raster::Values;
use crate::random;
use rand::RngExt;
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

const SIDE: usize = 32;
const COARSE: usize = SIDE / 2;
/// The flips and turns of a square.
pub const POSES: usize = 8;
pub const BANDS: usize = 12;
const BAND_BITS: usize = 16;

/// Which side of each of some fixed random planes a picture's detail lies on. Like pictures share whole bands.
pub type Signature = [u16; BANDS];

static PLANES: LazyLock<Vec<[i16; COARSE * COARSE]>> = LazyLock::new(|| {
    let mut random = random::stream(0, "fingerprint", [0, 0]);
    (0..BANDS * BAND_BITS).map(|_| std::array::from_fn(|_| if random.random() { 1 } else { -1 })).collect()
});

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A thumbnail minus its blur, as signed bytes. Shading is removed, because unrelated pictures share it.
    detail: Box<[i8]>,
    pub signatures: [Signature; POSES],
}

/// Correlations of two pictures' detail.
#[derive(Clone, Copy)]
pub struct Overlap {
    pub in_place: f64,
    pub moved: f64,
}

/// Where cell `index` of a square lies after a flip or turn.
pub fn posed(index: usize, side: usize, pose: usize) -> usize {
    let (y, x) = if pose & 4 == 0 { (index / side, index % side) } else { (index % side, index / side) };
    (if pose & 2 == 0 { y } else { side - 1 - y }) * side + if pose & 1 == 0 { x } else { side - 1 - x }
}

/// The cells that `0..len` is divided into: for each, about `taps` or more positions in it, and how much of each it covers.
fn cells(len: usize, side: usize, taps: usize) -> Vec<Vec<(usize, f32)>> {
    let step = (len / side / taps).max(1);
    let cell = |cell: usize| {
        let [start, end] = [cell, cell + 1].map(|edge| (edge * len) as f32 / side as f32);
        let positions = (start as usize + step / 2..(end.ceil() as usize).min(len)).step_by(step);
        let covered: Vec<_> = positions.map(|at| (at, end.min(at as f32 + 1.0) - start.max(at as f32))).collect();
        let total: f32 = covered.iter().map(|(_, share)| share).sum();
        covered.into_iter().map(|(at, share)| (at, share / total)).collect()
    };
    (0..side).map(cell).collect()
}

/// One channel, on a square grid.
pub fn thumbnail(image: &Image, channel: usize, side: usize, taps: usize) -> Vec<f32> {
    fn of<T: Copy + Into<f32>>(values: &[T], image: &Image, side: usize, taps: usize) -> Vec<f32> {
        let [rows, columns] = [image.size.height, image.size.width].map(|len| cells(len, side, taps));
        let line = |y: usize, column: &[(usize, f32)]| {
            let row = &values[y * image.size.width * image.channels..];
            column.iter().map(|&(x, share)| share * row[x * image.channels].into()).sum::<f32>()
        };
        let cell = |row: &[(usize, f32)], column| row.iter().map(|&(y, share)| share * line(y, column)).sum();
        rows.iter().flat_map(|row| columns.iter().map(|column| cell(row, column))).collect()
    }
    match &image.values {
        Values::U8(values) => of(&values[channel..], image, side, taps),
        Values::U16(values) => of(&values[channel..], image, side, taps),
        Values::F32(values) => of(&values[channel..], image, side, taps),
    }
}

pub fn are_close(first: &Signature, second: &Signature) -> bool {
    const MOST_DIFFERING_BITS: u32 = 36;
    let [first, second]: [[u64; BANDS / 4]; 2] = bytemuck::cast([*first, *second]);
    first.iter().zip(second).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() <= MOST_DIFFERING_BITS
}

impl Fingerprint {
    /// `None` for a picture without detail.
    pub fn new(image: &Image) -> Option<Self> {
        // Green stands for a colour picture: it carries most of the brightness. An average over some hundred pixels is as
        // good as one over all of them.
        let thumbnail = thumbnail(image, image.channels / 2, SIDE, 12);
        let around = |at: usize| [at.saturating_sub(1), at, (at + 1).min(SIDE - 1)];
        let blur =
            |y, x| around(y).into_iter().flat_map(|y| around(x).map(|x| thumbnail[y * SIDE + x])).sum::<f32>() / 9.0;
        let detail: Vec<_> = (0..SIDE * SIDE).map(|cell| thumbnail[cell] - blur(cell / SIDE, cell % SIDE)).collect();
        let top = detail.iter().fold(0.0_f32, |top, value| top.max(value.abs()));
        if !top.is_finite() || top <= 1e-5 * thumbnail[0].abs() {
            return None;
        }
        // The root keeps a few strong edges, such as a frame that many pictures share, from outweighing the rest.
        let detail: Box<[i8]> =
            detail.iter().map(|value| (127.0 * (value.abs() / top).sqrt().copysign(*value)) as i8).collect();
        let signatures = std::array::from_fn(|pose| {
            let mut coarse = [0; COARSE * COARSE];
            for cell in 0..SIDE * SIDE {
                coarse[cell / SIDE / 2 * COARSE + cell % SIDE / 2] += i16::from(detail[posed(cell, SIDE, pose)]);
            }
            let side = |plane: &[i16; COARSE * COARSE]| {
                plane.iter().zip(&coarse).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>() > 0
            };
            std::array::from_fn(|band| {
                PLANES[band * BAND_BITS..][..BAND_BITS].iter().fold(0, |bits, plane| bits << 1 | u16::from(side(plane)))
            })
        });
        Some(Self { detail, signatures })
    }

    /// Whether this, in `pose`, shows what `other` does. Ask it of those whose signatures [`are_close`].
    pub fn matches(&self, pose: usize, other: &Self) -> bool {
        const LEAST_CORRELATION: f64 = 0.93;
        self.correlation(pose, other) >= LEAST_CORRELATION
    }

    /// As they are, and at the best of all moves along one axis.
    pub fn best_overlap(&self, other: &Self) -> Overlap {
        /// A narrower strip matches by chance.
        const LEAST_SHARED: isize = 7;
        // The outermost cells were blurred differently.
        let inner = 1..SIDE as isize - 1;
        let shifted = |[right, down]: [isize; 2]| {
            let [mut both, mut own, mut others] = [0; 3];
            for y in inner.clone().filter(|y| inner.contains(&(y + down))) {
                for x in inner.clone().filter(|x| inner.contains(&(x + right))) {
                    let a = i32::from(self.detail[y as usize * SIDE + x as usize]);
                    let b = i32::from(other.detail[(y + down) as usize * SIDE + (x + right) as usize]);
                    (both, own, others) = (both + a * b, own + a * a, others + b * b);
                }
            }
            f64::from(both) / (f64::from(own) * f64::from(others)).sqrt().max(1.0)
        };
        let reach = SIDE as isize - 1 - LEAST_SHARED;
        let shifts = (-reach..=reach).filter(|&by| by != 0).flat_map(|by| [[by, 0], [0, by]]);
        Overlap { in_place: shifted([0, 0]), moved: shifts.map(shifted).fold(0.0, f64::max) }
    }

    fn correlation(&self, pose: usize, other: &Self) -> f64 {
        let [mut both, mut own, mut others] = [0; 3];
        for (cell, &b) in other.detail.iter().enumerate() {
            let a = i32::from(self.detail[posed(cell, SIDE, pose)]);
            let b = i32::from(b);
            (both, own, others) = (both + a * b, own + a * a, others + b * b);
        }
        f64::from(both) / (f64::from(own) * f64::from(others)).sqrt()
    }
}
