//! A Gaussian field conditioned on linear constraints: the public types. `kriging` has the method.

mod constraints;
mod covariance;
mod elimination;
mod gain;
mod groups;
mod kriging;
mod rank;
mod tall;

use std::sync::{Arc, Weak};

use cholla_engine::Version;

use super::fixed::FixedColumns;
use super::inverse::{HasFactor, Wanted};
use crate::numeric::Factor;
use crate::{
    AsDense, AsDenseMut, Cholesky, Error, Invertible, Result, Scalar, SelectedInverse,
    SemidefiniteCholesky,
};

pub use constraints::Constraints;
pub(crate) use kriging::Kriging;
pub(super) use rank::check_rank;

impl<T: Scalar> Cholesky<T> {
    /// The Gaussian distribution with precision A, given that C·x = e. See [`Constrained`].
    pub fn constrained(&self, constraints: &Constraints<T>) -> Result<Constrained<'_, T>> {
        Constrained::new(&self.factor, &FixedColumns::empty(), constraints)
    }
}

impl<T: Scalar> SemidefiniteCholesky<T> {
    /// The Gaussian distribution with precision A, given that C·x = e. See [`Constrained`].
    ///
    /// No null vector of A may satisfy C·x = 0, or the error is [`Error::ImproperDensity`]. So there must
    /// be at least as many constraints as the null space has dimensions. If rounding leaves that space unclear, the
    /// error is [`Error::RankInDoubt`].
    pub fn constrained(&self, constraints: &Constraints<T>) -> Result<Constrained<'_, T>> {
        Constrained::new(&self.factor, self.clear_null_space()?, constraints)
    }
}

/// What a message calls it.
const WHAT: &str = "a system with linear constraints";

/// The density proportional to exp(−½·xᵀ·A·x + bᵀ·x) on the points with C·x = e: conditioning by
/// kriging. Rue and Held, Gaussian Markov Random Fields, 2005.
///
/// With an orthonormal basis Z of the null space of C, the covariance is Σ = Z·(Zᴴ·A·Z)⁻¹·Zᴴ. No result
/// depends on the ordering, beyond rounding and which draw a given z becomes.
///
/// Each constraint costs about a solve, and keeps a vector. Parts of the model that neither A nor
/// C connects, such as islands, share those solves and vectors. It borrows the factor, so the factor cannot change meanwhile.
///
/// ```
/// use cholla::{Constraints, SemidefiniteCholesky, SparseMatrix};
///
/// // A random walk of one step, whose two points sum to 3.
/// let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 1.0), (1, 0, -1.0), (1, 1, 1.0)])?;
/// let sum = SparseMatrix::from_triplets(1, 2, [(0, 0, 1.0), (0, 1, 1.0)])?;
/// let factor = SemidefiniteCholesky::<f64>::new(&a)?;
/// let field = factor.constrained(&Constraints::new(&sum, &[3.0])?)?;
/// assert!((field.mean(&[0.0, 0.0])?[0] - 1.5).abs() < 1e-15);
/// assert!((field.inverse_diagonal()?[0] - 0.25).abs() < 1e-15);
/// assert!((field.log_det() - 2f64.ln()).abs() < 1e-15);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone)]
pub struct Constrained<'a, T: Scalar> {
    factor: &'a Factor<T>,
    kriging: Arc<Kriging<T>>,
}

impl<'a, T: Scalar> Constrained<'a, T> {
    fn new(
        factor: &'a Factor<T>,
        fixed: &FixedColumns<T>,
        constraints: &Constraints<T>,
    ) -> Result<Self> {
        Ok(Self { factor, kriging: Arc::new(Kriging::new(factor, fixed, constraints)?) })
    }

    /// The distribution whose covariance is the pseudo-inverse.
    pub(super) fn on_range(factor: &'a Factor<T>, fixed: &FixedColumns<T>) -> Result<Self> {
        Ok(Self { factor, kriging: Arc::new(Kriging::on_range(factor, fixed)?) })
    }

    /// The number of unknowns.
    pub fn order(&self) -> usize {
        self.factor.analysis.order()
    }

    /// The mean for each column `b`, a canonical vector. It minimises ½·xᵀ·A·x − bᵀ·x where C·x = e. If the
    /// mean without constraints is μ, then b = A·μ.
    pub fn mean<B: AsDense<T> + ?Sized>(&self, b: &B) -> Result<B::Owned> {
        let mut x = b.zeros_like()?;
        self.kriging.mean(self.factor, b.as_dense(), x.as_dense_mut())?;
        Ok(x)
    }

    /// Turns each column of independent standard normal `draws` into a draw for b = 0. A column has one
    /// number for each unknown. Every draw satisfies C·x = e.
    pub fn sample<B: AsDense<T> + ?Sized>(&self, draws: &B) -> Result<B::Owned> {
        let mut x = draws.zeros_like()?;
        self.kriging.sample(self.factor, draws.as_dense(), None, x.as_dense_mut())?;
        Ok(x)
    }

    /// Like [`sample`](Self::sample), for the canonical vector `b`. The draws have the [`mean`](Self::mean) for `b`.
    pub fn sample_canonical<B: AsDense<T> + ?Sized>(&self, draws: &B, b: &[T]) -> Result<B::Owned> {
        let (mean, mut x) = (self.mean(b)?, draws.zeros_like()?);
        self.kriging.sample(self.factor, draws.as_dense(), Some(&mean), x.as_dense_mut())?;
        Ok(x)
    }

    /// The natural logarithm of the determinant of Zᴴ·A·Z. It does not depend on the units of the rows of C.
    pub fn log_det(&self) -> f64 {
        self.kriging.log_det
    }

    /// The marginal variances: the diagonal of Σ. With many constraints this is faster than the diagonal of
    /// [`selected_inverse`](Self::selected_inverse), and it has the same bits.
    pub fn inverse_diagonal(&self) -> Result<Vec<T::Real>> {
        SelectedInverse::new(self, Wanted::Diagonal)?.diagonal()
    }

    /// The entries of Σ on the pattern of the factor, at about the cost of [`Cholesky::selected_inverse`].
    pub fn selected_inverse(&self) -> Result<SelectedInverse<T>> {
        SelectedInverse::new(self, Wanted::All)
    }

    /// The entries of Σ at any `(row, column)`, as [`Cholesky::inverse_entries`] gives those of A⁻¹.
    pub fn inverse_entries(&self, places: &[(usize, usize)]) -> Result<Vec<T>> {
        super::inverse::inverse_entries(self, places)
    }

    /// Ends the borrow of the factor, so that the two can be stored side by side.
    pub fn detach(self) -> DetachedConstrained<T> {
        DetachedConstrained { kriging: self.kriging, version: self.factor.engine.version() }
    }
}

impl<T: Scalar> Invertible<T> for Constrained<'_, T> {}

impl<T: Scalar> HasFactor<T> for Constrained<'_, T> {
    fn factor(&self) -> &Factor<T> {
        self.factor
    }

    fn kriging(&self) -> Result<Option<Arc<Kriging<T>>>> {
        Ok(Some(self.kriging.clone()))
    }

    fn constraints(&self) -> Weak<Kriging<T>> {
        if self.kriging.is_given { Arc::downgrade(&self.kriging) } else { Weak::new() }
    }
}

impl<T: Scalar> std::fmt::Debug for Constrained<'_, T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Constrained").field("order", &self.order()).finish_non_exhaustive()
    }
}

/// A [`Constrained`] without its borrow of the factor.
#[derive(Clone)]
pub struct DetachedConstrained<T: Scalar> {
    kriging: Arc<Kriging<T>>,
    version: Version,
}

impl<T: Scalar> DetachedConstrained<T> {
    /// Borrows the factor again, at no cost. Another factor gives [`Error::FactorChanged`], and so does the
    /// same one after a refactorization, an update or a downdate.
    pub fn attach<'a>(&self, factor: &'a impl Invertible<T>) -> Result<Constrained<'a, T>> {
        let factor = factor.factor();
        if factor.engine.version() != self.version {
            return Err(Error::FactorChanged);
        }
        Ok(Constrained { factor, kriging: self.kriging.clone() })
    }
}

debug_summary!(DetachedConstrained<T: Scalar>, |own| log_det: own.kriging.log_det);
