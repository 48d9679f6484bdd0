//! The check that no mode was missed: Grimes, Lewis and Simon, SIAM J. Matrix Anal. Appl. 15 (1994).
//!
//! By Sylvester's law, K − τM has one more negative eigenvalue for each λ that τ passes. So two
//! factorizations count the λ in an interval, and one those below a point.

use super::pencil::Matrices;
use crate::{AsPattern, Error, Ldlt, Result};

/// A factor that grew by more than this has lost half its digits, and its signs do not count.
const MOST_GROWTH: f64 = 1e7;

/// The margins to try, as multiples of the least. A factor fails where τ is near an eigenvalue of a
/// leading part of the matrix, and its growth falls with the distance.
const MARGINS: [f64; 3] = [1.0, 100.0, 10_000.0];

/// What counting by inertia showed of some [`Modes`](super::Modes).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verification {
    /// No count was made.
    Skipped,
    /// Every eigenvalue in this interval is among the modes. It ends just short of the farthest
    /// mode, which may be one of several that are equal. It may be empty if all the modes are.
    #[non_exhaustive]
    Verified {
        /// The lower end; −∞ for the lowest modes.
        from: f64,
        /// The upper end.
        to: f64,
    },
    /// Every factor that was tried had a replaced pivot or too much growth, or left a doubt.
    Unverified,
}

/// Factors K − τM. Returns the growth, if the factor's signs are those of that matrix.
pub(super) fn factor_if_stable(
    matrices: &Matrices,
    tau: f64,
    factor: &mut Ldlt<f64>,
) -> Result<Option<f64>> {
    let values = matrices.pair.combination(1.0, -tau)?;
    let outcome = factor.refactor_values(&values).and_then(|()| {
        let growth = factor.growth()?;
        if factor.perturbed_pivots() > 0 || growth > MOST_GROWTH {
            return Ok(None);
        }
        let matrix = matrices.pair.a.as_pattern().with_values(&values);
        factor.verify_inertia(&matrix).map(|_| Some(growth))
    });
    match outcome {
        Err(Error::PivotOverflow { .. } | Error::InertiaInDoubt { .. }) => Ok(None),
        outcome => outcome,
    }
}

/// The distance of an eigenvalue from the target. Without one, the lowest counts as the nearest.
pub(super) fn distance(value: f64, target: Option<f64>) -> f64 {
    target.map_or(value, |target| (value - target).abs())
}

/// Checks that the eigenvalues are the nearest to the target, or else tells how many were missed.
/// `least_margin` is a distance well above their errors.
pub(super) fn count_by_inertia(
    matrices: &Matrices,
    factor: &mut Ldlt<f64>,
    eigenvalues: &[f64],
    target: Option<f64>,
    least_margin: f64,
) -> Result<Result<Verification, usize>> {
    let distances = || eigenvalues.iter().map(|&value| distance(value, target));
    let farthest = distances().fold(f64::NEG_INFINITY, f64::max);
    let mut below = |tau: f64| match factor_if_stable(matrices, tau, factor)? {
        Some(_) => factor.inertia().map(|inertia| Some(inertia.negative)),
        None => Ok(None),
    };
    for multiple in MARGINS {
        let margin = multiple * least_margin;
        // A count that stopped far short of the last mode would say too little.
        if multiple > 1.0 && margin > 0.1 * farthest.abs() {
            break;
        }
        let mut reach = farthest - margin;
        while distances().any(|distance| (distance - reach).abs() < least_margin / 2.0) {
            reach -= least_margin;
        }
        let (from, to) = match target {
            None => (f64::NEG_INFINITY, reach),
            Some(target) if reach > 0.0 => (target - reach, target + reach),
            // The modes are at the target, to within their errors, so none can be nearer.
            Some(target) => return Ok(Ok(Verification::Verified { from: target, to: target })),
        };
        let Some(to_count) = below(to)? else { continue };
        let Some(from_count) = (if from.is_finite() { below(from)? } else { Some(0) }) else {
            continue;
        };
        let found = distances().filter(|&distance| distance < reach).count();
        match to_count.checked_sub(from_count + found) {
            Some(0) => return Ok(Ok(Verification::Verified { from, to })),
            Some(missed) => return Ok(Err(missed)),
            None => {}
        }
    }
    Ok(Ok(Verification::Unverified))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Analysis, AsMatrix, SparseMatrix};

    #[test]
    fn a_mode_that_is_left_out_is_counted() {
        let entries =
            [1.0, 2.0, 2.0, 3.0, 5.0, 5.0].into_iter().enumerate().map(|(i, a)| (i, i, a));
        let k = SparseMatrix::from_triplets(6, 6, entries).unwrap();
        let matrices = Matrices::new(k.as_matrix(), None, &Analysis::builder()).unwrap();
        let mut factor = Ldlt::new(&k).unwrap();
        let mut check = |eigenvalues: &[f64], target| {
            count_by_inertia(&matrices, &mut factor, eigenvalues, target, 0.0625).unwrap()
        };
        assert_eq!(check(&[1.0, 2.0, 3.0], None), Err(1));
        assert_eq!(check(&[3.0, 5.0], Some(3.25)), Err(2));
        let verified = |from, to| Ok(Verification::Verified { from, to });
        assert_eq!(check(&[1.0, 2.0], None), verified(f64::NEG_INFINITY, 1.9375));
        assert_eq!(check(&[2.0, 3.0], Some(3.25)), verified(2.0625, 4.4375));
        assert_eq!(check(&[1.0, 1.0, 2.0], None), Ok(Verification::Unverified));
    }
}
