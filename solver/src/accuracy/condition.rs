//! An estimate of ‖A‖₁·‖A⁻¹‖₁ for a Hermitian matrix: Hager, SIAM J. Sci. Stat. Comput. 5 (1984),
//! with the safeguards of Higham, ACM TOMS 14 (1988). It takes about five solves, and at most eleven.
//!
//! ‖A⁻¹·x‖₁ is convex, so it is greatest on the unit ball at some unit vector. The method climbs
//! from one to the next along the gradient, A⁻¹·sign(A⁻¹·x).

use cholla_kernels::magnitude::modulus;
use cholla_support::memory;

use super::System;
use super::refinement::ApproximateSolve;
use crate::{AsDense, AsDenseMut, Error, Real, Result, Scalar};

/// The most unit vectors to try. The climb nearly always ends at the first or second.
const MOST_COLUMNS: usize = 4;

/// The estimate, which is infinite if a solution overflows, and one for an empty matrix. If
/// `refinement_steps` is given, each solve is refined in at most that many steps.
pub(super) fn estimate<T: Scalar>(
    system: &mut System<T>,
    solve: ApproximateSolve<T>,
    refinement_steps: Option<usize>,
) -> Result<f64> {
    let n = system.order();
    if n == system.fixed.len() {
        return Ok(1.0);
    }
    // Vectors of this size keep both b and x far from the ends of the range, whatever the scale of A.
    let unit = system.norm()?.sqrt();
    let mut solve = |x: &mut [T]| {
        let Some(most_steps) = refinement_steps else { return solve(x.as_dense_mut()) };
        let b = memory::collect(x.iter().copied())?;
        let summary = system.refine(solve, most_steps, b.as_dense(), x.as_dense_mut())?;
        match summary.is_singular::<T>() {
            true => Err(Error::Overflow),
            false => summary.accept(&*x).map(drop),
        }
    };
    let mut grow = |x: &mut [T]| {
        let sum = |x: &[T]| x.iter().map(|&entry| modulus(entry)).sum::<f64>();
        let before = sum(x);
        x.iter_mut().for_each(|entry| *entry = entry.scale(T::Real::nearest(unit)));
        solve(x)?;
        Some(sum(x) / before * unit).filter(|growth| growth.is_finite()).ok_or(Error::Overflow)
    };
    match climb(&mut memory::filled(n, T::ONE)?, &mut grow) {
        Err(Error::Overflow | Error::NotFinite { .. }) => Ok(f64::INFINITY),
        result => result.map(|estimate| estimate.max(1.0)),
    }
}

/// The greatest growth that is seen. `grow` solves in place, and gives the ratio of the 1-norms.
fn climb<T: Scalar>(x: &mut [T], grow: &mut dyn FnMut(&mut [T]) -> Result<f64>) -> Result<f64> {
    let (mut best, mut last) = (grow(x)?, None);
    for _ in 0..MOST_COLUMNS {
        for entry in x.iter_mut() {
            let size = entry.abs();
            let is_zero = size == T::Real::ZERO;
            *entry =
                if is_zero { T::ONE } else { T::from_parts(entry.re() / size, entry.im() / size) };
        }
        grow(x)?;
        let slope = |row: usize| modulus(x[row]);
        let steepest = (0..x.len()).fold(0, |a, b| if slope(b) > slope(a) { b } else { a });
        if last.is_some_and(|last| slope(last) >= slope(steepest)) {
            break;
        }
        x.fill(T::ZERO);
        x[steepest] = T::ONE;
        let growth = grow(x)?;
        if growth <= best && last.is_some() {
            break;
        }
        (best, last) = (best.max(growth), Some(steepest));
    }
    // Alternating signs of slowly growing size catch the matrices on which the ascent fails.
    let step = 1.0 / x.len() as f64;
    for (row, entry) in x.iter_mut().enumerate() {
        *entry = T::from_f64((1.0 + step * row as f64) * if row % 2 == 0 { 1.0 } else { -1.0 });
    }
    Ok(best.max(grow(x)?))
}
