//! A sparse matrix that owns its compressed columns.

use std::ops::Range;

use cholla_support::{Counts, memory};

use super::{
    AsMatrix, AsPattern, MatrixRef, PatternRef, Triangle, check_entries, check_shape, check_square,
    release,
};
use crate::{DenseMatrix, Error, Result, Scalar, Symmetry};

/// Compressed columns with 32-bit indices, sorted and without duplicates.
///
/// The type holds just the entries it was given, and its methods see only those. It is the
/// routines that want a Hermitian matrix, such as a factorization, that take one triangle to stand
/// for both; [`mirrored`](Self::mirrored) writes the other one out. The readers and the generators
/// give the lower triangle. [`with_symmetry`](Self::with_symmetry) marks a triangle as that of a complex
/// symmetric matrix, and every matrix that a method derives from it keeps the mark.
///
/// ```
/// use cholla::SparseMatrix;
///
/// let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 4.0), (1, 0, 1.0), (1, 1, 1.0), (1, 1, 2.0)])?;
/// assert_eq!(a.values(), [4.0, 1.0, 3.0]);
/// assert_eq!(a.get(0, 1), None);
/// assert_eq!(a.mirrored()?.get(0, 1), Some(1.0));
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct SparseMatrix<T> {
    rows: usize,
    starts: Vec<u32>,
    indices: Vec<u32>,
    values: Vec<T>,
    symmetry: Symmetry,
}

impl<T: Scalar> SparseMatrix<T> {
    /// Takes compressed columns. Rows may be unsorted; duplicates are summed in the order given.
    pub fn from_columns(
        rows: usize,
        columns: usize,
        starts: Vec<u32>,
        row_indices: Vec<u32>,
        values: Vec<T>,
    ) -> Result<Self> {
        MatrixRef::from_columns(rows, columns, &starts, &row_indices, &values)
            .try_for_each(|_, _, _| Ok(()))?;
        Self { rows, starts, indices: row_indices, values, symmetry: Symmetry::Hermitian }.tidied()
    }

    /// Takes `(row, column, value)` in any order. Duplicates are summed in the order given, and
    /// zeros stay in the pattern.
    pub fn from_triplets(
        rows: usize,
        columns: usize,
        triplets: impl IntoIterator<Item = (usize, usize, T)>,
    ) -> Result<Self> {
        check_shape(rows as u64, columns as u64)?;
        let (mut row_of, mut column_of, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (row, column, value) in triplets {
            if row >= rows || column >= columns {
                let reason = format!(
                    "triplet ({row}, {column}), counted from 0, is outside a {rows} x {columns} matrix"
                );
                return Err(Error::InvalidStorage { reason });
            }
            check_entries(values.len() as u64 + 1)?;
            memory::push(&mut row_of, row as u32)?;
            memory::push(&mut column_of, column as u32)?;
            memory::push(&mut values, value)?;
        }
        Coordinates { row_of, column_of, values }.into_matrix(rows, columns)
    }

    /// Sorts each column and sums its duplicates, in place.
    fn tidied(mut self) -> Result<Self> {
        let mut unsorted: Vec<(u32, u32, T)> = Vec::new();
        let mut kept = 0;
        for column in 0..self.columns() {
            let range = self.positions(column);
            self.starts[column] = kept as u32;
            if self.indices[range.clone()].is_sorted_by(|a, b| a < b) {
                if kept != range.start {
                    self.indices.copy_within(range.clone(), kept);
                    self.values.copy_within(range.clone(), kept);
                }
                kept += range.len();
                continue;
            }
            unsorted.clear();
            memory::reserve(&mut unsorted, range.len())?;
            unsorted.extend(range.map(|at| (self.indices[at], at as u32, self.values[at])));
            unsorted.sort_unstable_by_key(|&(row, at, _)| u64::from(row) << 32 | u64::from(at));
            for same in unsorted.chunk_by(|a, b| a.0 == b.0) {
                self.indices[kept] = same[0].0;
                self.values[kept] = same[1..].iter().fold(same[0].2, |sum, entry| sum + entry.2);
                kept += 1;
            }
        }
        let columns = self.columns();
        self.starts[columns] = kept as u32;
        self.indices.truncate(kept);
        self.indices.shrink_to_fit();
        self.values.truncate(kept);
        self.values.shrink_to_fit();
        Ok(self)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of stored entries.
    pub fn stored(&self) -> usize {
        self.values.len()
    }

    /// Where each column starts among the entries, and where the last one ends.
    pub fn starts(&self) -> &[u32] {
        &self.starts
    }

    /// The row of each entry.
    pub fn row_indices(&self) -> &[u32] {
        &self.indices
    }

    /// The number at each entry, column by column and with rows ascending. This is the order that a
    /// `refactor_values` takes, and not that of the triplets which made the matrix.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The number at each entry, to change between factorizations.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// Says how a single stored triangle is mirrored, as [`MatrixRef::with_symmetry`] does.
    #[must_use]
    pub fn with_symmetry(self, symmetry: Symmetry) -> Self {
        Self { symmetry: symmetry.for_scalar::<T>(), ..self }
    }

    /// How a single stored triangle is mirrored. It is Hermitian by default, and for every real matrix.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    /// Gives up the starts, the row indices and the values.
    pub fn into_parts(self) -> (Vec<u32>, Vec<u32>, Vec<T>) {
        (self.starts, self.indices, self.values)
    }

    /// The same matrix, for generic code that knows `U` to be `T`.
    pub(crate) fn cast<U: Scalar>(self) -> SparseMatrix<U> {
        let Self { rows, starts, indices, values, symmetry } = self;
        SparseMatrix { rows, starts, indices, values: bytemuck::cast_vec(values), symmetry }
    }

    /// Where a column lies among the entries.
    #[inline]
    pub(crate) fn positions(&self, column: usize) -> Range<usize> {
        self.starts[column] as usize..self.starts[column + 1] as usize
    }

    /// The index of an entry in [`values`](Self::values), if it is stored.
    pub fn position(&self, row: usize, column: usize) -> Option<usize> {
        let range = (column < self.columns()).then(|| self.positions(column))?;
        let found = self.indices[range.clone()].binary_search(&u32::try_from(row).ok()?);
        Some(range.start + found.ok()?)
    }

    /// The entry, if it is stored.
    pub fn get(&self, row: usize, column: usize) -> Option<T> {
        self.position(row, column).map(|position| self.values[position])
    }

    /// Every stored `(row, column, value)`, in storage order.
    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, T)> + Clone {
        (0..self.columns()).flat_map(move |column| {
            self.positions(column)
                .map(move |at| (self.indices[at] as usize, column, self.values[at]))
        })
    }

    /// `A + shift·I`, with every diagonal entry stored.
    pub fn shifted(&self, shift: T::Real) -> Result<Self> {
        check_square(self.rows, self.columns())?;
        let missing = (0..self.rows).filter(|&row| self.position(row, row).is_none()).count();
        check_entries(self.stored() as u64 + missing as u64)?;
        let mut starts = memory::with_capacity(self.starts.len())?;
        let mut indices = memory::with_capacity(self.stored() + missing)?;
        let mut values = memory::with_capacity(self.stored() + missing)?;
        starts.push(0);
        for column in 0..self.columns() {
            let range = self.positions(column);
            let rows = &self.indices[range.clone()];
            let above = rows.partition_point(|&row| (row as usize) < column);
            let diagonal = indices.len() + above;
            indices.extend_from_slice(rows);
            values.extend_from_slice(&self.values[range]);
            if rows.get(above) != Some(&(column as u32)) {
                indices.insert(diagonal, column as u32);
                values.insert(diagonal, T::ZERO);
            }
            values[diagonal] += T::from_real(shift);
            starts.push(indices.len() as u32);
        }
        Ok(Self { rows: self.rows, starts, indices, values, symmetry: self.symmetry })
    }

    /// The entries of one triangle, with the diagonal.
    pub fn triangle(&self, triangle: Triangle) -> Result<Self> {
        let kept = self.triplets().filter(|&(row, column, _)| triangle.contains(row, column));
        Ok(Self::from_triplets(self.rows, self.columns(), kept)?.with_symmetry(self.symmetry))
    }

    /// The conjugate transpose.
    pub fn adjoint(&self) -> Result<Self> {
        let flipped = self.triplets().map(|(row, column, value)| (column, row, value.conj()));
        Ok(Self::from_triplets(self.columns(), self.rows, flipped)?.with_symmetry(self.symmetry))
    }

    /// The whole Hermitian or symmetric matrix that one triangle stands for. A matrix with entries on
    /// both sides of the diagonal is whole already, and is copied.
    pub fn mirrored(&self) -> Result<Self> {
        check_square(self.rows, self.columns())?;
        let whole = self.as_pattern().has_both_triangles()?;
        let mirrors = self.triplets().filter(|&(row, column, _)| !whole && row != column);
        let mirrors =
            mirrors.map(|(row, column, value)| (column, row, self.symmetry.mirror(value)));
        let entries = self.triplets().chain(mirrors);
        Ok(Self::from_triplets(self.rows, self.rows, entries)?.with_symmetry(self.symmetry))
    }

    /// The stored entries, with zeros elsewhere.
    pub fn to_dense(&self) -> Result<DenseMatrix<T>> {
        let mut dense = DenseMatrix::zeros(self.rows, self.columns())?;
        for (row, column, value) in self.triplets() {
            dense[(row, column)] = value;
        }
        Ok(dense)
    }
}

impl<T: Scalar> MatrixRef<'_, T> {
    /// A copy in compressed columns, sorted and with duplicates summed.
    pub fn to_matrix(&self) -> Result<SparseMatrix<T>> {
        self.check_lengths()?;
        let mut entries = Coordinates::with_capacity(self.values().len())?;
        self.pattern().for_each(|at, i, j| entries.push(i as u32, j as u32, self.values()[at]))?;
        Ok(entries.into_matrix(self.rows(), self.columns())?.with_symmetry(self.symmetry()))
    }

    /// A copy of one triangle of `A + shift·I`, with every diagonal entry stored. The other triangle
    /// is ignored. Sorted compressed columns are copied in one pass.
    pub fn shifted_triangle(&self, triangle: Triangle, shift: T::Real) -> Result<SparseMatrix<T>> {
        let (pattern, order) = (self.pattern(), self.rows());
        check_square(order, self.columns())?;
        if pattern.by_rows {
            return self.to_matrix()?.as_matrix().shifted_triangle(triangle, shift);
        }
        self.check_lengths()?;
        let most = pattern.stored() + order;
        check_entries(most as u64)?;
        let mut starts: Vec<u32> = memory::with_capacity(order + 1)?;
        let (mut indices, mut values) =
            (memory::with_capacity(most)?, memory::with_capacity(most)?);
        for column in 0..order {
            let (start, mut diagonal) = (indices.len(), T::ZERO);
            starts.push(start as u32);
            for position in pattern.positions(column)? {
                let (row, value) = (pattern.minor(column, position)?, self.values()[position]);
                if row == column {
                    diagonal += value;
                } else if triangle.contains(row, column) {
                    indices.push(row as u32);
                    values.push(value);
                }
            }
            let place = if triangle == Triangle::Lower { start } else { indices.len() };
            indices.insert(place, column as u32);
            values.insert(place, diagonal + T::from_real(shift));
        }
        starts.push(indices.len() as u32);
        SparseMatrix { rows: order, starts, indices, values, symmetry: self.symmetry() }.tidied()
    }
}

impl<T: Scalar> AsPattern for SparseMatrix<T> {
    fn as_pattern(&self) -> PatternRef<'_> {
        PatternRef::from_columns(self.rows, self.columns(), &self.starts, &self.indices)
    }
}

impl<T: Scalar> AsMatrix<T> for SparseMatrix<T> {
    fn as_matrix(&self) -> MatrixRef<'_, T> {
        self.as_pattern().with_values(&self.values).with_symmetry(self.symmetry)
    }
}

/// Entries in any order, whose indices are known to be in range.
pub(crate) struct Coordinates<T> {
    pub row_of: Vec<u32>,
    pub column_of: Vec<u32>,
    pub values: Vec<T>,
}

impl<T: Scalar> Coordinates<T> {
    pub fn with_capacity(count: usize) -> Result<Self> {
        let (row_of, column_of) = (memory::with_capacity(count)?, memory::with_capacity(count)?);
        Ok(Self { row_of, column_of, values: memory::with_capacity(count)? })
    }

    /// Adds an entry within the capacity.
    pub fn push(&mut self, row: u32, column: u32, value: T) {
        self.row_of.push(row);
        self.column_of.push(column);
        self.values.push(value);
    }

    /// Entries that come column by column stay where they are; others move one array at a time, so
    /// only one array is ever held twice.
    pub fn into_matrix(self, rows: usize, columns: usize) -> Result<SparseMatrix<T>> {
        let Self { row_of: mut indices, mut column_of, mut values } = self;
        check_entries(values.len() as u64)?;
        let starts = if column_of.is_sorted() {
            let mut start = 0;
            memory::collect((0..columns as u32 + 1).map(|column| {
                start += column_of[start..].iter().take_while(|&&other| other < column).count();
                start as u32
            }))?
        } else {
            let mut counts = Counts::new(columns)?;
            column_of.iter().for_each(|&column| counts.count(column as usize));
            let mut cursors = counts.into_cursors();
            column_of.iter_mut().for_each(|entry| *entry = cursors.next(*entry as usize) as u32);
            indices = scattered(indices, &column_of)?;
            values = scattered(values, &column_of)?;
            cursors.into_starts()
        };
        release(column_of);
        SparseMatrix { rows, starts, indices, values, symmetry: Symmetry::Hermitian }.tidied()
    }
}

fn scattered<T: bytemuck::Pod>(items: Vec<T>, targets: &[u32]) -> Result<Vec<T>> {
    let mut moved = memory::zeroed(items.len())?;
    for (&item, &target) in items.iter().zip(targets) {
        moved[target as usize] = item;
    }
    release(items);
    Ok(moved)
}
