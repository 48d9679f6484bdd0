//! The ranks' ranges of rows, and moving whole matrices to them and from them.

use std::ops::Range;

use cholla_mpi::Group;
use cholla_support::{Jagged, memory};

use super::Communicator;
use super::communicator::typed;
use crate::matrix::{check_shape, check_square};
use crate::{
    AsDense, DenseMatrix, DenseRef, Error, MatrixRef, PatternRef, Result, Scalar, SparseMatrix,
};

/// The first row of each rank, and then the order.
pub(super) struct Ranges {
    pub first_rows: Vec<usize>,
    pub own: Range<usize>,
}

impl Ranges {
    /// Those of ranks that have so many rows.
    pub fn new(group: &Group, rows: usize) -> Result<Self> {
        let (mut first_rows, mut end) = (memory::with_capacity(group.size() + 1)?, 0usize);
        first_rows.push(end);
        for rows in group.gather(rows)? {
            end = end.saturating_add(rows);
            first_rows.push(end);
        }
        check_shape(end as u64, 0)?;
        Ok(Self { own: first_rows[group.rank()]..first_rows[group.rank() + 1], first_rows })
    }

    /// Those of a square matrix.
    pub fn of_matrix(communicator: &Communicator, own: PatternRef) -> Result<Self> {
        let ranges = Self::new(communicator.group(), own.rows())?;
        communicator.check_same("columns of the matrix on every rank", own.columns())?;
        check_square(ranges.order(), own.columns()).map(|()| ranges)
    }

    pub fn order(&self) -> usize {
        self.first_rows[self.first_rows.len() - 1]
    }

    pub fn rank_of(&self, row: usize) -> usize {
        self.first_rows.partition_point(|&first| first <= row) - 1
    }

    /// Gives an error of this rank's rows the numbering of the whole matrix.
    pub fn locate(&self, group: &Group, mut error: Error) -> Error {
        match &mut error {
            Error::NotFinite { row, .. } => *row += self.own.start,
            Error::InvalidStorage { reason } => {
                *reason = format!("among the rows of rank {}, {reason}", group.rank())
            }
            _ => {}
        }
        error
    }

    /// The whole of a dense matrix, on every rank. Its numbers are called `what`.
    pub fn replicate<T: Scalar>(
        &self,
        communicator: &Communicator,
        own: DenseRef<T>,
        what: &'static str,
    ) -> Result<DenseMatrix<T>> {
        Error::check_size(what, self.own.len(), own.rows())?;
        communicator.check_same("columns on every rank", own.columns())?;
        let mut whole = DenseMatrix::zeros(self.order(), own.columns())?;
        for column in 0..own.columns() {
            whole.column_mut(column)[self.own.clone()].copy_from_slice(&own.column(column)?);
        }
        communicator.group().complete(whole.values_mut())?;
        Ok(whole)
    }
}

/// Sends each entry `(rank, row, column, value)` to its rank. Returns those that have come, in the order of their senders.
pub(super) fn send_entries<T: Scalar>(
    group: &Group,
    entries: impl Iterator<Item = (usize, usize, usize, T)> + Clone,
) -> Result<impl Iterator<Item = (usize, usize, T)>> {
    let indices = entries.clone().map(|(rank, row, column, _)| (rank, [row as u32, column as u32]));
    let (starts, indices) = Jagged::grouped(group.size(), indices)?.into_parts();
    let (mut next, mut values) =
        (memory::collect(starts.iter().copied())?, memory::zeroed(indices.len())?);
    for (rank, .., value) in entries {
        (values[next[rank]], next[rank]) = (value, next[rank] + 1);
    }
    let values = Jagged::from_parts(memory::collect(starts.iter().copied())?, values);
    let (_, indices) = group.exchange_lists(&Jagged::from_parts(starts, indices))?.into_parts();
    let (_, values) = group.exchange_lists(&values)?.into_parts();
    Ok(indices
        .into_iter()
        .zip(values)
        .map(|([row, column], value)| (row as usize, column as usize, value)))
}

impl Communicator {
    /// This rank's rows, if so many are divided evenly.
    pub fn even_rows(&self, rows: usize) -> Range<usize> {
        let first = |rank: usize| rows / self.size() * rank + rank.min(rows % self.size());
        first(self.rank())..first(self.rank() + 1)
    }

    /// The shape that rank 0 has, and even ranges of its rows.
    fn even_ranges(&self, shape: Option<[usize; 2]>) -> Result<(Ranges, usize)> {
        Error::check_option(
            "matrix to scatter",
            shape.is_some() == (self.rank() == 0),
            "rank 0 must have it, and no other",
        )?;
        let [rows, columns] =
            self.group().maxima(shape.unwrap_or_default().map(|count| count as u64))?;
        Ok((Ranges::new(self.group(), self.even_rows(rows as usize).len())?, columns as usize))
    }

    /// Gives each rank its [even rows](Self::even_rows) of a matrix that rank 0 has. The others pass `None`. Collective.
    pub fn scatter<T: Scalar>(&self, whole: Option<&SparseMatrix<T>>) -> Result<SparseMatrix<T>> {
        self.collectively(typed::<T>("scatter"), || {
            let (ranges, columns) =
                self.even_ranges(whole.map(|whole| [whole.rows(), whole.columns()]))?;
            let is_hermitian = self
                .group()
                .all(whole.is_none_or(|whole| whole.symmetry() == crate::Symmetry::Hermitian))?;
            let entries = whole.into_iter().flat_map(SparseMatrix::triplets);
            let own = send_entries(
                self.group(),
                entries.map(|(row, column, value)| (ranges.rank_of(row), row, column, value)),
            )?;
            let own = own.map(|(row, column, value)| (row - ranges.own.start, column, value));
            let own = SparseMatrix::from_triplets(ranges.own.len(), columns, own)?;
            Ok(if is_hermitian { own } else { own.with_symmetry(crate::Symmetry::Symmetric) })
        })
    }

    /// The same for a dense matrix. Collective.
    pub fn scatter_dense<T: Scalar>(
        &self,
        whole: Option<&DenseMatrix<T>>,
    ) -> Result<DenseMatrix<T>> {
        self.collectively(typed::<T>("scatter_dense"), || {
            let (ranges, columns) =
                self.even_ranges(whole.map(|whole| [whole.rows(), whole.columns()]))?;
            let ([sent, received], mut own) =
                (self.parts_of_root(&ranges)?, DenseMatrix::zeros(ranges.own.len(), columns)?);
            for column in 0..columns {
                let outgoing = whole.map_or(&[][..], |whole| whole.column(column));
                self.group().exchange((outgoing, &sent), (own.column_mut(column), &received), 1)?;
            }
            Ok(own)
        })
    }

    /// Gives rank 0 the rows of all ranks, one range after another. The others get `None`. Collective.
    pub fn gather<T: Scalar>(
        &self,
        own: &(impl AsDense<T> + ?Sized),
    ) -> Result<Option<DenseMatrix<T>>> {
        self.collectively(typed::<T>("gather"), || {
            let (own, is_root) = (own.as_dense(), self.rank() == 0);
            self.check_same("columns on every rank", own.columns())?;
            let ranges = Ranges::new(self.group(), own.rows())?;
            let [received, sent] = self.parts_of_root(&ranges)?;
            let mut whole =
                DenseMatrix::zeros(if is_root { ranges.order() } else { 0 }, own.columns())?;
            for column in 0..own.columns() {
                self.group().exchange(
                    (&own.column(column)?, &sent),
                    (whole.column_mut(column), &received),
                    1,
                )?;
            }
            Ok(is_root.then_some(whole))
        })
    }

    /// The parts of an exchange with rank 0: in its whole column, and in this rank's rows.
    fn parts_of_root(&self, ranges: &Ranges) -> Result<[Vec<usize>; 2]> {
        let whole = ranges.first_rows.iter().map(|&first| if self.rank() == 0 { first } else { 0 });
        Ok([
            memory::collect(whole)?,
            memory::collect((0..self.size() + 1).map(|rank| rank.min(1) * ranges.own.len()))?,
        ])
    }
}

/// Checks that a rank's part of a matrix has these rows, and the lengths that it claims.
pub(super) fn check_part<T: Scalar>(
    group: &Group,
    ranges: &Ranges,
    own: MatrixRef<T>,
) -> Result<()> {
    Error::check_size("rows of the matrix on this rank", ranges.own.len(), own.rows())?;
    Error::check_size("columns of the matrix", ranges.order(), own.columns())?;
    own.check_lengths().map_err(|error| ranges.locate(group, error))
}
