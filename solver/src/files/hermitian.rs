//! From what a file lists to the lower triangle of a Hermitian matrix, with every check on the way.

use cholla_kernels::magnitude::nearest;
use cholla_support::memory;

use super::file::{EntryList, Field, Format, MatrixFile, Symmetry};
use super::range::{is_single, rounded};
use super::triangles::{mean, merge};
use crate::matrix::{Coordinates, check_square, tolerance};
use crate::{AsMatrix, Complex64, DoubleScalar, Error, Result, Scalar, SparseMatrix, Triangle};

impl MatrixFile {
    /// Checks that the matrix is square, has values and lists every diagonal entry. The memory
    /// used follows the entries, not the order, so call this before
    /// [`into_hermitian`](Self::into_hermitian) when no shift will supply the diagonal.
    pub fn check_factorable(&self) -> Result<()> {
        self.check_square()?;
        self.check_has_values()?;
        // Of the first `entries + 1` rows, one at least has no entry.
        let mut has_diagonal = memory::filled(self.rows.min(self.entries() + 1), false)?;
        for (row, column, _) in self.listed() {
            if row == column && row < has_diagonal.len() {
                has_diagonal[row] = true;
            }
        }
        let missing = has_diagonal.iter().position(|&listed| !listed);
        missing.map_or(Ok(()), |row| Err(Error::MissingDiagonal { row }))
    }

    /// The lower triangle of a square, finite matrix that is symmetric or Hermitian up to rounding.
    /// Of two triangles it is the mean. Sums and means are formed in double precision.
    ///
    /// With a `triangle`, the entries that the file lists outside it are ignored. Without one, two
    /// forms are refused as ambiguous: a `general` file that lists one triangle, and a symmetric
    /// file that lists an entry and its mirror image.
    pub fn into_hermitian<T: Scalar>(self, triangle: Option<Triangle>) -> Result<SparseMatrix<T>> {
        self.check_square()?;
        self.check_has_values()?;
        self.check_fits::<T>()?;
        if T::IS_COMPLEX {
            converted(self.into_lower::<Complex64>(triangle, tolerance::<T>())?)
        } else {
            converted(self.into_lower::<f64>(triangle, tolerance::<T>())?)
        }
    }

    fn into_lower<T: DoubleScalar>(
        self,
        triangle: Option<Triangle>,
        tolerance: f64,
    ) -> Result<SparseMatrix<T>> {
        let order = self.rows;
        let symmetry = match self.symmetry {
            Symmetry::General if triangle.is_some() => Symmetry::Hermitian,
            declared => declared,
        };
        let mut listed = self.into_coordinates::<T>(triangle)?;
        listed.iter().try_for_each(|(i, j, value)| Error::check_finite_entry(i, j, value))?;
        let below = listed.iter().filter(|(row, column, _)| row > column).count();
        let above = listed.iter().filter(|(row, column, _)| row < column).count();
        // Stored zeros mean the same whether they are mirrored or not.
        let is_diagonal = || listed.iter().all(|(i, j, value)| i == j || value == T::ZERO);
        if symmetry == Symmetry::General && (below == 0 || above == 0) && !is_diagonal() {
            let triangle = if below == 0 { Triangle::Upper } else { Triangle::Lower };
            return Err(Error::OnlyOneTriangle { triangle });
        }

        let mirror = |value: T| symmetry.mirror(value).unwrap_or(value.conj());
        let lower = if symmetry == Symmetry::General
            && below == above
            && listed.has_exact_images(order)?
        {
            listed.retain(|row, column, _| row >= column);
            listed.into_matrix(order, order)?
        } else if below > 0 && above > 0 {
            let upper = listed.split_off_upper(above)?;
            let lower = listed.into_matrix(order, order)?;
            merge(lower, &upper.transposed(mirror).into_matrix(order, order)?, symmetry, tolerance)?
        } else if above > 0 {
            listed.transposed(mirror).into_matrix(order, order)?
        } else {
            listed.into_matrix(order, order)?
        };

        // Duplicates may overflow when they are summed.
        lower.as_matrix().check_finite()?;
        if T::IS_COMPLEX || symmetry == Symmetry::SkewSymmetric {
            return mean(lower, |_, _, value| mirror(value), tolerance);
        }
        Ok(lower)
    }

    /// The lower triangle of the pattern of A + Aᵀ, for an analysis. The file needs no values, and only
    /// its shape is checked. Each value counts the listed entries at that position or its mirror image.
    pub fn into_pattern(mut self, triangle: Option<Triangle>) -> Result<SparseMatrix<f32>> {
        self.check_square()?;
        let order = self.rows;
        // Only a dense file needs its numbers, to tell which entries it has.
        if !self.is_dense {
            (self.field, self.entries.parts) = (Field::Pattern, Vec::new());
        }
        let mut listed = self.into_coordinates(triangle)?;
        listed.values.fill(1.0);
        for (row, column) in listed.row_of.iter_mut().zip(&mut listed.column_of) {
            (*row, *column) = ((*row).max(*column), (*row).min(*column));
        }
        listed.into_matrix(order, order)
    }

    /// Checks that the matrix is square, with special advice for triplets such as `spconvert` takes.
    fn check_square(&self) -> Result<()> {
        let (rows, columns) = (self.rows, self.columns);
        let indices = || self.listed().take(2 * rows).map(|entry| entry.2.re);
        let are_triplets = self.format == Format::Columns
            && (3..=4).contains(&columns)
            && rows != columns
            && indices().all(|index| index >= 0.0 && index.fract() == 0.0);
        if !are_triplets {
            return check_square(rows, columns);
        }
        let (order, field) = (indices().fold(0.0, f64::max), ["real", "complex"][columns - 3]);
        let reason = format!(
            "plain columns are a dense matrix, and {rows} x {columns} is not square; if these are \
             triplets, start the file with the lines `%%MatrixMarket matrix coordinate {field} \
             general` and `{order} {order} {rows}`"
        );
        Err(Error::InvalidStorage { reason })
    }

    /// The zeros of a dense file are dropped, except on the diagonal.
    fn into_coordinates<T: Scalar>(mut self, triangle: Option<Triangle>) -> Result<Coordinates<T>> {
        let mut listed = if self.is_dense {
            let kept = || self.listed().filter(|&(i, j, value)| i == j || value != Complex64::ZERO);
            let mut listed = Coordinates::with_capacity(kept().count())?;
            kept().for_each(|(i, j, value)| listed.push(i as u32, j as u32, nearest(value)));
            listed
        } else {
            let values = self.take_values()?;
            let EntryList { row_of, column_of, .. } = self.entries;
            Coordinates { row_of, column_of, values }
        };
        if let Some(triangle) = triangle {
            listed.retain(|row, column, _| triangle.contains(row as usize, column as usize));
        }
        Ok(listed)
    }
}

impl<T: Scalar> Coordinates<T> {
    fn iter(&self) -> impl Iterator<Item = (usize, usize, T)> {
        let indices = self.row_of.iter().zip(&self.column_of);
        indices.zip(&self.values).map(|((&row, &column), &value)| (row as _, column as _, value))
    }

    fn retain(&mut self, mut keep: impl FnMut(u32, u32, T) -> bool) {
        let Self { row_of, column_of, values } = self;
        let mut kept = 0;
        for entry in 0..values.len() {
            let (row, column, value) = (row_of[entry], column_of[entry], values[entry]);
            if keep(row, column, value) {
                (row_of[kept], column_of[kept], values[kept]) = (row, column, value);
                kept += 1;
            }
        }
        row_of.truncate(kept);
        row_of.shrink_to_fit();
        column_of.truncate(kept);
        column_of.shrink_to_fit();
        values.truncate(kept);
        values.shrink_to_fit();
    }

    /// Whether the entries are sorted by columns or by rows, and each after the diagonal has its exact mirror image. That is
    /// how programs write both triangles, and one of them can then be dropped without a copy.
    fn has_exact_images(&self, order: usize) -> Result<bool> {
        let (rows, columns) = (&self.row_of[..], &self.column_of[..]);
        let is_sorted = |(majors, minors): &(&[u32], &[u32])| {
            majors.iter().zip(*minors).is_sorted_by(|a, b| a < b)
        };
        let Some((majors, minors)) = [(columns, rows), (rows, columns)].into_iter().find(is_sorted)
        else {
            return Ok(false);
        };
        // The first entry of each column or row that has not been matched.
        let mut cursors: Vec<u32> = memory::zeroed(order)?;
        majors
            .iter()
            .enumerate()
            .rev()
            .for_each(|(entry, &major)| cursors[major as usize] = entry as u32);
        Ok((0..majors.len()).filter(|&entry| minors[entry] > majors[entry]).all(|entry| {
            let cursor = &mut cursors[minors[entry] as usize];
            let image = std::mem::replace(cursor, *cursor + 1) as usize;
            majors.get(image) == Some(&minors[entry])
                && minors[image] == majors[entry]
                && self.values[image] == self.values[entry].conj()
        }))
    }

    /// Takes out the `count` entries above the diagonal.
    fn split_off_upper(&mut self, count: usize) -> Result<Self> {
        let mut upper = Self::with_capacity(count)?;
        self.retain(|row, column, value| {
            if row < column {
                upper.push(row, column, value);
            }
            row >= column
        });
        Ok(upper)
    }

    fn transposed(self, mirror: impl Fn(T) -> T) -> Self {
        let Self { row_of, column_of, mut values } = self;
        for entry in (0..values.len()).filter(|&entry| row_of[entry] != column_of[entry]) {
            values[entry] = mirror(values[entry]);
        }
        Self { row_of: column_of, column_of: row_of, values }
    }
}

/// From double precision to `T`, which is complex if `W` is.
fn converted<W: DoubleScalar, T: Scalar>(lower: SparseMatrix<W>) -> Result<SparseMatrix<T>> {
    if is_single::<T>() { rounded(lower) } else { Ok(lower.cast()) }
}
