//! SSE2, AVX2 and AVX-512 registers.

use std::arch::{asm, x86_64::*};

use super::{Register, forwarding};

/// SSE2 is part of x86-64, so these serve the portable level there. They give the same bits as
/// the arrays of `portable.rs`, and spare the compiler the work of vectorizing those.
macro_rules! sse2_register {
    (
        $name:ident($raw:ty) = [$real:ty; $lanes:literal],
        $splat:ident, $load:ident, $store:ident, $add:ident, $sub:ident, $mul:ident,
        $and_not:ident, $less:ident, $shuffle:ident[$swap:literal, $even:literal, $odd:literal]
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($raw);

        impl Register for $name {
            type Real = $real;
            const LANES: usize = $lanes;

            forwarding! {
                fn splat(value: $real) -> Self { Self($splat(value)) }
                fn load(from: *const $real) -> Self { Self($load(from)) }
                fn store(self, to: *mut $real) { $store(to, self.0) }
                fn add(self, other: Self) -> Self { Self($add(self.0, other.0)) }
                fn sub(self, other: Self) -> Self { Self($sub(self.0, other.0)) }
                fn mul(self, other: Self) -> Self { Self($mul(self.0, other.0)) }
                fn mul_add(self, factor: Self, addend: Self) -> Self { Self($add($mul(self.0, factor.0), addend.0)) }
                fn zero_below(self, threshold: Self) -> Self {
                    Self($and_not($less($and_not($splat(-0.0), self.0), threshold.0), self.0))
                }
                fn swap_pairs(self) -> Self { Self($shuffle::<$swap>(self.0, self.0)) }
                fn spread_pairs(self) -> (Self, Self) {
                    (Self($shuffle::<$even>(self.0, self.0)), Self($shuffle::<$odd>(self.0, self.0)))
                }
            }
        }
    };
}

sse2_register!(
    F64x2(__m128d) = [f64; 2],
    _mm_set1_pd, _mm_loadu_pd, _mm_storeu_pd, _mm_add_pd, _mm_sub_pd, _mm_mul_pd,
    _mm_andnot_pd, _mm_cmplt_pd, _mm_shuffle_pd[0b01, 0b00, 0b11]
);
sse2_register!(
    F32x4(__m128) = [f32; 4],
    _mm_set1_ps, _mm_loadu_ps, _mm_storeu_ps, _mm_add_ps, _mm_sub_ps, _mm_mul_ps,
    _mm_andnot_ps, _mm_cmplt_ps, _mm_shuffle_ps[0b10_11_00_01, 0b10_10_00_00, 0b11_11_01_01]
);

macro_rules! register {
    (
        $name:ident($raw:ty; $class:ident, $feature:literal) = [$real:ty; $lanes:literal],
        $splat:ident, $load:ident, $store:ident, $add:ident, $sub:ident, $mul:ident, $fma:ident,
        $permute:ident[$swap:literal, $even:literal, $odd:literal],
        |$value:ident, $threshold:ident| $zero_below:expr
        $(, $masked_load:ident, $masked_store:ident)?
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($raw);

        impl $name {
            #[inline]
            #[target_feature(enable = $feature)]
            fn hold(mut raw: $raw) -> $raw {
                // SAFETY: the assembly is empty.
                unsafe { asm!("/* {} */", inout($class) raw, options(pure, nomem, nostack, preserves_flags)) };
                raw
            }
        }

        impl Register for $name {
            type Real = $real;
            const LANES: usize = $lanes;

            forwarding! {
                fn splat(value: $real) -> Self { Self($splat(value)) }
                fn load(from: *const $real) -> Self { Self($load(from)) }
                fn store(self, to: *mut $real) { $store(to, self.0) }
                fn add(self, other: Self) -> Self { Self($add(self.0, other.0)) }
                fn sub(self, other: Self) -> Self { Self($sub(self.0, other.0)) }
                fn mul(self, other: Self) -> Self { Self($mul(self.0, other.0)) }
                fn mul_add(self, factor: Self, addend: Self) -> Self { Self($fma(self.0, factor.0, addend.0)) }
                fn zero_below(self, threshold: Self) -> Self {
                    let ($value, $threshold) = (self.0, threshold.0);
                    Self($zero_below)
                }
                fn swap_pairs(self) -> Self { Self($permute::<$swap>(self.0)) }
                fn spread_pairs(self) -> (Self, Self) {
                    (Self($permute::<$even>(self.0)), Self($permute::<$odd>(self.0)))
                }
                fn in_register(self) -> Self { Self(Self::hold(self.0)) }
            }

            $(
                const HAS_MASKS: bool = true;
                forwarding! {
                    fn subtract_lanes_from(self, to: *mut $real, start: usize, end: usize) {
                        let mask = ((1u32 << end) - (1u32 << start)) as _;
                        $masked_store(to, mask, $sub($masked_load(mask, to), self.0))
                    }
                }
            )?
        }
    };
}

register!(
    F64x4(__m256d; ymm_reg, "avx") = [f64; 4],
    _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd,
    _mm256_fmadd_pd, _mm256_permute_pd[0b0101, 0b0000, 0b1111],
    |x, least| _mm256_and_pd(x, _mm256_cmp_pd::<_CMP_NLT_UQ>(_mm256_andnot_pd(_mm256_set1_pd(-0.0), x), least))
);
register!(
    F32x8(__m256; ymm_reg, "avx") = [f32; 8],
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_sub_ps, _mm256_mul_ps,
    _mm256_fmadd_ps, _mm256_permute_ps[0b10_11_00_01, 0b10_10_00_00, 0b11_11_01_01],
    |x, least| _mm256_and_ps(x, _mm256_cmp_ps::<_CMP_NLT_UQ>(_mm256_andnot_ps(_mm256_set1_ps(-0.0), x), least))
);
register!(
    F64x8(__m512d; zmm_reg, "avx512f") = [f64; 8],
    _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_add_pd, _mm512_sub_pd, _mm512_mul_pd,
    _mm512_fmadd_pd, _mm512_permute_pd[0b0101_0101, 0b0000_0000, 0b1111_1111],
    |x, least| _mm512_maskz_mov_pd(_mm512_cmp_pd_mask::<_CMP_NLT_UQ>(_mm512_abs_pd(x), least), x),
    _mm512_maskz_loadu_pd, _mm512_mask_storeu_pd
);
register!(
    F32x16(__m512; zmm_reg, "avx512f") = [f32; 16],
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_sub_ps, _mm512_mul_ps,
    _mm512_fmadd_ps, _mm512_permute_ps[0b10_11_00_01, 0b10_10_00_00, 0b11_11_01_01],
    |x, least| _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_NLT_UQ>(_mm512_abs_ps(x), least), x),
    _mm512_maskz_loadu_ps, _mm512_mask_storeu_ps
);
