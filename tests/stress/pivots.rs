//! Each pivot of each kind of factor, spoiled in turn.
//!
//! No earlier pivot depends on a diagonal entry, so the row to blame is the one that was spoiled.

use crate::alone;
use crate::problem::{Matrix, Problem};
use crate::trial::bits;
use cholla::generate::poisson3d;
use cholla::iterative::Preconditioner;
use cholla::{
    Compression, Error, Executor, IncompleteCholesky, Ldlt, Result, SemidefiniteCholesky,
};

const NEGATIVE_OR_NOT_FINITE: [f64; 4] = [-1.0, f64::NAN, -1e300, f64::INFINITY];

fn blamed(error: &Error) -> Option<usize> {
    match *error {
        Error::NotPositiveDefinite { row, .. } | Error::NotSemidefinite { row, .. } => Some(row),
        Error::NotFinite { row, column, .. } if row == column => Some(row),
        Error::InMatrix { index: 1, ref error, .. } => blamed(error),
        _ => None,
    }
}

/// `refactor` is told which row differs. After each failure the solver must refuse to answer, and
/// after the next success it must have its first bits.
#[track_caller]
fn spoil<S>(
    (a, rows, values): (&Matrix, &[usize], &[f64]),
    mut solver: S,
    refactor: &dyn Fn(&mut S, &Matrix, usize) -> Result<()>,
    answer: &dyn Fn(&mut S) -> Result<Vec<f64>>,
) {
    let expected = bits(&answer(&mut solver).unwrap());
    for (&row, &value) in rows.iter().zip(values.iter().cycle()) {
        let mut spoiled = a.clone();
        spoiled.values_mut()[a.position(row, row).unwrap()] = value;
        let error = refactor(&mut solver, &spoiled, row).err();
        assert_eq!(error.as_ref().and_then(blamed), Some(row), "{value} gives {error:?}");
        assert!(matches!(answer(&mut solver), Err(Error::InvalidFactor)), "{value} in row {row}");
        refactor(&mut solver, a, row).unwrap();
        assert!(bits(&answer(&mut solver).unwrap()) == expected, "{value} in row {row}");
    }
}

/// Spoils every `step`th pivot from the last.
fn spoil_every_kind(side: usize, threads: usize, step: usize, values: &[f64]) {
    let executor = Executor::builder().threads(threads).build().unwrap();
    let problem = Problem::new(&poisson3d(side).unwrap(), &executor);
    let Problem { a, b, analysis, kept: (kept, last), options, .. } = &problem;
    let rows: Vec<usize> =
        analysis.permutation().unwrap().into_iter().rev().step_by(step).collect();
    let (case, factor) = ((a, &rows[..], values), || analysis.factor(a).unwrap());

    spoil(case, factor(), &|it, a, _| it.refactor(a), &|it| it.solve(b));
    spoil(case, factor(), &|it, a, row| it.refactor_columns(a, &[row]).map(drop), &|it| {
        it.solve(b)
    });
    let semidefinite = SemidefiniteCholesky::builder().factor(analysis, a).unwrap();
    spoil(case, semidefinite, &|it, a, _| it.refactor(a), &|it| it.solve(b));
    let mixed = analysis.factor_mixed(a).unwrap();
    spoil(case, mixed, &|it, a, _| it.refactor(a), &|it| Ok(vec![it.log_det()?]));
    let clustered = analysis.with_compression(Compression::new().block_size(16)).unwrap();
    spoil(case, clustered.factor_compressed(a).unwrap(), &|it, a, _| it.refactor(a), &|it| {
        it.solve(b)
    });
    let batch = analysis.factor_batch(&[a; 3]).unwrap();
    spoil(case, batch, &|it, second, _| it.refactor(&[a, second, a]), &|it| {
        it.factors()[1].solve(b)
    });
    let rough = IncompleteCholesky::builder().analysis(options.clone()).factor(a).unwrap();
    spoil(case, rough, &|it, a, _| it.refactor(a), &|it| {
        let mut z = b.clone();
        it.precondition(b, &mut z).map(|()| z)
    });
    let inner: Vec<usize> = rows.iter().copied().filter(|row| !kept.contains(row)).collect();
    let schur = last.factor_schur(a, kept).unwrap();
    // A negative pivot is no error here.
    let not_finite: Vec<f64> = values.iter().map(|value| value * f64::INFINITY).collect();
    spoil((a, &inner, &not_finite), schur, &|it, a, _| it.refactor(a), &|it| {
        Ok(it.complement()?.values().to_vec())
    });
    let signed = Ldlt::builder().factor(analysis, a).unwrap();
    spoil((a, &rows, &not_finite), signed, &|it, a, _| it.refactor(a), &|it| it.solve(b));

    // A downdate that fails leaves the factor as it was.
    let (mut factor, expected) = (factor(), bits(&problem.factor.solve(b).unwrap()));
    for &row in &rows {
        let w = Matrix::from_triplets(a.rows(), 1, [(row, 0, 3.0)]).unwrap();
        assert_eq!(blamed(&factor.downdate(&w).unwrap_err()), Some(row));
        assert!(bits(&factor.solve(b).unwrap()) == expected, "row {row}");
    }
}

#[test]
fn a_spoiled_pivot_is_named_and_forgotten() {
    let _alone = alone();
    spoil_every_kind(4, 1, 1, &NEGATIVE_OR_NOT_FINITE);
    spoil_every_kind(14, 3, 701, &NEGATIVE_OR_NOT_FINITE);
}

#[test]
#[ignore = "takes a minute"]
fn every_pivot_is_spoiled() {
    let _alone = alone();
    NEGATIVE_OR_NOT_FINITE.iter().for_each(|&value| spoil_every_kind(6, 1, 1, &[value]));
    spoil_every_kind(14, 3, 37, &NEGATIVE_OR_NOT_FINITE);
}
