//! The a posteriori threshold test: Duff, Hogg and Lopez, SIAM J. Sci. Comput. 42(2), 2020.
//!
//! A panel that was factored without interchanges is stable if no entry exceeds 1/u times the diagonal
//! entry of its column. Real and imaginary parts are tested apart, and NaN fails.

use std::ops::Range;

use super::panel::{MAX_WIDTH, Panel, triangle};
use crate::Scalar;
use crate::simd::Vector;

#[inline(always)]
fn is_within<T: Scalar>(entry: T, reciprocal: T, bound: T::Real) -> bool {
    let ratio = entry.scale(reciprocal.re());
    (ratio.re().abs() < bound) & (ratio.im().abs() < bound)
}

/// Whether a whole narrow panel passes the test with the `bound` 1/u.
#[inline(always)]
pub fn is_narrow_bounded<T: Scalar>(panel: Panel<T>, bound: T::Real) -> bool {
    let (width, below) = (panel.shape.width, panel.shape.height - panel.shape.width);
    let (upper, tail) = panel.values.split_at(triangle(width));
    let mut passes = true;
    for column in 0..width {
        let reciprocal = upper[triangle(column) + column];
        for row in column + 1..width {
            passes &= is_within(upper[triangle(row) + column], reciprocal, bound);
        }
        for &entry in &tail[column * below..][..below] {
            passes &= is_within(entry, reciprocal, bound);
        }
    }
    passes
}

/// Whether some `rows` of a packed panel pass it. They start a sliver, and lie in `values`. `top` holds the diagonal block.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn is_bounded<V: Vector>(
    top: Panel<V::Scalar>,
    rows: Range<usize>,
    mut values: &[V::Scalar],
    bound: <V::Scalar as Scalar>::Real,
) -> bool {
    let (width, lanes) = (top.shape.width, V::LANES);
    assert!(top.shape.packed && rows.start.is_multiple_of(lanes));
    let mut reciprocals = [V::Scalar::ZERO; MAX_WIDTH];
    for column in 0..width {
        reciprocals[column] = top.values[top.shape.index(column, column, lanes)];
    }
    let mut passes = true;
    // SAFETY: each vector is within `sliver`.
    unsafe {
        // Each is a sum of the squares of the ratios that fail.
        let (mut even, mut odd) = (V::empty_sum(), V::empty_sum());
        for first in rows.step_by(lanes) {
            let (sliver, whole);
            (sliver, values) = values.split_at(width.min(first + lanes) * lanes);
            whole = width.min(first);
            for column in 0..whole {
                let ratios = V::load(sliver.as_ptr().add(column * lanes))
                    .scale(reciprocals[column].re())
                    .drop_negligible(bound);
                (even, odd) = (odd, ratios.add_term(ratios.as_factor(), even));
            }
            for column in whole..width.min(first + lanes) {
                for &entry in &sliver[column * lanes..][column - first + 1..lanes] {
                    passes &= is_within(entry, reciprocals[column], bound);
                }
            }
        }
        let squares = V::total_conjugated(even).add(V::total_conjugated(odd)).sum_of_lanes();
        passes && squares == V::Scalar::ZERO
    }
}
