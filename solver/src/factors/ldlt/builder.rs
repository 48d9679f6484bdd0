//! The options of an LDLᵀ factor, and the calls that make one.

use super::replacement::Perturbation;
use super::threshold::Threshold;
use super::{Ldlt, Strategy};
use crate::factors::fixed::FixedColumns;
use crate::numeric::Factor;
use crate::{Analysis, AsMatrix, Error, Result, Scalar};

/// The sign that a row's pivot should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// As in a row of the primal block.
    Positive,
    /// As in a row of the constraints.
    Negative,
    /// Whichever it comes to have.
    Either,
}

/// The options of an [`Ldlt`]. By default it uses threshold pivoting. [`signs`](Self::signs),
/// [`pivot_threshold`](Self::pivot_threshold) or [`pivot_replacement`](Self::pivot_replacement) ask for static pivoting.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LdltBuilder {
    pub(crate) signs: Option<Vec<Sign>>,
    pub(crate) threshold: Option<f64>,
    pub(crate) replacement: Option<f64>,
    pub(crate) stability: Option<f64>,
    pub(crate) null: Option<f64>,
}

impl LdltBuilder {
    /// The threshold u of threshold pivoting, above 0 and at most 0.5: no entry of L exceeds 1/u in the scaled
    /// matrix. The default is 0.01, or 0.1 in single precision. A greater one gives smaller errors and more delays.
    pub fn stability_threshold(mut self, threshold: f64) -> Self {
        self.stability = Some(threshold);
        self
    }

    /// A pivot is null just if no entry of its column exceeds this, in the matrix scaled to entries of about one.
    /// By default a pivot is null if rounding could have made it.
    pub fn null_threshold(mut self, size: f64) -> Self {
        self.null = Some(size);
        self
    }

    /// Static pivoting, with the sign that each row's pivot should have. A pivot of the other sign is replaced.
    pub fn signs(mut self, signs: Vec<Sign>) -> Self {
        self.signs = Some(signs);
        self
    }

    /// Static pivoting, in which a pivot is too small if it is at most this fraction of its diagonal entry, shift
    /// included, or of its row's scale where that entry is zero. The default is 4ε.
    ///
    /// The scale of row `i` is the greatest of `|aᵢᵢ|` and all `|aᵢⱼ|²/max(|aⱼⱼ|, |aᵢⱼ|)`: what
    /// eliminating one neighbour would leave on its diagonal.
    pub fn pivot_threshold(mut self, fraction: f64) -> Self {
        self.threshold = Some(fraction);
        self
    }

    /// Static pivoting, with this least magnitude of a replaced pivot, as a fraction of its row's scale. The default
    /// is √ε, which balances the change to the matrix against the rounding that a small pivot causes.
    pub fn pivot_replacement(mut self, fraction: f64) -> Self {
        self.replacement = Some(fraction);
        self
    }

    /// Factors a matrix whose pattern lies within the analysed one. It runs on the CPU.
    pub fn factor<T: Scalar>(
        &self,
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<Ldlt<T>> {
        let mut factor = self.allocate(analysis)?;
        factor.refactor(matrix)?;
        Ok(factor)
    }

    /// The same with shifts, as in [`Ldlt::refactor_shifted`].
    pub fn factor_shifted<T: Scalar>(
        &self,
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
        shifts: &[T::Real],
    ) -> Result<Ldlt<T>> {
        let mut factor = self.allocate(analysis)?;
        factor.refactor_shifted(matrix, shifts)?;
        Ok(factor)
    }

    /// Whether the options ask for static pivoting.
    pub(crate) fn is_static(&self) -> Result<bool> {
        let is_static =
            self.signs.is_some() || self.threshold.is_some() || self.replacement.is_some();
        if is_static {
            let rule = "it is for threshold pivoting, and signs or replaced pivots ask for static pivoting";
            Error::check_option("stability threshold", self.stability.is_none(), rule)?;
            Error::check_option("null threshold", self.null.is_none(), rule)?;
        }
        Ok(is_static)
    }

    pub(crate) fn allocate<T: Scalar>(&self, analysis: &Analysis) -> Result<Ldlt<T>> {
        let strategy = if self.is_static()? {
            Strategy::Static(Perturbation::new::<T>(self, analysis.order())?)
        } else {
            Strategy::Threshold(Threshold::new::<T>(self.stability, self.null)?)
        };
        let factor = Factor::allocate(analysis, true)?;
        Ok(Ldlt::from_parts(factor, strategy, FixedColumns::empty()))
    }
}
