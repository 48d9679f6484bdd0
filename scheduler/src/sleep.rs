//! The sleep state of a pool: which idle helper threads are woken when work appears.
//!
//! A thread that publishes `n` pieces of work wakes at most `n` helpers: first those that are spinning,
//! which costs one store each, then parked ones, and then ones that have not been started. Each search
//! begins at the lowest number, so a small problem keeps using the same few threads and their caches.
//!
//! **Cascading wake-ups.** Waking a parked thread takes the waker microseconds, and the waker is
//! usually on the critical path. So it wakes two and records the rest as *deferred*. A helper that
//! wakes takes over the deferred wake-ups, so P parked threads are awake after about log P steps. The
//! count is recorded before the unparks, so the woken threads see it.
//!
//! **Oversubscription.** The helpers beyond the number of cores are *surplus*. They can only take a
//! core from another worker, which is costly in a short run and harmless in a long one. They are woken
//! one at a time, when no other helper is idle, and sleep briefly before they look for work. One that
//! finds work wakes the next. So work that stays unclaimed gets every thread in the end, and brief work
//! gets one thread for each core.
//!
//! No run *needs* a helper, since a worker that publishes work does it itself if nobody else has.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::parker::{Parker, SpinLimit, State, publish};
use super::sync::{AtomicIsize, AtomicUsize, fence, sleep};

/// The parked helpers that one thread wakes itself. Two is the least that spreads exponentially.
const WAKES_AT_ONCE: usize = 2;

/// A worker keeps its core for about the time that waking a parked thread takes in a virtual
/// machine, so spinning at most doubles the cost of a wait.
const SPIN: Duration = Duration::from_micros(50);

/// A worker parks after ten times that, so wake-ups delay a loop of calls by at most a tenth.
const PARK_AFTER: Duration = Duration::from_micros(500);

/// A surplus helper that joins a short run costs some tens of microseconds of context switches. If that
/// happens once in this long, the cost is one or two percent.
const SURPLUS_DELAY: Duration = Duration::from_millis(2);

/// What the sleep protocol needs to know about its pool.
pub trait HelperPool {
    /// Whether a helper has a reason to be awake.
    fn has_work(&self) -> bool;
    /// Starts the thread of `helper`, which must begin with [`SleepState::after_waking`].
    fn start(&self, helper: usize);
}

/// The parkers of a pool's helpers, which count from 0.
pub struct SleepState {
    parkers: Box<[CachePadded<Parker>]>,
    /// The helpers below this number have a core each. The rest are surplus.
    with_core: usize,
    /// The wake-ups that are left for newly woken helpers to do.
    deferred: AtomicUsize,
    /// The surplus helpers that were woken and have not looked for work yet. It is briefly negative if
    /// one looks before its waker has counted it.
    delayed: AtomicIsize,
}

impl SleepState {
    /// The state of `helpers` unstarted threads, which have `cores` cores together with one caller.
    pub fn new(helpers: usize, cores: usize) -> Self {
        Self {
            parkers: (0..helpers).map(|_| Parker::new(State::Unstarted).into()).collect(),
            with_core: helpers.min(cores - 1),
            deferred: AtomicUsize::new(0),
            delayed: AtomicIsize::new(0),
        }
    }

    /// How a worker of this pool waits. With more threads than cores it yields from the start,
    /// because the thread that it waits for may want this core.
    pub fn spin_limit(&self) -> SpinLimit {
        let spin = if self.with_core < self.parkers.len() { Duration::ZERO } else { SPIN };
        SpinLimit { spin, limit: PARK_AFTER, timeout: None }
    }

    /// Wakes up to `wanted` idle helpers. Call [`publish`] first.
    pub fn wake_helpers(&self, mut wanted: usize, pool: &impl HelperPool) {
        let mut asleep = 0;
        for parker in &self.parkers[..self.with_core] {
            match parker.state() {
                _ if wanted == 0 => break,
                State::Busy => {}
                State::Spinning => wanted -= usize::from(parker.unpark() != State::Busy),
                State::Parked | State::Unstarted => asleep += 1,
            }
        }
        let deferred = wanted.min(asleep).saturating_sub(WAKES_AT_ONCE);
        if deferred > 0 {
            self.deferred.fetch_add(deferred, Relaxed);
        }
        let woken = (0..self.with_core)
            .filter(|&helper| self.wake(helper, pool))
            .take(wanted.min(asleep) - deferred)
            .count();
        if woken + deferred < wanted {
            self.wake_surplus(pool);
        }
    }

    /// Waits until `helper` should look for work again.
    pub fn wait_for_work(&self, helper: usize, pool: &impl HelperPool) {
        let spin_limit =
            if helper < self.with_core { self.spin_limit() } else { SpinLimit::default() };
        if self.parkers[helper].wait(spin_limit, || pool.has_work()) {
            self.after_waking(helper, pool);
        }
    }

    /// What a helper does after it is unparked or started, and before it looks for work.
    pub fn after_waking(&self, helper: usize, pool: &impl HelperPool) {
        if helper >= self.with_core {
            sleep(SURPLUS_DELAY);
            self.delayed.fetch_sub(1, Relaxed);
            // The same argument as for a parker: either a waker sees that the delay is over, or this
            // thread sees its work.
            fence(SeqCst);
            if pool.has_work() {
                self.wake_surplus(pool);
            }
        } else if self.deferred.load(Relaxed) > 0 {
            let deferred = self.deferred.swap(0, Relaxed);
            publish();
            if pool.has_work() {
                self.wake_helpers(deferred, pool);
            }
        }
    }

    /// Wakes every helper that has a thread, and makes sure that no other gets one.
    pub fn wake_all(&self) {
        publish();
        for parker in &self.parkers {
            parker.unpark();
        }
    }

    fn wake_surplus(&self, pool: &impl HelperPool) {
        let mut surplus = self.with_core..self.parkers.len();
        if self.delayed.load(Relaxed) <= 0 && surplus.any(|helper| self.wake(helper, pool)) {
            self.delayed.fetch_add(1, Relaxed);
        }
    }

    /// Unparks or starts `helper`, and says whether it was idle.
    fn wake(&self, helper: usize, pool: &impl HelperPool) -> bool {
        let before = self.parkers[helper].unpark();
        if before == State::Unstarted {
            pool.start(helper);
        }
        before != State::Busy
    }
}
