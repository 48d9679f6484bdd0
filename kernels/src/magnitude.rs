//! The sizes of numbers, and scaling by powers of two, which changes no digit.

use num_complex::Complex64;

use crate::{Real, Scalar};

/// The same number in the type that holds every scalar.
#[inline]
pub fn widen<T: Scalar>(value: T) -> Complex64 {
    Complex64::new(value.re().to_f64(), value.im().to_f64())
}

/// The modulus, by a plain root wherever the squares stay in range. `hypot` takes ten times as long.
#[inline(always)]
pub fn modulus<T: Scalar>(value: T) -> f64 {
    let value = widen(value);
    if !T::IS_COMPLEX {
        return value.re.abs();
    }
    let square = value.norm_sqr();
    if square.is_normal() { square.sqrt() } else { value.norm() }
}

/// A power of two as two factors, since it may itself be out of range.
#[derive(Clone, Copy)]
pub struct Scale(f64, f64);

impl Scale {
    /// Two to this exponent.
    pub fn new(exponent: i32) -> Self {
        let power =
            |exponent: i32| f64::from_bits(((exponent.clamp(-1022, 1023) + 1023) as u64) << 52);
        Self(power(exponent / 2), power(exponent - exponent / 2))
    }

    /// The product with a number, in double precision.
    #[inline]
    pub fn of<T: Scalar>(self, value: T) -> Complex64 {
        widen(value) * self.0 * self.1
    }
}

/// The binary exponent of a finite number that is not negative; −1023 below the normal range.
#[inline]
pub fn exponent(size: f64) -> i32 {
    (size.to_bits() >> 52) as i32 - 1023
}

/// Within a factor √2 of the modulus, which could overflow.
#[inline]
pub fn larger_part<T: Scalar>(value: T) -> f64 {
    let value = widen(value);
    value.re.abs().max(value.im.abs())
}

/// The greatest power of two that is at most `size`, among those whose reciprocals are normal too.
#[inline]
pub fn power_of_two(size: f64) -> f64 {
    f64::from_bits(size.clamp(f64::MIN_POSITIVE, 1.0 / f64::MIN_POSITIVE).to_bits() >> 52 << 52)
}

/// The power of two whose square brings a positive diagonal entry between 1 and 4, and else 1.
#[inline]
pub fn unit_scale(entry: f64) -> f64 {
    if entry > 0.0 { 1.0 / power_of_two(entry.sqrt()) } else { 1.0 }
}
