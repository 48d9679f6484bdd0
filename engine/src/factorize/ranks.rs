//! A factorization on one of several ranks: the driver's run with messages among its tasks, and one summary for all ranks.
//!
//! # Who owns what
//!
//! A message that is sent has waited for the tasks that factor its rows, which are never written again. One that is received has
//! waited for every user of the earlier stages in its memory, and the users of its own stage wait for it.
//!
//! # Failure
//!
//! Every message is sent, whatever has happened. A bad pivot lowers the bound past which panels are skipped, on its own rank and
//! then on the others. They may compute with rows that were skipped until they hear of it, but only in later columns, so the first bad
//! pivot on any rank is that of one process. A cancellation lowers the bound to zero.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::{Pivot, Pivots, Real, Scalar};
use cholla_mpi::{Direction, Segment, Traffic};
use cholla_scheduler::{Executor, Poller, ProgressCounter, RunOptions, Worker};
use cholla_support::{lock, memory};

use super::driver::{Factorization, Summary};
use crate::plan::{RankPlan, RankTransfer, Task};
use crate::{Error, Result};

struct Messages<'a, T: Scalar> {
    factorization: &'a Factorization<'a, T>,
    own: &'a RankPlan,
    progress: ProgressCounter<'a>,
    segments: Vec<Segment>,
    /// Present once the run has begun.
    traffic: Option<Result<Traffic<'a>>>,
}

impl<T: Scalar> Poller for Messages<'_, T> {
    fn begin(&mut self) -> bool {
        let traffic = self.own.group.traffic(self.own.transfers.len(), self.segments.capacity());
        self.traffic.insert(traffic.map_err(Error::from)).is_ok()
    }

    fn start(&mut self, task: usize) -> bool {
        let (l, Some(Ok(traffic))) = (&self.factorization.l, &mut self.traffic) else {
            return true;
        };
        let Task::Transfer(index) = l.tasks.list[task] else { return true };
        let RankTransfer::Message(envelope, ref parts) = self.own.transfers[index as usize] else {
            return true;
        };
        let parts = &self.own.parts[parts.clone()];
        let is_skipped = l.plan.panels.infos[parts[0].panel as usize].first_column()
            > self.factorization.failed_column.load(Relaxed);
        self.segments.clear();
        if envelope.direction == Direction::Receive || !is_skipped {
            l.segments(self.own, envelope.direction, parts, &mut self.segments);
        }
        // SAFETY: see "Who owns what". The run does not end before the message has.
        unsafe { traffic.start(envelope, &self.segments, task as u32) };
        false
    }

    fn poll(&mut self, is_idle: bool, finished: &mut dyn FnMut(usize)) {
        let Some(Ok(traffic)) = &mut self.traffic else { return };
        traffic.poll(is_idle, &mut |task| finished(task as usize));
        let heard = if self.progress.check().is_ok() {
            usize::try_from(traffic.heard()).unwrap_or(usize::MAX)
        } else {
            0
        };
        let failed_column = &self.factorization.failed_column;
        let bound = heard.min(failed_column.load(Relaxed));
        if bound != usize::MAX {
            failed_column.fetch_min(bound, Relaxed);
            traffic.announce(bound as u64);
        }
    }
}

/// Runs a rank's DAG. `perform` is called for each task that is not polled, when the DAG has released it.
pub(super) fn run<T: Scalar>(
    (factorization, own): (&Factorization<T>, &RankPlan),
    executor: &Executor,
    options: RunOptions,
    perform: &(dyn Fn(usize, &Worker) -> Result<()> + Sync),
) -> Result<()> {
    let parts = |transfer: &RankTransfer| {
        if let RankTransfer::Message(_, parts) = transfer { parts.len() } else { 0 }
    };
    let segments = memory::with_capacity(2 * own.transfers.iter().map(parts).max().unwrap_or(0))?;
    let mut messages =
        Messages { factorization, own, progress: options.progress, segments, traffic: None };
    let outcome = Mutex::new(Ok(()));
    let body = |task: usize, worker: &Worker| {
        if let Err(error) = perform(task, worker) {
            *lock(&outcome) = Err(error);
            factorization.failed_column.store(0, Relaxed);
        }
    };
    let ran = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        executor.run_polled(&factorization.l.tasks.dag, options, &body, &mut messages)
    }));
    messages.traffic.transpose()?.into_iter().for_each(Traffic::finish);
    ran.unwrap_or_else(|payload| std::panic::resume_unwind(payload))?;
    std::mem::replace(&mut *lock(&outcome), Ok(()))?;
    Ok(options.progress.check()?)
}

impl<R: Real> Summary<R> {
    /// The summary of all ranks.
    pub(crate) fn merged(mut self, own: &RankPlan) -> Result<Self> {
        let Pivots { weakest, least_reciprocal, greatest_reciprocal } = self.pivots;
        let words = |pivot: Pivot<R>| [pivot.column as f64, pivot.value.to_f64()];
        let pivot =
            |[column, value]: [f64; 2]| Pivot { column: column as usize, value: R::nearest(value) };
        let range = [least_reciprocal, greatest_reciprocal].map(R::to_f64);
        let failure = self.failure.map_or([[0.0; 2]; 2], |failure| [[1.0; 2], words(failure)]);
        let all = own.group.gather([words(weakest), range, failure[0], failure[1]])?;
        for &[weakest, range, ..] in &all {
            let [least_reciprocal, greatest_reciprocal] = range.map(R::nearest);
            self.pivots.merge(Pivots {
                weakest: pivot(weakest),
                least_reciprocal,
                greatest_reciprocal,
            });
        }
        let failed = all.into_iter().filter(|[.., has_failed, _]| has_failed[0] != 0.0);
        self.failure = failed.map(|[.., failure]| pivot(failure)).min_by_key(|pivot| pivot.column);
        Ok(self)
    }
}
