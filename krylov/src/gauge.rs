//! The share of an iteration that is done: the digits gained, over those wanted.

use cholla_scheduler::ProgressCounter;

use crate::Breakdown;

/// Tells a progress counter of an error that falls from 1 to a goal, though not at every step.
pub(crate) struct Gauge<'a> {
    progress: ProgressCounter<'a>,
    share: f64,
}

impl<'a> Gauge<'a> {
    pub fn new(progress: ProgressCounter<'a>) -> Self {
        Self { progress, share: 0.0 }
    }

    /// Fails if the iteration should stop.
    pub fn check(&self) -> Result<(), Breakdown> {
        Ok(self.progress.check()?)
    }

    /// Notes the latest error, and [checks](Self::check).
    pub fn show(&mut self, error: f64, goal: f64) -> Result<(), Breakdown> {
        let share = (error.ln() / goal.ln()).clamp(0.0, 1.0);
        if share > self.share {
            self.progress.advance(share - std::mem::replace(&mut self.share, share));
        }
        self.check()
    }
}

impl Drop for Gauge<'_> {
    /// However an iteration ends, all of its work is then done.
    fn drop(&mut self) {
        self.progress.advance(1.0 - self.share);
    }
}
