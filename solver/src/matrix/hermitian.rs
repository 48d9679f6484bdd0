//! Checked copies of a Hermitian or symmetric matrix, for the methods that add or multiply with it.

use std::cmp::Ordering;

use cholla_scheduler::Worker;
use cholla_support::memory;

use super::{AnalysedPattern, Coordinates, MatrixRef, SparseMatrix, ValueScratch};
use crate::{Error, Real, Result, Scalar, Symmetry};

/// The pattern and the numbers of a matrix, if it is finite and Hermitian.
pub(super) fn checked<'a, T: Scalar>(
    matrix: MatrixRef<'a, T>,
    scratch: &'a mut ValueScratch<T>,
    worker: &Worker,
) -> Result<(AnalysedPattern, &'a [T])> {
    let pattern = AnalysedPattern::new(matrix.pattern(), worker)?;
    let values = pattern.values(matrix, scratch, worker)?;
    pattern.check_finite(values).map(|()| (pattern, values))
}

/// The lower triangle of a finite Hermitian matrix, however it is stored.
pub(crate) fn lower_triangle<T: Scalar>(
    matrix: MatrixRef<T>,
    worker: &Worker,
) -> Result<SparseMatrix<T>> {
    let scratch = &mut ValueScratch::default();
    let (pattern, values) = checked(matrix, scratch, worker)?;
    used_entries_below(&pattern, values, Symmetry::Hermitian)
}

/// The lower triangle of a finite matrix that is Hermitian or symmetric, marked with its symmetry.
pub(super) fn lower_triangle_of_either_symmetry<T: Scalar>(
    matrix: MatrixRef<T>,
    worker: &Worker,
) -> Result<SparseMatrix<T>> {
    let scratch = &mut ValueScratch::default();
    let pattern = AnalysedPattern::new(matrix.pattern(), worker)?;
    let (values, symmetry) = pattern.values_of_either_symmetry(matrix, scratch, worker)?;
    pattern.check_finite(values)?;
    used_entries_below(&pattern, values, symmetry)
}

/// Moves the entries that a factorization uses to the lower triangle.
fn used_entries_below<T: Scalar>(
    pattern: &AnalysedPattern,
    values: &[T],
    symmetry: Symmetry,
) -> Result<SparseMatrix<T>> {
    let (order, mut lower) = (pattern.order(), Coordinates::with_capacity(pattern.stored())?);
    pattern.slices().for_each_used_entry(0..order, |position, row, column| {
        let value = values[position as usize];
        match row.cmp(&column) {
            Ordering::Less => lower.push(column, row, symmetry.mirror(value)),
            Ordering::Equal if symmetry == Symmetry::Hermitian => {
                lower.push(row, row, T::from_real(value.re()))
            }
            _ => lower.push(row, column, value),
        }
    });
    Ok(lower.into_matrix(order, order)?.with_symmetry(symmetry))
}

/// Two lower triangles A and B on the union of their patterns and the diagonal, as for a matrix pencil.
pub(crate) struct Pair<T> {
    pub a: SparseMatrix<T>,
    pub b: Vec<T>,
}

impl<T: Scalar> Pair<T> {
    pub fn new(a: &SparseMatrix<T>, b: &SparseMatrix<T>) -> Result<Self> {
        Error::check_size("rows of the second matrix", a.rows(), b.rows())?;
        let zeros = b.triplets().map(|(row, column, _)| (row, column, T::ZERO));
        let diagonal = (0..a.rows()).map(|row| (row, row, T::ZERO));
        let union = a.triplets().chain(zeros).chain(diagonal);
        let a = SparseMatrix::from_triplets(a.rows(), a.rows(), union)?;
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
