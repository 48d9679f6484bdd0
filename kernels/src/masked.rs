//! gemm, herk, trsm and potrf on sparse blocks, masked by the pattern of their output: a term outside
//! that pattern is never computed. After Kim and others, arXiv 1601.05871.
//!
//! The factor is cut into square blocks of a fixed order. Each kernel computes one row of its output
//! block at a time. The computed part of that row is also scattered into a dense work vector, so entry
//! (i, j) costs one pass over row j of L.

use std::cell::Cell;
use std::ops::Range;

use crate::{Real, Scalar};

/// A lower triangular factor that is being computed. Its strict triangle is stored by sorted rows.
#[derive(Clone, Copy)]
pub struct Factor<'a, T> {
    /// Where each row starts, and where the last one ends.
    pub starts: &'a [u32],
    /// Where each row enters its diagonal block.
    pub splits: &'a [u32],
    /// The column of each entry.
    pub columns: &'a [u32],
    /// The entries.
    pub values: &'a [Cell<T>],
    /// The diagonal entry of A until a row is factored, and then the reciprocal of that of L.
    pub diagonal: &'a [Cell<T>],
}

impl<T: Scalar> Factor<'_, T> {
    /// Factors the block row `rows`, whose blocks have `side` columns. If it has an entry in column j,
    /// row j must be factored already or be among `rows`. `work` is zero before and after. The error is
    /// the first pivot that is not positive, with its row.
    pub fn block_row(
        &self,
        rows: Range<usize>,
        side: usize,
        work: &mut [T],
    ) -> Result<(), (usize, T::Real)> {
        for row in rows {
            let (start, split, end) = self.bounds(row);
            let mut at = start;
            while at < split {
                let next_block = (self.columns[at] as usize / side + 1) * side;
                let len = self.columns[at..split].partition_point(|&j| (j as usize) < next_block);
                self.gemm(at..at + len, work);
                self.trsm(at..at + len, work);
                at += len;
            }
            self.herk(row, work);
            let pivot = self.potrf(row, work);
            self.columns[start..end].iter().for_each(|&column| work[column as usize] = T::ZERO);
            pivot.map_err(|pivot| (row, pivot))?;
        }
        Ok(())
    }

    /// L(I,J) −= Σ L(I,K)·L(J,K)ᴴ over the blocks K before J, for these entries of block (I,J).
    #[inline(always)]
    fn gemm(&self, entries: Range<usize>, work: &[T]) {
        for (&column, value) in self.columns[entries.clone()].iter().zip(&self.values[entries]) {
            let (start, split, _) = self.bounds(column as usize);
            value.set(value.get() - self.dot(start..split, work));
        }
    }

    /// L(I,J) ← L(I,J)·L(J,J)⁻ᴴ, for these entries of block (I,J).
    #[inline(always)]
    fn trsm(&self, entries: Range<usize>, work: &mut [T]) {
        for (&column, value) in self.columns[entries.clone()].iter().zip(&self.values[entries]) {
            let (column, (_, split, end)) = (column as usize, self.bounds(column as usize));
            let rest = value.get() - self.dot(split..end, work);
            value.set(rest.scale(self.diagonal[column].get().re()));
            work[column] = value.get();
        }
    }

    /// L(I,I) −= Σ L(I,K)·L(I,K)ᴴ over the blocks K before I, for one row.
    #[inline(always)]
    fn herk(&self, row: usize, work: &[T]) {
        let (start, split, end) = self.bounds(row);
        self.gemm(split..end, work);
        self.diagonal[row].set(self.diagonal[row].get() - self.dot(start..split, work));
    }

    /// One row of the Cholesky factor of L(I,I).
    #[inline(always)]
    fn potrf(&self, row: usize, work: &mut [T]) -> Result<(), T::Real> {
        let (_, split, end) = self.bounds(row);
        self.trsm(split..end, work);
        let pivot = (self.diagonal[row].get() - self.dot(split..end, work)).re();
        self.diagonal[row].set(T::from_real(T::Real::ONE / pivot.sqrt()));
        if pivot > T::Real::ZERO && pivot.is_finite() { Ok(()) } else { Err(pivot) }
    }

    #[inline(always)]
    fn bounds(&self, row: usize) -> (usize, usize, usize) {
        (self.starts[row] as usize, self.splits[row] as usize, self.starts[row + 1] as usize)
    }

    #[inline(always)]
    fn dot(&self, entries: Range<usize>, work: &[T]) -> T {
        let terms = self.columns[entries.clone()].iter().zip(&self.values[entries]);
        terms.fold(T::ZERO, |sum, (&k, value)| sum + work[k as usize] * value.get().conj())
    }
}
