//! Refactoring only what depends on some columns.

use super::{
    BLOCK, BLOCKS, arrow, assert_factors, random_problems, small_matrices, snapshot, springs,
    updated,
};
use crate::problems::{analyze, for_every_scalar};
use crate::public::{Source, source_tests};
use cholla::generate::{poisson2d, poisson3d};
use cholla::{Cholesky, Error, Ordering, Scalar, SparseMatrix};
use fastrand::Rng;

for_every_scalar!(has_the_bits_of_a_whole_refactorization);

/// Scales some rows and their columns, which keeps the matrix definite, and returns them.
fn scale_rows<T: Scalar>(rng: &mut Rng, a: &mut SparseMatrix<T>, count: usize) -> Vec<usize> {
    let rows: Vec<usize> = (0..count).map(|_| rng.usize(..a.rows())).collect();
    let scale = |row| T::from_f64(if rows.contains(&row) { 1.3 } else { 1.0 });
    let scaled: Vec<T> = a.triplets().map(|(i, j, value)| value * scale(i) * scale(j)).collect();
    a.values_mut().copy_from_slice(&scaled);
    rows
}

#[track_caller]
fn assert_is_fresh<T: Scalar>(factor: &Cholesky<T>, a: &SparseMatrix<T>) {
    let fresh = factor.analysis().factor(a).unwrap();
    assert!(
        snapshot(factor) == snapshot(&fresh),
        "the bits are not those of a whole factorization"
    );
    let [found, expected] = [factor, &fresh].map(|factor| factor.weakest_pivot().unwrap().ratio());
    assert!(
        (found / expected - 1.0).abs() < crate::oracle::tolerance::<T>(100),
        "{found}, not {expected}"
    );
}

/// Some changes in turn, one of them after an update. Returns the most columns that any took.
fn change_in_rounds<T: Scalar>(
    rng: &mut Rng,
    a: &mut SparseMatrix<T>,
    factor: &mut Cholesky<T>,
) -> usize {
    let mut most = 0;
    for count in [1, 3, 0, 1] {
        if count == 0 {
            let w = springs(rng, a, 2);
            factor.update(&w).unwrap();
            *a = updated(a, &w);
        }
        let rows = scale_rows(rng, a, count);
        most = most.max(factor.refactor_columns(a, &rows).unwrap().columns());
        assert_is_fresh(factor, a);
    }
    most
}

fn has_the_bits_of_a_whole_refactorization<T: Scalar>() {
    for (mut rng, mut a, mut factor) in random_problems::<T>() {
        change_in_rounds(&mut rng, &mut a, &mut factor);
        assert_factors(&factor, &a, "the refactored columns");
    }
}

source_tests!(generated, collection: [small_matrices_agree_with_the_dense_factor]);

fn small_matrices_agree_with_the_dense_factor(source: Source) {
    for (name, mut a) in small_matrices(source) {
        let mut factor = Cholesky::new(&a).unwrap();
        change_in_rounds(&mut Rng::with_seed(2), &mut a, &mut factor);
        assert_factors(&factor, &a, name);
    }
}

#[test]
fn many_tasks_have_the_same_bits_on_any_threads() {
    for a in [poisson3d::<f64>(16).unwrap(), poisson2d(100).unwrap()] {
        let runs = [1, 2, 8].map(|threads| {
            let (analysis, mut a) = (analyze(&a, Ordering::NestedDissection, threads), a.clone());
            assert!(analysis.plan_summary().unwrap().tasks() > 10);
            let mut factor = analysis.factor(&a).unwrap();
            let columns = change_in_rounds(&mut Rng::with_seed(3), &mut a, &mut factor);
            assert!(columns < a.rows() / 3, "{columns} of {} columns", a.rows());
            snapshot(&factor)
        });
        assert!(runs[0] == runs[1] && runs[0] == runs[2]);
    }
}

#[test]
fn only_ancestors_are_touched() {
    let (a, mut factor) = arrow();
    let mut columns = |changed: &[usize]| factor.refactor_columns(&a, changed).unwrap().columns();
    assert_eq!(columns(&[]), 0);
    assert_eq!(columns(&[BLOCK + 5, BLOCK + 7, BLOCK + 5]), 2 * BLOCK);
    assert_eq!(columns(&[4 * BLOCK, 0]), 3 * BLOCK);
    // A row of the border has entries in every block.
    assert_eq!(columns(&[BLOCKS * BLOCK]), a.rows());

    factor.update(&super::vector(a.rows(), &[(0, 1.0)])).unwrap();
    assert_eq!(factor.refactor_columns(&a, &[BLOCK]).unwrap().columns(), 3 * BLOCK);
    assert_eq!(factor.refactor_columns(&a, &[BLOCK]).unwrap().columns(), 2 * BLOCK);
    let whole = factor.refactor_columns(&a, &[BLOCKS * BLOCK]).unwrap().flops();
    assert!((whole / factor.analysis().flops() - 1.0).abs() < 0.05, "{whole}");
}

#[test]
fn a_change_that_is_not_listed_is_found() {
    let (mut a, mut factor) = arrow();
    for (round, position) in [0, a.stored() / 2, a.stored() - 1, 1].into_iter().enumerate() {
        if round == 3 {
            factor.refactor(&a).unwrap();
        }
        a.values_mut()[position] = a.values()[position].next_up();
        assert!((1..=2 * BLOCK).contains(&factor.refactor_columns(&a, &[]).unwrap().columns()));
        assert_is_fresh(&factor, &a);
    }
    // A whole refactorization before any partial one keeps no hashes.
    let (original, mut factor) = arrow();
    factor.refactor(&a).unwrap();
    assert_eq!(factor.refactor_columns(&original, &[]).unwrap().columns(), a.rows());
    assert_is_fresh(&factor, &original);
}

#[test]
fn a_change_is_found_in_panels_that_are_cut_into_blocks() {
    let mut a = poisson3d::<f64>(16).unwrap();
    let analysis = analyze(&a, Ordering::NestedDissection, 4);
    let last = *analysis.permutation().unwrap().last().unwrap();
    let mut factor = analysis.factor(&a).unwrap();
    assert_eq!(factor.refactor_columns(&a, &[]).unwrap().columns(), 0);
    let entry = a.position(last, last).unwrap();
    a.values_mut()[entry] += 1.0;
    assert!((1..=256).contains(&factor.refactor_columns(&a, &[]).unwrap().columns()));
    assert_is_fresh(&factor, &a);
}

#[test]
fn a_tiny_matrix_is_not_taken_for_its_scaled_copy() {
    let a = poisson2d::<f64>(8).unwrap();
    let times = |scale: f64| {
        let mut scaled = a.clone();
        scaled.values_mut().iter_mut().for_each(|value| *value *= scale);
        scaled
    };
    // Scaled to a diagonal of ones, the first matrix is the second.
    let (tiny, unit) = (times(0.5f64.powi(1000)), times(0.25));
    let mut factor = Cholesky::new(&tiny).unwrap();
    factor.refactor_columns(&unit, &[]).unwrap();
    assert_is_fresh(&factor, &unit);
}

#[test]
fn a_matrix_that_is_refused_leaves_the_factor_as_it_was() {
    let a = poisson2d::<f64>(6).unwrap();
    let outside = SparseMatrix::from_triplets(36, 36, a.triplets().chain([(35, 0, 0.1)])).unwrap();
    let mut factor = Cholesky::new(&a).unwrap();
    for wrong in [outside, poisson2d(5).unwrap()] {
        factor.refactor(&wrong).unwrap_err();
        factor.refactor_values(wrong.values()).unwrap_err();
        factor.refactor_columns(&wrong, &[0]).unwrap_err();
        assert_is_fresh(&factor, &a);
    }
}

#[test]
fn a_failure_is_that_of_a_whole_refactorization() {
    let a = poisson2d::<f64>(20).unwrap();
    let mut factor = Cholesky::new(&a).unwrap();
    let error = factor.refactor_columns(&a, &[400]).unwrap_err();
    assert!(error.to_string().contains("names number 400, counted from 0, of 400"), "{error}");
    assert_is_fresh(&factor, &a);

    for value in [-1.0, f64::NAN] {
        let mut spoiled = a.clone();
        spoiled.values_mut()[a.position(77, 77).unwrap()] = value;
        let error = factor.refactor_columns(&spoiled, &[77]).unwrap_err();
        assert_eq!(error.to_string(), factor.analysis().factor(&spoiled).unwrap_err().to_string());
        assert!(matches!(factor.log_det(), Err(Error::InvalidFactor)));
        assert_eq!(factor.refactor_columns(&a, &[]).unwrap().columns(), 400);
        assert_is_fresh(&factor, &a);
    }
}

#[test]
fn a_nearly_subnormal_matrix_is_refactored_like_any_other() {
    let mut a = poisson2d::<f64>(8).unwrap();
    a.values_mut().iter_mut().for_each(|value| *value *= 1e-308);
    let mut factor = Cholesky::new(&a).unwrap();
    let rows = scale_rows(&mut Rng::with_seed(4), &mut a, 1);
    factor.refactor_columns(&a, &rows).unwrap();
    assert_is_fresh(&factor, &a);
}
