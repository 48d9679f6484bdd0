//! A stiffness and a mass matrix, and the shift-invert operators that Lanczos's method sees.

use cholla_kernels::magnitude::modulus;
use cholla_krylov::{Pencil, Space};
use cholla_support::memory;

use super::mass::Mass;
use super::{HermitianOperator, Operator};
use crate::accuracy::refinement::ApproximateSolve;
use crate::matrix::{Pair, diagonal_roots, lower_triangle, take_close_means, tolerance};
use crate::{
    AnalysisBuilder, AsMatrix, DenseMut, DoubleScalar, Error, MatrixRef, Result, SparseMatrix,
};

/// K and M, checked and on one pattern.
pub(super) struct Matrices<T> {
    pub pair: Pair<T>,
    pub mass: Mass<T>,
    /// The lower triangle of M, if that is not positive semidefinite.
    pub indefinite: Option<SparseMatrix<T>>,
}

impl<T: DoubleScalar> Matrices<T> {
    /// Finds out whether M is positive semidefinite.
    pub fn new(
        k: MatrixRef<T>,
        m: Option<MatrixRef<T>>,
        options: &AnalysisBuilder,
    ) -> Result<Self> {
        let executor = options.chosen_executor();
        let lower = |matrix: MatrixRef<T>| {
            executor.inner().enter(true, |worker| lower_triangle(matrix, worker))
        };
        let k = lower(k)?;
        let n = k.rows();
        let Some(m) = m else {
            let identity = SparseMatrix::from_triplets(n, n, (0..n).map(|row| (row, row, T::ONE)))?;
            let (pair, mass) = (Pair::new(&k, &identity)?, Mass::plain(None, Vec::new()));
            return Ok(Self { pair, mass, indefinite: None });
        };
        Error::check_size("rows of the mass matrix", n, m.rows())?;
        let checked = match lower(m) {
            Err(Error::NotSymmetric { .. }) if m.pattern().has_both_triangles()? => {
                let mut whole = m.to_matrix()?;
                take_close_means(&mut whole, &diagonal_roots(&k)?, tolerance::<T>())?;
                lower(whole.as_matrix())
            }
            checked => checked,
        };
        let m = checked.map_err(Error::in_matrix(1))?;
        let pair = Pair::new(&k, &m)?;
        match Mass::new(&m, options) {
            Err(Error::Indefinite { .. }) => {
                let operator = HermitianOperator::with_executor(&m, &executor)?;
                let mass = Mass::plain(Some(operator), row_roots(&pair, &m)?);
                Ok(Self { pair, mass, indefinite: Some(m) })
            }
            mass => Ok(Self { pair, mass: mass?, indefinite: None }),
        }
    }

    /// Whether M is not positive semidefinite.
    pub fn is_buckling(&self) -> bool {
        self.indefinite.is_some()
    }

    /// The most finite eigenvalues that there can be.
    pub fn finite(&self) -> usize {
        self.mass.rank(self.pair.a.rows())
    }

    /// Each |Kᵢᵢ|/Mᵢᵢ that is positive and finite, in ascending order. For an indefinite M the size of its row
    /// takes the place of Mᵢᵢ.
    pub fn ratios(&self) -> Result<Vec<f64>> {
        let (k, m) = (&self.pair.a, &self.pair.b);
        let mass = |row: usize| match self.is_buckling() {
            true => self.mass.roots[row].powi(2),
            false => m[k.starts()[row] as usize].re(),
        };
        let mut ratios =
            memory::collect((0..k.rows()).map(|row| stiffness(&self.pair, row) / mass(row)))?;
        ratios.retain(|&ratio| ratio > 0.0 && ratio.is_finite());
        ratios.sort_unstable_by(f64::total_cmp);
        Ok(ratios)
    }
}

/// |Kᵢᵢ|.
pub(super) fn stiffness<T: DoubleScalar>(pair: &Pair<T>, row: usize) -> f64 {
    pair.a.values()[pair.a.starts()[row] as usize].re().abs()
}

/// For each row of M, the root of the greatest |Mᵢⱼ|·√(Kᵢᵢ/Kⱼⱼ). That has the units of Mᵢᵢ, which may be zero.
fn row_roots<T: DoubleScalar>(pair: &Pair<T>, m: &SparseMatrix<T>) -> Result<Vec<f64>> {
    let mut roots = memory::zeroed::<f64>(m.rows())?;
    for (i, j, value) in m.triplets() {
        let ratio = stiffness(pair, i).sqrt() / stiffness(pair, j).sqrt();
        roots[i] = roots[i].max(modulus(value) * ratio);
        roots[j] = roots[j].max(modulus(value) / ratio);
    }
    roots.iter_mut().for_each(|size| *size = size.sqrt());
    Ok(roots)
}

/// The operator `scale`·W⁻¹M, for any way to solve with W.
pub(super) struct Shifted<'a, T> {
    pub mass: &'a Mass<T>,
    pub space: Space<'a>,
    pub scale: f64,
    pub solve: ApproximateSolve<'a, T>,
}

impl<T: DoubleScalar> Pencil<Error, T> for Shifted<'_, T> {
    fn mass(&self, x: &[T], product: &mut [T]) -> Result<()> {
        self.mass.apply(x, product)
    }

    fn solve(&self, x: &mut [T]) -> Result<()> {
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

/// The operator `scale`·LᴴW⁻¹L, where M = L·Lᴴ. It has the same eigenvalues, without the zeros.
pub(super) struct Reduced<'a, T>(pub &'a Shifted<'a, T>);

impl<T: DoubleScalar> Pencil<Error, T> for Reduced<'_, T> {
    fn mass(&self, y: &[T], product: &mut [T]) -> Result<()> {
        product.copy_from_slice(y);
        Ok(())
    }

    fn solve(&self, y: &mut [T]) -> Result<()> {
        let mut x = self.0.mass.momenta(y)?;
        self.0.solve(&mut x)?;
        y.copy_from_slice(&self.0.mass.coordinates(&x)?);
        Ok(())
    }
}

/// The operator `scale`·W⁻¹M for an indefinite M, with inner products by K.
pub(super) struct ByStiffness<'a, T> {
    pub shifted: &'a Shifted<'a, T>,
    pub stiffness: &'a HermitianOperator<T>,
    /// The roots of K's diagonal entries.
    pub roots: &'a [f64],
}

impl<T: DoubleScalar> Pencil<Error, T> for ByStiffness<'_, T> {
    fn mass(&self, x: &[T], product: &mut [T]) -> Result<()> {
        let n = self.shifted.space.len;
        x.chunks(n).zip(product.chunks_mut(n)).try_for_each(|(x, y)| self.stiffness.apply(x, y))
    }

    fn solve(&self, x: &mut [T]) -> Result<()> {
        self.shifted.solve(x)
    }

    fn apply(&self, x: &[T], image: &mut [T]) -> Result<()> {
        self.shifted.apply(x, image)
    }

    fn roots(&self) -> &[f64] {
        self.roots
    }
}
