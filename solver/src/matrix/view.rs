//! Borrowed compressed columns or rows. Making a view costs O(1); each use checks what it reads.

use std::ops::Range;

use super::{check_entries, check_shape};
use crate::{Error, Result, Scalar, Symmetry};

/// Indices of either width. A negative one reads as a huge one, which is out of range.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

impl Indices<'_> {
    /// Fills `copy` with those from `first` on, less `base`, and returns the greatest, or 2³² or more if one does not fit.
    pub fn narrow(self, first: usize, base: u64, copy: &mut [u32]) -> u64 {
        let mut high_bits = 0;
        let mut narrow = |(to, index): (&mut u32, u64)| {
            *to = index.wrapping_sub(base) as u32;
            high_bits |= index.wrapping_sub(base) >> 32;
        };
        match self {
            Self::Narrow(own) if base == 0 => copy.copy_from_slice(&own[first..][..copy.len()]),
            Self::Narrow(own) => {
                copy.iter_mut().zip(own[first..].iter().map(|&a| a.into())).for_each(&mut narrow)
            }
            Self::Wide(own) => {
                copy.iter_mut().zip(own[first..].iter().copied()).for_each(&mut narrow)
            }
        }
        high_bits << 32 | u64::from(copy.iter().fold(0, |greatest, &index| greatest.max(index)))
    }

    pub fn len(self) -> usize {
        match self {
            Self::Narrow(indices) => indices.len(),
            Self::Wide(indices) => indices.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, position: usize) -> u64 {
        match self {
            Self::Narrow(indices) => indices[position].into(),
            Self::Wide(indices) => indices[position],
        }
    }

    /// Whether the indices in `range`, less `base`, equal those of `other` there.
    pub fn matches(self, base: u64, other: &[u32], range: Range<usize>) -> bool {
        let other = &other[range.clone()];
        // No early exit, so that the loops vectorize.
        let differ = |bits, (a, &b): (u64, &u32)| bits | (a.wrapping_sub(base) ^ u64::from(b));
        match self {
            Self::Narrow(own) if base == 0 => own[range] == *other,
            Self::Narrow(own) => {
                own[range].iter().map(|&a| a.into()).zip(other).fold(0, differ) == 0
            }
            Self::Wide(own) => own[range].iter().copied().zip(other).fold(0, differ) == 0,
        }
    }
}

/// An integer type that a view can borrow: `u32`, `i32`, `u64`, `i64`, `usize` or `isize`.
/// No other crate can implement it.
pub trait Index: Copy {
    #[doc(hidden)]
    fn erase(indices: &[Self]) -> Indices<'_>;
}

macro_rules! index_types {
    ($($type:ty),*) => {$(
        impl Index for $type {
            fn erase(indices: &[Self]) -> Indices<'_> {
                match size_of::<Self>() {
                    4 => Indices::Narrow(bytemuck::cast_slice(indices)),
                    _ => Indices::Wide(bytemuck::cast_slice(indices)),
                }
            }
        }
    )*};
}

index_types!(u32, i32, u64, i64, usize, isize);

/// Where a sparse matrix has entries: borrowed compressed columns or rows, counted from 0.
///
/// Indices may be unsorted and may repeat. Nothing is checked until the view is used, and a flaw
/// is then an [`Error::InvalidStorage`].
#[derive(Clone, Copy, Debug)]
pub struct PatternRef<'a> {
    rows: usize,
    columns: usize,
    pub(crate) by_rows: bool,
    pub(super) starts: Indices<'a>,
    /// What the first start must be. It is subtracted from them all.
    pub(super) base: u64,
    pub(super) indices: Indices<'a>,
    /// Set for another library's matrix that has unused space between its majors, which is refused.
    has_gaps: bool,
}

impl<'a> PatternRef<'a> {
    /// Column `j` has entries in the rows `row_indices[starts[j]..starts[j + 1]]`.
    pub fn from_columns(
        rows: usize,
        columns: usize,
        starts: &'a [impl Index],
        row_indices: &'a [impl Index],
    ) -> Self {
        let (starts, indices) = (Index::erase(starts), Index::erase(row_indices));
        Self { rows, columns, by_rows: false, starts, base: 0, indices, has_gaps: false }
    }

    /// Row `i` has entries in the columns `column_indices[starts[i]..starts[i + 1]]`.
    pub fn from_rows(
        rows: usize,
        columns: usize,
        starts: &'a [impl Index],
        column_indices: &'a [impl Index],
    ) -> Self {
        Self { by_rows: true, ..Self::from_columns(rows, columns, starts, column_indices) }
    }

    /// Counts the starts from the first of them, of which there must be one.
    #[cfg(any(feature = "faer-0_24", feature = "sprs-0_11"))]
    pub(crate) fn rebased(self) -> Self {
        Self { base: self.starts.get(0), ..self }
    }

    #[cfg(feature = "faer-0_24")]
    pub(crate) fn with_gaps(self, has_gaps: bool) -> Self {
        Self { has_gaps, ..self }
    }

    /// The matrix that has `values[p]` where this pattern has its entry number `p`.
    pub fn with_values<T: Scalar>(self, values: &'a [T]) -> MatrixRef<'a, T> {
        MatrixRef { pattern: self, values, symmetry: Symmetry::Hermitian }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of stored entries, with zeros and duplicates.
    pub fn stored(&self) -> usize {
        self.indices.len()
    }

    /// The numbers of majors and of minors.
    fn extents(&self) -> (usize, usize) {
        if self.by_rows { (self.rows, self.columns) } else { (self.columns, self.rows) }
    }

    /// Checks all that can be checked in O(1): the limits, the lengths and the outermost starts.
    pub(crate) fn check_lengths(&self) -> Result<()> {
        check_shape(self.rows as u64, self.columns as u64)?;
        check_entries(self.stored() as u64)?;
        let (majors, stored) = (self.extents().0, self.stored());
        let reason = if self.has_gaps {
            "it has room between its columns or rows; compress it first".into()
        } else if self.starts.len() != majors + 1 {
            format!("expected {} starts, found {}", majors + 1, self.starts.len())
        } else if self.starts.get(0) != self.base {
            format!("the first start must be {}, not {}", self.base, self.starts.get(0))
        } else if self.start(majors) != stored as u64 {
            format!("the last start is {}, but there are {stored} indices", self.start(majors))
        } else {
            return Ok(());
        };
        Err(Error::InvalidStorage { reason })
    }

    #[inline(always)]
    pub(super) fn start(&self, major: usize) -> u64 {
        self.starts.get(major).wrapping_sub(self.base)
    }

    /// The positions of a major's entries. The lengths must have been checked.
    #[inline(always)]
    pub(crate) fn positions(&self, major: usize) -> Result<Range<usize>> {
        let (start, end) = (self.start(major), self.start(major + 1));
        if start <= end && end <= self.stored() as u64 {
            Ok(start as usize..end as usize)
        } else {
            Err(self.flaw(major, "starts that decrease or point past the indices"))
        }
    }

    #[inline(always)]
    pub(crate) fn minor(&self, major: usize, position: usize) -> Result<usize> {
        let minor = self.indices.get(position);
        if minor < self.extents().1 as u64 {
            Ok(minor as usize)
        } else {
            Err(self.flaw(major, "an index that is negative or too large"))
        }
    }

    #[cold]
    fn flaw(&self, major: usize, flaw: &str) -> Error {
        let name = if self.by_rows { "row" } else { "column" };
        Error::InvalidStorage { reason: format!("{name} {major}, counted from 0, has {flaw}") }
    }

    /// Calls `visit(position, row, column)` in storage order, checking the storage on the way.
    #[inline]
    pub(crate) fn try_for_each(
        &self,
        visit: impl FnMut(usize, usize, usize) -> Result<()>,
    ) -> Result<()> {
        self.check_lengths()?;
        self.try_for_each_in(0..self.extents().0, visit)
    }

    /// The same for some columns or rows of a pattern whose lengths have been checked.
    #[inline]
    pub(super) fn try_for_each_in(
        &self,
        majors: Range<usize>,
        mut visit: impl FnMut(usize, usize, usize) -> Result<()>,
    ) -> Result<()> {
        for major in majors {
            for position in self.positions(major)? {
                let minor = self.minor(major, position)?;
                let (row, column) = if self.by_rows { (major, minor) } else { (minor, major) };
                visit(position, row, column)?;
            }
        }
        Ok(())
    }

    /// Like [`try_for_each`](Self::try_for_each), for a visitor that cannot fail.
    #[inline]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(usize, usize, usize)) -> Result<()> {
        self.try_for_each(|position, row, column| {
            visit(position, row, column);
            Ok(())
        })
    }

    /// Whether there are entries, even zeros, both above and below the diagonal.
    pub fn has_both_triangles(&self) -> Result<bool> {
        let (mut below, mut above) = (false, false);
        self.for_each(|_, i, j| (below, above) = (below | (i > j), above | (i < j)))?;
        Ok(below && above)
    }

    /// Whether every entry is on the diagonal.
    pub(super) fn is_diagonal(&self) -> Result<bool> {
        let mut is_diagonal = true;
        self.for_each(|_, row, column| is_diagonal &= row == column)?;
        Ok(is_diagonal)
    }
}

/// A borrowed sparse matrix: a [`PatternRef`] with a number for each entry.
///
/// Where a symmetric or Hermitian matrix is wanted, the view may hold its lower triangle, its
/// upper triangle or both. Duplicates are summed, and stored zeros stay in the pattern. If both
/// triangles are there their mean is used, and they must agree up to the rounding of an assembly:
/// |aᵢⱼ − conj(aⱼᵢ)| is at most 4096ε, or 256ε in single precision, times the greatest of |aᵢⱼ|,
/// |aⱼᵢ|, min(|aᵢᵢ|, |aⱼⱼ|) and |aᵢₖ·aⱼₖ/aₖₖ| for any other k.
///
/// One triangle of complex numbers stands for a Hermitian matrix, unless
/// [`with_symmetry`](Self::with_symmetry) marks it as symmetric.
///
/// ```
/// // The lower triangle of [4 1; 1 3].
/// let a = cholla::MatrixRef::from_columns(2, 2, &[0, 2, 3], &[0, 1, 1], &[4.0, 1.0, 3.0]);
/// assert_eq!(a.to_matrix()?.get(1, 0), Some(1.0));
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MatrixRef<'a, T> {
    pattern: PatternRef<'a>,
    values: &'a [T],
    symmetry: Symmetry,
}

impl<'a, T: Scalar> MatrixRef<'a, T> {
    /// Compressed columns, as in [`PatternRef::from_columns`].
    pub fn from_columns(
        rows: usize,
        columns: usize,
        starts: &'a [impl Index],
        row_indices: &'a [impl Index],
        values: &'a [T],
    ) -> Self {
        PatternRef::from_columns(rows, columns, starts, row_indices).with_values(values)
    }

    /// Compressed rows, as in [`PatternRef::from_rows`].
    pub fn from_rows(
        rows: usize,
        columns: usize,
        starts: &'a [impl Index],
        column_indices: &'a [impl Index],
        values: &'a [T],
    ) -> Self {
        PatternRef::from_rows(rows, columns, starts, column_indices).with_values(values)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.pattern.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.pattern.columns
    }

    /// Where the entries are.
    pub fn pattern(&self) -> PatternRef<'a> {
        self.pattern
    }

    /// The numbers, in storage order.
    pub fn values(&self) -> &'a [T] {
        self.values
    }

    /// Says how a single stored triangle is mirrored. It has no effect on a real matrix, and the
    /// numbers decide for one that stores both triangles.
    #[must_use]
    pub fn with_symmetry(self, symmetry: Symmetry) -> Self {
        Self { symmetry: symmetry.for_scalar::<T>(), ..self }
    }

    /// How a single stored triangle is mirrored. It is Hermitian by default, and for every real matrix.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    pub(crate) fn check_lengths(&self) -> Result<()> {
        self.pattern.check_lengths()?;
        Error::check_size("values of the matrix", self.pattern.stored(), self.values.len())
    }

    /// Names the first stored entry that is NaN or infinite.
    pub(crate) fn check_finite(&self) -> Result<()> {
        if self.values.iter().all(|value| value.is_finite()) {
            return self.check_lengths();
        }
        self.try_for_each(Error::check_finite_entry)
    }

    /// Calls `visit(row, column, value)` in storage order, checking the storage on the way.
    #[inline]
    pub(crate) fn try_for_each(
        &self,
        mut visit: impl FnMut(usize, usize, T) -> Result<()>,
    ) -> Result<()> {
        self.check_lengths()?;
        self.pattern.try_for_each(|position, row, column| visit(row, column, self.values[position]))
    }
}

/// Anything that can be read as the pattern of a sparse matrix.
pub trait AsPattern {
    /// The view.
    fn as_pattern(&self) -> PatternRef<'_>;
}

/// Anything that can be read as a sparse matrix.
pub trait AsMatrix<T: Scalar>: AsPattern {
    /// The view.
    fn as_matrix(&self) -> MatrixRef<'_, T>;
}

impl AsPattern for PatternRef<'_> {
    fn as_pattern(&self) -> PatternRef<'_> {
        *self
    }
}

impl<T> AsPattern for MatrixRef<'_, T> {
    fn as_pattern(&self) -> PatternRef<'_> {
        self.pattern
    }
}

impl<T: Scalar> AsMatrix<T> for MatrixRef<'_, T> {
    fn as_matrix(&self) -> MatrixRef<'_, T> {
        *self
    }
}

impl<A: AsPattern + ?Sized> AsPattern for &A {
    fn as_pattern(&self) -> PatternRef<'_> {
        A::as_pattern(self)
    }
}

impl<T: Scalar, A: AsMatrix<T> + ?Sized> AsMatrix<T> for &A {
    fn as_matrix(&self) -> MatrixRef<'_, T> {
        A::as_matrix(self)
    }
}
