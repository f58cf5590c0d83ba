//! A warp's registers. Each holds a value for every lane, so that one instruction is one loop that vectorises.

use std::array::from_fn;

pub const LANES: usize = 32;
/// A bit for each lane.
pub type Mask = u32;

#[derive(Clone, Copy, Debug)]
pub enum Register {
    /// Of up to 32 bits. A predicate is 0 or 1.
    Narrow(usize),
    Wide(usize),
}

/// A type that an instruction reads a register as.
pub trait Value: Copy + PartialOrd + Send + Sync + 'static {
    fn from_register(bits: u64) -> Self;
    fn to_register(self) -> u64;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Value for $integer {
            fn from_register(bits: u64) -> Self {
                bits as Self
            }

            fn to_register(self) -> u64 {
                self as u64
            }
        }
    )*};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

impl Value for f32 {
    fn from_register(bits: u64) -> Self {
        Self::from_bits(bits as u32)
    }

    fn to_register(self) -> u64 {
        self.to_bits().into()
    }
}

impl Value for bool {
    fn from_register(bits: u64) -> Self {
        bits & 1 == 1
    }

    fn to_register(self) -> u64 {
        self.into()
    }
}

/// Aligned, so that no vector lies across two cache lines.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned<T>([T; LANES]);

#[derive(Clone, Default)]
pub struct Registers {
    narrow: Vec<Aligned<u32>>,
    wide: Vec<Aligned<u64>>,
}

impl Registers {
    pub fn add(&mut self, bits: usize, value: u64) -> Register {
        if bits > 32 {
            self.wide.push(Aligned([value; LANES]));
            Register::Wide(self.wide.len() - 1)
        } else {
            self.narrow.push(Aligned([value as u32; LANES]));
            Register::Narrow(self.narrow.len() - 1)
        }
    }

    #[inline(always)]
    pub fn get<T: Value>(&self, register: Register) -> [T; LANES] {
        match register {
            Register::Narrow(index) => {
                let row = &self.narrow[index].0;
                from_fn(|lane| T::from_register(row[lane].into()))
            }
            Register::Wide(index) => {
                let row = &self.wide[index].0;
                from_fn(|lane| T::from_register(row[lane]))
            }
        }
    }

    #[inline(always)]
    pub fn set<T: Value>(&mut self, register: Register, mask: Mask, values: [T; LANES]) {
        match register {
            Register::Narrow(index) => {
                blend(&mut self.narrow[index].0, mask, from_fn(|lane| values[lane].to_register() as u32));
            }
            Register::Wide(index) => blend(&mut self.wide[index].0, mask, from_fn(|lane| values[lane].to_register())),
        }
    }

    /// The lanes in which a predicate holds.
    pub fn mask(&self, predicate: Register) -> Mask {
        let values = self.get::<u32>(predicate);
        (0..LANES).fold(0, |mask, lane| mask | (values[lane] & 1) << lane)
    }
}

#[inline(always)]
fn blend<T: Copy>(row: &mut [T; LANES], mask: Mask, values: [T; LANES]) {
    if mask == Mask::MAX {
        *row = values;
    } else {
        *row = from_fn(|lane| if mask >> lane & 1 == 1 { values[lane] } else { row[lane] });
    }
}

pub fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < LANES).then_some(lane)
    })
}

pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// To the nearest, ties to even.
pub fn to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() { 0x7fff } else { ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16 }
}
