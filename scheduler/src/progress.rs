//! Progress counters, which also serve as cancellation tokens.
//!
//! Any worker may add to a [`ProgressCounter`] and read its stop flag. But the *observer*, the caller's
//! callback, runs only on the thread that called [`watch`](ProgressCounter::watch), because a host such
//! as Python receives signals on no other. That thread finds its observer in a thread-local. It calls
//! [`tick`] before each task and piece, at each [`check`](ProgressCounter::check), and whenever a wait
//! for other threads has lasted a [`PERIOD`].
//!
//! A tick may come where nothing is allowed to unwind, so an observer's panic only stops the work.
//! It is resumed when the watch ends.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// The time from one call of an observer to the next. No person notices it, and an observer that
/// takes 10 µs costs one worker a thousandth of its time.
const PERIOD: Duration = Duration::from_millis(10);

/// Fractions are summed as multiples of 2⁻⁴⁸, so that one atomic addition does it.
const WHOLE: f64 = (1u64 << 48) as f64;

/// The observer has asked for the work to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cancelled;

/// Counts some part of the work of a [`watch`](Self::watch). The default one counts nothing and
/// never stops.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgressCounter<'a> {
    tally: Option<&'a Tally>,
    /// This part's fraction of the whole.
    weight: f64,
}

#[derive(Debug, Default)]
struct Tally {
    done: AtomicU64,
    stopped: AtomicBool,
}

struct Watch<'a> {
    tally: &'a Tally,
    observer: &'a dyn Fn(f64) -> bool,
    due: Cell<Instant>,
    panic: Cell<Option<Box<dyn Any + Send>>>,
}

#[derive(Clone, Copy)]
enum Role {
    Unwatched,
    /// Invariant: the watch is alive, further up this thread's stack.
    Watching(NonNull<Watch<'static>>),
    /// All that the thread does is part of another thread's call.
    Helper,
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Unwatched) };
}

impl ProgressCounter<'_> {
    /// Calls `work` with a progress counter. Meanwhile `observer` gets the fraction done, on this thread:
    /// at once, and then a hundred times a second. It says whether to go on, and is not called again
    /// once it has said no. The result is then [`Cancelled`], even if `work` ran to its end.
    ///
    /// Work that is part of another watch, or of a helper's task, leaves the reporting to the outer
    /// call, and `observer` is not used.
    ///
    /// # Panics
    /// Resumes the observer's panic.
    pub fn watch(
        observer: &dyn Fn(f64) -> bool,
        work: &mut dyn FnMut(ProgressCounter),
    ) -> Result<(), Cancelled> {
        struct Unwatch;
        impl Drop for Unwatch {
            fn drop(&mut self) {
                ROLE.set(Role::Unwatched);
            }
        }
        let mut attempt = |progress: ProgressCounter| {
            progress.check()?;
            work(progress);
            if progress.is_stopped() { Err(Cancelled) } else { Ok(()) }
        };
        match ROLE.get() {
            Role::Helper => attempt(ProgressCounter::default()),
            Role::Watching(outer) => {
                // SAFETY: by the invariant of `Role::Watching`.
                let outer = unsafe { outer.as_ref() };
                attempt(ProgressCounter { tally: Some(outer.tally), weight: 0.0 })
            }
            Role::Unwatched => {
                let (tally, due) = (&Tally::default(), Instant::now().into());
                let watch = Watch { tally, observer, due, panic: Cell::default() };
                let _unwatch = Unwatch;
                ROLE.set(Role::Watching(NonNull::from(&watch).cast()));
                let outcome = attempt(ProgressCounter { tally: Some(tally), weight: 1.0 });
                watch.panic.take().map_or(outcome, |payload| resume_unwind(payload))
            }
        }
    }

    /// A progress counter for a step that is this fraction of the work.
    #[must_use]
    pub fn part(self, fraction: f64) -> Self {
        Self { weight: self.weight * fraction, ..self }
    }

    /// Notes that this much more of the work is done, as a fraction of it.
    #[inline]
    pub fn advance(self, fraction: f64) {
        if let Some(tally) = self.tally.filter(|_| self.is_counting()) {
            // The cast turns a negative fraction or a NaN into nothing.
            tally.done.fetch_add((self.weight * fraction * WHOLE) as u64, Relaxed);
        }
    }

    /// Calls the observer, if a call is due and this is its thread. Fails if the work has been cancelled.
    #[inline]
    pub fn check(self) -> Result<(), Cancelled> {
        if self.tally.is_some() {
            tick();
        }
        if self.is_stopped() { Err(Cancelled) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn is_counting(self) -> bool {
        self.tally.is_some() && self.weight > 0.0
    }

    #[inline]
    pub(crate) fn is_stopped(self) -> bool {
        self.tally.is_some_and(|tally| tally.stopped.load(Relaxed))
    }
}

impl Watch<'_> {
    fn tick(&self) {
        if self.tally.stopped.load(Relaxed) || Instant::now() < self.due.get() {
            return;
        }
        // The observer is the host's code, so it may make calls of its own.
        let role = ROLE.replace(Role::Unwatched);
        let fraction = (self.tally.done.load(Relaxed) as f64 / WHOLE).min(1.0);
        let answer = catch_unwind(AssertUnwindSafe(|| (self.observer)(fraction)));
        self.tally.stopped.store(!matches!(answer, Ok(true)), Relaxed);
        self.panic.set(answer.err());
        ROLE.set(role);
        self.due.set(Instant::now() + PERIOD);
    }
}

/// Calls this thread's observer, if it has one and that is due. It never unwinds.
#[inline]
pub fn tick() {
    if let Role::Watching(watch) = ROLE.get() {
        // SAFETY: by the invariant of `Role::Watching`.
        unsafe { watch.as_ref() }.tick();
    }
}

/// How long this thread may sleep before its next [`tick`] is due.
pub fn longest_sleep() -> Option<Duration> {
    matches!(ROLE.get(), Role::Watching(_)).then_some(PERIOD)
}

/// Marks this thread permanently as a pool's helper.
pub fn become_helper() {
    ROLE.set(Role::Helper);
}
