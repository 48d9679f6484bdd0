//! From what a file lists to the lower triangle of a Hermitian or symmetric matrix, with every
//! check on the way.

use cholla_kernels::magnitude::nearest;
use cholla_support::memory;

use super::file::{EntryList, Field, Format, MatrixFile, Symmetry as Declared};
use super::range::{is_single, rounded};
use super::triangles::{changed, means, merge};
use crate::matrix::{Coordinates, check_square, diagonal_roots, take_close_means, tolerance};
use crate::{
    AsMatrix, Complex64, DoubleScalar, Error, Result, Scalar, Singletons, SparseMatrix, Symmetry,
    Triangle,
};

/// What else than the usual rounding may make the triangles of a `general` file differ.
enum Allowance<'a> {
    /// The rows of fixed unknowns, which are put here.
    Singletons(&'a mut Singletons),
    /// The rounding of M in a pencil whose K has these [`diagonal_roots`].
    Pencil(&'a [f64]),
}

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

    /// The lower triangle of a square, finite matrix that is real symmetric or Hermitian up to rounding.
    /// Of two triangles it is the mean. Sums and means are formed in double precision.
    ///
    /// With a `triangle`, the entries that the file lists outside it are ignored. Without one, two
    /// forms are refused as ambiguous: a `general` file that lists one triangle, and a symmetric
    /// file that lists an entry and its mirror image.
    pub fn into_hermitian<T: Scalar>(self, triangle: Option<Triangle>) -> Result<SparseMatrix<T>> {
        self.into_checked(triangle, false, None)
    }

    /// Like [`into_hermitian`](Self::into_hermitian), for the M of K·x = λ·M·x. The diagonal of K gives the units of the
    /// rows, so that the rounding of a geometric stiffness passes even where its own diagonal cancels.
    pub fn into_mass<T: Scalar>(
        self,
        triangle: Option<Triangle>,
        stiffness: &SparseMatrix<T>,
    ) -> Result<SparseMatrix<T>> {
        self.into_checked(triangle, false, Some(Allowance::Pencil(&diagonal_roots(stiffness)?)))
    }

    /// Like [`into_hermitian`](Self::into_hermitian), but it also takes a complex symmetric matrix, for
    /// [`Ldlt`](crate::Ldlt). That is a file marked `symmetric`, or a `general` one whose triangles are
    /// transposes. The result's [`symmetry`](SparseMatrix::symmetry) says which it is, and a matrix that
    /// has both symmetries counts as Hermitian. So does the chosen `triangle` of a `general` file.
    ///
    /// ```
    /// let text = "%%MatrixMarket matrix coordinate complex symmetric\n2 2 2\n1 1 4 1\n2 1 0 1\n";
    /// let file = cholla::io::Reader::new().read_from(text.as_bytes(), "example")?;
    /// let lower = file.into_symmetric_or_hermitian::<cholla::Complex64>(None)?;
    /// assert_eq!(lower.symmetry(), cholla::Symmetry::Symmetric);
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn into_symmetric_or_hermitian<T: Scalar>(
        self,
        triangle: Option<Triangle>,
    ) -> Result<SparseMatrix<T>> {
        self.into_checked(triangle, true, None)
    }

    /// Like [`into_symmetric_or_hermitian`](Self::into_symmetric_or_hermitian), but a `general` file may also have the
    /// rows of fixed unknowns. It is then [split](Singletons::split), and the lower triangle is that of the rest.
    pub fn into_singletons_and_rest<T: Scalar>(
        self,
        triangle: Option<Triangle>,
    ) -> Result<(Singletons, SparseMatrix<T>)> {
        let mut singletons = Singletons::none(self.rows);
        let rest = self.into_checked(triangle, true, Some(Allowance::Singletons(&mut singletons)));
        Ok((singletons, rest.map_err(Error::beyond_singletons)?))
    }

    fn into_checked<T: Scalar>(
        self,
        triangle: Option<Triangle>,
        may_be_symmetric: bool,
        allowance: Option<Allowance>,
    ) -> Result<SparseMatrix<T>> {
        self.check_square()?;
        self.check_has_values()?;
        self.check_fits::<T>()?;
        let tolerance = if self.is_single { tolerance::<f32>() } else { tolerance::<T>() };
        if T::IS_COMPLEX {
            converted(self.into_lower::<Complex64>(
                triangle,
                may_be_symmetric,
                allowance,
                tolerance,
            )?)
        } else {
            converted(self.into_lower::<f64>(triangle, false, allowance, tolerance)?)
        }
    }

    fn into_lower<T: DoubleScalar>(
        self,
        triangle: Option<Triangle>,
        may_be_symmetric: bool,
        allowance: Option<Allowance>,
        tolerance: f64,
    ) -> Result<SparseMatrix<T>> {
        let order = self.rows;
        let mut declared = match self.symmetry {
            Declared::General if triangle.is_some() => Declared::Hermitian,
            declared => declared,
        };
        let mut listed = self.into_coordinates::<T>(triangle)?;
        listed.iter().try_for_each(|(i, j, value)| Error::check_finite_entry(i, j, value))?;
        let below = listed.iter().filter(|(row, column, _)| row > column).count();
        let above = listed.iter().filter(|(row, column, _)| row < column).count();
        // Stored zeros mean the same whether they are mirrored or not.
        let is_diagonal = || listed.iter().all(|(i, j, value)| i == j || value == T::ZERO);
        if declared == Declared::General && (below == 0 || above == 0) {
            if !is_diagonal() {
                let triangle = if below == 0 { Triangle::Upper } else { Triangle::Lower };
                return Err(Error::OnlyOneTriangle { triangle });
            }
            declared = Declared::Symmetric;
        }
        let exact = match declared == Declared::General && below == above {
            true => listed.exact_symmetry(order, may_be_symmetric)?,
            false => None,
        };
        let declared = exact.map_or(declared, Declared::from);

        let mirror = |value: T| declared.mirror(value).unwrap_or(value.conj());
        let lower = if exact.is_some() {
            listed.retain(|row, column, _| row >= column);
            listed.into_matrix(order, order)?
        } else if below > 0 && above > 0 {
            if let Some(allowance) = allowance.filter(|_| declared == Declared::General) {
                let mut whole = listed.into_matrix(order, order)?;
                match allowance {
                    Allowance::Singletons(found) => (*found, whole) = Singletons::split(whole)?,
                    Allowance::Pencil(roots) => take_close_means(&mut whole, roots, tolerance)?,
                }
                listed = Coordinates::with_capacity(whole.stored())?;
                whole.triplets().for_each(|(i, j, value)| listed.push(i as u32, j as u32, value));
            }
            let upper = listed.split_off_upper(above)?;
            let lower = listed.into_matrix(order, order)?;
            let images = upper.transposed(mirror).into_matrix(order, order)?;
            merge(lower, &images, declared, may_be_symmetric, tolerance)?
        } else if above > 0 {
            listed.transposed(mirror).into_matrix(order, order)?
        } else {
            listed.into_matrix(order, order)?
        };

        // Duplicates may overflow when they are summed.
        lower.as_matrix().check_finite()?;
        let may_differ = T::IS_COMPLEX || declared == Declared::SkewSymmetric;
        // `merge` has checked the symmetry of a file that is still taken as general.
        if !may_differ || declared == Declared::General {
            return Ok(lower);
        }
        match means(&lower, |_, _, value| mirror(value), Symmetry::Hermitian, tolerance) {
            Err(Error::NotSymmetric { .. })
                if may_be_symmetric && declared == Declared::Symmetric =>
            {
                Ok(lower.with_symmetry(Symmetry::Symmetric))
            }
            means => Ok(changed(lower, means?)),
        }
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

    /// The symmetry for which [`has_exact_images`](Self::has_exact_images) holds, if there is one.
    fn exact_symmetry(&self, order: usize, may_be_symmetric: bool) -> Result<Option<Symmetry>> {
        // With a complex diagonal the matrix may be symmetric, even if the images are conjugates.
        let is_complex_diagonal =
            |(row, column, value): (_, _, T)| row == column && value != value.conj();
        let is_in_doubt = may_be_symmetric && self.iter().any(is_complex_diagonal);
        Ok(if !is_in_doubt && self.has_exact_images(order, Symmetry::Hermitian)? {
            Some(Symmetry::Hermitian)
        } else if may_be_symmetric && self.has_exact_images(order, Symmetry::Symmetric)? {
            Some(Symmetry::Symmetric)
        } else {
            None
        })
    }

    /// Whether the entries are sorted by columns or by rows, and each after the diagonal has its exact mirror image. That is
    /// how programs write both triangles, and one of them can then be dropped without a copy.
    fn has_exact_images(&self, order: usize, symmetry: Symmetry) -> Result<bool> {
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
                && self.values[image] == symmetry.mirror(self.values[entry])
        }))
    }

    /// Takes out the entries above the diagonal, of which there are at most `count`.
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
