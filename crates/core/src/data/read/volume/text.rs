//! A header that is lines of names and values.

use crate::data::read::fault::Fault;
use crate::limits;
use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::str::FromStr;

/// Names are in lower case, and without spaces.
pub struct Fields(HashMap<String, String>);

impl Fields {
    /// Reads up to the line that `is_last`, or to the end. `split` gives a line's name and value.
    pub fn read(
        reader: &mut dyn BufRead,
        split: fn(&str) -> Option<(&str, &str)>,
        is_last: fn(&str) -> bool,
    ) -> Result<Self, Fault> {
        let mut fields = HashMap::new();
        for line in reader.take(limits::VOLUME_HEADER_BYTES).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_start_matches('\u{feff}').trim();
            fields.extend(split(line).map(|(name, value)| (name.to_lowercase().replace(' ', ""), value.trim().into())));
            if is_last(line) {
                break;
            }
        }
        Ok(Self(fields))
    }

    /// Under the first of these names that it has.
    pub fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.0.get(*name)).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str, Fault> {
        self.text(&[name]).ok_or_else(|| Fault::unreadable(format!("its header has no `{name}`")))
    }

    /// Fails unless there are `count` of them.
    pub fn numbers<T: FromStr>(&self, names: &[&str], count: usize) -> Result<Option<Vec<T>>, Fault> {
        let parse = |text: &str| {
            let words = text.split([' ', '\t', ',', '(', ')']).filter(|word| !word.is_empty() && *word != "none");
            let numbers: Option<Vec<T>> = words.map(|word| word.parse().ok()).collect();
            let malformed = || Fault::unreadable(format!("`{}` in its header isn't {count} numbers", names[0]));
            numbers.filter(|numbers| numbers.len() == count).ok_or_else(malformed)
        };
        self.text(names).map(parse).transpose()
    }

    pub fn number<T: FromStr>(&self, names: &[&str]) -> Result<Option<T>, Fault> {
        Ok(self.numbers(names, 1)?.and_then(|mut one| one.pop()))
    }

    /// The length of each of the 2 to 4 axes, from the fastest.
    pub fn sizes(&self, rank: &str, sizes: &str) -> Result<Vec<usize>, Fault> {
        self.required(rank)?;
        self.required(sizes)?;
        match self.number(&[rank])?.unwrap_or(0) {
            rank @ 2..=4 => Ok(self.numbers(&[sizes], rank)?.unwrap_or_default()),
            rank => Err(super::unusual(format!("{rank} axes"))),
        }
    }
}

/// Of two or three axes, from the fastest. Vectors of two numbers lie in the axial plane.
pub fn grid(sizes: &[usize], steps: &[Vec<f64>], origin: &[f64]) -> Result<super::Grid, Fault> {
    use super::grid::{Vector, cross, length, scaled};
    let vector = |numbers: &[f64]| -> Vector { std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or(0.0)) };
    let [columns, rows] = [0, 1].map(|axis| vector(&steps[axis]));
    let normal = cross(columns, rows);
    let planes = steps.get(2).map_or_else(|| scaled(normal, length(normal).recip()), |step| vector(step));
    super::Grid::new([sizes.get(2).copied().unwrap_or(1), sizes[1], sizes[0]], [planes, rows, columns], vector(origin))
}

/// For a header that has no directions.
pub fn along_axes(spacing: &[f64]) -> Vec<Vec<f64>> {
    let step = |(axis, &spacing): (usize, &f64)| (0..3).map(|own| if own == axis { spacing } else { 0.0 }).collect();
    spacing.iter().enumerate().map(step).collect()
}
