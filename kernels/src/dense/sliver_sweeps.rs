//! A rectangle in slivers, and its adjoint, times the unknowns of a solve. Several right-hand sides lie
//! side by side, so that a vector runs across them. For one, a vector runs down a sliver.

use std::cell::Cell;
use std::mem::MaybeUninit;

use super::panel::MAX_WIDTH;
use super::slivers::Slivers;
use super::substitute::{PREFETCH_BYTES, sliver_times};
use super::tile::{Operands, for_each_column, tile};
use crate::Scalar;
use crate::simd::{Vector, prefetch};

/// Checks the shapes of Y = A·X, and returns the starts of X and Y.
#[inline(always)]
fn checked<V: Vector>(
    a: Slivers<V::Scalar>,
    [x, y]: [&[Cell<V::Scalar>]; 2],
    columns: usize,
) -> [*mut V::Scalar; 2] {
    a.check(V::LANES);
    assert!(a.skip == 0 && (columns == 1 || (columns > 0 && columns.is_multiple_of(V::LANES))));
    assert!(a.columns <= x.len() / columns && a.slivers() * V::LANES <= y.len() / columns);
    [x.as_ptr().cast::<V::Scalar>().cast_mut(), y.as_ptr().cast::<V::Scalar>().cast_mut()]
}

/// Sets Y to A·X, `GROUP` rows at a time.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn times<V: Vector, const GROUP: usize>(
    a: Slivers<V::Scalar>,
    x: &[Cell<V::Scalar>],
    y: &[Cell<V::Scalar>],
    columns: usize,
) {
    let ([x, y], sliver_len) = (checked::<V>(a, [x, y], columns), a.stride * V::LANES);
    // SAFETY: the shapes are checked.
    unsafe {
        if columns == 1 {
            for sliver in 0..a.slivers() {
                let products =
                    sliver_times::<V>(a.values.as_ptr().add(sliver * sliver_len), x, a.columns);
                V::load(products.as_ptr()).store(y.add(sliver * V::LANES));
            }
            return;
        }
        let mut first = 0;
        while first < a.rows {
            let (b, step) = (a.starts::<GROUP>(first), V::LANES);
            let ahead = b[GROUP - 1].wrapping_byte_add(PREFETCH_BYTES);
            for vector in 0..columns / V::LANES {
                let (at, a_step) = (vector * V::LANES, columns);
                let operands =
                    Operands { a: [x.add(at)], a_step, b, b_step: step, ahead, ahead_step: step };
                let sums = tile::<V, 1, GROUP>(operands, a.columns);
                for_each_column!(
                    j < GROUP,
                    if first + j < a.rows {
                        V::total(sums[j][0]).store(y.add((first + j) * columns + at));
                    }
                );
            }
            first += GROUP;
        }
    }
}

/// Sets X to Aᴴ·Y, `GROUP` rows at a time. For one right-hand side, the rows of Y past those of A must be zero.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn adjoint_times<V: Vector, const GROUP: usize>(
    a: Slivers<V::Scalar>,
    x: &[Cell<V::Scalar>],
    y: &[Cell<V::Scalar>],
    columns: usize,
) {
    let ([x, y], sliver_len) = (checked::<V>(a, [x, y], columns), a.stride * V::LANES);
    if columns == 1 {
        // SAFETY: the shapes are checked.
        return unsafe { adjoint_times_one::<V>(a, x, y) };
    }
    let mut first = 0;
    while first < a.columns {
        // A group's missing columns repeat its last one, and are not stored.
        let mut l = [a.values.as_ptr(); GROUP];
        for j in 0..GROUP {
            l[j] = l[j].wrapping_add((first + j).min(a.columns - 1) * V::LANES);
        }
        // SAFETY: the shapes are checked.
        unsafe {
            for vector in 0..columns / V::LANES {
                let (mut sums, at) = ([V::empty_sum(); GROUP], vector * V::LANES);
                for sliver in 0..a.slivers() {
                    let (start, top) = (sliver * sliver_len, sliver * V::LANES);
                    for lane in 0..V::LANES.min(a.rows - top) {
                        prefetch(l[0].wrapping_add(start + (GROUP + lane) * V::LANES));
                        let y = V::load(y.add((top + lane) * columns + at)).in_register();
                        for j in 0..GROUP {
                            sums[j] = y.add_term(V::broadcast(l[j].add(start + lane)), sums[j]);
                        }
                    }
                }
                for_each_column!(
                    j < GROUP,
                    if first + j < a.columns {
                        V::total_conjugated(sums[j]).store(x.add((first + j) * columns + at));
                    }
                );
            }
        }
        first += GROUP;
    }
}

/// The same for one right-hand side. It reads A in the order of memory.
#[inline(always)]
unsafe fn adjoint_times_one<V: Vector>(
    a: Slivers<V::Scalar>,
    x: *mut V::Scalar,
    y: *const V::Scalar,
) {
    assert!(a.columns <= MAX_WIDTH);
    // For each column, `Σ a·conj(y)` lane by lane.
    let mut sums = [MaybeUninit::<V::Sum>::uninit(); MAX_WIDTH];
    let sums = sums.as_mut_ptr().cast::<V::Sum>();
    // SAFETY: the caller vouches for the shapes, and each sum is set before it is read.
    unsafe {
        for k in 0..a.columns {
            sums.add(k).write(V::empty_sum());
        }
        for sliver in 0..a.slivers() {
            let values = a.values.as_ptr().add(sliver * a.stride * V::LANES);
            let y = V::load(y.add(sliver * V::LANES)).as_factor();
            for k in 0..a.columns {
                prefetch(values.add(k * V::LANES).wrapping_byte_add(PREFETCH_BYTES));
                *sums.add(k) = V::load(values.add(k * V::LANES)).add_term(y, *sums.add(k));
            }
        }
        for k in 0..a.columns {
            *x.add(k) = V::total_conjugated(*sums.add(k)).sum_of_lanes().conj();
        }
    }
}
