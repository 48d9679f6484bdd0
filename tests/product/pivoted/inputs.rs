//! Every way to give a matrix, and the inputs that are refused.

use super::{Problem, epsilon, for_seeds, maker, narrow, signs, symmetry_of};
use crate::problems::{analyze, for_every_scalar};
use cholla::{Analysis, Complex64, Error, Ldlt, MatrixRef, Ordering, Real, Scalar, Symmetry};

/// A well-conditioned matrix of order 2·half without the first half of its diagonal.
fn saddle<T: Scalar>(seed: u64, half: usize) -> Problem {
    let mut entries = maker::<T>(seed).delayed_to_the_root(half);
    if symmetry_of::<T>(seed) == Symmetry::Symmetric {
        entries.iter_mut().for_each(|entry| entry.2 *= Complex64::cis(1.0));
    }
    Problem::new(2 * half, entries, symmetry_of::<T>(seed))
}

/// Either triangle or both, by rows or by columns, unsorted, and with entries that are split in two.
fn any_storage_gives_the_same_matrix<T: Scalar>() {
    for_seeds(36, &mut |seed| {
        let (maker, problem) = (&mut maker::<T>(seed), saddle::<T>(seed, 3 + seed as usize / 2));
        let (n, triangles, by_rows) = (problem.order(), seed / 3 % 3, seed / 9 % 2 == 1);
        let mut entries = problem.whole();
        entries.retain(|&(i, j, _)| [i >= j, i <= j, true][triangles as usize]);
        if seed / 18 % 2 == 1 {
            entries =
                entries.into_iter().flat_map(|(i, j, x)| [(i, j, 2.0 * x), (i, j, -x)]).collect();
            maker.rng.shuffle(&mut entries);
        }
        let place = |&(i, j, _): &(usize, usize, _)| if by_rows { (i, j) } else { (j, i) };
        entries.sort_by_key(|entry| place(entry).0);
        let starts = Vec::from_iter(
            (0..=n).map(|major| entries.partition_point(|entry| place(entry).0 < major)),
        );
        let indices = Vec::from_iter(entries.iter().map(|entry| place(entry).1));
        let values = Vec::from_iter(entries.iter().map(|entry| narrow::<T>(entry.2)));
        let view = if by_rows { MatrixRef::from_rows } else { MatrixRef::from_columns };
        let a = view(n, n, &starts[..], &indices[..], &values[..]);
        // Two triangles tell their symmetry themselves.
        let a = if triangles == 2 { a } else { a.with_symmetry(problem.symmetry) };
        let mut factor = Ldlt::new(&a).unwrap();
        assert_eq!(factor.symmetry(), problem.symmetry);
        problem.assert_solves(&factor, maker, 1);
        factor.refactor_values(&values).unwrap();
        problem.assert_solves(&factor, maker, 3);

        // A factor whose analysis has seen another storage.
        let mut factor = Ldlt::new(&problem.matrix::<T>()).unwrap();
        factor.refactor(&a).unwrap();
        problem.assert_solves(&factor, maker, 1);
        let b = problem.times(&problem.random(maker, 1));
        let x = factor.solve_refined(&a, &problem.load::<T>(&b)).unwrap().into_solution();
        assert!(problem.backward_error(&problem.without_units(&x), &b) < 8.0 * epsilon::<T>());
    });
}

fn shifts_are_added_to_the_diagonal<T: Scalar>() {
    for_seeds(12, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let problem = saddle::<T>(seed, 20).in_units(&mut maker.rng, seed as f64);
        let (a, mut shifted) = (problem.matrix::<T>(), problem.clone());
        let sizes = Vec::from_iter(
            (0..40).map(|_| maker.real().re * [0.0, 1e-3, 9.0][maker.rng.usize(..3)]),
        );
        shifted.entries.extend((0..40).map(|row| (row, row, sizes[row].into())));
        let shifts = Vec::from_iter(
            (0..40).map(|row| T::Real::nearest(sizes[row] * problem.units[row].powi(2))),
        );
        let mut factor =
            Ldlt::builder().factor_shifted(&Analysis::new(&a).unwrap(), &a, &shifts).unwrap();
        shifted.assert_solves(&factor, maker, 2);
        factor.refactor(&a).unwrap();
        problem.assert_solves(&factor, maker, 2);
    });
}

fn an_entry_that_is_not_finite_is_named<T: Scalar>() {
    let (problem, maker) = (saddle::<T>(0, 5), &mut maker::<T>(0));
    let a = problem.matrix::<T>();
    let mut factor = Ldlt::new(&a).unwrap();
    for ((i, j, _), bad) in
        a.triplets().zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter().cycle())
    {
        let mut spoiled = a.clone();
        spoiled.values_mut()[a.position(i, j).unwrap()] = T::from_f64(bad);
        match factor.refactor(&spoiled) {
            Err(Error::NotFinite { row, column, .. }) => assert_eq!((row, column), (i, j)),
            other => panic!("{bad} at ({i}, {j}) gives {other:?}"),
        }
        // The test that a diagonal entry is real comes before the factor is touched.
        assert!(T::IS_COMPLEX && i == j || matches!(factor.rank(), Err(Error::InvalidFactor)));
        factor.refactor(&a).unwrap();
        problem.assert_solves(&factor, maker, 1);
    }
}

fn the_least_matrices<T: Scalar>() {
    let maker = &mut maker::<T>(0);
    let empty = Problem::hermitian(0, vec![]).factor::<T>(Ordering::Auto);
    assert_eq!((signs(&empty), empty.log_det().unwrap()), ([0; 3], 0.0));
    assert!(
        empty.determinant_sign().unwrap() == T::ONE
            && empty.solve(&[T::ONE; 0]).unwrap().is_empty()
    );
    assert_eq!(empty.l().unwrap().rows() + empty.block_diagonal().unwrap().rows(), 0);
    for (value, expected) in [
        (Some(3.0), [1, 0, 0]),
        (Some(-1e-30), [0, 1, 0]),
        (Some(0.0), [0, 0, 1]),
        (None, [0, 0, 1]),
    ] {
        let problem =
            Problem::hermitian(1, Vec::from_iter(value.map(|value| (0, 0, value.into()))));
        let factor = problem.factor::<T>(Ordering::Auto);
        assert_eq!(signs(&factor), expected);
        problem.assert_nullity(&factor, maker, expected[2]);
    }
    let swap = Problem::hermitian(2, vec![(1, 0, Complex64::ONE)]).factor::<T>(Ordering::Auto);
    assert!(swap.determinant_sign().unwrap() == -T::ONE && swap.two_by_two_pivots() == 1);
    assert!(matches!(swap.d(), Err(Error::BlockDiagonal)));
}

for_every_scalar!(
    any_storage_gives_the_same_matrix,
    shifts_are_added_to_the_diagonal,
    an_entry_that_is_not_finite_is_named,
    the_least_matrices,
);

#[test]
fn the_threshold_bounds_the_growth_and_must_be_in_range() {
    let a = saddle::<f64>(0, 3).matrix::<f64>();
    let analysis = analyze(&a, Ordering::Natural, 1);
    let bad = [0.0, 0.6, f64::NAN].map(|u| Ldlt::builder().stability_threshold(u));
    let others = [
        Ldlt::builder().null_threshold(-1.0),
        Ldlt::builder().null_threshold(0.1).pivot_threshold(0.1),
    ];
    for options in bad.into_iter().chain(others) {
        assert!(matches!(options.factor(&analysis, &a), Err(Error::InvalidOption { .. })));
    }
    let entries = [(0, 0, 1e-4), (1, 0, 1.0), (1, 1, 1.0)].map(|(i, j, x)| (i, j, x.into()));
    let a = Problem::hermitian(2, entries.to_vec()).matrix::<f64>();
    let mut factor = Ldlt::builder().factor(&analyze(&a, Ordering::Natural, 1), &a).unwrap();
    assert!(factor.growth().unwrap() < 10.0);
    factor.set_stability_threshold(1e-8).unwrap();
    factor.refactor(&a).unwrap();
    assert!(factor.growth().unwrap() > 1e3 && factor.permutation().unwrap() == [0, 1]);
}
