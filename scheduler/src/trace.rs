//! A record of which worker ran each task, and when.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;

/// One task's time on a worker, counted from the making of the [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The task's number in its DAG.
    pub task: usize,
    /// The index of the worker that ran it. Workers that joined its teams are not recorded.
    pub worker: usize,
    /// When its body was called.
    pub start: Duration,
    /// When its body returned.
    pub end: Duration,
}

/// Collects a [`Span`] for each task of the runs that it is given to.
#[derive(Debug)]
pub struct Trace {
    origin: Instant,
    spans: Mutex<Vec<Span>>,
}

impl Default for Trace {
    fn default() -> Self {
        Self::new()
    }
}

impl Trace {
    /// An empty trace whose clock starts now.
    pub fn new() -> Self {
        Self { origin: Instant::now(), spans: Mutex::default() }
    }

    /// Removes the spans recorded so far, and returns them by starting time.
    pub fn take(&self) -> Vec<Span> {
        let mut spans = std::mem::take(&mut *lock(&self.spans));
        spans.sort_by_key(|span| span.start);
        spans
    }

    pub(crate) fn record<R>(&self, task: usize, worker: usize, body: impl FnOnce() -> R) -> R {
        let start = self.origin.elapsed();
        let result = body();
        let end = self.origin.elapsed();
        lock(&self.spans).push(Span { task, worker, start, end });
        result
    }
}
