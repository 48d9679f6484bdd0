//! What a computation runs on: its threads, and the reports of its progress.

mod executor;
mod progress;

pub use executor::{Executor, ExecutorBuilder};
pub use progress::{Phase, Progress};
