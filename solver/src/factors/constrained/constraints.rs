//! The equations C·x = e, checked and scaled.

use cholla_kernels::magnitude::{Scale, exponent, larger_part, largest_part, nearest};
use cholla_support::memory;

use crate::{AsDense, AsMatrix, Complex64, Error, Result, Scalar};

const MATRIX: &str = "the matrix of the constraints";
const TARGETS: &str = "the right-hand side of the constraints";

/// Linear constraints C·x = e. C has a row for each constraint, in any units, and a column for each unknown.
///
/// They are a copy, and serve any number of factors. See [`Constrained`](crate::Constrained).
#[derive(Clone)]
pub struct Constraints<T: Scalar> {
    pub(super) unknowns: usize,
    pub(super) equations: Vec<Equation<T>>,
}

/// One row of C·x = e.
#[derive(Clone)]
pub(super) struct Equation<T> {
    /// Its row in C.
    pub index: usize,
    /// The unknowns that it involves, with their coefficients.
    pub entries: Vec<(u32, T)>,
    pub target: Complex64,
}

impl<T: Scalar> Constraints<T> {
    /// Those with a sparse C. `e` has a number for each of its rows.
    pub fn new(c: &(impl AsMatrix<T> + ?Sized), e: &[T]) -> Result<Self> {
        let c = c.as_matrix().to_matrix()?;
        Self::of_entries([c.rows(), c.columns()], &mut c.triplets(), e)
    }

    /// Those with a dense C. A slice counts as a column, so pass one row as a [`DenseRef`](crate::DenseRef).
    pub fn from_dense(c: &(impl AsDense<T> + ?Sized), e: &[T]) -> Result<Self> {
        let c = c.as_dense();
        crate::matrix::check_shape(c.rows() as u64, c.columns() as u64)?;
        let row = |row: usize| (0..c.columns()).map(move |column| (row, column, c[(row, column)]));
        Self::of_entries([c.rows(), c.columns()], &mut (0..c.rows()).flat_map(row), e)
    }

    /// The one constraint that so many unknowns sum to zero.
    pub fn sum_to_zero(unknowns: usize) -> Result<Self> {
        crate::matrix::check_shape(1, unknowns as u64)?;
        let mut ones = (0..unknowns).map(|column| (0, column, T::ONE));
        Self::of_entries([1, unknowns], &mut ones, &[T::ZERO])
    }

    /// The number of constraints: the rows of C.
    pub fn rows(&self) -> usize {
        self.equations.len()
    }

    /// The number of unknowns: the columns of C.
    pub fn columns(&self) -> usize {
        self.unknowns
    }

    fn of_entries(
        [rows, unknowns]: [usize; 2],
        entries: &mut dyn Iterator<Item = (usize, usize, T)>,
        e: &[T],
    ) -> Result<Self> {
        Error::check_size("numbers in the right-hand side of the constraints", rows, e.len())?;
        e.as_dense().check_finite(TARGETS)?;
        let empty = |index| Equation { index, entries: Vec::new(), target: Complex64::ZERO };
        let mut equations = memory::collect((0..rows).map(empty))?;
        for (row, column, value) in entries.filter(|entry| entry.2 != T::ZERO) {
            if !value.is_finite() {
                return Err(Error::not_finite(MATRIX, row, column, value));
            }
            memory::push(&mut equations[row].entries, (column as u32, value))?;
        }
        for (equation, &target) in equations.iter_mut().zip(e) {
            equation.normalize(target)?;
        }
        Ok(Self { unknowns, equations })
    }
}

impl<T: Scalar> Equation<T> {
    /// Scales it by a power of two, so that the 1-norm of its coefficients is about one. C·x is then no
    /// greater than x, and cannot overflow.
    fn normalize(&mut self, target: T) -> Result<()> {
        if self.entries.is_empty() {
            return Err(Error::DependentConstraints { row: self.index });
        }
        let values = memory::collect(self.entries.iter().map(|entry| entry.1))?;
        let first = exponent(largest_part(&values));
        let sum: f64 = values.iter().map(|&value| larger_part(Scale::new(-first).of(value))).sum();
        let scale = Scale::new(-first - exponent(sum) - 1);
        self.entries.iter_mut().for_each(|entry| entry.1 = nearest(scale.of(entry.1)));
        self.target = scale.of(target);
        let scaled: T = nearest(self.target);
        let what = "the right-hand side of the constraints, divided by the size of its row,";
        if scaled.is_finite() {
            Ok(())
        } else {
            Err(Error::not_finite(what, self.index, 0, scaled))
        }
    }
}

debug_summary!(Constraints<T: Scalar>, |own| rows: own.rows(), columns: own.unknowns);
