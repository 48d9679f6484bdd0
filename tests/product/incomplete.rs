//! IC(k) and conjugate gradients: reference values, and the textbook algorithm on dense arrays.

use crate::kronecker::{diagonal, line};
use crate::oracle::{Dense, assert_agrees, widen, widened};
use crate::problems::{bits, executor, random_dense, random_graph, random_order, random_values};
use crate::program::assert_close;
use cholla::iterative::{ConjugateGradients, HermitianOperator, Identity, Preconditioner};
use cholla::{
    Analysis, Cholesky, Complex64, Error, IncompleteCholesky, Kronecker, Ordering, Scalar,
    SparseMatrix, backward_error, generate,
};
use fastrand::Rng;
use std::collections::BTreeMap;

/// A − L·Lᴴ on and below the diagonal, in the factor's order.
fn remainder(
    a: &SparseMatrix<f64>,
    factor: &IncompleteCholesky<f64>,
) -> BTreeMap<(usize, usize), f64> {
    let mut step = vec![0; a.rows()];
    factor
        .permutation()
        .unwrap()
        .into_iter()
        .enumerate()
        .for_each(|(index, row)| step[row] = index);
    let place =
        |(i, j, value): (usize, usize, f64)| ((step[i].max(step[j]), step[i].min(step[j])), value);
    let mut remainder: BTreeMap<_, _> = a.triplets().map(place).collect();
    let l: Vec<_> = factor.l().unwrap().triplets().collect();
    for column in l.chunk_by(|a, b| a.1 == b.1) {
        for (index, &(i, _, left)) in column.iter().enumerate() {
            for &(j, _, right) in &column[..=index] {
                *remainder.entry((i, j)).or_default() -= left * right;
            }
        }
    }
    remainder
}

#[test]
fn the_grid_gives_the_reference_table() {
    let (a, b) = (generate::poisson2d::<f64>(98).unwrap(), vec![1.0; 9604]);
    let solve = |preconditioner: &dyn Preconditioner<f64>| {
        let method = ConjugateGradients::new().tolerance(1e-6);
        let (_, end) =
            method.solve(&HermitianOperator::new(&a).unwrap(), preconditioner, &b).unwrap();
        (end.iterations(), format!("{:.1e}", end.residual()))
    };
    assert_eq!(solve(&Identity), (156, "9.2e-7".into()));
    let square =
        |((i, j), value): ((usize, usize), f64)| value * value * if i == j { 1.0 } else { 2.0 };
    let whole: f64 = a.triplets().map(|(i, j, value)| square(((i, j), value))).sum();
    let table = [
        (28616, 59, "9.7e-7", "0.091599"),
        (38025, 40, "9.7e-7", "0.034646"),
        (47337, 34, "7.5e-7", "0.016395"),
        (65864, 27, "8.6e-7", "0.008284"),
        (84197, 22, "3.1e-7", "0.004765"),
    ];
    for (level, (entries, iterations, residual, distance)) in table.into_iter().enumerate() {
        let factor = IncompleteCholesky::builder().fill_level(level).factor(&a).unwrap();
        assert_eq!((factor.nnz_l(), solve(&factor)), (entries, (iterations, residual.into())));
        let remainder = remainder(&a, &factor);
        assert!(factor.l().unwrap().triplets().all(|(i, j, _)| remainder[&(i, j)].abs() < 1e-14));
        assert_eq!(
            format!("{:.6}", (remainder.into_iter().map(square).sum::<f64>() / whole).sqrt()),
            distance
        );
    }
}

pub const KERSHAW: [(usize, usize, f64); 8] = [
    (0, 0, 3.),
    (1, 0, -2.),
    (3, 0, 2.),
    (1, 1, 3.),
    (2, 1, -2.),
    (2, 2, 3.),
    (3, 2, -2.),
    (3, 3, 3.),
];

#[test]
fn a_breakdown_restarts_with_a_growing_shift() {
    let a = SparseMatrix::from_triplets(4, 4, KERSHAW).unwrap();
    let factor =
        |a: &SparseMatrix<f64>, level| IncompleteCholesky::builder().fill_level(level).factor(a);
    let pivot =
        |factor: &IncompleteCholesky<f64>, row| factor.l().unwrap().get(row, row).unwrap().powi(2);
    let (mut shifted, exact) = (factor(&a, 0).unwrap(), factor(&a, 1).unwrap());
    assert_eq!((shifted.shift().ok(), exact.shift().ok()), (Some(0.256), Some(0.0)));
    assert_close(pivot(&shifted, 3), 0.9597326957307455, 1e-12, "IC(0)");
    assert_close(pivot(&exact, 3), 1.0 / 3.0, 1e-12, "IC(1)");
    let (x, _) = ConjugateGradients::new()
        .solve(&HermitianOperator::new(&a).unwrap(), &shifted, &[1.0; 4])
        .unwrap();
    assert!(backward_error(&a, &x, &[1.0; 4]).unwrap() < 1e-12);

    // The least shift that works is 2/√3 − 1, and without one the last pivot is −5.
    let shift_after =
        |alpha: f64| factor(&a.shifted(3.0 * alpha).unwrap(), 0).unwrap().shift().ok();
    assert_eq!((shift_after(0.1547005), shift_after(0.1547006)), (Some(0.001), Some(0.0)));
    shifted
        .refactor(
            &SparseMatrix::from_triplets(4, 4, KERSHAW.into_iter().chain([(3, 3, 6.0)])).unwrap(),
        )
        .unwrap();
    for (row, expected) in [3.0, 5.0 / 3.0, 3.0 / 5.0, -5.0 + 6.0].into_iter().enumerate() {
        assert_close(pivot(&shifted, row), expected, 1e-12, "a pivot of IC(0)");
    }
    let outside = SparseMatrix::from_triplets(4, 4, KERSHAW.into_iter().chain([(2, 0, 0.1)]));
    shifted.refactor(&outside.unwrap()).unwrap_err();
    assert_close(pivot(&shifted, 3), 1.0, 1e-12, "a pivot after a matrix was refused");
    let error = shifted.refactor(&a.shifted(-4.0).unwrap()).unwrap_err();
    assert!(matches!(error, Error::NotPositiveDefinite { row: 0, .. }));
    assert!(shifted.precondition(&[1.0; 4], &mut [0.0; 4]).is_err());
}

/// The levels by their recurrence, then a right-looking factorization that drops what has no place.
fn textbook<T: Scalar>(lower: &SparseMatrix<T>, order: &[usize], most: usize) -> (Dense, u64) {
    let (n, whole) = (order.len(), lower.mirrored().unwrap());
    let entry = |i: usize, j: usize| whole.get(order[i], order[j]).filter(|_| i >= j);
    let mut l = Dense::from_fn(n, n, |i, j| widen(entry(i, j).unwrap_or(T::ZERO))).unwrap();
    let mut level: Vec<Vec<usize>> =
        (0..n).map(|j| (0..n).map(|i| entry(i, j).map_or(99, |_| 0)).collect()).collect();
    let kept =
        |level: &[usize], p: usize| (p + 1..n).filter(|&i| level[i] <= most).collect::<Vec<_>>();
    for p in 0..n {
        let rows = kept(&level[p], p);
        for (&i, &j) in
            rows.iter().flat_map(|i| rows.iter().map(move |j| (i, j))).filter(|(i, j)| i > j)
        {
            level[j][i] = level[j][i].min(level[p][i] + level[p][j] + 1);
        }
    }
    for p in 0..n {
        let (root, rows) = (l[(p, p)].re.sqrt(), kept(&level[p], p));
        l.column_mut(p).iter_mut().for_each(|entry| *entry /= root);
        for (&i, &j) in rows.iter().flat_map(|i| rows.iter().map(move |j| (i, j))) {
            let term = l[(i, p)] * l[(j, p)].conj();
            l[(i, j)] -= if level[j][i] <= most { term } else { Complex64::ZERO };
        }
    }
    (l, level.concat().iter().filter(|&&level| level <= most).count() as u64)
}

fn agrees_with_the_textbook<T: Scalar>() {
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed as u64);
        // The large ones are cut in several blocks.
        let n = if seed < 22 { 3 * seed } else { 330 };
        let edges = random_graph(&mut rng, seed, n);
        let a = random_values::<T>(&mut rng, n, &edges);
        let given = random_order(&mut rng, n);
        let ordering =
            [Ordering::Given(given.clone()), Ordering::Amd, Ordering::Auto][seed % 3].clone();
        let builder =
            IncompleteCholesky::builder().analysis(Analysis::builder().ordering(ordering));
        let stored = [a.clone(), a.adjoint().unwrap(), a.mirrored().unwrap()][seed / 3 % 3].clone();
        let factor = builder.fill_level(seed % 4).factor(&stored).unwrap();
        let (expected, entries) = textbook(&a, &factor.permutation().unwrap(), seed % 4);
        assert_eq!(factor.nnz_l(), entries, "seed {seed}");
        assert_agrees(&factor.l().unwrap().to_dense().unwrap(), &expected, &format!("seed {seed}"));
        if seed % 3 == 0 {
            assert_eq!(entries, textbook(&a, &given, seed % 4).1, "seed {seed}");
        }
        let b = random_dense::<T>(&mut rng, n, 2);
        let method = ConjugateGradients::new().tolerance(crate::oracle::tolerance::<T>(0) / 20.0);
        let (x, _) = method.solve(&HermitianOperator::new(&stored).unwrap(), &factor, &b).unwrap();
        assert_agrees(
            &x,
            &widened(&Cholesky::new(&a).unwrap().solve(&b).unwrap()),
            &format!("seed {seed}"),
        );
    }
}

#[test]
fn factors_and_solutions_agree_with_the_textbook() {
    agrees_with_the_textbook::<f64>();
    agrees_with_the_textbook::<Complex64>();
    agrees_with_the_textbook::<f32>();
}

#[test]
fn a_large_solve_has_the_same_bits_on_any_threads() {
    let (a, b) = (generate::poisson3d::<f64>(36).unwrap(), vec![1.0; 36 * 36 * 36]);
    for ordering in [Ordering::Natural, Ordering::Amd] {
        let [alone, shared] = [1, 4].map(|threads| {
            let executor = executor(threads);
            let options = Analysis::builder().executor(&executor).ordering(ordering.clone());
            let factor = IncompleteCholesky::builder().analysis(options).factor(&a).unwrap();
            let operator = HermitianOperator::with_executor(&a, &executor).unwrap();
            let method = ConjugateGradients::new().executor(&executor).tolerance(1e-4);
            method.solve(&operator, &factor, &b).unwrap().0
        });
        assert!(bits(&alone) == bits(&shared) && backward_error(&a, &alone, &b).unwrap() < 1e-5);
    }
}

#[test]
fn any_factor_preconditions_and_failures_say_why() {
    let (a, b) = (generate::poisson2d::<f64>(30).unwrap(), vec![1.0; 900]);
    let shifted = a.shifted(0.01).unwrap();
    let (operator, method) = (HermitianOperator::new(&shifted).unwrap(), ConjugateGradients::new());
    let (stale, kronecker) =
        (Cholesky::new(&a).unwrap(), Kronecker::sum(&[line(30), line(30)]).unwrap());
    for preconditioner in [&stale as &dyn Preconditioner<f64>, &kronecker] {
        for scale in [1.0, 1e200, 1e-200] {
            let b = vec![scale; 900];
            let (mut x, end) = method.solve(&operator, preconditioner, &b).unwrap();
            assert!(end.iterations() < 10 && backward_error(&shifted, &x, &b).unwrap() < 1e-11);
            assert_eq!(
                method.improve(&operator, preconditioner, &b, &mut x).unwrap().iterations(),
                0
            );
        }
    }

    let short = method.clone().max_iterations(3).solve(&operator, &stale, &b);
    let Err(Error::NotConverged(unfinished)) = short else { panic!("{short:?}") };
    assert!(unfinished.iterations() == 3 && (1e-10..1e-1).contains(&unfinished.reached()));
    assert!(backward_error(&shifted, unfinished.best::<f64>().unwrap(), &b).unwrap() < 1e-3);
    let negated = |r: &[f64], z: &mut [f64]| {
        z.iter_mut().zip(r).for_each(|(z, r)| *z = -r);
        Ok(())
    };
    let message = |result: cholla::Result<(Vec<f64>, _)>| result.unwrap_err().to_string();
    assert_eq!(
        message(method.solve(&operator, &negated, &b)),
        "the preconditioner is not positive definite"
    );
    assert_eq!(
        message(method.solve(&negated, &Identity, &b)),
        "the matrix is not positive definite"
    );
    assert!(message(method.solve(&operator, &stale, &b[1..])).contains("expected 900, found 899"));
    assert!(
        message(method.clone().tolerance(1e-300).solve(&operator, &stale, &b))
            .contains("did not converge")
    );
    assert_eq!(method.solve(&operator, &stale, &[0.0; 900]).unwrap().0, [0.0; 900]);
    assert!(IncompleteCholesky::new(&diagonal(&[1.0, f64::NAN])).is_err());
}
