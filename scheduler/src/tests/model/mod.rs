//! Model checks of `parker`, `sleep`, `ready_queue` and `blocking` with loom, which tries the interleavings of a few
//! threads and the stale values that the memory model allows.
//!
//! Each module below compiles the product's own source files, and the scenarios, against a `sync`
//! made of loom's types. One is faithful and must pass. Each of the others has one primitive
//! weakened and must deadlock, which shows that the scenarios would notice a lost wake-up.
#![allow(clippy::duplicate_mod, dead_code)]

use std::panic::catch_unwind;

/// Compiles the protocol against loom, with `$replacement`s shadowing loom's own primitives.
macro_rules! protocol {
    ($name:ident { $($replacement:item)* }) => {
        #[path = "."]
        mod $name {
            #[path = "../../blocking.rs"]
            mod blocking;
            #[path = "../../ready_queue.rs"]
            mod ready_queue;
            #[path = "../../parker.rs"]
            mod parker;
            #[path = "../../sleep.rs"]
            mod sleep;
            pub mod scenarios;
            mod sync {
                pub use crate::tests::model::loom_sync::*;
                $($replacement)*
            }
        }
    };
}

mod loom_sync {
    use std::time::Duration;

    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::{AtomicIsize, AtomicU8, AtomicU64, AtomicUsize, fence};
    pub use loom::sync::{Condvar, Mutex};

    /// The model has no clock: a thread may be delayed anywhere as it is.
    pub fn sleep(_: Duration) {}

    /// One poll stands for any number, since those that fail change nothing.
    pub fn poll(_: Duration, _: Duration, done: impl Fn() -> bool) -> bool {
        done()
    }
}

protocol!(faithful {});

protocol!(weak_fences {
    pub fn fence(_: std::sync::atomic::Ordering) {
        loom::sync::atomic::fence(std::sync::atomic::Ordering::AcqRel);
    }
});

// Only one of the threads that wait for a blocking task hears that the queue is closed.
protocol!(one_notified {
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn new() -> Self {
            Self(loom::sync::Condvar::new())
        }

        pub fn notify_all(&self) {
            self.0.notify_one();
        }
    }

    impl std::ops::Deref for Condvar {
        type Target = loom::sync::Condvar;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }
});

// Each `lock` gets a mutex of its own, so a waker can notify before the owner is parked.
protocol!(no_exclusion {
    pub struct Mutex<T>([loom::sync::Mutex<T>; 8], std::sync::atomic::AtomicUsize);

    impl<T: Default> Mutex<T> {
        pub fn new(_: T) -> Self {
            Self(Default::default(), 0.into())
        }

        pub fn lock(&self) -> std::sync::LockResult<loom::sync::MutexGuard<'_, T>> {
            self.0[self.1.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 8].lock()
        }
    }
});

/// Explores `scenario`, with at most `preemptions` forced switches in an execution if given.
fn explore(preemptions: Option<usize>, scenario: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    model.check(scenario);
}

fn assert_deadlocks(check: fn()) {
    let payload = catch_unwind(check).expect_err("the weakened protocol passed");
    let message = payload.downcast_ref::<String>().expect("loom gives a message");
    assert!(message.contains("deadlock"), "{message}");
}

#[test]
fn a_parker_loses_no_unpark() {
    faithful::scenarios::two_wakers();
}

#[test]
fn work_reaches_helpers_with_and_without_a_core() {
    faithful::scenarios::wake_ups(1, 2);
    faithful::scenarios::wake_ups(2, 3);
    faithful::scenarios::wake_ups(2, 2);
    faithful::scenarios::wake_ups(2, 1);
}

#[test]
fn a_cascade_reaches_the_third_sleeper() {
    faithful::scenarios::wake_ups(3, 4);
}

#[test]
fn closing_reaches_every_helper() {
    faithful::scenarios::closing();
}

#[test]
fn the_ready_queue_loses_and_repeats_no_rank() {
    faithful::scenarios::ready_queue();
}

#[test]
fn blocking_tasks_release_their_successors_and_end_the_run() {
    faithful::scenarios::blocking_tasks(1);
    faithful::scenarios::blocking_tasks(2);
}

#[test]
fn closing_the_queue_for_one_thread_only_is_caught() {
    assert_deadlocks(|| one_notified::scenarios::blocking_tasks(2));
}

#[test]
fn weaker_fences_are_caught() {
    assert_deadlocks(|| weak_fences::scenarios::blocking_tasks(1));
    assert_deadlocks(weak_fences::scenarios::two_wakers);
    assert_deadlocks(|| weak_fences::scenarios::wake_ups(1, 2));
}

#[test]
fn parking_without_the_mutex_is_caught() {
    assert_deadlocks(no_exclusion::scenarios::two_wakers);
}
