//! Vectors of scalars, which every kernel is written over.
//!
//! An instruction set supplies [`Register`], a vector of reals. [`Reals`] and [`Complexes`] turn
//! one into a [`Vector`] of either kind of scalar, so a kernel is written once for all of them.
//!
//! Every function here is unsafe for one reason besides its pointers: the processor must have the
//! register's instruction set. They are all inlined into an entry point that enables it, which is
//! why the kernels use plain loops and no closures: a closure would be compiled without it.

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(any(test, not(target_arch = "x86_64")))]
pub(crate) mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use num_complex::Complex;

use crate::{Real, Scalar};

/// The most lanes of any vector: sixteen `f32` in 512 bits.
pub const MAX_LANES: usize = 16;

/// A SIMD register of reals. A pair is an even lane and the next one.
pub(crate) trait Register: Copy {
    type Real: Real;
    const LANES: usize;
    /// Whether `subtract_lanes_from` costs no more than a whole load and store.
    const HAS_MASKS: bool = false;

    unsafe fn splat(value: Self::Real) -> Self;
    unsafe fn load(from: *const Self::Real) -> Self;
    unsafe fn store(self, to: *mut Self::Real);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Each pair `(a, b)` becomes `(b, a)`.
    unsafe fn swap_pairs(self) -> Self;
    /// Each pair `(a, b)` becomes `(a, a)` in the first result and `(b, b)` in the second.
    unsafe fn spread_pairs(self) -> (Self, Self);
    /// Zero in each lane whose magnitude is under that lane of `threshold`. NaN stays.
    unsafe fn zero_below(self, threshold: Self) -> Self;

    /// The same value, which the compiler must now hold in a register. Left alone it may load an
    /// operand again for each product, and the loads then bound the microkernel.
    #[inline(always)]
    unsafe fn in_register(self) -> Self {
        self
    }

    /// `to[lane] -= self[lane]` for the lanes in `start..end`. No other lane of `to` is touched.
    #[inline(always)]
    unsafe fn subtract_lanes_from(self, to: *mut Self::Real, start: usize, end: usize) {
        let mut lanes = [Self::Real::ZERO; MAX_LANES];
        // SAFETY: `lanes` holds any register, and the caller vouches for the chosen lanes of `to`.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for lane in start..end {
                *to.wrapping_add(lane) -= lanes[lane];
            }
        }
    }
}

/// A vector of real or complex scalars, laid out in memory as an array of its lanes.
pub(crate) trait Vector: Copy {
    type Scalar: Scalar;
    /// An accumulator for a sum of products `a·b`. A complex one keeps `Σ a·re(b)` and `Σ a·im(b)`
    /// apart, so that its inner loop holds the same instructions as a real one.
    type Sum: Copy;
    const LANES: usize;
    const HAS_MASKS: bool;

    unsafe fn load(from: *const Self::Scalar) -> Self;
    unsafe fn store(self, to: *mut Self::Scalar);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn scale(self, factor: <Self::Scalar as Scalar>::Real) -> Self;
    unsafe fn conj(self) -> Self;
    /// Zero for each real or imaginary part whose magnitude is under `negligible`.
    unsafe fn drop_negligible(self, negligible: <Self::Scalar as Scalar>::Real) -> Self;
    /// See [`Register::in_register`].
    unsafe fn in_register(self) -> Self;
    /// See [`Register::subtract_lanes_from`].
    unsafe fn subtract_lanes_from(self, to: *mut Self::Scalar, start: usize, end: usize);

    unsafe fn empty_sum() -> Self::Sum;
    /// The scalar `*b` in every lane, as a second factor.
    unsafe fn broadcast(b: *const Self::Scalar) -> Self::Sum;
    /// This vector, lane by lane, as a second factor.
    unsafe fn as_factor(self) -> Self::Sum;
    /// Adds the term `self·b` to a sum.
    unsafe fn add_term(self, b: Self::Sum, sum: Self::Sum) -> Self::Sum;
    /// Adds `self` times the real part (0) or the imaginary part (1) of `*b`. Adding them one after
    /// the other needs only one register for `b`.
    unsafe fn add_part(self, b: *const Self::Scalar, part: usize, sum: &mut Self::Sum);
    /// `Σ a·b`.
    unsafe fn total(sum: Self::Sum) -> Self;
    /// `Σ a·conj(b)`.
    unsafe fn total_conjugated(sum: Self::Sum) -> Self;

    /// The lanes, followed by zeros.
    #[inline(always)]
    unsafe fn to_array(self) -> [Self::Scalar; MAX_LANES] {
        let mut lanes = [Self::Scalar::ZERO; MAX_LANES];
        // SAFETY: the array holds any vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The sum of the lanes, by pairwise summation.
    #[inline(always)]
    unsafe fn sum_of_lanes(self) -> Self::Scalar {
        // SAFETY: the caller vouches for the instruction set.
        let mut lanes = unsafe { self.to_array() };
        let mut half = Self::LANES / 2;
        while half > 0 {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
            half /= 2;
        }
        lanes[0]
    }
}

/// Defines inlined methods that only pass their caller's promises on to a [`Register`].
macro_rules! forwarding {
    ($(fn $name:ident($($arguments:tt)*) $(-> $result:ty)? { $($body:tt)* })*) => {$(
        #[inline(always)]
        unsafe fn $name($($arguments)*) $(-> $result)? {
            // SAFETY: the caller vouches for the instruction set and for every pointer.
            unsafe { $($body)* }
        }
    )*};
}
pub(crate) use forwarding;

/// A register read as real scalars.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Reals<R>(R);

impl<R: Register> Vector for Reals<R> {
    type Scalar = R::Real;
    type Sum = R;
    const LANES: usize = R::LANES;
    const HAS_MASKS: bool = R::HAS_MASKS;

    forwarding! {
        fn load(from: *const R::Real) -> Self { Self(R::load(from)) }
        fn store(self, to: *mut R::Real) { self.0.store(to) }
        fn add(self, other: Self) -> Self { Self(self.0.add(other.0)) }
        fn sub(self, other: Self) -> Self { Self(self.0.sub(other.0)) }
        fn scale(self, factor: R::Real) -> Self { Self(self.0.mul(R::splat(factor))) }
        fn drop_negligible(self, negligible: R::Real) -> Self { Self(self.0.zero_below(R::splat(negligible))) }
        fn in_register(self) -> Self { Self(self.0.in_register()) }
        fn subtract_lanes_from(self, to: *mut R::Real, start: usize, end: usize) {
            self.0.subtract_lanes_from(to, start, end)
        }
        fn empty_sum() -> R { R::splat(R::Real::ZERO) }
        fn broadcast(b: *const R::Real) -> R { R::splat(*b) }
        fn add_part(self, b: *const R::Real, _: usize, sum: &mut R) { *sum = self.0.mul_add(R::splat(*b), *sum) }
        fn add_term(self, b: R, sum: R) -> R { self.0.mul_add(b, sum) }
    }

    #[inline(always)]
    unsafe fn conj(self) -> Self {
        self
    }
    #[inline(always)]
    unsafe fn as_factor(self) -> R {
        self.0
    }
    #[inline(always)]
    unsafe fn total(sum: R) -> Self {
        Self(sum)
    }
    #[inline(always)]
    unsafe fn total_conjugated(sum: R) -> Self {
        Self(sum)
    }
}

/// A register whose pairs are complex scalars.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Complexes<R>(R);

impl<R: Register> Complexes<R> {
    forwarding! {
        fn negate_part(pairs: R, part: usize) -> R {
            let mut signs = [R::Real::ONE; MAX_LANES];
            for pair in 0..MAX_LANES / 2 {
                signs[2 * pair + part] = -R::Real::ONE;
            }
            pairs.mul(R::load(signs.as_ptr()))
        }
        fn times_i(pairs: R) -> R { Self::negate_part(pairs.swap_pairs(), 0) }
    }
}

impl<R: Register> Vector for Complexes<R>
where
    Complex<R::Real>: Scalar<Real = R::Real>,
{
    type Scalar = Complex<R::Real>;
    type Sum = (R, R);
    const LANES: usize = R::LANES / 2;
    const HAS_MASKS: bool = R::HAS_MASKS;

    forwarding! {
        fn load(from: *const Self::Scalar) -> Self { Self(R::load(from.cast())) }
        fn store(self, to: *mut Self::Scalar) { self.0.store(to.cast()) }
        fn add(self, other: Self) -> Self { Self(self.0.add(other.0)) }
        fn sub(self, other: Self) -> Self { Self(self.0.sub(other.0)) }
        fn scale(self, factor: R::Real) -> Self { Self(self.0.mul(R::splat(factor))) }
        fn drop_negligible(self, negligible: R::Real) -> Self { Self(self.0.zero_below(R::splat(negligible))) }
        fn in_register(self) -> Self { Self(self.0.in_register()) }
        fn subtract_lanes_from(self, to: *mut Self::Scalar, start: usize, end: usize) {
            self.0.subtract_lanes_from(to.cast(), 2 * start, 2 * end)
        }
        fn empty_sum() -> (R, R) { (R::splat(R::Real::ZERO), R::splat(R::Real::ZERO)) }
        fn broadcast(b: *const Self::Scalar) -> (R, R) { (R::splat((*b).re), R::splat((*b).im)) }
        fn conj(self) -> Self { Self(Self::negate_part(self.0, 1)) }
        fn as_factor(self) -> (R, R) { self.0.spread_pairs() }
        fn add_part(self, b: *const Self::Scalar, part: usize, sum: &mut (R, R)) {
            let sum = if part == 0 { &mut sum.0 } else { &mut sum.1 };
            *sum = self.0.mul_add(R::splat(*b.cast::<R::Real>().add(part)), *sum);
        }
        fn add_term(self, b: (R, R), sum: (R, R)) -> (R, R) {
            (self.0.mul_add(b.0, sum.0), self.0.mul_add(b.1, sum.1))
        }
        fn total(sum: (R, R)) -> Self { Self(sum.0.add(Self::times_i(sum.1))) }
        fn total_conjugated(sum: (R, R)) -> Self { Self(sum.0.sub(Self::times_i(sum.1))) }
    }
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
