//! Runs DAGs and teams on the calling thread.

use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Dag, Trace};

/// Runs DAGs and teams.
#[derive(Clone, Debug)]
pub struct Executor {
    threads: usize,
}

/// How to run a DAG.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions<'a> {
    /// Use the calling thread alone.
    pub serial: bool,
    /// Allow subnormal numbers to count as zero.
    pub flush_subnormals: bool,
    /// Start no task once this is true.
    pub cancel: Option<&'a AtomicBool>,
    /// Record each task here.
    pub trace: Option<&'a Trace>,
    /// Run the tasks one at a time in this order.
    pub order: Option<&'a [usize]>,
}

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped<E> {
    /// A task returned this error.
    Failed(E),
    /// The cancel flag was set.
    Cancelled,
}

impl Executor {
    /// An executor of at most `threads` workers.
    pub fn new(threads: usize) -> io::Result<Self> {
        if threads == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "an executor needs a thread"));
        }
        Ok(Self { threads })
    }

    /// The default executor.
    pub fn shared() -> Self {
        Self { threads: std::thread::available_parallelism().map_or(1, usize::from) }
    }

    /// The most workers that one run uses.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `body` for each task, after all that it waits for.
    pub fn run<E: Send>(
        &self,
        dag: &Dag,
        options: RunOptions,
        body: impl Fn(usize, &Worker) -> Result<(), E> + Sync,
    ) -> Result<(), Stopped<E>> {
        let worker = &Worker(PhantomData);
        for step in 0..dag.len() {
            let task = options.order.map_or(dag.order[step] as usize, |order| order[step]);
            if options.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Err(Stopped::Cancelled);
            }
            match options.trace {
                Some(trace) => trace.record(task, 0, || body(task, worker)),
                None => body(task, worker),
            }
            .map_err(Stopped::Failed)?;
        }
        Ok(())
    }

    /// Makes the caller a worker.
    pub fn enter<R>(&self, _serial: bool, f: impl FnOnce(&Worker) -> R) -> R {
        f(&Worker(PhantomData))
    }
}

/// One thread's part in a run. It is neither `Send` nor `Sync`.
#[derive(Debug)]
pub struct Worker(PhantomData<*const ()>);

impl Worker {
    /// Distinct among the threads of one run.
    pub fn index(&self) -> usize {
        0
    }

    /// How many threads may work on this run.
    pub fn threads(&self) -> usize {
        1
    }

    /// Calls `piece` for each number below `pieces`.
    pub fn team(&self, pieces: usize, piece: impl Fn(usize, &Worker) + Sync) {
        (0..pieces).for_each(|number| piece(number, self));
    }

    /// Calls both.
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce(&Worker) -> A + Send,
        b: impl FnOnce(&Worker) -> B + Send,
    ) -> (A, B) {
        (a(self), b(self))
    }

    /// Calls `f` on each item.
    pub fn map<I: Send, R: Send>(
        &self,
        items: Vec<I>,
        f: impl Fn(I, &Worker) -> R + Sync,
    ) -> Vec<R> {
        items.into_iter().map(|item| f(item, self)).collect()
    }
}
