//! The rule for tiny numbers: what decays becomes zero before it is subnormal, and nothing else is lost.

use super::stability::Stability;
use super::{epsilon, for_three_scalars, least_normal};
use crate::oracle::widen;
use crate::problems::{analyze, bits};
use cholla::{Cholesky, DenseMatrix, Ldlt, Ordering, Real, Scalar, SparseMatrix, generate};

fn matrix<T: Scalar>(order: usize, entries: &[(usize, usize, f64)]) -> SparseMatrix<T> {
    let entries = entries.iter().map(|&(i, j, x)| (i, j, T::from_f64(x)));
    SparseMatrix::from_triplets(order, order, entries).unwrap()
}

/// Every entry of the solution must have nearly all its digits, by each way to solve.
#[track_caller]
fn assert_solves<T: Scalar>(a: &SparseMatrix<T>, b: &[f64], expected: &[f64]) {
    let factor = Cholesky::new(a).unwrap();
    let many = DenseMatrix::from_fn(b.len(), 3, |row, _| T::from_f64(b[row])).unwrap();
    let sparse = b.iter().enumerate().map(|(row, &entry)| (row, 0, T::from_f64(entry)));
    let sparse = SparseMatrix::from_triplets(b.len(), 1, sparse).unwrap();
    for x in [
        factor.solve(many.column(0)).unwrap(),
        factor.solve(&many).unwrap().column(2).to_vec(),
        factor.solve_sparse(&sparse).unwrap().0.column(0).to_vec(),
    ] {
        for (&found, &expected) in x.iter().zip(expected) {
            let error = (widen(found) - widen(T::from_f64(expected))).norm();
            assert!(error <= 16.0 * epsilon::<T>() * expected.abs(), "{found} for {expected:e}");
        }
    }
}

/// For A = [1 c; c d] and b = (f, 0), x is f·(1, −c/d) if c² is negligible beside d.
fn a_tiny_coupling_to_a_tiny_row_is_kept<T: Scalar>() {
    let cases: &[_] = match epsilon::<T>() < 1e-10 {
        true => &[(1e-200, 1e-300, 1e-110), (1e-305, 1e-300, 1.0), (1e-160, 1e-200, 1e-130)],
        false => &[(1e-32, 1e-36, 1e-7), (1e-32, 1e-36, 1e-12), (1e-22, 1e-16, 1.0)],
    };
    for &(c, d, f) in cases {
        let a = matrix::<T>(2, &[(0, 0, 1.0), (1, 0, c), (1, 1, d)]);
        assert_solves(&a, &[f, 0.0], &[f, -c / d * f]);
    }
}

fn a_tiny_load_on_a_part_of_its_own_is_kept<T: Scalar>() {
    let pair = |at| [(at, at, 4.0), (at + 1, at, 2.0), (at + 1, at + 1, 5.0)];
    let (a, least) = (matrix::<T>(4, &[pair(0), pair(2)].concat()), least_normal::<T>());
    for (large, small) in [(1.0, least.sqrt() / 1e3), (1.0, least / 64.0), (1e-3 / least, least)] {
        let b = [6.0 * large, 7.0 * large, 6.0 * small, 7.0 * small];
        assert_solves(&a, &b, &[large, large, small, small]);
    }
}

/// A load with zeros is scaled up for the sweeps, which must not make a large solution overflow.
fn a_point_load_may_have_any_response<T: Scalar>() {
    let large = 1e-2 / least_normal::<T>();
    let a = matrix::<T>(2, &[(0, 0, 4.0), (1, 0, 2.0), (1, 1, 5.0)]);
    assert_solves(&a, &[16.0 * large, 0.0], &[5.0 * large, -2.0 * large]);
    let (a, mut x) = (matrix::<T>(2, &[(0, 0, 1.0 / large), (1, 1, 1.0)]), [T::ONE, T::ZERO]);
    Cholesky::new(&a).unwrap().solve_in_place(&mut x).unwrap();
    assert!((widen(x[0]).re / large - 1.0).abs() < 16.0 * epsilon::<T>() && x[1] == T::ZERO);
}

/// In a saddle point matrix, a row without a diagonal entry takes its scale from its other entries.
fn a_tiny_constraint_is_kept<T: Scalar>() {
    let tiny = least_normal::<T>().sqrt() / 1e3;
    let a = matrix::<T>(3, &[(0, 0, 1e-8), (1, 1, 1e-8), (2, 0, tiny * 1e-1)]);
    let factor = Ldlt::builder().factor(&analyze(&a, Ordering::Natural, 1), &a).unwrap();
    let l = factor.l().unwrap();
    assert!(l.triplets().any(|(i, j, x)| i > j && (widen(x).re / (1e7 * tiny) - 1.0).abs() < 1e-5));
}

/// A penalty makes the entries in its column of L tiny, but they still couple the rows.
fn a_heavy_update_keeps_the_entries_of_its_column<T: Scalar>() {
    let (heavy, coupling) = (0.01 / least_normal::<T>().sqrt(), 1e-4);
    let a = matrix::<T>(2, &[(0, 0, 1.0), (1, 0, coupling), (1, 1, 1.0)]);
    let mut factor = analyze(&a, Ordering::Natural, 1).factor(&a).unwrap();
    factor
        .update(&SparseMatrix::from_triplets(2, 1, [(0, 0, T::from_f64(heavy))]).unwrap())
        .unwrap();
    let entry = factor.l().unwrap().get(1, 0).map_or(0.0, |entry| widen(entry).re);
    assert!((entry * heavy / coupling - 1.0).abs() < 16.0 * epsilon::<T>());
}

fn fill_that_decays_ends_before_any_product_is_subnormal<T: Scalar>() {
    // Each step along the grid costs about a thirtieth of the exponent's range.
    let (shift, root) = (least_normal::<T>().powf(-1.0 / 30.0), least_normal::<T>().sqrt());
    let a = generate::poisson2d::<T>(70).unwrap().shifted(T::Real::nearest(shift)).unwrap();
    let is_tiny = |x: &T| *x != T::ZERO && widen(*x).norm() < root;
    let b = DenseMatrix::from_fn(a.rows(), 2, |row, _| T::from_f64(f64::from(row == 9))).unwrap();
    let mut expected = None;
    for threads in [1, 3] {
        let analysis = analyze(&a, Ordering::Amd, threads);
        let mut factor = analysis.factor(&a).unwrap();
        let l = factor.l().unwrap();
        assert!((l.stored() as u64) < analysis.nnz_l() && !l.values().iter().any(is_tiny));
        assert!(l.values().iter().any(|x| widen(*x).norm() < 10.0 * shift * root));
        assert!(*expected.get_or_insert(bits(l.values())) == bits(l.values()));
        Stability::new(&a, &[]).assert_stable(&factor.solve(&b).unwrap(), &b, "a point load");

        let inverse = factor.selected_inverse().unwrap();
        assert!(!l.triplets().any(|(i, j, _)| inverse.get(i, j).as_ref().is_some_and(is_tiny)));
        let w = SparseMatrix::from_triplets(a.rows(), 1, [(0, 0, T::ONE)]).unwrap();
        factor.update(&w).unwrap();
        assert!(!factor.l().unwrap().values().iter().any(is_tiny));
    }
}

for_three_scalars!(
    a_tiny_coupling_to_a_tiny_row_is_kept,
    a_tiny_load_on_a_part_of_its_own_is_kept,
    a_point_load_may_have_any_response,
    a_tiny_constraint_is_kept,
    a_heavy_update_keeps_the_entries_of_its_column,
    fill_that_decays_ends_before_any_product_is_subnormal,
);
