//! The threads that do the work.

use std::fmt;

use super::progress;
use crate::{Error, Result};

/// A pool of threads. Clones share it, and any number of threads may use it at once.
///
/// The default one is shared by the whole process. It has as many workers as the environment
/// variable `CHOLLA_NUM_THREADS` says when it is first used, or else `OMP_NUM_THREADS`, or else one
/// for each core that the process may use. Results have the same bits on any number of threads.
///
/// ```
/// let executor = cholla::Executor::builder().threads(2).build()?;
/// assert_eq!(executor.threads(), 2);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone)]
pub struct Executor {
    pub(super) threads: cholla_scheduler::Executor,
    pub(super) callback: Option<progress::Callback>,
}

impl Executor {
    /// The options of a new pool.
    pub fn builder() -> ExecutorBuilder {
        ExecutorBuilder::default()
    }

    /// The number of workers, the calling thread included.
    pub fn threads(&self) -> usize {
        self.threads.threads()
    }

    pub(crate) fn inner(&self) -> &cholla_scheduler::Executor {
        &self.threads
    }
}

impl Default for Executor {
    fn default() -> Self {
        Self { threads: cholla_scheduler::Executor::shared(), callback: None }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Executor").field("threads", &self.threads()).finish()
    }
}

/// The options of an [`Executor`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExecutorBuilder {
    threads: Option<usize>,
}

impl ExecutorBuilder {
    /// The number of workers, the calling thread included. It may exceed the number of cores.
    /// The default is `CHOLLA_NUM_THREADS`, or else `OMP_NUM_THREADS`, or else the number of cores
    /// that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Makes the pool.
    pub fn build(&self) -> Result<Executor> {
        let threads = self.threads.unwrap_or_else(cholla_scheduler::default_threads);
        Error::check_option("number of threads", threads > 0, "at least one is needed")?;
        cholla_scheduler::Executor::new(threads)
            .map(|threads| Executor { threads, callback: None })
            .map_err(|reason| Error::NoThreads { threads, reason })
    }
}
