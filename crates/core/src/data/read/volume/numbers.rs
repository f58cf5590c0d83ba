//! The number types that volumes are stored in.

use crate::data::read::raster::Values;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
}

impl Number {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub fn values(self, mut bytes: Vec<u8>, is_big_endian: bool) -> Values {
        fn floats<const N: usize>(bytes: &[u8], number: impl Fn([u8; N]) -> f32) -> Values {
            Values::F32(bytes.as_chunks().0.iter().copied().map(number).collect())
        }
        if is_big_endian {
            bytes.chunks_exact_mut(self.bytes()).for_each(<[u8]>::reverse);
        }
        match self {
            Self::U8 => Values::U8(bytes),
            Self::U16 => Values::U16(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect()),
            Self::I8 => floats(&bytes, |own| i8::from_le_bytes(own).into()),
            Self::I16 => floats(&bytes, |own| i16::from_le_bytes(own).into()),
            Self::U32 => floats(&bytes, |own| u32::from_le_bytes(own) as f32),
            Self::I32 => floats(&bytes, |own| i32::from_le_bytes(own) as f32),
            Self::U64 => floats(&bytes, |own| u64::from_le_bytes(own) as f32),
            Self::I64 => floats(&bytes, |own| i64::from_le_bytes(own) as f32),
            Self::F32 => floats(&bytes, f32::from_le_bytes),
            Self::F64 => floats(&bytes, |own| f64::from_le_bytes(own) as f32),
        }
    }
}
