//! A matrix of any shape that can be read by columns and by rows, and its products with vectors.
//! They are summed in double precision, and each entry of a result has one writer.

use cholla_scheduler::Executor;
use cholla_support::{Jagged, memory};

use super::{Sum, in_bands};
use crate::{AsPattern, Error, MatrixRef, Result, Scalar, SparseMatrix};

/// An entry, as its row lists it.
#[derive(Clone, Copy, Default)]
pub(crate) struct InRow {
    pub column: u32,
    /// Its position among the matrix's values.
    pub position: u32,
}

pub(crate) struct Rectangle<T> {
    pub columns: SparseMatrix<T>,
    by_rows: Jagged<InRow>,
}

impl<T: Scalar> Rectangle<T> {
    pub fn new(columns: SparseMatrix<T>) -> Result<Self> {
        let entries = columns.triplets().zip(0..);
        let entries =
            entries.map(|((i, j, _), position)| (i, InRow { column: j as u32, position }));
        Ok(Self { by_rows: Jagged::grouped(columns.rows(), entries)?, columns })
    }

    /// Takes the numbers of a finite matrix whose pattern lies within this one.
    pub fn set_values(&mut self, matrix: MatrixRef<T>) -> Result<()> {
        let own = &self.columns;
        Error::check_size("rows of the matrix", own.rows(), matrix.rows())?;
        Error::check_size("columns of the matrix", own.columns(), matrix.columns())?;
        let (mut values, mut next) = (memory::zeroed::<T>(own.stored())?, 0);
        matrix.try_for_each(|row, column, value| {
            // Entries that come in this order of storage need no search.
            let is_next = (own.starts()[column]..own.starts()[column + 1]).contains(&(next as u32))
                && own.row_indices()[next] as usize == row;
            let position = if is_next { Some(next) } else { own.position(row, column) };
            next = position.ok_or(Error::OutsidePattern { row, column })? + 1;
            values[next - 1] += value;
            Ok(())
        })?;
        own.as_pattern().with_values(&values).check_finite()?;
        self.columns.values_mut().copy_from_slice(&values);
        Ok(())
    }

    pub fn row(&self, row: usize) -> &[InRow] {
        self.by_rows.list(row)
    }

    /// The positions of a column's entries from this one on.
    pub fn tail(&self, entry: InRow) -> std::ops::Range<usize> {
        entry.position as usize..self.columns.starts()[entry.column as usize + 1] as usize
    }

    /// Sets `y[j]` to `finish(j, (Aᴴ·x)[j])`.
    pub fn adjoint_times(
        &self,
        executor: &Executor,
        x: &[T],
        y: &mut [Sum],
        finish: &(dyn Fn(usize, Sum) -> Sum + Sync),
    ) {
        let a = &self.columns;
        let (rows, values) = (a.row_indices(), a.values());
        let add = |sum: Sum, at: usize| sum.plus(values[at].conj(), Sum::of(x[rows[at] as usize]));
        self.fill(executor, y, |j| finish(j, a.positions(j).fold(Sum::default(), add)));
    }

    /// Sets y to A·x.
    pub fn times(&self, executor: &Executor, x: &[Sum], y: &mut [Sum]) {
        let values = self.columns.values();
        let add =
            |sum: Sum, at: &InRow| sum.plus(values[at.position as usize], x[at.column as usize]);
        self.fill(executor, y, |row| self.row(row).iter().fold(Sum::default(), add));
    }

    fn fill(&self, executor: &Executor, y: &mut [Sum], entry: impl Fn(usize) -> Sum + Sync) {
        // Each entry also reads a `Sum`, and so costs as much as two.
        in_bands(executor, 2 * self.columns.stored(), y, &|first, y| {
            y.iter_mut().zip(first..).for_each(|(y, index)| *y = entry(index));
        });
    }
}
