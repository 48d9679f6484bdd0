//! Conjugate gradients and refinement.

use super::model::{Model, dense, in_units, over, times, units};
use super::{assert_right, for_each_case, unless_refused, wide};
use crate::kronecker::line;
use cholla::iterative::{
    ConjugateGradients, HermitianOperator, Identity, Operator, Preconditioner,
};
use cholla::{Cholesky, IncompleteCholesky, Kronecker, SparseMatrix, generate};

#[test]
fn conjugate_gradients_with_any_operator_preconditioner_and_guess() {
    for_each_case(6, |rng, kind, is_scattered| {
        let Model { stiffness, load } = Model::new(rng, kind, [5, 12]);
        let (n, expected) = (load.len(), wide::solve(dense(&stiffness), &load, false));
        let units = units(rng, n, is_scattered);
        let (a, b) = (in_units(&stiffness, &units), times(&load, &units));
        let stored = HermitianOperator::new(&a).unwrap();
        let closure = |x: &[f64], y: &mut [f64]| stored.apply(x, y);
        let stiffer = a.triplets().map(|(i, j, x)| (i, j, if i == j { 1.1 * x } else { x }));
        let stale = Cholesky::new(&SparseMatrix::from_triplets(n, n, stiffer).unwrap()).unwrap();
        let incomplete = IncompleteCholesky::new(&a).unwrap();
        let preconditioners: [(&str, &dyn Preconditioner<f64>); 3] =
            [("none", &Identity), ("incomplete", &incomplete), ("stale", &stale)];
        for (name, preconditioner) in preconditioners {
            for (form, operator) in
                [("stored", &stored as &dyn Operator<f64>), ("closure", &closure)]
            {
                // No guess, one that is right only on the held rows, and a wild one.
                for guess in 0..3 {
                    let start = |row: usize| match guess {
                        1 if row < 5 => expected[row],
                        2 => 1e9 * (rng.f64() - 0.5),
                        _ => 0.0,
                    };
                    let mut x = over(&(0..n).map(start).collect::<Vec<_>>(), &units);
                    let what = &format!("{name}, {form}, guess {guess}");
                    let end =
                        ConjugateGradients::new().improve(operator, preconditioner, &b, &mut x);
                    if unless_refused(end, kind.is_well_posed(), what).is_some() {
                        let share = if kind.is_well_posed() { 1e-6 } else { 1e-2 };
                        assert_right(&times(&x, &units), &expected, share, what);
                    }
                }
            }
        }
    });
}

#[test]
fn conjugate_gradients_on_a_kronecker_form_with_penalties() {
    let mut held = line(9);
    held.values_mut()[0] = 1e30;
    let form = Kronecker::product(&[&held, &line(7)]).unwrap();
    let (expected, mut b) =
        ((0..63).map(|row| f64::from(row).cos()).collect::<Vec<_>>(), [0.0; 63]);
    form.apply(&expected, &mut b).unwrap();
    for preconditioner in [&form as &dyn Preconditioner<f64>, &Identity] {
        let (x, _) = ConjugateGradients::new().solve(&form, preconditioner, &b).unwrap();
        assert_right(&x, &expected, 1e-6, "a product");
    }
}

#[test]
fn conjugate_gradients_chase_neither_a_decay_nor_a_part_without_load() {
    let a = generate::poisson2d::<f64>(60).unwrap().shifted(20.0).unwrap();
    let b: Vec<f64> = (0..3600).map(|row| f64::from(row == 0)).collect();
    let method = ConjugateGradients::new();
    let (_, end) = method.solve(&HermitianOperator::new(&a).unwrap(), &Identity, &b).unwrap();
    assert!(end.iterations() <= 10, "{end:?}");

    let chain = line(30);
    let both = chain.triplets().chain(chain.triplets().map(|(i, j, x)| (i + 30, j + 30, 0.7 * x)));
    let a = HermitianOperator::new(&SparseMatrix::from_triplets(60, 60, both).unwrap()).unwrap();
    let (b, mut x) = ((0..60).map(|row| f64::from(row < 30)).collect::<Vec<_>>(), [0.3; 60]);
    let end = method.improve(&a, &Identity, &b, &mut x).unwrap();
    assert!(end.iterations() <= 60 && (x[0] - 15.0).abs() < 1e-8 && x[45].abs() < 1e-8, "{end:?}");
}

#[test]
fn refinement_with_a_stale_factor_reaches_every_row() {
    for_each_case(6, |rng, kind, is_scattered| {
        let Model { stiffness, load } = Model::new(rng, kind, [5, 12]);
        let (n, expected) = (load.len(), wide::solve(dense(&stiffness), &load, false));
        let units = units(rng, n, is_scattered);
        let (a, b) = (in_units(&stiffness, &units), times(&load, &units));
        // Only the last rows differ, so the largest are right from the start.
        let stiffer =
            a.triplets().map(|(i, j, x)| (i, j, if i == j && i > 50 { 1.2 * x } else { x }));
        let stale = Cholesky::new(&SparseMatrix::from_triplets(n, n, stiffer).unwrap()).unwrap();
        if let Some(x) = unless_refused(stale.solve_refined(&a, &b), kind.is_well_posed(), "x") {
            let share = if kind.is_well_posed() { 1e-8 } else { 0.1 };
            assert_right(&times(x.solution(), &units), &expected, share, "x");
        }
    });
}
