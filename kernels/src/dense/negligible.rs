//! Negligible numbers are stored as zero, so that no arithmetic meets a subnormal number.
//!
//! Fill and solutions often decay with distance, and some processors take a hundred times longer for
//! a subnormal operand or result. A product of two numbers that are at least the square root of the
//! least normal number is normal. So every kernel that stores a part of L or of a solution takes a
//! threshold, and stores zero for each real or imaginary part under it. Infinity and NaN stay.

use std::hint::black_box;

use crate::{Real, Scalar};

/// `value` with zero for each part whose magnitude is under `negligible`.
#[inline(always)]
pub fn drop_negligible<T: Scalar>(value: T, negligible: T::Real) -> T {
    let part = |part: T::Real| if part.abs() < negligible { T::Real::ZERO } else { part };
    T::from_parts(part(value.re()), part(value.im()))
}

/// The same by a predictable branch, which adds no latency to a chain of dependent operations.
#[inline(always)]
pub(crate) fn drop_in_chain<T: Scalar>(value: T, negligible: T::Real) -> T {
    let part = |part: T::Real| {
        // The test is on the bits, so that zero fails it too. `black_box` keeps it a branch.
        let is_dropped = bits(part.abs()).wrapping_sub(1) < bits(negligible).saturating_sub(1);
        if is_dropped { black_box(T::Real::ZERO) } else { part }
    };
    T::from_parts(part(value.re()), if T::IS_COMPLEX { part(value.im()) } else { T::Real::ZERO })
}

/// The bits of numbers that are not negative have the order of the numbers.
#[inline(always)]
fn bits<R: Real>(number: R) -> u64 {
    if size_of::<R>() == 8 {
        bytemuck::cast(number)
    } else {
        bytemuck::cast::<R, u32>(number).into()
    }
}
