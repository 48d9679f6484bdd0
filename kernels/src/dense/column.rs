//! The factorization of single columns, in scalars.
//!
//! A tree that is nearly a forest of paths has columns of two or three entries, where a call and a
//! vector would cost more than the arithmetic. These routines are inlined into their caller.

use super::pivots::{Pivot, Pivots};
use super::update::Target;
use crate::Scalar;

/// Subtracts `l·l[0]ᴴ` from a single column, where `l` is the tail of another with these `rows`.
#[inline(always)]
pub fn update_column<T: Scalar>(target: &mut [T], row_map: &[u32], l: &[T], rows: &[u32]) {
    let factor = l[0].conj();
    for (&entry, &row) in l.iter().zip(rows) {
        target[row_map[row as usize] as usize] -= entry * factor;
    }
}

/// Subtracts `l·lᴴ` from the columns of a block that has all of these `rows`.
#[inline(always)]
pub fn update_from_column<T: Scalar>(target: &mut Target<T>, l: &[T], rows: &[u32]) {
    for (first, &column) in rows.iter().take_while(|&&row| row < target.columns.end).enumerate() {
        let start = (column - target.columns.start) as usize * target.stride;
        update_column(&mut target.values[start..], target.row_map, &l[first..], &rows[first..]);
    }
}

/// Finishes a single column as a narrow panel. `diagonal` is what the first entry of `open` was
/// before any update.
#[inline(always)]
pub fn finish_column<T: Scalar>(
    open: &[T],
    finished: &mut [T],
    column: usize,
    diagonal: T::Real,
    pivots: &mut Pivots<T::Real>,
) -> Result<(), Pivot<T::Real>> {
    let reciprocal = pivots.reciprocal_root(column, open[0].re(), diagonal)?;
    for (to, from) in finished.iter_mut().zip(open) {
        *to = from.scale(reciprocal);
    }
    finished[0] = T::from_real(reciprocal);
    Ok(())
}
