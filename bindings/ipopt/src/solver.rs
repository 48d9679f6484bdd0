//! The factor that lives from one call to the next, and the checks that Ipopt's driver leaves to it.
//!
//! Ipopt wants as many negative eigenvalues as it has constraints. Too few mean that the factor is
//! inaccurate or that the constraints are dependent. With other solvers it then raises the pivot
//! threshold, and next treats the matrix as singular. But its driver for this one keeps the count of
//! the last solve, and so takes every wrong count for too many. Those two steps are therefore taken here.

use cholla::{DenseMut, Error, Ldlt, Result};

use crate::failure::SINGULAR;
use crate::layout::{Control, Info, int, long};
use crate::pattern::{Given, Pattern, Request};

/// Ipopt's default for `ma97_umax`, which it does not pass on.
const GREATEST_RAISED_THRESHOLD: f64 = 1e-4;

/// After so many singular matrices in a row, Ipopt has shifted both of their diagonal blocks. A count that
/// is still too low is then passed on, since the expected one may be wrong if Ipopt did not check it.
const MOST_REFUSALS: usize = 3;

/// The factor and the counts for one pattern.
pub struct Solver {
    request: Request,
    pattern: Pattern,
    small: f64,
    /// It is `None` after a failure.
    factor: Option<Ldlt<f64>>,
    /// What the last factorization reported.
    info: Info,
    /// The least count of negative eigenvalues with which Ipopt has solved.
    expected: Option<usize>,
    /// How often a lower count was reported as a singular matrix, since the last solve.
    refusals: usize,
    /// Lower counts have raised the pivot threshold to this.
    least_threshold: f64,
}

impl Solver {
    pub fn new(request: Request, given: Given, control: &Control) -> Result<Self> {
        Ok(Self {
            request,
            pattern: Pattern::new(given)?,
            small: control.small,
            factor: None,
            info: Info::default(),
            expected: None,
            refusals: 0,
            // Ipopt allows a threshold of zero, and the library does not.
            least_threshold: f64::EPSILON,
        })
    }

    pub fn serves(&self, request: Request, given: Given, control: &Control) -> bool {
        self.request == request && self.small == control.small && self.pattern.equals(given)
    }

    pub fn factor(&mut self, values: &[f64], control: &Control) -> Result<Info> {
        let threshold = control.u.max(self.least_threshold);
        let mut factor = match self.factor.take() {
            Some(factor) => refactored(factor, values, threshold)?,
            None => {
                let matrix = self.pattern.view().with_values(values);
                let options =
                    Ldlt::builder().stability_threshold(threshold).null_threshold(self.small);
                options.factor(&self.request.options().analyze(&matrix)?, &matrix)?
            }
        };
        let has_too_few = |factor: &Ldlt<f64>| {
            let inertia = factor.inertia()?;
            Ok::<_, Error>(inertia.zero == 0 && self.expected.is_some_and(|m| inertia.negative < m))
        };
        if has_too_few(&factor)? && threshold < GREATEST_RAISED_THRESHOLD {
            // This is Ipopt's own rule for a higher threshold.
            self.least_threshold = threshold.powf(0.75).min(GREATEST_RAISED_THRESHOLD);
            factor = refactored(factor, values, self.least_threshold)?;
        }
        let is_refused = has_too_few(&factor)? && self.refusals < MOST_REFUSALS;
        self.refusals += usize::from(is_refused);

        let inertia = factor.inertia()?;
        let singular = if control.action == 0 { -SINGULAR } else { SINGULAR };
        self.info = Info {
            flag: if inertia.zero > 0 || is_refused { singular } else { 0 },
            matrix_rank: int(inertia.positive + inertia.negative),
            num_delay: int(factor.delayed_pivots()),
            num_factor: long(factor.stored_entries()),
            num_flops: long(factor.analysis().flops() as u64),
            num_neg: int(inertia.negative),
            num_two: int(factor.two_by_two_pivots()),
            ordering: control.ordering,
            ..Info::default()
        };
        self.factor = Some(factor);
        Ok(self.info)
    }

    /// Does not refine, since Ipopt does, and judges the pivot threshold by how that goes. The result
    /// repeats the counts of the factorization, because Ipopt reads them only now.
    pub fn solve(&mut self, mut x: DenseMut<f64>) -> Result<Info> {
        let factor = self.factor.as_ref().filter(|_| self.info.flag >= 0);
        let (factor, negative) = (factor.ok_or(Error::InvalidFactor)?, self.info.num_neg as usize);
        factor.solve_in_place(&mut x)?;
        self.expected = Some(self.expected.map_or(negative, |least| least.min(negative)));
        self.refusals = 0;
        Ok(self.info)
    }
}

fn refactored(mut factor: Ldlt<f64>, values: &[f64], threshold: f64) -> Result<Ldlt<f64>> {
    factor.set_stability_threshold(threshold)?;
    factor.refactor_values(values)?;
    Ok(factor)
}
