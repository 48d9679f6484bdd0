//! Solves with each kind of factor.

use super::stability::{Stability, shifted};
use super::{
    ORDER, SIDE, System, Units, decades, epsilon, for_three_scalars, in_units, least_normal, loads,
    narrow,
};
use crate::oracle::widen;
use crate::problems::{analyze, bits, edges_of, random_dense, random_values};
use cholla::{
    Cholesky, Complex64, Compression, DenseMatrix, Error, Ldlt, Ordering, Real, Refined, Scalar,
    SemidefiniteCholesky, Sign, SparseMatrix, generate,
};
use fastrand::Rng;

/// Solves in each way that takes a definite matrix.
fn check_every_factor<T: Scalar>(system: &mut System<T>, is_well_posed: bool) {
    // Small enough that a solution stays in range in any units.
    let (b, analysis) = (system.loads(1e-2), system.analysis());
    let (a, stability) = (&system.a, &system.stability);
    let check = |x, what| stability.assert_stable_or_refused(x, (&b, is_well_posed), what);
    let refined = |x: cholla::Result<_>| x.map(Refined::into_solution);
    match analysis.factor(a) {
        Ok(factor) => {
            stability.assert_stable(&factor.solve(&b).unwrap(), &b, "Cholesky");
            check(refined(factor.solve_refined(a, &b)), "Cholesky, refined");
        }
        Err(error) => check(Err(error), "Cholesky"),
    }
    let pivoted = Ldlt::builder().factor(&analysis, a).unwrap();
    // Where a pivot is null, a plain solve accepts a greater residual in its row.
    if is_well_posed || pivoted.rank().unwrap() == ORDER {
        check(pivoted.solve(&b), "LDLᵀ");
    }
    check(refined(pivoted.solve_refined(a, &b)), "LDLᵀ, refined");
    let ldlt = Ldlt::builder().signs(vec![Sign::Either; ORDER]).factor(&analysis, a);
    check(refined(ldlt.and_then(|factor| factor.solve_refined(a, &b))), "static pivoting");
    let semidefinite = SemidefiniteCholesky::builder().factor(&analysis, a);
    check(refined(semidefinite.and_then(|factor| factor.solve_refined(a, &b))), "semidefinite");
}

/// Least eigenvalues that make conditions from 10 to past 1/ε.
fn shifts<T: Scalar>() -> [f64; 5] {
    let epsilon = epsilon::<T>();
    [1.0, epsilon.powf(0.3), 1e3 * epsilon, 30.0 * epsilon, 4.0 * epsilon]
}

fn any_condition_in_any_units<T: Scalar>() {
    for units in Units::NORMAL {
        for (index, shift) in shifts::<T>().into_iter().enumerate() {
            let mut system = System::<T>::new(units, shift);
            // The semidefinite factor may take the third for singular, but a definite one may not.
            check_every_factor(&mut system, index < 2);
            if index == 2 {
                let (b, factor) = (system.loads(1.0), system.analysis().factor(&system.a).unwrap());
                let x = factor.solve_refined(&system.a, &b).unwrap().into_solution();
                system.stability.assert_stable(&x, &b, "Cholesky, refined");
            }
        }
        let weakest = epsilon::<T>();
        check_every_factor(&mut System::<T>::graded(units, weakest, weakest), false);
    }
}

fn subnormal_matrices_are_solved<T: Scalar>() {
    for units in [Units::Subnormal, Units::SomeSubnormal] {
        for shift in [1.0, 0.03] {
            check_every_factor(&mut System::<T>::new(units, shift), true);
        }
    }
    // A lone subnormal row, and a subnormal coupling.
    let tiny = least_normal::<T>() / 64.0;
    let entries = [(0, 0, 1.0), (1, 1, tiny), (2, 0, tiny), (2, 2, 4.0)];
    let a = in_units::<T>(3, entries.map(|(i, j, x)| (i, j, x.into())).to_vec(), &[1.0; 3]);
    let [b, x] = [[1.0, tiny.sqrt(), 4.0], [1.0, 1.0 / tiny.sqrt(), 1.0]];
    let [b, x] = [b, x].map(|vector| vector.map(T::from_f64));
    assert!(Cholesky::new(&a).unwrap().solve(&b).unwrap()[..] == x);
    let (ldlt, semidefinite) = (Ldlt::new(&a).unwrap(), SemidefiniteCholesky::new(&a).unwrap());
    assert_eq!((ldlt.rank().unwrap(), semidefinite.rank().unwrap()), (3, 3));
}

fn right_hand_sides_of_any_size<T: Scalar>() {
    let (least, most) = (least_normal::<T>(), T::Real::MAX.to_f64());
    for units in Units::ALL {
        let mut system = System::<T>::new(units, 1.0);
        let factor = system.analysis().factor(&system.a).unwrap();
        let pivoted = Ldlt::builder().factor(factor.analysis(), &system.a).unwrap();
        let reach = system.units.iter().map(|unit| unit.max(1.0 / unit)).fold(0.0, f64::max);
        for step in -13..=13 {
            let size = 10f64.powf(decades::<T>() * f64::from(step) / 6.5);
            let (b, what) = (system.loads(size), format!("loads of {size:e}"));
            if !b.values().iter().all(|entry| entry.is_finite()) {
                continue;
            }
            let (stability, fits) = (&system.stability, size * reach < most / 10.0);
            stability.assert_stable_or_refused(factor.solve(&b), (&b, fits), &what);
            // One column has kernels of its own.
            let column = DenseMatrix::from_vec(b.column(1).to_vec(), ORDER, 1).unwrap();
            stability.assert_stable_or_refused(factor.solve(&column), (&column, fits), &what);
            for b in [&b, &column] {
                stability.assert_stable_or_refused(
                    pivoted.solve(b),
                    (b, fits),
                    &format!("LDLᵀ, {what}"),
                );
            }
            let row = column.values().iter().position(|&entry| entry != T::ZERO).unwrap_or(0);
            let sparse = SparseMatrix::from_triplets(ORDER, 1, [(row, 0, column[(row, 0)])]);
            let x = factor.solve_sparse(&sparse.unwrap()).map(|(x, _)| x);
            stability.assert_stable_or_refused(x, (&column, fits), &what);
            let x = factor.solve_refined(&system.a, &b).map(Refined::into_solution);
            stability.assert_stable_or_refused(x, (&b, fits && size / reach > 1e3 * least), &what);
        }
    }
}

fn singular_and_barely_indefinite_matrices<T: Scalar>() {
    for units in Units::NORMAL {
        for roundings in [0.0, 1.0, 1000.0] {
            let mut system = System::<T>::new(units, -roundings * epsilon::<T>());
            check_every_factor(&mut system, false);
            match system.analysis().factor(&system.a) {
                Ok(factor) => {
                    assert!(roundings < 10.0 && factor.weakest_pivot().unwrap().is_rounding())
                }
                Err(error) => {
                    assert!(matches!(error, Error::NotPositiveDefinite { .. }), "{error}")
                }
            }
        }

        // One negative eigenvalue that stands clear of rounding.
        let mut system = System::<T>::new(units, -epsilon::<T>().powf(0.4));
        let (b, analysis, a) = (system.loads(1.0), system.analysis(), &system.a);
        let factor = Ldlt::builder().factor(&analysis, a).unwrap();
        assert_eq!(factor.verify_inertia(a).unwrap().negative, 1);
        system.stability.assert_stable(factor.solve_refined(a, &b).unwrap().solution(), &b, "LDLᵀ");
        assert!(SemidefiniteCholesky::builder().factor(&analysis, a).is_err());

        // Two opposite loads are balanced, and one is not.
        let system = System::<T>::new(units, 0.0);
        let factor = SemidefiniteCholesky::builder().factor(&system.analysis(), &system.a).unwrap();
        assert_eq!(factor.rank().unwrap(), ORDER - 1);
        let load = |row: usize| narrow::<T>(system.turns[row] * system.units[row]);
        let mut b = DenseMatrix::zeros(ORDER, 1).unwrap();
        b[(5, 0)] = load(5);
        assert!(matches!(factor.solve_refined(&system.a, &b), Err(Error::Inconsistent { .. })));
        b[(200, 0)] = -load(200);
        let x = factor.solve_refined(&system.a, &b).unwrap().into_solution();
        system.stability.assert_stable(&x, &b, "semidefinite");
        let null = factor.null_space().unwrap();
        system.stability.assert_stable(
            &null,
            &DenseMatrix::zeros(ORDER, 1).unwrap(),
            "null vector",
        );
    }
}

/// [H Bᴴ; B −G] with a shifted factor, which only refinement makes right.
fn regularised_indefinite_systems_in_any_units<T: Scalar>() {
    for (units, dual) in Units::NORMAL.into_iter().flat_map(|units| [(units, 1.0), (units, 0.0)]) {
        println!("{units:?} units, with G = {dual}");
        let (rng, n) = (&mut Rng::with_seed(units as u64), ORDER + 40);
        let edges = edges_of(&generate::poisson3d::<f64>(SIDE).unwrap());
        let h = random_values::<T>(rng, ORDER, &edges);
        let mut entries: Vec<_> = h.triplets().map(|(i, j, x)| (i, j, widen(x))).collect();
        for row in ORDER..n {
            let first = 5 * (row - ORDER);
            entries.extend((first..first + 3).map(|j| (row, j, Complex64::from(1.0 + rng.f64()))));
            entries.push((row, row, Complex64::from(-dual)));
        }
        let units = units.draw::<T>(rng, n);
        let (a, b) = (in_units::<T>(n, entries, &units), loads::<T>(rng, &units, 1.0));
        let shift = |row: usize| if row < ORDER { 1e-2 } else { -1e-2 } * units[row].powi(2);
        let shifts: Vec<T::Real> = (0..n).map(|row| Real::nearest(shift(row))).collect();
        let analysis = analyze(&a, Ordering::Amd, 1);
        for options in [Ldlt::builder(), Ldlt::builder().signs(vec![Sign::Either; n])] {
            let factor = options.factor_shifted(&analysis, &a, &shifts).unwrap();
            let x = factor.solve_refined(&a, &b).unwrap().into_solution();
            Stability::new(&a, &units).assert_stable(&x, &b, "LDLᵀ");
        }
        let inertia = Ldlt::builder().factor(&analysis, &a).unwrap().inertia().unwrap();
        assert_eq!((inertia.positive, inertia.negative), (ORDER, n - ORDER));
    }
}

for_three_scalars!(
    any_condition_in_any_units,
    subnormal_matrices_are_solved,
    right_hand_sides_of_any_size,
    singular_and_barely_indefinite_matrices,
    regularised_indefinite_systems_in_any_units,
);

#[test]
fn mixed_precision_takes_whatever_double_does() {
    for units in Units::ALL {
        let is_normal = Units::NORMAL.contains(&units);
        for shift in [1.0, 1e-3, 1e-6, 1e-12, 1e-15, 0.0, -1e-12] {
            let mut system = System::<f64>::new(units, shift);
            let is_well_posed = shift >= if is_normal { 1e-12 } else { 1e-3 };
            let factor = system.analysis().factor_mixed(&system.a);
            let sizes = if units == Units::Plain { &[1e-290, 1.0, 1e280][..] } else { &[1.0] };
            let Ok(mut factor) = factor else {
                assert!(!is_well_posed);
                continue;
            };
            for &size in sizes {
                let b = system.loads(size);
                let x = factor.solve_refined(&b).map(Refined::into_solution);
                system.stability.assert_stable_or_refused(x, (&b, is_well_posed), "mixed");
            }
            assert!(shift < 1e-3 || factor.fallback().is_none());
        }
    }
}

#[test]
fn a_compressed_factor_takes_whatever_double_does() {
    for units in Units::ALL {
        for shift in [1.0, 1e-3, 1e-6, 1e-12, 1e-15, 0.0, -1e-12] {
            let mut system = System::<f64>::new(units, shift);
            let is_well_posed = shift >= if Units::NORMAL.contains(&units) { 1e-12 } else { 1e-3 };
            let analysis =
                system.analysis().with_compression(Compression::new().block_size(16)).unwrap();
            let factor = analysis.factor_compressed(&system.a);
            assert!(factor.is_ok() == analysis.factor(&system.a).is_ok());
            let Ok(mut factor) = factor else { continue };
            for &size in if units == Units::Plain { &[1e-290, 1.0, 1e280][..] } else { &[1.0] } {
                let b = system.loads(size);
                let x = factor.solve_refined(&b).map(Refined::into_solution);
                system.stability.assert_stable_or_refused(x, (&b, is_well_posed), "compressed");
            }
        }
    }
}

#[test]
fn a_solution_out_of_range_is_refused_in_the_callers_numbering() {
    let a =
        SparseMatrix::from_triplets(3, 3, [(0, 0, 1e-300), (1, 1, 1.0), (2, 2, 1e300)]).unwrap();
    let factor = analyze(&a, Ordering::Given(vec![1, 2, 0]), 1).factor(&a).unwrap();
    let check = |error: Error, last: usize| match error {
        Error::NotFinite { what: "the solution", row: 0, column, .. } => assert_eq!(column, last),
        error => panic!("{error}"),
    };
    for last in [0, 1, 39] {
        let entry = |row, column| if (row, column) == (0, last) { 1e200 } else { 1.0 };
        let b = DenseMatrix::from_fn(3, last + 1, entry).unwrap();
        let sparse = SparseMatrix::from_triplets(3, last + 1, [(0, last, 1e200)]).unwrap();
        check(factor.solve(&b).unwrap_err(), last);
        check(factor.solve_in_place(&mut b.clone()).unwrap_err(), last);
        check(factor.permute_and_solve_l_in_place(&mut b.clone()).unwrap_err(), last);
        check(factor.solve_rows(&b, &[2, 0]).unwrap_err(), last);
        check(factor.solve_sparse(&sparse).unwrap_err(), last);
        check(factor.solve_sparse_rows(&sparse, &[2, 0]).unwrap_err(), last);
    }
    assert_eq!(factor.condition(&a).unwrap(), f64::INFINITY);

    // The nearest number to 1e-400 is zero, which does not solve the equation.
    let b = [0.0, 0.0, 1e-100];
    assert_eq!(factor.solve(&b).unwrap(), [0.0; 3]);
    assert!(matches!(factor.solve_refined(&a, &b), Err(Error::NotConverged(_))));
}

/// Arithmetic on subnormal numbers is what would make a solve slow, and it would leave them in x.
#[test]
fn the_response_to_a_point_load_decays_to_zero() {
    // It falls to 0.7 of itself at each link, which would keep the least subnormal number for ever.
    let n = 5000;
    let links = (0..n).flat_map(|j| [(j, j, 2.125), (j + 1, j, -1.0)]).filter(|link| link.0 < n);
    let a = SparseMatrix::<f64>::from_triplets(n, n, links).unwrap();
    let factor = analyze(&a, Ordering::Natural, 1).factor(&a).unwrap();
    let b = SparseMatrix::from_triplets(n, 1, [(0, 0, 1.0)]).unwrap();
    for x in [factor.solve(&b.to_dense().unwrap()).unwrap(), factor.solve_sparse(&b).unwrap().0] {
        assert!(x[(1900, 0)] > 0.0 && x[(n - 1, 0)] == 0.0);
        assert!(!x.values().iter().any(|entry| entry.is_subnormal()));
    }
}

/// Small integers stay exact among the subnormal numbers, so every scaled system is the same one.
#[test]
fn powers_of_two_change_no_bit_on_any_number_of_threads() {
    let a = generate::poisson3d::<f64>(16).unwrap();
    let mut b = random_dense::<f64>(&mut Rng::with_seed(1), a.rows(), 3);
    b.values_mut().iter_mut().for_each(|entry| *entry = (*entry * 100.0).round() + 0.5);
    let times = |values: &mut [f64], exponent| {
        values.iter_mut().for_each(|value| *value = shifted((*value).into(), exponent).re)
    };
    let mut expected = None;
    for (threads, of_a, of_b) in [(1, 0, 0), (2, -1060, -1060), (8, -100, -1060), (2, 1000, 200)] {
        let (mut a, mut b) = (a.clone(), b.clone());
        times(a.values_mut(), of_a);
        // The middle column is not tiny where the others are.
        let of_column = |column| if column == 1 { of_a / 2 } else { of_b };
        (0..3).for_each(|column| times(b.column_mut(column), of_column(column)));
        let analysis = analyze(&a, Ordering::NestedDissection, threads);
        assert!(analysis.plan_summary().unwrap().tasks() > 1);
        let mut x = analysis.factor(&a).unwrap().solve(&b).unwrap();
        (0..3).for_each(|column| times(x.column_mut(column), of_a - of_column(column)));
        assert!(*expected.get_or_insert(bits(x.values())) == bits(x.values()), "{of_a}, {of_b}");
    }
}

#[test]
fn an_overflow_in_a_batch_leaves_no_other_member_unsolved() {
    let lone = |value: f64| SparseMatrix::from_triplets(1, 1, [(0, 0, value)]).unwrap();
    let matrices = [4.0, 1e-300, 1e-300, 4.0].map(lone);
    let batch = analyze(&matrices[0], Ordering::Natural, 2).factor_batch(&matrices).unwrap();
    let mut b = [[1e300]; 4];
    assert!(matches!(batch.solve_in_place(&mut b), Err(Error::InMatrix { index: 1, .. })));
    assert_eq!([b[0], b[3]], [[2.5e299]; 2]);
}

#[test]
fn the_kept_rows_of_a_load_play_no_part_in_an_expansion() {
    let (stiffness, load) = (2f64.powi(-1000), 2f64.powi(-500) * 2f64.powi(-530));
    let a = SparseMatrix::from_triplets(2, 2, [(0, 0, stiffness), (1, 1, 1.0)]).unwrap();
    let schur = cholla::Schur::new(&a, &[1]).unwrap();
    assert_eq!(schur.expand(&[load, 1.0], &[0.0]).unwrap(), [2f64.powi(-30), 0.0]);
}
