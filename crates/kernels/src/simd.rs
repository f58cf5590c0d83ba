//! The instruction sets, and one vector type over all of them.

use crate::unit::{Lanes, Unit};
use pulp::Simd;
use std::ops::{Add, Mul, Sub};

/// An instruction set that this machine can run, in `f32` or in bf16.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Token);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "x86_64")]
    Bf16(crate::unit::Bf16),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar,
    /// AVX-512's width in plain arithmetic, so that its blocking is tested on any machine.
    #[cfg(test)]
    Emulated512,
    #[cfg(test)]
    EmulatedBf16,
}

impl Isa {
    /// In `f32`, the fastest first.
    pub fn available() -> Vec<Self> {
        let tokens = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Token::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Token::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Token::Neon),
            Some(Token::Scalar),
            #[cfg(test)]
            Some(Token::Emulated512),
        ];
        tokens.into_iter().flatten().map(Self).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    /// `None` if the machine has no bf16 instructions.
    pub fn bf16() -> Option<Self> {
        cfg_select! {
            target_arch = "x86_64" => crate::unit::Bf16::try_new().map(|unit| Self(Token::Bf16(unit))),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Token::Bf16(_) => "AVX-512 BF16",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "NEON",
            Token::Scalar => "no SIMD",
            #[cfg(test)]
            Token::Emulated512 => "emulated 512-bit",
            #[cfg(test)]
            Token::EmulatedBf16 => "emulated bf16",
        }
    }

    /// The `f32`s in a vector.
    pub fn lanes(self) -> usize {
        fn of<S: Unit>(_: S) -> usize {
            S::LANES
        }
        dispatch!(self, simd => of(simd))
    }

    /// The stored numbers in an `f32`'s place.
    pub fn packing(self) -> usize {
        fn of<S: Unit>(_: S) -> usize {
            S::PACKING
        }
        dispatch!(self, simd => of(simd))
    }
}

/// Evaluates `$body` with `$simd` bound to the instruction set's own type.
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Bf16($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon($simd) => $body,
            $crate::simd::Token::Scalar => {
                let $simd = pulp::Scalar;
                $body
            }
            #[cfg(test)]
            $crate::simd::Token::Emulated512 => {
                let $simd = pulp::Scalar512b;
                $body
            }
            #[cfg(test)]
            $crate::simd::Token::EmulatedBf16 => {
                let $simd = $crate::unit::EmulatedBf16;
                $body
            }
        }
    };
}

/// Compiles `$body` with the instruction set enabled. What it calls on vectors must be `#[inline(always)]`.
macro_rules! vectorized {
    ($simd:expr, $body:block) => {
        $crate::unit::Unit::enter(
            $simd,
            #[inline(always)]
            move || $body,
        )
    };
}

pub(crate) use {dispatch, vectorized};

/// Of the widest vector.
pub(crate) const MOST_LANES: usize = 16;

/// Whether unchecked accesses are checked after all.
pub(crate) const CHECKED: bool = cfg!(any(test, debug_assertions));

#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Unit>(S, Lanes<S>);

impl<S: Unit> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.plain().splat_f32s(value))
    }

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self::splat(simd, 0.0)
    }

    #[inline(always)]
    pub fn load(simd: S, values: &[f32], at: usize) -> Self {
        Self(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[at..at + S::LANES])))
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], at: usize) {
        values[at..at + S::LANES].copy_from_slice(bytemuck::cast_slice(&[self.1]));
    }

    /// # Safety
    /// A whole vector must fit in `values` at `at`.
    #[inline(always)]
    pub unsafe fn load_unchecked(simd: S, values: &[f32], at: usize) -> Self {
        assert!(!CHECKED || at + S::LANES <= values.len());
        // SAFETY: in bounds by the caller's promise, and any bits are a valid vector.
        Self(simd, unsafe { values.as_ptr().add(at).cast::<Lanes<S>>().read_unaligned() })
    }

    /// # Safety
    /// A whole vector must fit in `values` at `at`.
    #[inline(always)]
    pub unsafe fn store_unchecked(self, values: &mut [f32], at: usize) {
        assert!(!CHECKED || at + S::LANES <= values.len());
        // SAFETY: in bounds by the caller's promise.
        unsafe { self.0.plain().narrow(self.1, values.as_mut_ptr(), at) }
    }

    /// From the `at`th of the stored numbers in `words`.
    ///
    /// # Safety
    /// A whole vector must fit there.
    #[inline(always)]
    pub unsafe fn widen(simd: S, words: &[f32], at: usize) -> Self {
        assert!(!CHECKED || at + S::LANES <= S::PACKING * words.len());
        // SAFETY: the caller's promise.
        Self(simd, unsafe { simd.widen(words.as_ptr(), at) })
    }

    /// The reverse of [`Self::widen`].
    ///
    /// # Safety
    /// A whole vector must fit in `words` at `at`, and no other task may touch it.
    #[inline(always)]
    pub unsafe fn narrow(self, words: *mut [f32], at: usize) {
        assert!(!CHECKED || at + S::LANES <= S::PACKING * words.len());
        // SAFETY: the caller's promise.
        unsafe { self.0.narrow(self.1, words.cast(), at) }
    }

    /// Writes part of a matrix's `row`, whose words it may share with its neighbour. Rows must come in order, and an odd
    /// number of them ends beside zeros.
    ///
    /// # Safety
    /// A whole vector of words must fit in `words` at `at`, and no other task may touch it.
    #[inline(always)]
    pub unsafe fn pack(self, words: *mut [f32], at: usize, row: usize) {
        assert!(!CHECKED || at + S::LANES <= words.len());
        let plain = self.0.plain();
        let words = words.cast::<f32>();
        // SAFETY: the caller's promise.
        unsafe {
            let first = if row.is_multiple_of(S::PACKING) { None } else { Some(plain.widen(words, at)) };
            plain.narrow(self.0.pack(self.1, first), words, at);
        }
    }

    /// Takes both as words of stored numbers, and adds their products to `sums`.
    #[inline(always)]
    pub fn dot(self, right: Self, sums: Self) -> Self {
        Self(self.0, self.0.dot(self.1, right.1, sums.1))
    }

    #[inline(always)]
    pub fn add_to(self, values: &mut [f32], at: usize) {
        (self + Self::load(self.0, values, at)).store(values, at);
    }

    /// `self * factor + addend`
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.plain().mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    /// `self * factor + addend`, for a constant factor.
    #[inline(always)]
    pub fn times_plus(self, factor: f32, addend: Self) -> Self {
        self.mul_add(Self::splat(self.0, factor), addend)
    }

    /// `then` in the lanes where `self < bound`; `otherwise` elsewhere, and where either is NaN.
    #[inline(always)]
    pub fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0, self.0.plain().select_f32s(self.0.plain().less_than_f32s(self.1, bound.1), then.1, otherwise.1))
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $instruction:ident) => {
        impl<S: Unit> $trait for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.plain().$instruction(self.1, other.1))
            }
        }
    };
}

operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);

impl<S: Unit> Mul<f32> for Vector<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        self * Self::splat(self.0, factor)
    }
}
