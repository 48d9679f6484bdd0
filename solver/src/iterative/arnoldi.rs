//! The exponential and the φ-functions of an operator that need not be symmetric.

use cholla_krylov::{Limits, arnoldi};
use cholla_scheduler::memory;

use super::{Operator, Unfinished, check_limits, check_phi, check_time, iterate};
use crate::{AsDense, Error, Executor, Result};

/// φₖ(t·J)·v from products with J alone. Their number grows with ‖t·J‖, so for a symmetric matrix
/// that can be factored [`Evolution`](super::Evolution) is faster.
///
/// ```
/// let turn = |x: &[f64], y: &mut [f64]| Ok(y.copy_from_slice(&[-x[1], x[0]]));
/// let y = cholla::iterative::Arnoldi::new().phi(0, &turn, 1.0, &[1.0, 0.0])?;
/// assert!((y[0] - 1f64.cos()).abs() < 1e-14 && (y[1] - 1f64.sin()).abs() < 1e-14);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Arnoldi {
    executor: Executor,
    limits: Limits,
}

impl Default for Arnoldi {
    fn default() -> Self {
        Self {
            executor: Executor::default(),
            limits: Limits { tolerance: 1e-8, iterations: 100_000 },
        }
    }
}

impl Arnoldi {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The threads for the work on vectors.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.executor = executor.clone();
        self
    }

    /// The bound on the estimated error, over ‖v‖₂ or a result that is longer; by default 1e-8.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.limits.tolerance = tolerance;
        self
    }

    /// After so many products with J it starts no new Krylov space; by default 100,000.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.limits.iterations = iterations;
        self
    }

    /// φₖ(time·J)·v, where φ₀(z) = eᶻ and φₖ₊₁(z) = (φₖ(z) − 1/k!)/z, for k up to 8.
    pub fn phi(&self, k: usize, j: &dyn Operator<f64>, time: f64, v: &[f64]) -> Result<Vec<f64>> {
        check_limits(self.limits)?;
        check_phi(k)?;
        check_time(time)?;
        v.as_dense().check_finite("the vector")?;
        let (mut y, mut apply) =
            (memory::zeroed(v.len())?, |x: &[f64], y: &mut [f64]| j.apply(x, y));
        let progress = iterate(&self.executor, v.len(), |space| {
            arnoldi::apply(space, &mut apply, &[(k, time)], v, &mut y, self.limits)
        })?;
        y.as_dense().check_finite("the result").map_err(|_| Error::Overflow)?;
        Unfinished::check(["the Arnoldi iteration", "estimated error"], progress, self.limits, &y)?;
        Ok(y)
    }
}
