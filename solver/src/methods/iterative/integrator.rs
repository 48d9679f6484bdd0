//! Exponential integrators for stiff systems.

use cholla_krylov::integrator::{Control, integrate};

use super::{Unfinished, check_time, iterate};
use crate::{AsDense, Error, Executor, Result};

/// The autonomous system y' = F(y). For one that depends on the time, make that another unknown.
pub trait System {
    /// Sets `rate` to F(y).
    fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> Result<()>;

    /// Sets `product` to F'(y)·v. The order of a scheme needs the exact Jacobian.
    fn jacobian_times(&mut self, y: &[f64], v: &[f64], product: &mut [f64]) -> Result<()>;
}

#[doc(hidden)]
impl cholla_krylov::System<Error> for &mut dyn System {
    fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> Result<()> {
        System::rate(*self, y, rate)
    }

    fn jacobian_times(&mut self, y: &[f64], v: &[f64], product: &mut [f64]) -> Result<()> {
        System::jacobian_times(*self, y, v, product)
    }
}

/// The formula of a step. Both have order 4, with an estimate of order 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// Hochbruck, Ostermann and Schweitzer (2009), which keeps its order on stiff parabolic problems.
    Exprb43,
    /// Hochbruck, Lubich and Selhofer (1998).
    Exp4,
}

/// Integrates y' = F(y) with φ-functions of the Jacobian, which come from [`Arnoldi`](super::Arnoldi)'s
/// method. Stiffness does not shorten the steps, and nothing is factored.
///
/// ```
/// use cholla::iterative::{Integrator, Scheme, System};
///
/// struct Logistic;
/// impl System for Logistic {
///     fn rate(&mut self, y: &[f64], rate: &mut [f64]) -> cholla::Result<()> {
///         Ok(rate[0] = y[0] * (1.0 - y[0]))
///     }
///     fn jacobian_times(&mut self, y: &[f64], v: &[f64], product: &mut [f64]) -> cholla::Result<()> {
///         Ok(product[0] = (1.0 - 2.0 * y[0]) * v[0])
///     }
/// }
/// let mut y = [0.1];
/// Integrator::new(Scheme::Exprb43).tolerances(1e-9, 1e-9).advance(&mut Logistic, &mut y, 2.0)?;
/// assert!((y[0] - 1.0 / (1.0 + 9.0 * (-2f64).exp())).abs() < 1e-8);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Integrator {
    executor: Executor,
    scheme: Scheme,
    first_step: Option<f64>,
    control: Control,
}

/// The steps of an integration.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    accepted: usize,
    rejected: usize,
}

impl Steps {
    /// Those that advanced the time.
    pub fn accepted(&self) -> usize {
        self.accepted
    }

    /// Those that were too long.
    pub fn rejected(&self) -> usize {
        self.rejected
    }
}

impl Integrator {
    /// Adaptive steps, with the default options.
    pub fn new(scheme: Scheme) -> Self {
        let (absolute, relative) = (1e-6, 1e-6);
        let control =
            Control { absolute, relative, first_step: 0.0, equal_steps: None, most_steps: 100_000 };
        Self { executor: Executor::default(), scheme, first_step: None, control }
    }

    /// The threads for the work on vectors.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.executor = executor.clone();
        self
    }

    /// Each step's error in yᵢ may be `absolute + relative·|yᵢ|`, in the root mean square over i. Both
    /// are 1e-6 by default. With equal steps they bound only the error of the φ-functions.
    pub fn tolerances(mut self, absolute: f64, relative: f64) -> Self {
        (self.control.absolute, self.control.relative) = (absolute, relative);
        self
    }

    /// The length of the first step to try; by default a thousandth of the time.
    pub fn first_step(mut self, length: f64) -> Self {
        self.first_step = Some(length);
        self
    }

    /// So many steps of one length, in place of adaptive ones.
    pub fn equal_steps(mut self, steps: usize) -> Self {
        self.control.equal_steps = Some(steps);
        self
    }

    /// The most adaptive steps to try; by default 100,000.
    pub fn max_steps(mut self, steps: usize) -> Self {
        self.control.most_steps = steps;
        self
    }

    /// Replaces y by the state `time` later. If it gives up, y and the error both hold the last state
    /// that it reached. So does y if it is cancelled.
    pub fn advance(&self, mut system: &mut dyn System, y: &mut [f64], time: f64) -> Result<Steps> {
        let Control { absolute, relative, equal_steps, most_steps, .. } = self.control;
        check_time(time)?;
        let total = absolute + relative;
        let is_valid = absolute >= 0.0 && relative >= 0.0 && total > 0.0 && total.is_finite();
        let rule = "neither may be negative, and one must be positive";
        Error::check_option("tolerances", is_valid, rule)?;
        let is_valid = self.first_step.is_none_or(|length| length > 0.0);
        Error::check_option("first step", is_valid, "it must be positive")?;
        let most_steps = equal_steps.unwrap_or(most_steps);
        Error::check_option("number of steps", most_steps > 0, "at least one is needed")?;
        y.as_dense().check_finite("the initial state")?;
        if y.is_empty() {
            return Ok(Steps { accepted: 0, rejected: 0 });
        }

        let scheme = match self.scheme {
            Scheme::Exprb43 => &cholla_krylov::Scheme::EXPRB43,
            Scheme::Exp4 => &cholla_krylov::Scheme::EXP4,
        };
        let first_step = self.first_step.unwrap_or(time / 1000.0);
        let control = Control { first_step, most_steps, ..self.control };
        let end = iterate(&self.executor, y.len(), |space| {
            integrate(space, scheme, &mut system, y, time, control)
        })?;
        if end.time == time {
            return Ok(Steps { accepted: end.accepted, rejected: end.rejected });
        }
        let (iterations, reached) = (end.accepted + end.rejected, end.time);
        let message = format!(
            "the integration stopped at time {reached} of {time}, after {iterations} steps"
        );
        Err(Unfinished::error(message, iterations, reached, y.as_dense().to_matrix()?))
    }
}
