//! From logits to labels at any size. The logits are resized, never the labels, so that outlines stay smooth.

use crate::config::Size;

/// For each position of `to`, its two neighbours in `from` and the share of the second. Pixel centres line up.
fn neighbours(from: usize, to: usize) -> Vec<(usize, usize, f32)> {
    let between = |index: usize| {
        let at = ((index as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
        (at as usize, (at as usize + 1).min(from - 1), at.fract() as f32)
    };
    (0..to).map(between).collect()
}

/// `logits` is one image's `[height, width, outputs]`, at `from`.
pub fn at_size(logits: &[f32], from: Size, to: Size) -> Vec<u8> {
    let outputs = logits.len() / from.pixels();
    let (columns, rows) = (neighbours(from.width, to.width), Vec::from_iter(logits.chunks_exact(from.width * outputs)));
    let (mut labels, mut row) = (Vec::with_capacity(to.pixels()), Vec::new());
    for (above, below, share) in neighbours(from.height, to.height) {
        row.clear();
        row.extend(rows[above].iter().zip(rows[below]).map(|(above, below)| above + share * (below - above)));
        labels.extend(columns.iter().map(|&(left, right, share)| {
            let logit = |output: usize| {
                let (left, right) = (row[left * outputs + output], row[right * outputs + output]);
                left + share * (right - left)
            };
            match outputs {
                1 => u8::from(logit(0) > 0.0),
                _ => {
                    (1..outputs)
                        .fold((0, logit(0)), |best, output| {
                            Some((output as u8, logit(output))).filter(|next| next.1 > best.1).unwrap_or(best)
                        })
                        .0
                }
            }
        }));
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_falls_where_the_interpolated_logits_cross() {
        let row = |width| Size { height: 1, width };
        assert_eq!(at_size(&[-3.0, 1.0], row(2), row(8)), [0, 0, 0, 0, 0, 1, 1, 1]);
        assert_eq!(at_size(&[2.0, 0.0, 1.5, 0.0, 2.0, 1.5], row(2), row(6)), [0, 0, 2, 2, 1, 1]);
    }
}
