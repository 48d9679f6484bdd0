//! Whom new work wakes.
//!
//! Whoever publishes `n` pieces of work summons at most `n` helpers: first those that are watching,
//! which costs a store each, then parked ones, then ones yet to be started. Each search begins at
//! the lowest number, so a small problem keeps meeting the same few threads and their caches.
//!
//! **Relay.** Waking a parked thread takes the waker microseconds, and the waker is usually on the
//! longest path. So it wakes two and notes the rest as *owed*. A helper that wakes takes over the
//! debt, which reaches P sleepers in about log P steps. The debt is noted before the rings, so
//! those who hear them see it.
//!
//! **Reserves.** Helpers beyond the number of cores can only take a core from another worker, which
//! is dear in a short run and harmless in a long one. They are called one at a time, when no other
//! helper is idle, and nap before they look for work. One that finds some calls the next. So work
//! that stays unclaimed gets every thread in the end, and brief work gets one for each core.
//!
//! No run *needs* a helper, since a worker that publishes work does it itself if nobody else has.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::bell::{Bell, Patience, State, publish};
use super::sync::{AtomicIsize, AtomicUsize, fence, sleep};

/// The parked helpers that one thread wakes itself. Two is the least that spreads exponentially.
const WAKES_AT_ONCE: usize = 2;

/// A worker keeps its core for about the time that waking a parked thread takes in a virtual
/// machine, so spinning at most doubles the cost of a wait.
const SPIN: Duration = Duration::from_micros(50);

/// A worker parks after ten times that, so wake-ups delay a loop of calls by at most a tenth.
const WATCH: Duration = Duration::from_micros(500);

/// A reserve that joins a short run costs it some tens of microseconds of switching. Once in this
/// long, that is a percent or two.
const NAP: Duration = Duration::from_millis(2);

/// What a crew needs to know about its pool.
pub trait Workplace {
    /// Whether a helper has a reason to be awake.
    fn has_work(&self) -> bool;
    /// Starts the thread of `helper`, which must begin with [`Crew::arrive`].
    fn start(&self, helper: usize);
}

/// The bells of a pool's helpers, which count from 0.
pub struct Crew {
    bells: Box<[CachePadded<Bell>]>,
    /// The helpers below this number have a core each. The rest are reserves.
    regulars: usize,
    /// Wake-ups left to the helpers that are waking.
    owed: AtomicUsize,
    /// Reserves that were called and have not looked yet. It dips below 0 if one is very quick.
    napping: AtomicIsize,
}

impl Crew {
    /// A crew that shares `cores` with one caller.
    pub fn new(helpers: usize, cores: usize) -> Self {
        Self {
            bells: (0..helpers).map(|_| Bell::new(State::Unstarted).into()).collect(),
            regulars: helpers.min(cores - 1),
            owed: AtomicUsize::new(0),
            napping: AtomicIsize::new(0),
        }
    }

    /// How a worker of this pool waits. With more threads than cores it yields from the start,
    /// because the thread that it waits for may want this core.
    pub fn patience(&self) -> Patience {
        let spin = if self.regulars < self.bells.len() { Duration::ZERO } else { SPIN };
        Patience { spin, limit: WATCH, timeout: None }
    }

    /// Brings up to `wanted` idle helpers to work. Call [`publish`] first.
    pub fn summon(&self, mut wanted: usize, place: &impl Workplace) {
        let mut asleep = 0;
        for bell in &self.bells[..self.regulars] {
            match bell.state() {
                _ if wanted == 0 => break,
                State::Busy => {}
                State::Watching => wanted -= usize::from(bell.ring() != State::Busy),
                State::Parked | State::Unstarted => asleep += 1,
            }
        }
        let owed = wanted.min(asleep).saturating_sub(WAKES_AT_ONCE);
        if owed > 0 {
            self.owed.fetch_add(owed, Relaxed);
        }
        let woken = (0..self.regulars)
            .filter(|&helper| self.wake(helper, place))
            .take(wanted.min(asleep) - owed)
            .count();
        if woken + owed < wanted {
            self.call_reserve(place);
        }
    }

    /// Waits until `helper` should look for work again.
    pub fn rest(&self, helper: usize, place: &impl Workplace) {
        let patience = if helper < self.regulars { self.patience() } else { Patience::default() };
        if self.bells[helper].wait(patience, || place.has_work()) {
            self.arrive(helper, place);
        }
    }

    /// What a helper does between being rung and looking for work.
    pub fn arrive(&self, helper: usize, place: &impl Workplace) {
        if helper >= self.regulars {
            sleep(NAP);
            self.napping.fetch_sub(1, Relaxed);
            // As with a bell: a summoner sees that the nap is over, or this thread sees its work.
            fence(SeqCst);
            if place.has_work() {
                self.call_reserve(place);
            }
        } else if self.owed.load(Relaxed) > 0 {
            let owed = self.owed.swap(0, Relaxed);
            publish();
            if place.has_work() {
                self.summon(owed, place);
            }
        }
    }

    /// Wakes every helper that has a thread, and makes sure that no other gets one.
    pub fn dismiss(&self) {
        publish();
        for bell in &self.bells {
            bell.ring();
        }
    }

    fn call_reserve(&self, place: &impl Workplace) {
        let mut reserves = self.regulars..self.bells.len();
        if self.napping.load(Relaxed) <= 0 && reserves.any(|helper| self.wake(helper, place)) {
            self.napping.fetch_add(1, Relaxed);
        }
    }

    /// Says whether `helper` was idle.
    fn wake(&self, helper: usize, place: &impl Workplace) -> bool {
        let before = self.bells[helper].ring();
        if before == State::Unstarted {
            place.start(helper);
        }
        before != State::Busy
    }
}
