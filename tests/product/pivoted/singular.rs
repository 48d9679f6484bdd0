//! Matrices of known rank, and ill-conditioned ones that must keep their full rank.

use super::{Problem, any_ordering, decades, epsilon, for_seeds, maker, signs, symmetry_of};
use crate::problems::for_every_scalar;
use cholla::{Analysis, Complex64, Ldlt, Ordering, Scalar, Symmetry, generate};

fn products_of_low_rank<T: Scalar>() {
    for_seeds(40, &mut |seed| {
        let (maker, symmetry) = (&mut maker::<T>(seed), symmetry_of::<T>(seed));
        let is_large = seed % 20 == 19;
        let n = if is_large { maker.rng.usize(1500..3000) } else { maker.rng.usize(1..80) };
        let rank = n - maker.rng.usize(1..=n.min(40));
        // The chains must be short enough for the precision. The next test has long ones.
        let links = if is_large && epsilon::<T>() > 1e-10 { 0.1 } else { 0.3 };
        let (entries, negative) = maker.low_rank([n, rank], links, symmetry == Symmetry::Hermitian);
        let decades = [0.0, decades::<T>()][seed as usize / 2 % 2];
        let problem = Problem::new(n, entries, symmetry).in_units(&mut maker.rng, decades);
        let factor = problem.factor::<T>(if is_large {
            Ordering::Auto
        } else {
            any_ordering(&mut maker.rng, n)
        });
        problem.assert_nullity(&factor, maker, n - rank);
        if symmetry == Symmetry::Hermitian {
            assert_eq!(signs(&factor), [rank - negative, negative, n - rank]);
        }
    });
}

/// No pivot is small in such a matrix, until the rows in which its null vectors are greatest come last.
fn null_vectors_that_decay_are_found<T: Scalar>() {
    for_seeds(6, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let (n, nullity) = (maker.rng.usize(500..2000), maker.rng.usize(10..40));
        let (entries, negative) = maker.low_rank([n, n - nullity], 1.0, true);
        // The updates of a null pivot are dropped, and may here be as great as is allowed.
        let problem = Problem { slack: 20.0, ..Problem::hermitian(n, entries) };
        let factor = problem.factor::<T>(Ordering::Auto);
        assert_eq!(signs(&factor), [n - nullity - negative, negative, nullity]);
        problem.assert_nullity(&factor, maker, nullity);
    });
}

/// After a few pivots, all that remains of the front is rounding errors.
fn a_dense_matrix_may_have_hundreds_of_null_pivots<T: Scalar>() {
    for_seeds(2, &mut |seed| {
        let (maker, n, rank) = (&mut maker::<T>(seed), 500, 12);
        let c = Vec::from_iter((0..n * rank).map(|_| maker.entry()));
        let term = |i: usize, j: usize, k: usize| {
            c[i * rank + k] * c[j * rank + k].conj() * [0.25, -0.25][k % 2]
        };
        let places = (0..n).flat_map(|i| (0..=i).map(move |j| (i, j)));
        let entries = places.map(|(i, j)| (i, j, (0..rank).map(|k| term(i, j, k)).sum())).collect();
        let problem = Problem::hermitian(n, entries);
        let factor = problem.factor::<T>(Ordering::Auto);
        assert_eq!(signs(&factor), [rank / 2, rank / 2, n - rank]);
        problem.assert_solves(&factor, maker, 1);
    });
}

fn flows_with_free_pressures<T: Scalar>() {
    for_seeds(16, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let (side, grids) =
            (maker.rng.usize(if seed % 8 < 6 { 2..9 } else { 20..35 }), maker.rng.usize(1..3));
        let (entries, edges, nodes) = maker.flow(side, grids, 2.0);
        let decades = [0.0, decades::<T>()][seed as usize % 2];
        let problem = Problem::hermitian(edges + nodes, entries).in_units(&mut maker.rng, decades);
        let ordering =
            if side < 9 { any_ordering(&mut maker.rng, edges + nodes) } else { Ordering::Auto };
        let factor = problem.factor::<T>(ordering);
        assert_eq!(signs(&factor), [edges, nodes - grids, grids]);
        problem.assert_nullity(&factor, maker, grids);
    });
}

/// With one pressure fixed, the weights may be those of the last steps of an interior point method.
fn weights_of_any_size_leave_the_rank_full<T: Scalar>() {
    for_seeds(16, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let (side, digits) = (maker.rng.usize(2..20), -epsilon::<T>().log10());
        let (mut entries, edges, nodes) =
            maker.flow(side, 1, digits * [0.4, 0.8][seed as usize % 2]);
        entries.retain(|entry| entry.0 + 1 < edges + nodes);
        let problem = Problem::hermitian(edges + nodes - 1, entries);
        let factor = problem.factor::<T>(Ordering::Auto);
        assert_eq!(signs(&factor), [edges, nodes - 1, 0]);
        problem.assert_solves(&factor, maker, 1);
    });
}

/// The least eigenvalue of a grid's Laplacian is moved to either side of zero, by 200 roundings of the norm.
fn an_eigenvalue_clear_of_rounding_keeps_its_sign<T: Scalar>() {
    for (side, sign) in [3, 10, 40].into_iter().flat_map(|side| [(side, 1.0), (side, -1.0)]) {
        let least = 8.0 * (std::f64::consts::FRAC_PI_2 / (side + 1) as f64).sin().powi(2);
        let shift = sign * 1600.0 * epsilon::<T>() - least;
        let grid = generate::poisson2d::<f64>(side).unwrap().shifted(shift).unwrap();
        let problem = Problem::hermitian(
            side * side,
            grid.triplets().map(|(i, j, x)| (i, j, x.into())).collect(),
        );
        let negative = usize::from(sign < 0.0);
        assert_eq!(
            signs(&problem.factor::<T>(Ordering::Auto)),
            [side * side - negative, negative, 0]
        );
    }
}

for_every_scalar!(
    products_of_low_rank,
    null_vectors_that_decay_are_found,
    a_dense_matrix_may_have_hundreds_of_null_pivots,
    flows_with_free_pressures,
    weights_of_any_size_leave_the_rank_full,
    an_eigenvalue_clear_of_rounding_keeps_its_sign,
);

#[test]
fn a_fine_beam_is_not_singular() {
    // [I T; T 0] for the second difference T. Its condition number is 2e12.
    let (n, mut entries) = (1000, Vec::new());
    for row in 0..n {
        entries.extend([(row, row, 1.0), (n + row, row, 2.0)]);
        entries.extend(
            (row > 0)
                .then(|| [(n + row, row - 1, -1.0), (n + row - 1, row, -1.0)])
                .into_iter()
                .flatten(),
        );
    }
    let problem =
        Problem::hermitian(2 * n, entries.into_iter().map(|(i, j, x)| (i, j, x.into())).collect());
    for ordering in [Ordering::Auto, Ordering::Natural, Ordering::NestedDissection] {
        assert_eq!(signs(&problem.factor::<f64>(ordering)), [n, n, 0]);
    }
}

#[test]
fn a_null_threshold_sets_the_rank() {
    let entries = [(0, 0, 1.0), (1, 0, 1.0), (1, 1, 1.0 - 1e-9), (2, 2, -1e-30)];
    let a = Problem::hermitian(3, entries.map(|(i, j, x)| (i, j, Complex64::from(x))).to_vec())
        .matrix::<f64>();
    for (threshold, expected) in [(1e-6, [1, 1, 1]), (1e-12, [1, 2, 0]), (0.0, [1, 2, 0])] {
        let factor =
            Ldlt::builder().null_threshold(threshold).factor(&Analysis::new(&a).unwrap(), &a);
        assert_eq!(signs(&factor.unwrap()), expected);
    }
}
