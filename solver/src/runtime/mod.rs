//! What a computation runs on: threads, progress reports and the memory that the system allows.

mod executor;
mod progress;
pub(crate) mod system_memory;

pub use executor::{Executor, ExecutorBuilder};
pub use progress::{Phase, Progress};
