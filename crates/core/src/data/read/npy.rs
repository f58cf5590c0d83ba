//! NumPy arrays, read by their header: any plain type, byte order or memory order.

use super::pair::Part;
use super::unpack::unpacked;
use super::{Fault, Raster, Values, map, map_file, of_mapping};
use crate::config::Size;
use crate::{files, limits};
use memmap2::MmapMut;
use ndarray_npy::npy::header::Header;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use zip::ZipArchive;

const PICKLED: &str = "if you trust the file, save its pixels as one plain array: \
                       v = np.load(\"old.npy\", allow_pickle=True); \
                       np.save(\"old.npy\", v.item()[\"masks\"] if v.ndim == 0 else np.stack(v)); \
                       a dict from another program than Cellpose has another key";
const TEXT: &str = "this array holds text";

#[derive(Clone, Debug)]
pub struct Layout {
    pub shape: Vec<usize>,
    fortran: bool,
    big_endian: bool,
    /// NumPy's letter for the type, and its size.
    kind: (u8, usize),
    start: usize,
}

impl Layout {
    /// Reads the header of an array that is `len` bytes long.
    pub fn read(mut reader: impl Read, len: u64) -> Result<Self, Fault> {
        let mut bytes = Vec::new();
        reader.by_ref().take(limits::NPY_HEADER_BYTES as u64).read_to_end(&mut bytes)?;
        let start = match bytes[..] {
            [0x93, b'N', b'U', b'M', b'P', b'Y', 1, _, a, b, ..] => 10 + usize::from(u16::from_le_bytes([a, b])),
            [0x93, b'N', b'U', b'M', b'P', b'Y', _, _, a, b, c, d, ..] => {
                12 + u32::from_le_bytes([a, b, c, d]) as usize
            }
            [0x80, ..] => return Err(Fault::unsupported("this is a pickle, which is never opened", PICKLED)),
            _ => return Err(Fault::unreadable("it is not a NumPy array")),
        };
        let header = bytes.get_mut(..start).ok_or_else(|| Fault::unreadable("its header is cut short or too long"))?;
        // Python 2 wrote a shape as (40L, 52L).
        for at in 11..start {
            if header[at] == b'L' && header[at - 1].is_ascii_digit() {
                header[at] = b' ';
            }
        }
        // A plain array's header has one dictionary and one tuple. The parser's time explodes with nesting.
        if header[10..].iter().filter(|byte| b"([{".contains(byte)).count() > 3 {
            return Err(Fault::unsupported("this array holds records", "save the one field that holds the pixels"));
        }
        let header = Header::from_reader(&mut &*header)?;
        let descriptor = header.type_descriptor.as_string().map_or(&b""[..], |text| text.as_bytes());
        let (order, kind) = match *descriptor {
            [order, b'b', b'1'] => (order, (b'u', 1)),
            [order, kind @ (b'u' | b'i'), size @ (b'1' | b'2' | b'4' | b'8')]
            | [order, kind @ b'f', size @ (b'2' | b'4' | b'8')] => (order, (kind, usize::from(size - b'0'))),
            [_, b'U' | b'S', ..] => return Err(Fault::unsupported(TEXT, "move it out of the folder")),
            [_, b'O', ..] => {
                return Err(Fault::unsupported("this array holds pickled objects, which are never opened", PICKLED));
            }
            _ => {
                let cause = format!("the array type {} is not supported", header.type_descriptor);
                return Err(Fault::unsupported(cause, "save it as integers or floats: array.astype(\"float32\")"));
            }
        };
        let needed = header.shape.iter().fold(kind.1, |bytes, &side| bytes.saturating_mul(side)).saturating_add(start);
        if needed as u64 > len {
            return Err(Fault::unreadable(format!(
                "it ends early: shape {:?} needs {needed} bytes, and it has {len}",
                header.shape
            )));
        }
        Ok(Self { shape: header.shape, fortran: header.layout.is_fortran(), big_endian: order == b'>', kind, start })
    }

    pub fn of(part: &Part) -> Result<Self, Fault> {
        let file = files::open(&part.path)?;
        let Some(member) = &part.member else {
            return Self::read(&file, file.metadata()?.len());
        };
        let mut archive = ZipArchive::new(BufReader::new(file))?;
        let member = archive.by_name(member)?;
        let len = member.size();
        Self::read(member, len)
    }

    fn stride(&self, axis: usize) -> usize {
        if self.fortran { &self.shape[..axis] } else { &self.shape[axis + 1..] }.iter().product()
    }
}

/// Whether it is a list of names or numbers that only accompanies the pixels.
pub fn is_side_table(part: &Part) -> bool {
    match Layout::of(part) {
        Ok(layout) => layout.shape.len() < 2,
        Err(fault) => matches!(fault, Fault::Unsupported { cause, .. } if cause == TEXT),
    }
}

/// The arrays in a .npz.
pub fn members(path: &Path) -> Result<Vec<String>, Fault> {
    let mut archive = ZipArchive::new(BufReader::new(files::open(path)?))?;
    let mut names = Vec::new();
    for index in 0..archive.len() {
        names.push(archive.by_index_raw(index)?.name()?.into_owned());
    }
    names.retain(|name| name.ends_with(".npy"));
    Ok(names)
}

pub struct Array {
    bytes: MmapMut,
    layout: Layout,
    /// Keeps it in the cache.
    _cached: Option<File>,
}

impl Array {
    pub fn open(part: &Part, scratch: &Path) -> Result<Self, Fault> {
        let mut cached = None;
        let bytes = match &part.member {
            None => map(&part.path)?,
            Some(member) if part.index().is_some() => map_file(cached.insert(unpacked(&part.path, member, scratch)?))?,
            Some(member) => {
                let mut archive = ZipArchive::new(BufReader::new(files::open(&part.path)?))?;
                let mut member = archive.by_name(member)?;
                let mut bytes = MmapMut::map_anon((member.size() as usize).min(limits::VALUES * size_of::<f64>()))
                    .map_err(of_mapping)?;
                member.read_exact(&mut bytes)?;
                // Reading past the end checks the CRC.
                member.read(&mut [0]).map(|_| bytes)?
            }
        };
        Ok(Self { layout: Layout::read(&*bytes, bytes.len() as u64)?, bytes, _cached: cached })
    }

    /// `axes` names each axis, as in `NHWC`.
    pub fn picture(&self, axes: &str, row: Option<usize>) -> Result<Raster, Fault> {
        let layout = &self.layout;
        let axis = |name| {
            axes.find(name).and_then(|axis| Some((*layout.shape.get(axis)?, layout.stride(axis)))).unwrap_or((1, 0))
        };
        let [rows, down, across, channels] = ['N', 'H', 'W', 'C'].map(axis);
        if layout.shape.len() != axes.len() || row.unwrap_or(0) >= rows.0 {
            return Err(Fault::unreadable("it changed while it was being read"));
        }
        let size = Raster::allowed(across.0, down.0, channels.0)?;
        let window = Window {
            data: &self.bytes[layout.start..],
            first: row.unwrap_or(0) * rows.1,
            size,
            layout,
            strides: [down.1, across.1, channels.1],
            channels: channels.0,
        };
        let values = match layout.kind {
            (b'u', 1) => Values::U8(window.read(u8::from_le_bytes)),
            (b'u', 2) => Values::U16(window.read(u16::from_le_bytes)),
            (b'u', 4) => Values::F32(window.read(|bytes| u32::from_le_bytes(bytes) as f32)),
            (b'u', _) => Values::F32(window.read(|bytes| u64::from_le_bytes(bytes) as f32)),
            (b'i', 1) => Values::F32(window.read(|bytes| i8::from_le_bytes(bytes).into())),
            (b'i', 2) => Values::F32(window.read(|bytes| i16::from_le_bytes(bytes).into())),
            (b'i', 4) => Values::F32(window.read(|bytes| i32::from_le_bytes(bytes) as f32)),
            (b'i', _) => Values::F32(window.read(|bytes| i64::from_le_bytes(bytes) as f32)),
            (_, 2) => Values::F32(window.read(|bytes| half::f16::from_le_bytes(bytes).into())),
            (_, 4) => Values::F32(window.read(f32::from_le_bytes)),
            _ => Values::F32(window.read(|bytes| f64::from_le_bytes(bytes) as f32)),
        };
        Ok(Raster::new(size, channels.0, values))
    }
}

/// One picture of an array.
struct Window<'a> {
    data: &'a [u8],
    layout: &'a Layout,
    first: usize,
    size: Size,
    channels: usize,
    strides: [usize; 3],
}

impl Window<'_> {
    fn read<const BYTES: usize, T>(&self, convert: impl Fn([u8; BYTES]) -> T) -> Vec<T> {
        let elements = self.data.as_chunks::<BYTES>().0;
        let [down, across, deep] = self.strides;
        let mut values = Vec::with_capacity(self.size.pixels() * self.channels);
        for y in 0..self.size.height {
            for x in 0..self.size.width {
                values.extend((0..self.channels).map(|channel| {
                    let mut bytes = elements[self.first + y * down + x * across + channel * deep];
                    if self.layout.big_endian {
                        bytes.reverse();
                    }
                    convert(bytes)
                }));
            }
        }
        values
    }
}
