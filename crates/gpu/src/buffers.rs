//! A device, and what lies on it.

use crate::arguments::ExtentLaunch;
use crate::launch::cubecl;
use cubecl::calculate_cube_count_elemwise;
use cubecl::ir::{ElemType, FloatKind};
use cubecl::prelude::*;
use cubecl::server::Handle;
use std::ops::Range;

/// Four neighbouring channels, which is what a thread loads at a time.
pub(crate) type Quad<E> = Vector<E, Const<4>>;
/// Channels are padded to groups of this many.
pub(crate) const GROUP: usize = 16;
/// The threads of a cube, outside the convolutions.
pub(crate) const THREADS: usize = 256;
/// A view of `f32`s must start at a multiple of this.
pub const ALIGNMENT: usize = 64;

/// How maps are stored and multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    F32,
    /// On the tensor cores of compute capability 8.0 and later.
    Bf16,
    /// The tensor cores' division of work, in f32 and slowly, so that any adapter can test it.
    EmulatedCores,
}

#[derive(Clone)]
pub struct Gpu {
    pub client: Client,
    pub arithmetic: Arithmetic,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub handle: Handle,
    len: usize,
    /// Of a value, in bytes.
    size: usize,
}

impl Buffer {
    /// Of `len` values, each `size` bytes long.
    pub fn new(handle: Handle, len: usize, size: usize) -> Self {
        // Kernels count in 32 bits. The words are those of a failed allocation, so that a smaller batch is tried.
        assert!(len < u32::MAX as usize, "can't allocate buffer of {len} values");
        let spare = handle.size_in_used().checked_sub((len * size) as u64).expect("the handle holds the values");
        Self { handle: handle.offset_end(spare), len, size }
    }

    /// Some of these values, sharing their memory.
    pub fn view(&self, range: Range<usize>) -> Self {
        assert!(range.start.is_multiple_of(ALIGNMENT) && range.end <= self.len);
        Self::new(self.handle.clone().offset_start((self.size * range.start) as u64), range.len(), self.size)
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn arg(&self) -> BufferArg {
        // SAFETY: `new` checked the length against the handle.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.len) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub batch: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Layout {
    pub fn pixels(self) -> usize {
        self.batch * self.height * self.width
    }

    /// As stored.
    pub fn shape(self) -> [usize; 4] {
        [self.batch, self.height, self.width, self.groups() * GROUP]
    }

    pub(crate) fn groups(self) -> usize {
        self.channels.div_ceil(GROUP)
    }

    pub(crate) fn quads(self) -> usize {
        self.pixels() * self.groups() * 4
    }

    pub(crate) fn arg(self) -> ExtentLaunch {
        ExtentLaunch::new(self.pixels(), self.height, self.width, self.groups())
    }
}

#[derive(Clone, Debug)]
pub struct Map {
    pub values: Buffer,
    pub layout: Layout,
}

/// A map as its readers see it.
#[derive(Clone, Debug)]
pub struct Features {
    pub raw: Map,
    /// Set if a norm and ReLU are still to be applied: `[4, stored channels]`, with the scale, the shift, the mean and the
    /// inverse of the deviation.
    pub(crate) norm: Option<Buffer>,
}

impl From<Map> for Features {
    fn from(raw: Map) -> Self {
        Self { raw, norm: None }
    }
}

impl Features {
    pub fn layout(&self) -> Layout {
        self.raw.layout
    }

    pub fn is_raw(&self) -> bool {
        self.norm.is_some()
    }

    /// The values, and the norm's table. Without one, they hold its place.
    pub(crate) fn args(&self) -> [BufferArg; 2] {
        [self.raw.values.arg(), self.norm.as_ref().unwrap_or(&self.raw.values).arg()]
    }
}

impl Gpu {
    pub(crate) fn stored(&self) -> ElemType {
        ElemType::Float(if self.arithmetic == Arithmetic::Bf16 { FloatKind::BF16 } else { FloatKind::F32 })
    }

    /// Holds whatever its last user left.
    pub fn floats(&self, len: usize) -> Buffer {
        Buffer::new(self.client.empty(4 * len), len, 4)
    }

    pub fn upload(&self, bytes: &[u8]) -> Buffer {
        Buffer::new(self.client.create(as_words(bytes)), bytes.len().div_ceil(4), 4)
    }

    /// Replaces what [`Self::upload`] put there, after the work that has been launched.
    pub fn write(&self, buffer: &Buffer, bytes: &[u8]) {
        assert_eq!(bytes.len().div_ceil(4), buffer.len);
        self.client.write(&buffer.handle, as_words(bytes));
    }

    /// For an output that a kernel's variant doesn't use.
    pub(crate) fn unused(&self) -> Buffer {
        self.floats(4)
    }

    pub(crate) fn stored_values(&self, len: usize) -> Buffer {
        let size = if self.arithmetic == Arithmetic::Bf16 { 2 } else { 4 };
        Buffer::new(self.client.empty(size * len), len, size)
    }

    pub(crate) fn map(&self, layout: Layout) -> Map {
        Map { values: self.stored_values(4 * layout.quads()), layout }
    }

    /// At least `threads` threads, in cubes of [`cube`].
    pub(crate) fn cubes_for(&self, threads: usize) -> CubeCount {
        calculate_cube_count_elemwise(&self.client, threads, cube())
    }
}

/// Padded to 32-bit words, because WGSL has no bytes.
fn as_words(bytes: &[u8]) -> cubecl::bytes::Bytes {
    let len = bytes.len().next_multiple_of(4);
    let mut padded = Vec::with_capacity(len);
    padded.extend_from_slice(bytes);
    padded.resize(len, 0);
    cubecl::bytes::Bytes::from_bytes_vec(padded)
}

pub(crate) fn cube() -> CubeDim {
    CubeDim::new_1d(THREADS as u32)
}

/// Four values from `first` on, with zeros past the end.
#[cube]
pub(crate) fn quad_at(values: &[f32], first: usize) -> Quad<f32> {
    let mut quad = Quad::<f32>::new(0.0f32);
    #[unroll]
    for lane in 0..4usize {
        if first + lane < values.len() {
            quad.insert(lane, values[first + lane]);
        }
    }
    quad
}

/// The reverse of [`quad_at`].
#[cube]
pub(crate) fn store_quad(values: &mut [f32], first: usize, quad: Quad<f32>) {
    #[unroll]
    for lane in 0..4usize {
        if first + lane < values.len() {
            values[first + lane] = quad.extract(lane);
        }
    }
}

/// Zeros unless `wanted`.
#[cube]
pub(crate) fn read_if<E: Float, N: Size, Words: Size>(
    wanted: bool,
    values: &[Vector<E, N>],
    at: usize,
) -> Vector<E, N> {
    let size = E::size();
    if comptime![size == 2] {
        // As whole words, or NVRTC chooses each half on its own.
        let mut words = Vector::<u32, Words>::new(0u32);
        if wanted {
            words = Vector::<u32, Words>::reinterpret(values[at]);
        }
        Vector::<E, N>::reinterpret(words)
    } else {
        let mut value = Vector::<E, N>::new(E::new(0.0f32));
        if wanted {
            value = values[at];
        }
        value
    }
}

#[cube]
pub(crate) fn byte_at(words: &[u32], index: usize) -> u32 {
    (words[index / 4] >> (8 * (index % 4) as u32)) & 255
}

#[cube]
pub(crate) fn quad_of<E: Float>(a: E, b: E, c: E, d: E) -> Quad<E> {
    let mut quad = Quad::<E>::new(a);
    quad.insert(1usize, b);
    quad.insert(2usize, c);
    quad.insert(3usize, d);
    quad
}
