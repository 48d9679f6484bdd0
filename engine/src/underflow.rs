//! The rule for tiny numbers: a number is stored as zero if it is both tiny and negligible.
//!
//! It is *tiny* if it is under τ, about the square root of the least normal number. If no stored number
//! is tiny, no product is subnormal, and so fill and solutions that decay cost no extra time.
//!
//! It is *negligible* if it is under ε^1.5 of the numbers that it would be added to, and under ε of
//! them even in the units of the least favourable row. For ordinary data that bound is far above τ.
//! Otherwise the threshold is lowered to it, which may cost time but no accuracy. Data that is tiny
//! itself is first multiplied by powers of two: see `factorize/scaling.rs` and `solve/scaling.rs`.
//!
//! The processor's floating-point mode is never changed, so underflow is gradual.

use cholla_kernels::magnitude::Scale;
use cholla_kernels::{Pivots, Real, Scalar};

/// The binary logarithm of τ. It is two above that of the root, so that a sum of products stays normal
/// when it partly cancels.
pub(crate) fn log_tiny<T: Scalar>() -> f64 {
    T::Real::MIN_POSITIVE.to_f64().log2() / 2.0 + 2.0
}

pub(crate) fn log_epsilon<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64().log2()
}

/// Two to the greatest whole exponent that is at most `log`. It may be zero or infinite.
pub(crate) fn two_to<T: Scalar>(log: f64) -> T::Real {
    T::Real::nearest(Scale::new(log.floor() as i32).of(1.0).re)
}

/// The threshold for the kernels, where numbers under two to this power are negligible. It is a power
/// of two, so small changes of the data seldom change it.
pub(crate) fn threshold<T: Scalar>(log_negligible: f64) -> T::Real {
    two_to::<T>(log_negligible.min(log_tiny::<T>()))
}

/// The binary logarithms of the least and the greatest scale of a row of L. That scale is the square
/// root of the diagonal entry of A or, once there is a factor, the diagonal entry of L.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowScales {
    pub least: f64,
    pub greatest: f64,
}

impl RowScales {
    pub fn of<R: Real>(pivots: &Pivots<R>) -> Self {
        let log = |reciprocal: R| -reciprocal.to_f64().log2();
        if pivots.greatest_reciprocal == R::ZERO {
            return Self { least: 0.0, greatest: 0.0 };
        }
        Self { least: log(pivots.greatest_reciprocal), greatest: log(pivots.least_reciprocal) }
    }

    /// Those of a factor of a scaled matrix, whose scales differ by two to this power.
    pub fn widened(self, spread: f64) -> Self {
        Self { least: self.least - spread / 2.0, greatest: self.greatest + spread / 2.0 }
    }

    /// The binary logarithm of the fraction of a number that is negligible beside it.
    pub fn log_fraction<T: Scalar>(self) -> f64 {
        log_epsilon::<T>() + (self.least - self.greatest).min(log_epsilon::<T>() / 2.0)
    }

    /// The threshold for entries of L.
    pub fn for_factor<T: Scalar>(self) -> T::Real {
        threshold::<T>(self.least + self.log_fraction::<T>())
    }

    /// The threshold for entries of L⁻¹, of L over its diagonal, and of A⁻¹.
    pub fn for_inverse<T: Scalar>(self) -> T::Real {
        let least = (-self.greatest).min(-2.0 * self.greatest).min(self.least - self.greatest);
        threshold::<T>(least + self.log_fraction::<T>())
    }
}
