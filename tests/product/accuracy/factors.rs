//! Every factor solves, refines, estimates its condition number and preconditions.

use super::{dense_solve, matrix, relative_error};
use crate::oracle::{Dense, widen, widened};
use crate::problems::{random_dense, random_graph, random_scalar, random_values};
use cholla::iterative::{ConjugateGradients, HermitianOperator, Preconditioner};
use cholla::{
    Cholesky, Complex64, DenseMatrix, DoubleScalar, Error, IncompleteCholesky, Kronecker, Ldlt,
    LeastSquares, MixedCholesky, NormalEquations, Scalar, ScaledRightHandSides, Schur,
    SemidefiniteCholesky, SparseMatrix, check_underflow, checked_backward_error, generate,
};
use fastrand::Rng;

fn definite<T: Scalar>(rng: &mut Rng, n: usize) -> SparseMatrix<T> {
    let edges = random_graph(rng, 2, n);
    random_values(rng, n, &edges)
}

fn whole<T: Scalar>(lower: &SparseMatrix<T>) -> Dense {
    widened(&lower.mirrored().unwrap().to_dense().unwrap())
}

fn lower<T: Scalar>(n: usize, entry: &dyn Fn(usize, usize) -> Complex64) -> SparseMatrix<T> {
    let pairs = (0..n).flat_map(|j| (j..n).map(move |i| (i, j)));
    let round =
        |z: Complex64| T::from_parts(cholla::Real::nearest(z.re), cholla::Real::nearest(z.im));
    matrix(n, n, pairs.map(|(i, j)| (i, j, round(entry(i, j)))).collect())
}

/// Compares an estimate with the condition number of A without some rows and columns.
#[track_caller]
fn assert_condition<T: Scalar>(estimate: f64, a: &SparseMatrix<T>, without: &[usize]) {
    let rows: Vec<usize> = (0..a.rows()).filter(|row| !without.contains(row)).collect();
    let (n, a) = (rows.len(), whole(a));
    let part = lower::<Complex64>(n, &|i, j| a[(rows[i], rows[j])]);
    let identity = Dense::from_fn(n, n, |i, j| f64::from(u8::from(i == j)).into()).unwrap();
    let norm = |a: Dense| {
        a.values().chunks(n).map(|c| c.iter().map(|z| z.norm()).sum()).fold(0.0, f64::max)
    };
    let exact = norm(whole(&part)) * norm(dense_solve(&part, &identity));
    assert!(estimate <= 1.001 * exact && estimate >= exact / 3.0, "{estimate} for {exact}");
}

/// Conjugate gradients on A give the dense solution in at most so many iterations.
#[track_caller]
fn assert_preconditions<T: Scalar>(m: &dyn Preconditioner<T>, a: &SparseMatrix<T>, most: usize) {
    let b = random_dense::<T>(&mut Rng::with_seed(2), a.rows(), 1);
    let (x, end) =
        ConjugateGradients::new().solve(&HermitianOperator::new(a).unwrap(), m, &b).unwrap();
    assert!(end.iterations() <= most && relative_error(&x, &dense_solve(a, &b)) < 1e-7, "{end:?}");
}

fn definite_factors<T: DoubleScalar>() {
    let rng = &mut Rng::with_seed(1);
    let (a, b) = (definite::<T>(rng, 36), random_dense::<T>(rng, 36, 3));
    macro_rules! assert_alike {
        ($factor:ident, $a:ident, $($given:ident)?) => {
            let (expected, mut in_place) = (dense_solve(&$a, &b), b.clone());
            $factor.solve_in_place(&mut in_place).unwrap();
            let refined = $factor.solve_refined($(&$given,)? &b).unwrap().into_solution();
            for x in [$factor.solve(&b).unwrap(), in_place, refined] {
                assert!(relative_error(&x, &expected) < 1e-12, stringify!($factor));
            }
            assert!(matches!($factor.solve(&[T::ONE]), Err(Error::SizeMismatch { .. })));
            assert_condition($factor.condition($(&$given)?).unwrap(), &$a, &[]);
            assert_preconditions(&$factor, &$a, 3);
        };
    }
    let (cholesky, ldlt) = (Cholesky::new(&a).unwrap(), Ldlt::new(&a).unwrap());
    let (semidefinite, mut mixed) =
        (SemidefiniteCholesky::new(&a).unwrap(), MixedCholesky::new(&a).unwrap());
    let complete = IncompleteCholesky::builder().fill_level(36).factor(&a).unwrap();
    assert_alike!(cholesky, a, a);
    assert_alike!(ldlt, a, a);
    assert_alike!(semidefinite, a, a);
    assert_alike!(complete, a, a);
    assert_alike!(mixed, a,);
    assert!(mixed.fallback().is_none());

    let incomplete = IncompleteCholesky::builder().fill_level(0).factor(&a).unwrap();
    let refined = incomplete.solve_refined(&a, &b).unwrap();
    assert!(
        refined.steps() > 2 && relative_error(refined.solution(), &dense_solve(&a, &b)) < 1e-12
    );
    assert_condition(incomplete.condition(&a).unwrap(), &a, &[]);
    assert_condition(Schur::new(&a, &[7, 0, 20]).unwrap().condition(&a).unwrap(), &a, &[7, 0, 20]);

    // The entries of C are positive, so nothing cancels in C·Cᴴ and its norm is that of |C|·|Cᴴ|.
    let entries = (0..36).flat_map(|i| [(i, i), ((i + 1) % 36, i), (i, 36)]);
    let c = matrix(36, 37, entries.map(|(i, j)| (i, j, T::from_f64(0.1 + rng.f64()))).collect());
    let dense = widened(&c.to_dense().unwrap());
    let shift = |i, j| if i == j { 0.5 } else { 0.0 };
    let product =
        |i, j| (0..37).map(|k| 2.0 * dense[(i, k)] * dense[(j, k)].conj()).sum::<Complex64>();
    let product = lower::<T>(36, &|i, j| product(i, j) + shift(i, j));
    for columns in [vec![], vec![36]] {
        let normal =
            NormalEquations::builder().dense_columns(columns).factor(&c, &[2.0; 37], 0.5).unwrap();
        assert_alike!(normal, product,);
    }

    let (p, q) = (definite::<T>(rng, 4), definite::<T>(rng, 9));
    let (dense_p, dense_q, one) = (whole(&p), whole(&q), |i, j| f64::from(u8::from(i == j)));
    let formed = lower::<T>(36, &|i, j| dense_p[(i / 9, j / 9)] * dense_q[(i % 9, j % 9)]);
    let kronecker = Kronecker::product(&[&p, &q]).unwrap();
    assert_alike!(kronecker, formed,);
    let formed = lower::<T>(36, &|i, j| {
        dense_p[(i / 9, j / 9)] * one(i % 9, j % 9) + one(i / 9, j / 9) * dense_q[(i % 9, j % 9)]
    });
    let kronecker_sum = Kronecker::sum(&[&p, &q]).unwrap();
    assert_alike!(kronecker_sum, formed,);
}

#[test]
fn every_factor_agrees_with_the_dense_answers() {
    definite_factors::<f64>();
    definite_factors::<Complex64>();
}

#[test]
fn an_indefinite_factor_preconditions_with_the_moduli_of_its_pivots() {
    let rng = &mut Rng::with_seed(1);
    let (_, factor) = crate::saving::indefinite::problem(definite::<Complex64>(rng, 30));
    let (l, d) = (widened(&factor.l().unwrap().to_dense().unwrap()), factor.d().unwrap());
    assert!(d.iter().any(|&pivot| pivot < 0.0));
    let mut position = [0; 30];
    factor.permutation().unwrap().into_iter().enumerate().for_each(|(k, row)| position[row] = k);
    let entry = |i: usize, j: usize| {
        (0..30).map(|k| l[(position[i], k)] * d[k].abs() * l[(position[j], k)].conj()).sum()
    };
    assert_preconditions(&factor, &lower::<Complex64>(30, &entry), 1);
}

#[test]
fn a_semidefinite_factor_leaves_its_fixed_unknowns_out_of_the_condition_number() {
    // Two paths, with stiff edges at their ends, and a lone vertex.
    let edges = (1..24).filter(|&i| i != 12).map(|i| (i, if i % 12 == 11 { 30.0 } else { 1.0 }));
    let entries = edges.flat_map(|(i, w)| [(i, i, w), (i - 1, i - 1, w), (i, i - 1, -w)]);
    let a = matrix::<f64>(25, 25, entries.collect());
    let factor = SemidefiniteCholesky::new(&a).unwrap();
    assert_eq!(factor.rank().unwrap(), 22);
    assert_condition(factor.condition(&a).unwrap(), &a, &factor.pinned_rows().unwrap());
    // The generalized inverse alone would leave the fixed unknowns at zero.
    assert_preconditions(&factor, &a.shifted(1e-3).unwrap(), 15);

    let mut b = [0.0; 25];
    (b[0], b[11]) = (1.0, -1.0);
    let (x, end) =
        ConjugateGradients::new().solve(&HermitianOperator::new(&a).unwrap(), &factor, &b).unwrap();
    assert!(end.iterations() <= 4 && (x[0] - x[11] - 10.0 - 1.0 / 30.0).abs() < 1e-8);
}

#[test]
fn a_mixed_factor_that_cannot_be_replaced_says_that_refinement_stalled() {
    let a = generate::poisson2d::<f64>(4).unwrap();
    let mut b = [f64::NAN; 16];
    assert!(matches!(
        MixedCholesky::new(&a).unwrap().solve_in_place(&mut b),
        Err(Error::NotFinite { .. })
    ));
    let tiny = MixedCholesky::new(&matrix::<f64>(1, 1, vec![(0, 0, 1e300)])).unwrap();
    assert!(matches!(tiny.solve(&[1e-300]), Err(Error::NotConverged(_))));
}

#[test]
fn underflow_is_found_in_its_column() {
    let a = matrix::<f64>(2, 2, vec![(0, 0, 1e200), (1, 1, 1e200)]);
    let b = DenseMatrix::from_vec(vec![0.0, 0.0, 1.0, 1e-200, 1e-200, 0.0], 2, 3).unwrap();
    let x = Cholesky::new(&a).unwrap().solve(&b).unwrap();
    let fit = LeastSquares::new(&a).unwrap().solve(&b).unwrap();
    for result in [
        check_underflow(&x, &b),
        checked_backward_error(&a, &x, &b).map(drop),
        fit.check_underflow(),
    ] {
        assert!(matches!(result, Err(Error::SolutionUnderflow { column: 2, .. })), "{result:?}");
    }
    // This right-hand side is orthogonal to the column, so zero is the true solution.
    let column = matrix::<f64>(2, 1, vec![(0, 0, 1.0), (1, 0, 1.0)]);
    LeastSquares::new(&column).unwrap().solve(&[1.0, -1.0]).unwrap().check_underflow().unwrap();
}

#[test]
fn scaled_right_hand_sides_keep_every_entry() {
    let rng = &mut Rng::with_seed(1);
    let b = Dense::from_fn(40, 2, |row, column| {
        random_scalar::<Complex64>(rng)
            * 10f64.powi((column * row) as i32 * 15 - 300 * column as i32)
    })
    .unwrap();
    let scaled = ScaledRightHandSides::<cholla::Complex32>::new(&b, |_| 1.0).unwrap();
    let again = scaled.unscale::<Complex64>(scaled.columns()).unwrap();
    assert!(
        again
            .values()
            .iter()
            .zip(b.values())
            .all(|(&x, b)| (widen(x) - b).l1_norm() < 2e-7 * b.l1_norm())
    );
    assert!(matches!(ScaledRightHandSides::<f32>::new(&b, |_| 1.0), Err(Error::NotReal)));
    assert!(matches!(
        scaled.unscale::<Complex64>(&[cholla::Complex32::ONE]),
        Err(Error::SizeMismatch { .. })
    ));
}
