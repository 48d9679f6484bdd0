//! The signs of the eigenvalues, by Sylvester's law, and how far they can be trusted.

use cholla_kernels::magnitude::largest;
use cholla_support::memory;

use super::Ldlt;
use super::pivoting::row_scales;
use crate::accuracy::SolveInPlace;
use crate::accuracy::spectral_radius::SpectralRadius;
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
        let store = self.factor.store()?;
        store.for_each_entry(&mut |row, _, entry| sums[row] += entry.abs().to_f64().powi(2));
        let largest = largest(sums);
        Ok(if largest == 0.0 { 1.0 } else { largest / self.largest_entry })
    }

    /// The inertia of `matrix` itself, or [`Error::InertiaInDoubt`] if replaced pivots, shifts or
    /// rounding may have changed it. A singular matrix is always in doubt.
    ///
    /// With F the matrix as factored, no eigenvalue passes zero on the straight line from F to A if
    /// the spectral radius of I − F⁻¹·A is below one. A few steps of the power method test that.
    pub fn verify_inertia(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Inertia> {
        if self.deviation(matrix)? < 1.0 { self.inertia() } else { Err(self.inertia_in_doubt()) }
    }

    /// Like [`verify_inertia`](Self::verify_inertia), but it also accepts the inertia of a quasi-definite
    /// matrix that is too ill-conditioned to verify, as in an interior point method. No pivot may then
    /// have been replaced, and each must have the sign of its diagonal entry.
    ///
    /// It returns the [`deviation`](Self::deviation), which is 1 if the inertia was accepted in that way.
    pub fn check_inertia(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        let (deviation, has_signs_of_diagonal) = self.compare_with(matrix.as_matrix())?;
        let is_accepted = deviation < 1.0 || has_signs_of_diagonal && self.perturbed_pivots() == 0;
        if is_accepted { Ok(deviation) } else { Err(self.inertia_in_doubt()) }
    }

    /// An estimate of the spectral radius of I − F⁻¹·A, where F is the matrix as factored: the fraction
    /// of an error that a step of refinement leaves. [`log_det`](Self::log_det) may be off by this
    /// for each replaced or small pivot. It is 1 where the inertia is in doubt.
    pub fn deviation(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        Ok(self.compare_with(matrix.as_matrix())?.0)
    }

    /// The deviation, and whether every pivot has the sign of its diagonal entry.
    fn compare_with(&self, matrix: MatrixRef<T>) -> Result<(f64, bool)> {
        let (analysis, order) = (self.analysis(), self.analysis().order());
        let (mut gathered, mut workspace) = (ValueScratch::default(), memory::zeroed(2 * order)?);
        let values = analysis
            .executor()
            .enter(true, |worker| analysis.pattern().values(matrix, &mut gathered, worker))?;
        let (diagonal, scales) = row_scales(analysis.pattern(), values, &mut workspace);
        let deviation = match self.spectral_radius(matrix, &|row| scales[row].abs().sqrt())? {
            SpectralRadius::BelowOne(radius) => radius,
            SpectralRadius::NearOneOrMore(_) => 1.0,
        };
        let entries = analysis.plan().permutation.order().iter().map(|&row| diagonal[row as usize]);
        let has_sign =
            |(entry, &negative): (f64, &bool)| if negative { entry < 0.0 } else { entry > 0.0 };
        Ok((deviation, entries.zip(self.negative()?).all(has_sign)))
    }

    fn inertia_in_doubt(&self) -> Error {
        let (perturbed_pivots, row) = (self.perturbed_pivots(), self.pivoting.replaced().next());
        Error::InertiaInDoubt { perturbed_pivots, row }
    }
}
