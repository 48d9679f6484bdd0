//! A stiffness and a mass matrix, and the factor of a combination of them.

use cholla_kernels::Kernels;
use cholla_krylov::Space;
use cholla_scheduler::memory;

use super::{HermitianOperator, Operator};
use crate::matrix::{Pair, lower_triangle};
use crate::refinement::Approximate;
use crate::{
    AnalysisBuilder, AsPattern, Cholesky, DenseMut, Error, MatrixRef, Result, SparseMatrix,
};

/// K and M, checked and on one pattern.
pub(super) struct Matrices {
    pub pair: Pair<f64>,
    pub mass: Mass,
}

impl Matrices {
    /// Checks what can be seen of M's being positive semidefinite without factoring it.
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
        let root = |row: usize| m.get(row, row).unwrap_or(0.0).sqrt();
        // A negative diagonal entry has no root, and fails the comparison too.
        if !m.triplets().all(|(i, j, value)| value.abs() <= root(i) * root(j) * (1.0 + 1e-8)) {
            return Err(Error::Indefinite { what: "the mass matrix" });
        }
        let mut massless = Vec::new();
        for row in (0..n).filter(|&row| root(row) == 0.0) {
            memory::push(&mut massless, row as u32)?;
        }
        let operator = Some(HermitianOperator::with_executor(&m, &executor)?);
        Ok(Self { pair: Pair::new(&k, &m)?, mass: Mass { operator, massless } })
    }

    /// The rows in which M is zero.
    pub fn massless(&self) -> &[u32] {
        &self.mass.massless
    }

    /// The most finite eigenvalues that there can be.
    pub fn finite(&self) -> usize {
        self.pair.a.rows() - self.massless().len()
    }

    /// The matrix that has the numbers of a combination.
    pub fn with_values<'a>(&'a self, values: &'a [f64]) -> MatrixRef<'a, f64> {
        self.pair.a.as_pattern().with_values(values)
    }

    /// Room for the factor of any combination.
    pub fn allocate(&self, options: &AnalysisBuilder) -> Result<Cholesky<f64>> {
        Cholesky::allocate(&options.analyze(&self.pair.a)?, Kernels::best())
    }

    /// Takes the factor of W, for the operator W⁻¹M.
    pub fn into_pencil(self, factor: Cholesky<f64>) -> Pencil {
        Pencil { factor, mass: self.mass }
    }
}

/// M, by default the identity.
#[derive(Default)]
pub(super) struct Mass {
    operator: Option<HermitianOperator<f64>>,
    massless: Vec<u32>,
}

impl Mass {
    pub fn norm(&self) -> f64 {
        self.operator.as_ref().map_or(1.0, |mass| mass.rows.norm())
    }

    /// Multiplies a block of vectors.
    pub fn apply(&self, x: &[f64], product: &mut [f64]) -> Result<()> {
        let Some(mass) = &self.operator else {
            product.copy_from_slice(x);
            return Ok(());
        };
        let n = mass.rows.order();
        x.chunks(n).zip(product.chunks_mut(n)).try_for_each(|(x, product)| mass.apply(x, product))
    }
}

/// M, and the factor of a positive definite W.
pub(super) struct Pencil {
    pub factor: Cholesky<f64>,
    mass: Mass,
}

impl Pencil {
    pub fn space(&self) -> Space<'_> {
        let analysis = self.factor.analysis();
        Space { executor: analysis.executor(), len: analysis.order(), meter: Default::default() }
    }
}

impl cholla_krylov::Pencil<Error> for Pencil {
    fn mass(&self, x: &[f64], product: &mut [f64]) -> Result<()> {
        self.mass.apply(x, product)
    }

    fn solve(&self, x: &mut [f64]) -> Result<()> {
        let (n, len) = (self.space().len, x.len());
        self.factor.solve_in_place(&mut DenseMut::column_major(x, n, len / n)?)
    }

    fn massless(&self) -> &[u32] {
        &self.mass.massless
    }
}

/// The operator `scale`·W⁻¹M, for any way to solve with W.
pub(super) struct Shifted<'a> {
    pub mass: &'a Mass,
    pub space: Space<'a>,
    pub scale: f64,
    pub solve: Approximate<'a, f64>,
}

impl cholla_krylov::Pencil<Error> for Shifted<'_> {
    fn mass(&self, x: &[f64], product: &mut [f64]) -> Result<()> {
        self.mass.apply(x, product)
    }

    fn solve(&self, x: &mut [f64]) -> Result<()> {
        let (n, len) = (self.space.len, x.len());
        self.space.scale(x, self.scale);
        (self.solve)(DenseMut::column_major(x, n, len / n)?)
    }

    fn massless(&self) -> &[u32] {
        &self.mass.massless
    }
}
