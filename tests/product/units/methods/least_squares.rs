//! Least squares.

use super::model::{self, Kind, Model, Triplets, decades, dense, in_units, times, units};
use super::wide::{self, Wide, square};
use super::{assert_right, for_each_case, unless_refused};
use cholla::{LeastSquares, SparseMatrix};

/// Solves with the rows times `weights` and the columns in `units`, and compares with the solution of
/// the augmented system [W⁻² A; Aᵀ 0].
#[track_caller]
fn check_least_squares(a: &Triplets, [b, weights, units]: [&[f64]; 3], is_well_posed: bool) {
    let (m, n) = (b.len(), units.len());
    let plain = SparseMatrix::from_triplets(m, n, a.iter().copied()).unwrap();
    let augmented = square(m + n, |i, j| match (i.min(j), i.max(j)) {
        (row, column) if row < m && column >= m => {
            Wide::of(plain.get(row, column - m).unwrap_or(0.0))
        }
        _ if i == j && i < m => Wide::of(weights[i].powi(-2)),
        _ => Wide::default(),
    });
    let expected = wide::solve(augmented, &[b, &vec![0.0; n]].concat(), true);
    let entries = plain.triplets().map(|(i, j, value)| (i, j, value * weights[i] * units[j]));
    let a = SparseMatrix::from_triplets(m, n, entries).unwrap();
    let fit = LeastSquares::new(&a).and_then(|factor| factor.solve(&times(b, weights)));
    if let Some(fit) = unless_refused(fit, is_well_posed, "least squares") {
        let share = if is_well_posed { 1e-8 } else { 1e-4 };
        assert_right(
            &times(fit.solution().values(), units),
            &expected[m..],
            share,
            "least squares",
        );
    }
}

#[test]
fn least_squares_with_a_square_matrix_that_has_penalties() {
    for_each_case(4, |rng, kind, is_scattered| {
        let Model { stiffness, load } = Model::new(rng, kind, [3, 6]);
        let (n, expected) = (load.len(), wide::solve(dense(&stiffness), &load, false));
        let units = units(rng, n, is_scattered);
        let a = in_units(&stiffness, &units).mirrored().unwrap();
        let fit = LeastSquares::new(&a).and_then(|factor| factor.solve(&times(&load, &units)));
        // The normal equations square the condition number of a tie.
        if let Some(fit) =
            unless_refused(fit, kind.is_well_posed() && kind != Kind::Tied, "the fit")
        {
            assert_right(&times(fit.solution().values(), &units), &expected, 1e-6, "the fit");
        }
    });
}

#[test]
fn least_squares_with_constraints_by_weighting_and_with_any_weights() {
    let (m, n) = (36, 12);
    for_each_case(4, |rng, _, is_scattered| {
        let mut a: Triplets = (0..m).map(|row| (row, row % n, 1.5 + rng.f64())).collect();
        let single = rng.usize(0..3);
        for row in single..m {
            a.extend([1, 4].map(|step| (row, (row + step + row / n) % n, rng.f64() - 0.5)));
        }
        let units = units(rng, n, is_scattered);
        let b: Vec<f64> = (0..m).map(|row| if row == 3 { 0.0 } else { rng.f64() - 0.5 }).collect();
        let power = |size: f64| 2f64.powi(size.log2() as i32);
        let common = power(decades(rng, 3.0, 30.0));
        let heavy = |row: usize| if row < 5 { common } else { 1.0 };
        check_least_squares(&a, [&b, &(0..m).map(heavy).collect::<Vec<_>>(), &units], true);
        let heavy = |row: usize| if row < 5 { power(decades(rng, 10.0, 30.0)) } else { 1.0 };
        check_least_squares(&a, [&b, &(0..m).map(heavy).collect::<Vec<_>>(), &units], true);

        // With any weights, rows that contradict one another may be refused, and others may not.
        let weights = model::units(rng, m, true);
        check_least_squares(&a, [&b, &weights, &units], false);
        a.iter_mut().for_each(|entry| entry.2 = (64.0 * entry.2).round());
        let (x, mut b) =
            ((0..n).map(|_| f64::from(rng.i32(-3..4))).collect::<Vec<_>>(), vec![0.0; m]);
        a.iter().for_each(|&(row, column, value)| b[row] += value * x[column]);
        check_least_squares(&a, [&b, &weights, &units], true);
    });
}
