//! A matrix of any shape that can be read by columns and by rows, and its products with vectors.
//! They are summed in double precision, and each entry of a result has one writer.

use cholla_kernels::magnitude::{modulus, widen};
use cholla_scheduler::Executor;
use cholla_support::memory;

use crate::{Complex64, Error, MatrixRef, Real, Result, Scalar, SparseMatrix};

/// The entries in a team's piece of a product, on average: about 100 µs of work.
const PIECE: usize = 1 << 15;

/// An entry, as its row lists it.
#[derive(Clone, Copy, Default)]
pub(super) struct InRow {
    pub column: u32,
    /// Its place among the matrix's values.
    pub position: u32,
}

/// A sum, and the sum of its terms' moduli.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum {
    pub value: Complex64,
    pub size: f64,
}

impl Sum {
    pub fn of<T: Scalar>(value: T) -> Self {
        Self { value: widen(value), size: modulus(value) }
    }

    #[inline(always)]
    pub fn plus<T: Scalar>(self, factor: T, other: Self) -> Self {
        let term = match T::IS_COMPLEX {
            true => widen(factor) * other.value,
            false => (factor.re().to_f64() * other.value.re).into(),
        };
        Self { value: self.value + term, size: self.size + modulus(factor) * other.size }
    }

    pub fn rounded<T: Scalar>(self) -> T {
        T::from_parts(T::Real::nearest(self.value.re), T::Real::nearest(self.value.im))
    }
}

pub(super) struct Rectangle<T> {
    pub columns: SparseMatrix<T>,
    row_starts: Vec<u32>,
    by_rows: Vec<InRow>,
}

impl<T: Scalar> Rectangle<T> {
    pub fn new(columns: SparseMatrix<T>) -> Result<Self> {
        // Counts sit two places up, so that filling leaves each start where it belongs.
        let mut row_starts: Vec<u32> = memory::zeroed(columns.rows() + 2)?;
        columns.row_indices().iter().for_each(|&row| row_starts[row as usize + 2] += 1);
        (1..row_starts.len()).for_each(|row| row_starts[row] += row_starts[row - 1]);
        let mut by_rows = memory::filled(columns.stored(), InRow::default())?;
        for (position, (row, column, _)) in columns.triplets().enumerate() {
            let next = &mut row_starts[row + 1];
            by_rows[*next as usize] = InRow { column: column as u32, position: position as u32 };
            *next += 1;
        }
        Ok(Self { columns, row_starts, by_rows })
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
        check_finite(own, &values)?;
        self.columns.values_mut().copy_from_slice(&values);
        Ok(())
    }

    pub fn row(&self, row: usize) -> &[InRow] {
        &self.by_rows[self.row_starts[row] as usize..self.row_starts[row + 1] as usize]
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
        let (starts, rows, values) =
            (self.columns.starts(), self.columns.row_indices(), self.columns.values());
        self.fill(executor, y, |column| {
            let add =
                |sum: Sum, at: usize| sum.plus(values[at].conj(), Sum::of(x[rows[at] as usize]));
            finish(
                column,
                (starts[column] as usize..starts[column + 1] as usize).fold(Sum::default(), add),
            )
        });
    }

    /// Sets y to A·x.
    pub fn times(&self, executor: &Executor, x: &[Sum], y: &mut [Sum]) {
        let values = self.columns.values();
        self.fill(executor, y, |row| {
            let add = |sum: Sum, entry: &InRow| {
                sum.plus(values[entry.position as usize], x[entry.column as usize])
            };
            self.row(row).iter().fold(Sum::default(), add)
        });
    }

    fn fill(&self, executor: &Executor, y: &mut [Sum], entry: impl Fn(usize) -> Sum + Sync) {
        let pieces = self.columns.stored() / PIECE + 1;
        let height = y.len().div_ceil(pieces).max(1);
        executor.enter(pieces == 1, |worker| {
            worker.map(y.chunks_mut(height).enumerate().collect(), |(piece, y), _| {
                y.iter_mut().enumerate().for_each(|(index, y)| *y = entry(piece * height + index));
            })
        });
    }
}

/// Names the first of these numbers, on that pattern, that is NaN or infinite.
pub(super) fn check_finite<T: Scalar>(pattern: &SparseMatrix<T>, values: &[T]) -> Result<()> {
    let Some(at) = values.iter().position(|value| !value.is_finite()) else { return Ok(()) };
    let column = pattern.starts().partition_point(|&start| start as usize <= at) - 1;
    Err(Error::not_finite("the matrix", pattern.row_indices()[at] as usize, column, values[at]))
}
