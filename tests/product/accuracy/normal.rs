//! A·D·Aᴴ + δ·I, against the dense product.

use super::{assert_same_on_any_threads, dense_solve, epsilon, matrix, relative_error, scaled};
use crate::oracle::{cholesky, widen, widened};
use crate::problems::{bits, edges_of, executor, for_every_scalar, random_dense, random_scalar};
use cholla::{
    Analysis, Complex64, Error, NormalEquations, Real, Scalar, SparseMatrix, backward_error,
    generate,
};
use fastrand::Rng;

/// A strong diagonal, then `sparse` columns of up to three entries, then `dense` full ones.
pub fn wide<T: Scalar>(rng: &mut Rng, n: usize, sparse: usize, dense: usize) -> SparseMatrix<T> {
    let mut entries: Vec<_> = (0..n).map(|row| (row, row, T::from_f64(2.0))).collect();
    for column in n..n + sparse + dense {
        let count = if column < n + sparse { rng.usize(..4) } else { n };
        for index in 0..count {
            let row = if column < n + sparse { rng.usize(..n) } else { index };
            entries.push((row, column, random_scalar(rng)));
        }
    }
    matrix(n, n + sparse + dense, entries)
}

/// The lower triangle of A·D·Aᴴ + δ·I.
fn product<T: Scalar>(a: &SparseMatrix<T>, d: &[f64], delta: f64) -> SparseMatrix<Complex64> {
    let (n, all) = (a.rows(), a.triplets().collect::<Vec<_>>());
    let mut entries: Vec<_> = (0..n).map(|row| (row, row, delta.into())).collect();
    for column in all.chunk_by(|a, b| a.1 == b.1) {
        for (index, &(i, k, x)) in column.iter().enumerate() {
            let term = |&(j, _, y): &(usize, usize, T)| (i, j, widen(x) * widen(y).conj() * d[k]);
            entries.extend(column[..=index].iter().map(term));
        }
    }
    matrix(n, n, entries)
}

fn agrees_with_the_dense_product<T: Scalar>() {
    for seed in 0..12 {
        println!("seed {seed}");
        let (rng, n, dense) = (&mut Rng::with_seed(seed as u64), 1 + 3 * seed, seed % 4);
        let mut a = wide::<T>(rng, n, 2 * n, dense);
        let options = NormalEquations::builder().dense_columns((3 * n..3 * n + dense).collect());
        let mut normal =
            options.factor(&a, &vec![T::Real::ONE; a.columns()], T::Real::ZERO).unwrap();
        for delta in [0.0, 0.5] {
            let d: Vec<f64> = (0..a.columns()).map(|_| f64::from(rng.u8(2..9)) / 4.0).collect();
            let weights: Vec<T::Real> = d.iter().map(|&weight| Real::nearest(weight)).collect();
            if delta == 0.0 {
                normal.refactor(&weights, T::Real::ZERO).unwrap();
            } else {
                a = scaled(&a, &|i, j| 1.0 + ((i + j) % 2) as f64);
                normal.refactor_matrix(&a, &weights, Real::nearest(delta)).unwrap();
            }
            let (whole, b) = (product(&a, &d, delta), random_dense::<T>(rng, n, 3));
            let (expected, allowed) = (dense_solve(&whole, &widened(&b)), 200.0 * epsilon::<T>());
            assert!(relative_error(&normal.solve(&b).unwrap(), &expected) < allowed);
            assert!(
                relative_error(normal.solve_refined(&b).unwrap().solution(), &expected) < allowed
            );
            let l = cholesky(&whole, &(0..n).collect::<Vec<_>>());
            let log_det: f64 = (0..n).map(|i| 2.0 * l[(i, i)].re.ln()).sum();
            assert!((normal.log_det().unwrap() - log_det).abs() < allowed * n as f64);
            assert!(!normal.weakest_pivot().unwrap().is_rounding());
        }
    }
}

for_every_scalar!(agrees_with_the_dense_product);

/// The edges of a square grid, whose product is a singular Laplacian, and then dense columns. Only
/// those touch the last row.
fn network(rng: &mut Rng, side: usize, dense: usize) -> SparseMatrix<f64> {
    let (edges, n) = (edges_of(&generate::poisson2d::<f64>(side).unwrap()), side * side + 1);
    let ends = |(k, &(a, b)): (usize, &(usize, usize))| [(a, k, 1.0), (b, k, -1.0)];
    let mut entries: Vec<_> = edges.iter().enumerate().flat_map(ends).collect();
    entries.extend((0..n * dense).map(|k| (k % n, edges.len() + k / n, rng.f64())));
    matrix(n, edges.len() + dense, entries)
}

#[test]
fn five_dense_columns_leave_the_factor_sparse_on_any_number_of_threads() {
    let rng = &mut Rng::with_seed(1);
    let (a, without) = (network(rng, 90, 5), network(rng, 90, 0));
    let (d, b) = (vec![1.0; a.columns()], random_dense::<f64>(rng, a.rows(), 1).into_vec());
    let alone = NormalEquations::new(&without, &d[5..], 1.0).unwrap();
    assert!(alone.analysis().flops() < 1e-4 * (a.rows() as f64).powi(3));
    assert_same_on_any_threads(&|threads| {
        let options = Analysis::builder().executor(&executor(threads));
        let normal = NormalEquations::builder().analysis(options).factor(&a, &d, 0.0).unwrap();
        assert_eq!(normal.dense_columns(), (without.columns()..a.columns()).collect::<Vec<_>>());
        assert_eq!(normal.analysis().flops(), alone.analysis().flops());
        let x = normal.solve_refined(&b).unwrap().into_solution();
        let (mut y, mut r) = (vec![0.0; a.columns()], b.clone());
        a.triplets().for_each(|(i, j, value)| y[j] += value * x[i]);
        a.triplets().for_each(|(i, j, value)| r[i] -= value * y[j]);
        assert!(r.iter().all(|r| r.abs() < 1e-9));
        bits(&x)
    });
}

#[test]
fn weights_may_span_as_much_as_in_an_interior_point_method() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let a = if seed % 2 == 0 { network(rng, 8, 5) } else { wide(rng, 60, 120, 5) };
        let (n, columns) = (a.rows(), a.columns());
        let options = NormalEquations::builder().dense_columns((columns - 5..columns).collect());
        let mut normal = options.factor(&a, &vec![1.0; columns], 0.0).unwrap();
        for decades in [2.0, 5.0, 8.0] {
            // The weights part into a basis and the rest. The dense columns may be in either.
            let sign =
                |rng: &mut Rng| if rng.f64() * columns as f64 <= n as f64 { 1.0 } else { -1.0 };
            let d: Vec<f64> =
                (0..columns).map(|_| 10f64.powf(decades * sign(rng) * rng.f64())).collect();
            normal.refactor(&d, 0.0).unwrap();
            let (whole, b) = (product(&a, &d, 0.0), random_dense::<f64>(rng, n, 1));
            let error = |x| backward_error(&whole, &widened(x), &widened(&b)).unwrap();
            let (plain, refined) = (normal.solve(&b).unwrap(), normal.solve_refined(&b).unwrap());
            assert!(error(&plain) < 1e-13 && error(refined.solution()) < 2e-15, "{seed} {decades}");
        }
    }
}

#[test]
fn dense_columns_in_the_basis_lose_nothing_at_the_end_of_such_a_method() {
    let (rng, n) = (&mut Rng::with_seed(3), 60);
    let (a, b) = (wide::<f64>(rng, n, 2 * n, 5), random_dense::<f64>(rng, n, 1));
    let options = NormalEquations::builder().dense_columns((3 * n..3 * n + 5).collect());
    for gap in [1e4, 1e8, 1e16] {
        // They stand in for five of the diagonal's, so only the sparse part is nearly singular.
        let weight = |k| if (5..n).contains(&k) || k >= 3 * n { gap } else { 1.0 / gap };
        let d: Vec<f64> = (0..a.columns()).map(weight).collect();
        let x = options.factor(&a, &d, 0.0).unwrap().solve(&b).unwrap();
        let error = relative_error(&x, &dense_solve(&product(&a, &d, 0.0), &widened(&b)));
        assert!(error < 1e-11, "{gap}: {error}");
    }
}

#[test]
fn bad_input_is_refused_and_the_factor_recovers() {
    let a = matrix(2, 3, vec![(0, 0, 2.0), (1, 1, 2.0), (1, 2, 2.0)]);
    let past_the_end = NormalEquations::builder().dense_columns(vec![3]).factor(&a, &[1.0; 3], 0.0);
    assert!(matches!(past_the_end, Err(Error::InvalidOption { .. })));
    let mut normal = NormalEquations::new(&a, &[1.0; 3], 0.0).unwrap();
    let mut refusal = |d: &[f64], delta| normal.refactor(d, delta).unwrap_err();
    assert!(matches!(refusal(&[1.0; 2], 0.0), Error::SizeMismatch { .. }));
    assert!(matches!(refusal(&[1.0, -1.0, 1.0], 0.0), Error::InvalidWeight { column: 1, .. }));
    assert!(matches!(refusal(&[1.0; 3], f64::NAN), Error::InvalidOption { .. }));
    assert!(matches!(refusal(&[1.0, 0.0, 0.0], 0.0), Error::NotPositiveDefinite { row: 1, .. }));
    assert!(matches!(refusal(&[1e308; 3], 0.0), Error::Overflow));
    let outside = normal.refactor_matrix(&matrix(2, 3, vec![(0, 2, 1.0)]), &[1.0; 3], 0.0);
    assert!(matches!(outside, Err(Error::OutsidePattern { row: 0, column: 2, .. })));
    assert!(matches!(normal.solve(&[1.0; 2]), Err(Error::InvalidFactor)));
    normal.refactor(&[0.0, 1.0, 2.0], 4.0).unwrap();
    assert_eq!(normal.solve(&[4.0, 32.0]).unwrap(), [1.0, 2.0]);
}
