//! The handle that callers hold, and the choice between a serial and a parallel run.
//!
//! # After a fork
//!
//! The child has a copy of the pool but none of its threads, and any of its locks may be held forever.
//! So a pool records its process, and a handle that finds a foreign pool abandons it untouched and
//! makes a new one. Nothing on the way from a handle to its pool takes a lock.
//!
//! This does not cover the global state of other libraries: the allocator must survive a fork, as the
//! system's does, and a fork must not land in the instant in which the process's first steal sets up
//! `crossbeam`'s collector.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use cholla_support::memory::OutOfMemory;
use once_cell::race::OnceBox;

use crate::pool::Pool;
use crate::progress::tick;
use crate::run::{self, Body};
use crate::sync::lock;
use crate::threads::{available_cores, default_threads};
use crate::{Dag, Poller, ProgressCounter, Trace, Worker};

/// Runs DAGs and teams on the calling thread and on helper threads.
///
/// A helper starts when there is first work for it. Clones share the helpers, which end when the
/// last clone is dropped. Any thread may call at any time: several at once, from another pool, from
/// inside a task, or in the child of a `fork` made outside any task.
#[derive(Clone)]
pub struct Executor(Arc<Inner>);

struct Inner {
    threads: usize,
    /// The cores to assume, where not those of the process.
    cores: Option<usize>,
    /// Null, or from `Box::into_raw`. Only `drop` frees it.
    pool: AtomicPtr<Arc<Pool>>,
}

/// How to run a DAG.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions<'a> {
    /// Use the calling thread alone, teams included. It always takes the ready task with the lowest
    /// number, wakes nobody and allocates nothing.
    pub serial: bool,
    /// Each task advances this counter by its cost, and none starts once the counter is cancelled.
    pub progress: ProgressCounter<'a>,
    /// Record each task here.
    pub trace: Option<&'a Trace>,
    /// For tests: run serially, and exactly these tasks in this order, whatever the edges say.
    pub order: Option<&'a [usize]>,
}

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped<E> {
    /// A task returned this error. Of several that did, it is the one with the lowest number, but
    /// which tasks had started by then depends on timing.
    Failed(E),
    /// The progress counter kept a task from starting, and none failed.
    Cancelled,
}

impl Executor {
    /// The most threads that an executor may have.
    pub const MAX_THREADS: usize = 4096;

    /// An executor with `threads` workers, the caller included. Workers beyond the number of cores
    /// join in one by one, and only while work has been left waiting for milliseconds.
    ///
    /// # Errors
    /// `InvalidInput`, unless `threads` is from 1 to [`MAX_THREADS`](Self::MAX_THREADS).
    pub fn new(threads: usize) -> io::Result<Self> {
        if !(1..=Self::MAX_THREADS).contains(&threads) {
            let limit = Self::MAX_THREADS;
            let message = format!("the number of threads must be from 1 to {limit}, not {threads}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Self::on_cores(threads, None))
    }

    pub(crate) fn on_cores(threads: usize, cores: Option<usize>) -> Self {
        Self(Arc::new(Inner { threads, cores, pool: AtomicPtr::default() }))
    }

    /// The process's default executor, with the [`default_threads`] of its first use.
    pub fn shared() -> Self {
        static SHARED: OnceBox<Executor> = OnceBox::new();
        let make = || Box::new(Self::on_cores(default_threads(), None));
        SHARED.get_or_init(make).clone()
    }

    /// The most workers that one run uses.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// Calls `body` once for each task, after it has returned for all that the task waits for.
    ///
    /// When a task fails or panics, or the run is cancelled, the tasks in progress finish and no
    /// more start. The executor stays usable.
    ///
    /// # Panics
    /// Resumes a task's panic.
    pub fn run<E: Send>(
        &self,
        dag: &Dag,
        options: RunOptions,
        body: impl Fn(usize, &Worker) -> Result<(), E> + Sync,
    ) -> Result<(), Stopped<E>> {
        let failure = Mutex::new(None);
        let cancelled = self.run_erased(dag, options, &|task, worker| {
            let Err(error) = body(task, worker) else { return true };
            let mut failure = lock(&failure);
            if failure.as_ref().is_none_or(|&(other, _)| task < other) {
                *failure = Some((task, error));
            }
            false
        });
        match failure.into_inner() {
            Ok(Some((_, error))) => Err(Stopped::Failed(error)),
            _ if cancelled => Err(Stopped::Cancelled),
            _ => Ok(()),
        }
    }

    /// All of a run that does not depend on its types. Says whether it was cancelled.
    fn run_erased(&self, dag: &Dag, options: RunOptions, body: &Body) -> bool {
        let cancelled = AtomicBool::new(false);
        let progress = options.progress.part(dag.total_cost().recip());
        let run_task = |task: usize, worker: &Worker| {
            // This is not `progress.check()`, because a run without a progress counter may still be
            // part of a larger call that has an observer.
            tick();
            if progress.is_stopped() {
                cancelled.store(true, Relaxed);
                return false;
            }
            observed(dag, (options.trace, progress), body, task, worker)
        };
        let has_company = self.threads() > 1 || !dag.blocking.is_empty();
        let parallel = !options.serial && options.order.is_none() && has_company;
        let shared = || self.0.pool().with_arena(|handle| run::run(handle, dag, &run_task));
        // A serial run needs no memory, so it is also the fallback when the counters cannot be allocated.
        if !parallel || shared().is_err() {
            let alone = |task| run_task(task, &Worker::ALONE);
            match options.order {
                Some(order) => order.iter().all(|&task| alone(task)),
                None => dag.serial_order.iter().all(|&task| alone(task as usize)),
            };
        }
        cancelled.into_inner()
    }

    /// Like [`run`](Self::run), where the DAG's blocking tasks go to `poller`, and `body` gets the others. All tasks run, whatever
    /// the progress counter says, and only its counting and the trace are taken from the options.
    ///
    /// # Errors
    /// If there is no memory for the counters. The poller has then not been called.
    pub fn run_polled(
        &self,
        dag: &Dag,
        options: RunOptions,
        body: &(dyn Fn(usize, &Worker) + Sync),
        poller: &mut dyn Poller,
    ) -> Result<(), OutOfMemory> {
        let observers = (options.trace, options.progress.part(dag.total_cost().recip()));
        let body = |task: usize, worker: &Worker| {
            body(task, worker);
            true
        };
        let run_task = |task: usize, worker: &Worker| observed(dag, observers, &body, task, worker);
        self.0.pool().with_arena(|handle| run::polled::run(handle, dag, &run_task, poller))
    }

    /// Makes the caller a worker for the length of `f`, so that it can form teams outside a DAG.
    /// With `serial` they run on the caller alone.
    pub fn enter<R>(&self, serial: bool, f: impl FnOnce(&Worker) -> R) -> R {
        let mut call = Call { function: Some(f), result: None };
        self.enter_erased(serial, &mut call);
        call.result.expect("the closure is called once")
    }

    fn enter_erased(&self, serial: bool, call: &mut dyn Entered) {
        if serial || self.threads() == 1 {
            call.run(&Worker::ALONE);
        } else {
            self.0
                .pool()
                .with_arena(|handle| Worker::lend(handle, None, |worker| call.run(worker)));
        }
    }
}

/// Calls the body of a task, records it and counts it.
#[inline(always)]
fn observed(
    dag: &Dag,
    (trace, progress): (Option<&Trace>, ProgressCounter),
    body: &Body,
    task: usize,
    worker: &Worker,
) -> bool {
    let succeeded = match trace {
        Some(trace) => trace.record(task, worker.index(), || body(task, worker)),
        None => body(task, worker),
    };
    if progress.is_counting() {
        progress.advance(dag.cost(task));
    }
    succeeded
}

/// The closure of [`Executor::enter`] and its result.
struct Call<F, R> {
    function: Option<F>,
    result: Option<R>,
}

/// Stands for `FnMut`, for the reason given at [`Piece`](crate::team::Piece).
trait Entered {
    fn run(&mut self, worker: &Worker);
}

impl<F: FnOnce(&Worker) -> R, R> Entered for Call<F, R> {
    fn run(&mut self, worker: &Worker) {
        self.result = self.function.take().map(|function| function(worker));
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Executor").field("threads", &self.threads()).finish()
    }
}

impl Inner {
    /// This process's pool, made at first use.
    fn pool(&self) -> &Arc<Pool> {
        loop {
            let current = self.pool.load(Acquire);
            if let Some(pool) = self.if_native(current) {
                return pool;
            }
            let pool = Pool::new(self.threads, self.cores.unwrap_or_else(available_cores));
            let fresh = Box::into_raw(Box::new(Arc::new(pool)));
            if self.pool.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: `fresh` is from `Box::into_raw`, and no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// The pool behind a value of `self.pool`, if this process made it.
    fn if_native(&self, pool: *mut Arc<Pool>) -> Option<&Arc<Pool>> {
        // SAFETY: every value of `self.pool` is null or stays allocated for as long as `self`.
        unsafe { pool.as_ref() }.filter(|pool| pool.process == std::process::id())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let pool = *self.pool.get_mut();
        if self.if_native(pool).is_some() {
            // SAFETY: the pointer is from `Box::into_raw`, and this is its last use.
            unsafe { Box::from_raw(pool) }.close();
        }
    }
}
