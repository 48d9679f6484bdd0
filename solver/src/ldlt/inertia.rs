//! The signs of the eigenvalues, by Sylvester's law, and how far they can be trusted.

use cholla_scheduler::memory;

use super::Ldlt;
use super::pivoting::row_scales;
use crate::iterative::{HermitianOperator, Operator};
use crate::matrix::ValueScratch;
use crate::{AsMatrix, Error, MatrixRef, Real, Result, Scalar};

/// A random vector has about 1/√n of its length along any one direction, and under 10⁻¹² of it once
/// in ten million draws even at the largest order.
const SHRINKAGE: f64 = 1e-12;

/// So many steps allow an error to keep 0.63 of its size in each.
const MOST_STEPS: usize = 60;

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
        if self.contracts(matrix.as_matrix())? {
            return Ok(inertia);
        }
        let (replaced, row) = (self.perturbed_pivots(), self.pivoting.replaced().next());
        Err(Error::InertiaInDoubt { replaced, row })
    }

    fn contracts(&self, matrix: MatrixRef<T>) -> Result<bool> {
        let (analysis, order) = (self.analysis(), self.analysis().order());
        let (mut gathered, mut room) = (ValueScratch::default(), memory::zeroed(2 * order)?);
        let values = analysis
            .executor()
            .enter(true, |worker| analysis.pattern().values(matrix, &mut gathered, worker))?;
        // Lengths are those of the matrix scaled by its rows, so that no row hides behind another.
        let scales = row_scales(analysis.pattern(), values, &mut room);
        let weight = |row: usize| scales[row].abs().sqrt();
        let operator = HermitianOperator::with_executor(&matrix, analysis.watcher())?;
        let mut random = fastrand::Rng::with_seed(1);
        let draw = |row| T::from_f64((2.0 * random.f64() - 1.0) / weight(row));
        let mut error = memory::collect((0..order).map(draw))?;
        let (mut correction, mut left) = (memory::zeroed(order)?, 1.0);
        for _ in 0..MOST_STEPS {
            operator.apply(&error, &mut correction)?;
            match self.solve_in_place(&mut correction) {
                Err(Error::NotFinite { .. }) => return Ok(false),
                other => other?,
            }
            error.iter_mut().zip(&correction).for_each(|(error, &taken)| *error -= taken);
            if !error.iter().all(|entry| entry.is_finite()) {
                return Ok(false);
            }
            let sizes = (0..order).map(|row| error[row].abs().to_f64() * weight(row));
            let length = sizes.fold(0.0, f64::max);
            left *= length;
            if left <= SHRINKAGE {
                return Ok(true);
            }
            error.iter_mut().for_each(|entry| *entry = entry.scale(Real::nearest(1.0 / length)));
        }
        Ok(false)
    }
}
