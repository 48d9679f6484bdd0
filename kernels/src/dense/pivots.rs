//! The test that every pivot passes, and the record of the weakest.

use std::hint::black_box;

use crate::{Real, Scalar};

/// A pivot, by its column in the whole matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pivot<R> {
    /// The column.
    pub column: usize,
    /// The pivot itself when it failed, else its ratio to the matrix's diagonal entry.
    pub value: R,
}

/// A summary of the pivots of some panels.
#[derive(Clone, Copy, Debug)]
pub struct Pivots<R> {
    /// The first pivot with the least ratio to its diagonal entry. It is small when most of that
    /// entry has cancelled, whatever the scaling of the rows.
    pub weakest: Pivot<R>,
    /// The least reciprocal of a diagonal entry of L. Null pivots do not count.
    pub least_reciprocal: R,
    /// The greatest such reciprocal.
    pub greatest_reciprocal: R,
}

impl<R: Real> Default for Pivots<R> {
    fn default() -> Self {
        let weakest = Pivot { column: 0, value: R::ONE };
        Self { weakest, least_reciprocal: R::MAX, greatest_reciprocal: R::ZERO }
    }
}

impl<R: Real> Pivots<R> {
    /// `1/√pivot`, unless the pivot is not a finite positive number. `diagonal` is the entry of
    /// the matrix that the pivot started as.
    #[inline(always)]
    pub fn reciprocal_root(&mut self, column: usize, pivot: R, diagonal: R) -> Result<R, Pivot<R>> {
        let magnitude = diagonal.abs();
        // A pivot never exceeds its diagonal entry, so this one test also stops every bad pivot.
        let ordinary = pivot > self.weakest.value * magnitude;
        if !ordinary {
            if !(pivot > R::ZERO && pivot.is_finite()) {
                return Err(Pivot { column, value: pivot });
            }
            if pivot / magnitude < self.weakest.value {
                self.weakest = Pivot { column, value: pivot / magnitude };
            }
        }
        let reciprocal = R::ONE / pivot.sqrt();
        self.widen(reciprocal, reciprocal);
        Ok(reciprocal)
    }

    /// Takes in the reciprocal of a diagonal entry of L, which is zero for a null pivot.
    #[inline(always)]
    pub fn include(&mut self, reciprocal: R) {
        if reciprocal != R::ZERO {
            self.widen(reciprocal, reciprocal);
        }
    }

    #[inline(always)]
    fn widen(&mut self, least: R, greatest: R) {
        // These branches are seldom taken. `black_box` keeps them from becoming stores for every pivot.
        if least < self.least_reciprocal {
            self.least_reciprocal = black_box(least);
        }
        if greatest > self.greatest_reciprocal {
            self.greatest_reciprocal = black_box(greatest);
        }
    }

    /// Takes in the record of another run. The order of merging does not matter.
    pub fn merge(&mut self, other: Self) {
        if (other.weakest.value, other.weakest.column) < (self.weakest.value, self.weakest.column) {
            self.weakest = other.weakest;
        }
        self.widen(other.least_reciprocal, other.greatest_reciprocal);
    }
}

/// A rule for static pivoting. It takes a column of the whole matrix, its pivot and its diagonal entry.
/// It returns `±1/√|p|` for the pivot `p` to use, with the sign of `p`. Zero marks a null pivot, whose
/// unknown is then fixed at zero. `None` refuses the pivot.
pub type PivotRule<'a, R> = dyn Fn(usize, R, R) -> Option<R> + Sync + 'a;

/// The diagonal of the matrix over one panel.
pub struct Diagonal<'a, T: Scalar> {
    /// The panel's first column in the whole matrix.
    pub first_column: usize,
    /// The diagonal entries before any update.
    pub entries: &'a [T::Real],
    /// The record that the pivots go into.
    pub pivots: &'a mut Pivots<T::Real>,
    /// The rule for the pivots, unless they must all be positive.
    pub rule: Option<&'a PivotRule<'a, T::Real>>,
    /// For L·S·Lᴴ, it receives whether each column's sign in S is negative. Empty for L·Lᴴ.
    pub negative: &'a mut [bool],
    /// Entries of L under this magnitude are stored as zero.
    pub negligible: T::Real,
}

impl<T: Scalar> Diagonal<'_, T> {
    /// The reciprocal of L's diagonal entry in a column of the panel.
    #[inline(always)]
    pub(crate) fn reciprocal_root(
        &mut self,
        column: usize,
        pivot: T::Real,
    ) -> Result<T::Real, Pivot<T::Real>> {
        let (overall, entry) = (self.first_column + column, self.entries[column]);
        let Some(rule) = self.rule else {
            return self.pivots.reciprocal_root(overall, pivot, entry);
        };
        let signed = rule(overall, pivot, entry).ok_or(Pivot { column: overall, value: pivot })?;
        if let Some(negative) = self.negative.get_mut(column) {
            *negative = signed < T::Real::ZERO;
        }
        self.pivots.include(signed.abs());
        Ok(signed.abs())
    }

    /// The entry of S in a column that has its pivot.
    #[inline(always)]
    pub(crate) fn sign(&self, column: usize) -> T::Real {
        sign(self.negative.get(column) == Some(&true))
    }
}

/// −1 or 1.
#[inline(always)]
pub(crate) fn sign<R: Real>(negative: bool) -> R {
    if negative { -R::ONE } else { R::ONE }
}
