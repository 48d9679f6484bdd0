//! The independent answers: a dense basis Z of the null space of C, and the dense inverse of Zᴴ·A·Z.

use crate::oracle::{self, Dense, widen, widened};
use cholla::{Complex64, DenseMatrix, Real, Scalar, SelectedInverse, SparseMatrix};

pub fn product(a: &Dense, b: &Dense) -> Dense {
    let entry = |i, j| (0..a.columns()).map(|k| a[(i, k)] * b[(k, j)]).sum();
    Dense::from_fn(a.rows(), b.columns(), entry).unwrap()
}

pub fn adjoint(a: &Dense) -> Dense {
    Dense::from_fn(a.columns(), a.rows(), |i, j| a[(j, i)].conj()).unwrap()
}

pub fn identity<T: Scalar>(n: usize) -> DenseMatrix<T> {
    DenseMatrix::from_fn(n, n, |i, j| T::from_f64(f64::from(i == j))).unwrap()
}

/// By Householder reflections, which turn Cᴴ into a triangle.
fn null_space(c: &Dense) -> Dense {
    let (n, mut rows, mut q) = (c.columns(), adjoint(c), identity::<Complex64>(c.columns()));
    for step in 0..c.rows() {
        let mut v = rows.column(step).to_vec();
        v[..step].fill(Complex64::ZERO);
        let length = |v: &[Complex64]| v.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
        let shift = Complex64::from_polar(length(&v), v[step].arg());
        v[step] += shift;
        let scale = 2.0 / length(&v).powi(2);
        for column in rows.values_mut().chunks_mut(n).chain(q.values_mut().chunks_mut(n)) {
            let along: Complex64 = v.iter().zip(&*column).map(|(v, x)| v.conj() * x).sum();
            column.iter_mut().zip(&v).for_each(|(x, v)| *x -= v * along * scale);
        }
    }
    Dense::from_fn(n, n - c.rows(), |i, j| q[(c.rows() + j, i)].conj()).unwrap()
}

/// The distribution with precision A given C·x = C·start.
pub struct Reference {
    a: Dense,
    pub covariance: Dense,
    pub log_det: f64,
}

impl Reference {
    pub fn new<T: Scalar>(lower: &SparseMatrix<T>, c: &Dense) -> Self {
        let (a, z) = (widened(&lower.mirrored().unwrap().to_dense().unwrap()), null_space(c));
        let (reduced, free) = (product(&adjoint(&z), &product(&a, &z)), z.columns());
        let entries = (0..free * free).map(|at| (at % free, at / free, reduced.values()[at]));
        let reduced = SparseMatrix::from_triplets(free, free, entries).unwrap();
        let l = oracle::cholesky(&reduced, &Vec::from_iter(0..free));
        let root = oracle::solve_l(&l, &adjoint(&z));
        let log_det = (0..free).map(|i| 2.0 * l[(i, i)].re.ln()).sum();
        Self { a, covariance: product(&adjoint(&root), &root), log_det }
    }

    /// From any point that satisfies the constraints.
    pub fn mean(&self, start: &Dense, b: &Dense) -> Dense {
        let force = product(&self.a, start);
        let rest = Dense::from_fn(b.rows(), b.columns(), |i, j| b[(i, j)] - force[(i, 0)]).unwrap();
        let step = product(&self.covariance, &rest);
        Dense::from_fn(b.rows(), b.columns(), |i, j| start[(i, 0)] + step[(i, j)]).unwrap()
    }

    fn deviation(&self, row: usize) -> f64 {
        self.covariance[(row, row)].re.sqrt()
    }

    /// To within `allowed` of the product of the two standard deviations. One that is zero counts as a thousandth
    /// of the greatest.
    #[track_caller]
    pub fn check_entry<T: Scalar>(&self, (row, column, found): (usize, usize, T), allowed: f64) {
        let least = 1e-3 * (0..self.a.rows()).map(|row| self.deviation(row)).fold(0.0, f64::max);
        let scale = self.deviation(row).max(least) * self.deviation(column).max(least);
        let expected = self.covariance[(row, column)];
        let error = (widen(found) - expected).norm();
        assert!(error <= allowed * scale, "{found} at ({row}, {column}), not {expected}");
    }

    /// The selected entries and the variances, which must have the same bits and not be negative.
    #[track_caller]
    pub fn check_selected<T: Scalar>(
        &self,
        inverse: &SelectedInverse<T>,
        variances: &[T::Real],
        allowed: f64,
    ) {
        assert_eq!(inverse.diagonal().unwrap(), variances);
        assert!(variances.iter().all(|variance| variance.to_f64() >= 0.0));
        inverse.to_matrix().unwrap().triplets().for_each(|entry| self.check_entry(entry, allowed));
    }

    /// The draws that the identity became have exactly the covariance X·Xᴴ, once their centre is gone.
    #[track_caller]
    pub fn check_draws<T: Scalar>(&self, draws: &DenseMatrix<T>, allowed: f64) {
        let (n, x) = (draws.rows(), widened(draws));
        let found = product(&x, &adjoint(&x));
        (0..n * n).for_each(|at| self.check_entry((at % n, at / n, found.values()[at]), allowed));
    }
}

/// Each equation holds to the rounding of its own terms, or far below that of the greatest unknown.
#[track_caller]
pub fn assert_satisfied<T: Scalar>(c: &DenseMatrix<T>, e: &[T], x: &DenseMatrix<T>) {
    let epsilon = T::Real::EPSILON.to_f64();
    for x in x.values().chunks(x.rows()) {
        let floor = 1e-3 * x.iter().map(|&x| widen(x).norm()).fold(0.0, f64::max);
        for (row, &target) in e.iter().enumerate() {
            let terms = || x.iter().enumerate().map(|(at, &x)| (widen(c[(row, at)]), widen(x)));
            let residual = terms().map(|(c, x)| c * x).sum::<Complex64>() - widen(target);
            let size: f64 = terms().map(|(c, x)| c.norm() * x.norm().max(floor)).sum();
            assert!(
                residual.norm() <= 8.0 * epsilon * size,
                "row {row} is missed by {residual} of {size}"
            );
        }
    }
}
