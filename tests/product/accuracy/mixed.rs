//! A factor in single precision: its accuracy, and each cause of a fallback.

use super::{assert_same_on_any_threads, dense_solve, matrix, relative_error, scaled};
use crate::problems::{analyze, bits, random_dense, random_graph, random_values};
use crate::program::assert_close;
use cholla::iterative::Modes;
use cholla::{
    Analysis, Cholesky, Complex64, DoubleScalar, Error, Fallback, Ldlt, MixedCholesky, Ordering,
    SemidefiniteCholesky, SparseMatrix, backward_error, generate,
};
use fastrand::Rng;

fn agrees_with_a_dense_solve<T: DoubleScalar>() {
    for seed in 0..24 {
        println!("seed {seed}");
        let (rng, n) = (&mut Rng::with_seed(seed as u64), 3 * seed);
        let edges = random_graph(rng, seed, n);
        // Most of these matrices are outside the range of single precision.
        let size = [1.0, 1e200, 1e-200][seed % 3];
        let a = scaled(&random_values::<T>(rng, n, &edges), &|_, _| size);
        let a = if seed % 2 == 0 { a } else { a.mirrored().unwrap() };
        let b = random_dense::<T>(rng, n, if seed < 6 { 18 } else { 1 });
        let mut factor = MixedCholesky::new(&a).unwrap();
        let x = factor.solve_refined(&b).unwrap();
        assert!(relative_error(x.solution(), &dense_solve(&a, &b)) < 1e-14);
        assert!(factor.fallback().is_none() && x.steps() <= 2);

        let double = Cholesky::new(&a).unwrap();
        assert_close(factor.log_det().unwrap(), double.log_det().unwrap(), 1e-6, "log det");
        assert_close(factor.condition().unwrap(), double.condition(&a).unwrap(), 1e-9, "condition");
    }
}

#[test]
fn real_and_complex_solutions_have_double_precision() {
    agrees_with_a_dense_solve::<f64>();
    agrees_with_a_dense_solve::<Complex64>();
}

#[test]
fn a_cube_takes_two_steps_and_has_the_same_bits_on_any_number_of_threads() {
    let (a, b) = (generate::poisson3d::<f64>(18).unwrap(), vec![1.0; 18 * 18 * 18]);
    assert_same_on_any_threads(&|threads| {
        let mut factor = analyze(&a, Ordering::NestedDissection, threads).factor_mixed(&a).unwrap();
        let x = factor.solve_refined(&b).unwrap();
        assert!(x.steps() == 2 && backward_error(&a, x.solution(), &b).unwrap() < 1e-15);
        bits(x.solution())
    });
}

/// Blocks [1 c; c c² + p], each with one of these pivots p.
fn blocks(c: f64, pivots: &[f64]) -> SparseMatrix<f64> {
    let block = |(k, p): (usize, &f64)| {
        [(2 * k, 2 * k, 1.0), (2 * k + 1, 2 * k, c), (2 * k + 1, 2 * k + 1, c * c + p)]
    };
    matrix(2 * pivots.len(), 2 * pivots.len(), pivots.iter().enumerate().flat_map(block).collect())
}

#[test]
fn a_compressed_factor_tries_its_tolerances_if_a_stall_leaves_no_room_for_double() {
    let pivots: Vec<f64> = (0..200).map(|k| 1e-8 * 0.95f64.powi(k)).collect();
    let (a, b) = (blocks(1.0 + 0.45 * f64::from(f32::EPSILON), &pivots), vec![1.0; 400]);
    let limit = Analysis::new(&a).unwrap().factor_bytes::<f64>() - 1;
    let analysis =
        Analysis::builder().allow_singular(true).memory_limit(limit).analyze(&a).unwrap();
    let mut factor = analysis.factor_compressed(&a).unwrap();
    assert!(factor.summary().is_none() && factor.fallback().is_none());
    assert!(matches!(
        factor.solve_refined(&b),
        Err(Error::FactorTooLarge { follows_failure: true, .. })
    ));
    assert!(matches!(factor.solve(&b), Err(Error::InvalidFactor)));
    factor.refactor(&a.shifted(1.0).unwrap()).unwrap();
    assert!(factor.solve_refined(&b).unwrap().backward_error() < 1e-15);
}

#[test]
fn it_falls_back_to_double_for_each_cause_and_then_tries_single_again() {
    // Single precision rounds c down and c² up, and so sees 2⁻²³ in place of each pivot.
    let pivots: Vec<f64> = (0..200).map(|k| 1e-8 * 0.95f64.powi(k)).collect();
    let stalling = blocks(1.0 + 0.45 * f64::from(f32::EPSILON), &pivots);
    // L is exact, with −2 under its unit diagonal, so the inverse has entries of 4ⁿ.
    let links = (1..80).flat_map(|row| [(row, row, 5.0), (row, row - 1, -2.0)]);
    let growing = matrix(80, 80, links.chain([(0, 0, 1.0)]).collect());
    let cases = [
        (blocks(1.0, &[1e-10]), Fallback::Breakdown),
        (stalling, Fallback::Stall),
        (growing, Fallback::Overflow),
    ];
    for (a, cause) in cases {
        let b = random_dense::<f64>(&mut Rng::with_seed(1), a.rows(), 1);
        // By default the test for a singular matrix finds each of these before any solve.
        let by_default = analyze(&a, Ordering::Natural, 1).factor_mixed(&a);
        assert!(by_default.is_err() || by_default.unwrap().fallback() == Some(Fallback::Breakdown));
        let options = Analysis::builder().ordering(Ordering::Natural).allow_singular(true);
        let analysis = options.analyze(&a).unwrap();
        let mut factor = analysis.factor_mixed(&a).unwrap();
        let x = factor.solve_refined(&b).unwrap().into_solution();
        assert_eq!(factor.fallback(), Some(cause));
        assert!(backward_error(&a, &x, &b).unwrap() < 1e-15, "{cause:?}");
        assert_eq!(factor.log_det().unwrap(), analysis.factor(&a).unwrap().log_det().unwrap());

        let easy = a.shifted(1.0).unwrap();
        factor.refactor(&easy).unwrap();
        let x = factor.solve_refined(&b).unwrap().into_solution();
        assert!(factor.fallback().is_none() && backward_error(&easy, &x, &b).unwrap() < 1e-15);
    }
}

#[test]
fn every_kind_of_factor_takes_an_analysis_with_future_entries() {
    let (a, options) = (blocks(1.0, &[1.0, 4.0]), Analysis::builder().future_entries(vec![(3, 0)]));
    let (analysis, other) = (options.analyze(&a).unwrap(), blocks(1.0, &[3.0, 1e-10]));
    let mut mixed = analysis.factor_mixed(&a).unwrap();
    assert!(
        backward_error(&a, mixed.solve_refined(&[1.0; 4]).unwrap().solution(), &[1.0; 4]).unwrap()
            < 1e-15
    );
    mixed.refactor(&other).unwrap();
    let mut ldlt = Ldlt::builder().factor(&analysis, &a).unwrap();
    ldlt.refactor_values(other.values()).unwrap();
    let mut semidefinite = SemidefiniteCholesky::builder().factor(&analysis, &a).unwrap();
    semidefinite.refactor_values(other.values()).unwrap();
    for log_det in [mixed.log_det(), ldlt.log_det(), semidefinite.log_det()] {
        assert_close(log_det.unwrap(), 3e-10f64.ln(), 1e-6, "log det");
    }
    let modes = Modes::builder().analysis(options).near(&a, 0.0, 1).unwrap();
    assert_close(modes.eigenvalues()[0], 1.5 - 1.25f64.sqrt(), 1e-12, "λ");
}

#[test]
fn bad_input_is_refused_and_the_factor_recovers() {
    let (good, b) = (blocks(1.0, &[1.0]), [1.0, 1.0]);
    let mut factor = MixedCholesky::new(&good).unwrap();
    assert!(matches!(
        factor.solve_refined(&[1.0, f64::INFINITY]),
        Err(Error::NotFinite { row: 1, .. })
    ));
    assert!(matches!(factor.solve_refined(&[1.0]), Err(Error::SizeMismatch { .. })));
    assert_eq!(factor.fallback(), None);
    let mut refusal = |pivot| factor.refactor(&blocks(1.0, &[pivot])).unwrap_err();
    assert!(matches!(refusal(-0.5), Error::NotPositiveDefinite { .. }));
    assert!(matches!(refusal(f64::NAN), Error::NotFinite { row: 1, column: 1, .. }));
    assert!(matches!(factor.solve_refined(&b), Err(Error::InvalidFactor)));
    factor.refactor(&good).unwrap();
    assert_eq!(factor.solve_refined(&b).unwrap().into_solution(), [1.0, 0.0]);
}
