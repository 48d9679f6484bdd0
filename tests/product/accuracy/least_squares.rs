//! min ‖A·x − b‖, against a dense QR factorization.

use super::normal::wide;
use super::{
    assert_same_on_any_threads, dense_least_squares, epsilon, matrix, relative_error, scaled,
};
use crate::oracle::widen;
use crate::problems::{bits, executor, for_every_scalar, random_dense};
use crate::program::assert_close;
use cholla::{Analysis, DenseMatrix, Error, LeastSquares, Scalar, SparseMatrix};
use fastrand::Rng;

fn agrees_with_a_dense_qr<T: Scalar>() {
    for seed in 0..12 {
        println!("seed {seed}");
        let (rng, n, dense) = (&mut Rng::with_seed(seed as u64), 1 + 3 * seed, seed % 3);
        let a = wide::<T>(rng, n, n + 2, dense).adjoint().unwrap();
        // The squares of these would leave the range of single precision.
        let a = scaled(&a, &|_, _| [1.0, 1e25, 1e-25, 1.0][seed % 4]);
        let options = LeastSquares::builder().dense_rows((a.rows() - dense..a.rows()).collect());
        let b = random_dense::<T>(rng, a.rows(), 2);
        let found = options.factor(&a).unwrap().solve(&b).unwrap();
        let x = dense_least_squares(&a, &b);
        assert!(relative_error(found.solution(), &x) < 50.0 * epsilon::<T>());
        assert!(found.backward_error() < 4.0 * epsilon::<T>());
        let mut r: Vec<_> = b.column(1).iter().map(|&entry| widen(entry)).collect();
        a.triplets().for_each(|(i, j, value)| r[i] -= widen(value) * x[(j, 1)]);
        let norm = r.iter().map(|r| r.norm_sqr()).sum::<f64>().sqrt();
        assert_close(found.residual_norms()[1], norm, 50.0 * epsilon::<T>(), "the residual");
    }
}

for_every_scalar!(agrees_with_a_dense_qr);

/// A dense 20 x 8 matrix whose last column is within `distance` of a combination of the others. It
/// has a small share in that, so its pivot does not show how near they are.
fn nearly_dependent(rng: &mut Rng, distance: f64) -> SparseMatrix<f64> {
    let mut a = random_dense::<f64>(rng, 20, 8);
    for row in 0..20 {
        let others: f64 = (1..7).map(|column| a[(row, column)]).sum();
        a.column_mut(0)[row] = others + 1e-3 * a[(row, 7)] + distance * a[(row, 0)];
    }
    matrix(20, 8, (0..160).map(|k| (k % 20, k / 20, a.values()[k])).collect())
}

#[test]
fn corrections_recover_what_the_normal_equations_lose() {
    for seed in 0..10 {
        let a = nearly_dependent(&mut Rng::with_seed(seed), 1e-5);
        let mut b = DenseMatrix::zeros(20, 1).unwrap();
        a.triplets().for_each(|(row, _, value)| b.column_mut(0)[row] += value);
        let x = LeastSquares::new(&a).unwrap().solve(&b).unwrap().into_solution();
        // κ is near 10⁶, so κ²·ε is 10⁻⁴.
        assert!(x.values().iter().all(|x| (x - 1.0).abs() < 1e-9), "{x:?}");
    }
}

#[test]
fn dependent_columns_are_refused_whatever_their_pivots() {
    for seed in 0..40 {
        let outcome = LeastSquares::new(&nearly_dependent(&mut Rng::with_seed(seed), 0.0));
        assert!(matches!(outcome, Err(Error::RankDeficient { .. })), "seed {seed}");
    }
}

#[test]
fn dense_rows_are_found_and_the_bits_are_the_same_on_any_number_of_threads() {
    let (rng, n) = (&mut Rng::with_seed(1), 9000);
    // Differences leave a constant free, and only the dense rows fix it.
    let mut entries: Vec<_> =
        (1..n).flat_map(|k| [(k - 1, k, 1.0), (k - 1, k - 1, -1.0)]).collect();
    entries.extend((0..3 * n).map(|k| (n - 1 + k / n, k % n, rng.f64())));
    let (a, exact) = (matrix(n + 2, n, entries), random_dense::<f64>(rng, n, 1).into_vec());
    let mut b = vec![0.0; n + 2];
    a.triplets().for_each(|(i, j, value)| b[i] += value * exact[j]);
    assert_same_on_any_threads(&|threads| {
        let options = Analysis::builder().executor(&executor(threads));
        let factor = LeastSquares::builder().analysis(options).factor(&a).unwrap();
        assert!(
            factor.dense_rows() == [n - 1, n, n + 1] && factor.analysis().nnz_l() < 3 * n as u64
        );
        let x = factor.solve(&b).unwrap().into_solution();
        assert!(x.values().iter().zip(&exact).all(|(x, exact)| (x - exact).abs() < 1e-11));
        bits(x.values())
    });
}

#[test]
fn bad_input_is_refused() {
    let new =
        |rows, last| LeastSquares::new(&matrix(rows, 2, vec![(0, 0, 1.0), (rows - 1, 1, last)]));
    assert!(matches!(new(1, 1.0), Err(Error::Underdetermined { rows: 1, columns: 2 })));
    assert!(matches!(new(3, 0.0), Err(Error::RankDeficient { column: 1, .. })));
    assert!(matches!(new(3, f64::NAN), Err(Error::NotFinite { row: 2, column: 1, .. })));
    let factor = new(3, 1.0).unwrap();
    assert!(matches!(factor.solve(&[1.0; 2]), Err(Error::SizeMismatch { .. })));
    assert!(matches!(factor.solve(&[1.0, f64::NAN, 1.0]), Err(Error::NotFinite { row: 1, .. })));
    assert_eq!(factor.solve(&[0.0, 3.0, 0.0]).unwrap().residual_norms(), [3.0]);
}
