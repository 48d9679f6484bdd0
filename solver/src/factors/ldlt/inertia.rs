//! The signs of the eigenvalues, by Sylvester's law, and how far they can be trusted.

use cholla_support::memory;

use super::Ldlt;
use super::pivoting::row_scales;
use crate::accuracy::refinement::{Contraction, contraction};
use crate::iterative::{HermitianOperator, Operator};
use crate::matrix::ValueScratch;
use crate::{AsMatrix, Error, MatrixRef, Real, Result, Scalar};

/// How many eigenvalues are positive, negative and zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inertia {
    /// Those above zero.
    pub positive: usize,
    /// Those below zero.
    pub negative: usize,
    /// Those that are zero. An [`Ldlt`] has none, since it replaces such pivots.
    pub zero: usize,
}

impl<T: Scalar> Ldlt<T> {
    /// The inertia as factored: with the shifts and the replaced pivots.
    pub fn inertia(&self) -> Result<Inertia> {
        let signs = self.negative()?;
        let negative = signs.iter().filter(|&&negative| negative).count();
        Ok(Inertia { positive: signs.len() - negative, negative, zero: 0 })
    }

    /// The greatest entry of |L|·|D|·|L|ᴴ over the greatest of the matrix. The factor is exact for
    /// a matrix that differs, in relation to that entry, by a modest multiple of ε times this. It is
    /// about 1 for a definite matrix, and takes one pass over the factor.
    pub fn growth(&self) -> Result<f64> {
        let mut sums: Vec<f64> = memory::zeroed(self.analysis().order())?;
        self.factor
            .for_each_entry(&mut |row, _, entry| sums[row] += entry.abs().to_f64().powi(2))?;
        let largest = sums.into_iter().fold(0.0, f64::max);
        Ok(if largest == 0.0 { 1.0 } else { largest / self.largest_entry })
    }

    /// The inertia of `matrix` itself, or [`Error::InertiaInDoubt`] if replaced pivots, shifts or
    /// rounding may have changed it. A singular matrix is always in doubt.
    ///
    /// With F the matrix as factored, no eigenvalue passes zero on the straight line from F to A if
    /// I − F⁻¹·A is a contraction. That is tried on a random vector, in a few solves.
    pub fn verify_inertia(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Inertia> {
        let inertia = self.inertia()?;
        if self.deviation(matrix)? < 1.0 {
            return Ok(inertia);
        }
        let (perturbed_pivots, row) = (self.perturbed_pivots(), self.pivoting.replaced().next());
        Err(Error::InertiaInDoubt { perturbed_pivots, row })
    }

    /// An estimate of the spectral radius of I − F⁻¹·A, where F is the matrix as factored: the share
    /// of an error that a step of refinement leaves. [`log_det`](Self::log_det) may be off by this
    /// for each replaced or small pivot. It is 1 where the inertia is in doubt.
    pub fn deviation(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        Ok(match self.contraction(matrix.as_matrix())? {
            Contraction::Shrinks(share) => share,
            Contraction::Persists(_) => 1.0,
        })
    }

    fn contraction(&self, matrix: MatrixRef<T>) -> Result<Contraction> {
        let (analysis, order) = (self.analysis(), self.analysis().order());
        let (mut gathered, mut room) = (ValueScratch::default(), memory::zeroed(2 * order)?);
        let values = analysis
            .executor()
            .enter(true, |worker| analysis.pattern().values(matrix, &mut gathered, worker))?;
        let scales = row_scales(analysis.pattern(), values, &mut room);
        let operator = HermitianOperator::with_executor(&matrix, analysis.public_executor())?;
        contraction(order, &|row| scales[row].abs().sqrt(), &mut |error, correction| {
            operator.apply(error, correction)?;
            self.solve_in_place(correction)
        })
    }
}
