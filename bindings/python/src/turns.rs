//! A factor that Python's threads share: any number may read it at once, or one may change it.
//!
//! Calls queue in the order of their coming, so a loop of refactorizations cannot starve the solves,
//! nor the reverse. The standard `RwLock` would not do, for three reasons. A wait must hear Ctrl-C. A
//! callback or a signal's handler may call again on the same thread, which must fail and not hang. And
//! the child of a `fork` inherits the claims of threads that it does not have.
//!
//! The queue is only locked by a thread that holds the interpreter's lock, and runs no Python code
//! meanwhile. `os.fork` holds that lock too, so a child never finds the queue locked.

use std::cell::UnsafeCell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use cholla::Result;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::call::{SIGNAL_PERIOD, run};

pub struct Turns<V> {
    value: UnsafeCell<V>,
    queue: Mutex<Queue>,
}

// SAFETY: `value` is reached only during a `Turn`, and one that changes it is the only one.
unsafe impl<V: Send + Sync> Sync for Turns<V> {}

#[derive(Default)]
struct Queue {
    /// The process whose threads made the claims.
    process: u32,
    /// At most one for each thread. Those that have their turn come first.
    claims: Vec<Claim>,
    /// The process was forked in the middle of a change.
    is_torn: bool,
}

struct Claim {
    thread: Thread,
    changes: bool,
    has_begun: bool,
}

/// This thread's claim on a queue, until it is dropped. `None` within an outer turn.
struct Turn<'a>(Option<&'a Mutex<Queue>>);

impl<V: Send + Sync> Turns<V> {
    pub fn new(value: V) -> Self {
        Self { value: value.into(), queue: Mutex::default() }
    }

    /// Reads a figure, and keeps the interpreter's lock.
    pub fn look<R>(&self, py: Python, look: impl FnOnce(&V) -> R) -> PyResult<R> {
        let _turn = Turn::wait(py, &self.queue, false)?;
        // SAFETY: no turn that changes the value runs at the same time.
        Ok(look(unsafe { &*self.value.get() }))
    }

    pub fn read<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&V) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.look(py, |value| run(py, || work(value)))?
    }

    pub fn change<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut V) -> Result<R> + Send,
    ) -> PyResult<R> {
        let _turn = Turn::wait(py, &self.queue, true)?;
        // SAFETY: no other turn runs at the same time.
        let value = unsafe { &mut *self.value.get() };
        run(py, || work(value))
    }
}

/// Locks the queue, and after a fork drops the claims of the threads that stayed behind.
fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    let mut queue = queue.lock().unwrap_or_else(PoisonError::into_inner);
    let process = std::process::id();
    if std::mem::replace(&mut queue.process, process) != process {
        let own = thread::current().id();
        let is_lost = |claim: &Claim| claim.thread.id() != own;
        queue.is_torn |= queue.claims.iter().any(|c| is_lost(c) && c.changes && c.has_begun);
        queue.claims.retain(|claim| !is_lost(claim));
    }
    queue
}

impl Queue {
    fn own_position(&self) -> Option<usize> {
        let own = thread::current().id();
        self.claims.iter().position(|claim| claim.thread.id() == own)
    }

    /// Begins this thread's turn, if it has come.
    fn begin(&mut self) -> PyResult<bool> {
        if self.is_torn {
            return Err(PyRuntimeError::new_err(
                "another thread was changing this factor when the process forked; make a new one",
            ));
        }
        let position = self.own_position().expect("a waiting thread has a claim");
        let has_come = position == 0 || self.claims[..=position].iter().all(|claim| !claim.changes);
        self.claims[position].has_begun = has_come;
        Ok(has_come)
    }
}

impl<'a> Turn<'a> {
    fn wait(py: Python, queue: &'a Mutex<Queue>, changes: bool) -> PyResult<Self> {
        let mut locked = lock(queue);
        if let Some(outer) = locked.own_position().map(|position| &locked.claims[position]) {
            let refusal = "this factor is in use by a call that is still running on this thread";
            let may_share = outer.has_begun && !outer.changes && !changes;
            return may_share.then(|| Self(None)).ok_or_else(|| PyRuntimeError::new_err(refusal));
        }
        locked.claims.push(Claim { thread: thread::current(), changes, has_begun: false });
        let mut has_come = locked.begin();
        drop(locked);
        let turn = Self(Some(queue));
        while !has_come? {
            // A thread that leaves unparks this one, which counts even if it comes before the park.
            py.detach(|| thread::park_timeout(SIGNAL_PERIOD));
            py.check_signals()?;
            has_come = lock(queue).begin();
        }
        Ok(turn)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Some(mut queue) = self.0.map(lock) else { return };
        if let Some(position) = queue.own_position() {
            queue.claims.remove(position);
        }
        queue
            .claims
            .iter()
            .filter(|claim| !claim.has_begun)
            .for_each(|claim| claim.thread.unpark());
    }
}
