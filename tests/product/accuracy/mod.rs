//! Refinement, condition numbers, mixed precision, the normal equations, and modes near a point.

pub mod commands;
mod factors;
mod least_squares;
mod mixed;
mod near;
mod normal;
mod refinement;

use crate::oracle::{Dense, cholesky, solve_l, solve_lh, widen, widened};
use cholla::{Complex64, DenseMatrix, Real, Scalar, SparseMatrix};

fn epsilon<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64()
}

/// The greatest error over the greatest entry.
pub fn relative_error<T: Scalar>(found: &DenseMatrix<T>, expected: &Dense) -> f64 {
    assert_eq!((found.rows(), found.columns()), (expected.rows(), expected.columns()));
    let (mut error, mut size) = (0.0, f64::MIN_POSITIVE);
    for (&found, expected) in found.values().iter().zip(expected.values()) {
        assert!(found.is_finite());
        (error, size) = ((widen(found) - expected).norm().max(error), expected.norm().max(size));
    }
    error / size
}

fn dense_solve<T: Scalar>(lower: &SparseMatrix<T>, b: &DenseMatrix<T>) -> Dense {
    let l = cholesky(lower, &(0..lower.rows()).collect::<Vec<_>>());
    solve_lh(&l, &solve_l(&l, &widened(b)))
}

/// The minimisers of ‖A·x − b‖, by modified Gram-Schmidt on [A B].
pub fn dense_least_squares<T: Scalar>(a: &SparseMatrix<T>, b: &DenseMatrix<T>) -> Dense {
    let (n, mut q, mut b) = (a.columns(), widened(&a.to_dense().unwrap()), widened(b));
    let (mut r_adjoint, mut y) =
        (Dense::zeros(n, n).unwrap(), Dense::zeros(n, b.columns()).unwrap());
    for j in 0..n {
        let length = q.column(j).iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
        let unit: Vec<_> = q.column(j).iter().map(|entry| entry / length).collect();
        let take_out = |column: &mut [Complex64]| {
            let part: Complex64 = unit.iter().zip(&*column).map(|(u, x)| u.conj() * x).sum();
            column.iter_mut().zip(&unit).for_each(|(x, u)| *x -= part * u);
            part
        };
        (j..n).for_each(|k| r_adjoint.column_mut(j)[k] = take_out(q.column_mut(k)).conj());
        (0..b.columns()).for_each(|k| y.column_mut(k)[j] = take_out(b.column_mut(k)));
    }
    solve_lh(&r_adjoint, &y)
}

/// Each entry times `scale(row, column)`.
fn scaled<T: Scalar>(a: &SparseMatrix<T>, scale: &dyn Fn(usize, usize) -> f64) -> SparseMatrix<T> {
    let entries = a.triplets().map(|(i, j, value)| (i, j, value * T::from_f64(scale(i, j))));
    matrix(a.rows(), a.columns(), entries.collect())
}

fn matrix<T: Scalar>(
    rows: usize,
    columns: usize,
    entries: Vec<(usize, usize, T)>,
) -> SparseMatrix<T> {
    SparseMatrix::from_triplets(rows, columns, entries).unwrap()
}

#[track_caller]
fn assert_same_on_any_threads(run: &dyn Fn(usize) -> Vec<u64>) {
    let [one, two, eight] = [1, 2, 8].map(run);
    assert!(one == two && one == eight, "the result depends on the number of threads");
}
