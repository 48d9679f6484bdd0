//! The four number types.

use std::fmt::{Debug, Display, LowerExp};
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use bytemuck::Pod;
use num_complex::Complex;

use crate::dispatch::{Compiled, Tabled};

/// `f32`, `f64`, or a complex number of either.
pub trait Scalar:
    Pod
    + Compiled
    + Tabled
    + Send
    + Sync
    + Debug
    + Display
    + PartialEq
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    /// The type of the real and imaginary parts.
    type Real: Real;
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// Whether the type has an imaginary part.
    const IS_COMPLEX: bool;

    /// The number `re + im·i`. A real type drops `im`.
    fn from_parts(re: Self::Real, im: Self::Real) -> Self;
    /// The real part.
    fn re(self) -> Self::Real;
    /// The imaginary part.
    fn im(self) -> Self::Real;
    /// The complex conjugate.
    fn conj(self) -> Self;
    /// The modulus, without needless overflow.
    fn abs(self) -> Self::Real;
    /// The product with a real number.
    fn scale(self, factor: Self::Real) -> Self;
    /// Whether no part is infinite or NaN.
    fn is_finite(self) -> bool;

    /// The number `re`.
    #[inline(always)]
    fn from_real(re: Self::Real) -> Self {
        Self::from_parts(re, Self::Real::ZERO)
    }

    /// The number nearest to `value`.
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        Self::from_real(Self::Real::nearest(value))
    }
}

/// `f32` or `f64`.
pub trait Real: Scalar<Real = Self> + PartialOrd + Div<Output = Self> + LowerExp {
    /// The distance from one to the next larger number.
    const EPSILON: Self;
    /// The least positive number that has full precision.
    const MIN_POSITIVE: Self;
    /// The greatest finite number.
    const MAX: Self;

    /// The number nearest to `value`.
    fn nearest(value: f64) -> Self;
    /// The same number in double precision.
    fn to_f64(self) -> f64;
    /// The square root.
    fn sqrt(self) -> Self;
}

/// 1/`value`, without needless overflow.
#[inline(always)]
pub fn reciprocal<T: Scalar>(value: T) -> T {
    if !T::IS_COMPLEX || value.im() == T::Real::ZERO {
        return T::from_real(T::Real::ONE / value.re());
    }
    let inverse = T::Real::nearest(1.0 / crate::magnitude::modulus(value));
    value.conj().scale(inverse).scale(inverse)
}

macro_rules! scalars_of {
    ($real:ident) => {
        impl Real for $real {
            const EPSILON: Self = $real::EPSILON;
            const MIN_POSITIVE: Self = $real::MIN_POSITIVE;
            const MAX: Self = $real::MAX;

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as $real
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                $real::sqrt(self)
            }
        }

        impl Scalar for $real {
            type Real = $real;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const IS_COMPLEX: bool = false;

            #[inline(always)]
            fn from_parts(re: $real, _: $real) -> Self {
                re
            }
            #[inline(always)]
            fn re(self) -> $real {
                self
            }
            #[inline(always)]
            fn im(self) -> $real {
                0.0
            }
            #[inline(always)]
            fn conj(self) -> Self {
                self
            }
            #[inline(always)]
            fn abs(self) -> $real {
                $real::abs(self)
            }
            #[inline(always)]
            fn scale(self, factor: $real) -> Self {
                self * factor
            }
            #[inline(always)]
            fn is_finite(self) -> bool {
                $real::is_finite(self)
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            const ZERO: Self = Complex::new(0.0, 0.0);
            const ONE: Self = Complex::new(1.0, 0.0);
            const IS_COMPLEX: bool = true;

            #[inline(always)]
            fn from_parts(re: $real, im: $real) -> Self {
                Complex::new(re, im)
            }
            #[inline(always)]
            fn re(self) -> $real {
                self.re
            }
            #[inline(always)]
            fn im(self) -> $real {
                self.im
            }
            #[inline(always)]
            fn conj(self) -> Self {
                Complex::new(self.re, -self.im)
            }
            #[inline(always)]
            fn abs(self) -> $real {
                self.re.hypot(self.im)
            }
            #[inline(always)]
            fn scale(self, factor: $real) -> Self {
                self * factor
            }
            #[inline(always)]
            fn is_finite(self) -> bool {
                self.re.is_finite() && self.im.is_finite()
            }
        }
    };
}

scalars_of!(f32);
scalars_of!(f64);
