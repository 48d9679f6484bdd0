//! Constraints that leave the density improper or depend on each other, and other misuse.

use super::{
    ORDERINGS, besag, epsilon, grid, rows_of, second_order_walk, semidefinite, squares, zeros,
};
use crate::problems::for_every_scalar;
use cholla::io::SavedFile;
use cholla::{
    Analysis, Cholesky, Constrained, Constraints, DenseMatrix, Error, Ordering, Result, Scalar,
    SemidefiniteCholesky, SparseMatrix, generate,
};

/// Returns the row that the error names.
#[track_caller]
pub fn assert_improper<T: Scalar>(outcome: Result<Constrained<T>>, expected: usize) -> usize {
    match outcome {
        Err(Error::ImproperDensity { row, nullity, .. }) if nullity == expected => row,
        other => panic!("{other:?}"),
    }
}

/// The weights are not exact, so the null vectors have rounding errors, and C·N is not exactly singular.
fn an_improper_density_is_refused<T: Scalar>() {
    let edges = grid(9).into_iter().chain([(82, 81)]);
    let a = squares::<T>(83, edges.map(|(i, j)| vec![(i, 0.3), (j, -0.3)]));
    let (on_grid, walk) = (|j: usize| f64::from(j < 81), second_order_walk::<T>(15));
    for ordering in &ORDERINGS {
        let factor = semidefinite(&a, ordering, 1);
        let refuses = |rows, entry: &dyn Fn(usize, usize) -> f64| {
            assert_improper(factor.constrained(&zeros(&rows_of(rows, 83, entry))), 2)
        };
        refuses(0, &|_, _| 1.0);
        refuses(1, &|_, _| 1.0);
        assert!(refuses(2, &|i, j| on_grid(j) * (j as f64).powi(i as i32)) > 80);
        let contrast = |j: usize| f64::from(j == 0) - f64::from(j == 80);
        assert!(refuses(2, &|i, j| [contrast(j), 1.0 - on_grid(j)][i]) <= 80);
        refuses(2, &|i, j| [1.0, 1.0 + contrast(j)][i]);

        let even = rows_of::<T>(2, 15, |i, j| (j as f64 - 7.0).powi(2 * i as i32));
        assert_improper(semidefinite(&walk, ordering, 1).constrained(&zeros(&even)), 2);
    }
}

fn dependent_rows_are_refused<T: Scalar>() {
    let a = generate::poisson2d::<T>(2).unwrap();
    let factor = Cholesky::new(&a).unwrap();
    let row = |rows, entry: &dyn Fn(usize, usize) -> f64| {
        let constraints =
            Constraints::from_dense(&rows_of::<T>(rows, 4, entry), &vec![T::ONE; rows]);
        match constraints.and_then(|constraints| factor.constrained(&constraints)) {
            Err(Error::DependentConstraints { row, .. }) => row,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(row(3, &|i, j| [1.0, 0.0, j as f64][i]), 1);
    assert_eq!(row(3, &|i, j| [1.0, j as f64, 1e20 * (0.3 + 0.7 * j as f64)][i]), 2);
    assert_eq!(row(6, &|i, j| (j as f64 - 1.5).powi(i as i32)), 4);
}

/// The rows of a long walk are in units over six decades, and an island lies before it.
fn a_rank_in_doubt_is_refused<T: Scalar>() {
    let [served, refused] = if epsilon::<T>() < 1e-10 { [3000, 20_000] } else { [30, 150] };
    let unit = |row: usize| 0.7 * 10f64.powi(row as i32 % 7 - 3);
    // Beyond its points, the unknowns are independent.
    let walk = |points: usize| {
        let terms = |i: usize| match i {
            2 => vec![(0, 1.0), (1, -1.0)],
            _ if i < points + 2 => vec![(i - 2, 1.0), (i - 1, -2.0), (i, 1.0)],
            _ => vec![(i - 2, 0.0), (i - 1, 0.0), (i, 1.0)],
        };
        let scaled =
            |i| terms(i).into_iter().map(|(row, value)| (row, value * unit(row))).collect();
        squares::<T>(refused + 2, [2].into_iter().chain(4..refused + 2).map(scaled))
    };
    let entry = |i: usize, j: usize| unit(j) * f64::from(j == [0, 2, served + 1][i]);
    let (constraints, ones) =
        (zeros(&rows_of::<T>(3, refused + 2, entry)), vec![T::ONE; refused + 2]);
    let mut factor = semidefinite(&walk(served), &Ordering::Amd, 1);
    assert_eq!(factor.rank().unwrap(), refused - 1);
    assert!(factor.log_pseudo_det().is_ok() && factor.constrained(&constraints).is_ok());

    factor.refactor(&walk(refused)).unwrap();
    let mut file = Vec::new();
    factor.write_to(&mut file).unwrap();
    let loaded = SavedFile::read_from(&file[..], "file")
        .unwrap()
        .into_semidefinite::<T>(&Analysis::builder())
        .unwrap();
    for outcome in [
        factor.log_pseudo_det().map(drop),
        factor.inverse_diagonal().map(drop),
        factor.selected_inverse().map(drop),
        factor.inverse_entries(&[(0, 0)]).map(drop),
        factor.sample(&ones).map(drop),
        factor.solve_minimum_norm(&ones).map(drop),
        factor.constrained(&constraints).map(drop),
        loaded.log_pseudo_det().map(drop),
    ] {
        assert!(matches!(outcome, Err(Error::RankInDoubt { row: 2.., .. })), "{outcome:?}");
    }
    assert!(factor.log_det().is_ok() && factor.null_space().is_ok());
}

for_every_scalar!(
    an_improper_density_is_refused,
    dependent_rows_are_refused,
    a_rank_in_doubt_is_refused
);

#[test]
fn wrong_sizes_and_numbers_are_refused() {
    let factor = SemidefiniteCholesky::new(&besag::<f64>(4, &grid(2))).unwrap();
    let message = |outcome: Result<()>| outcome.unwrap_err().to_string();
    let row = |value: f64| DenseMatrix::from_fn(1, 4, |_, _| value).unwrap();
    assert!(
        message(Constraints::from_dense(&row(1.0), &[]).map(drop)).contains("expected 1, found 0")
    );
    assert!(
        message(Constraints::from_dense(&row(f64::NAN), &[0.0]).map(drop))
            .contains("(1, 1) of the matrix of the")
    );
    assert!(
        message(Constraints::from_dense(&row(1e-300), &[1e300]).map(drop))
            .contains("right-hand side")
    );
    let wrong = factor.constrained(&Constraints::sum_to_zero(5).unwrap());
    assert!(message(wrong.map(drop)).contains("expected 4, found 5"));

    let field = factor.constrained(&Constraints::sum_to_zero(4).unwrap()).unwrap();
    assert!(message(field.mean(&[0.0; 3]).map(drop)).contains("expected 4, found 3"));
    assert!(
        message(field.sample(&[0.0, f64::INFINITY, 0.0, 0.0]).map(drop))
            .contains("(2, 1) of the draws")
    );
    assert!(message(field.sample_canonical(&[0.0; 4], &[0.0; 5]).map(drop)).contains("found 5"));
    assert!(message(field.inverse_entries(&[(4, 0)]).map(drop)).contains("outside"));
    // Entries from solves without the constraints would not fit the selected ones.
    let inverse = field.selected_inverse().unwrap();
    assert!(message(inverse.entries(&factor, &[(0, 3)]).map(drop)).contains("not the one"));

    let empty =
        SemidefiniteCholesky::<f64>::new(&SparseMatrix::from_triplets(0, 0, []).unwrap()).unwrap();
    assert_eq!((empty.log_pseudo_det().unwrap(), empty.sample(&[]).unwrap()), (0.0, vec![]));
    assert!(empty.inverse_diagonal().unwrap().is_empty());
}

#[test]
fn a_factor_that_has_changed_cannot_be_attached() {
    let (a, sum) = (generate::poisson2d::<f64>(3).unwrap(), Constraints::sum_to_zero(9).unwrap());
    let (mut factor, w) =
        (Cholesky::new(&a).unwrap(), SparseMatrix::from_triplets(9, 1, [(0, 0, 1.0)]).unwrap());
    type Change<'a> = &'a dyn Fn(&mut Cholesky<f64>) -> Result<()>;
    let changes: [Change; 5] = [
        &|factor| factor.refactor(&a),
        &|factor| factor.update(&w).map(drop),
        &|factor| factor.downdate(&w).map(drop),
        &|factor| factor.refactor_columns(&a, &[0]).map(drop),
        &|factor| Cholesky::new(&a).map(|new| *factor = new),
    ];
    for change in changes {
        let detached = factor.constrained(&sum).unwrap().detach();
        assert!(detached.attach(&factor).is_ok());
        change(&mut factor).unwrap();
        assert!(matches!(detached.attach(&factor), Err(Error::FactorChanged)));
    }
    assert!(factor.refactor(&a.shifted(-4.0).unwrap()).is_err());
    assert!(matches!(factor.constrained(&sum), Err(Error::InvalidFactor)));
}

#[test]
fn the_vectors_of_the_constraints_count_towards_the_memory_limit() {
    let a = generate::poisson2d::<f64>(30).unwrap();
    let analysis = Analysis::builder().memory_limit(1 << 20).analyze(&a).unwrap();
    let factor = analysis.factor(&a).unwrap();
    let fixing = |count: usize| zeros(&rows_of::<f64>(count, 900, |i, j| f64::from(i == j)));
    assert!(factor.constrained(&fixing(2)).unwrap().inverse_diagonal().is_ok());
    assert!(matches!(factor.constrained(&fixing(200)), Err(Error::FactorTooLarge { .. })));
}
