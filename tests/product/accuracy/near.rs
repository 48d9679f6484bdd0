//! The modes near a point, and their count by inertia, against dense eigenvalues.

use super::{assert_same_on_any_threads, matrix, scaled};
use crate::indefinite::{eigenvalues, whole};
use crate::kronecker::{diagonal, line};
use crate::problems::{bits, executor, random_graph};
use crate::spectral::assert_are_modes;
use cholla::iterative::{Modes, Verification};
use cholla::{Analysis, Error, generate};
use fastrand::Rng;
use std::f64::consts::PI;

/// The modes are as near as any, and a verified interval holds no others.
#[track_caller]
fn assert_are_nearest(modes: &Modes, all: &[f64], target: f64, allowed: f64) {
    let distances = |values: &[f64]| {
        let mut distances: Vec<_> = values.iter().map(|value| (value - target).abs()).collect();
        distances.sort_by(f64::total_cmp);
        distances
    };
    for (found, expected) in distances(modes.eigenvalues()).into_iter().zip(distances(all)) {
        assert!((found - expected).abs() <= allowed, "near {target}: {modes:?}");
    }
    if let Verification::Verified { from, to, .. } = modes.verification() {
        let inside = |values: &[f64]| values.iter().filter(|&&x| from < x && x < to).count();
        assert_eq!(inside(modes.eigenvalues()), inside(all));
    }
}

#[test]
fn random_indefinite_pencils_have_the_nearest_eigenvalues() {
    for seed in 0..40 {
        println!("seed {seed}");
        let (rng, n) = (&mut Rng::with_seed(seed as u64), 2 + seed / 2);
        let mut edges = random_graph(rng, seed, n);
        edges.extend((0..n).filter(|_| rng.bool()).map(|row| (row, row)));
        let k = matrix(n, n, edges.iter().map(|&(i, j)| (i, j, rng.i32(-2..=2).into())).collect());
        let masses: Vec<f64> = (0..n).map(|_| rng.i32(1..3).into()).collect();
        let all = eigenvalues(&whole(&scaled(&k, &|i, j| 1.0 / (masses[i] * masses[j]).sqrt())));
        let target = [all[rng.usize(..n)], 0.0, 4.0 * rng.f64() - 2.0][seed % 3];
        let (m, count) = (diagonal(&masses), rng.usize(1..=n.min(6)));
        let modes = Modes::builder().mass(&m).near(&k, target, count).unwrap();
        assert_eq!(modes.eigenvalues().len(), count);
        assert_are_modes(&k, &m, &modes);
        assert_are_nearest(&modes, &all, target, 1e-9);
        assert!(matches!(modes.verification(), Verification::Verified { .. }));
    }
}

fn of_a_line(side: usize, j: usize) -> f64 {
    4.0 * ((j + 1) as f64 * PI / (2 * side + 2) as f64).sin().powi(2)
}

#[test]
fn a_target_on_a_tenfold_eigenvalue_moves_the_shift() {
    let k = generate::poisson2d::<f64>(10).unwrap();
    let all: Vec<_> = (0..100).map(|j| of_a_line(10, j / 10) + of_a_line(10, j % 10)).collect();
    assert_same_on_any_threads(&|threads| {
        let options = Modes::builder().analysis(Analysis::builder().executor(&executor(threads)));
        let modes = options.block_size(2).near(&k, 4.0, 12).unwrap();
        assert!(
            modes.shift() != 4.0 && matches!(modes.verification(), Verification::Verified { .. })
        );
        assert_are_nearest(&modes, &all, 4.0, 1e-10);
        bits(modes.vectors().values())
    });
}

/// At the centre of a grid's spectrum the whole diagonal of K − σM is zero, and close by it is tiny.
#[test]
fn targets_deep_in_a_spectrum_are_used_as_they_are_and_counted() {
    let (square, cube) = (generate::poisson2d::<f64>(40), generate::poisson3d::<f64>(12));
    let of_square = (0..1600).map(|j| of_a_line(40, j / 40) + of_a_line(40, j % 40));
    let of_cube =
        (0..1728).map(|j| [j / 144, j / 12 % 12, j % 12].map(|j| of_a_line(12, j)).iter().sum());
    let cases: [(_, Vec<f64>, _); 2] = [
        (square.unwrap(), of_square.collect(), [2.0, 3.0, 4.0 + 1e-9]),
        (cube.unwrap(), of_cube.collect(), [4.0, 6.0, 6.0 + 1e-9]),
    ];
    for (k, all, targets) in cases {
        for target in targets {
            let modes = Modes::builder().near(&k, target, 4).unwrap();
            assert_eq!(modes.shift(), target);
            assert!(matches!(modes.verification(), Verification::Verified { .. }), "{target}");
            assert_are_nearest(&modes, &all, target, 1e-11);
            assert!(modes.residuals().iter().all(|&residual| residual < 1e-9), "{target}");
        }
    }
}

/// Masses on a chain, with multipliers that tie them in pairs. The multipliers have no mass and no diagonal.
#[test]
fn constraints_without_mass_leave_the_modes_of_the_reduced_problem() {
    let (pairs, chain) = (30, line(60));
    let ties = (0..pairs).flat_map(|tie| [(60 + tie, 2 * tie, 1.0), (60 + tie, 2 * tie + 1, -1.0)]);
    let k = matrix(90, 90, chain.triplets().chain(ties).collect());
    let m = diagonal(&(0..90).map(|row| f64::from(row < 60)).collect::<Vec<_>>());
    // Each pair is one point of a shorter chain, with twice the mass.
    let all: Vec<_> = (0..pairs).map(|j| of_a_line(pairs, j) / 2.0).collect();
    for target in [0.0, 1.0, all[20]] {
        let modes = Modes::builder().mass(&m).near(&k, target, 3).unwrap();
        assert!(matches!(modes.verification(), Verification::Verified { .. }), "{target}");
        assert_are_nearest(&modes, &all, target, 1e-10);
    }
}

#[test]
fn a_target_far_outside_the_spectrum_gives_its_end() {
    let all: Vec<_> = (0..60).map(|j| of_a_line(60, j)).collect();
    for target in [1e5, -1e6] {
        assert_are_nearest(
            &Modes::builder().near(&line(60), target, 3).unwrap(),
            &all,
            target,
            1e-7,
        );
    }
}

#[test]
fn a_null_vector_of_both_matrices_is_refused() {
    let k = diagonal(&[1.0, 0.0, 2.0]);
    assert!(matches!(Modes::builder().mass(&k).near(&k, 0.5, 1), Err(Error::NoSoundShift { .. })));
    assert!(matches!(Modes::builder().near(&k, f64::NAN, 1), Err(Error::InvalidOption { .. })));
}
