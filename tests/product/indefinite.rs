//! LDLᴴ with static pivoting, judged by a dense factorization and by dense eigenvalues.

use crate::oracle::{Dense, assert_agrees, tolerance, widen, widened};
use crate::problems::{
    analyze, bits, edges_of, for_every_scalar, random_dense, random_graph, random_values,
};
use cholla::{
    Complex64, DenseMatrix, Error, Ldlt, Ordering, Real, Scalar, Sign, SparseMatrix,
    backward_error, generate,
};
use fastrand::Rng;

/// Static pivoting, which accepts either sign.
fn unsigned(n: usize) -> cholla::LdltBuilder {
    Ldlt::builder().signs(vec![Sign::Either; n])
}

/// A diagonally dominant matrix whose diagonal has random signs, and those signs.
fn dominant<T: Scalar>(
    rng: &mut Rng,
    n: usize,
    edges: &[(usize, usize)],
) -> (SparseMatrix<T>, Vec<Sign>) {
    let mut a = random_values::<T>(rng, n, edges);
    let share = [0.5, 0.5, 0.02, 1.0][rng.usize(..4)];
    let draw = |_| if rng.f64() < share { Sign::Negative } else { Sign::Positive };
    let signs: Vec<_> = (0..n).map(draw).collect();
    for row in (0..n).filter(|&row| signs[row] == Sign::Negative) {
        let at = a.position(row, row).unwrap();
        a.values_mut()[at] = -a.values()[at];
    }
    (a, signs)
}

pub fn whole<T: Scalar>(lower: &SparseMatrix<T>) -> Dense {
    widened(&lower.mirrored().unwrap().to_dense().unwrap())
}

/// The textbook L and D in this order of elimination.
fn dense_ldl(a: &Dense, order: &[usize]) -> (Dense, Vec<f64>) {
    let n = order.len();
    let (mut l, mut d) = (Dense::zeros(n, n).unwrap(), Vec::new());
    for j in 0..n {
        let mut column: Vec<_> = (j..n).map(|i| a[(order[i], order[j])]).collect();
        for k in (0..j).filter(|&k| l[(j, k)] != Complex64::ZERO) {
            let multiplier = l[(j, k)].conj() * d[k];
            column.iter_mut().zip(&l.column(k)[j..]).for_each(|(sum, l)| *sum -= l * multiplier);
        }
        d.push(column[0].re);
        l.column_mut(j)[j..].iter_mut().zip(column).for_each(|(entry, sum)| *entry = sum / d[j]);
    }
    (l, d)
}

/// The eigenvalues of a real symmetric matrix, by Jacobi's rotations.
pub fn eigenvalues(a: &Dense) -> Vec<f64> {
    let n = a.rows();
    let mut a: Vec<Vec<f64>> = (0..n).map(|j| a.column(j).iter().map(|x| x.re).collect()).collect();
    for (p, q) in (0..12).flat_map(|_| (0..n).flat_map(|p| (0..p).map(move |q| (p, q)))) {
        if a[p][q] != 0.0 {
            let (sine, cosine) = (0.5 * (2.0 * a[p][q] / (a[q][q] - a[p][p])).atan()).sin_cos();
            let turn = |x: f64, y: f64| (cosine * x - sine * y, sine * x + cosine * y);
            a.iter_mut().for_each(|row| (row[p], row[q]) = turn(row[p], row[q]));
            (0..n).for_each(|k| (a[p][k], a[q][k]) = turn(a[p][k], a[q][k]));
        }
    }
    (0..n).map(|i| a[i][i]).collect()
}

fn agrees_with_a_dense_factor<T: Scalar>() {
    for seed in 0..44 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed as u64);
        let n = match seed {
            ..4 => seed,
            4..40 => rng.usize(4..90),
            _ => rng.usize(280..400),
        };
        let edges = random_graph(rng, if seed < 40 { seed } else { seed * 2 }, n);
        let (a, signs) = dominant::<T>(rng, n, &edges);
        let ordering = if seed % 3 == 0 { Ordering::Natural } else { Ordering::Auto };
        let analysis = analyze(&a, ordering, 1 + seed % 2);
        let factor = Ldlt::builder().signs(signs.clone()).factor(&analysis, &a).unwrap();

        let (l, d) = dense_ldl(&whole(&a), &factor.permutation().unwrap());
        assert_agrees(&factor.l().unwrap().to_dense().unwrap(), &l, "L");
        let found = DenseMatrix::from_vec(factor.d().unwrap(), n, 1).unwrap();
        assert_agrees(&found, &Dense::from_fn(n, 1, |row, _| d[row].into()).unwrap(), "D");
        let log_det: f64 = d.iter().map(|pivot| pivot.abs().ln()).sum();
        assert!((factor.log_det().unwrap() - log_det).abs() <= tolerance::<T>(n) * (1.0 + log_det));
        let negative = d.iter().filter(|&&pivot| pivot < 0.0).count();
        let inertia = factor.verify_inertia(&a).unwrap();
        assert_eq!((inertia.positive, inertia.negative, inertia.zero), (n - negative, negative, 0));
        assert_eq!(factor.perturbed_pivots(), 0);
        assert!((0.99..4.0).contains(&factor.growth().unwrap()));

        for columns in [1, 19] {
            let b = random_dense::<T>(rng, n, columns);
            let x = factor.solve(&b).unwrap();
            assert!(backward_error(&a, &x, &b).unwrap() <= tolerance::<T>(n));
        }
    }
}

fn has_the_same_bits_on_any_number_of_threads<T: Scalar>() {
    let rng = &mut Rng::with_seed(3);
    let grid = generate::poisson3d::<T>(17).unwrap();
    let (a, _) = dominant::<T>(rng, grid.rows(), &edges_of(&grid));
    let b = random_dense::<T>(rng, a.rows(), 3);
    let runs = [1, 2, 8].map(|threads| {
        let analysis = analyze(&a, Ordering::NestedDissection, threads);
        assert!(analysis.plan_summary().unwrap().tasks() > 20);
        let x = unsigned(a.rows()).factor(&analysis, &a).unwrap().solve(&b).unwrap();
        assert!(backward_error(&a, &x, &b).unwrap() <= tolerance::<T>(10));
        bits(x.values())
    });
    assert!(runs[0] == runs[1] && runs[0] == runs[2]);
}

for_every_scalar!(agrees_with_a_dense_factor, has_the_same_bits_on_any_number_of_threads);

/// [H Bᵀ; B 0] without the zero block's diagonal, and its signs. B has full rank.
fn saddle_point(rng: &mut Rng, side: usize, constraints: usize) -> (SparseMatrix<f64>, Vec<Sign>) {
    let h = generate::poisson2d::<f64>(side).unwrap();
    let (n, mut entries) = (h.rows(), h.triplets().collect::<Vec<_>>());
    for row in 0..constraints {
        entries.extend([(n + row, row, 1.0), (n + row, rng.usize(constraints..n), rng.f64())]);
    }
    let signs = [vec![Sign::Positive; n], vec![Sign::Negative; constraints]].concat();
    (SparseMatrix::from_triplets(signs.len(), signs.len(), entries).unwrap(), signs)
}

#[test]
fn refinement_takes_out_replaced_pivots_and_shifts() {
    let rng = &mut Rng::with_seed(5);
    let (a, signs) = saddle_point(rng, 12, 40);
    let b = random_dense::<f64>(rng, a.rows(), 2);
    let constraints_first = analyze(&a, Ordering::Given((0..a.rows()).rev().collect()), 2);
    for options in [unsigned(a.rows()), Ldlt::builder().signs(signs.clone())] {
        let mut factor = options.factor(&constraints_first, &a).unwrap();
        assert_eq!(factor.perturbed_pivots(), 40);
        assert!(backward_error(&a, &factor.solve(&b).unwrap(), &b).unwrap() > 1e-13);
        let x = factor.solve_refined(&a, &b).unwrap().into_solution();
        assert!(backward_error(&a, &x, &b).unwrap() < 1e-15);
        assert_eq!(factor.verify_inertia(&a).unwrap().negative, 40);

        for size in [1e-3, 1e-6] {
            let shift = |&sign: &Sign| if sign == Sign::Positive { size } else { -size };
            let shifts: Vec<f64> = signs.iter().map(shift).collect();
            factor.refactor_shifted(&a, &shifts).unwrap();
            assert_eq!(factor.perturbed_pivots(), 0);
            let mut shifted = whole(&a);
            (0..a.rows()).for_each(|row| shifted.column_mut(row)[row] += shifts[row]);
            let (_, d) = dense_ldl(&shifted, &factor.permutation().unwrap());
            for (found, expected) in factor.d().unwrap().into_iter().zip(d) {
                assert!((found / expected - 1.0).abs() < 1e-8, "{found} is not {expected}");
            }
            let x = factor.solve_refined(&a, &b).unwrap().into_solution();
            assert!(backward_error(&a, &x, &b).unwrap() < 1e-15);
        }
    }
}

#[test]
fn replacements_follow_the_scale_of_the_rows() {
    let rng = &mut Rng::with_seed(6);
    let (a, _) = saddle_point(rng, 6, 10);
    let analysis = analyze(&a, Ordering::Given((0..a.rows()).rev().collect()), 1);
    for (primal, dual) in [(1e60, 1.0), (1e-40, 1e-70), (1e100, 1e50)] {
        let scale = |row: usize| if row < 36 { primal } else { dual };
        let entries = a.triplets().map(|(i, j, value)| (i, j, value * scale(i) * scale(j)));
        let scaled = SparseMatrix::from_triplets(46, 46, entries).unwrap();
        for options in [unsigned(46), Ldlt::builder()] {
            let factor = options.factor(&analysis, &scaled).unwrap();
            assert_eq!(factor.verify_inertia(&scaled).unwrap().negative, 10);
        }
    }
}

#[test]
fn a_verified_inertia_is_that_of_the_eigenvalues() {
    let (mut verified, mut with_replacements, mut refused) = (0, 0, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let n = rng.usize(1..14);
        let mut edges = random_graph(rng, seed as usize, n);
        edges.extend((0..n).filter(|_| rng.bool()).map(|row| (row, row)));
        // Small integers make exact zeros among the pivots, and singular matrices.
        let entries: Vec<_> = edges.iter().map(|&(i, j)| (i, j, rng.i32(-2..=2) as f64)).collect();
        let a = SparseMatrix::from_triplets(n, n, entries).unwrap();
        let values = eigenvalues(&whole(&a));
        let factor = unsigned(n).factor(&analyze(&a, Ordering::Auto, 1), &a).unwrap();
        match factor.verify_inertia(&a) {
            Ok(inertia) => {
                let count = |sign: f64| values.iter().filter(|&&x| sign * x > 1e-11).count();
                assert_eq!(
                    (inertia.positive, inertia.negative),
                    (count(1.0), count(-1.0)),
                    "{seed}"
                );
                verified += 1;
                with_replacements += usize::from(factor.perturbed_pivots() > 0);
            }
            Err(Error::InertiaInDoubt { perturbed_pivots: replaced, .. }) => {
                assert_eq!(replaced, factor.perturbed_pivots());
                refused += 1;
            }
            Err(other) => panic!("{other}"),
        }
    }
    assert!(verified > 100 && with_replacements > 30 && refused > 30, "{verified} {refused}");
}

#[test]
fn a_pivot_of_the_wrong_sign_is_replaced_and_leaves_doubt() {
    let a = SparseMatrix::from_triplets(3, 3, [(0, 0, 2.0), (1, 1, -3.0), (2, 2, 1.0)]).unwrap();
    let analysis = analyze(&a, Ordering::Natural, 1);
    let factor = Ldlt::builder().signs(vec![Sign::Positive; 3]).factor(&analysis, &a).unwrap();
    assert_eq!((factor.perturbed_pivots(), factor.inertia().unwrap().negative), (1, 0));
    assert_eq!(factor.perturbed_rows().unwrap(), [1]);
    let doubt = factor.verify_inertia(&a).unwrap_err();
    assert!(
        matches!(doubt, Error::InertiaInDoubt { perturbed_pivots: 1, row: Some(1), .. }),
        "{doubt}"
    );
}

#[test]
fn growth_shows_a_small_pivot() {
    let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 1e-6), (1, 0, 1.0), (1, 1, 1.0)]).unwrap();
    let factor = unsigned(2).factor(&analyze(&a, Ordering::Natural, 1), &a).unwrap();
    assert!((factor.growth().unwrap() / (2e6 - 1.0) - 1.0).abs() < 1e-12);
}

#[test]
fn the_deviation_is_that_of_a_shift() {
    let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 3.0), (1, 1, -5.0)]).unwrap();
    let analysis = analyze(&a, Ordering::Natural, 1);
    for (shift, expected) in [(0.0, 0.0), (1.0, 0.25), (-2.0, 1.0)] {
        for options in [unsigned(2), Ldlt::builder()] {
            let factor = options.factor_shifted(&analysis, &a, &[shift, 0.0]).unwrap();
            assert!((factor.deviation(&a).unwrap() - expected).abs() < 1e-14, "{shift}");
        }
    }
}

#[test]
fn bad_input_is_refused_and_the_factor_recovers() {
    let with = |first: f32, beside| {
        SparseMatrix::from_triplets(2, 2, [(0, 0, first), (1, 0, beside), (1, 1, -1.0)]).unwrap()
    };
    let (a, analysis) = (with(1.0, 1.0), analyze(&with(1.0, 1.0), Ordering::Natural, 1));
    let refusal = |options: cholla::LdltBuilder| options.factor(&analysis, &a).unwrap_err();
    assert!(matches!(refusal(Ldlt::builder().signs(vec![])), Error::SizeMismatch { .. }));
    assert!(matches!(
        refusal(Ldlt::builder().pivot_threshold(f64::NAN)),
        Error::InvalidOption { .. }
    ));
    assert!(matches!(refusal(Ldlt::builder().pivot_replacement(0.0)), Error::InvalidOption { .. }));

    let mut factor = unsigned(2).factor(&analysis, &a).unwrap();
    assert!(matches!(
        factor.refactor(&with(1e-20, 1e20)),
        Err(Error::PivotOverflow { row: 1, .. })
    ));
    assert!(matches!(factor.refactor(&with(1.0, f32::NAN)), Err(Error::NotFinite { row: 1, .. })));
    assert!(matches!(factor.refactor_shifted(&a, &[0.0]), Err(Error::SizeMismatch { .. })));
    let shifts = [0.0, f32::INFINITY];
    assert!(matches!(factor.refactor_shifted(&a, &shifts), Err(Error::NotFinite { row: 1, .. })));
    assert!(matches!(factor.inertia(), Err(Error::InvalidFactor)));
    factor.refactor_values(a.values()).unwrap();
    let x = factor.solve(&[3.0, -1.0]).unwrap();
    assert!((widen(x[0]) - 1.0).norm() + (x[1].to_f64() - 2.0).abs() < 1e-6);
}
