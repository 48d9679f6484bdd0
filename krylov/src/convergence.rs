//! Estimates how much of an iteration is done: the digits gained, divided by the digits wanted.

use cholla_scheduler::ProgressCounter;

use crate::Breakdown;

/// Advances a progress counter as an error falls from 1 to a goal. The error need not fall at every step.
pub(crate) struct ConvergenceProgress<'a> {
    progress: ProgressCounter<'a>,
    fraction: f64,
}

impl<'a> ConvergenceProgress<'a> {
    pub fn new(progress: ProgressCounter<'a>) -> Self {
        Self { progress, fraction: 0.0 }
    }

    /// Fails if the iteration should stop.
    pub fn check(&self) -> Result<(), Breakdown> {
        Ok(self.progress.check()?)
    }

    /// Notes the latest error, and [checks](Self::check).
    pub fn report(&mut self, error: f64, goal: f64) -> Result<(), Breakdown> {
        let fraction = (error.ln() / goal.ln()).clamp(0.0, 1.0);
        if fraction > self.fraction {
            self.progress.advance(fraction - std::mem::replace(&mut self.fraction, fraction));
        }
        self.check()
    }
}

impl Drop for ConvergenceProgress<'_> {
    /// However an iteration ends, all of its work is then done.
    fn drop(&mut self) {
        self.progress.advance(1.0 - self.fraction);
    }
}
