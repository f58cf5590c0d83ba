//! Pixels as a file holds them, before anyone knows whether they are an image or a mask.

use super::fault::Fault;
use super::place::Place;
use super::volume::Segment;
use crate::config::Size;
use crate::limits;
use std::mem::discriminant;

/// `[height, width, channels]`
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    U8(Vec<u8>),
    U16(Vec<u16>),
    F32(Vec<f32>),
}

/// Replaces the vector inside a [`Values`], whatever its type.
macro_rules! map_values {
    ($values:expr, $name:ident => $body:expr) => {
        match $values {
            Values::U8($name) => Values::U8($body),
            Values::U16($name) => Values::U16($body),
            Values::F32($name) => Values::F32($body),
        }
    };
}

impl Values {
    /// Of the first NaN, or value so large that it must be a "no data" marker.
    pub(crate) fn first_unusable(&self) -> Option<usize> {
        // Not far past this, a square overflows.
        const LARGEST: f32 = 1e18;
        let Self::F32(values) = self else { return None };
        values.iter().position(|value| value.is_nan() || value.abs() > LARGEST)
    }

    pub fn get(&self, index: usize) -> f32 {
        match self {
            Self::U8(values) => values[index].into(),
            Self::U16(values) => values[index].into(),
            Self::F32(values) => values[index],
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::U8(values) => values.len(),
            Self::U16(values) => values.len(),
            Self::F32(values) => values.len(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::U8(values) => values,
            Self::U16(values) => bytemuck::cast_slice(values),
            Self::F32(values) => bytemuck::cast_slice(values),
        }
    }

    pub fn into_floats(self) -> Vec<f32> {
        match self {
            Self::U8(values) => values.into_iter().map(Into::into).collect(),
            Self::U16(values) => values.into_iter().map(Into::into).collect(),
            Self::F32(values) => values,
        }
    }

    /// End to end: as bytes if all are, else as floats.
    pub fn concat(all: Vec<Self>) -> Self {
        if all.iter().all(|values| matches!(values, Self::U8(_))) {
            return Self::U8(Vec::from_iter(all.iter().map(Self::bytes)).concat());
        }
        Self::F32(Vec::from_iter(all.into_iter().map(Self::into_floats)).concat())
    }

    /// `more` must be of the same type.
    pub(super) fn append(&mut self, more: &Self) {
        match (self, more) {
            (Self::U8(own), Self::U8(more)) => own.extend(more),
            (Self::U16(own), Self::U16(more)) => own.extend(more),
            (Self::F32(own), Self::F32(more)) => own.extend(more),
            _ => unreachable!("the types were compared"),
        }
    }

    /// Gives the values that are `missing` the lowest of the others, or else 0.
    pub(crate) fn fill_missing(&mut self, missing: impl Fn(f32) -> bool) {
        fn fill<T: Copy + Default + PartialOrd + Into<f32>>(values: &mut [T], missing: impl Fn(f32) -> bool) {
            let real = values.iter().copied().filter(|&value| !missing(value.into()));
            let lowest = real.reduce(|lowest, value| if value < lowest { value } else { lowest }).unwrap_or_default();
            for value in values.iter_mut().filter(|value| missing((**value).into())) {
                *value = lowest;
            }
        }
        match self {
            Self::U8(values) => fill(values, missing),
            Self::U16(values) => fill(values, missing),
            Self::F32(values) => fill(values, missing),
        }
    }

    /// The values in `ranges`.
    pub fn pieces(&self, ranges: impl Iterator<Item = std::ops::Range<usize>>) -> Self {
        map_values!(self, values => Vec::from_iter(ranges.map(|range| &values[range])).concat())
    }

    /// As [`Self::gather`], with 0 where there is no index.
    pub(crate) fn gather_or_zero(&self, indices: impl Iterator<Item = Option<usize>>) -> Self {
        map_values!(self, values => indices.map(|index| index.map(|index| values[index]).unwrap_or_default()).collect())
    }

    /// The values at `indices`.
    pub fn gather(&self, indices: impl Iterator<Item = usize>) -> Self {
        map_values!(self, values => indices.map(|index| values[index]).collect())
    }
}

#[derive(Clone, Debug)]
pub struct Raster {
    pub size: Size,
    pub channels: usize,
    pub values: Values,
    /// If present, the values are indices into it.
    pub palette: Option<Vec<[u8; 3]>>,
    /// Whether the last channel is opacity.
    pub alpha: bool,
    pub lossy: bool,
    /// As EXIF numbers it: 1 is upright.
    pub orientation: u8,
    /// A viewer shows the stored 0 as white. A mask's labels are still the stored values.
    pub white_is_zero: bool,
    /// What a viewer multiplies values of under 8 bits by.
    pub step: u8,
    /// The value that the file's header calls "no data".
    pub no_data: Option<f32>,
    pub place: Place,
    /// If there are any, the channels are their layers.
    pub segments: Vec<Segment>,
}

impl Raster {
    pub fn new(size: Size, channels: usize, values: Values) -> Self {
        Self {
            size,
            channels,
            values,
            palette: None,
            alpha: false,
            lossy: false,
            orientation: 1,
            white_is_zero: false,
            step: 1,
            no_data: None,
            place: Place::Nowhere,
            segments: vec![],
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.size, self.channels) == (other.size, other.channels)
            && discriminant(&self.values) == discriminant(&other.values)
    }

    /// Planes of one size and type, as the channels of one raster.
    pub fn stacked(mut planes: Vec<Self>) -> Result<Self, Fault> {
        let (size, each) = (planes[0].size, planes[0].channels);
        if planes.len() == 1 {
            return Ok(planes.remove(0));
        } else if !planes.iter().all(|plane| plane.is_like(&planes[0])) {
            return Err(Fault::unreadable("its channels differ in size or type"));
        }
        let channels = each * planes.len();
        Self::allowed(size.width, size.height, channels)?;
        let index = |pixel, channel| (channel / each * size.pixels() + pixel) * each + channel % each;
        let indices = (0..size.pixels()).flat_map(|pixel| (0..channels).map(move |channel| index(pixel, channel)));
        let first = planes.remove(0);
        let mut all = first.values;
        for plane in &planes {
            all.append(&plane.values);
        }
        // A channel's palette is only the colour in which a viewer shows it.
        Ok(Self { channels, values: all.gather(indices), palette: None, alpha: false, ..first })
    }

    /// The size from a header, unless it is past a limit.
    pub fn allowed(width: usize, height: usize, channels: usize) -> Result<Size, Fault> {
        let size = Size { height, width };
        if size.pixels() == 0 || channels == 0 {
            Err(Fault::unreadable("it has no pixels"))
        } else if channels > limits::CHANNELS {
            let cause = format!("{channels} channels are past the limit of {}", limits::CHANNELS);
            Err(Fault::unsupported(
                cause,
                "keep the channels that matter, or set `data.image_axes` if they are samples",
            ))
        } else if size.pixels() > limits::PIXELS || size.pixels() * channels > limits::VALUES {
            let cause =
                format!("{size} pixels are past the limit of {} pixels or {} values", limits::PIXELS, limits::VALUES);
            Err(Fault::unsupported(cause, "cut the image and its mask into tiles"))
        } else {
            Ok(size)
        }
    }

    /// Turned as a viewer shows it. `orientation` stays, as a record.
    pub fn upright(self) -> Self {
        // Whether to swap the axes, and then whether to read the stored rows and columns backwards.
        let (swap, rows_back, columns_back) = match self.orientation {
            2 => (false, false, true),
            3 => (false, true, true),
            4 => (false, true, false),
            5 => (true, false, false),
            6 => (true, true, false),
            7 => (true, true, true),
            8 => (true, false, true),
            _ => return Self { orientation: 1, ..self },
        };
        let (stored, channels) = (self.size, self.channels);
        let size = if swap { stored.transposed() } else { stored };
        let indices = (0..size.height).flat_map(|y| (0..size.width).map(move |x| (y, x))).flat_map(|(y, x)| {
            let (y, x) = if swap { (x, y) } else { (y, x) };
            let y = if rows_back { stored.height - 1 - y } else { y };
            let x = if columns_back { stored.width - 1 - x } else { x };
            (y * stored.width + x) * channels..(y * stored.width + x + 1) * channels
        });
        Self { size, values: self.values.gather(indices), place: Place::Nowhere, ..self }
    }
}

/// One byte for each sample of rows that are packed at 1, 2 or 4 bits and padded to whole bytes.
pub fn unpack(packed: &[u8], bits: usize, row_len: usize) -> Vec<u8> {
    let rows = packed.chunks_exact((row_len * bits).div_ceil(8));
    rows.flat_map(|row| (0..row_len).map(move |x| (row[x * bits / 8] >> (8 - bits - x * bits % 8)) & ((1 << bits) - 1)))
        .collect()
}
