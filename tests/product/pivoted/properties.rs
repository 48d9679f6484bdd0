//! Small random matrices against their dense eigenvalues and determinants.

use super::dense::{Spectrum, log_determinant};
use super::matrices::{Entries, Maker};
use super::{Problem, any_ordering, decades, epsilon, for_seeds, maker, signs, symmetry_of};
use crate::oracle::{Dense, widen, widened};
use crate::problems::for_every_scalar;
use cholla::iterative::Preconditioner;
use cholla::{Complex64, DenseMatrix, Error, Ldlt, Ordering, Scalar, Symmetry};

/// The numbers of positive, negative and zero eigenvalues, unless some lie between zero and this fraction of the norm.
/// The singular values of a complex symmetric matrix count as positive.
fn clear_inertia(problem: &Problem, fraction: f64) -> Option<[usize; 3]> {
    let (a, n, norm) = (problem.dense(), problem.order(), problem.norm());
    let doubled = |i: usize, j: usize| match (i < n, j < n) {
        (false, true) => a[(i - n, j)],
        (true, false) => a[(j - n, i)].conj(),
        _ => Complex64::ZERO,
    };
    let is_hermitian = problem.symmetry == Symmetry::Hermitian;
    let spectrum = Spectrum::new(if is_hermitian {
        a.clone()
    } else {
        Dense::from_fn(2 * n, 2 * n, doubled).unwrap()
    });
    let (zero, negative) = (spectrum.within(2e-15 * norm), spectrum.below(-fraction * norm));
    let inertia =
        if is_hermitian { [n - negative - zero, negative, zero] } else { [negative, 0, zero / 2] };
    (spectrum.within(fraction * norm) == zero).then_some(inertia)
}

/// The greatest entry of P·A·Pᵀ − L·D·Lᴴ over the norm of A, without the units.
fn factorization_error(problem: &Problem, order: &[usize], l: &Dense, d: &Dense) -> f64 {
    let (a, n, mut worst) = (problem.dense(), order.len(), 0f64);
    for j in 0..n {
        assert!(l[(j, j)] == Complex64::ONE && l.column(j)[..j].iter().all(|x| x.norm() == 0.0));
        assert!(d.column(j).iter().skip(j + 2).all(|x| x.norm() == 0.0));
        let mut column = vec![Complex64::ZERO; n];
        for k in 0..n.min(j + 2) {
            let near = k.saturating_sub(1)..n.min(k + 2);
            let weight: Complex64 = near.map(|m| d[(k, m)] * problem.mirror(l[(j, m)])).sum();
            column.iter_mut().zip(l.column(k)).for_each(|(sum, l)| *sum += l * weight);
        }
        for (&row, sum) in order.iter().zip(column) {
            let error = sum / problem.units[row] / problem.units[order[j]] - a[(row, order[j])];
            assert!(error.is_finite());
            worst = worst.max(error.norm());
        }
    }
    worst / problem.norm()
}

/// Checks all that a factor tells. Returns false if the eigenvalues leave the rank in doubt.
fn judge<T: Scalar>(problem: &Problem, factor: &Ldlt<T>, maker: &mut Maker) -> bool {
    let (n, fraction) = (problem.order(), epsilon::<T>().sqrt());
    let Some(inertia) = clear_inertia(problem, fraction) else { return false };
    assert_eq!(factor.symmetry(), problem.symmetry);
    match problem.symmetry {
        Symmetry::Hermitian => assert_eq!(signs(factor), inertia, "the inertia"),
        _ => assert!(matches!(factor.inertia(), Err(Error::NoInertia))),
    }
    problem.assert_nullity(factor, maker, inertia[2]);
    let columns = [2, 5, 19, 40][maker.rng.usize(..4)];
    problem.assert_solves(factor, maker, columns);

    let [l, d] = [factor.l(), factor.block_diagonal()].map(|part| part.unwrap());
    assert_eq!(d.stored(), n + 2 * factor.two_by_two_pivots());
    let [l, d] = [l, d].map(|part| widened(&part.to_dense().unwrap()));
    let error =
        factorization_error(problem, &factor.permutation().unwrap(), &l, &d) / epsilon::<T>();
    assert!(error <= 10.0 * problem.roundings::<T>(), "L·D·Lᴴ is off by {error:.0} ε");
    if inertia[2] == 0 {
        let units: f64 = problem.units.iter().map(|unit| 2.0 * unit.ln()).sum();
        let expected = log_determinant(&problem.dense());
        let sign = widen(factor.determinant_sign().unwrap());
        let errors = [
            factor.log_det().unwrap() - units - expected.re,
            (sign - Complex64::cis(expected.im)).norm(),
        ];
        assert!(
            errors.iter().all(|error| error.abs() <= 30.0 * fraction),
            "determinant: {errors:?}"
        );
    }
    true
}

/// Judges matrices of one family under any ordering, with their rows scaled over so many decades.
fn judge_family<T: Scalar>(family: fn(&mut Maker, usize) -> Entries, decades: f64) {
    let (mut counts, mut all) = ([0; 3], 0);
    for_seeds(60, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let n = maker.rng.usize(2..if seed % 2 == 0 { 16 } else { 70 });
        let mut entries = family(maker, n);
        if symmetry_of::<T>(seed) == Symmetry::Symmetric {
            entries.iter_mut().for_each(|entry| entry.2 *= Complex64::I);
        }
        let problem =
            Problem::new(n, entries, symmetry_of::<T>(seed)).in_units(&mut maker.rng, decades);
        let factor = problem.factor::<T>(any_ordering(&mut maker.rng, n));
        let reached = [true, factor.delayed_pivots() > 0, factor.two_by_two_pivots() > 0];
        all += 1;
        if judge(&problem, &factor, maker) {
            counts.iter_mut().zip(reached).for_each(|(count, is)| *count += usize::from(is));
        }
    });
    assert!(counts[0] > all / 2 && counts[1].min(counts[2]) > all / 8, "{counts:?} of {all}");
}

fn saddle_points<T: Scalar>() {
    judge_family::<T>(Maker::saddle_point, 0.0);
}

fn zero_diagonals<T: Scalar>() {
    judge_family::<T>(Maker::weak_diagonal, 0.0);
}

fn small_integers<T: Scalar>() {
    judge_family::<T>(Maker::integers, 0.0);
}

fn saddle_points_in_any_units<T: Scalar>() {
    judge_family::<T>(Maker::saddle_point, decades::<T>());
}

fn zero_diagonals_in_any_units<T: Scalar>() {
    judge_family::<T>(Maker::weak_diagonal, decades::<T>());
}

fn delays_up_to_the_root<T: Scalar>() {
    for_seeds(12, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let half = maker.rng.usize(30..50);
        let problem =
            Problem::new(2 * half, maker.delayed_to_the_root(half), symmetry_of::<T>(seed));
        let ordering = [Ordering::Natural, Ordering::Given((0..2 * half).collect())];
        let factor = problem.factor::<T>(maker.rng.choice(ordering).unwrap());
        assert!(factor.delayed_pivots() > 0 && judge(&problem, &factor, maker));
    });
}

/// A dense matrix of signs needs no scaling, so its growth follows from L and D.
#[test]
fn the_growth_counts_the_terms_of_each_block() {
    let mut pairs = 0;
    for_seeds(20, &mut |seed| {
        let (maker, n) = (&mut maker::<f64>(seed), 4 + seed as usize);
        let edges = (0..n).flat_map(|i| (0..i).map(move |j| (i, j)));
        let entries = edges.map(|(i, j)| (i, j, maker.real().re.signum().into())).collect();
        let factor = Problem::hermitian(n, entries).factor::<f64>(Ordering::Natural);
        let (l, d) = (factor.l().unwrap().to_dense().unwrap(), factor.block_diagonal().unwrap());
        let terms = |i: usize| {
            let own = |k: usize| k == i || d.triplets().any(|entry| (entry.0, entry.1) == (i, k));
            let (block, earlier): (Vec<_>, Vec<_>) = d.triplets().partition(|entry| own(entry.0));
            // In its own rows a block counts with its greatest entry, since its diagonal may be zero.
            block.iter().map(|entry| entry.2.abs()).fold(0.0, f64::max)
                + earlier.iter().map(|&(k, m, x)| (l[(i, k)] * x * l[(i, m)]).abs()).sum::<f64>()
        };
        let (growth, expected) = (factor.growth().unwrap(), (0..n).map(terms).fold(0.0, f64::max));
        assert!((growth / expected - 1.0).abs() < 1e-12, "{growth} for {expected}");
        pairs += factor.two_by_two_pivots();
    });
    assert!(pairs >= 20);
}

/// It is L·|D|·Lᴴ, so it is Hermitian and positive definite, and its inverse times A is a square root of the identity.
fn the_preconditioner_is_positive_definite<T: Scalar>() {
    let mut singular = 0;
    for_seeds(30, &mut |seed| {
        let maker = &mut maker::<T>(seed);
        let n = maker.rng.usize(2..30);
        let problem = Problem::hermitian(n, maker.weak_diagonal(n));
        let Some([.., zero]) = clear_inertia(&problem, 1e-2) else { return };
        let factor = problem.factor::<T>(any_ordering(&mut maker.rng, n));
        let mut inverse = DenseMatrix::<T>::zeros(n, n).unwrap();
        for j in 0..n {
            let unit = Vec::from_iter((0..n).map(|i| T::from_f64(f64::from(i == j))));
            factor.precondition(&unit, inverse.column_mut(j)).unwrap();
        }
        let inverse = widened(&inverse);
        let size = inverse.values().iter().map(|x| x.norm()).fold(0.0, f64::max);
        for (i, j) in (0..n).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            assert!(
                (inverse[(i, j)] - inverse[(j, i)].conj()).norm() <= 1e3 * epsilon::<T>() * size
            );
        }
        if zero == 0 {
            // The trace of M⁻¹·A is the sum of its eigenvalues, which are ±1.
            let (product, [positive, negative, _]) = (problem.times(&inverse), signs(&factor));
            let trace: f64 = (0..n).map(|i| product[(i, i)].re).sum();
            assert!((trace - positive as f64 + negative as f64).abs() < 0.01, "{trace}");
        }
        assert_eq!(Spectrum::new(inverse).below(1e-14 * size), 0);
        singular += usize::from(zero > 0);
    });
    assert!(singular > 2);
}

for_every_scalar!(
    saddle_points,
    zero_diagonals,
    small_integers,
    saddle_points_in_any_units,
    zero_diagonals_in_any_units,
    delays_up_to_the_root,
    the_preconditioner_is_positive_definite,
);
