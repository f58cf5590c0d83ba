//! A mask in memory: rows of runs, each naming one of the mask's distinct values.

pub mod canvas;
mod layers;
pub mod placing;
mod read;
pub mod segments;

use super::fault::Fault;
use crate::config::{MaskValue, Size};
use crate::data::stamp;
use crate::limits;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::ops::Range;

/// How a file held the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Encoding {
    Grey,
    Floats,
    Palette,
    Colour,
    Alpha,
    /// With this many channels.
    OneHot(usize),
    Shapes,
}

#[derive(Clone, Copy, Debug, bytemuck::NoUninit)]
#[repr(C)]
struct Run {
    /// The column after its last pixel.
    end: u32,
    id: u32,
}

/// What reading a mask had to decide.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Doubts {
    /// A viewer shows its 0 as white.
    pub white_is_zero: bool,
    /// Shapes that lie mostly outside it.
    pub outside: usize,
    /// Pixels that several classes claim.
    pub contested: u64,
    /// Its own grid has other voxels than its image's.
    pub is_resampled: bool,
    /// The share of its labels that lay outside the image.
    pub cut_off: f32,
    /// The value that a map's header calls "no data".
    pub no_data: Option<f32>,
}

#[derive(Clone, Debug)]
pub struct Mask {
    pub size: Size,
    pub values: Vec<MaskValue>,
    pub encoding: Encoding,
    pub lossy: bool,
    /// The EXIF orientation that was applied.
    pub orientation: u8,
    pub doubts: Doubts,
    /// Set if it doesn't reach all of a map's pixels.
    pub unlabelled: Option<Vec<bool>>,
    palette: Option<Vec<[u8; 3]>>,
    runs: Vec<Run>,
}

/// One value's pixels in one mask, or in many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub pixels: u64,
    /// Sides of its pixels that touch a lower value.
    pub below: u64,
    /// And a higher one.
    pub above: u64,
    /// Sides on the edge of the picture.
    pub border: u64,
}

impl Extent {
    pub fn outline(self) -> u64 {
        self.below + self.above
    }

    /// About the width of a line, and the radius of a disc.
    pub fn thickness(self) -> f64 {
        2.0 * self.pixels as f64 / self.outline().max(1) as f64
    }

    /// An area, as opposed to a rim or specks.
    pub fn is_solid(self) -> bool {
        self.thickness() > 2.5
    }
}

impl std::ops::AddAssign for Extent {
    fn add_assign(&mut self, other: Self) {
        self.pixels += other.pixels;
        self.below += other.below;
        self.above += other.above;
        self.border += other.border;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    pub value: MaskValue,
    pub extent: Extent,
    /// The colour that a palette shows it in.
    pub shown: Option<[u8; 3]>,
}

impl Mask {
    /// `keys` has one entry a pixel, and `value` says what each stands for.
    pub(crate) fn from_keys<K: Copy + Eq + Hash>(
        size: Size,
        keys: &[K],
        encoding: Encoding,
        value: impl Fn(K) -> MaskValue,
    ) -> Result<Self, Fault> {
        let mut values = Vec::new();
        let mut runs = Vec::new();
        let mut by_key = HashMap::new();
        let mut by_value = HashMap::new();
        for row in keys.chunks_exact(size.width) {
            let mut start = 0;
            while let Some(&key) = row.get(start) {
                let id = *by_key.entry(key).or_insert_with(|| {
                    *by_value.entry(value(key)).or_insert_with_key(|value: &MaskValue| {
                        values.push(value.clone());
                        values.len() as u32 - 1
                    })
                });
                start += run_length(&row[start..], key);
                runs.push(Run { end: start as u32, id });
            }
            if values.len() > limits::MASK_VALUES {
                let cause = format!("a mask with over {} different values is a photograph", limits::MASK_VALUES);
                return Err(Fault::unsupported(cause, "check that `data.images` and `data.masks` aren't swapped"));
            }
        }
        Ok(Self {
            size,
            values,
            encoding,
            lossy: false,
            orientation: 1,
            doubts: Doubts::default(),
            unlabelled: None,
            palette: None,
            runs,
        })
    }

    fn rows(&self) -> impl Iterator<Item = &[Run]> {
        self.runs.split_inclusive(|run| run.end as usize == self.size.width)
    }

    pub fn digest(&self) -> u64 {
        let values: String = self.values.iter().map(|value| format!("{value}\n")).collect();
        stamp::lasting_digest(self.size, [values.as_bytes(), bytemuck::cast_slice(&self.runs)])
    }

    /// In the order of the values. Where categories overlap, each counts the pixels.
    pub fn tallies(&self) -> Vec<Tally> {
        let mut extents = vec![Extent::default(); self.values.len()];
        let mut previous: &[Run] = &[];
        for (y, row) in self.rows().enumerate() {
            let on_border = u64::from(y == 0) + u64::from(y + 1 == self.size.height);
            let mut start = 0;
            for run in row {
                let extent = &mut extents[run.id as usize];
                let len = u64::from(run.end - start);
                extent.pixels += len;
                extent.border +=
                    on_border * len + u64::from(start == 0) + u64::from(run.end as usize == self.size.width);
                start = run.end;
            }
            for [left, right] in row.array_windows() {
                self.touch(&mut extents, [left.id, right.id], 1);
            }
            let mut upper = previous.iter().peekable();
            let mut lower = row.iter().peekable();
            let mut start = 0;
            while let (Some(above), Some(below)) = (upper.peek(), lower.peek()) {
                let end = above.end.min(below.end);
                self.touch(&mut extents, [above.id, below.id], end - start);
                start = end;
                upper.next_if(|run| run.end == end);
                lower.next_if(|run| run.end == end);
            }
            previous = row;
        }
        let shown = |value: &MaskValue| self.palette.as_ref()?.get(usize::try_from(value.as_whole()?).ok()?).copied();
        let mut by_value = BTreeMap::<_, Extent>::new();
        for (value, extent) in self.values.iter().zip(extents) {
            for part in value.parts() {
                *by_value.entry(part).or_default() += extent;
            }
        }
        by_value.into_iter().map(|(value, extent)| Tally { shown: shown(&value), value, extent }).collect()
    }

    /// Each run of one value: its row, its columns, and its place in [`Self::values`].
    pub fn spans(&self) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        self.rows().enumerate().flat_map(|(y, row)| {
            let starts = [0].into_iter().chain(row.iter().map(|run| run.end as usize));
            starts.zip(row).map(move |(start, run)| (y, start..run.end as usize, run.id as usize))
        })
    }

    fn touch(&self, extents: &mut [Extent], ids: [u32; 2], sides: u32) {
        let [a, b] = ids.map(|id| id as usize);
        if a != b {
            let (low, high) = if self.values[a] < self.values[b] { (a, b) } else { (b, a) };
            extents[low].above += u64::from(sides);
            extents[high].below += u64::from(sides);
        }
    }

    pub fn resized(self, size: Size) -> Result<Self, Fault> {
        let ids = self.to_labels(size, &Vec::from_iter(0..self.values.len() as u32));
        let Self { values, runs, .. } =
            Self::from_keys(size, &ids, self.encoding, |id| self.values[id as usize].clone())?;
        Ok(Self { size, values, runs, unlabelled: None, ..self })
    }

    /// Whether it has more values than labels would make, as soft edges or noise give.
    pub fn is_soft(&self) -> bool {
        self.lossy || self.values.len() > 32
    }

    /// For each value, whether it is in the brighter half.
    pub fn bright_values(&self) -> Vec<bool> {
        let level = |value: &MaskValue| match value {
            MaskValue::Colour(rgb) => rgb.iter().copied().max().map_or(0.0, f64::from),
            _ => value.number().unwrap_or(1.0),
        };
        // JPEG's noise in an empty mask is no object.
        let least = if self.lossy { 64.0 } else { 0.0 };
        let top = self.values.iter().map(level).fold(least, f64::max);
        self.values.iter().map(|value| level(value) > top / 2.0).collect()
    }

    /// One label a pixel at `size`, each taken from the nearest pixel: labels are never blended.
    /// `labels` has an entry for each of [`Self::values`].
    pub fn to_labels<T: Copy + Default>(&self, size: Size, labels: &[T]) -> Vec<T> {
        let rows: Vec<_> = self.rows().collect();
        let mut result = vec![T::default(); size.pixels()];
        for (y, target) in result.chunks_exact_mut(size.width).enumerate() {
            let mut start = 0;
            for run in rows[(2 * y + 1) * self.size.height / (2 * size.height)] {
                // The first pixel whose centre lies past the run.
                let end = (2 * run.end as usize * size.width).div_ceil(self.size.width) / 2;
                target[start..end].fill(labels[run.id as usize]);
                start = end;
            }
        }
        result
    }
}

fn run_length<K: Copy + Eq>(row: &[K], key: K) -> usize {
    const STRIDE: usize = 32;
    let same = |chunk: &&[K; STRIDE]| chunk.iter().fold(true, |same, &other| same & (other == key));
    let whole = STRIDE * row.as_chunks().0.iter().take_while(same).count();
    whole + row[whole..].iter().take_while(|&&other| other == key).count()
}
