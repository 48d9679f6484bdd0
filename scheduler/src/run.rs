//! One run of a DAG: which task a worker takes next, and when the run is over.
//!
//! Each task has a count of unmet dependencies, and the worker that takes it to zero has *released* the
//! task, which is then ready. The decrements have acquire and release ordering, so a task sees all that
//! its predecessors wrote.
//!
//! # The next task
//!
//! Of the tasks that it has just released, a worker continues with the one of highest priority, whose
//! inputs are in its cache. It keeps a few more in its work-stealing deque (Chase and Lev, SPAA 2005),
//! and puts the rest in the shared ready queue, where the DAG's sources start. If it has released none,
//! it takes one from its deque or steals one. It exchanges that task for the first of the ready queue
//! if the latter has a higher priority. Priority only falls along a path, so the deques are first in,
//! first out.
//!
//! In a DAG with [blocking tasks](crate::blocking) the order matters more than the cache: a buffer is refilled only when its
//! last user has run. There the deques stay empty, and a worker always takes the first of all ready tasks.
//!
//! # Termination
//!
//! `outstanding` is at least the number of tasks that are ready or running, and the caller returns when
//! it is zero. A worker holds one unit of it for each task that it has claimed. It hands a unit to each
//! task that it releases, drawing new ones when it runs short, and gives back what is left when it
//! finds nothing to do. Only while it holds a unit may it touch the [`Job`].
//!
//! After a failure, a panic or a cancellation, claimed tasks are dropped without running and release
//! nothing. So every run leaves the queues empty, and no task is running when the caller returns.

pub mod polled;

use std::any::Any;
use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::thread;

use cholla_support::memory::{self, OutOfMemory};
use crossbeam_deque::{Steal, Stealer, Worker as Deque};
use crossbeam_utils::CachePadded;

use crate::blocking::BlockingQueue;
use crate::parker::publish;
use crate::pool::WorkerHandle;
use crate::ready_queue::ReadyQueue;
use crate::sync::lock;
use crate::{Dag, Worker};

/// The most tasks in one deque. Two hold a small fan-out, as in a tree, without touching the shared
/// ready queue. A deque ignores priorities, and longer ones fell behind exact list scheduling in
/// simulations of tiled factorizations on many workers. So short a deque also never allocates.
const DEQUE_CAPACITY: usize = 2;

/// The threads for blocking tasks. While one checks what it has read, the other keeps the disk busy.
const BLOCKING_THREADS: usize = 2;

/// Runs one task, and says whether the run may go on.
pub type Body<'a> = dyn Fn(usize, &Worker) -> bool + Sync + 'a;

/// The queues and counters of an arena, which are used again by later runs. Tasks are queued by rank.
pub struct Tasks {
    queues: Box<[CachePadded<WorkerQueue>]>,
    /// The number of tasks in the ready queue that no worker has claimed.
    unclaimed: CachePadded<AtomicUsize>,
    outstanding: CachePadded<AtomicUsize>,
    /// Dangles between runs.
    job: AtomicPtr<Job<'static>>,
    /// Locked by the caller for the whole run.
    storage: CachePadded<Mutex<Storage>>,
}

/// One worker's deque.
struct WorkerQueue {
    /// Only its worker locks it.
    deque: CachePadded<Mutex<Deque<u32>>>,
    stealer: Stealer<u32>,
    /// True if the deque may hold a task. It spares thieves the fence in asking the deque itself.
    may_have_task: AtomicBool,
}

/// The arrays of the largest DAG so far.
#[derive(Default)]
struct Storage {
    unmet: Vec<AtomicU32>,
    ready_queue: Vec<AtomicU64>,
}

/// The part of a run that lives on the caller's stack.
struct Job<'a> {
    dag: &'a Dag,
    body: &'a Body<'a>,
    unmet: &'a [AtomicU32],
    ready_queue: ReadyQueue<'a>,
    /// Present if there are blocking tasks, and threads for them.
    blocking: Option<&'a BlockingQueue>,
    stopped: AtomicBool,
    /// All are kept until the end, because dropping one might panic again.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// A right to run one task, which carries a unit of `outstanding`.
enum Claim {
    /// The task of this rank.
    Rank(u32),
    /// Whichever task is first in the ready queue.
    FirstReady,
}

/// Runs `dag` with the caller as the worker `handle`, and resumes a task's panic. If there is no memory
/// for the counters, no task has run.
pub fn run(handle: WorkerHandle, dag: &Dag, body: &Body) -> Result<(), OutOfMemory> {
    if dag.blocking.is_empty() {
        return run_with(handle, dag, body, None);
    }
    struct CloseOnDrop<'a>(&'a BlockingQueue);
    impl Drop for CloseOnDrop<'_> {
        fn drop(&mut self) {
            self.0.close();
        }
    }
    let queue = &BlockingQueue::new(memory::with_capacity::<Reverse<u32>>(dag.blocking_tasks())?);
    let (tasks, caller) = (&handle.arena.tasks, &*handle.arena.caller);
    let serve = move || {
        queue.serve((&tasks.outstanding, caller), |rank| {
            // SAFETY: the task holds a unit of `outstanding`, so its run has not returned. The caller stored the pointer
            // before it released any task, and the queue's mutex came after that.
            unsafe { &*tasks.job.load(Relaxed) }.perform_blocking(handle, rank)
        })
    };
    thread::scope(|scope| {
        let _close = CloseOnDrop(queue);
        let start = |_: &_| {
            thread::Builder::new().name("cholla-io".into()).spawn_scoped(scope, serve).is_ok()
        };
        // If the system refuses every thread, the workers run those tasks too.
        let started = (0..BLOCKING_THREADS).filter(start).count();
        run_with(handle, dag, body, (started > 0).then_some(queue))
    })
}

fn run_with(
    handle: WorkerHandle,
    dag: &Dag,
    body: &Body,
    blocking: Option<&BlockingQueue>,
) -> Result<(), OutOfMemory> {
    let Some((&first, others)) = dag.sources.split_first() else { return Ok(()) };
    let (arena, tasks) = (handle.arena, &handle.arena.tasks);
    let mut storage = lock(&tasks.storage);
    storage.prepare(dag)?;
    let job = Job::new(dag, body, &storage, blocking, others);
    tasks.job.store((&raw const job).cast_mut().cast(), Relaxed);
    tasks.outstanding.store(dag.sources.len(), Relaxed);
    if !others.is_empty() {
        tasks.unclaimed.store(others.len(), Release);
        handle.offer(others.len());
    }

    work_from(handle, Claim::Rank(dag.ranks[first as usize]));
    let over = || tasks.outstanding.load(Acquire) == 0;
    while !over() {
        if !handle.work() {
            handle.wait(&arena.caller, || over() || arena.has_work());
        }
    }
    let panic = lock(&job.panics).drain(..).next();
    panic.map_or(Ok(()), |payload| resume_unwind(payload))
}

/// Runs the arena's tasks until none is ready, and says whether there was one.
pub fn work(handle: WorkerHandle) -> bool {
    handle.arena.tasks.claim(handle.index).map(|claim| work_from(handle, claim)).is_some()
}

fn work_from(handle: WorkerHandle, claim: Claim) {
    let tasks = &handle.arena.tasks;
    // SAFETY: the claim holds a unit of `outstanding`, so its run has not returned. The caller
    // stored the pointer before it released any task, and the claim acquired one. The last use of
    // `job` comes before the units are given back.
    let job = unsafe { &*tasks.job.load(Relaxed) };
    let units = job.work(handle, Some(claim));
    if tasks.outstanding.fetch_sub(units, AcqRel) == units {
        publish();
        handle.arena.caller.unpark();
    }
}

impl<'a> Job<'a> {
    /// One whose ready queue holds these tasks.
    fn new(
        dag: &'a Dag,
        body: &'a Body,
        storage: &'a Storage,
        blocking: Option<&'a BlockingQueue>,
        ready: &[u32],
    ) -> Self {
        let ranks = ready.iter().map(|&task| dag.ranks[task as usize]);
        Self {
            dag,
            body,
            unmet: &storage.unmet,
            ready_queue: ReadyQueue::new(&storage.ready_queue, dag.len(), ranks),
            blocking,
            stopped: AtomicBool::new(false),
            panics: Mutex::default(),
        }
    }

    /// Runs tasks until none is ready, and returns the units of `outstanding` left over.
    fn work(&self, handle: WorkerHandle, mut claim: Option<Claim>) -> usize {
        let tasks = &handle.arena.tasks;
        let queue = &tasks.queues[handle.index];
        let deque = lock(&queue.deque);
        let mut units = 0;
        while let Some(claimed) = claim {
            let rank = match claimed {
                Claim::Rank(rank) => self.ready_queue.exchange(rank),
                Claim::FirstReady => self.ready_queue.take(),
            };
            let mut next = Some(self.dag.by_rank[rank as usize] as usize);
            while let Some(task) = next
                && !self.submit(handle, task)
                && self.execute(|| Worker::lend(handle, None, |worker| (self.body)(task, worker)))
            {
                next = self.release_successors(handle, task, &deque, &mut units);
            }
            units += 1;
            claim = deque.pop().map(Claim::Rank).or_else(|| {
                queue.set_may_have_task(false);
                tasks.claim(handle.index)
            });
        }
        units
    }

    /// Gives a blocking task to its threads, and says whether it is one.
    #[inline]
    fn submit(&self, handle: WorkerHandle, task: usize) -> bool {
        let Some(queue) = self.blocking.filter(|_| self.dag.blocking[task]) else { return false };
        queue.submit(self.dag.ranks[task], &handle.arena.tasks.outstanding);
        true
    }

    /// Runs a blocking task, and queues the tasks that it releases.
    fn perform_blocking(&self, handle: WorkerHandle, rank: u32) {
        let task = self.dag.by_rank[rank as usize] as usize;
        if self.execute(|| (self.body)(task, &Worker::ALONE)) {
            self.share(handle, self.released_by(handle, task));
        }
    }

    /// Puts tasks in the ready queue, with a new unit each. The thread must hold one of its own.
    fn share(&self, handle: WorkerHandle, ready: impl Iterator<Item = usize>) {
        let tasks = &handle.arena.tasks;
        let count = ready.map(|task| self.ready_queue.put(self.dag.ranks[task])).count();
        if count > 0 {
            tasks.outstanding.fetch_add(count, Relaxed);
            tasks.unclaimed.fetch_add(count, Release);
            handle.offer(count);
        }
    }

    /// Counts the edges out of `task` as met. Of the tasks that this releases it submits the blocking ones, and gives the others.
    fn released_by(&self, handle: WorkerHandle, task: usize) -> impl Iterator<Item = usize> {
        self.dag.successors(task).iter().map(|&next| next as usize).filter(move |&next| {
            (self.dag.in_degrees[next] == 1 || self.unmet[next].fetch_sub(1, AcqRel) == 1)
                && !self.submit(handle, next)
        })
    }

    /// Calls the body of a task, and says whether it ran and succeeded.
    fn execute(&self, call: impl FnOnce() -> bool) -> bool {
        if self.stopped.load(Relaxed) {
            return false;
        }
        let succeeded = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
            lock(&self.panics).push(payload);
            false
        });
        if !succeeded {
            self.stopped.store(true, Relaxed);
        }
        succeeded
    }

    /// Of the tasks that `task` releases, returns the one of highest priority, which inherits its unit.
    /// Queues the others, with one of the spare `units` each.
    fn release_successors(
        &self,
        handle: WorkerHandle,
        task: usize,
        deque: &Deque<u32>,
        units: &mut usize,
    ) -> Option<usize> {
        let tasks = &handle.arena.tasks;
        let successors = self.dag.successors(task);
        let mut released = self.released_by(handle, task);
        let first = released.next()?;
        let (mut kept, mut shared) = (0, 0);
        for next in released {
            if *units == 0 {
                *units = successors.len();
                tasks.outstanding.fetch_add(*units, Relaxed);
            }
            *units -= 1;
            if deque.len() < DEQUE_CAPACITY && self.blocking.is_none() {
                deque.push(self.dag.ranks[next]);
                kept += 1;
            } else {
                self.ready_queue.put(self.dag.ranks[next]);
                shared += 1;
            }
        }
        if kept > 0 {
            tasks.queues[handle.index].set_may_have_task(true);
        }
        if shared > 0 {
            tasks.unclaimed.fetch_add(shared, Release);
        }
        if kept + shared > 0 {
            handle.offer(kept + shared);
        }
        if self.blocking.is_none() {
            return Some(first);
        }
        Some(self.dag.by_rank[self.ready_queue.exchange(self.dag.ranks[first]) as usize] as usize)
    }
}

impl Tasks {
    pub fn new(threads: usize) -> Self {
        let queue = |_| {
            let deque = Deque::new_fifo();
            let stealer = deque.stealer();
            WorkerQueue { deque: Mutex::new(deque).into(), stealer, may_have_task: false.into() }
                .into()
        };
        Self {
            queues: (0..threads).map(queue).collect(),
            unclaimed: CachePadded::default(),
            outstanding: CachePadded::default(),
            job: AtomicPtr::default(),
            storage: CachePadded::default(),
        }
    }

    pub fn any_ready(&self) -> bool {
        self.unclaimed.load(Relaxed) > 0 || self.queues.iter().any(|queue| queue.has_task())
    }

    /// Steals a task, or else claims one of the ready queue. Each thief starts at its neighbour, so
    /// that thieves spread out.
    fn claim(&self, thief: usize) -> Option<Claim> {
        let mut victims = self.queues[thief + 1..].iter().chain(&self.queues[..thief]);
        victims.find_map(|queue| queue.steal()).map(Claim::Rank).or_else(|| {
            let taken = self.unclaimed.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1));
            taken.ok().map(|_| Claim::FirstReady)
        })
    }
}

impl WorkerQueue {
    /// Writes only a change, so that the thieves' copies of the flag stay valid.
    fn set_may_have_task(&self, may_have_task: bool) {
        if self.may_have_task.load(Relaxed) != may_have_task {
            self.may_have_task.store(may_have_task, Relaxed);
        }
    }

    fn has_task(&self) -> bool {
        self.may_have_task.load(Relaxed) && !self.stealer.is_empty()
    }

    fn steal(&self) -> Option<u32> {
        while self.has_task() {
            if let Steal::Success(rank) = self.stealer.steal() {
                return Some(rank);
            }
        }
        None
    }
}

impl Storage {
    /// Grows the arrays for `dag`, and sets each task's count of unmet dependencies.
    fn prepare(&mut self, dag: &Dag) -> Result<(), OutOfMemory> {
        self.unmet.clear();
        memory::reserve(&mut self.unmet, dag.len())?;
        self.unmet.extend(dag.in_degrees.iter().map(|&edges| AtomicU32::new(edges)));
        let words = ReadyQueue::storage(dag.len());
        if let Some(more) = words.checked_sub(self.ready_queue.len()) {
            memory::reserve(&mut self.ready_queue, more)?;
            self.ready_queue.resize_with(words, AtomicU64::default);
        }
        Ok(())
    }
}
