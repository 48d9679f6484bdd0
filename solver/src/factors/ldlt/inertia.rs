//! The signs of the eigenvalues, by Sylvester's law, and how far they can be trusted.

use cholla_kernels::magnitude::{largest, two_to};
use cholla_support::memory;

use super::replacement::row_scales;
use super::{Ldlt, Strategy};
use crate::accuracy::SolveInPlace;
use crate::accuracy::spectral_radius::SpectralRadius;
use crate::matrix::ValueScratch;
use crate::{AsMatrix, Error, MatrixRef, Result, Scalar, Symmetry};

/// How many eigenvalues are positive, negative and zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inertia {
    /// Those above zero.
    pub positive: usize,
    /// Those below zero.
    pub negative: usize,
    /// Those that are zero to working precision. Static pivoting finds none, since it replaces such pivots.
    pub zero: usize,
}

impl<T: Scalar> Ldlt<T> {
    /// The inertia of the matrix, with any shifts and replaced pivots. A complex symmetric matrix has none, and gives
    /// [`Error::NoInertia`].
    pub fn inertia(&self) -> Result<Inertia> {
        let negative = self.counts()?.negative;
        if self.symmetry == Symmetry::Symmetric {
            return Err(Error::NoInertia);
        }
        let zero = self.fixed.rows.len();
        Ok(Inertia {
            positive: self.analysis().order().saturating_sub(negative + zero),
            negative,
            zero,
        })
    }

    /// The greatest entry of |L|·|D|·|L|ᴴ over the greatest of the matrix, which under threshold pivoting is the scaled
    /// one. The factor is exact for a matrix that differs, in relation to that entry, by a modest multiple of ε times
    /// this. It is about 1 for a definite matrix, and takes one pass over the factor.
    pub fn growth(&self) -> Result<f64> {
        let mut sums: Vec<f64> = memory::zeroed(self.analysis().order())?;
        self.factor.store()?.row_magnitudes(&mut sums)?;
        let entry =
            if let Strategy::Static(own) = &self.strategy { own.largest_entry } else { 1.0 };
        let largest = largest(sums);
        Ok(if largest == 0.0 { 1.0 } else { largest / entry })
    }

    /// The inertia of `matrix` itself, or [`Error::InertiaInDoubt`] if replaced pivots, shifts or
    /// rounding may have changed it. Under static pivoting a singular matrix is always in doubt. Under threshold
    /// pivoting the rows of null pivots are left out of the test.
    ///
    /// With F the matrix as factored, no eigenvalue passes zero on the straight line from F to A if
    /// the spectral radius of I − F⁻¹·A is below one. A few steps of the power method test that.
    pub fn verify_inertia(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Inertia> {
        if self.deviation(matrix)? < 1.0 { self.inertia() } else { Err(self.inertia_in_doubt()) }
    }

    /// Like [`verify_inertia`](Self::verify_inertia), but it also accepts an inertia that is too ill-conditioned to verify if
    /// the factor is stable: under threshold pivoting without shifts, or if no pivot was replaced and each has the sign
    /// of its diagonal entry, as in the quasi-definite matrix of an interior point method.
    ///
    /// It returns the [`deviation`](Self::deviation), which is 1 if the inertia was accepted in that way.
    pub fn check_inertia(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        let (deviation, is_stable) = self.compare_with(matrix.as_matrix())?;
        if deviation < 1.0 || is_stable { Ok(deviation) } else { Err(self.inertia_in_doubt()) }
    }

    /// An estimate of the spectral radius of I − F⁻¹·A, where F is the matrix as factored: the fraction
    /// of an error that a step of refinement leaves. [`log_det`](Self::log_det) may be off by this
    /// for each replaced or small pivot. It is 1 where the inertia is in doubt.
    pub fn deviation(&self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        Ok(self.compare_with(matrix.as_matrix())?.0)
    }

    /// The deviation, and whether the factor is known to be stable.
    fn compare_with(&self, matrix: MatrixRef<T>) -> Result<(f64, bool)> {
        let store = self.factor.store()?;
        let deviation =
            |weight: &dyn Fn(usize) -> f64| match self.spectral_radius(matrix, weight)? {
                SpectralRadius::BelowOne(radius) => Ok::<_, Error>(radius),
                SpectralRadius::NearOneOrMore(_) => Ok(1.0),
            };
        if let Some(exponents) = store.exponents() {
            return Ok((deviation(&|row| two_to(-i32::from(exponents[row])))?, self.is_exact()));
        }
        let (analysis, order) = (self.analysis(), self.analysis().order());
        let (mut gathered, mut workspace) = (ValueScratch::default(), memory::zeroed(2 * order)?);
        let values = analysis
            .executor()
            .enter(true, |worker| analysis.pattern().values(matrix, &mut gathered, worker))?;
        let (diagonal, scales) = row_scales(analysis.pattern(), values, &mut workspace);
        let entries = analysis.plan().permutation.order().iter().map(|&row| diagonal[row as usize]);
        let has_sign =
            |(entry, &negative): (f64, &bool)| if negative { entry < 0.0 } else { entry > 0.0 };
        let has_signs = entries.zip(store.negative().unwrap_or_default()).all(has_sign);
        Ok((deviation(&|row| scales[row].abs().sqrt())?, has_signs && self.perturbed_pivots() == 0))
    }

    fn inertia_in_doubt(&self) -> Error {
        let (perturbed_pivots, row) = (self.perturbed_pivots(), self.replaced().next());
        Error::InertiaInDoubt { perturbed_pivots, row }
    }
}
