//! K·x = λ·M·x for a positive definite K and an indefinite M: Grimes, Lewis and Simon, SIAM J. Matrix
//! Anal. Appl. 15 (1994).
//!
//! Lanczos's method takes its inner products with K, and the vectors have Xᴴ·K·X = I until the end. The
//! eigenvalues have the signs of those of M. With the shift σ = 0, a negative λ near zero gives a huge
//! θ = 1/λ, which hides the positive ones. A positive σ confines the negative λ to −1/σ < θ < 0. So where a
//! search comes short, counts by inertia place σ a little below the next eigenvalue.

use cholla_krylov::Space;
use cholla_krylov::modes::{MOST_NEGATIVE, Search, Wanted};

use super::mode_count::{factor_and_count, shifted_factor};
use super::mode_search::Problem;
use super::{Modes, Unfinished};
use crate::{Cholesky, DoubleScalar, Error, Inertia, Ldlt, Result};

/// The ratio of the points at which eigenvalues are counted.
const STEP: f64 = 8.0;

/// A point, and what stands in for it if it is an eigenvalue to working precision.
const NEAR_BY: [f64; 3] = [1.0, 0.93, 0.85];

/// The shift, over a point that has no missing eigenvalue below it. It keeps σ away from the next one.
const BELOW: f64 = 0.75;

// The next eigenvalue is at most this many times σ, so a search with that shift can find it.
const _: () = assert!(STEP / (BELOW * NEAR_BY[2] * NEAR_BY[2]) < MOST_NEGATIVE / 2.0);

impl<T: DoubleScalar> Problem<'_, T> {
    /// Like [`solve`](Self::solve), for an indefinite M.
    pub(super) fn solve_buckling(
        mut self,
        target: Option<f64>,
        verify: Option<bool>,
    ) -> Result<Modes<T>> {
        if target.is_some() {
            self.factor_stiffness()?;
            let Inertia { positive, negative, .. } = self.mass_inertia()?;
            let (count, finite) = (self.search.count, positive + negative);
            if count > finite {
                return Err(Error::TooManyModes { count, finite });
            }
            self.search.rank = finite;
        }
        let mut modes = self.solve(target, verify)?;
        let space = Space::new(self.analysis.executor(), self.analysis.order());
        for (mode, value) in modes.eigenvalues.iter().enumerate() {
            space.scale(modes.vectors.column_mut(mode), value.abs().sqrt());
        }
        Ok(modes)
    }

    /// The modes of the `count` least positive eigenvalues.
    pub(super) fn least_positive(&self, count: usize) -> Result<Modes<T>> {
        let search = Search { count, wanted: Wanted::Positive, ..self.search };
        let factor = self.factor_stiffness()?;
        if count >= self.analysis.order() {
            self.check_positive()?;
        }
        let (mut known, mut beyond) =
            self.slice(0.0, &|mut b| factor.solve_in_place(&mut b), &self.none()?, search)?;
        drop(factor);
        if beyond.is_none() {
            return Ok(known);
        }
        self.check_positive()?;
        let mut factor = shifted_factor(&self.analysis)?;
        while let Some(distance) = beyond {
            let Some(shift) = self.next_shift(&known, known.shift + distance, &mut factor)? else {
                return Err(self.hidden(known));
            };
            let search = Search { start: None, ..search };
            let modes;
            (modes, beyond) =
                self.slice(shift, &|mut b| factor.solve_in_place(&mut b), &known, search)?;
            if modes.eigenvalues.len() == known.eigenvalues.len() {
                return Err(self.hidden(known));
            }
            known = Modes { iterations: known.iterations + modes.iterations, ..modes };
        }
        Ok(known)
    }

    fn factor_stiffness(&self) -> Result<Cholesky<T>> {
        self.analysis.check_in_memory::<T>(super::mode_count::WHAT, 0)?;
        self.analysis.factor(&self.matrices.pair.a).map_err(|error| match error {
            Error::NotPositiveDefinite { row, .. } => Error::IndefinitePencil { row },
            error => error,
        })
    }

    /// By Sylvester's law it counts the positive, negative and infinite eigenvalues.
    fn mass_inertia(&self) -> Result<Inertia> {
        let m = self.matrices.indefinite.as_ref().expect("buckling has an indefinite M");
        Ldlt::builder().factor(&self.options.analyze(m)?, m)?.inertia()
    }

    fn check_positive(&self) -> Result<()> {
        let (count, positive) = (self.search.count, self.mass_inertia()?.positive);
        if count > positive { Err(Error::TooManyBucklingModes { count, positive }) } else { Ok(()) }
    }

    /// Factors K − σM for a σ a little below the least positive eigenvalue that is not known, and returns σ. It
    /// gives `None` if rounding leaves the counts in doubt.
    fn next_shift(
        &self,
        known: &Modes<T>,
        guess: f64,
        factor: &mut Ldlt<T>,
    ) -> Result<Option<f64>> {
        // A point near this one, and whether all the positive eigenvalues below it are known.
        let mut count_near = |point: f64| -> Result<Option<(f64, bool)>> {
            for tau in NEAR_BY.map(|fraction| fraction * point) {
                if tau.is_normal()
                    && let Some(count) = factor_and_count(&self.matrices, tau, factor)?
                {
                    let found = known.eigenvalues.iter().filter(|&&value| value < tau).count();
                    return Ok(Some((tau, count <= found)));
                }
            }
            Ok(None)
        };
        let Some((mut point, goes_up)) = count_near(guess)? else { return Ok(None) };
        let complete = loop {
            let next = if goes_up { point * STEP } else { point / STEP };
            match count_near(next)? {
                None => return Ok(None),
                Some((next, is_complete)) if is_complete == goes_up => point = next,
                Some((next, _)) => break next.min(point),
            }
        };
        Ok(count_near(BELOW * complete)?.map(|(shift, _)| shift))
    }

    fn hidden(&self, known: Modes<T>) -> Error {
        let found = known.eigenvalues.len();
        let message = format!(
            "the Lanczos iteration did not converge: it found {found} of the {} positive eigenvalues, and \
             the next is so large that rounding hides it; ask for fewer modes",
            self.search.count
        );
        Unfinished::error(message, known.iterations, 1.0, known.vectors)
    }
}
