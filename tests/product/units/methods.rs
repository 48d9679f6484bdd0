//! The iterative methods, with penalties, floating parts and rows in any units. Each result is right or
//! refused, and each well-posed problem is solved.

mod least_squares;
mod model;
mod spectral;
mod systems;
mod wide;

use cholla::{Error, ErrorKind, Result};
use fastrand::Rng;
use model::Kind;

/// Calls `check` with a generator, each kind of model, and whether the units are to be scattered.
fn for_each_case(seeds: u64, check: impl Fn(&mut Rng, Kind, bool)) {
    for seed in 0..seeds {
        for (index, kind) in Kind::ALL.into_iter().enumerate() {
            println!("seed {seed}, {kind:?}");
            check(&mut Rng::with_seed(8 * seed + index as u64), kind, seed % 2 == 1);
        }
    }
}

/// The value, or nothing if a problem that is not well posed was refused.
#[track_caller]
fn unless_refused<T>(outcome: Result<T>, is_well_posed: bool, what: &str) -> Option<T> {
    let check = |error: Error| {
        let is_refusal = matches!(error.kind(), ErrorKind::Unsuitable | ErrorKind::NotConverged);
        assert!(is_refusal && !is_well_posed, "{what} was refused: {error}");
    };
    outcome.map_err(check).ok()
}

/// Each entry is right to this share of itself, or of one.
#[track_caller]
fn assert_right(found: &[f64], expected: &[f64], share: f64, what: &str) {
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_near = (found - expected).abs() <= share * expected.abs().max(1.0);
        assert!(is_near, "{what}: row {row} has {found:e}, not {expected:e}");
    }
}
