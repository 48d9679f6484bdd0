//! Everything that `parker`, `sleep`, `ready_queue` and `blocking` need from the machine.
//!
//! Those files reach threads, atomics and the clock only through `super::sync`, so the tests can
//! compile the same source against a model checker.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{AtomicIsize, AtomicU8, AtomicU64, AtomicUsize, fence};
pub use std::sync::{Condvar, Mutex};
pub use std::thread::sleep;

use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The number of polls between two readings of the clock. One reading takes about as long as one poll.
const POLLS_PER_READING: usize = 8;

/// Polls until `done`, and says whether that came within `limit`. After `spin` it offers the core
/// to other threads between polls.
pub fn poll(spin: Duration, limit: Duration, done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if waited >= limit {
            return false;
        }
        if waited >= spin {
            std::thread::yield_now();
        }
        for _ in 0..POLLS_PER_READING {
            if done() {
                return true;
            }
            spin_loop();
        }
    }
}

/// Locks a mutex whose contents are valid at every moment, so that poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
