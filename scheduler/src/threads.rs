//! How many threads to use when the caller does not say.

use crate::Executor;

/// The cores that the process may use.
pub(crate) fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The number in `CHOLLA_NUM_THREADS`, or else in `OMP_NUM_THREADS`, or else the cores that the
/// process may use; at most [`Executor::MAX_THREADS`]. A variable that holds no positive number
/// counts as unset.
pub fn default_threads() -> usize {
    default_threads_among(1)
}

/// The same for one of so many processes that share those cores.
pub fn default_threads_among(processes: usize) -> usize {
    let asked = |name| count(&std::env::var(name).ok()?);
    let asked = asked("CHOLLA_NUM_THREADS").or_else(|| asked("OMP_NUM_THREADS"));
    asked.unwrap_or_else(|| available_cores() / processes).clamp(1, Executor::MAX_THREADS)
}

/// OpenMP lists a number for each level of nesting, as in `4,2`. The first is the outermost.
fn count(list: &str) -> Option<usize> {
    list.split(',').next()?.trim().parse().ok().filter(|&threads| threads > 0)
}
