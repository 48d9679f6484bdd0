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
    let mut verified = 0;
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
        verified += usize::from(matches!(modes.verification(), Verification::Verified { .. }));
    }
    assert!(verified > 35, "{verified}");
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
