//! A forward substitution with a pseudo-random right-hand side, which potrf carries through a narrow
//! panel.
//!
//! Most panels are narrow. A pass of its own would mispredict their sizes again, and wait for the
//! overlapping stores that have just written them. So potrf substitutes while L is in its registers.

use std::cell::Cell;

use super::panel::triangle;
use super::pivots::Diagonal;
use crate::{Real, Scalar, prefetch};

/// In a postorder, most rows of a narrow panel lie within this distance of its columns.
const ROWS_AHEAD: usize = 256;

/// Entry `index` of a fixed pseudo-random vector, uniform with mean zero and variance one.
#[inline(always)]
pub fn random_entry(index: usize) -> f64 {
    let bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    f64::from((bits >> 32) as i32) * (3f64.sqrt() / -f64::from(i32::MIN))
}

impl<T: Scalar> Diagonal<'_, T> {
    /// The right-hand side in a column of the panel: a random number times the root of the diagonal entry.
    #[inline(always)]
    pub fn random_side(&self, column: usize) -> T {
        let random = T::Real::nearest(random_entry(self.first_column + column));
        T::from_real(random * self.entries[column].sqrt())
    }
}

/// The vector that is substituted through one narrow panel of L·Lᴴ.
#[derive(Debug)]
pub struct ProbeSubstitution<'a, T: Scalar> {
    /// The panel's rows under its diagonal block.
    pub below: &'a [u32],
    /// What earlier panels have subtracted from each row. The panel's own rows are left at zero.
    pub sums: &'a [Cell<T>],
    /// It receives the sum of the squares of the panel's unknowns.
    pub squares: T::Real,
}

impl<T: Scalar> ProbeSubstitution<'_, T> {
    /// Solves with the factored triangle.
    #[inline(always)]
    pub(crate) fn unknowns<const WIDTH: usize>(
        &mut self,
        upper: &[T],
        diagonal: &Diagonal<T>,
    ) -> [T; WIDTH] {
        let own = &self.sums[diagonal.first_column..][..WIDTH];
        prefetch(own.as_ptr().wrapping_add(ROWS_AHEAD));
        let (upper, mut y) = (&upper[..triangle(WIDTH)], [T::ZERO; WIDTH]);
        for i in 0..WIDTH {
            let mut sum = own[i].replace(T::ZERO) + diagonal.random_side(i);
            for k in 0..i {
                sum -= upper[triangle(i) + k] * y[k];
            }
            y[i] = sum.scale(upper[triangle(i) + i].re());
        }
        self.squares = y.iter().fold(Scalar::ZERO, |sum, &y| sum + (y.conj() * y).re());
        y
    }
}

/// Subtracts from one of the sums.
#[inline(always)]
pub(crate) fn subtract<T: Scalar>(sums: &[Cell<T>], row: u32, product: T) {
    let sum = &sums[row as usize];
    sum.set(sum.get() - product);
}
