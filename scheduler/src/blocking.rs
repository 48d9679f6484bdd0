//! Tasks that spend their time waiting for the system, such as the reads and writes of a file.
//!
//! No worker runs such a *blocking* task. Whoever releases it submits it to a queue, from which a few threads of their
//! own take the lowest rank. Those threads release its successors as a worker would, so unlike a stream's
//! task it may be followed by any other.
//!
//! # Termination
//!
//! A submitted task carries a unit of the run's `outstanding` count. The unit is drawn before the task can be taken, by a
//! thread that holds one of its own, so the count does not reach zero meanwhile. It is given back after the successors
//! have drawn theirs. The thread that gives back the last unit unparks the caller, which then closes the queue.
//!
//! The queue is changed and examined only under its mutex, so a thread either sees a task or is waiting when that
//! task's notification comes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::parker::{Parker, publish};
use super::sync::{AtomicUsize, Condvar, Mutex};

/// The blocking tasks of one run that are ready.
pub struct BlockingQueue {
    /// Their ranks, or `None` once the queue is closed.
    ranks: Mutex<Option<BinaryHeap<Reverse<u32>>>>,
    changed: Condvar,
}

impl BlockingQueue {
    /// `room` is empty, and has the capacity for all of the run's blocking tasks.
    pub fn new(room: Vec<Reverse<u32>>) -> Self {
        Self { ranks: Mutex::new(Some(room.into())), changed: Condvar::new() }
    }

    /// Adds a task. The caller must hold a unit of `outstanding`, and keeps it.
    pub fn submit(&self, rank: u32, outstanding: &AtomicUsize) {
        outstanding.fetch_add(1, Relaxed);
        let mut ranks = self.ranks.lock().unwrap_or_else(PoisonError::into_inner);
        ranks.as_mut().expect("the run is not over").push(Reverse(rank));
        drop(ranks);
        self.changed.notify_one();
    }

    /// Calls `perform` for one task after another, until the queue is closed. It must not unwind.
    pub fn serve(&self, (outstanding, caller): (&AtomicUsize, &Parker), perform: impl Fn(u32)) {
        while let Some(rank) = self.take() {
            perform(rank);
            if outstanding.fetch_sub(1, AcqRel) == 1 {
                publish();
                caller.unpark();
            }
        }
    }

    /// The first task, if there is one now. Its unit passes to the caller.
    pub fn try_take(&self) -> Option<u32> {
        let mut ranks = self.ranks.lock().unwrap_or_else(PoisonError::into_inner);
        ranks.as_mut()?.pop().map(|Reverse(rank)| rank)
    }

    fn take(&self) -> Option<u32> {
        let mut ranks = self.ranks.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(Reverse(rank)) = ranks.as_mut()?.pop() {
                return Some(rank);
            }
            ranks = self.changed.wait(ranks).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Ends every call of [`serve`](Self::serve).
    pub fn close(&self) {
        *self.ranks.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.changed.notify_all();
    }
}
