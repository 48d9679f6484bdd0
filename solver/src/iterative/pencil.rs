//! A stiffness and a mass matrix, and the factor of a combination of them.

use cholla_kernels::Kernels;
use cholla_krylov::Space;

use super::{HermitianOperator, Operator};
use crate::matrix::{Pair, lower_triangle};
use crate::{AnalysisBuilder, Cholesky, DenseMut, Error, MatrixRef, Result, SparseMatrix};

/// K and M, checked and on one pattern.
pub(super) struct Matrices {
    pub pair: Pair<f64>,
    /// `None` for the identity.
    mass: Option<HermitianOperator<f64>>,
    massless: Vec<u32>,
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
            return Ok(Self { pair: Pair::new(&k, &identity)?, mass: None, massless: Vec::new() });
        };
        Error::check_size("rows of the mass matrix", n, m.rows())?;
        let m = lower(m).map_err(Error::in_matrix(1))?;
        let root = |row: usize| m.get(row, row).unwrap_or(0.0).sqrt();
        // A negative diagonal entry has no root, and fails the comparison too.
        if !m.triplets().all(|(i, j, value)| value.abs() <= root(i) * root(j) * (1.0 + 1e-8)) {
            return Err(Error::Indefinite { what: "the mass matrix" });
        }
        let massless = (0..n as u32).filter(|&row| root(row as usize) == 0.0).collect();
        let mass = Some(HermitianOperator::with_executor(&m, &executor)?);
        Ok(Self { pair: Pair::new(&k, &m)?, mass, massless })
    }

    /// The rows in which M is zero.
    pub fn massless(&self) -> &[u32] {
        &self.massless
    }

    /// Room for the factor of any combination.
    pub fn allocate(&self, options: &AnalysisBuilder) -> Result<Cholesky<f64>> {
        Cholesky::allocate(&options.analyze(&self.pair.a)?, Kernels::best())
    }

    /// Takes the factor of W, for the operator `scale`·W⁻¹M.
    pub fn into_pencil(self, factor: Cholesky<f64>, scale: f64) -> Pencil {
        Pencil { factor, scale, mass: self.mass, massless: self.massless }
    }
}

pub(super) struct Pencil {
    pub factor: Cholesky<f64>,
    scale: f64,
    mass: Option<HermitianOperator<f64>>,
    massless: Vec<u32>,
}

impl Pencil {
    pub fn space(&self) -> Space<'_> {
        let analysis = self.factor.analysis();
        Space { executor: analysis.executor(), len: analysis.order() }
    }

    pub fn mass_norm(&self) -> f64 {
        self.mass.as_ref().map_or(1.0, |mass| mass.rows.norm())
    }
}

impl cholla_krylov::Pencil<Error> for Pencil {
    fn mass(&self, x: &[f64], product: &mut [f64]) -> Result<()> {
        let Some(mass) = &self.mass else {
            product.copy_from_slice(x);
            return Ok(());
        };
        let n = self.space().len;
        x.chunks(n).zip(product.chunks_mut(n)).try_for_each(|(x, product)| mass.apply(x, product))
    }

    fn solve(&self, x: &mut [f64]) -> Result<()> {
        let (n, len) = (self.space().len, x.len());
        self.space().scale(x, self.scale);
        self.factor.solve_in_place(&mut DenseMut::column_major(x, n, len / n)?)
    }

    fn massless(&self) -> &[u32] {
        &self.massless
    }
}
