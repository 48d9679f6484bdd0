//! A work-stealing executor for task DAGs.
//!
//! A [`Dag`] is built once and run many times by an [`Executor`]. The calling thread is one of the
//! workers, the task with the highest priority (the longest remaining critical path) goes first, and a
//! task may cut a loop into a [team](Worker::team) that idle workers join.
//!
//! ```
//! use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
//! use cholla_scheduler::{DagBuilder, Executor, RunOptions};
//!
//! let mut builder = DagBuilder::new();
//! let (add, check) = (builder.add_task(100.0), builder.add_task(1.0));
//! builder.add_edge(add, check);
//! let dag = builder.build()?;
//!
//! let sum = AtomicUsize::new(0);
//! let result = Executor::new(4)?.run(&dag, RunOptions::default(), |task, worker| {
//!     if task == add {
//!         worker.team(100, |piece, _| _ = sum.fetch_add(piece, Relaxed));
//!     } else if sum.load(Relaxed) != 4950 {
//!         return Err("a piece is missing");
//!     }
//!     Ok(())
//! });
//! assert_eq!(result, Ok(()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Reading the source
//!
//! | file | its job |
//! | --- | --- |
//! | `dag`, `replay`, `trace` | The graph and its priorities; simulated and recorded runs. |
//! | `executor`, `worker` | The interface. |
//! | `pool` | The helper threads, and the task arenas in which they work for a caller. |
//! | `run`, `ready_queue` | Which task a worker takes next, and when a run is over. |
//! | `streams` | Tasks that run on a device's streams. |
//! | `blocking` | Tasks that wait for the system, on threads of their own. |
//! | `run/polled` | Such tasks that the caller polls instead, as messages between processes are. |
//! | `team` | Loops shared among workers. |
//! | `parker`, `sleep` | How a worker parks, and which workers are woken for new work. |
//! | `progress` | Progress counters and cancellation. |

mod blocking;
mod dag;
mod executor;
mod parker;
mod pool;
mod progress;
mod ready_queue;
mod replay;
mod run;
mod sleep;
mod streams;
mod sync;
mod team;
#[cfg(test)]
mod tests;
mod threads;
mod trace;
mod worker;

pub use dag::{Dag, DagBuilder};
pub use executor::{Executor, RunOptions, Stopped};
pub use progress::{Cancelled, ProgressCounter};
pub use run::polled::Poller;
pub use streams::{StreamDag, StreamTask};
pub use threads::{default_threads, default_threads_among};
pub use trace::{Span, Trace};
pub use worker::Worker;
