//! A run whose blocking tasks are started and then polled by the caller, between its own tasks.
//!
//! MPI may demand that one thread makes all its calls, and a rank often has only one core. So the messages get no thread
//! of their own. They wait in the [`BlockingQueue`], with a unit of `outstanding` each, until the caller starts them. The
//! caller keeps one more unit, so that it may touch the job at any time, and the run is over when only that one is left.
//!
//! Other processes depend on every message. So such a run never stops early, even after a panic.

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use cholla_support::memory::{self, OutOfMemory};

use super::{Body, Claim, Job};
use crate::blocking::BlockingQueue;
use crate::pool::WorkerHandle;
use crate::progress::tick;
use crate::sync::lock;
use crate::{Dag, Worker};

/// Does the blocking tasks of a run, without ever blocking. It is called only on the caller's thread.
pub trait Poller {
    /// Says whether the run takes place. Nothing can fail after this call.
    fn begin(&mut self) -> bool;

    /// Starts a task that is ready, and says whether it is finished already.
    fn start(&mut self, task: usize) -> bool;

    /// Gives each task that has finished since the last call. If the caller `is_idle`, it may wait a little.
    fn poll(&mut self, is_idle: bool, finished: &mut dyn FnMut(usize));
}

/// Runs `dag` with the caller as the worker `handle`. If there is no memory for the counters, the poller is not called.
pub fn run(
    handle: WorkerHandle,
    dag: &Dag,
    body: &Body,
    poller: &mut dyn Poller,
) -> Result<(), OutOfMemory> {
    let queue = &BlockingQueue::new(memory::with_capacity::<Reverse<u32>>(dag.blocking_tasks())?);
    let tasks = &handle.arena.tasks;
    let mut storage = lock(&tasks.storage);
    storage.prepare(dag)?;
    if !poller.begin() {
        return Ok(());
    }
    let panics = Mutex::new(Vec::new());
    let unfailing = |task: usize, worker: &Worker| {
        catch_unwind(AssertUnwindSafe(|| body(task, worker)))
            .map_err(|payload| lock(&panics).push(payload))
            .ok();
        true
    };
    let job = Job::new(dag, &unfailing, &storage, Some(queue), &[]);
    tasks.job.store((&raw const job).cast_mut().cast(), Relaxed);
    tasks.outstanding.store(1, Relaxed);
    job.share(
        handle,
        dag.sources.iter().map(|&task| task as usize).filter(|&task| !job.submit(handle, task)),
    );

    let finish = |task: usize| {
        job.share(handle, job.released_by(handle, task));
        tasks.outstanding.fetch_sub(1, AcqRel);
    };
    let start_all = |poller: &mut dyn Poller| {
        while let Some(task) = queue.try_take().map(|rank| dag.by_rank[rank as usize] as usize) {
            if poller.start(task) {
                finish(task);
            }
        }
    };
    // Helpers would be left with a job that is gone.
    let driven = catch_unwind(AssertUnwindSafe(|| {
        let mut is_idle = false;
        while tasks.outstanding.load(Acquire) > 1 {
            tick();
            start_all(poller);
            poller.poll(is_idle, &mut |task| finish(task));
            start_all(poller);
            let claim = tasks.claim(handle.index);
            is_idle = claim.is_none();
            if let Some(claim) = claim {
                let rank =
                    if let Claim::Rank(rank) = claim { rank } else { job.ready_queue.take() };
                let task = dag.by_rank[rank as usize] as usize;
                Worker::lend(handle, None, |worker| unfailing(task, worker));
                finish(task);
            }
        }
    }));
    if driven.is_err() {
        std::process::abort();
    }
    tasks.outstanding.store(0, Relaxed);
    let panic = lock(&panics).drain(..).next();
    panic.map_or(Ok(()), |payload| resume_unwind(payload))
}
