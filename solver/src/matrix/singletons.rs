//! The rows of fixed unknowns, which make a symmetric matrix unsymmetric.
//!
//! A finite element code may fix an unknown by replacing its row with one of the identity, and leave its column. That
//! row is a *row singleton*, and the transposed matrix has a *column singleton*. Ordered as row singletons, other rows,
//! column singletons, the matrix is block triangular with diagonal blocks at both ends:
//!
//! ```text
//! D₁  0  0
//! C   S  0
//! E   F  D₂
//! ```
//!
//! So only diag(D₁, S, D₂) is factored, in the caller's numbering. C and E move to the right-hand side before its
//! solve, and F is substituted afterwards.

use cholla_kernels::magnitude::{nearest, widen};
use cholla_support::memory;

use super::{AsMatrix, SparseMatrix, check_square};
use crate::{AsDense, AsDenseMut, Complex64, DenseMut, DenseRef, Error, Result, Scalar};

/// An entry off the diagonal, with the diagonal entry of its singleton.
#[derive(Clone, Copy, Debug)]
struct Coupling {
    row: u32,
    column: u32,
    value: Complex64,
    diagonal: Complex64,
}

impl Coupling {
    fn adjoint(self) -> Self {
        let (value, diagonal) = (self.value.conj(), self.diagonal.conj());
        Self { row: self.column, column: self.row, value, diagonal }
    }
}

/// The entries that make a matrix unsymmetric although they need no factorization: those in the column of a row that holds
/// only its diagonal entry, as the row of a fixed unknown does, and those in the row of such a column.
///
/// [`AutoFactor`](crate::AutoFactor) uses this for its caller. To solve A·X = B with any other factor,
/// [`split`](Self::split) A, [`reduce`](Self::reduce) B, solve with the rest of A, and [`complete`](Self::complete) X.
///
/// ```
/// use cholla::{Cholesky, Singletons, SparseMatrix};
///
/// // The first unknown is fixed at 3.
/// let entries = [(0, 0, 1.0), (1, 0, -1.0), (1, 1, 2.0), (1, 2, -1.0), (2, 1, -1.0), (2, 2, 1.0)];
/// let (singletons, rest) = Singletons::split(SparseMatrix::from_triplets(3, 3, entries)?)?;
/// let mut b = [3.0, 0.0, 1.0];
/// singletons.reduce(&mut b)?;
/// let mut x: Vec<f64> = Cholesky::new(&rest)?.solve(&b)?;
/// singletons.complete(&b, &mut x)?;
/// assert!(singletons.rows() == [0] && x[0] == 3.0 && (x[2] - 5.0).abs() < 1e-14);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Singletons {
    order: usize,
    /// The singletons that have a coupling, ascending.
    rows: Vec<usize>,
    /// The couplings in the columns of row singletons, and those in the rows of column singletons. An entry of E is in both.
    of_rows: Vec<Coupling>,
    of_columns: Vec<Coupling>,
}

impl Singletons {
    /// Those of a symmetric matrix, which has none.
    pub(crate) fn none(order: usize) -> Self {
        Self { order, rows: Vec::new(), of_rows: Vec::new(), of_columns: Vec::new() }
    }

    /// Takes a square matrix as it is, not as one triangle of a symmetric one. Returns its singletons, and the matrix
    /// in which their rows and columns hold only the diagonal. A stored zero counts as no entry. That rest has entries in
    /// both triangles or in neither, so that a factor takes it as it is too.
    pub fn split<T: Scalar>(matrix: SparseMatrix<T>) -> Result<(Self, SparseMatrix<T>)> {
        check_square(matrix.rows(), matrix.columns())?;
        matrix.as_matrix().check_finite()?;
        let order = matrix.rows();
        let mut diagonal: Vec<T> = memory::zeroed(order)?;
        let marks = mark_singletons(&matrix, &mut diagonal)?;
        let is_singleton = |at: usize| marks[at];

        let mut found = Self::none(order);
        (0..order)
            .filter(|&at| is_singleton(at))
            .try_for_each(|at| memory::push(&mut found.rows, at))?;
        if found.rows.is_empty() {
            return Ok((found, with_both_triangles(matrix)?));
        }
        let (mut starts, mut rows, mut values) = matrix.into_parts();
        let (mut kept, mut first) = (0, 0);
        for column in 0..order {
            let (end, is_in_singleton) = (starts[column + 1] as usize, is_singleton(column));
            for at in first..end {
                let (row, value) = (rows[at], values[at]);
                let is_of_singleton = is_singleton(row as usize);
                if row as usize == column || !(is_in_singleton || is_of_singleton) {
                    (rows[kept], values[kept], kept) = (row, value, kept + 1);
                } else if value != T::ZERO {
                    let with = |singleton: usize| Coupling {
                        row,
                        column: column as u32,
                        value: widen(value),
                        diagonal: widen(diagonal[singleton]),
                    };
                    if is_in_singleton {
                        memory::push(&mut found.of_rows, with(column))?;
                    }
                    if is_of_singleton {
                        memory::push(&mut found.of_columns, with(row as usize))?;
                    }
                }
            }
            (starts[column + 1], first) = (kept as u32, end);
        }
        rows.truncate(kept);
        values.truncate(kept);
        let rest = SparseMatrix::from_columns(order, order, starts, rows, values)?;
        Ok((found, with_both_triangles(rest)?))
    }

    /// The singletons, ascending. One whose row and column both hold only the diagonal is not counted.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// The singletons of A + `shift`·I.
    #[must_use]
    pub fn shifted(mut self, shift: f64) -> Self {
        let couplings = self.of_rows.iter_mut().chain(&mut self.of_columns);
        couplings.for_each(|coupling| coupling.diagonal += shift);
        self
    }

    /// The singletons of Aᴴ.
    pub(crate) fn adjoint(&self) -> Result<Self> {
        let adjoints = |list: &[Coupling]| memory::collect(list.iter().map(|own| own.adjoint()));
        Ok(Self {
            order: self.order,
            rows: memory::collect(self.rows.iter().copied())?,
            of_rows: adjoints(&self.of_columns)?,
            of_columns: adjoints(&self.of_rows)?,
        })
    }

    /// Moves the columns of the fixed unknowns to the right-hand side B. After an overflow B is of no use.
    pub fn reduce<T: Scalar>(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        let mut b = b.as_dense_mut();
        self.check(b.as_dense())?;
        b.as_dense().check_finite("the right-hand side")?;
        for side in 0..b.columns() {
            for &Coupling { row, column, value, diagonal } in &self.of_rows {
                let known = quotient(widen(b[(column as usize, side)]), diagonal);
                let place = (row as usize, side);
                let rest = widen(b[place]) - value * known;
                set(&mut b, place, rest)?;
            }
        }
        Ok(())
    }

    /// Turns X, the solution for the rest of A and the reduced B, into that for A. A fixed unknown whose diagonal entry is
    /// one gets exactly its entry of B.
    pub fn complete<T: Scalar>(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        x: &mut (impl AsDenseMut<T> + ?Sized),
    ) -> Result<()> {
        let (b, mut x) = (b.as_dense(), x.as_dense_mut());
        self.check(b)?;
        self.check(x.as_dense())?;
        Error::check_size("columns of the solution", b.columns(), x.columns())?;
        let of_rows = self.of_rows.iter().map(|own| (own.column, own.diagonal));
        let singletons = of_rows.chain(self.of_columns.iter().map(|own| (own.row, own.diagonal)));
        for side in 0..b.columns() {
            for (row, diagonal) in singletons.clone() {
                let place = (row as usize, side);
                set(&mut x, place, quotient(widen(b[place]), diagonal))?;
            }
            // The entries of E have gone to B already.
            let is_in_f =
                |own: &&Coupling| self.rows.binary_search(&(own.column as usize)).is_err();
            for &Coupling { row, column, value, diagonal } in self.of_columns.iter().filter(is_in_f)
            {
                let (place, term) =
                    ((row as usize, side), value * widen(x[(column as usize, side)]));
                let rest = widen(x[place]) - quotient(term, diagonal);
                set(&mut x, place, rest)?;
            }
        }
        Ok(())
    }

    fn check<T: Scalar>(&self, columns: DenseRef<T>) -> Result<()> {
        let is_real = |own: &Coupling| own.value.im == 0.0 && own.diagonal.im == 0.0;
        if !T::IS_COMPLEX && !self.of_rows.iter().chain(&self.of_columns).all(is_real) {
            return Err(Error::NotReal);
        }
        Error::check_size("rows of the right-hand side", self.order, columns.rows())
    }
}

/// Whether each row is a singleton that must be taken apart. It also reads the diagonal.
///
/// An unknown whose neighbours are all fixed is a column singleton too. It is left unmarked, so that the marked rows are those
/// that the caller has fixed.
fn mark_singletons<T: Scalar>(matrix: &SparseMatrix<T>, diagonal: &mut [T]) -> Result<Vec<bool>> {
    let unmarked = || memory::filled(matrix.rows(), false);
    let (mut in_row, mut in_column, mut marks) = (unmarked()?, unmarked()?, unmarked()?);
    matrix.triplets().for_each(|(row, column, value)| match row == column {
        true => diagonal[row] = value,
        false if value != T::ZERO => (in_row[row], in_column[column]) = (true, true),
        false => {}
    });
    let qualifies = |at: usize| in_row[at] != in_column[at] && diagonal[at] != T::ZERO;
    let entries =
        || matrix.triplets().filter(|&(row, column, value)| row != column && value != T::ZERO);
    entries().for_each(|(row, column, _)| marks[row] |= qualifies(row) && !qualifies(column));
    entries().for_each(|(row, column, _)| marks[column] |= qualifies(column) && !marks[row]);
    Ok(marks)
}

/// A single triangle would stand for a symmetric matrix, so this stores a zero in the other.
fn with_both_triangles<T: Scalar>(matrix: SparseMatrix<T>) -> Result<SparseMatrix<T>> {
    let first = matrix.triplets().find(|(row, column, _)| row != column);
    match first {
        Some((i, j, _)) if matrix.triplets().all(|(k, l, _)| k == l || (k < l) == (i < j)) => {
            let entries = matrix.triplets().chain([(j, i, T::ZERO)]);
            SparseMatrix::from_triplets(matrix.rows(), matrix.columns(), entries)
        }
        _ => Ok(matrix),
    }
}

/// The plain complex division squares its divisor, which may overflow, and rounds even a division by one.
fn quotient(dividend: Complex64, divisor: Complex64) -> Complex64 {
    if divisor.im == 0.0 { dividend / divisor.re } else { dividend.fdiv(divisor) }
}

fn set<T: Scalar>(
    columns: &mut DenseMut<T>,
    place: (usize, usize),
    value: Complex64,
) -> Result<()> {
    columns[place] = nearest(value);
    match columns[place].is_finite() {
        true => Ok(()),
        false => Err(Error::not_finite("the solution", place.0, place.1, columns[place])),
    }
}
