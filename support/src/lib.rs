//! Memory, scratch files and small data structures that the crates of the cholla sparse Cholesky solver share.

mod buffer;
mod counting;
mod dense_layout;
mod jagged;
pub mod memory;
mod pool;
mod process_lock;
pub mod scratch;
mod shared;
pub mod system_memory;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use buffer::Buffer;
pub use counting::{Counts, Cursors, Offset, interleave_counts, most_pieces};
pub use dense_layout::DenseLayout;
pub use jagged::Jagged;
pub use pool::Pool;
pub use process_lock::{ProcessLock, Turn};
pub use shared::Shared;

/// Locks a mutex whose contents stay valid even if a thread has panicked while it held the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
