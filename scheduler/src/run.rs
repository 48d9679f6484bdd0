//! One run of a DAG: which task a worker takes next, and when the run is over.
//!
//! Each task has a count of unmet edges, and whoever takes it to zero has *freed* the task. Those
//! decrements acquire and release, so a task sees all that its predecessors wrote.
//!
//! # The next task
//!
//! A worker goes on with the most urgent task that it has just freed, whose inputs are in its
//! cache. It keeps a few more in its deque (Chase and Lev, SPAA 2005), and puts the rest in the
//! backlog, where the DAG's sources start. Having freed none, it takes one from its deque or steals
//! one, and trades it for the backlog's first if that is more urgent. Urgency only falls along a
//! path, so the deques are first in, first out.
//!
//! # The end
//!
//! `outstanding` is at least the number of tasks that are ready or running, and the caller returns
//! when it is zero. A worker holds one unit of it for each task that it has claimed. It hands a unit
//! to each task that it frees, drawing new ones when it runs short, and gives back what is left
//! when it finds nothing to do. Only while it holds a unit may it touch the [`Job`].
//!
//! After a failure, a panic or a cancellation, claimed tasks are dropped unrun and free nothing. So
//! every run leaves the queues empty, and no task is running when the caller returns.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use cholla_support::memory::{self, OutOfMemory};
use crossbeam_deque::{Steal, Stealer, Worker as Deque};
use crossbeam_utils::CachePadded;

use crate::backlog::Backlog;
use crate::bell::publish;
use crate::pool::Seat;
use crate::sync::lock;
use crate::{Dag, Worker};

/// The most tasks in one deque. Two hold a small fan-out, as in a tree, without touching the shared
/// backlog. A deque ignores urgency, and longer ones fell behind exact list scheduling in
/// simulations of tiled factorizations on many workers. So short a deque also never allocates.
const KEPT: usize = 2;

/// Runs one task, and says whether the run may go on.
pub type Body<'a> = dyn Fn(usize, &Worker) -> bool + Sync + 'a;

/// The part of a run that outlives it, in a session. Tasks are queued by rank.
pub struct Tasks {
    queues: Box<[CachePadded<Queue>]>,
    /// The ranks in the backlog that nobody has spoken for.
    tickets: CachePadded<AtomicUsize>,
    outstanding: CachePadded<AtomicUsize>,
    /// Dangles between runs.
    job: AtomicPtr<Job<'static>>,
    /// Locked by the caller for the whole run.
    storage: CachePadded<Mutex<Storage>>,
}

/// One worker's deque.
struct Queue {
    /// Only its worker locks it.
    deque: CachePadded<Mutex<Deque<u32>>>,
    stealer: Stealer<u32>,
    /// True if the deque may hold a task. It spares thieves the fence in asking the deque itself.
    stocked: AtomicBool,
}

/// The arrays of the largest DAG so far.
#[derive(Default)]
struct Storage {
    unmet: Vec<AtomicU32>,
    backlog: Vec<AtomicU64>,
}

/// The part of a run that lives on the caller's stack.
struct Job<'a> {
    dag: &'a Dag,
    body: &'a Body<'a>,
    unmet: &'a [AtomicU32],
    backlog: Backlog<'a>,
    stopped: AtomicBool,
    /// All are kept until the end, because dropping one might panic again.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

/// A right to run one task, which carries a unit of `outstanding`.
enum Claim {
    /// The task of this rank.
    Rank(u32),
    /// Whichever task is first in the backlog.
    Ticket,
}

/// Runs `dag` with the caller in `seat`, and resumes a task's panic. If there is no memory for the
/// counters, no task has run.
pub fn run(seat: Seat, dag: &Dag, body: &Body) -> Result<(), OutOfMemory> {
    let Some((&first, others)) = dag.sources.split_first() else { return Ok(()) };
    let (session, tasks) = (seat.session, &seat.session.tasks);
    let mut storage = lock(&tasks.storage);
    storage.prepare(dag)?;
    let rank = |&task: &u32| dag.ranks[task as usize];
    let job = Job {
        dag,
        body,
        unmet: &storage.unmet,
        backlog: Backlog::new(&storage.backlog, dag.len(), others.iter().map(rank)),
        stopped: AtomicBool::new(false),
        panics: Mutex::default(),
    };
    tasks.job.store((&raw const job).cast_mut().cast(), Relaxed);
    tasks.outstanding.store(dag.sources.len(), Relaxed);
    if !others.is_empty() {
        tasks.tickets.store(others.len(), Release);
        seat.offer(others.len());
    }

    work_from(seat, Claim::Rank(rank(&first)));
    let over = || tasks.outstanding.load(Acquire) == 0;
    while !over() {
        if !seat.work() {
            seat.wait(&session.caller, || over() || session.has_work());
        }
    }
    let panic = lock(&job.panics).drain(..).next();
    panic.map_or(Ok(()), |payload| resume_unwind(payload))
}

/// Runs the session's tasks until none is ready, and says whether there was one.
pub fn work(seat: Seat) -> bool {
    seat.session.tasks.claim(seat.index).map(|claim| work_from(seat, claim)).is_some()
}

fn work_from(seat: Seat, claim: Claim) {
    let tasks = &seat.session.tasks;
    // SAFETY: the claim holds a unit of `outstanding`, so its run has not returned. The caller
    // stored the pointer before it released any task, and the claim acquired one. The last use of
    // `job` comes before the units are given back.
    let job = unsafe { &*tasks.job.load(Relaxed) };
    let units = job.work(seat, Some(claim));
    if tasks.outstanding.fetch_sub(units, AcqRel) == units {
        publish();
        seat.session.caller.ring();
    }
}

impl Job<'_> {
    /// Runs tasks until none is ready, and returns the units of `outstanding` left over.
    fn work(&self, seat: Seat, mut claim: Option<Claim>) -> usize {
        let tasks = &seat.session.tasks;
        let queue = &tasks.queues[seat.index];
        let deque = lock(&queue.deque);
        let mut units = 0;
        while let Some(claimed) = claim {
            let rank = match claimed {
                Claim::Rank(rank) => self.backlog.trade(rank),
                Claim::Ticket => self.backlog.take(),
            };
            let mut next = Some(self.dag.by_rank[rank as usize] as usize);
            while let Some(task) = next
                && self.execute(seat, task)
            {
                next = self.free_successors(seat, task, &deque, &mut units);
            }
            units += 1;
            claim = deque.pop().map(Claim::Rank).or_else(|| {
                queue.set_stocked(false);
                tasks.claim(seat.index)
            });
        }
        units
    }

    /// Says whether `task` ran and succeeded.
    fn execute(&self, seat: Seat, task: usize) -> bool {
        if self.stopped.load(Relaxed) {
            return false;
        }
        let call = || Worker::lend(seat, None, |worker| (self.body)(task, worker));
        let succeeded = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
            lock(&self.panics).push(payload);
            false
        });
        if !succeeded {
            self.stopped.store(true, Relaxed);
        }
        succeeded
    }

    /// Returns the most urgent task that `task` frees, which inherits its unit, and queues the
    /// others with one of the spare `units` each.
    fn free_successors(
        &self,
        seat: Seat,
        task: usize,
        deque: &Deque<u32>,
        units: &mut usize,
    ) -> Option<usize> {
        let tasks = &seat.session.tasks;
        let successors = self.dag.successors(task);
        let mut freed = successors.iter().map(|&next| next as usize).filter(|&next| {
            self.dag.in_degrees[next] == 1 || self.unmet[next].fetch_sub(1, AcqRel) == 1
        });
        let most_urgent = freed.next()?;
        let (mut kept, mut shelved) = (0, 0);
        for next in freed {
            if *units == 0 {
                *units = successors.len();
                tasks.outstanding.fetch_add(*units, Relaxed);
            }
            *units -= 1;
            if deque.len() < KEPT {
                deque.push(self.dag.ranks[next]);
                kept += 1;
            } else {
                self.backlog.put(self.dag.ranks[next]);
                shelved += 1;
            }
        }
        if kept > 0 {
            tasks.queues[seat.index].set_stocked(true);
        }
        if shelved > 0 {
            tasks.tickets.fetch_add(shelved, Release);
        }
        if kept + shelved > 0 {
            seat.offer(kept + shelved);
        }
        Some(most_urgent)
    }
}

impl Tasks {
    pub fn new(threads: usize) -> Self {
        let queue = |_| {
            let deque = Deque::new_fifo();
            let stealer = deque.stealer();
            Queue { deque: Mutex::new(deque).into(), stealer, stocked: false.into() }.into()
        };
        Self {
            queues: (0..threads).map(queue).collect(),
            tickets: CachePadded::default(),
            outstanding: CachePadded::default(),
            job: AtomicPtr::default(),
            storage: CachePadded::default(),
        }
    }

    pub fn any_ready(&self) -> bool {
        self.tickets.load(Relaxed) > 0 || self.queues.iter().any(|queue| queue.has_task())
    }

    /// Steals a task, or else speaks for one in the backlog. Each thief starts at its neighbour, so
    /// that thieves spread out.
    fn claim(&self, thief: usize) -> Option<Claim> {
        let mut victims = self.queues[thief + 1..].iter().chain(&self.queues[..thief]);
        victims.find_map(|queue| queue.steal()).map(Claim::Rank).or_else(|| {
            let taken = self.tickets.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1));
            taken.ok().map(|_| Claim::Ticket)
        })
    }
}

impl Queue {
    /// Writes only a change, so that the thieves' copies of the flag stay valid.
    fn set_stocked(&self, stocked: bool) {
        if self.stocked.load(Relaxed) != stocked {
            self.stocked.store(stocked, Relaxed);
        }
    }

    fn has_task(&self) -> bool {
        self.stocked.load(Relaxed) && !self.stealer.is_empty()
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
    /// Makes room for `dag`, and sets each task's count of unmet edges.
    fn prepare(&mut self, dag: &Dag) -> Result<(), OutOfMemory> {
        self.unmet.clear();
        memory::reserve(&mut self.unmet, dag.len())?;
        self.unmet.extend(dag.in_degrees.iter().map(|&edges| AtomicU32::new(edges)));
        let words = Backlog::storage(dag.len());
        if let Some(more) = words.checked_sub(self.backlog.len()) {
            memory::reserve(&mut self.backlog, more)?;
            self.backlog.resize_with(words, AtomicU64::default);
        }
        Ok(())
    }
}
