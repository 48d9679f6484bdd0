//! `solve_within`, against residuals that are computed here.

use crate::oracle::widen;
use crate::problems::{analyze, for_every_scalar, random_dense, random_graph, random_values};
use cholla::{DenseMatrix, Error, Ldlt, Ordering, Real, Scalar, Sign, SparseMatrix};
use fastrand::Rng;

/// The backward error of Oettli and Prager.
fn componentwise<T: Scalar>(a: &SparseMatrix<T>, x: &DenseMatrix<T>, b: &DenseMatrix<T>) -> f64 {
    let (whole, mut worst) = (a.mirrored().unwrap(), 0.0);
    for column in 0..b.columns() {
        let mut r: Vec<_> = b.column(column).iter().map(|&b| widen(b)).collect();
        let mut sizes: Vec<f64> = r.iter().map(|b| b.norm()).collect();
        for (i, j, value) in whole.triplets() {
            let term = widen(value) * widen(x.column(column)[j]);
            (r[i], sizes[i]) = (r[i] - term, sizes[i] + term.norm());
        }
        worst = r.iter().zip(sizes).map(|(r, size)| r.norm() / size).fold(worst, f64::max);
    }
    worst
}

fn refinement_stops_at_the_tolerance_or_at_the_last_step<T: Scalar>() {
    let (rng, n, epsilon) = (&mut Rng::with_seed(3), 60, T::Real::EPSILON.to_f64());
    let edges = random_graph(rng, 0, n);
    let (a, b) = (random_values::<T>(rng, n, &edges), random_dense::<T>(rng, n, 18));
    let shifts: Vec<_> =
        (0..n).map(|i| a.get(i, i).unwrap().re() * T::Real::nearest(0.1)).collect();
    let options = Ldlt::builder().signs(vec![Sign::Positive; n]);
    let factor = options.factor_shifted(&analyze(&a, Ordering::Amd, 1), &a, &shifts).unwrap();
    let within = |tolerance, steps| {
        let found = factor.solve_within(&a, &b, tolerance, steps).unwrap();
        let error = componentwise(&a, found.solution(), &b);
        assert!(
            (found.componentwise_backward_error() - error).abs() <= 0.1 * error + 8.0 * epsilon
        );
        (found.steps(), error)
    };
    let plain = componentwise(&a, &factor.solve(&b).unwrap(), &b);
    assert!(within(0.0, 0) == (0, plain) && within(f64::INFINITY, 9) == (0, plain));
    let (short, loose, full) = (within(0.0, 1), within(1e-3, 100), within(0.0, 100));
    assert!(short.0 == 1 && short.1 < plain && short.1 > 1e-4, "{short:?}");
    assert!(loose.1 <= 1.1e-3 && loose.0 < full.0, "{loose:?}");
    assert!(full.1 <= 100.0 * epsilon && full.0 < 100, "{full:?}");
}

for_every_scalar!(refinement_stops_at_the_tolerance_or_at_the_last_step);

fn diagonal(entries: [f64; 2], shifts: [f64; 2]) -> (SparseMatrix<f64>, Ldlt<f64>) {
    let a = SparseMatrix::from_triplets(2, 2, [(0, 0, entries[0]), (1, 1, entries[1])]).unwrap();
    let options = Ldlt::builder().signs(vec![Sign::Positive; 2]);
    let factor = options.factor_shifted(&analyze(&a, Ordering::Natural, 1), &a, &shifts).unwrap();
    (a, factor)
}

#[test]
fn a_system_without_a_solution_gives_the_best_iterate_and_its_error() {
    let (a, factor) = diagonal([2.0, 0.0], [1e-8; 2]);
    assert!(matches!(factor.solve_refined(&a, &[2.0, 1e-9]), Err(Error::NotConverged(_))));
    let found = factor.solve_within(&a, &[2.0, 1e-9], 1e-10, 10).unwrap();
    assert!((found.solution()[0] - 1.0).abs() < 1e-8 && found.steps() <= 10);
    assert!(found.componentwise_backward_error() > 0.01);
}

#[test]
fn dependent_constraints_that_disagree_do_not_make_the_multipliers_huge() {
    let entries = [(0, 0, 2.0), (1, 0, 1.0), (2, 0, 1.0)];
    let a = SparseMatrix::<f64>::from_triplets(3, 3, entries).unwrap();
    let options = Ldlt::builder().signs(vec![Sign::Positive, Sign::Negative, Sign::Negative]);
    let analysis = analyze(&a, Ordering::Natural, 1);
    let factor = options.factor_shifted(&analysis, &a, &[1e-8, -1e-8, -1e-8]).unwrap();
    for gap in (2..14).map(|digits| 0.1f64.powi(digits)) {
        let x = factor.solve_within(&a, &[0.0, 1.0, 1.0 + gap], 0.0, 10).unwrap().into_solution();
        // With the shifts, the multipliers are −1 ± gap/2e-8.
        assert!((x[0] - 1.0).abs() <= gap + 1e-7 && x[1].abs() <= 1e3 + 1e9 * gap, "{gap}: {x:?}");
    }
}

#[test]
fn a_correction_that_overflows_leaves_the_first_solution() {
    let (_, factor) = diagonal([1e-200, 1.0], [0.0; 2]);
    let (a, _) = diagonal([1.0, 1.0], [0.0; 2]);
    let found = factor.solve_within(&a, &[1.0, 1.0], 1e-10, 1).unwrap();
    assert_eq!(found.solution(), &factor.solve(&[1.0, 1.0]).unwrap());
    assert!(factor.solve_within(&a, &[1.0, 1.0], 1e-10, 10).unwrap().solution()[0].is_finite());
}

#[test]
fn bad_input_is_still_refused() {
    let (a, factor) = diagonal([1e-10, 1.0], [0.0; 2]);
    let refusal = |b: &[f64], tolerance| factor.solve_within(&a, b, tolerance, 10).unwrap_err();
    assert!(matches!(refusal(&[1.0; 2], -1.0), Error::InvalidOption { .. }));
    assert!(matches!(refusal(&[1.0; 2], f64::NAN), Error::InvalidOption { .. }));
    assert!(matches!(refusal(&[1.0], 1e-10), Error::SizeMismatch { .. }));
    assert!(matches!(refusal(&[1.0, f64::NAN], 1e-10), Error::NotFinite { row: 1, .. }));
    assert!(matches!(refusal(&[1e308; 2], 1e-10), Error::Overflow));
}
