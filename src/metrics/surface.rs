//! Distances between the outlines of a prediction and its truth, in pixels.

use crate::config::Size;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Surface {
    /// The larger of the two directions' 95th percentiles. The image's diagonal if one of the outlines is missing.
    pub hd95: f64,
    /// The pixels of both outlines, and those of them that are within the tolerance of the other.
    pub outline: u64,
    pub near: u64,
}

/// `[y, x]`, row by row.
type Outline = Vec<[u32; 2]>;

/// Each class's pixels that share a side with another label, or with the image's edge.
fn outlines(labels: &[u8], Size { height, width }: Size, classes: usize) -> Vec<Outline> {
    let mut outlines = vec![Vec::new(); classes];
    for (y, row) in labels.chunks_exact(width).enumerate() {
        for (x, &label) in row.iter().enumerate() {
            let pixel = y * width + x;
            let on_edge = y == 0 || x == 0 || y + 1 == height || x + 1 == width;
            if (on_edge
                || [pixel - 1, pixel + 1, pixel - width, pixel + width].iter().any(|&other| labels[other] != label))
                && let Some(outline) = outlines.get_mut(usize::from(label))
            {
                outline.push([y as u32, x as u32]);
            }
        }
    }
    outlines
}

/// From each pixel of `from` to the nearest of `to`, exactly: along a row, each column's nearest pixel gives a parabola,
/// and the lowest of those is the squared distance (Felzenszwalb and Huttenlocher).
fn distances(from: &[[u32; 2]], to: &[[u32; 2]]) -> Vec<f64> {
    let mut by_column = to.to_vec();
    by_column.sort_by_key(|&[_, x]| x);
    let mut columns = Vec::from_iter(by_column.chunk_by(|a, b| a[1] == b[1]));
    // Each parabola's column, its height there, and where it becomes the lowest.
    let mut found = Vec::with_capacity(from.len());
    let mut lowest = Vec::<[f64; 3]>::new();
    for row in from.chunk_by(|a, b| a[0] == b[0]) {
        let y = row[0][0];
        lowest.clear();
        for column in &mut columns {
            while column.get(1).is_some_and(|next| next[0].abs_diff(y) <= column[0][0].abs_diff(y)) {
                *column = &column[1..];
            }
            let x = f64::from(column[0][1]);
            let height = f64::from(column[0][0].abs_diff(y)).powi(2);
            let crossing =
                |[other, its_height, _]: [f64; 3]| (height - its_height + x * x - other * other) / (2.0 * (x - other));
            while lowest.pop_if(|last| crossing(*last) <= last[2]).is_some() {}
            lowest.push([x, height, lowest.last().map_or(f64::NEG_INFINITY, |&last| crossing(last))]);
        }
        found.extend(row.iter().map(|&[_, x]| {
            let [column, height, _] = lowest[lowest.partition_point(|parabola| parabola[2] <= x.into()) - 1];
            ((f64::from(x) - column).powi(2) + height).sqrt()
        }));
    }
    found
}

/// Interpolated between neighbours, as NumPy does it. There must be a value.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let at = share * (values.len() - 1) as f64;
    values[at as usize] + at.fract() * (values[at.ceil() as usize] - values[at as usize])
}

/// Of each class.
pub fn compare(predicted: &[u8], truth: &[u8], size: Size, classes: usize, tolerance: f64) -> Vec<Option<Surface>> {
    let diagonal = (size.height as f64).hypot(size.width as f64);
    let [predicted, truth] = [predicted, truth].map(|labels| outlines(labels, size, classes));
    predicted
        .iter()
        .zip(&truth)
        .map(|(predicted, truth)| Surface::between(predicted, truth, distances, diagonal, tolerance))
        .collect()
}

impl Surface {
    /// `None` if there is neither outline. `distances` gives those from each of its first points to the nearest of its second.
    pub fn between<P>(
        predicted: &[P],
        truth: &[P],
        distances: impl Fn(&[P], &[P]) -> Vec<f64>,
        diagonal: f64,
        tolerance: f64,
    ) -> Option<Self> {
        let outline = (predicted.len() + truth.len()) as u64;
        if predicted.is_empty() || truth.is_empty() {
            return (outline > 0).then_some(Self { hd95: diagonal, outline, near: 0 });
        }
        let mut both = [distances(predicted, truth), distances(truth, predicted)];
        let near = both.iter().flatten().filter(|&&distance| distance <= tolerance).count() as u64;
        Some(Self { hd95: both.iter_mut().map(|one| percentile(one, 0.95)).fold(0.0, f64::max), outline, near })
    }
}
