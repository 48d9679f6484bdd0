//! The callback of `Executor::with_progress`: what it hears, and stopping at each of its calls.

use crate::listener::Listener;
use crate::problems::{bits, executor};
use cholla::generate::{poisson2d, poisson3d};
use cholla::iterative::{
    Arnoldi, ConjugateGradients, Evolution, HermitianOperator, Integrator, Modes, Operator, Scheme,
    System,
};
use cholla::{
    Analysis, CholeskyOrLdlt, DenseMatrix, Error, Fallback, IncompleteCholesky, Kronecker, Ldlt,
    NormalEquations, Ordering, Phase, Result, SemidefiniteCholesky, SparseMatrix,
};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Arc, Mutex};

const FACTORING: [Phase; 3] = [Phase::Ordering, Phase::Analysis, Phase::Factorization];

fn then(first: &[Phase], last: Phase) -> Vec<Phase> {
    [first, &[last]].concat()
}

fn line(n: usize) -> SparseMatrix<f64> {
    let entries = (0..n).map(|i| (i, i, 2.0)).chain((1..n).map(|i| (i, i - 1, -1.0)));
    SparseMatrix::from_triplets(n, n, entries).unwrap()
}

#[test]
fn an_analysis_stops_anywhere() {
    let a = poisson3d::<f64>(24).unwrap();
    for (threads, ordering, reuse) in
        [(1, Ordering::Amd, 1), (3, Ordering::NestedDissection, 1), (2, Ordering::Auto, 10)]
    {
        let listener = Listener::new(threads);
        let options = listener.options().ordering(ordering).reuse(reuse);
        listener.stop_everywhere(&FACTORING[..2], &mut || {
            Ok(options
                .analyze(&a)?
                .permutation()
                .unwrap()
                .into_iter()
                .map(|row| row as f64)
                .collect())
        });
    }
}

#[test]
fn a_cancelled_refactorization_is_like_a_failed_one() {
    let (a, b) = (poisson3d::<f64>(26).unwrap(), vec![1.0; 26 * 26 * 26]);
    for threads in [1, 3] {
        let listener = Listener::new(threads);
        let analysis = listener.options().analyze(&a).unwrap();
        let (mut factor, mut signed) =
            (analysis.factor(&a).unwrap(), Ldlt::builder().factor(&analysis, &a).unwrap());
        listener.stop_everywhere(&[Phase::Factorization], &mut || {
            let (outcome, mut x) = (factor.refactor(&a), b.clone());
            let is_refused = matches!(factor.solve_in_place(&mut x), Err(Error::InvalidFactor));
            assert_eq!(is_refused, outcome.is_err());
            outcome.map(|()| x)
        });
        listener.stop_everywhere(&[Phase::Factorization], &mut || {
            let (outcome, mut x) = (signed.refactor(&a), b.clone());
            assert_eq!(signed.solve_in_place(&mut x).is_err(), outcome.is_err());
            outcome.map(|()| x)
        });
    }
}

#[test]
fn the_other_factors_refuse_to_solve_after_a_stop() {
    let (a, b, listener) = (poisson3d::<f64>(12).unwrap(), vec![1.0; 1728], Listener::new(2));
    let analysis = listener.options().analyze(&a).unwrap();
    let mut semidefinite = SemidefiniteCholesky::builder().factor(&analysis, &a).unwrap();
    listener.stop_everywhere(&[Phase::Factorization], &mut || {
        let (outcome, mut x) = (semidefinite.refactor(&a), b.clone());
        assert_eq!(semidefinite.solve_in_place(&mut x).is_err(), outcome.is_err());
        outcome.map(|()| x)
    });
    for dense in [vec![], vec![3, 7]] {
        let options = NormalEquations::builder().analysis(listener.options()).dense_columns(dense);
        let mut normal = options.factor(&a, &b, 0.5).unwrap();
        listener.stop_everywhere(&[Phase::Factorization], &mut || {
            let (outcome, mut x) = (normal.refactor(&b, 1.0), b.clone());
            assert_eq!(normal.solve_in_place(&mut x).is_err(), outcome.is_err());
            outcome.map(|()| x)
        });
    }
}

#[test]
fn a_stop_is_no_failed_try_at_cholesky() {
    // The diagonal is positive, and one eigenvalue is negative.
    let (listener, a) = (Listener::new(2), poisson2d::<f64>(60).unwrap().shifted(-0.008).unwrap());
    let analysis = listener.options().analyze(&a).unwrap();
    let (factor, calls) =
        listener.hear(usize::MAX, || CholeskyOrLdlt::new(&analysis, &a, &Ldlt::builder()));
    let CholeskyOrLdlt::Ldlt(factor) = factor.unwrap() else { panic!("the matrix is indefinite") };
    assert_eq!(factor.inertia().unwrap().negative, 1);
    assert!(calls.iter().all(|call| call.phase() == Phase::Factorization), "it has analysed again");
    let (stopped, calls) =
        listener.hear(0, || CholeskyOrLdlt::new(&analysis, &a, &Ldlt::builder()));
    assert!(matches!(stopped, Err(Error::Cancelled)) && calls.len() == 1);
}

#[test]
fn a_partial_refactorization_stops_like_a_whole_one() {
    let (a, listener) = (poisson3d::<f64>(16).unwrap(), Listener::new(2));
    let mut changed = a.clone();
    changed.values_mut()[0] += 1.0;
    let analysis = listener.options().analyze(&a).unwrap();
    let (mut factor, b) = (analysis.factor(&a).unwrap(), vec![1.0; a.rows()]);
    let (outcome, calls) = listener.hear(0, || factor.refactor_columns(&changed, &[0]));
    assert!(matches!(outcome, Err(Error::Cancelled)) && calls[0].phase() == Phase::Factorization);
    assert!(matches!(factor.solve(&b), Err(Error::InvalidFactor)));
    factor.refactor_columns(&changed, &[0]).unwrap();
    let expected = analysis.factor(&changed).unwrap().solve(&b).unwrap();
    assert_eq!(bits(&factor.solve(&b).unwrap()), bits(&expected));
}

#[test]
fn a_stop_is_no_breakdown_in_mixed_precision() {
    // In single precision the second of these is singular.
    let close = [(0, 0, 1.0), (1, 0, 1.0), (1, 1, 1.0 + 1e-10)];
    let close = SparseMatrix::from_triplets(2, 2, close).unwrap();
    for (a, fallback) in [(poisson3d::<f64>(12).unwrap(), None), (close, Some(Fallback::Breakdown))]
    {
        let listener = Listener::new(2);
        let mut factor = listener.options().analyze(&a).unwrap().factor_mixed(&a).unwrap();
        listener.stop_everywhere(&[Phase::Factorization], &mut || {
            let outcome = factor.refactor(&a);
            assert_eq!(factor.fallback(), fallback.filter(|_| outcome.is_ok()));
            assert_eq!(factor.log_det().is_err(), outcome.is_err());
            outcome.and_then(|()| Ok(vec![factor.log_det()?]))
        });
    }
}

#[test]
fn inverses_and_schur_complements_stop_anywhere() {
    let a = poisson3d::<f64>(14).unwrap();
    let kept: Vec<usize> = (0..a.rows()).step_by(20).collect();
    for threads in [1, 3] {
        let listener = Listener::new(threads);
        let analysis = listener.options().keep_last(kept.clone()).analyze(&a).unwrap();
        let factor = analysis.factor(&a).unwrap();
        let mut inverse = factor.selected_inverse().unwrap();
        listener.stop_everywhere(&[Phase::Inversion], &mut || {
            let outcome = inverse.recompute(&factor);
            assert_eq!(inverse.get(0, 0).is_none(), outcome.is_err());
            outcome.and_then(|()| inverse.diagonal())
        });
        let places: Vec<_> = (0..50).map(|row| (row, row)).collect();
        listener.stop_everywhere(&[Phase::Inversion], &mut || factor.inverse_entries(&places));
        let mut schur = analysis.factor_schur(&a, &kept).unwrap();
        listener.stop_everywhere(&[Phase::Factorization], &mut || {
            let outcome = schur.refactor(&a);
            assert_eq!(schur.complement().is_err(), outcome.is_err());
            outcome.and_then(|()| Ok(schur.complement()?.values().to_vec()))
        });
    }
}

/// Each takes billions of operations, and so several of the callback's turns.
#[test]
fn inverses_and_schur_complements_tell_their_shares() {
    let (a, shares) = (poisson3d::<f64>(26).unwrap(), Arc::new(Mutex::new(Vec::new())));
    let heard = Arc::clone(&shares);
    let executor = executor(1).with_progress(move |progress| {
        heard.lock().unwrap().push(progress.share());
        Continue(())
    });
    let kept: Vec<usize> = (0..a.rows()).step_by(10).collect();
    let analysis =
        Analysis::builder().executor(&executor).keep_last(kept.clone()).analyze(&a).unwrap();
    let factor = analysis.factor(&a).unwrap();
    let works: [&dyn Fn() -> Result<()>; 2] =
        [&|| factor.selected_inverse().map(drop), &|| analysis.factor_schur(&a, &kept).map(drop)];
    for work in works {
        shares.lock().unwrap().clear();
        work().unwrap();
        let shares = shares.lock().unwrap();
        assert!(shares.iter().any(|share| (0.02..0.98).contains(share)), "{shares:?}");
    }
}

#[test]
fn batches_and_incomplete_factors_stop_anywhere() {
    let (a, listener) = (poisson3d::<f64>(14).unwrap(), Listener::new(2));
    let analysis = listener.options().analyze(&a).unwrap();
    for count in [3, 12] {
        let matrices: Vec<_> = (0..count).map(|shift| a.shifted(shift.into()).unwrap()).collect();
        let mut batch = analysis.factor_batch(&matrices).unwrap();
        listener.stop_everywhere(&[Phase::Factorization], &mut || {
            let outcome = batch.refactor(&matrices);
            assert!(batch.factors().iter().all(|one| one.log_det().is_ok() == outcome.is_ok()));
            outcome.and_then(|()| batch.factors().iter().map(|one| one.log_det()).collect())
        });
    }
    let options =
        IncompleteCholesky::builder().analysis(listener.options().ordering(Ordering::Amd));
    listener.stop_everywhere(&FACTORING, &mut || {
        let (factor, mut z) = (options.clone().fill_level(4).factor(&a)?, vec![0.0; a.rows()]);
        cholla::iterative::Preconditioner::precondition(&factor, &vec![1.0; a.rows()], &mut z)?;
        Ok(z)
    });
}

#[test]
fn a_solve_stops_unless_it_is_in_place() {
    let (a, listener) = (poisson2d::<f64>(100).unwrap(), Listener::new(2));
    let factor = listener.options().analyze(&a).unwrap().factor(&a).unwrap();
    let mut b = DenseMatrix::from_fn(a.rows(), 150, |i, j| (i % (j + 2)) as f64).unwrap();
    listener.stop_everywhere(&[Phase::Solve], &mut || Ok(factor.solve(&b)?.into_vec()));
    let x = factor.solve(&b).unwrap();
    let (outcome, calls) = listener.hear(0, || factor.solve_in_place(&mut b));
    assert!(outcome.is_ok() && calls.is_empty() && bits(b.values()) == bits(x.values()));
}

#[test]
fn iterations_stop_anywhere() {
    let (a, listener) = (poisson2d::<f64>(60).unwrap(), Listener::new(2));
    let b: Vec<f64> = (0..a.rows()).map(|row| (row % 7) as f64).collect();
    let (operator, executor) = (HermitianOperator::new(&a).unwrap(), &listener.executor);
    // Its solves would report on their own, and here must not.
    let rough = listener.options().analyze(&a).unwrap().factor(&a.shifted(1.0).unwrap()).unwrap();
    listener.stop_everywhere(&[Phase::Iteration], &mut || {
        Ok(ConjugateGradients::new().executor(executor).solve(&operator, &rough, &b)?.0)
    });
    let phases = then(&FACTORING, Phase::Iteration);
    // The count by inertia comes last.
    let (modes, small) =
        (Modes::builder().analysis(listener.options()).verify(true), poisson2d::<f64>(20).unwrap());
    let counted = then(&phases, Phase::Factorization);
    listener.stop_everywhere(&counted, &mut || Ok(modes.lowest(&small, 3)?.eigenvalues().to_vec()));
    listener
        .stop_everywhere(&counted, &mut || Ok(modes.near(&small, 0.3, 2)?.eigenvalues().to_vec()));
    listener.stop_everywhere(&phases, &mut || {
        Evolution::builder().analysis(listener.options()).factor(&a, 3.0)?.apply(&b)
    });

    struct Heat<'a>(&'a HermitianOperator<f64>);
    impl System for Heat<'_> {
        fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> Result<()> {
            self.0.apply(y, rate).map(|()| rate.iter_mut().for_each(|rate| *rate = -*rate))
        }
        fn jacobian_times(&mut self, _: &[f64], v: &[f64], product: &mut [f64]) -> Result<()> {
            self.rate(v, product)
        }
    }
    listener.stop_everywhere(&[Phase::Iteration], &mut || {
        let j = |x: &[f64], y: &mut [f64]| Heat(&operator).rate(x, y);
        Arnoldi::new().executor(executor).phi(1, &j, 100.0, &b)
    });
    listener.stop_everywhere(&[Phase::Iteration], &mut || {
        let (integrator, mut y) = (Integrator::new(Scheme::Exp4).executor(executor), b.clone());
        integrator.advance(&mut Heat(&operator), &mut y, 20.0).map(|_| y)
    });
}

#[test]
fn kronecker_forms_stop_anywhere() {
    let (listener, small, large) = (Listener::new(2), line(12), line(150));
    let options = Kronecker::builder().analysis(listener.options());
    let b = DenseMatrix::from_fn(12 * 150, 40, |i, j| (i % (j + 2)) as f64).unwrap();
    let solve = |q: Result<Kronecker<f64>>| Ok(q?.solve(&b)?.into_vec());
    let twice = then(&FACTORING.repeat(2), Phase::Solve);
    listener.stop_everywhere(&twice, &mut || solve(options.product(&[&small, &large])));
    listener.stop_everywhere(&twice, &mut || solve(options.pair(&small, &large, &small, &large)));
    listener.stop_everywhere(&twice[5..], &mut || solve(options.sum(&[&small, &large])));
}

#[test]
fn long_work_can_be_stopped_before_its_middle() {
    let (cube, long) = (poisson3d::<f64>(56).unwrap(), line(4000));
    for phase in [Phase::Ordering, Phase::Factorization] {
        let executor = executor(2).with_progress(move |progress| {
            if progress.phase() != phase || progress.share() == 0.0 {
                return Continue(());
            }
            assert!(progress.share() < 0.5, "{progress:?}");
            Break(())
        });
        let options = Analysis::builder().executor(&executor).reuse(1000);
        let outcome = match phase {
            Phase::Ordering => options.analyze(&cube).map(drop),
            _ => Kronecker::builder().analysis(options).sum(&[&long, &long]).map(drop),
        };
        assert!(matches!(outcome, Err(Error::Cancelled)));
    }
}
