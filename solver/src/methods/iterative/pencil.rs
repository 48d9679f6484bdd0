//! A stiffness and a mass matrix, and the shift-invert operators that Lanczos's method sees.

use cholla_krylov::Space;
use cholla_support::memory;

use super::mass::Mass;
use crate::accuracy::refinement::ApproximateSolve;
use crate::matrix::{Pair, lower_triangle};
use crate::{AnalysisBuilder, DenseMut, Error, MatrixRef, Result, SparseMatrix};

/// K and M, checked and on one pattern.
pub(super) struct Matrices {
    pub pair: Pair<f64>,
    pub mass: Mass,
}

impl Matrices {
    /// Checks that M is positive semidefinite.
    pub fn new(
        k: MatrixRef<f64>,
        m: Option<MatrixRef<f64>>,
        options: &AnalysisBuilder,
    ) -> Result<Self> {
        let executor = options.chosen_executor();
        let lower = |matrix| executor.inner().enter(true, |worker| lower_triangle(matrix, worker));
        let k = lower(k)?;
        let n = k.rows();
        let Some(m) = m else {
            let identity = SparseMatrix::from_triplets(n, n, (0..n).map(|row| (row, row, 1.0)))?;
            return Ok(Self { pair: Pair::new(&k, &identity)?, mass: Mass::default() });
        };
        Error::check_size("rows of the mass matrix", n, m.rows())?;
        let m = lower(m).map_err(Error::in_matrix(1))?;
        Ok(Self { pair: Pair::new(&k, &m)?, mass: Mass::new(&m, options)? })
    }

    /// The most finite eigenvalues that there can be.
    pub fn finite(&self) -> usize {
        self.mass.rank(self.pair.a.rows())
    }

    /// Each |Kᵢᵢ|/Mᵢᵢ that is positive and finite, in ascending order.
    pub fn ratios(&self) -> Result<Vec<f64>> {
        let (k, m) = (&self.pair.a, &self.pair.b);
        let diagonal = k.starts()[..k.columns()].iter().map(|&start| start as usize);
        let mut ratios = memory::collect(diagonal.map(|at| k.values()[at].abs() / m[at]))?;
        ratios.retain(|&ratio| ratio > 0.0 && ratio.is_finite());
        ratios.sort_unstable_by(f64::total_cmp);
        Ok(ratios)
    }
}

/// The operator `scale`·W⁻¹M, for any way to solve with W.
pub(super) struct Shifted<'a> {
    pub mass: &'a Mass,
    pub space: Space<'a>,
    pub scale: f64,
    pub solve: ApproximateSolve<'a, f64>,
}

impl cholla_krylov::Pencil<Error> for Shifted<'_> {
    fn mass(&self, x: &[f64], product: &mut [f64]) -> Result<()> {
        self.mass.apply(x, product)
    }

    fn solve(&self, x: &mut [f64]) -> Result<()> {
        let (n, len) = (self.space.len, x.len());
        if self.scale != 1.0 {
            self.space.scale(x, self.scale);
        }
        (self.solve)(DenseMut::column_major(x, n, len / n)?)
    }

    fn massless(&self) -> &[u32] {
        &self.mass.massless
    }

    fn roots(&self) -> &[f64] {
        &self.mass.roots
    }
}

/// The operator `scale`·LᵀW⁻¹L, where M = L·Lᵀ. It has the same eigenvalues, without the zeros.
pub(super) struct Reduced<'a>(pub &'a Shifted<'a>);

impl cholla_krylov::Pencil<Error> for Reduced<'_> {
    fn mass(&self, y: &[f64], product: &mut [f64]) -> Result<()> {
        product.copy_from_slice(y);
        Ok(())
    }

    fn solve(&self, y: &mut [f64]) -> Result<()> {
        let mut x = self.0.mass.momenta(y)?;
        self.0.solve(&mut x)?;
        y.copy_from_slice(&self.0.mass.coordinates(&x)?);
        Ok(())
    }
}
