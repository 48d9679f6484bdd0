//! Reports of progress, and stopping on request.
//!
//! Work that takes long goes through [`Executor::in_phase`].
//! The scheduler's `progress` says how the callback comes to be called on the right thread.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use cholla_scheduler::{Cancelled, ProgressCounter};

use crate::{Executor, Result};

pub(super) type Callback = Arc<dyn Fn(Progress) -> ControlFlow<()> + Send + Sync>;

/// A kind of work that reports its [`Progress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// The search for an order of elimination.
    Ordering,
    /// The rest of an analysis: supernodes and the plan, or the pattern of an incomplete factor.
    Analysis,
    /// The numbers of a factor, of a batch of them, of a Schur complement, or of a Kronecker
    /// factor's eigenvectors.
    Factorization,
    /// A solve whose result does not replace its right-hand side.
    Solve,
    /// A method of [`iterative`](crate::iterative), with all the solves in it.
    Iteration,
    /// Entries of the inverse.
    Inversion,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Ordering => "ordering",
            Self::Analysis => "analysis",
            Self::Factorization => "factorization",
            Self::Solve => "solve",
            Self::Iteration => "iteration",
            Self::Inversion => "inversion",
        })
    }
}

/// What the callback of [`Executor::with_progress`] is told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    phase: Phase,
    fraction: f64,
}

impl Progress {
    /// The work under way. One call may have several phases, and the same one more than once.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The fraction of this phase that is done, from 0 to 1. It starts at 0 and never falls, but the
    /// phase may end at any value. It counts operations in a factorization, an inversion or a solve,
    /// and the digits gained in an iteration; in an ordering or an analysis it is an estimate.
    pub fn share(&self) -> f64 {
        self.fraction
    }
}

impl Executor {
    /// A handle on the same threads, whose work reports to `callback`. Analyses made with it keep
    /// it, and so do their factors.
    ///
    /// The callback runs on the thread that made the call: as each [`Phase`] starts, and then up to
    /// a hundred times a second, between tasks or while that thread waits for others. If it returns
    /// `Break`, the tasks under way end, and that one call fails with
    /// [`Error::Cancelled`](crate::Error::Cancelled). A cancelled refactorization leaves the factor
    /// as a failed one does.
    ///
    /// A solve in place that would lose the right-hand side neither reports nor stops. Nor do refined
    /// solves with a factor that is not compressed, updates, and solves too small for threads. METIS cannot be interrupted, and a
    /// device finishes what it has queued.
    ///
    /// ```
    /// use std::ops::ControlFlow::{Break, Continue};
    /// use std::time::{Duration, Instant};
    ///
    /// let deadline = Instant::now() + Duration::from_secs(60);
    /// let executor = cholla::Executor::default().with_progress(move |progress| {
    ///     eprint!("\r{:13} {:3.0}%", progress.phase(), 100.0 * progress.share());
    ///     if Instant::now() < deadline { Continue(()) } else { Break(()) }
    /// });
    /// let a = cholla::generate::poisson3d::<f64>(12)?;
    /// let factor = cholla::Analysis::builder().executor(&executor).analyze(&a)?.factor(&a)?;
    /// # Ok::<(), cholla::Error>(())
    /// ```
    #[must_use]
    pub fn with_progress(
        &self,
        callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self { threads: self.threads.clone(), callback: Some(Arc::new(callback)) }
    }

    /// Does `work` as one phase. Phases nested in it report nothing, and are cancelled with it.
    ///
    /// After the callback has returned `Break`, the result is `Error::Cancelled` even if `work`
    /// succeeded. So mark a result as usable only after this call returns.
    pub(crate) fn in_phase<R>(
        &self,
        phase: Phase,
        work: impl FnOnce(ProgressCounter) -> Result<R>,
    ) -> Result<R> {
        let (mut work, mut result) = (Some(work), None);
        let mut once = |progress: ProgressCounter| result = work.take().map(|work| work(progress));
        self.in_phase_erased(phase, &mut once)?;
        result.expect("work that is not cancelled is done once")
    }

    fn in_phase_erased(
        &self,
        phase: Phase,
        work: &mut dyn FnMut(ProgressCounter),
    ) -> Result<(), Cancelled> {
        let Some(callback) = &self.callback else {
            work(ProgressCounter::default());
            return Ok(());
        };
        let goes_on = |fraction| callback(Progress { phase, fraction }).is_continue();
        ProgressCounter::watch(&goes_on, work)
    }
}
