//! The sizes of numbers, conversions between the scalar types, and scaling by powers of two.
//!
//! A product with a power of two is exact unless it overflows or underflows, so such a scaling moves
//! numbers into a safe range and changes no digit.
//!
//! | to bring near one | multiply by |
//! | --- | --- |
//! | a vector | the reciprocal of [`power_of_two`] of its size |
//! | a diagonal entry of a Hermitian matrix | [`unit_scale`], from both sides |
//! | a product or a quotient whose size may be out of range | a [`Scale`] of a sum of [`exponent`]s |

use num_complex::Complex64;

use crate::{Real, Scalar};

/// The same number in the type that holds every scalar.
#[inline(always)]
pub fn widen<T: Scalar>(value: T) -> Complex64 {
    nearest(value)
}

/// The nearest number of type `T`. A real type drops the imaginary part.
#[inline(always)]
pub fn nearest<T: Scalar>(value: impl Scalar) -> T {
    T::from_parts(Real::nearest(value.re().to_f64()), Real::nearest(value.im().to_f64()))
}

/// The modulus. It uses `hypot`, which takes ten times as long as a square root, only where the
/// square is out of range.
#[inline(always)]
pub fn modulus<T: Scalar>(value: T) -> f64 {
    let value = widen(value);
    if !T::IS_COMPLEX {
        return value.re.abs();
    }
    let square = value.norm_sqr();
    if square.is_normal() { square.sqrt() } else { value.norm() }
}

/// The greater of |re| and |im|. It is within a factor √2 of the modulus, and cannot overflow.
#[inline]
pub fn larger_part<T: Scalar>(value: T) -> f64 {
    let value = widen(value);
    value.re.abs().max(value.im.abs())
}

/// The greatest of some sizes, or zero if there are none. It skips NaN.
#[inline]
pub fn largest(sizes: impl IntoIterator<Item = f64>) -> f64 {
    sizes.into_iter().fold(0.0, f64::max)
}

/// The 2-norm of some sizes, even if their squares are out of range.
pub fn length(sizes: impl Iterator<Item = f64> + Clone) -> f64 {
    let unit = largest(sizes.clone()).max(f64::MIN_POSITIVE);
    unit * sizes.map(|size| (size / unit).powi(2)).sum::<f64>().sqrt()
}

/// The infinity norm of a vector. It skips NaN.
pub fn infinity_norm<T: Scalar>(vector: &[T]) -> f64 {
    largest(vector.iter().map(|&entry| modulus(entry)))
}

/// The greatest [`larger_part`] of a vector's entries.
pub fn largest_part<T: Scalar>(vector: &[T]) -> f64 {
    largest(vector.iter().map(|&entry| larger_part(entry)))
}

/// Whether all are finite. Zero times a number is zero, unless that is infinite or NaN. The loop is vectorised.
#[inline(always)]
pub fn are_finite<T: Scalar>(values: &[T]) -> bool {
    values.iter().fold(true, |finite, &value| finite & (value * T::ZERO == T::ZERO))
}

/// The binary exponent of a finite number that is not negative; −1023 below the normal range.
#[inline]
pub fn exponent(size: f64) -> i32 {
    (size.to_bits() >> 52) as i32 - 1023
}

/// Two to this exponent, which is clamped to the normal range.
#[inline]
pub fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((exponent.clamp(-1022, 1023) + 1023) as u64) << 52)
}

/// The greatest power of two that is at most `size`, among those that are normal numbers of type `T`
/// and have a normal reciprocal.
#[inline]
pub fn power_of_two_in<T: Scalar>(size: f64) -> f64 {
    let least = T::Real::MIN_POSITIVE.to_f64();
    f64::from_bits(size.clamp(least, 1.0 / least).to_bits() >> 52 << 52)
}

/// [`power_of_two_in`] double precision.
#[inline]
pub fn power_of_two(size: f64) -> f64 {
    power_of_two_in::<f64>(size)
}

/// The power of two whose square brings a positive diagonal entry between 1 and 4, and else 1.
#[inline]
pub fn unit_scale(entry: f64) -> f64 {
    if entry > 0.0 { 1.0 / power_of_two(entry.sqrt()) } else { 1.0 }
}

/// A power of two, held as two factors because it may itself be out of range.
#[derive(Clone, Copy)]
pub struct Scale(f64, f64);

impl Scale {
    /// Two to this exponent.
    pub fn new(exponent: i32) -> Self {
        Self(two_to(exponent / 2), two_to(exponent - exponent / 2))
    }

    /// The product with a number, in double precision.
    #[inline]
    pub fn of<T: Scalar>(self, value: T) -> Complex64 {
        widen(value) * self.0 * self.1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powers_of_two_stay_within_the_type() {
        assert_eq!(
            [0.0, 0.75, 6.0, 1e300].map(power_of_two_in::<f32>).map(f64::log2),
            [-126.0, -1.0, 2.0, 126.0]
        );
        assert_eq!([0.0, 1e300, f64::MAX].map(power_of_two).map(exponent), [-1022, 996, 1022]);
        assert_eq!([-1.0, 0.3, 4.0, 15.0].map(unit_scale), [1.0, 2.0, 0.5, 0.5]);
        assert_eq!(Scale::new(2000).of(0.5f64.powi(1000)).re, 2f64.powi(1000));
    }
}
