//! The factorization of single columns, in scalars.
//!
//! A tree that is nearly a forest of paths has columns of two or three entries, where a call and a
//! vector would cost more than the arithmetic. These routines are inlined into their caller.

use super::negligible::drop_in_chain;
use super::pivots::{Diagonal, Pivot};
use super::probe::{ProbeSubstitution, subtract};
use super::update::UpdateTarget;
use crate::Scalar;

/// The tail of a factored column.
#[derive(Clone, Copy, Debug)]
pub struct Tail<'a, T> {
    /// Its entries, `l`.
    pub values: &'a [T],
    /// Their rows, as numbered in the whole matrix.
    pub rows: &'a [u32],
    /// Whether its sign `s` in L·S·Lᴴ is negative.
    pub negative: bool,
}

/// Subtracts `l·s·l[0]ᴴ` from a single column.
#[inline(always)]
pub fn update_column<T: Scalar>(target: &mut [T], row_map: &[u32], tail: Tail<T>) {
    let factor = if tail.negative { -tail.values[0] } else { tail.values[0] }.conj();
    for (&entry, &row) in tail.values.iter().zip(tail.rows) {
        target[row_map[row as usize] as usize] -= entry * factor;
    }
}

/// Subtracts `l·s·lᴴ` from the columns of a block that has all of the tail's rows.
#[inline(always)]
pub fn update_from_column<T: Scalar>(target: &mut UpdateTarget<T>, tail: Tail<T>) {
    let Tail { values, rows, negative } = tail;
    for (first, &column) in rows.iter().take_while(|&&row| row < target.columns.end).enumerate() {
        let start = (column - target.columns.start) as usize * target.stride;
        let rest = Tail { values: &values[first..], rows: &rows[first..], negative };
        update_column(&mut target.values[start..], target.row_map, rest);
    }
}

/// Factors a single column as a narrow panel.
#[inline(always)]
pub fn factor_column<T: Scalar>(
    assembled: &[T],
    factored: &mut [T],
    diagonal: &mut Diagonal<T>,
    probe: Option<&mut ProbeSubstitution<T>>,
) -> Result<(), Pivot<T::Real>> {
    let (reciprocal, negligible) =
        (diagonal.reciprocal_root(0, assembled[0].re())?, diagonal.negligible);
    if let Some(probe) = probe {
        let [y] = probe.unknowns(&[T::from_real(reciprocal)], diagonal);
        let sums = probe.sums;
        for ((to, from), &row) in factored[1..].iter_mut().zip(&assembled[1..]).zip(probe.below) {
            *to = drop_in_chain(from.scale(reciprocal), negligible);
            subtract(sums, row, *to * y);
        }
    } else {
        let factor = if diagonal.negative == [true] { -reciprocal } else { reciprocal };
        for (to, from) in factored.iter_mut().zip(assembled) {
            *to = drop_in_chain(from.scale(factor), negligible);
        }
    }
    factored[0] = T::from_real(reciprocal);
    Ok(())
}
