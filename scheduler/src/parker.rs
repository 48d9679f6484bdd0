//! A parker: how one thread waits, and how others wake (unpark) it.
//!
//! A parker has one owner, which waits on it. Any other thread may be a waker.
//!
//! ```text
//!            the owner finds no work         the spin limit is reached
//!    Busy ─────────────────────────► Spinning ───────────────────► Parked
//!      ▲                                 │                            │
//!      └────── unpark (one store) ───────┴── unpark (system call) ────┘
//! ```
//!
//! # Why no wake-up is lost
//!
//! ```text
//!    owner                        waker
//!    state = Spinning             publish the work
//!    fence                        fence              (`publish`)
//!    look for work                look at the state
//! ```
//!
//! Sequentially consistent fences are totally ordered. If the owner's fence is first, the waker sees
//! that the owner waits, and unparks it. If the waker's is first, the owner sees the work, and does not
//! wait. After that one look the owner polls only its own state, so idle threads do not read the cache
//! lines that busy ones write.
//!
//! The owner goes from `Spinning` to `Parked` by compare-and-swap, and holds the mutex until it is
//! waiting on the condition variable. An unpark before the swap makes the swap fail. An unpark after it
//! locks and unlocks the mutex before it notifies, so the owner is by then waiting on the condition
//! variable.
//!
//! An unpark does not promise that the work is still there, so the owner looks again and may wait
//! again. It is therefore also safe for an owner to stop waiting without an unpark, as it does after a
//! timeout.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{AtomicU8, Condvar, Mutex, fence, poll};

/// What a parker's owner is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Working, or sure to look for work before it waits.
    Busy,
    /// Polling the parker.
    Spinning,
    /// Blocked in the operating system.
    Parked,
    /// Its thread does not exist. Whoever unparks it first must start it.
    Unstarted,
}

impl State {
    fn from_bits(bits: u8) -> Self {
        [Self::Busy, Self::Spinning, Self::Parked, Self::Unstarted][usize::from(bits)]
    }
}

/// How long a thread polls before it parks.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpinLimit {
    /// For this long it spins and keeps its core.
    pub spin: Duration,
    /// It parks after this long in all. Between `spin` and this time it yields its core between polls.
    pub limit: Duration,
    /// If given, it stays parked no longer than this.
    pub timeout: Option<Duration>,
}

/// The fence that a waker needs after it has made work visible, and before it reads any parker's state.
pub fn publish() {
    fence(SeqCst);
}

/// Where one thread waits.
pub struct Parker {
    state: AtomicU8,
    mutex: Mutex<()>,
    parked: Condvar,
}

impl Parker {
    pub fn new(state: State) -> Self {
        Self { state: AtomicU8::new(state as u8), mutex: Mutex::new(()), parked: Condvar::new() }
    }

    pub fn state(&self) -> State {
        State::from_bits(self.state.load(Relaxed))
    }

    /// Waits for an unpark, unless `ready` holds already or the timeout passes. Says whether there was
    /// an unpark.
    pub fn wait(&self, spin_limit: SpinLimit, ready: impl FnOnce() -> bool) -> bool {
        self.state.swap(State::Spinning as u8, AcqRel);
        fence(SeqCst);
        let give_up = || self.state.swap(State::Busy as u8, AcqRel) == State::Busy as u8;
        if ready() {
            return give_up();
        }
        let is_unparked = || self.state.load(Acquire) == State::Busy as u8;
        if !poll(spin_limit.spin, spin_limit.limit, is_unparked) {
            let mut guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
            let (from, to) = (State::Spinning as u8, State::Parked as u8);
            if self.state.compare_exchange(from, to, AcqRel, Acquire).is_ok() {
                while !is_unparked() {
                    if let Some(timeout) = spin_limit.timeout {
                        drop(self.parked.wait_timeout(guard, timeout));
                        return give_up();
                    }
                    guard = self.parked.wait(guard).unwrap_or_else(PoisonError::into_inner);
                }
            }
        }
        true
    }

    /// Ends the owner's wait, and returns what it was doing. Of several wakers, all but one get `Busy`.
    /// Call [`publish`] first.
    pub fn unpark(&self) -> State {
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
