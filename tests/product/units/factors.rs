//! Every direct factor on random networks.

use super::network::{Network, Supports, digits, epsilon, narrow};
use crate::oracle::widen;
use crate::problems::for_every_scalar;
use cholla::{
    Cholesky, CholeskyBatch, Complex64, DoubleScalar, Error, ErrorKind, Kronecker, Ldlt,
    MixedCholesky, NormalEquations, Result, Scalar, Schur, SemidefiniteCholesky, SparseMatrix,
};
use fastrand::Rng;

for_every_scalar!(definite_factors_are_right_or_refuse, ranks_and_null_spaces_are_right);

/// A solution, and the logarithm of the determinant if the method gives one.
type Solved<T> = Result<(Vec<T>, Option<f64>)>;

const SUPPORTS: [Supports; 4] =
    [Supports::Firm, Supports::Penalties, Supports::Weak, Supports::Floating];

fn networks<T: Scalar>() -> impl Iterator<Item = Network> {
    (0..240).map(|seed| {
        println!("seed {seed}");
        let contrast = digits::<T>() * [0.0, 0.3, 1.5][seed / 4 % 3];
        Network::random::<T>(&mut Rng::with_seed(seed as u64), SUPPORTS[seed % 4], contrast)
    })
}

/// Tells whether the problem was solved.
#[track_caller]
fn assert_right_or_refused<T: Scalar>(network: &Network, outcome: Solved<T>, what: &str) -> bool {
    match (network.answer(), outcome) {
        (None, Ok(_)) => panic!("{what} took a floating network"),
        (answer, Err(error)) => {
            let is_well_posed =
                answer.is_some_and(|answer| answer.condition * epsilon::<T>() < 1e-2);
            assert!(!is_well_posed && error.kind() == ErrorKind::Unsuitable, "{what}: {error}");
            false
        }
        (Some(answer), Ok((x, log_det))) => {
            // Whatever the condition, a solution that is given has its first digit, or nearly.
            let allowed = (30.0 * answer.condition * epsilon::<T>()).min(0.5);
            let error = network.error(&x, &answer.x);
            assert!(error <= allowed, "{what}: the error is {error:.1e}, not {allowed:.1e}");
            let error = log_det.map_or(0.0, |found| (found - answer.log_det).abs());
            let allowed = (allowed + 1e-6) * network.order() as f64;
            assert!(error <= allowed, "{what}: the log determinant is off by {error:.1e}");
            true
        }
    }
}

fn definite_factors_are_right_or_refuse<T: Scalar>() {
    let scalar =
        |value: f64| SparseMatrix::from_triplets(1, 1, [(0, 0, T::from_f64(value))]).unwrap();
    let mut counts = [0; 2];
    for network in networks::<T>() {
        let (n, a, b) = (network.order(), network.matrix::<T>(), network.loads::<T>());
        let firm =
            Network { ground: vec![1e3; n], springs: vec![], ..network.clone() }.matrix::<T>();
        let (incidence, weights) = network.incidence::<T>();
        let of_cholesky = |factor: &Cholesky<T>| Ok((factor.solve(&b)?, Some(factor.log_det()?)));
        let of_kronecker =
            |q: Result<Kronecker<T>>| q.and_then(|q| Ok((q.solve(&b)?, Some(q.log_det()?))));
        let normal = |dense: Vec<usize>| {
            let builder = NormalEquations::builder().dense_columns(dense);
            let factor = builder.factor(&incidence, &weights, T::Real::ZERO)?;
            Ok((factor.solve(&b)?, Some(factor.log_det()?)))
        };
        let methods: [(&str, &dyn Fn() -> Solved<T>); 8] = [
            ("Cholesky", &|| of_cholesky(&Cholesky::new(&a)?)),
            ("a batch", &|| of_cholesky(&CholeskyBatch::new(&[&a, &firm])?.factors()[0])),
            ("a partial refactorization", &|| {
                let mut factor = cholla::Analysis::new(&a)?.factor(&firm)?;
                factor.refactor_columns(&a, &[])?;
                of_cholesky(&factor)
            }),
            ("Schur", &|| {
                // One more row is kept, which is coupled to none.
                let wider = SparseMatrix::from_triplets(n + 1, n + 1, a.triplets())?;
                let loads = [&b[..], &[T::ZERO]].concat();
                Ok((Schur::new(&wider, &[n])?.expand(&loads, &[T::ZERO])?, None))
            }),
            ("normal equations", &|| normal(vec![])),
            ("a product", &|| of_kronecker(Kronecker::product(&[&scalar(1.0), &a]))),
            ("a sum", &|| of_kronecker(Kronecker::sum(&[&a, &scalar(0.0)]))),
            ("a pair", &|| of_kronecker(Kronecker::pair(&scalar(0.0), &firm, &scalar(1.0), &a))),
        ];
        for (what, method) in methods {
            counts[usize::from(assert_right_or_refused(&network, method(), what))] += 1;
        }
        // The raise of the diagonal narrows what these can solve, but never lets a singular matrix pass.
        let last = incidence.columns() - 1;
        match normal(vec![last / 2, last]) {
            Err(_) if network.answer().is_none_or(|own| own.condition * epsilon::<T>() > 1e-4) => {}
            outcome => _ = assert_right_or_refused(&network, outcome, "dense columns"),
        }
        if network.answer().is_some_and(|answer| answer.condition * epsilon::<T>() < 1e-2) {
            let x = Ldlt::new(&a).and_then(|factor| factor.solve_refined(&a, &b));
            assert_right_or_refused(&network, x.map(|x| (x.into_solution(), None)), "Ldlt");
        }
    }
    assert!(counts[0] > 400 && counts[1] > 400, "too few were refused or solved: {counts:?}");
}

fn mixed_precision_is_right_or_refuses<T: DoubleScalar>() {
    let mut counts = [0; 2];
    for network in networks::<T>() {
        let outcome = MixedCholesky::new(&network.matrix::<T>()).and_then(|mut factor| {
            let known = factor.log_det_if_known()?;
            if let (Some(known), Some(answer), None) = (known, network.answer(), factor.fallback())
            {
                assert!((known - answer.log_det).abs() < 1e-5 * answer.log_det.abs().max(1.0));
            }
            counts[usize::from(known.is_some())] += 1;
            let log_det = known.is_none().then(|| factor.log_det()).transpose()?;
            Ok((factor.solve_refined(&network.loads::<T>())?.into_solution(), log_det))
        });
        assert_right_or_refused(&network, outcome, "mixed precision");
    }
    assert!(counts[0] > 10 && counts[1] > 10, "{counts:?}");
}

#[test]
fn a_compressed_factor_is_right_or_refuses() {
    let options =
        cholla::Analysis::builder().compression(cholla::Compression::new().block_size(16));
    for network in networks::<f64>() {
        let a = network.matrix::<f64>();
        let outcome = options.analyze(&a).and_then(|analysis| {
            let mut factor = analysis.factor_compressed(&a)?;
            let x = factor.solve_refined(&network.loads::<f64>())?.into_solution();
            Ok((x, factor.log_det_if_known()?))
        });
        assert_right_or_refused(&network, outcome, "the compressed factor");
    }
}

#[test]
fn mixed_precision_is_right_or_refuses_on_both_types() {
    mixed_precision_is_right_or_refuses::<f64>();
    mixed_precision_is_right_or_refuses::<Complex64>();
}

/// A spring to the ground is added and taken away again, and then a part loses its only support.
#[test]
fn changes_are_right_or_leave_the_factor_as_it_was() {
    let mut counts = [0; 2];
    for seed in 0..300 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let network = Network::random::<f64>(rng, Supports::Firm, 3.0);
        let (n, b) = (network.order(), network.loads::<f64>());
        let anchor = |node: usize, stiffness: f64| {
            let entry = (node, 0, network.units[node].re * stiffness.sqrt());
            SparseMatrix::from_triplets(n, 1, [entry]).unwrap()
        };
        let mut factor = Cholesky::new(&network.matrix::<f64>()).unwrap();
        let before = factor.solve(&b).unwrap();
        let refusal = factor.downdate(&anchor(0, network.ground[0])).unwrap_err();
        assert!(matches!(refusal, Error::NotPositiveDefinite { .. } | Error::Cancellation { .. }));
        assert_eq!(factor.solve(&b).unwrap(), before);

        let spring = anchor(rng.usize(..n), 10f64.powf(20.0 * rng.f64()));
        factor.update(&spring).unwrap();
        let before = factor.solve(&b).unwrap();
        let outcome = factor.downdate(&spring);
        counts[usize::from(outcome.is_ok())] += 1;
        match outcome {
            Ok(_) => {
                let answer = network.answer().unwrap();
                let error = network.error(&factor.solve(&b).unwrap(), &answer.x);
                assert!(error < 2e-9 * answer.condition, "{error:.1e}");
            }
            Err(Error::Cancellation { .. }) => assert_eq!(factor.solve(&b).unwrap(), before),
            Err(error) => panic!("{error}"),
        }
    }
    assert!(counts[0] > 50 && counts[1] > 50, "{counts:?}");
}

/// Holds a semidefinite factor to the parts of a network, whose null vectors are known to `accuracy`.
#[track_caller]
pub fn assert_finds_floating_parts<T: Scalar>(network: &Network, accuracy: f64) {
    let (n, a, floating) = (network.order(), network.matrix::<T>(), network.floating_parts());
    let factor = SemidefiniteCholesky::new(&a).unwrap();
    assert_eq!(factor.rank().unwrap(), n - floating.len());
    let (fixed, basis) = (factor.pinned_rows().unwrap(), factor.null_space().unwrap());
    for (column, &row) in fixed.iter().enumerate() {
        let moves = |node: usize| f64::from(network.parts[node] == network.parts[row]);
        let z: Vec<Complex64> =
            basis.column(column).iter().map(|&z| widen(z) / network.units[row].conj()).collect();
        let error = network.error(&z, &(0..n).map(moves).collect::<Vec<_>>());
        assert!(floating.contains(&network.parts[row]) && error <= accuracy, "{error:.1e}");
    }

    // The load that stretches one spring is balanced, and half of it is not.
    let is_free = |&&(a, _, _): &&(usize, usize, f64)| floating.contains(&network.parts[a]);
    let stiffest = network.springs.iter().filter(is_free).max_by(|a, b| a.2.total_cmp(&b.2));
    let Some(&(first, second, _)) = stiffest else { return };
    let mut b = vec![T::ZERO; n];
    (b[first], b[second]) = (narrow(network.units[first]), narrow(-network.units[second]));
    factor.solve(&b).unwrap();
    factor.solve_refined(&a, &b).unwrap();
    if accuracy < 1e-4 {
        b[second] = T::ZERO;
        assert!(matches!(factor.solve(&b), Err(Error::Inconsistent { .. })));
        assert!(matches!(factor.solve_refined(&a, &b), Err(Error::Inconsistent { .. })));
    }
}

fn ranks_and_null_spaces_are_right<T: Scalar>() {
    for seed in 0..200 {
        println!("seed {seed}");
        let contrast =
            digits::<T>() * [0.0, 0.3, 0.6][seed % if digits::<T>() > 10.0 { 3 } else { 2 }];
        let rng = &mut Rng::with_seed(seed as u64);
        let network = Network::random::<T>(rng, Supports::Floating, contrast);
        let accuracy = 1e3 * epsilon::<T>() * 10f64.powf(contrast);
        assert_finds_floating_parts::<T>(&network, accuracy * network.order() as f64);
    }
}
