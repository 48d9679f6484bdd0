//! Modes, exponentials and integrators, against closed forms and dense arithmetic.

use crate::kronecker::{diagonal, line};
use crate::problems::{bits, executor, random_dense, random_graph, random_values};
use crate::program::assert_close;
use crate::singular::multiply as times;
use cholla::iterative::{
    Arnoldi, Evolution, HermitianOperator, Integrator, Modes, Operator, Scheme, System,
};
use cholla::{Analysis, Cholesky, Error, SparseMatrix, generate};
use fastrand::Rng;
use std::f64::consts::PI;

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

fn scaled(a: &SparseMatrix<f64>, factor: f64) -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(
        a.rows(),
        a.rows(),
        a.triplets().map(|(i, j, value)| (i, j, value * factor)),
    )
    .unwrap()
}

/// The pairs satisfy their equation, and the vectors are M-orthonormal.
#[track_caller]
pub fn assert_are_modes(k: &SparseMatrix<f64>, m: &SparseMatrix<f64>, modes: &Modes) {
    let largest = |values: &[f64]| distance(values, &vec![0.0; values.len()]);
    assert!(
        modes.eigenvalues().is_sorted()
            && modes.residuals().iter().all(|&residual| residual < 1e-8)
    );
    for (index, &lambda) in modes.eigenvalues().iter().enumerate() {
        let x = modes.vectors().column(index);
        let (kx, mx) = (times(k, x), times(m, x));
        let right: Vec<f64> = mx.iter().map(|mx| lambda * mx).collect();
        assert!(distance(&kx, &right) <= 1e-7 * largest(k.values()) * largest(x), "mode {index}");
        for other in 0..=index {
            let product: f64 =
                modes.vectors().column(other).iter().zip(&mx).map(|(a, b)| a * b).sum();
            assert!(
                (product - f64::from(other == index)).abs() < 1e-10,
                "modes {index} and {other}"
            );
        }
    }
}

#[test]
fn every_repeated_mode_of_a_cube_is_found() {
    let side = 10;
    let k = generate::poisson3d::<f64>(side).unwrap();
    let along = |j: usize| 4.0 * ((j % side + 1) as f64 * PI / (2 * side + 2) as f64).sin().powi(2);
    let mut exact: Vec<f64> =
        (0..k.rows()).map(|j| along(j) + along(j / side) + along(j / side / side)).collect();
    exact.sort_by(f64::total_cmp);
    for (block, count) in [(1, 20), (2, 20), (8, 20), (1, 3), (4, 13)] {
        let modes = Modes::builder().block_size(block).lowest(&k, count).unwrap();
        assert!(distance(modes.eigenvalues(), &exact[..count]) < 1e-12, "block {block}: {modes:?}");
        assert_are_modes(&k, &diagonal(&vec![1.0; k.rows()]), &modes);
    }
    let short = Modes::builder().max_iterations(4).lowest(&k, 20);
    let Err(Error::NotConverged(unfinished)) = short else { panic!("{short:?}") };
    assert_eq!((unfinished.iterations(), unfinished.best::<f64>().unwrap().columns()), (4, 20));
    assert!(
        distance(Modes::lowest(&diagonal(&[3.0; 40]), 30).unwrap().eigenvalues(), &[3.0; 30])
            < 1e-14
    );
}

#[test]
fn random_pencils_have_the_lowest_eigenvalues_and_no_others() {
    for seed in 0..20 {
        let (mut rng, n) = (Rng::with_seed(seed as u64), 1 + 4 * seed);
        let [k, m] = [seed, seed + 1].map(|family| {
            let edges = random_graph(&mut rng, family, n);
            random_values::<f64>(&mut rng, n, &edges)
        });
        // With all n pairs checked to be pairs, and independent, none can be missing.
        let all = Modes::builder().mass(&m).lowest(&k, n).unwrap();
        assert_are_modes(&k, &m, &all);
        let (count, scale) = (rng.usize(1..=n.min(9)), [1.0, 1e150, 1e-150][seed % 3]);
        let few = Modes::builder().mass(&m).lowest(&scaled(&k, scale), count).unwrap();
        (0..count).for_each(|j| {
            assert_close(few.eigenvalues()[j], scale * all.eigenvalues()[j], 1e-11, "λ")
        });

        let (v, time) =
            (random_dense::<f64>(&mut rng, n, 1).into_vec(), [0.01, 1.0, 20.0][seed % 3]);
        let evolution = Evolution::builder().mass(&m).tolerance(1e-11).factor(&k, time).unwrap();
        for order in 0..2 {
            let (mut expected, mut found, mv) = (vec![0.0; n], vec![0.0; n], times(&m, &v));
            for (x, lambda) in all.vectors().values().chunks(n).zip(all.eigenvalues()) {
                let z = -time * lambda;
                let weight = [z.exp(), z.exp_m1() / z][order]
                    * x.iter().zip(&mv).map(|(a, b)| a * b).sum::<f64>();
                expected.iter_mut().zip(x).for_each(|(sum, x)| *sum += weight * x);
            }
            evolution.phi_into(order, &v, &mut found).unwrap();
            assert!(distance(&found, &expected) < 1e-7, "seed {seed}, φ{order}");
        }
    }
}

/// Separate chains of unit springs, free at both ends.
fn free_chains(chains: usize, n: usize) -> SparseMatrix<f64> {
    let springs = (0..chains * n).filter(|i| i % n > 0);
    let entries = springs.flat_map(|i| [(i, i, 1.0), (i - 1, i - 1, 1.0), (i, i - 1, -1.0)]);
    SparseMatrix::from_triplets(chains * n, chains * n, entries).unwrap()
}

#[test]
fn floating_structures_have_their_rigid_motions_and_then_accurate_modes() {
    for (chains, n, block, stiffness) in
        [(1, 500, 1, 1.0), (6, 50, 2, 0.7e9), (6, 50, 8, 0.3), (3, 2, 8, 1.0)]
    {
        let (k, m) = (scaled(&free_chains(chains, n), stiffness), diagonal(&vec![0.5; chains * n]));
        let count = (2 * chains + 2).min(chains * n);
        let modes = Modes::builder().mass(&m).block_size(block).lowest(&k, count).unwrap();
        assert!(modes.shift() < 0.0);
        assert_are_modes(&k, &m, &modes);
        for (index, lambda) in modes.eigenvalues().iter().enumerate() {
            let exact =
                8.0 * stiffness * ((index / chains) as f64 * PI / (2 * n) as f64).sin().powi(2);
            assert!((lambda - exact).abs() <= 1e-10 * exact + 1e-14 * stiffness, "{modes:?}");
        }
    }
    let indefinite = Modes::lowest(&line(9).shifted(-1.0).unwrap(), 2);
    assert!(matches!(indefinite, Err(Error::NotPositiveDefinite { .. })));
}

#[test]
fn massless_rows_are_condensed_out() {
    // Every second node has no mass, which leaves a chain with springs half as stiff.
    for n in [1, 4, 60] {
        let (k, m) = (
            line(2 * n + 1),
            diagonal(&(0..2 * n + 1).map(|i| (i % 2) as f64).collect::<Vec<_>>()),
        );
        for count in [n.min(5), n] {
            let modes = Modes::builder().mass(&m).lowest(&k, count).unwrap();
            assert_are_modes(&k, &m, &modes);
            let exact = |j: usize| 2.0 * ((j + 1) as f64 * PI / (2 * n + 2) as f64).sin().powi(2);
            (0..count).for_each(|j| assert_close(modes.eigenvalues()[j], exact(j), 1e-11, "λ"));
        }
        let refusal = Modes::builder().mass(&m).lowest(&k, n + 1);
        assert!(matches!(refusal, Err(Error::TooManyModes { finite, .. }) if finite == n));
        assert!(Evolution::builder().mass(&m).factor(&k, 1.0).is_err());
    }
    let (k, singular) = (line(6), free_chains(3, 2));
    assert_are_modes(&k, &singular, &Modes::builder().mass(&singular).lowest(&k, 3).unwrap());
    let refusal = Modes::builder().mass(&singular).lowest(&k, 4);
    assert!(matches!(refusal, Err(Error::TooManyModes { finite: 3, .. })), "{refusal:?}");
    for indefinite in [diagonal(&[1.0, 1.0, -1.0, 1.0, 1.0, 1.0]), k.shifted(-0.9).unwrap()] {
        assert_are_modes(
            &k,
            &indefinite,
            &Modes::builder().mass(&indefinite).lowest(&k, 2).unwrap(),
        );
        let refusal = Evolution::builder().mass(&indefinite).factor(&k, 1.0);
        assert!(matches!(refusal, Err(Error::Indefinite { .. })), "{refusal:?}");
    }
}

/// Linear finite elements on (0, 1): K and M.
pub fn rod(n: usize) -> [SparseMatrix<f64>; 2] {
    let h = 1.0 / (n + 1) as f64;
    [scaled(&line(n), 1.0 / h), scaled(&line(n), -h / 6.0).shifted(h).unwrap()]
}

#[test]
fn a_rod_gives_the_reference_values_through_a_factor() {
    for (n, lowest, midpoint) in [
        (99, 9.87041617021723, 0.9992031725529866),
        (999, 9.869612518516282, 0.9991862661493999),
        (9999, 9.8696044822636, 0.9991860976668953),
    ] {
        let ([k, m], mut y) = (rod(n), vec![0.0; n]);
        let modes = Modes::builder().mass(&m).block_size(1).lowest(&k, 3).unwrap();
        assert_close(modes.eigenvalues()[0], lowest, 1e-9, "λ");
        let evolution = Evolution::builder().mass(&m).factor(&k, 0.01).unwrap();
        assert_eq!(evolution.phi_into(0, &vec![1.0; n], &mut y).unwrap(), 15);
        assert_close(y[n / 2], midpoint, 1e-8, "y");
    }
}

#[test]
fn a_faint_slow_mode_outlives_a_rough_start() {
    let n = 400;
    let wave = |j: usize, i: usize| ((j * (i + 1)) as f64 * PI / (n + 1) as f64).sin();
    let v: Vec<f64> = (0..n)
        .map(|i| (200..n).map(|j| wave(j, i) / 14.0).sum::<f64>() + 1e-5 * wave(1, i))
        .collect();
    let decay = (-1e3 * 4.0 * (PI / (2 * n + 2) as f64).sin().powi(2)).exp();
    let expected: Vec<f64> = (0..n).map(|i| 1e-5 * decay * wave(1, i)).collect();
    assert!(distance(&Evolution::new(&line(n), 1e3).unwrap().apply(&v).unwrap(), &expected) < 1e-8);
    assert_eq!(Evolution::new(&line(n), 0.0).unwrap().apply(&v).unwrap(), v);
    assert!(Evolution::new(&line(n), -1.0).is_err());
}

#[test]
fn large_iterations_have_the_same_bits_on_any_threads_and_agree() {
    let k = generate::poisson2d::<f64>(130).unwrap();
    let (v, negated) =
        (random_dense::<f64>(&mut Rng::with_seed(1), k.rows(), 1).into_vec(), scaled(&k, -1.0));
    let [alone, shared] = [1, 3].map(|threads| {
        let executor = executor(threads);
        let options = Analysis::builder().executor(&executor);
        let modes = Modes::builder().analysis(options.clone()).lowest(&k, 3).unwrap();
        let lanczos =
            Evolution::builder().analysis(options).factor(&k, 2.0).unwrap().apply(&v).unwrap();
        let j = HermitianOperator::with_executor(&negated, &executor).unwrap();
        let arnoldi =
            Arnoldi::new().executor(&executor).phi(0, &j as &dyn Operator<f64>, 2.0, &v).unwrap();
        assert!(distance(&lanczos, &arnoldi) < 1e-7);
        // K·φ₁(−2K)·v = (v − exp(−2K)·v)/2.
        let phi = Arnoldi::new().executor(&executor).phi(1, &j, 2.0, &v).unwrap();
        let halves: Vec<f64> = v.iter().zip(&lanczos).map(|(v, y)| (v - y) / 2.0).collect();
        assert!(distance(&phi, &Cholesky::new(&k).unwrap().solve(&halves).unwrap()) < 1e-6);
        bits(&[modes.vectors().values(), &lanczos, &arnoldi].concat())
    });
    assert!(alone == shared);
}

/// Advection, diffusion and reaction on a periodic 100 x 100 grid, with a source that makes
/// u = profile·g(t) the exact solution. The last unknown is g, with g' = g·(1 − g).
struct Plume {
    profile: Vec<f64>,
    /// The transport of the profile.
    moved: Vec<f64>,
}

const CELLS: usize = 10_000;

fn transport(u: &[f64], at: usize) -> f64 {
    let shifted = |by: usize| u[(at + by) % CELLS];
    3.0 * shifted(CELLS - 1) + 0.5 * shifted(1) + 2.0 * shifted(CELLS - 100) + shifted(100)
        - 6.5 * u[at]
}

impl System for Plume {
    fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> cholla::Result<()> {
        let g = y[CELLS];
        for (at, (&p, &moved)) in self.profile.iter().zip(&self.moved).enumerate() {
            rate[at] = transport(y, at) - y[at] * y[at] + (p - moved) * g + (p * p - p) * g * g;
        }
        rate[CELLS] = g * (1.0 - g);
        Ok(())
    }

    fn jacobian_times(&mut self, y: &[f64], v: &[f64], product: &mut [f64]) -> cholla::Result<()> {
        let g = y[CELLS];
        for (at, (&p, &moved)) in self.profile.iter().zip(&self.moved).enumerate() {
            product[at] = transport(v, at) - 2.0 * y[at] * v[at]
                + (p - moved + 2.0 * (p * p - p) * g) * v[CELLS];
        }
        product[CELLS] = (1.0 - 2.0 * g) * v[CELLS];
        Ok(())
    }
}

#[test]
fn both_integrators_have_order_four_on_ten_thousand_unsymmetric_unknowns() {
    let mut rng = Rng::with_seed(2);
    let profile: Vec<f64> = (0..CELLS).map(|_| 0.5 + rng.f64()).collect();
    let state = |g: f64| profile.iter().chain([&1.0]).map(|p| p * g).collect::<Vec<_>>();
    let (start, exact) = (state(0.1), state(1.0 / (1.0 + 9.0 * (-2f64).exp())));
    let mut plume =
        Plume { moved: (0..CELLS).map(|at| transport(&profile, at)).collect(), profile };
    for scheme in [Scheme::Exprb43, Scheme::Exp4] {
        let mut error = |integrator: Integrator| {
            let mut y = start.clone();
            integrator.advance(&mut plume, &mut y, 2.0).unwrap();
            distance(&y, &exact)
        };
        let errors = [16, 32]
            .map(|steps| error(Integrator::new(scheme).tolerances(1e-11, 0.0).equal_steps(steps)));
        let order = (errors[0] / errors[1]).log2();
        assert!((3.8..4.2).contains(&order), "{scheme:?}: order {order}, errors {errors:?}");
        assert!(error(Integrator::new(scheme)) < 1e-5);
    }
    let short =
        Integrator::new(Scheme::Exp4).max_steps(3).advance(&mut plume, &mut start.clone(), 2.0);
    let Err(Error::NotConverged(unfinished)) = short else { panic!("{short:?}") };
    let g = 1.0 / (1.0 + 9.0 * (-unfinished.reached()).exp());
    assert!(g > 0.1 && (unfinished.best::<f64>().unwrap()[(CELLS, 0)] - g).abs() < 1e-6);
}
