//! The helper threads, and the task arenas in which they work for a caller.
//!
//! Each call of `run` or `enter` borrows a *task arena*: queues, counters and parkers that belong to
//! the pool and are used again by later calls. The caller is worker 0 of its arena and works in no
//! other. Helper `h` is worker `h + 1` of every arena, and goes wherever there is work. Calls from
//! several threads, or from inside a task, therefore share the helpers and never wait for one another.
//!
//! A helper that is searching touches only what the pool owns. It reaches into the caller's stack only
//! after it has claimed a task or joined a team, which keeps that call from returning. So a call never
//! waits for idle helpers to leave its arena.

use std::iter::successors;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use crate::parker::{Parker, SpinLimit, State, publish};
use crate::progress;
use crate::run::{self, Tasks};
use crate::sleep::{HelperPool, SleepState};
use crate::team::{self, Teams};

/// As much as a main thread has on Linux, so that a task that fits on the caller fits on a helper.
const STACK_BYTES: usize = 8 << 20;

/// An executor's threads in one process.
pub struct Pool {
    pub threads: usize,
    /// The process whose threads these are.
    pub process: u32,
    pub sleep_state: SleepState,
    closed: AtomicBool,
    /// A list that grows to the greatest number of calls at once, and is read without a lock.
    arenas: OnceLock<Box<TaskArena>>,
}

/// What the workers of one call share.
pub struct TaskArena {
    pub tasks: Tasks,
    pub teams: Teams,
    /// The caller parks here while it is free to take any task or piece of this arena.
    pub caller: CachePadded<Parker>,
    taken: CachePadded<AtomicBool>,
    next: OnceLock<Box<TaskArena>>,
}

/// A thread's handle as a worker of one arena.
#[derive(Clone, Copy)]
pub struct WorkerHandle<'a> {
    pub pool: &'a Arc<Pool>,
    pub arena: &'a TaskArena,
    pub index: usize,
}

impl WorkerHandle<'_> {
    /// Finds workers for `count` tasks or pieces that this one has just made visible.
    pub fn offer(self, count: usize) {
        publish();
        let caller_comes = self.arena.caller.unpark() != State::Busy;
        self.pool.sleep_state.wake_helpers(count - usize::from(caller_comes), self.pool);
    }

    /// Waits at this thread's `parker`, but wakes up in time to call its progress observer.
    pub fn wait(self, parker: &Parker, ready: impl FnOnce() -> bool) {
        parker.wait(
            SpinLimit { timeout: progress::longest_sleep(), ..self.pool.sleep_state.spin_limit() },
            ready,
        );
        progress::tick();
    }

    /// Does some of the arena's work, and says whether there was any. Tasks come before teams,
    /// because a team that nobody joins loses nothing but time.
    pub fn work(self) -> bool {
        run::work(self) || team::help(self, None)
    }
}

impl TaskArena {
    fn new(threads: usize) -> Box<Self> {
        Box::new(Self {
            tasks: Tasks::new(threads),
            teams: Teams::new(threads),
            caller: Parker::new(State::Busy).into(),
            taken: AtomicBool::new(false).into(),
            next: OnceLock::new(),
        })
    }

    pub fn has_work(&self) -> bool {
        self.tasks.any_ready() || self.teams.any_open(None)
    }
}

impl Pool {
    /// A pool that has started no thread.
    pub fn new(threads: usize, cores: usize) -> Self {
        Self {
            threads,
            process: std::process::id(),
            sleep_state: SleepState::new(threads - 1, cores),
            closed: AtomicBool::new(false),
            arenas: OnceLock::new(),
        }
    }

    /// Makes the calling thread worker 0 of an unused arena for the length of `call`.
    pub fn with_arena<R>(self: &Arc<Self>, call: impl FnOnce(WorkerHandle) -> R) -> R {
        struct ReleaseOnDrop<'a>(&'a TaskArena);
        impl Drop for ReleaseOnDrop<'_> {
            fn drop(&mut self) {
                self.0.taken.store(false, Release);
            }
        }

        let mut link = &self.arenas;
        loop {
            let arena = link.get_or_init(|| TaskArena::new(self.threads));
            if !arena.taken.swap(true, Acquire) {
                let _release = ReleaseOnDrop(arena);
                return call(WorkerHandle { pool: self, arena, index: 0 });
            }
            link = &arena.next;
        }
    }

    /// Tells the helpers to end, and does not wait for them.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        self.sleep_state.wake_all();
    }

    fn arenas_in_use(&self) -> impl Iterator<Item = &TaskArena> {
        successors(self.arenas.get(), |arena| arena.next.get())
            .map(Box::as_ref)
            .filter(|arena| arena.taken.load(Relaxed))
    }

    /// The main loop of a helper thread.
    fn serve(self: &Arc<Self>, helper: usize) {
        progress::become_helper();
        self.sleep_state.after_waking(helper, self);
        while !self.closed.load(Relaxed) {
            let handle = |arena| WorkerHandle { pool: self, arena, index: helper + 1 };
            if !self.arenas_in_use().map(handle).any(WorkerHandle::work) {
                self.sleep_state.wait_for_work(helper, self);
            }
        }
    }
}

impl HelperPool for Arc<Pool> {
    fn has_work(&self) -> bool {
        self.closed.load(Relaxed) || self.arenas_in_use().any(TaskArena::has_work)
    }

    fn start(&self, helper: usize) {
        let pool = Arc::clone(self);
        // If the system refuses the thread, its parker stays `Busy` forever, and the other workers get
        // the same results without it.
        let _ = std::thread::Builder::new()
            .name(format!("cholla-{}", helper + 1))
            .stack_size(STACK_BYTES)
            .spawn(move || pool.serve(helper));
    }
}
