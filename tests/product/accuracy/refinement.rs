//! Refined solves and the condition estimate, against a dense factor.

use super::{assert_same_on_any_threads, dense_solve, epsilon, matrix, relative_error, scaled};
use crate::oracle::assert_agrees;
use crate::problems::{analyze, bits, for_every_scalar, random_dense, random_graph, random_values};
use crate::program::assert_close;
use crate::public::{Source, source_tests};
use cholla::{Cholesky, DenseMatrix, Error, Ldlt, Ordering, Scalar, SparseMatrix, generate};
use fastrand::Rng;

fn a_stale_factor_solves_the_new_matrix<T: Scalar>() {
    for seed in 0..16 {
        println!("seed {seed}");
        let (rng, n) = (&mut Rng::with_seed(seed as u64), 3 * seed);
        let edges = random_graph(rng, seed, n);
        let old = random_values::<T>(rng, n, &edges);
        // A near matrix takes plain steps. One with other numbers in other places takes GMRES.
        let edges = random_graph(rng, seed + 1, n);
        let far = random_values::<T>(rng, n, &edges).mirrored().unwrap();
        let a =
            if seed % 2 == 0 { scaled(&old, &|i, j| 1.0 + 0.01 * f64::from(i == j)) } else { far };
        let b = random_dense::<T>(rng, n, if seed < 6 { 18 } else { 1 });
        let x = Cholesky::new(&old).unwrap().solve_refined(&a, &b).unwrap();
        assert!(relative_error(x.solution(), &dense_solve(&a, &b)) < 1000.0 * epsilon::<T>());
        assert!(x.backward_error() < 64.0 * epsilon::<T>() && (x.steps() > 0 || n == 0));
    }
}

fn dense_condition<T: Scalar>(a: &SparseMatrix<T>) -> f64 {
    let n = a.rows();
    let norm = |dense: &crate::oracle::Dense| {
        (0..n).map(|j| dense.column(j).iter().map(|x| x.norm()).sum()).fold(0.0, f64::max)
    };
    let identity = DenseMatrix::from_fn(n, n, |i, j| T::from_f64(f64::from(i == j))).unwrap();
    norm(&crate::indefinite::whole(a)) * norm(&dense_solve(a, &identity))
}

fn the_condition_is_within_a_third_of_the_dense_one<T: Scalar>() {
    for seed in 0..24 {
        let (rng, n) = (&mut Rng::with_seed(seed as u64), 1 + 2 * seed);
        let edges = random_graph(rng, seed, n);
        let units: Vec<f64> = (0..n).map(|_| 10f64.powf(rng.f64() * (seed % 3) as f64)).collect();
        let a = scaled(&random_values::<T>(rng, n, &edges), &|i, j| 1e9 * units[i] * units[j]);
        let negated = scaled(&a, &|_, _| -1.0);
        let by_ldlt = Ldlt::new(&negated).unwrap().condition(&negated);
        for found in [Cholesky::new(&a).unwrap().condition(&a), by_ldlt] {
            let share = found.unwrap() / dense_condition(&a);
            assert!((0.33..1.0001).contains(&share), "seed {seed}: {share}");
        }
    }
}

for_every_scalar!(
    a_stale_factor_solves_the_new_matrix,
    the_condition_is_within_a_third_of_the_dense_one
);

source_tests!(generated, collection: [the_condition_is_the_dense_one]);

fn the_condition_is_the_dense_one(source: Source) {
    for (name, a) in source.small_matrices(&["bcsstk01", "bcsstk03", "nos4", "lund_b", "LFAT5"]) {
        let found = Cholesky::new(&a).unwrap().condition(&a).unwrap();
        assert!((0.5..1.0001).contains(&(found / dense_condition(&a))), "{name}: {found}");
    }
}

#[test]
fn the_condition_of_an_ldlt_is_that_of_the_matrix_and_not_of_its_factor() {
    let a = matrix(2, 2, vec![(0, 0, 1.0), (1, 1, -1e-9)]);
    let analysis = analyze(&a, Ordering::Natural, 1);
    let factor = Ldlt::builder().factor_shifted(&analysis, &a, &[0.0, -1e-6]).unwrap();
    assert_close(factor.condition(&a).unwrap(), 1e9, 1e-9, "the condition");
}

#[test]
fn small_rows_are_refined_as_well_as_large_ones() {
    let (rng, grid) = (&mut Rng::with_seed(1), generate::poisson2d::<f64>(6).unwrap());
    let units: Vec<f64> = (0..36).map(|_| 2f64.powi(rng.i32(-200..200))).collect();
    let in_units = |a: &SparseMatrix<f64>| scaled(a, &|i, j| units[i] * units[j]);
    let factor = Cholesky::new(&in_units(&grid.shifted(0.01).unwrap())).unwrap();
    let x = factor.solve_refined(&in_units(&grid), &units).unwrap().into_solution();
    let x = DenseMatrix::from_fn(36, 1, |row, _| x[row] * units[row]).unwrap();
    assert_agrees(
        &x,
        &dense_solve(&grid, &DenseMatrix::from_vec(vec![1.0; 36], 36, 1).unwrap()),
        "x",
    );
}

#[test]
fn refinement_has_the_same_bits_on_any_number_of_threads() {
    let rng = &mut Rng::with_seed(2);
    let n = 24_000;
    let edges: Vec<_> = (2..n).flat_map(|row| [(row, row - 1), (row, row - 2)]).collect();
    let (old, b) = (random_values::<f64>(rng, n, &edges), random_dense::<f64>(rng, n, 1));
    // A few changed rows are what GMRES is for.
    let a = scaled(&old, &|i, j| if i == j && i % 10_000 == 0 { 5.0 } else { 1.0 });
    assert_same_on_any_threads(&|threads| {
        let factor = analyze(&old, Ordering::Natural, threads).factor(&old).unwrap();
        let x = factor.solve_refined(&a, &b).unwrap();
        assert!(x.steps() <= 10 && cholla::backward_error(&a, x.solution(), &b).unwrap() < 1e-14);
        bits(x.solution().values())
    });
}

#[test]
fn a_singular_matrix_and_bad_input_are_refused() {
    let singular = matrix(2, 2, vec![(0, 0, 1.0), (1, 0, -1.0), (1, 1, 1.0)]);
    let a = singular.shifted(1e-3).unwrap();
    let factor = Cholesky::new(&a).unwrap();
    let refusal = |a: &SparseMatrix<f64>, b: &[f64]| factor.solve_refined(a, b).unwrap_err();
    assert!(matches!(refusal(&singular, &[1.0, 1.0]), Error::NotConverged(_)));
    assert!(matches!(refusal(&a, &[1.0]), Error::SizeMismatch { .. }));
    assert!(matches!(refusal(&a, &[1.0, f64::NAN]), Error::NotFinite { row: 1, .. }));
    assert!(matches!(refusal(&scaled(&a, &|_, _| f64::NAN), &[1.0; 2]), Error::NotFinite { .. }));
    assert!(matches!(refusal(&a, &[1e308; 2]), Error::Overflow));
    let zero = factor.solve_refined(&a, &[0.0; 2]).unwrap();
    assert!(zero.steps() == 0 && zero.solution().iter().all(|&x| x == 0.0));
}
