//! A·x from compressed rows. Each entry of the result is one inner product, so no thread waits for
//! another, and nothing is written twice.

use std::ops::Range;

use cholla_kernels::magnitude::{largest, modulus};
use cholla_kernels::vectors::RowEntries;
use cholla_scheduler::Executor;
use cholla_support::{Buffer, Counts, memory};

use super::{PIECE, in_bands};
use crate::matrix::hermitian::checked;
use crate::matrix::{MatrixRef, ValueScratch, check_entries};
use crate::{Real, Result, Scalar};

/// A square matrix by rows.
pub(crate) struct SparseRows<T> {
    starts: Vec<u32>,
    columns: Vec<u32>,
    values: Buffer<T>,
}

impl<T: Scalar> SparseRows<T> {
    /// Both triangles of a finite Hermitian matrix, however it is stored.
    pub fn whole(matrix: MatrixRef<T>, executor: &Executor) -> Result<Self> {
        let (scratch, serial) = (&mut ValueScratch::default(), matrix.values().len() < 2 * PIECE);
        let (pattern, given) = executor.enter(serial, |worker| checked(matrix, scratch, worker))?;
        let (order, mut total) = (pattern.order(), 0);
        let mut counts = Counts::<u32>::new(order)?;
        pattern.slices().for_each_used_entry(0..order, |_, row, column| {
            counts.count(row as usize);
            counts.add(column as usize, u32::from(row != column));
            total += 1 + u64::from(row != column);
        });
        check_entries(total)?;
        let (mut cursors, total) = (counts.into_cursors(), total as usize);
        let (mut columns, mut values) = (memory::zeroed(total)?, Buffer::new(total)?);
        let mut place = |row: u32, column: u32, value: T| {
            let position = cursors.next(row as usize);
            (columns[position], values[position]) = (column, value);
        };
        pattern.slices().for_each_used_entry(0..order, |position, row, column| {
            let value = given[position as usize];
            if row == column {
                place(row, row, T::from_real(value.re()));
            } else {
                place(row, column, value);
                place(column, row, value.conj());
            }
        });
        Ok(Self { starts: cursors.into_starts(), columns, values })
    }

    pub fn order(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    fn range(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// One row times the vector whose entries `x` gives.
    #[inline(always)]
    pub fn row_times(&self, row: usize, x: impl Fn(usize) -> T) -> T {
        let range = self.range(row);
        RowEntries::new(&self.columns, &self.values, range.clone()).first_times(range.len(), x)
    }

    /// One row of |A| times the vector whose entries `x` gives.
    #[inline(always)]
    pub fn moduli_times(&self, row: usize, x: impl Fn(usize) -> f64) -> f64 {
        self.range(row).map(|at| modulus(self.values[at]) * x(self.columns[at] as usize)).sum()
    }

    /// One entry of the diagonal, which is real.
    pub fn diagonal_entry(&self, row: usize) -> f64 {
        let own = self.range(row).filter(|&at| self.columns[at] as usize == row);
        own.fold(T::ZERO, |sum, at| sum + self.values[at]).re().to_f64()
    }

    /// Sets y to A·x.
    pub fn multiply(&self, executor: &Executor, x: &[T], y: &mut [T]) {
        in_bands(executor, self.values.len(), y, &|first, y| self.multiply_band(first, x, y));
    }

    fn multiply_band(&self, first: usize, x: &[T], y: &mut [T]) {
        let starts = &self.starts[first..=first + y.len()];
        let range = starts[0] as usize..starts[y.len()] as usize;
        let mut entries = RowEntries::new(&self.columns, &self.values, range);
        for (y, row) in y.iter_mut().zip(starts.windows(2)) {
            *y = entries.first_times((row[1] - row[0]) as usize, |column| x[column]);
        }
    }

    /// The infinity norm, if there are no duplicates.
    pub fn norm(&self) -> f64 {
        largest((0..self.order()).map(|row| self.moduli_times(row, |_| 1.0)))
    }
}
