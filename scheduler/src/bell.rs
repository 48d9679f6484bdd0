//! How one thread waits, and how others wake it.
//!
//! A bell has one owner, who waits, and any number of ringers.
//!
//! ```text
//!            the owner finds no work            its patience ends
//!    Busy ─────────────────────────► Watching ───────────────────► Parked
//!      ▲                                 │                            │
//!      └────── a ring (one store) ───────┴── a ring (system call) ────┘
//! ```
//!
//! # Why no wake-up is lost
//!
//! ```text
//!    owner                        ringer
//!    state = Watching             publish the work
//!    fence                        fence              (`publish`)
//!    look for work                look at the state
//! ```
//!
//! Sequentially consistent fences are totally ordered. If the owner's is first, the ringer sees
//! that the owner waits, and rings. If the ringer's is first, the owner sees the work, and does not
//! wait. After that one look the owner polls only its own state, so idle threads leave alone the
//! cache lines that busy ones write.
//!
//! The owner goes from `Watching` to `Parked` by compare-and-swap, holding the mutex until it is
//! inside the condition variable. A ring before the swap makes the swap fail. A ring after it
//! passes through the mutex before it notifies, so the owner is by then there to be notified.
//!
//! A ring promises nothing: the work may be gone, so the owner looks again and may wait again. So
//! an owner may also stop waiting unrung, as one with a timeout does.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU8, Condvar, Mutex, fence, watch};

/// What a bell's owner is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Working, or sure to look for work before it waits.
    Busy,
    /// Polling the bell.
    Watching,
    /// Blocked in the operating system.
    Parked,
    /// Its thread does not exist. Whoever rings first must start it.
    Unstarted,
}

impl State {
    fn from_bits(bits: u8) -> Self {
        [Self::Busy, Self::Watching, Self::Parked, Self::Unstarted][usize::from(bits)]
    }
}

/// How long a thread polls before it parks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    /// Until then it keeps its core.
    pub spin: Duration,
    /// Until then it polls, yielding its core in between.
    pub limit: Duration,
    /// If given, it stays parked no longer than this.
    pub timeout: Option<Duration>,
}

/// Comes between making work visible and looking at any bell.
pub fn publish() {
    fence(SeqCst);
}

/// Where one thread waits.
pub struct Bell {
    state: AtomicU8,
    mutex: Mutex<()>,
    parked: Condvar,
}

impl Bell {
    pub fn new(state: State) -> Self {
        Self { state: AtomicU8::new(state as u8), mutex: Mutex::new(()), parked: Condvar::new() }
    }

    pub fn state(&self) -> State {
        State::from_bits(self.state.load(Relaxed))
    }

    /// Waits for a ring, unless `ready` holds already or the time is up, and says whether there was one.
    pub fn wait(&self, patience: Patience, ready: impl FnOnce() -> bool) -> bool {
        self.state.swap(State::Watching as u8, AcqRel);
        fence(SeqCst);
        let give_up = || self.state.swap(State::Busy as u8, AcqRel) == State::Busy as u8;
        if ready() {
            return give_up();
        }
        let rung = || self.state.load(Acquire) == State::Busy as u8;
        if !watch(patience.spin, patience.limit, rung) {
            let mut guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            let (from, to) = (State::Watching as u8, State::Parked as u8);
            if self.state.compare_exchange(from, to, AcqRel, Acquire).is_ok() {
                while !rung() {
                    if let Some(timeout) = patience.timeout {
                        drop(self.parked.wait_timeout(guard, timeout));
                        return give_up();
                    }
                    guard = self.parked.wait(guard).unwrap_or_else(PoisonError::into_inner);
                }
            }
        }
        true
    }

    /// Ends the owner's wait, and returns what it was doing. Of several ringers, all but one get
    /// `Busy`. Call [`publish`] first.
    pub fn ring(&self) -> State {
        if self.state() == State::Busy {
            return State::Busy;
        }
        let before = State::from_bits(self.state.swap(State::Busy as u8, AcqRel));
        if before == State::Parked {
            drop(self.mutex.lock());
            self.parked.notify_one();
        }
        before
    }
}
