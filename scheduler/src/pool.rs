//! The helper threads, and the sessions in which they meet a caller.
//!
//! Each call of `run` or `enter` borrows a *session*: queues, counters and bells that belong to the
//! pool and are used again by later calls. The caller is worker 0 of its session and works in no
//! other. Helper `h` is worker `h + 1` of every session, and goes wherever there is work. Calls
//! from several threads, or from inside a task, therefore share the helpers and never wait for one
//! another.
//!
//! A helper that is searching touches only what the pool owns. It reaches into the caller's stack
//! only after it has claimed a task or joined a team, which keeps that call from returning. So a
//! call never waits for idle helpers to check out.

use std::iter::successors;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;

use crate::bell::{Bell, Patience, State, publish};
use crate::crew::{Crew, Workplace};
use crate::progress;
use crate::run::{self, Tasks};
use crate::team::{self, Teams};

/// As much as a main thread has on Linux, so that a task that fits on the caller fits on a helper.
const STACK_BYTES: usize = 8 << 20;

/// An executor's threads in one process.
pub struct Pool {
    pub threads: usize,
    /// The process whose threads these are.
    pub process: u32,
    pub crew: Crew,
    closed: AtomicBool,
    /// A list that grows to the greatest number of calls at once, and is read without a lock.
    sessions: OnceLock<Box<Session>>,
}

/// What the workers of one call share.
pub struct Session {
    pub tasks: Tasks,
    pub teams: Teams,
    /// Where the caller waits when it would take any task or piece of this session.
    pub caller: CachePadded<Bell>,
    taken: CachePadded<AtomicBool>,
    next: OnceLock<Box<Session>>,
}

/// One thread's place in a session.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub pool: &'a Arc<Pool>,
    pub session: &'a Session,
    pub index: usize,
}

impl Seat<'_> {
    /// Finds workers for `count` tasks or pieces that this one has just made visible.
    pub fn offer(self, count: usize) {
        publish();
        let caller_comes = self.session.caller.ring() != State::Busy;
        self.pool.crew.summon(count - usize::from(caller_comes), self.pool);
    }

    /// Waits at this thread's `bell`, but not so long that its observer would miss a turn.
    pub fn wait(self, bell: &Bell, ready: impl FnOnce() -> bool) {
        bell.wait(
            Patience { timeout: progress::longest_sleep(), ..self.pool.crew.patience() },
            ready,
        );
        progress::tick();
    }

    /// Does some of the session's work, and says whether there was any. Tasks come before teams,
    /// because a team that nobody joins loses nothing but time.
    pub fn work(self) -> bool {
        run::work(self) || team::help(self, None)
    }
}

impl Session {
    fn new(threads: usize) -> Box<Self> {
        Box::new(Self {
            tasks: Tasks::new(threads),
            teams: Teams::new(threads),
            caller: Bell::new(State::Busy).into(),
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
            crew: Crew::new(threads - 1, cores),
            closed: AtomicBool::new(false),
            sessions: OnceLock::new(),
        }
    }

    /// Seats the calling thread in a session of its own for the length of `call`.
    pub fn with_session<R>(self: &Arc<Self>, call: impl FnOnce(Seat) -> R) -> R {
        struct Vacate<'a>(&'a Session);
        impl Drop for Vacate<'_> {
            fn drop(&mut self) {
                self.0.taken.store(false, Release);
            }
        }

        let mut link = &self.sessions;
        loop {
            let session = link.get_or_init(|| Session::new(self.threads));
            if !session.taken.swap(true, Acquire) {
                let _vacate = Vacate(session);
                return call(Seat { pool: self, session, index: 0 });
            }
            link = &session.next;
        }
    }

    /// Tells the helpers to end, and does not wait for them.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        self.crew.dismiss();
    }

    fn sessions_in_use(&self) -> impl Iterator<Item = &Session> {
        successors(self.sessions.get(), |session| session.next.get())
            .map(Box::as_ref)
            .filter(|session| session.taken.load(Relaxed))
    }

    /// The life of a helper thread.
    fn serve(self: &Arc<Self>, helper: usize) {
        progress::become_helper();
        self.crew.arrive(helper, self);
        while !self.closed.load(Relaxed) {
            let seat = |session| Seat { pool: self, session, index: helper + 1 };
            if !self.sessions_in_use().map(seat).any(Seat::work) {
                self.crew.rest(helper, self);
            }
        }
    }
}

impl Workplace for Arc<Pool> {
    fn has_work(&self) -> bool {
        self.closed.load(Relaxed) || self.sessions_in_use().any(Session::has_work)
    }

    fn start(&self, helper: usize) {
        let pool = Arc::clone(self);
        // If the system refuses the thread, its bell reads `Busy` for good, and the other workers
        // get the same results without it.
        let _ = std::thread::Builder::new()
            .name(format!("cholla-{}", helper + 1))
            .stack_size(STACK_BYTES)
            .spawn(move || pool.serve(helper));
    }
}
