//! A work-stealing executor for task DAGs.

mod dag;
mod executor;
pub mod memory;
mod replay;
mod trace;

pub use dag::{Cycle, Dag, DagBuilder};
pub use executor::{Executor, RunOptions, Stopped, Worker};
pub use trace::{Span, Trace};
