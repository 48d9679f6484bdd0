//! The check that no mode was missed: Grimes, Lewis and Simon, SIAM J. Matrix Anal. Appl. 15 (1994).
//!
//! By Sylvester's law, K − τM has one more negative eigenvalue for each λ that τ passes. So two
//! factorizations count the λ in an interval, and one those below a point. For a definite K and an
//! indefinite M, τ starts from zero and may go either way.

use super::pencil::Matrices;
use crate::{Analysis, AsPattern, DoubleScalar, Error, Ldlt, Result};

/// Ten times the default. The solves are not refined, and the signs must be right close to an eigenvalue.
const STABILITY_THRESHOLD: f64 = 0.1;

/// The margins to try, as multiples of the least. A count fails where τ is an eigenvalue to working precision.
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
        /// The lower end; −∞ for the lowest modes, and 0 for the least buckling loads.
        from: f64,
        /// The upper end.
        to: f64,
    },
    /// Rounding left the count in doubt at every point that was tried.
    Unverified,
}

/// What a message calls the search. It holds two factors at a time, and one on disk would take the whole limit.
pub(super) const WHAT: &str = "the search for modes";

/// Room for the factors of K − τM.
pub(super) fn shifted_factor<T: DoubleScalar>(analysis: &Analysis) -> Result<Ldlt<T>> {
    analysis.check_in_memory::<T>(WHAT, 0)?;
    Ldlt::builder().stability_threshold(STABILITY_THRESHOLD).allocate(analysis)
}

/// Factors K − τM, and counts its negative eigenvalues. It gives `None` if τ is an eigenvalue to working
/// precision, which shows as a null pivot or as an inertia that cannot be verified.
pub(super) fn factor_and_count<T: DoubleScalar>(
    matrices: &Matrices<T>,
    tau: f64,
    factor: &mut Ldlt<T>,
) -> Result<Option<usize>> {
    let values = matrices.pair.combination(1.0, -tau)?;
    factor.refactor_values(&values)?;
    if factor.inertia()?.zero > 0 {
        return Ok(None);
    }
    match factor.verify_inertia(&matrices.pair.a.as_pattern().with_values(&values)) {
        Err(Error::InertiaInDoubt { .. }) => Ok(None),
        inertia => Ok(Some(inertia?.negative)),
    }
}

/// The distance of an eigenvalue from the target. Without one, the lowest counts as the nearest.
pub(super) fn distance(value: f64, target: Option<f64>) -> f64 {
    target.map_or(value, |target| (value - target).abs())
}

/// Checks that the eigenvalues are the nearest to the target, or else tells how many were missed.
/// `least_margin` is a distance well above their errors.
pub(super) fn count_by_inertia<T: DoubleScalar>(
    matrices: &Matrices<T>,
    factor: &mut Ldlt<T>,
    eigenvalues: &[f64],
    target: Option<f64>,
    least_margin: f64,
) -> Result<Result<Verification, usize>> {
    let distances = || eigenvalues.iter().map(|&value| distance(value, target));
    let farthest = distances().fold(f64::NEG_INFINITY, f64::max);
    // The eigenvalues below τ, apart from a constant.
    let mut below = |tau: f64| -> Result<Option<isize>> {
        let sign = if matrices.is_buckling() && tau < 0.0 { -1 } else { 1 };
        Ok(factor_and_count(matrices, tau, factor)?.map(|count| sign * count as isize))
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
            None if matrices.is_buckling() && reach <= 0.0 => break,
            None if matrices.is_buckling() => (0.0, reach),
            None => (f64::NEG_INFINITY, reach),
            Some(target) if reach > 0.0 => (target - reach, target + reach),
            // The modes are at the target, to within their errors, so none can be nearer.
            Some(target) => return Ok(Ok(Verification::Verified { from: target, to: target })),
        };
        let Some(to_count) = below(to)? else { continue };
        let Some(from_count) = (if target.is_some() { below(from)? } else { Some(0) }) else {
            continue;
        };
        let found = distances().filter(|&distance| distance < reach).count();
        match usize::try_from(to_count - from_count - found as isize) {
            Ok(0) => return Ok(Ok(Verification::Verified { from, to })),
            Ok(missed) => return Ok(Err(missed)),
            Err(_) => {}
        }
    }
    Ok(Ok(Verification::Unverified))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AsMatrix, SparseMatrix};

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
        // The first τ is the eigenvalue 3, which was left out, and the next margin would be too wide.
        assert_eq!(check(&[1.0, 2.0, 2.0, 3.0625], None), Ok(Verification::Unverified));
        assert_eq!(check(&[1.0, 1.0, 2.0], None), Ok(Verification::Unverified));
    }

    #[test]
    fn a_buckling_load_of_either_sign_that_is_left_out_is_counted() {
        let diagonal = |entries: [f64; 6]| {
            SparseMatrix::from_triplets(6, 6, (0..6).map(|i| (i, i, entries[i]))).unwrap()
        };
        // The eigenvalues are −4, −1, 1, 2, 4 and ∞.
        let (k, m) = (diagonal([4.0; 6]), diagonal([-1.0, -4.0, 4.0, 2.0, 1.0, 0.0]));
        let matrices = Matrices::new(k.as_matrix(), Some(m.as_matrix()), &Analysis::builder());
        let (matrices, mut factor) = (matrices.unwrap(), Ldlt::new(&k).unwrap());
        let mut check = |eigenvalues: &[f64], target| {
            count_by_inertia(&matrices, &mut factor, eigenvalues, target, 0.0625).unwrap()
        };
        let verified = |from, to| Ok(Verification::Verified { from, to });
        assert_eq!(check(&[1.0, 2.0], None), verified(0.0, 1.9375));
        assert_eq!(check(&[1.0, 4.0], None), Err(1));
        assert_eq!(check(&[-1.0, 1.0, 2.0], Some(0.25)), verified(-1.4375, 1.9375));
        assert_eq!(check(&[1.0, 2.0], Some(0.25)), Err(1));
        assert_eq!(check(&[-4.0, 1.0], Some(-3.0)), Err(1));
    }
}
