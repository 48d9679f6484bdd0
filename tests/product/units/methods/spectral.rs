//! Modes and exponentials.

use super::model::{Kind, Model, decades, dense, in_units, over, times, units};
use super::wide::{self, Wide, square};
use super::{assert_right, for_each_case, unless_refused};
use crate::kronecker::{diagonal, line};
use cholla::iterative::{Arnoldi, Evolution, Modes};
use cholla::{Error, SparseMatrix};
use fastrand::Rng;

/// Lumped masses that are alike, or with a few huge ones, or of any sizes; or a singular mass in blocks.
fn masses(rng: &mut Rng, n: usize, choice: usize) -> SparseMatrix<f64> {
    if choice == 3 {
        let blocks = (0..n / 2).flat_map(|pair| {
            let [p, q] = [(); 2].map(|()| f64::from(rng.i32(1..5)));
            let (i, j) = (2 * pair + 1, 2 * pair);
            [(j, j, p * p), (i, j, p * q), (i, i, q * q)]
        });
        return SparseMatrix::from_triplets(n, n, blocks).unwrap();
    }
    let mass = |row: usize| match choice {
        1 if row % 7 == 6 => decades(rng, 10.0, 40.0),
        2 => decades(rng, 0.0, 30.0),
        _ => 0.5 + rng.f64(),
    };
    diagonal(&(0..n).map(mass).collect::<Vec<_>>())
}

/// Each eigenvalue is near the true one of its rank, and the vectors are M-orthonormal. With a target,
/// the ranks start anywhere, and no eigenvalue that is left out is nearer. `noise` is what rounding makes
/// of the rigid motion of a floating part.
#[track_caller]
fn assert_modes(modes: &Modes, [k, m]: [&SparseMatrix<f64>; 2], target: Option<f64>, noise: f64) {
    let (values, [whole_k, whole_m]) = (modes.eigenvalues(), [k, m].map(dense));
    let below = |point: f64| wide::count_below(&whole_k, &whole_m, point);
    let allowed = |mode: usize| {
        let x = modes.vectors().column(mode);
        let terms: f64 = (0..x.len()).map(|row| whole_k[row][row].0 * x[row] * x[row]).sum();
        1e-6 * values[mode].abs() + 1e-14 * terms + noise
    };
    for (mode, &value) in values.iter().enumerate() {
        let (from, to) = (below(value - allowed(mode)), below(value + allowed(mode)));
        let is_right = if target.is_some() { from < to } else { (from..to).contains(&mode) };
        assert!(is_right, "mode {mode} has the ranks {from}..{to}, near {target:?}: {modes:?}");
        let mx = crate::singular::multiply(m, modes.vectors().column(mode));
        for other in 0..=mode {
            let product: f64 = times(modes.vectors().column(other), &mx).iter().sum();
            assert!((product - f64::from(other == mode)).abs() < 1e-7, "modes {mode} and {other}");
        }
    }
    if let Some(target) = target {
        let reach = values.iter().map(|value| (value - target).abs()).fold(0.0, f64::max)
            * (1.0 - 1e-6)
            - noise;
        let reach = reach.max(0.0);
        let inside = values.iter().filter(|&value| (value - target).abs() < reach).count();
        assert_eq!(
            below(target + reach) - below(target - reach),
            inside,
            "near {target}: {modes:?}"
        );
    }
}

#[test]
fn modes_with_huge_masses_penalties_and_singular_masses() {
    for_each_case(4, |rng, kind, is_scattered| {
        let stiffness = Model::new(rng, kind, [4, 10]).stiffness;
        let units = units(rng, 40, is_scattered);
        for choice in 0..4 {
            let [k, m] = [&stiffness, &masses(rng, 40, choice)].map(|a| in_units(a, &units));
            let (options, count) = (Modes::builder().mass(&m), rng.usize(1..=12));
            println!("masses {choice}, {count} modes");
            let noise = if kind.is_well_posed() { 0.0 } else { 1e-14 };
            for target in [None, Some(0.0), Some(decades(rng, -2.0, 0.5))] {
                let modes = match target {
                    None => options.lowest(&k, count),
                    Some(target) => options.near(&k, target, count),
                };
                // A shift as high as the stiff part's modes would leave the soft part singular.
                let must_serve = choice < 3
                    || !matches!(kind, Kind::StiffHalf | Kind::Graded | Kind::MostlyHeld);
                if let Some(modes) = unless_refused(modes, must_serve, "the modes") {
                    assert_modes(&modes, [&k, &m], target, noise);
                }
            }
        }
    });
}

#[test]
fn a_singular_mass_has_as_many_modes_as_its_rank() {
    for is_scattered in [false, true] {
        let rng = &mut Rng::with_seed(1);
        let units = units(rng, 120, is_scattered);
        let [k, m] = [line(120), masses(rng, 120, 3)].map(|a| in_units(&a, &units));
        let options = Modes::builder().mass(&m);
        for count in [27, 60] {
            assert_modes(&options.lowest(&k, count).unwrap(), [&k, &m], None, 0.0);
        }
        for refusal in [options.lowest(&k, 61), options.near(&k, 0.1, 61)] {
            assert!(matches!(refusal, Err(Error::TooManyModes { finite: 60, .. })), "{refusal:?}");
        }
        let refusal = Evolution::builder().mass(&m).factor(&k, 1.0);
        assert!(matches!(refusal, Err(Error::Indefinite { .. })), "{refusal:?}");
    }
}

/// exp(−t·M⁻¹K)·v and φ₁(−t·M⁻¹K)·w, for a diagonal M.
fn exponentials([k, m]: [&SparseMatrix<f64>; 2], time: f64, [v, w]: [&[f64]; 2]) -> [Vec<f64>; 2] {
    let (n, k, m) = (v.len(), dense(k), dense(m));
    let e = wide::exp_minus_identity(&square(n + 1, |i, j| match (i < n, j < n) {
        (true, true) => -Wide::of(time) * k[i][j] / m[i][i],
        (true, false) => Wide::of(w[i]),
        _ => Wide::default(),
    }));
    let state = |i: usize| (0..n).fold(Wide::of(v[i]), |sum, j| sum + e[i][j] * Wide::of(v[j])).0;
    [(0..n).map(state).collect(), (0..n).map(|i| e[i][n].0).collect()]
}

#[test]
fn evolution_with_huge_masses_and_with_loads_on_penalties() {
    for_each_case(2, |rng, kind, is_scattered| {
        let Model { stiffness, load } = Model::new(rng, kind, [2, 7]);
        let units = units(rng, 14, is_scattered);
        for choice in 0..3 {
            let (mass, time) = (masses(rng, 14, choice), decades(rng, -1.0, 2.0));
            let v: Vec<f64> = (0..14).map(|_| rng.f64()).collect();
            let source = times(&over(&load, mass.values()), &[time; 14]);
            let expected = exponentials([&stiffness, &mass], time, [&v, &source]);
            let [k, m] = [&stiffness, &mass].map(|a| in_units(a, &units));
            let evolution = Evolution::builder().mass(&m).factor(&k, time).unwrap();
            for (order, start) in [v, source].iter().enumerate() {
                let mut y = vec![0.0; 14];
                evolution.phi_into(order, &over(start, &units), &mut y).unwrap();
                let what = &format!("masses {choice}, φ{order}");
                assert_right(&times(&y, &units), &expected[order], 1e-6, what);
            }
        }
    });
}

#[test]
fn evolution_refuses_a_time_that_hides_the_mass_beside_a_stiff_spring() {
    let springs = [(0, 0, 1e8), (1, 0, -1e8), (1, 1, 1e8 + 1.0), (2, 1, -1.0), (2, 2, 1.0)];
    let k = SparseMatrix::from_triplets(3, 3, springs).unwrap();
    assert_right(
        &Evolution::new(&k, 50.0).unwrap().apply(&[0.0, 0.0, 3.0]).unwrap(),
        &[1.0; 3],
        1e-5,
        "y",
    );
    for time in [1e6, 1e12] {
        assert!(matches!(Evolution::new(&k, time), Err(Error::InvalidOption { .. })), "{time}");
    }
}

#[test]
fn a_state_that_has_decayed_keeps_its_leading_digits() {
    let (k, m, v) = (line(20), diagonal(&[1.0; 20]), [1.0; 20]);
    let [expected, _] = exponentials([&k, &m], 900.0, [&v, &v]);
    let y = Evolution::new(&k, 900.0).unwrap().apply(&v).unwrap();
    assert!(expected[9] < 1e-8);
    assert_right(&over(&y, &expected), &[1.0; 20], 1e-3, "y");
}

#[test]
fn arnoldi_in_any_units() {
    for_each_case(2, |rng, kind, is_scattered| {
        let (k, units) = (Model::new(rng, kind, [2, 7]).stiffness, units(rng, 14, is_scattered));
        let v: Vec<f64> = (0..14).map(|_| rng.f64()).collect();
        let [expected, _] = exponentials([&k, &diagonal(&[1.0; 14])], 1.0, [&v, &v]);
        let j = |x: &[f64], y: &mut [f64]| {
            let product = over(&crate::singular::multiply(&k, &times(x, &units)), &units);
            y.iter_mut().zip(product).for_each(|(y, product)| *y = -product);
            Ok(())
        };
        let y = Arnoldi::new().max_iterations(500).phi(0, &j, 1.0, &over(&v, &units));
        if let Some(y) = unless_refused(y, kind == Kind::Plain, "Arnoldi") {
            assert_right(&times(&y, &units), &expected, 1e-5, "Arnoldi");
        }
    });
}
