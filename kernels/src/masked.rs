//! gemm, herk, trsm and potrf on sparse blocks, masked by the pattern of their output: a term that
//! has no place is never formed. After Kim and others, arXiv 1601.05871.
//!
//! The factor is cut in square blocks of a fixed side. Each kernel takes one row of its output block
//! at a time, and the finished part of that row is also spread out in a dense vector, so an entry
//! costs one pass over the row of L that it stands under.

use std::cell::Cell;
use std::ops::Range;

use crate::{Real, Scalar};

/// A lower triangular factor in the making. Its strict triangle is stored by rows, each sorted.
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
    /// The diagonal: A's until a row is finished, and then the reciprocal of L's.
    pub diagonal: &'a [Cell<T>],
}

impl<T: Scalar> Factor<'_, T> {
    /// Finishes the block row `rows`, whose blocks have `side` columns. The block rows that it has
    /// entries under must be finished. `spread` is zero before and after. The error is the first
    /// pivot that is not positive, with its row.
    pub fn block_row(
        &self,
        rows: Range<usize>,
        side: usize,
        spread: &mut [T],
    ) -> Result<(), (usize, T::Real)> {
        for row in rows {
            let (start, split, end) = self.bounds(row);
            let mut at = start;
            while at < split {
                let next_block = (self.columns[at] as usize / side + 1) * side;
                let len = self.columns[at..split].partition_point(|&j| (j as usize) < next_block);
                self.gemm(at..at + len, spread);
                self.trsm(at..at + len, spread);
                at += len;
            }
            self.herk(row, spread);
            let pivot = self.potrf(row, spread);
            self.columns[start..end].iter().for_each(|&column| spread[column as usize] = T::ZERO);
            pivot.map_err(|pivot| (row, pivot))?;
        }
        Ok(())
    }

    /// L(I,J) −= Σ L(I,K)·L(J,K)ᴴ over the blocks K before J, for these entries of block (I,J).
    #[inline(always)]
    fn gemm(&self, entries: Range<usize>, spread: &[T]) {
        for (&column, value) in self.columns[entries.clone()].iter().zip(&self.values[entries]) {
            let (start, split, _) = self.bounds(column as usize);
            value.set(value.get() - self.dot(start..split, spread));
        }
    }

    /// L(I,J) ← L(I,J)·L(J,J)⁻ᴴ, for these entries of block (I,J).
    #[inline(always)]
    fn trsm(&self, entries: Range<usize>, spread: &mut [T]) {
        for (&column, value) in self.columns[entries.clone()].iter().zip(&self.values[entries]) {
            let (column, (_, split, end)) = (column as usize, self.bounds(column as usize));
            let rest = value.get() - self.dot(split..end, spread);
            value.set(rest.scale(self.diagonal[column].get().re()));
            spread[column] = value.get();
        }
    }

    /// L(I,I) −= Σ L(I,K)·L(I,K)ᴴ over the blocks K before I, for one row.
    #[inline(always)]
    fn herk(&self, row: usize, spread: &[T]) {
        let (start, split, end) = self.bounds(row);
        self.gemm(split..end, spread);
        self.diagonal[row].set(self.diagonal[row].get() - self.dot(start..split, spread));
    }

    /// One row of the Cholesky factor of L(I,I).
    #[inline(always)]
    fn potrf(&self, row: usize, spread: &mut [T]) -> Result<(), T::Real> {
        let (_, split, end) = self.bounds(row);
        self.trsm(split..end, spread);
        let pivot = (self.diagonal[row].get() - self.dot(split..end, spread)).re();
        self.diagonal[row].set(T::from_real(T::Real::ONE / pivot.sqrt()));
        if pivot > T::Real::ZERO && pivot.is_finite() { Ok(()) } else { Err(pivot) }
    }

    #[inline(always)]
    fn bounds(&self, row: usize) -> (usize, usize, usize) {
        (self.starts[row] as usize, self.splits[row] as usize, self.starts[row + 1] as usize)
    }

    #[inline(always)]
    fn dot(&self, entries: Range<usize>, spread: &[T]) -> T {
        let terms = self.columns[entries.clone()].iter().zip(&self.values[entries]);
        terms.fold(T::ZERO, |sum, (&k, value)| sum + spread[k as usize] * value.get().conj())
    }
}
