//! Logits at an image's own size, a row at a time. The logits are resized, never the labels, so outlines stay smooth.

use crate::config::Size;

/// For each position of `to`, its two neighbours in `from` and the share of the second. Pixel centres line up.
fn neighbours(from: usize, to: usize) -> Vec<(usize, usize, f32)> {
    let between = |index: usize| {
        let at = ((index as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
        (at as usize, (at as usize + 1).min(from - 1), at.fract() as f32)
    };
    (0..to).map(between).collect()
}

pub struct Resized {
    /// `[height, width, outputs]`: already at the new width, which leaves each new row one pass over two old ones.
    widened: Vec<f32>,
    rows: std::vec::IntoIter<(usize, usize, f32)>,
}

impl Resized {
    /// `logits` is one image's `[height, width, outputs]`, at `from`.
    pub fn new(logits: Vec<f32>, from: Size, to: Size) -> Self {
        let outputs = logits.len() / from.pixels();
        let rows = neighbours(from.height, to.height).into_iter();
        if from.width == to.width {
            return Self { widened: logits, rows };
        }
        let columns = neighbours(from.width, to.width);
        let mut widened = Vec::with_capacity(from.height * to.width * outputs);
        for row in logits.chunks_exact(from.width * outputs) {
            for &(left, right, share) in &columns {
                let pairs = row[left * outputs..][..outputs].iter().zip(&row[right * outputs..]);
                widened.extend(pairs.map(|(left, right)| left + share * (right - left)));
            }
        }
        Self { widened, rows }
    }

    pub fn add_next(&mut self, row: &mut [f32]) {
        let Some((above, below, share)) = self.rows.next() else { return };
        let pairs = self.widened[above * row.len()..].iter().zip(&self.widened[below * row.len()..]);
        for (sum, (above, below)) in row.iter_mut().zip(pairs) {
            *sum += above + share * (below - above);
        }
    }
}
