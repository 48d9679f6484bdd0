//! Checked copies of a Hermitian matrix, for the methods that add or multiply with it.

use std::cmp::Ordering;
use std::ops::Range;

use cholla_kernels::vectors::Entries;
use cholla_scheduler::Worker;
use cholla_support::{Buffer, memory};

use super::{AnalysedPattern, MatrixRef, SparseMatrix, ValueScratch, check_entries};
use crate::{Error, Real, Result, Scalar};

impl AnalysedPattern {
    /// Like [`values`](Self::values), and also checks that the numbers are finite.
    pub fn finite_values<'a, T: Scalar>(
        &self,
        matrix: MatrixRef<'a, T>,
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<&'a [T]> {
        let values = self.values(matrix, scratch, worker)?;
        self.check_finite(values).map(|()| values)
    }

    /// Checks that the numbers which are used are finite.
    pub fn check_finite<T: Scalar>(&self, values: &[T]) -> Result<()> {
        if values.iter().all(|value| value.is_finite()) {
            return Ok(());
        }
        self.first_not_finite(values).map_or(Ok(()), Err)
    }
}

/// The lower triangle of a finite Hermitian matrix, however it is stored.
pub(crate) fn lower_triangle<T: Scalar>(
    matrix: MatrixRef<T>,
    worker: &Worker,
) -> Result<SparseMatrix<T>> {
    let (pattern, mut scratch) =
        (AnalysedPattern::new(matrix.pattern(), worker)?, Default::default());
    let values = pattern.finite_values(matrix, &mut scratch, worker)?;
    let (order, stored) = (pattern.order(), pattern.stored());
    let (mut rows, mut columns) = (memory::with_capacity(stored)?, memory::with_capacity(stored)?);
    let mut lower = memory::with_capacity(stored)?;
    pattern.for_each_used_entry(0..order, |position, row, column| {
        let value = values[position as usize];
        rows.push(row.max(column));
        columns.push(row.min(column));
        lower.push(match row.cmp(&column) {
            Ordering::Less => value.conj(),
            Ordering::Equal => T::from_real(value.re()),
            Ordering::Greater => value,
        });
    });
    SparseMatrix::from_coordinates(order, order, rows, columns, lower)
}

/// Two lower triangles A and B on one pattern, which holds every diagonal entry.
pub(crate) struct Pair<T> {
    pub a: SparseMatrix<T>,
    pub b: Vec<T>,
}

impl<T: Scalar> Pair<T> {
    pub fn new(a: &SparseMatrix<T>, b: &SparseMatrix<T>) -> Result<Self> {
        Error::check_size("rows of the second matrix", a.rows(), b.rows())?;
        let places = b.triplets().map(|(row, column, _)| (row, column, T::ZERO));
        let diagonal = (0..a.rows()).map(|row| (row, row, T::ZERO));
        let a = SparseMatrix::from_triplets(
            a.rows(),
            a.rows(),
            a.triplets().chain(places).chain(diagonal),
        )?;
        let values = a.triplets().map(|(row, column, _)| b.get(row, column).unwrap_or(T::ZERO));
        let mut b = memory::with_capacity(a.stored())?;
        b.extend(values);
        Ok(Self { a, b })
    }

    /// The numbers of α·A + β·B.
    pub fn combination(&self, alpha: f64, beta: f64) -> Result<Vec<T>> {
        let (alpha, beta) = (T::Real::nearest(alpha), T::Real::nearest(beta));
        let terms = self.a.values().iter().zip(&self.b);
        Ok(memory::collect(terms.map(|(a, b)| a.scale(alpha) + b.scale(beta)))?)
    }
}

/// A square matrix by rows.
pub(crate) struct SparseRows<T> {
    pub starts: Vec<u32>,
    pub columns: Vec<u32>,
    pub values: Buffer<T>,
}

impl<T: Scalar> SparseRows<T> {
    /// Both triangles of a finite Hermitian matrix, however it is stored.
    pub fn whole(matrix: MatrixRef<T>, worker: &Worker) -> Result<Self> {
        let (pattern, mut scratch) =
            (AnalysedPattern::new(matrix.pattern(), worker)?, Default::default());
        let given = pattern.finite_values(matrix, &mut scratch, worker)?;
        let (order, mut total) = (pattern.order(), 0);
        // The count of row i goes to place i + 2, so that filling leaves its end at i + 1.
        let mut starts: Vec<u32> = memory::zeroed(order + 2)?;
        pattern.for_each_used_entry(0..order, |_, row, column| {
            starts[row as usize + 2] += 1;
            starts[column as usize + 2] += u32::from(row != column);
            total += 1 + u64::from(row != column);
        });
        check_entries(total)?;
        (2..order + 2).for_each(|row| starts[row] += starts[row - 1]);
        let mut columns = memory::zeroed(total as usize)?;
        let mut values = Buffer::new(total as usize)?;
        let mut place = |row: u32, column: u32, value: T| {
            let next = &mut starts[row as usize + 1];
            (columns[*next as usize], values[*next as usize]) = (column, value);
            *next += 1;
        };
        pattern.for_each_used_entry(0..order, |position, row, column| {
            let value = given[position as usize];
            if row == column {
                place(row, row, T::from_real(value.re()));
            } else {
                place(row, column, value);
                place(column, row, value.conj());
            }
        });
        starts.pop();
        Ok(Self { starts, columns, values })
    }

    pub fn order(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn range(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// One row times the vector whose entries `x` gives.
    #[inline(always)]
    pub fn row_times(&self, row: usize, x: impl Fn(usize) -> T) -> T {
        let range = self.range(row);
        Entries::new(&self.columns, &self.values, range.clone()).first_times(range.len(), x)
    }

    /// Sets y to the rows of A·x from `first` on.
    pub fn multiply(&self, first: usize, x: &[T], y: &mut [T]) {
        let starts = &self.starts[first..=first + y.len()];
        let range = starts[0] as usize..starts[y.len()] as usize;
        let mut entries = Entries::new(&self.columns, &self.values, range);
        for (y, row) in y.iter_mut().zip(starts.windows(2)) {
            *y = entries.first_times((row[1] - row[0]) as usize, |column| x[column]);
        }
    }

    /// The infinity norm, where there are no duplicates.
    pub fn norm(&self) -> f64 {
        let sum = |row| self.values[self.range(row)].iter().map(|v| v.abs().to_f64()).sum::<f64>();
        (0..self.order()).map(sum).fold(0.0, f64::max)
    }
}
