//! What a kernel is generic over: an instruction set, and the number type in which it stores and multiplies.
//!
//! Memory is counted in 32-bit words, typed as `f32`. A word holds one `f32` or two bf16s. Sums are always `f32`.

use pulp::Simd;

pub(crate) type Lanes<S> = <<S as Unit>::Simd as Simd>::f32s;

pub(crate) trait Unit: Copy + Send + Sync {
    /// The same instruction set in `f32`.
    type Simd: Simd;
    const LANES: usize = <Self::Simd as Simd>::F32_LANES;
    /// The numbers in a word.
    const PACKING: usize;

    fn plain(self) -> Self::Simd;

    /// Runs `work` with the instruction set enabled.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `LANES` stored numbers must be readable from the `at`th after `words`.
    unsafe fn widen(self, words: *const f32, at: usize) -> Lanes<Self>;

    /// # Safety
    /// `LANES` stored numbers must be writable from the `at`th after `words`.
    unsafe fn narrow(self, values: Lanes<Self>, words: *mut f32, at: usize);

    /// Each value as the first number of a word, or as the second of `first`'s.
    fn pack(self, values: Lanes<Self>, first: Option<Lanes<Self>>) -> Lanes<Self>;

    /// Adds each word's products to its lane of `sums`.
    fn dot(self, left: Lanes<Self>, right: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self>;
}

impl<S: Simd> Unit for S {
    type Simd = S;
    const PACKING: usize = 1;

    #[inline(always)]
    fn plain(self) -> S {
        self
    }

    #[inline(always)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        Simd::vectorize(self, work)
    }

    #[inline(always)]
    unsafe fn widen(self, words: *const f32, at: usize) -> S::f32s {
        // SAFETY: the caller's promise, and any bits are a valid vector.
        unsafe { words.add(at).cast::<S::f32s>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn narrow(self, values: S::f32s, words: *mut f32, at: usize) {
        // SAFETY: the caller's promise.
        unsafe { words.add(at).cast::<S::f32s>().write_unaligned(values) }
    }

    #[inline(always)]
    fn pack(self, values: S::f32s, _: Option<S::f32s>) -> S::f32s {
        values
    }

    #[inline(always)]
    fn dot(self, left: S::f32s, right: S::f32s, sums: S::f32s) -> S::f32s {
        self.mul_add_e_f32s(left, right, sums)
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use x86::Bf16;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Lanes, Unit};
    use bytemuck::cast;
    use pulp::x86::V4;
    use std::arch::x86_64::*;
    use std::mem::transmute;

    /// Proof that this machine has AVX-512 BF16.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Bf16(V4);

    impl Bf16 {
        pub fn try_new() -> Option<Self> {
            V4::try_new().filter(|_| is_x86_feature_detected!("avx512bf16")).map(Self)
        }
    }

    impl Unit for Bf16 {
        type Simd = V4;
        const PACKING: usize = 2;

        #[inline(always)]
        fn plain(self) -> V4 {
            self.0
        }

        #[inline(always)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,avx512bf16,bmi1,bmi2,lzcnt,popcnt")]
            fn enabled<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` proves the features.
            unsafe { enabled(work) }
        }

        #[inline(always)]
        unsafe fn widen(self, words: *const f32, at: usize) -> Lanes<Self> {
            // SAFETY: `self` proves the features, and the caller the bounds.
            unsafe {
                cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(
                    words.cast::<u16>().add(at).cast(),
                ))))
            }
        }

        #[inline(always)]
        unsafe fn narrow(self, values: Lanes<Self>, words: *mut f32, at: usize) {
            // SAFETY: `self` proves the features, and the caller the bounds.
            unsafe { words.cast::<u16>().add(at).cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(cast(values))) }
        }

        #[inline(always)]
        fn pack(self, values: Lanes<Self>, first: Option<Lanes<Self>>) -> Lanes<Self> {
            // SAFETY: `self` proves the features.
            unsafe {
                // To the nearest. A NaN that arithmetic made has no low bits to carry, and stays one.
                let rounded = _mm512_add_epi32(cast(values), _mm512_set1_epi32(0x8000));
                cast(match first {
                    None => _mm512_srli_epi32::<16>(rounded),
                    Some(first) => {
                        _mm512_or_si512(_mm512_and_si512(rounded, _mm512_set1_epi32(-0x1_0000)), cast(first))
                    }
                })
            }
        }

        #[inline(always)]
        fn dot(self, left: Lanes<Self>, right: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self> {
            // SAFETY: `self` proves the features, and any 512 bits are 32 bf16s.
            unsafe {
                cast(_mm512_dpbf16_ps(
                    cast(sums),
                    transmute::<Lanes<Self>, __m512bh>(left),
                    transmute::<Lanes<Self>, __m512bh>(right),
                ))
            }
        }
    }
}

/// bf16 in plain arithmetic, so that its packing is tested on any machine.
#[cfg(test)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct EmulatedBf16;

#[cfg(test)]
impl Unit for EmulatedBf16 {
    type Simd = pulp::Scalar512b;
    const PACKING: usize = 2;

    fn plain(self) -> Self::Simd {
        pulp::Scalar512b
    }

    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    unsafe fn widen(self, words: *const f32, at: usize) -> Lanes<Self> {
        // SAFETY: the caller's promise.
        bytemuck::cast(unsafe { *words.cast::<u16>().add(at).cast::<[u16; 16]>() }.map(|half| u32::from(half) << 16))
    }

    unsafe fn narrow(self, values: Lanes<Self>, words: *mut f32, at: usize) {
        let halves = bytemuck::cast::<_, [u32; 16]>(self.pack(values, None)).map(|word| word as u16);
        // SAFETY: the caller's promise.
        unsafe { *words.cast::<u16>().add(at).cast::<[u16; 16]>() = halves }
    }

    fn pack(self, values: Lanes<Self>, first: Option<Lanes<Self>>) -> Lanes<Self> {
        let halves = bytemuck::cast::<_, [u32; 16]>(values).map(|bits| (bits + 0x8000) >> 16);
        let first = first.map(bytemuck::cast::<_, [u32; 16]>);
        bytemuck::cast(first.map_or(halves, |first| std::array::from_fn(|lane| halves[lane] << 16 | first[lane])))
    }

    fn dot(self, left: Lanes<Self>, right: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self> {
        let [left, right] = [left, right]
            .map(|words| bytemuck::cast::<_, [u16; 32]>(words).map(|half| f32::from_bits(u32::from(half) << 16)));
        let products: [f32; 16] =
            std::array::from_fn(|lane| left[2 * lane] * right[2 * lane] + left[2 * lane + 1] * right[2 * lane + 1]);
        self.plain().add_f32s(sums, bytemuck::cast(products))
    }
}
