//! The instruction sets, and one vector type over all of them.

use pulp::Simd;
use std::ops::{Add, Mul, Sub};

/// An instruction set that this machine can run.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Token);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Token {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar,
    /// AVX-512's width in plain arithmetic, so that its blocking is tested on any machine.
    #[cfg(test)]
    Emulated512,
}

impl Isa {
    /// Fastest first.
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

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Token::Avx512(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Token::Avx2(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Token::Neon(_) => "NEON",
            Token::Scalar => "no SIMD",
            #[cfg(test)]
            Token::Emulated512 => "emulated 512-bit",
        }
    }

    /// The `f32`s in a vector.
    pub fn lanes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            S::F32_LANES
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
        }
    };
}

/// Compiles `$body` with the instruction set enabled. What it calls on vectors must be `#[inline(always)]`.
macro_rules! vectorized {
    ($simd:expr, $body:block) => {
        pulp::Simd::vectorize(
            $simd,
            #[inline(always)]
            move || $body,
        )
    };
}

pub(crate) use {dispatch, vectorized};

/// Whether unchecked accesses are checked after all.
pub(crate) const CHECKED: bool = cfg!(any(test, debug_assertions));

#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Simd>(S, S::f32s);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self::splat(simd, 0.0)
    }

    #[inline(always)]
    pub fn load(simd: S, values: &[f32], at: usize) -> Self {
        Self(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[at..at + S::F32_LANES])))
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], at: usize) {
        values[at..at + S::F32_LANES].copy_from_slice(bytemuck::cast_slice(&[self.1]));
    }

    /// # Safety
    /// A whole vector must fit in `values` at `at`.
    #[inline(always)]
    pub unsafe fn load_unchecked(simd: S, values: &[f32], at: usize) -> Self {
        assert!(!CHECKED || at + S::F32_LANES <= values.len());
        // SAFETY: in bounds by the caller's promise, and any bits are a valid vector.
        Self(simd, unsafe { values.as_ptr().add(at).cast::<S::f32s>().read_unaligned() })
    }

    /// # Safety
    /// A whole vector must fit in `values` at `at`.
    #[inline(always)]
    pub unsafe fn store_unchecked(self, values: &mut [f32], at: usize) {
        assert!(!CHECKED || at + S::F32_LANES <= values.len());
        // SAFETY: in bounds by the caller's promise.
        unsafe { self.write(values.as_mut_ptr().add(at)) }
    }

    /// # Safety
    /// `to` must be valid for writing a whole vector.
    #[inline(always)]
    pub unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<S::f32s>().write_unaligned(self.1) }
    }

    #[inline(always)]
    pub fn add_to(self, values: &mut [f32], at: usize) {
        (self + Self::load(self.0, values, at)).store(values, at);
    }

    /// `self * factor + addend`
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    /// `self * factor + addend`, for a constant factor.
    #[inline(always)]
    pub fn times_plus(self, factor: f32, addend: Self) -> Self {
        self.mul_add(Self::splat(self.0, factor), addend)
    }

    /// `then` in the lanes where `self < bound`; `otherwise` elsewhere, and where either is NaN.
    #[inline(always)]
    pub fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0, self.0.select_f32s(self.0.less_than_f32s(self.1, bound.1), then.1, otherwise.1))
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $instruction:ident) => {
        impl<S: Simd> $trait for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$instruction(self.1, other.1))
            }
        }
    };
}

operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);

impl<S: Simd> Mul<f32> for Vector<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32) -> Self {
        self * Self::splat(self.0, factor)
    }
}
