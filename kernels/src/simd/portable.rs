//! Registers as plain arrays, for any processor.

use std::array::from_fn;

use super::Register;
use crate::{Real, Scalar};

/// `LANES` reals. The tests set `MASKS` to take the path that AVX-512 takes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Lanes<R, const LANES: usize, const MASKS: bool = false>([R; LANES]);

impl<R: Real, const LANES: usize, const MASKS: bool> Register for Lanes<R, LANES, MASKS> {
    type Real = R;
    const LANES: usize = LANES;
    const HAS_MASKS: bool = MASKS;

    #[inline(always)]
    unsafe fn splat(value: R) -> Self {
        Self([value; LANES])
    }
    #[inline(always)]
    unsafe fn load(from: *const R) -> Self {
        // SAFETY: the caller vouches for `LANES` reals, and an array is aligned as its element.
        Self(unsafe { from.cast::<[R; LANES]>().read() })
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut R) {
        // SAFETY: as for `load`.
        unsafe { to.cast::<[R; LANES]>().write(self.0) }
    }
    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }
    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] - other.0[lane]))
    }
    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] * other.0[lane]))
    }
    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Two roundings: without the instruction, a fused product is a slow library call.
        Self(from_fn(|lane| self.0[lane] * factor.0[lane] + addend.0[lane]))
    }
    #[inline(always)]
    unsafe fn zero_below(self, threshold: Self) -> Self {
        Self(from_fn(|lane| {
            if Scalar::abs(self.0[lane]) < threshold.0[lane] { R::ZERO } else { self.0[lane] }
        }))
    }
    #[inline(always)]
    unsafe fn swap_pairs(self) -> Self {
        Self(from_fn(|lane| self.0[lane ^ 1]))
    }
    #[inline(always)]
    unsafe fn spread_pairs(self) -> (Self, Self) {
        (Self(from_fn(|lane| self.0[lane & !1])), Self(from_fn(|lane| self.0[lane | 1])))
    }
}
