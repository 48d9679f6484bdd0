//! The selected inverse of an `Ldlt`.

use super::{allowed, dense, in_other_units, indefinite, inverse_on, options, symmetry_of};
use crate::oracle::{Dense, tolerance, widen};
use crate::problems::{bits, edges_of, for_every_scalar, random_graph, random_order};
use cholla::{
    Analysis, Cholesky, Complex32, Complex64, Error, ErrorKind, Ldlt, Ordering, Scalar, Sign,
    SparseMatrix, Symmetry, generate,
};
use fastrand::Rng;

/// The growth of the rounding errors under the default threshold, which is greater in single precision.
fn default_growth<T: Scalar>() -> f64 {
    if size_of::<T::Real>() == 4 { 10.0 } else { 1e4 }
}

/// Every way to read the inverse. The factor's matrix is the one that `expected` inverts, with its rows times `scales`.
fn check<T: Scalar>(
    a: &SparseMatrix<T>,
    factor: &Ldlt<T>,
    (expected, growth): (&Dense, f64),
    scales: &[f64],
) {
    let (n, inverse) = (a.rows(), factor.selected_inverse().unwrap());
    let (allowed, symmetry) = (allowed::<T>(expected, growth), factor.symmetry());
    let check = |(row, column, found): (usize, usize, T)| {
        let (found, expected) =
            (widen(found) * scales[row] * scales[column], expected[(row, column)]);
        let error = (found - expected).norm();
        assert!(error <= allowed, "order {n}: {found} at ({row}, {column}), not {expected}");
    };
    let (selected, on_a) = (inverse.to_matrix().unwrap(), inverse.on_pattern(a).unwrap());
    assert_eq!([inverse.symmetry(), selected.symmetry(), on_a.symmetry()], [symmetry; 3]);
    assert_eq!(on_a.stored(), a.stored());
    for (row, column, found) in selected.triplets().chain(on_a.triplets()) {
        check((row, column, found));
        check((column, row, inverse.get(column, row).unwrap()));
    }
    assert_eq!(inverse.stored_values().unwrap(), on_a.values());
    let diagonal = inverse.complex_diagonal().unwrap();
    (0..n).for_each(|row| check((row, row, diagonal[row])));
    match inverse.diagonal() {
        Ok(real) => assert!(real.into_iter().map(T::from_real).eq(diagonal)),
        Err(error) => assert_eq!((error.kind(), symmetry), (ErrorKind::Usage, Symmetry::Symmetric)),
    }
    let places: Vec<_> = (0..n).flat_map(|other| [(n / 2, other), (other, n / 3)]).collect();
    for entries in [factor.inverse_entries(&places), inverse.entries(factor, &places)] {
        places.iter().zip(entries.unwrap()).for_each(|(&(i, j), found)| check((i, j, found)));
    }
}

fn random_matrices_agree_with_dense_inverses<T: Scalar>() {
    let mut rng = Rng::with_seed(size_of::<T>() as u64 + u64::from(T::IS_COMPLEX));
    let (mut delays, mut pairs) = (0, 0);
    for case in 0..45 {
        let n = if case == 4 { 140 } else { rng.usize(..=2 * case + 10) };
        let (edges, rows) = (random_graph(&mut rng, case / 2, n), random_order(&mut rng, n));
        let paired = [n, n / 2, n / 8, 0, n][case % 5];
        let a = indefinite::<T>(&mut rng, (n, &edges), (&rows, paired), symmetry_of::<T>(case));
        let expected = inverse_on(&dense(&a), &rows);
        let ordering = [Ordering::Amd, Ordering::NestedDissection, Ordering::Natural];
        let analysis = options(ordering[case % 3].clone(), 1 + case / 8 % 2).analyze(&a).unwrap();
        let mut factor = Ldlt::builder().factor(&analysis, &a).unwrap();
        check(&a, &factor, (&expected, default_growth::<T>()), &vec![1.0; n]);
        // The greatest threshold gives the most delays, and hardly any growth.
        factor.set_stability_threshold(0.5).unwrap();
        factor.refactor(&a).unwrap();
        check(&a, &factor, (&expected, 2.0), &vec![1.0; n]);
        (delays, pairs) = (delays + factor.delayed_pivots(), pairs + factor.two_by_two_pivots());

        let (scales, scaled) = in_other_units(&mut rng, &a);
        factor.refactor(&scaled).unwrap();
        // A small error in the units that the factor chose may be a larger one in those of `a`.
        if paired == 0 {
            check(&scaled, &factor, (&expected, default_growth::<T>()), &scales);
        }
    }
    assert!(delays > 100 && pairs > 100, "{delays} delays and {pairs} pairs");
}

fn static_pivoting_gives_the_inverse_of_a_quasidefinite_matrix<T: Scalar>() {
    let mut rng = Rng::with_seed(3);
    for case in 0..8 {
        let (n, edges) = (70, random_graph(&mut rng, case, 70));
        let rows = random_order(&mut rng, n);
        let a = indefinite::<T>(&mut rng, (n, &edges), (&rows, 0), Symmetry::Hermitian);
        let builder = Ldlt::builder().signs(vec![Sign::Either; n]);
        let factor = builder.factor(&Analysis::new(&a).unwrap(), &a).unwrap();
        check(&a, &factor, (&inverse_on(&dense(&a), &rows), 1.0), &vec![1.0; n]);
    }
}

for_every_scalar!(
    random_matrices_agree_with_dense_inverses,
    static_pivoting_gives_the_inverse_of_a_quasidefinite_matrix,
);

/// Large enough for teams, several bands, and fronts of several panels. The order is given, so that the delays stay.
fn large_matrix<T: Scalar>(side: usize, symmetry: Symmetry) {
    let (pattern, mut rng) = (generate::poisson3d::<f64>(side).unwrap(), Rng::with_seed(5));
    let (n, edges) = (pattern.rows(), edges_of(&pattern));
    let rows = random_order(&mut rng, n);
    let a = indefinite::<T>(&mut rng, (n, &edges), (&rows, n / 2), symmetry);
    let order = options(Ordering::NestedDissection, 1).analyze(&a).unwrap().permutation().unwrap();
    let runs = [1, 2, 8].map(|threads| {
        let analysis = options(Ordering::Given(order.clone()), threads).analyze(&a).unwrap();
        let factor = Ldlt::builder().stability_threshold(0.5).factor(&analysis, &a).unwrap();
        let selected = factor.selected_inverse().unwrap().to_matrix().unwrap();
        (factor, selected)
    });
    let (factor, selected) = &runs[0];
    assert!(factor.delayed_pivots() > n as u64 / 4, "{} delays", factor.delayed_pivots());
    for (_, other) in &runs[1..] {
        assert!(bits(other.values()) == bits(selected.values()), "the threads change the bits");
    }
    let columns: Vec<_> = order.into_iter().rev().step_by(n / 48).collect();
    let entries = selected.triplets().filter(|e| columns.contains(&e.0) || columns.contains(&e.1));
    let (places, found): (Vec<_>, Vec<_>) = entries.map(|(i, j, value)| ((i, j), value)).unzip();
    for (found, solved) in found.into_iter().zip(factor.inverse_entries(&places).unwrap()) {
        // One entry of each row exceeds the sum of the others by one, so no entry of the inverse is more.
        assert!(widen(found - solved).norm() <= tolerance::<T>(n), "{found}, not {solved}");
    }
}

#[test]
fn large_inverses_agree_with_solves_and_have_the_same_bits_on_any_number_of_threads() {
    large_matrix::<f64>(13, Symmetry::Hermitian);
    large_matrix::<Complex64>(11, Symmetry::Symmetric);
    large_matrix::<Complex32>(11, Symmetry::Hermitian);
}

#[test]
fn an_inverse_follows_any_factor_and_any_change_of_its_analysis() {
    let (definite, mut rng) = (generate::poisson3d::<f64>(12).unwrap(), Rng::with_seed(7));
    let (n, edges) = (definite.rows(), edges_of(&definite));
    let rows = random_order(&mut rng, n);
    let a = indefinite::<f64>(&mut rng, (n, &edges), (&rows, n), Symmetry::Hermitian);
    let entries = definite.triplets().chain(a.triplets().map(|(i, j, _)| (i, j, 0.0)));
    let definite = SparseMatrix::from_triplets(n, n, entries).unwrap();
    let cholesky = Box::new(Cholesky::new(&definite).unwrap());
    let mut inverse = cholesky.selected_inverse().unwrap();
    let first = inverse.to_matrix().unwrap();

    let mut factor = Ldlt::builder().factor(cholesky.analysis(), &definite).unwrap();
    inverse.recompute(&factor).unwrap();
    let found = inverse.to_matrix().unwrap();
    assert!(found.values().iter().zip(first.values()).all(|(x, y)| (x - y).abs() < 1e-14));

    factor.refactor(&a).unwrap();
    assert_ne!(factor.analysis().permutation().unwrap(), cholesky.permutation().unwrap());
    assert_eq!(inverse.entries(&factor, &[]).unwrap_err().kind(), ErrorKind::Usage);
    inverse.recompute(&factor).unwrap();
    // The trace of A⁻¹·A is the order.
    let terms = a
        .triplets()
        .map(|(i, j, value)| value * inverse.get(i, j).unwrap() * if i == j { 1.0 } else { 2.0 });
    assert!((terms.sum::<f64>() - n as f64).abs() < 1e-9);

    inverse.recompute(&cholesky).unwrap();
    assert_eq!(inverse.to_matrix().unwrap(), first);
}

#[test]
fn a_singular_matrix_and_an_overflow_are_refused() {
    let of = |entries: &[(usize, usize, f64)]| {
        Ldlt::new(&SparseMatrix::from_triplets(3, 3, entries.iter().copied()).unwrap()).unwrap()
    };
    let mut inverse = of(&[(1, 0, 2.0), (2, 2, -4.0)]).selected_inverse().unwrap();
    assert_eq!(
        (inverse.diagonal().unwrap(), inverse.get(0, 1)),
        (vec![0.0, 0.0, -0.25], Some(0.5))
    );

    let singular = of(&[(1, 0, 2.0), (2, 2, 0.0)]);
    for error in [
        singular.selected_inverse().unwrap_err(),
        singular.inverse_entries(&[(0, 0)]).unwrap_err(),
        inverse.recompute(&singular).unwrap_err(),
    ] {
        assert!(matches!(error, Error::Singular { row: 2, nullity: 1, .. }), "{error}");
    }
    assert_eq!(inverse.get(0, 1), None);

    // The diagonal of this inverse is finite.
    let error = of(&[(1, 0, 1e-310), (2, 2, 1.0)]).selected_inverse().unwrap_err();
    assert!(matches!(error, Error::NotFinite { what: "the inverse", row: 0 | 1, .. }), "{error}");
}

#[test]
fn the_fronts_of_an_inverse_count_towards_the_memory_limit() {
    let (n, mut rng) = (300, Rng::with_seed(8));
    let edges: Vec<_> = (1..n).map(|row| (row, row - 1)).collect();
    let rows = random_order(&mut rng, n);
    let a = indefinite::<f64>(&mut rng, (n, &edges), (&rows, n), Symmetry::Hermitian);
    let invert = |limit: u64| {
        let builder = options(Ordering::Given((0..n).collect()), 1).memory_limit(limit);
        let factor = Ldlt::builder().factor(&builder.analyze(&a).unwrap(), &a).ok()?;
        Some(factor.selected_inverse().map(drop))
    };
    let mut limit = 1 << 16;
    let mut refusals = 0;
    while let result @ (None | Some(Err(_))) = invert(limit) {
        if let Some(Err(error)) = result {
            assert!(matches!(error, Error::FactorTooLarge { .. }), "{error}");
            refusals += 1;
        }
        limit += limit / 16;
    }
    assert!(refusals > 1, "{refusals} refusals");
}
