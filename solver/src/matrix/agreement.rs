//! The test that a matrix with both triangles is Hermitian or symmetric up to rounding, and the mean of
//! the two.
//!
//! The entries aᵢⱼ and conj(aⱼᵢ) agree if they differ by at most [`tolerance`] times the size of the
//! terms that an assembly may have summed into them. A sum that cancels keeps the rounding of its
//! terms, so that size is the greatest of:
//!
//! - the two entries themselves;
//! - the lesser of |aᵢᵢ| and |aⱼⱼ|;
//! - |aᵢₖ|·|aⱼₖ|/|aₖₖ| for a row k that is joined to both, as the rows of one finite element are.
//!   This is what the elimination of k adds to the entry. It is at most √|aᵢᵢ·aⱼⱼ| in a definite
//!   matrix, and is held to that bound in any other, unless one of those two is zero or they have
//!   opposite signs. Either row may then be that of a constraint, whose diagonal is only a regularisation;
//! - for such a pair, |aᵢₖ|·|aⱼₗ|/|aₖₗ| for two other rows that join i to j, which is what a 2 × 2 pivot adds.
//!   It is held to |aᵢₖ| and |aⱼₗ|, because aₖₗ may itself be rounding.
//!
//! The first and the third of these are invariant under a diagonal scaling of the matrix. None grows
//! with a penalty term on row i or j, as √|aᵢᵢ·aⱼⱼ| itself would.
//!
//! The test for a complex symmetric matrix is the same, with aⱼᵢ in place of conj(aⱼᵢ).

use std::ops::Range;

use cholla_kernels::magnitude::{modulus, widen};

use crate::{Error, PatternRef, Real, Result, Scalar, Symmetry};

/// The relative difference that the rounding of an assembly explains: 9e-13, or 3e-5 in single
/// precision.
///
/// The error of a finite element assembly or of Aᵀ·D·A is a few ε. A Galerkin product Pᵀ·K·P cancels
/// more: about 30ε for a coarsening by 32 in each direction, and 700ε for one by 256. Single precision
/// has too few digits to allow for the latter.
pub(crate) fn tolerance<T: Scalar>() -> f64 {
    let roundings = if size_of::<T::Real>() == size_of::<f32>() { 256.0 } else { 4096.0 };
    roundings * T::Real::EPSILON.to_f64()
}

/// The neighbours of each row among which a 2 × 2 pivot is sought. That covers an element, and bounds the search in a dense row.
pub(crate) const MOST_NEIGHBOURS: usize = 128;

fn has_opposite_signs<T: Scalar>(diagonal: [T; 2]) -> bool {
    let [one, other] = diagonal.map(|entry| entry.re().to_f64());
    one.min(other) < 0.0 && one.max(other) > 0.0
}

/// An entry and its mirror image.
#[derive(Clone, Copy)]
pub(crate) struct Mirrored<T> {
    pub row: usize,
    pub column: usize,
    /// `A[row, column]`.
    pub value: T,
    /// `A[column, row]`.
    pub mirror: T,
}

impl<T: Scalar> Mirrored<T> {
    /// The mean of the two, as seen from `(row, column)`, if they agree. Exact mirror images pass at
    /// once, even infinite ones.
    ///
    /// `links` gives the [`links`](Self::links). It is called only if nothing else explains the
    /// difference.
    #[inline(always)]
    pub fn checked_mean<Links: Iterator<Item = [T; 3]>>(
        self,
        symmetry: Symmetry,
        tolerance: f64,
        diagonal: impl Fn(usize) -> T,
        links: impl FnOnce() -> Result<Links>,
    ) -> Result<T> {
        let image = symmetry.mirror(self.mirror);
        if self.value == image {
            return Ok(self.value);
        }
        let needed = modulus(self.value - image) / tolerance;
        if !(needed.is_finite() && needed <= modulus(self.value)) {
            self.check_terms(symmetry, needed, [diagonal(self.row), diagonal(self.column)], links)?;
        }
        Ok(self.mean(symmetry))
    }

    #[inline(always)]
    pub fn mean(self, symmetry: Symmetry) -> T {
        let half = T::Real::nearest(0.5);
        self.value.scale(half) + symmetry.mirror(self.mirror).scale(half)
    }

    /// `[aᵢₖ, aⱼₖ, aₖₖ]` for the other rows k that may be joined to both i and j, unless both have a zero diagonal.
    /// For a pair that is not definite, `[aᵢₖ, aⱼₗ, p]` follow, where p is the greatest of those two and aₖₗ. They are
    /// found in `whole`, a valid pattern with both triangles.
    pub fn links(
        self,
        whole: PatternRef,
        entry: impl Fn(usize, usize) -> T + Copy,
    ) -> Result<impl Iterator<Item = [T; 3]>> {
        let (i, j) = (self.row, self.column);
        let others = move |positions: Range<usize>| {
            let joined = positions.map(move |position| whole.indices.get(position) as usize);
            joined.filter(move |&k| k != i && k != j)
        };
        let (of_i, of_j) = (whole.positions(i)?, whole.positions(j)?);
        let [one, other] = [i, j].map(|row| entry(row, row));
        let has_diagonal = one != T::ZERO || other != T::ZERO;
        let fewer = std::cmp::min_by_key(of_i.clone(), of_j.clone(), |at| at.len());
        let single = others(fewer).filter(move |_| has_diagonal);

        let is_definite = one != T::ZERO && other != T::ZERO && !has_opposite_signs([one, other]);
        let most = if is_definite { 0 } else { MOST_NEIGHBOURS };
        let pairs = others(of_i)
            .take(most)
            .flat_map(move |k| others(of_j.clone()).take(most).map(move |l| (k, l)));
        let double =
            pairs.filter(move |&(k, l)| k != l && entry(k, l) != T::ZERO).map(move |(k, l)| {
                let (left, right) = (entry(i, k), entry(j, l));
                let greater =
                    |one: T, other: T| if modulus(one) >= modulus(other) { one } else { other };
                [left, right, greater(entry(k, l), greater(left, right))]
            });
        Ok(single.map(move |k| [i, j, k].map(|row| entry(row, k))).chain(double))
    }

    /// Checks that the terms of the entry may have been as large as `needed`.
    fn check_terms<Links: Iterator<Item = [T; 3]>>(
        self,
        expected: Symmetry,
        needed: f64,
        diagonal: [T; 2],
        links: impl FnOnce() -> Result<Links>,
    ) -> Result<()> {
        let Self { row, column, value, mirror } = self;
        Error::check_finite_entry(row, column, value)?;
        Error::check_finite_entry(column, row, mirror)?;
        Error::check_finite_entry(row, row, diagonal[0])?;
        Error::check_finite_entry(column, column, diagonal[1])?;
        let is_saddle = has_opposite_signs(diagonal);
        let diagonal = diagonal.map(modulus);
        if needed <= modulus(mirror).max(diagonal[0].min(diagonal[1])) {
            return Ok(());
        }
        let bounds = diagonal.map(|size| if size == 0.0 { f64::INFINITY } else { size.sqrt() });
        let suffices = |link: [T; 3]| {
            let [left, right, pivot] = link.map(modulus);
            let root = pivot.sqrt();
            let (left, right) = (left / root, right / root);
            let held = [left.min(bounds[0]), right.min(bounds[1])];
            let size =
                if is_saddle { (left * held[1]).max(held[0] * right) } else { held[0] * held[1] };
            pivot > 0.0 && needed <= size
        };
        let may_suffice = is_saddle || needed <= bounds[0] * bounds[1];
        if may_suffice && links()?.any(suffices) {
            return Ok(());
        }
        let (value, mirror) = (widen(value), widen(mirror));
        let (value, mirror) = if row >= column { (value, mirror) } else { (mirror, value) };
        let (row, column) = (row.max(column), row.min(column));
        Err(Error::NotSymmetric {
            row,
            column,
            value,
            mirror,
            expected,
            is_beyond_singletons: false,
        })
    }
}

/// The real part of a diagonal entry, if the rest is rounding. Such an entry is its own mirror image.
#[inline(always)]
pub(crate) fn real_diagonal<T: Scalar>(row: usize, value: T, tolerance: f64) -> Result<T> {
    let entry = Mirrored { row, column: row, value, mirror: value };
    entry.checked_mean(Symmetry::Hermitian, tolerance, |_| value, || Ok(std::iter::empty()))?;
    Ok(T::from_real(value.re()))
}
