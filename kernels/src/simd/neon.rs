//! NEON registers.

use std::arch::aarch64::*;

use super::{Register, forwarding};

macro_rules! register {
    (
        $name:ident($raw:ty) = [$real:ty; $lanes:literal],
        $splat:ident, $load:ident, $store:ident, $add:ident, $sub:ident, $mul:ident, $fma:ident,
        $evens:ident, $odds:ident, $magnitude_less:ident, $select:ident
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
                fn mul_add(self, factor: Self, addend: Self) -> Self { Self($fma(addend.0, self.0, factor.0)) }
                fn zero_below(self, threshold: Self) -> Self {
                    Self($select($magnitude_less(self.0, threshold.0), $splat(0.0), self.0))
                }
                fn swap_pairs(self) -> Self { Self($evens($odds(self.0, self.0), self.0)) }
                fn spread_pairs(self) -> (Self, Self) {
                    (Self($evens(self.0, self.0)), Self($odds(self.0, self.0)))
                }
            }
        }
    };
}

register!(
    F64x2(float64x2_t) = [f64; 2],
    vdupq_n_f64,
    vld1q_f64,
    vst1q_f64,
    vaddq_f64,
    vsubq_f64,
    vmulq_f64,
    vfmaq_f64,
    vtrn1q_f64,
    vtrn2q_f64,
    vcaltq_f64,
    vbslq_f64
);
register!(
    F32x4(float32x4_t) = [f32; 4],
    vdupq_n_f32,
    vld1q_f32,
    vst1q_f32,
    vaddq_f32,
    vsubq_f32,
    vmulq_f32,
    vfmaq_f32,
    vtrn1q_f32,
    vtrn2q_f32,
    vcaltq_f32,
    vbslq_f32
);
