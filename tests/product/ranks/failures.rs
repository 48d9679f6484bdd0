//! An error on one rank is the same error on all, and the one that a single process gives.

use super::{share, with_large_panels};
use crate::problems::executor;
use crate::threads_as_ranks::{on_ranks, rows_of};
use cholla::generate::{poisson2d, poisson3d};
use cholla::mpi::{self, Communicator};
use cholla::{
    Analysis, Cholesky, Complex64, DenseMatrix, Error, ErrorKind, Ldlt, MatrixRef, Result, Scalar,
    SparseMatrix, Symmetry,
};
use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The error of some work on three ranks, which must be the same on all.
fn error_of<R>(work: impl Fn(&Communicator) -> Result<R> + Sync) -> String {
    let errors = on_ranks(3, 0, |world| format!("{:?}", work(world).err().expect("it fails")));
    assert!(errors.iter().all(|error| *error == errors[0]), "{errors:?}");
    errors[0].clone()
}

fn factor<T: Scalar>(world: &Communicator, a: &SparseMatrix<T>) -> Result<mpi::Factor<T>> {
    let own = rows_of(a, &world.even_rows(a.rows()));
    mpi::Analysis::new(world, &own)?.factor(&own)
}

fn with_entry<T: Scalar>(
    a: &SparseMatrix<T>,
    (row, column): (usize, usize),
    value: T,
) -> SparseMatrix<T> {
    let others = a.triplets().filter(|&(i, j, _)| (i, j) != (row, column));
    SparseMatrix::from_triplets(a.rows(), a.columns(), others.chain([(row, column, value)]))
        .unwrap()
}

fn assert_refused_alike<T: Scalar>(a: &SparseMatrix<T>) {
    assert_eq!(error_of(|world| factor(world, a)), format!("{:?}", Cholesky::new(a).unwrap_err()));
}

#[test]
fn a_bad_matrix_gets_the_error_of_one_process() {
    let a = poisson2d::<f64>(12).unwrap();
    let floating = a
        .triplets()
        .filter(|(i, j, _)| i != j)
        .flat_map(|(i, j, _)| [(i, j, -0.1), (i, i, 0.1), (j, j, 0.1)]);
    for bad in [
        with_entry(&a, (100, 99), f64::NAN),
        with_entry(&a, (143, 143), f64::INFINITY),
        with_entry(&a.mirrored().unwrap(), (50, 62), -1.001),
        with_entry(&a.mirrored().unwrap(), (140, 3), 0.5),
        SparseMatrix::from_triplets(144, 144, a.triplets().filter(|&(i, j, _)| (i, j) != (77, 77)))
            .unwrap(),
        SparseMatrix::from_triplets(144, 144, floating).unwrap(),
        SparseMatrix::from_triplets(144, 150, a.triplets()).unwrap(),
    ] {
        assert_refused_alike(&bad);
    }
    let a = poisson2d::<Complex64>(12).unwrap();
    assert_refused_alike(&with_entry(&a, (90, 90), Complex64::new(4.0, 0.1)));
    assert_refused_alike(
        &with_entry(&a, (91, 90), Complex64::I).with_symmetry(Symmetry::Symmetric),
    );
}

/// Rows 1 and 60 are in tiny units, so only the row that joins them explains the difference in their entry.
#[test]
fn a_difference_that_the_neighbours_explain_is_accepted() {
    let rest = (0..90).filter(|row| ![1, 30, 60].contains(row)).map(|row| (row, row, 1.0));
    let with = |difference: f64| {
        let lower = [(30, 1, 1e-4), (60, 30, 1e4)]
            .into_iter()
            .flat_map(|(i, j, value)| [(i, j, value), (j, i, value)]);
        let entries =
            [(1, 1, 4e-8), (30, 30, 1.0), (60, 60, 4e8), (60, 1, difference), (1, 60, 0.0)];
        SparseMatrix::from_triplets(90, 90, lower.chain(entries).chain(rest.clone())).unwrap()
    };
    let expected = Cholesky::new(&with(1e-14)).unwrap().log_det().unwrap();
    assert_eq!(
        on_ranks(3, 0, |world| factor(world, &with(1e-14)).unwrap().log_det().unwrap()),
        [expected; 3]
    );
    assert_refused_alike(&with(1e-10));
}

#[test]
fn the_first_bad_pivot_is_reported_wherever_it_is() {
    let (large, natural) = with_large_panels::<f64>(&mut Rng::with_seed(0));
    for (a, options, size, step) in
        [(poisson3d(9).unwrap(), Analysis::builder(), 4, 13), (large, natural, 8, 500)]
    {
        let (mut expected, order) = (options.analyze(&a).unwrap().factor(&a).unwrap(), a.rows());
        let spoiled = |row: usize| {
            with_entry(
                &with_entry(&a, (row, row), -1.0),
                ((row + 401) % order, (row + 401) % order),
                0.0,
            )
        };
        let rows = || (0..order).step_by(step);
        let errors = Vec::from_iter(
            rows().map(|row| format!("{:?}", expected.refactor(&spoiled(row)).unwrap_err())),
        );
        expected.refactor(&a).unwrap();
        on_ranks(size, 0, |world| {
            let (analysis, own) = share(world, &a, &options, 1);
            let (mut factor, b) = (analysis.factor(&own).unwrap(), vec![1.0; own.rows()]);
            for (row, error) in rows().zip(&errors) {
                assert_eq!(
                    &format!(
                        "{:?}",
                        factor.refactor(&rows_of(&spoiled(row), &analysis.rows())).unwrap_err()
                    ),
                    error
                );
                assert!(matches!(factor.solve(&b), Err(Error::InvalidFactor)));
            }
            factor.refactor(&own).unwrap();
            assert_eq!(factor.log_det().unwrap(), expected.log_det().unwrap());
        });
    }
}

#[test]
fn a_bad_argument_on_one_rank_fails_on_all_and_changes_nothing() {
    let a = poisson2d::<f64>(12).unwrap();
    for culprit in 0..3 {
        let errors = on_ranks(3, 0, |world| {
            let (mut factor, is_bad) = (factor(world, &a).unwrap(), world.rank() == culprit);
            let (own, first) = (rows_of(&a, &world.even_rows(144)), world.even_rows(144).start);
            let before = factor.solve(&[1.0; 48]).unwrap();
            let mut b = DenseMatrix::from_fn(48, 20, |row, column| {
                if is_bad && (row, column) == (5, 18) { f64::NAN } else { 1.0 }
            })
            .unwrap();
            let (starts, mut columns) =
                (Vec::from_iter(0..=48usize), Vec::from_iter(first..first + 48));
            columns[3] = if is_bad { 144 } else { columns[3] };
            let errors = [
                factor.solve(&vec![1.0; 48 + usize::from(is_bad)]).map(drop),
                factor.solve(&DenseMatrix::zeros(48, 1 + usize::from(is_bad)).unwrap()).map(drop),
                factor.solve_in_place(&mut b),
                factor.solve(&vec![if is_bad { f64::MAX } else { 1.0 }; 48]).map(drop),
                factor.refactor_values(&own.values()[usize::from(is_bad)..]),
                factor.refactor(&MatrixRef::from_rows(48, 144, &starts, &columns, &[1.0; 48])),
                factor.refactor(&if is_bad {
                    with_entry(&own, (40, (first + 10) % 144), 1.0)
                } else {
                    own.clone()
                }),
                factor.refactor_shifted(&own, &[0.0; 48]),
                if is_bad {
                    factor.condition(&own).map(drop)
                } else {
                    factor.solve(&[1.0; 48]).map(drop)
                },
                world.agree(if is_bad { Err(Error::NoValues) } else { Ok(()) }),
            ];
            assert!(
                b.values().iter().all(|&entry| entry == 1.0 || entry.is_nan())
                    && factor.solve(&[1.0; 48]).unwrap() == before
            );
            errors.map(|result| {
                result.map_err(|error| (error.kind(), error.to_string())).unwrap_err()
            })
        });
        assert!(errors.iter().all(|own| *own == errors[0]), "{errors:?}");
        let expected = [
            "rows of the right-hand side on this rank".into(),
            "columns of the right-hand side on every rank".into(),
            format!("entry ({}, 19) of the right-hand side", 48 * culprit + 6),
            "of the solution".into(),
            "values of the matrix".into(),
            format!("among the rows of rank {culprit}, row 3, counted from 0"),
            format!("entry ({}, {}) is outside", 48 * culprit + 41, 48 * culprit + 11),
            "invalid shifts".into(),
            "the ranks differ in their call".into(),
            Error::NoValues.to_string(),
        ];
        errors[0]
            .iter()
            .zip(expected)
            .for_each(|((_, message), part)| assert!(message.contains(&part), "{message}"));
    }
}

#[test]
fn what_cannot_be_done_across_ranks_is_refused() {
    let a = poisson2d::<f64>(12).unwrap();
    let analyze = |world: &Communicator, options: cholla::AnalysisBuilder| {
        let (own, options) = (
            rows_of(&a, &world.even_rows(144)),
            if world.rank() == 1 { options } else { Analysis::builder() },
        );
        mpi::Analysis::with_options(world, &own, &options).map(|analysis| (analysis, own))
    };
    let pivoted = error_of(|world| {
        analyze(world, Analysis::builder())
            .and_then(|(analysis, own)| analysis.factor_ldlt(&own, &Ldlt::builder(), None))
    });
    assert!(pivoted.contains("threshold pivoting is not available across ranks"), "{pivoted}");
    assert!(
        error_of(|world| analyze(world, Analysis::builder().scratch(".")))
            .contains("scratch folder")
    );
    let limited = error_of(|world| {
        analyze(world, Analysis::builder().memory_limit(1000))
            .and_then(|(analysis, own)| analysis.factor(&own))
    });
    assert!(limited.starts_with("FactorTooLarge") && limited.contains("limit: 1000"), "{limited}");
}

#[test]
fn a_panic_in_one_rank_s_callback_stops_the_others() {
    let a = poisson2d::<f64>(12).unwrap();
    let outcomes = on_ranks(3, 0, |world| {
        let (own, rank) = (rows_of(&a, &world.even_rows(144)), world.rank());
        let watched = executor(1).with_progress(move |progress| {
            assert!(
                rank != 2 || progress.phase() != cholla::Phase::Factorization,
                "this panic is expected"
            );
            std::ops::ControlFlow::Continue(())
        });
        let analysis =
            mpi::Analysis::with_options(world, &own, &Analysis::builder().executor(&watched))
                .unwrap();
        let outcome =
            catch_unwind(AssertUnwindSafe(|| analysis.factor(&own).unwrap_err().kind())).ok();
        world.agree(Ok(outcome)).unwrap()
    });
    assert_eq!(outcomes, [Some(ErrorKind::Resources), Some(ErrorKind::Resources), None]);
}

#[test]
fn ranks_that_take_different_factors_or_analyses_are_refused() {
    let a = poisson2d::<f64>(12).unwrap();
    let two = |world: &Communicator| {
        [a.clone(), a.shifted(1.0).unwrap()].map(|a| factor(world, &a).unwrap())
    };
    let solving = error_of(|world| two(world)[world.rank() % 2].solve(&vec![1.0; 48]));
    let factoring = error_of(|world| {
        two(world)[world.rank() % 2].analysis().factor(&rows_of(&a, &world.even_rows(144)))
    });
    assert!(solving.contains("the ranks differ") && factoring == solving, "{solving} {factoring}");
}
